//! Why a filter is refused.

use std::fmt::{self, Write};

use tidings_wire::{Code, Refusal};

/// A filter that does not compile. It displays as one line: the kind of filter, the column, the cause and the remedy.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FilterError {
    /// Such as "XPath", or "XPath 2" where there are several.
    filter: String,
    column: Option<usize>,
    message: String,
}

impl FilterError {
    pub(crate) fn new(filter: impl Into<String>, column: Option<usize>, message: impl Into<String>) -> Self {
        Self { filter: filter.into(), column, message: message.into() }
    }

    /// The same fault, laid to another kind of filter.
    pub(crate) fn of(self, filter: &str) -> Self {
        Self { filter: filter.into(), ..self }
    }

    /// Where in the filter's text the fault lies, in characters from 1.
    pub fn column(&self) -> Option<usize> {
        self.column
    }
}

impl fmt::Display for FilterError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "bad {}", self.filter)?;
        if let Some(column) = self.column {
            write!(f, " at column {column}")?;
        }
        write!(f, ": {}", OneLine(&self.message))
    }
}

impl std::error::Error for FilterError {}

impl From<FilterError> for Refusal {
    fn from(error: FilterError) -> Self {
        Self::new(Code::BadFilter, error)
    }
}

/// A fault in one filter's text, before it is known which of a subscription's filters that is.
#[derive(Debug)]
pub(crate) struct Fault {
    pub(crate) column: Option<usize>,
    pub(crate) message: String,
}

impl Fault {
    /// A fault at a byte offset of `source`.
    pub(crate) fn at(source: &str, offset: usize, message: impl Into<String>) -> Self {
        let column = source.char_indices().take_while(|&(at, _)| at < offset).count() + 1;
        Self { column: Some(column), message: message.into() }
    }

    /// A fault of the text as a whole.
    pub(crate) fn whole(message: impl Into<String>) -> Self {
        Self { column: None, message: message.into() }
    }
}

/// Text with its control characters escaped, so that it cannot break a line of a log.
pub(crate) struct OneLine<'a>(pub(crate) &'a str);

impl fmt::Display for OneLine<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.chars().try_for_each(|c| if c.is_control() { c.escape_debug().fmt(f) } else { f.write_char(c) })
    }
}

/// A user's text as it is quoted in a message: on one line, and cut short if it is long.
pub(crate) struct Excerpt<'a>(pub(crate) &'a str);

impl fmt::Display for Excerpt<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0.char_indices().nth(160) {
            Some((cut, _)) => write!(f, "{}…", OneLine(&self.0[..cut])),
            None => OneLine(self.0).fmt(f),
        }
    }
}
