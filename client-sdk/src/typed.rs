//! Rust values as messages, through serde.
//!
//! A field is a child element; one renamed `@name` is an attribute, and `$text` is the element's own text. The mapping
//! is that of [`quick_xml::de`]. It goes by local names, so a namespace is written as a field renamed `@xmlns`. Mark
//! an `Option` with `skip_serializing_if = "Option::is_none"`, or `None` is written as an empty element.
//!
//! ```no_run
//! # use futures_util::StreamExt;
//! # use tidings_client::{Client, Item};
//! #[derive(serde::Serialize, serde::Deserialize)]
//! struct Fare {
//!     #[serde(rename = "@currency")]
//!     currency: String,
//!     cents: u32,
//! }
//!
//! # async fn run(client: Client) -> Result<(), Box<dyn std::error::Error>> {
//! let mut fares = client.subscribe("fares/**").await?;
//! client.publish_typed("fares/leeds", "Fare", &Fare { currency: "GBP".into(), cents: 360 }).await?.await?;
//! if let Some(Item::Message(message)) = fares.next().await.transpose()? {
//!     let fare: Fare = message.typed()?;
//! }
//! # Ok(())
//! # }
//! ```

use std::borrow::Cow;
use std::fmt;

use quick_xml::escape::escape;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tidings_filter::{Content, Document, NodeKind};
use tidings_wire::{Code, Limits, Refusal};

use crate::{Client, Message, PendingReceipt, Publication};

/// Bytes to which a compressed body may inflate.
const MAX_INFLATED: usize = 64 << 20;
/// Values within values. Deserialising recurses, and this many fit a 2 MiB stack in a debug build too.
const MAX_NESTING: usize = 64;
/// Characters of a reason, which may quote the body.
const MAX_REASON: usize = 400;

/// Why a value could not be written as XML, or a body read as a value. It reads as one line.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The value has no form in XML: it is a bare list, say, or a key is not a name.
    #[error("the value cannot be written as XML: {0}")]
    Unwritable(String),
    /// The body is not well-formed, or passes a limit.
    #[error("the body cannot be read as XML: {0}")]
    NotXml(String),
    /// The body is XML of another shape than the type's.
    #[error("the XML does not fit the type: {0}")]
    Mismatch(String),
}

impl Client {
    /// [Publishes](Self::publish) a value as an XML document whose outermost element is called `element`.
    ///
    /// To add headers or an id, give [`to_xml`]'s result to [`Publication::xml`].
    pub async fn publish_typed(
        &self,
        path: &str,
        element: &str,
        value: &(impl Serialize + ?Sized),
    ) -> Result<PendingReceipt, crate::Error> {
        let body = to_xml(element, value).map_err(|error| Refusal::new(Code::BadXml, error))?;
        self.publish(Publication::xml(path, &body)).await
    }
}

impl Message {
    /// The body as a value; see [`from_xml`].
    pub fn typed<T: DeserializeOwned>(&self) -> Result<T, Error> {
        from_xml(self.body())
    }
}

/// A value as an XML document whose outermost element is called `element`.
pub fn to_xml(element: &str, value: &(impl Serialize + ?Sized)) -> Result<String, Error> {
    let xml = quick_xml::se::to_string_with_root(element, value).map_err(|error| Error::Unwritable(reason(error)))?;
    // serde's writer would give a list several outermost elements, and lets control characters through.
    match Content::default().xml(xml.as_bytes(), &Limits::highest()) {
        Ok(_) => Ok(xml),
        Err(error) => Err(Error::Unwritable(reason(error.message()))),
    }
}

/// Reads any body that a broker takes as XML: in any encoding, compressed or not, with entities or without.
///
/// The name of the outermost element is not looked at. A compressed body may inflate to 64 MiB, and values may be
/// nested 64 deep.
pub fn from_xml<T: DeserializeOwned>(body: &[u8]) -> Result<T, Error> {
    let (mut content, mut limits) = (Content::default(), Limits::default());
    limits.message_size = MAX_INFLATED;
    let document = content.xml(body, &limits).map_err(|error| Error::NotXml(reason(error)))?;
    let xml = match document.source() {
        source if source.contains("<!DOCTYPE") => Cow::Owned(without_doctype(document)),
        source => Cow::Borrowed(source),
    };
    let mut deserializer = quick_xml::de::Deserializer::from_str(&xml);
    deserializer.recursion_limit(MAX_NESTING);
    serde_path_to_error::deserialize(&mut deserializer).map_err(|error| Error::Mismatch(reason(error)))
}

/// The document with its entities and default attributes written out, since serde's reader knows neither.
fn without_doctype(document: &Document) -> String {
    let (mut xml, mut open) = (String::new(), Vec::new());
    for node in 1..document.len() {
        match document.kind(node) {
            NodeKind::Element => {
                xml.extend(["<", document.name(node)]);
                for binding in document.declarations(node) {
                    let (prefix, uri) = (document.binding_prefix(binding), document.binding_uri(binding));
                    let colon = if prefix.is_empty() { "" } else { ":" };
                    xml.extend([" xmlns", colon, prefix, "=\"", &quoted(uri), "\""]);
                }
                for attribute in document.attributes(node) {
                    xml.extend([
                        " ",
                        document.name(attribute),
                        "=\"",
                        &quoted(&document.string_value(attribute)),
                        "\"",
                    ]);
                }
                xml.push('>');
                open.push(node);
            }
            NodeKind::Text => xml.push_str(&escape(document.string_value(node))),
            _ => {}
        }
        while let Some(element) = open.pop_if(|element| document.end(*element) == node + 1) {
            xml.extend(["</", document.name(element), ">"]);
        }
    }
    xml
}

/// An attribute's value, with the white space that reading would turn into blanks kept as references.
fn quoted(value: &str) -> String {
    escape(value).replace('\n', "&#10;").replace('\t', "&#9;")
}

fn reason(error: impl fmt::Display) -> String {
    let mut line = String::new();
    for (index, c) in error.to_string().chars().enumerate() {
        match c {
            _ if index == MAX_REASON => return line + "…",
            _ if c.is_control() => line.extend(c.escape_default()),
            _ => line.push(c),
        }
    }
    line
}
