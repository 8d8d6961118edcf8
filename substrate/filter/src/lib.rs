//! The XML tape, the filter languages and the subscription index of Tidings.
//!
//! A [`Filter`] is one subscription's path pattern and conditions, compiled. An [`Index`] holds any number of them and
//! finds those that a [`Subject`] matches. The subject's [`Content`] parses the body at most once, into a [`Document`].
//! `docs/filters.md` describes the languages and what each form costs.

mod bytes;
mod condition;
mod confines;
mod content;
mod error;
mod field;
mod filter;
mod fuel;
mod index;
mod need;
mod patterns;
mod records;
mod regex;
mod routing;
mod selection;
mod selector;
mod sieve;
mod split;
mod subject;
mod xml;
mod xpath;

pub use content::Content;
pub use error::FilterError;
pub use field::Field;
pub use filter::Filter;
pub use fuel::FuelSupply;
pub use index::Index;
pub use records::{Records, SplitError, Splitter};
pub use routing::{Routing, RoutingValue, Unroutable};
pub use selection::{Selection, SelectionForm};
pub use split::take_body_conditions;
pub use subject::{Subject, Verdict};
pub use xml::{
    Document, NodeKind, StreamError, XmlError, check_xml_stream, is_gzip, write_xml_attribute, write_xml_text,
    xml_can_hold, xml_needs_mark,
};
