//! JMS message selectors: SQL-92 conditions on a message's headers. `docs/selectors.md` describes the language.

mod evaluate;
mod explain;
mod lexer;
mod like;
mod parser;
mod properties;
mod requirement;
#[cfg(test)]
mod tests;
mod tree;

use tidings_wire::Limits;

use evaluate::{Evaluator, Fuel};
pub(crate) use properties::Properties;
pub(crate) use requirement::{Requirement, number_of};
use tree::Expression;

/// A compiled selector.
#[derive(Debug)]
pub(crate) struct Selector {
    source: Box<str>,
    condition: Expression,
}

/// Why a selector is refused.
#[derive(Debug)]
pub(crate) struct SelectorError {
    /// In characters from 1.
    pub(crate) column: usize,
    /// The cause and the remedy, on one line.
    pub(crate) message: String,
}

impl SelectorError {
    fn new(source: &str, at: usize, message: impl Into<String>) -> Self {
        Self { column: 1 + source[..at].chars().count(), message: message.into() }
    }
}

impl Selector {
    pub(crate) fn compile(text: &str, limits: &Limits) -> Result<Self, SelectorError> {
        if text.len() > limits.filter_size.min(u32::MAX as usize) {
            return Err(SelectorError::new(
                text,
                0,
                "the selector is too long; shorten it, or raise `limits.filter_size`",
            ));
        }
        Ok(Self { condition: parser::parse(text, limits)?, source: text.into() })
    }

    /// Whether the selector is true, rather than false or unknown; `None` if the fuel runs out first.
    pub(crate) fn evaluate<'a>(&self, message: impl Into<Properties<'a>>, fuel: &mut u64) -> Option<bool> {
        let truth = Evaluator { message: &message.into(), fuel: Fuel(fuel) }.truth(&self.condition).ok()?;
        Some(truth == Some(true))
    }

    /// Which conditions fail and what their headers hold, as a sentence without a final stop.
    pub(crate) fn explain<'a>(&self, message: impl Into<Properties<'a>>) -> String {
        explain::explain(&self.source, &self.condition, &message.into())
    }

    /// A condition without which the selector cannot be true.
    pub(crate) fn requirement(&self) -> Requirement<'_> {
        Requirement::of(&self.condition, true)
    }
}
