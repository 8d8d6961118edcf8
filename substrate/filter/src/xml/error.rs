//! Why a body is not a well-formed document.

use std::borrow::Cow;
use std::fmt;

/// Why a body could not be read as XML, and where.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}, column {column}: {message}")]
pub struct XmlError {
    line: usize,
    column: usize,
    message: Cow<'static, str>,
    is_limit: bool,
}

/// Of a body that travels in fragments.
pub(crate) static FRAGMENTED: XmlError = XmlError {
    line: 1,
    column: 1,
    message: Cow::Borrowed("the body is larger than limits.message_size, and is never held whole"),
    is_limit: true,
};

impl XmlError {
    /// An error in the place that follows the text `before`.
    pub(super) fn after(before: &str, message: impl Into<Cow<'static, str>>) -> Self {
        let line_ends = before.bytes().filter(|byte| matches!(byte, b'\n' | b'\r')).count();
        let line = 1 + line_ends - before.matches("\r\n").count();
        let column = 1 + before.chars().rev().take_while(|c| !matches!(c, '\n' | '\r')).count();
        Self { line, column, message: message.into(), is_limit: false }
    }

    pub(super) fn too_large(message: String) -> Self {
        Self { is_limit: true, ..Self::after("", message) }
    }

    /// The line, from 1.
    pub fn line(&self) -> usize {
        self.line
    }

    /// The column, in characters from 1.
    pub fn column(&self) -> usize {
        self.column
    }

    /// What is wrong, without the place.
    pub fn message(&self) -> &str {
        &self.message
    }

    /// Whether the body passes a limit, so that it may be well-formed all the same.
    pub fn is_limit(&self) -> bool {
        self.is_limit
    }
}

/// An error whose place is still an offset into the tape's text.
#[derive(Debug)]
pub(super) struct Fault {
    pub(super) at: usize,
    message: String,
    is_limit: bool,
    in_entity: bool,
}

/// Boxed, so that success fits in a register.
pub(super) type Checked<T = ()> = Result<T, Box<Fault>>;

impl Fault {
    #[cold]
    pub(super) fn new(at: usize, message: impl fmt::Display) -> Box<Self> {
        Box::new(Self { at, message: message.to_string(), is_limit: false, in_entity: false })
    }

    #[cold]
    pub(super) fn limit(at: usize, message: impl fmt::Display) -> Box<Self> {
        Box::new(Self { at, message: message.to_string(), is_limit: true, in_entity: false })
    }

    /// Moves a fault in an entity's text to the reference. The message names the innermost entity.
    pub(super) fn through(mut self: Box<Self>, entity: &str, reference: usize) -> Box<Self> {
        if !self.in_entity && !self.is_limit {
            self.message = format!("in entity `{}`: {}", Brief(entity), self.message);
        }
        self.in_entity = true;
        self.at = reference;
        self
    }

    pub(super) fn locate(self, source: &str) -> XmlError {
        let before = &source[..source.floor_char_boundary(self.at)];
        XmlError { is_limit: self.is_limit, ..XmlError::after(before, self.message) }
    }
}

/// A user's text, cut short and kept on one line for a message.
pub(crate) struct Brief<'a>(pub(crate) &'a str);

impl fmt::Display for Brief<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut characters = self.0.chars();
        for c in characters.by_ref().take(100) {
            if c.is_control() { write!(f, "{}", c.escape_default()) } else { write!(f, "{c}") }?;
        }
        characters.next().map_or(Ok(()), |_| f.write_str("…"))
    }
}
