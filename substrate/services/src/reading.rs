//! What the services that read bodies share.

use tidings_filter::{Content, Document, XmlError};
use tidings_wire::Limits;
use tidings_wire::units::show_size;

use crate::Event;

/// The buffers that a service keeps between events. A rare large body must not cost every subscription its size for good.
pub(crate) const KEPT_BYTES: usize = 256 << 10;

pub(crate) const XML: &str = "application/xml";
pub(crate) const JSON: &str = "application/json";
pub(crate) const TEXT: &str = "text/plain";
/// What may be the content of an element (RFC 7303).
pub(crate) const FRAGMENT: &str = "application/xml-external-parsed-entity";

/// What a body proves to be, once its compression and encoding are undone.
pub(crate) enum Body<'a> {
    Xml(&'a Document),
    /// With the reason that it is not XML.
    Text(&'a str, XmlError),
    /// With the reason that it is not XML.
    Binary(XmlError),
}

/// For a service that needs the body of an event which has only a manifest.
pub(crate) fn fail_large(event: Event, consequence: &str, limits: &Limits) -> Option<Event> {
    let size = show_size(event.record().manifest().map_or(0, |manifest| manifest.size));
    let limit = show_size(limits.message_size as u64);
    event.fail(format_args!(
        "{consequence}: the body has {size}, and services read at most {limit} (the broker's limits.message_size)"
    ));
    None
}

pub(crate) struct BodyReader {
    content: Content,
    limits: Limits,
}

impl BodyReader {
    pub(crate) fn new(limits: &Limits) -> Self {
        Self { content: Content::default(), limits: limits.clone() }
    }

    pub(crate) fn limits(&self) -> &Limits {
        &self.limits
    }

    pub(crate) fn read<T>(&mut self, body: &[u8], with: impl FnOnce(Body<'_>, &Limits) -> T) -> T {
        let Self { content, limits } = self;
        content.reset();
        let outcome = match content.xml(body, limits).map_err(Clone::clone) {
            Ok(document) => with(Body::Xml(document), limits),
            Err(cause) => match content.text(body, limits).map(str::from_utf8) {
                Ok(Ok(text)) => with(Body::Text(text.strip_prefix('\u{FEFF}').unwrap_or(text), cause), limits),
                _ => with(Body::Binary(cause), limits),
            },
        };
        if content.heap_size() > KEPT_BYTES {
            *content = Content::default();
        }
        outcome
    }
}
