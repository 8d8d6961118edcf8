//! XPath 1.0 with namespaces: parsed into a flat [`Program`], which is evaluated on the tape, analysed for the index
//! and explained to people.

mod equalities;
mod eval;
mod explain;
mod function;
mod lineage;
mod needs;
mod number;
mod parse;
mod program;
mod streaming;

pub(crate) use eval::Picked;
pub(crate) use explain::explain;
pub(crate) use lineage::Lineage;
pub(crate) use number::parse_number;
pub(crate) use parse::Namespaces;
pub(crate) use program::Program;
pub(crate) use streaming::{Matcher, Plan};

/// XML's white space, which is narrower than Unicode's.
fn is_space(c: char) -> bool {
    matches!(c, ' ' | '\t' | '\r' | '\n')
}

/// The runs of `text` between white space.
fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(is_space).filter(|word| !word.is_empty())
}
