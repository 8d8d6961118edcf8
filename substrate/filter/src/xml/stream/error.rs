//! Why a stream is not a well-formed document, and where.

use std::io;

use crate::XmlError;

/// Why a document could not be read to its end.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum StreamError {
    /// The input itself failed.
    #[error(transparent)]
    Io(#[from] io::Error),
    /// What it gave is not well-formed, or passes a limit.
    #[error("line {line}, column {column}: {message}")]
    #[non_exhaustive]
    Xml {
        /// From 1.
        line: u64,
        /// In characters from 1.
        column: u64,
        /// What is wrong, without the place.
        message: String,
        /// The document passes a limit, and may be well-formed all the same.
        is_limit: bool,
    },
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Place {
    pub(crate) line: u64,
    column: u64,
}

impl Place {
    pub(super) const START: Self = Self { line: 1, column: 1 };

    /// The place at the end of `text`, which starts here and whose lines end in LF.
    pub(super) fn after(self, text: &str) -> Self {
        match memchr::memrchr(b'\n', text.as_bytes()) {
            None => Self { column: self.column + text.chars().count() as u64, ..self },
            Some(last) => Self {
                line: self.line + memchr::memchr_iter(b'\n', text.as_bytes()).count() as u64,
                column: text[last..].chars().count() as u64,
            },
        }
    }

    pub(crate) fn error(self, message: impl Into<String>, is_limit: bool) -> StreamError {
        StreamError::Xml { line: self.line, column: self.column, message: message.into(), is_limit }
    }

    /// An error in a text that starts here.
    pub(super) fn within(self, error: &XmlError) -> StreamError {
        let (line, column) = (error.line() as u64, error.column() as u64);
        let column = if line == 1 { self.column + column - 1 } else { column };
        Self { line: self.line + line - 1, column }.error(error.message(), error.is_limit())
    }
}
