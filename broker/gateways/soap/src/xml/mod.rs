//! Reading and writing the XML of SOAP's messages.

mod element;
pub(crate) mod time;
mod writer;

pub(crate) use self::element::Element;
pub(crate) use self::writer::Xml;

/// A namespace, and the prefix with which it is written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Namespace {
    pub(crate) prefix: &'static str,
    pub(crate) uri: &'static str,
}

impl Namespace {
    /// That of names without a prefix.
    pub(crate) const NONE: Self = Self::new("", "");
    /// What Tidings adds to the specifications.
    pub(crate) const TIDINGS: Self = Self::new("tidings", "urn:tidings:soap:1");

    pub(crate) const fn new(prefix: &'static str, uri: &'static str) -> Self {
        Self { prefix, uri }
    }
}

/// `value` as XML Schema's boolean.
pub(crate) fn boolean(value: &str) -> Option<bool> {
    match value.trim_ascii() {
        "true" | "1" => Some(true),
        "false" | "0" => Some(false),
        _ => None,
    }
}
