//! Reading XML into a [`Document`], and writing it again.
//!
//! A body is inflated, decoded and given uniform line ends. The scanner then tries it, and the full reader takes
//! what the scanner gives up on. Both write the tape through one builder.

mod builder;
mod chars;
mod cursor;
mod declaration;
mod document;
mod dtd;
mod encoding;
mod entities;
mod error;
mod inflate;
mod namespaces;
mod reader;
mod scanner;
mod stream;
mod words;
mod writer;

use tidings_wire::Limits;

pub(crate) use document::XML_NAMESPACE;
pub use document::{Document, NodeKind};
pub use encoding::xml_needs_mark;
pub(crate) use encoding::{transcode, utf8};
pub use error::XmlError;
pub(crate) use error::{Brief, FRAGMENTED};
pub use inflate::is_gzip;
pub(crate) use inflate::{inflate, looks_compressed};
pub(crate) use stream::{Piece, Stream};
pub use stream::{StreamError, check_xml_stream};
pub use writer::{write_xml_attribute, write_xml_text, xml_can_hold};

/// The tape's offsets have 32 bits, and its text holds at most three times the source and the expansion together.
const MAX_SOURCE: usize = 1 << 30;
const MAX_EXPANSION: usize = 1 << 28;

/// A document, and the buffers that reading the next one will use again.
#[derive(Debug, Default)]
pub(crate) struct Parser {
    builder: builder::Builder,
    normalised: String,
    pub(crate) skips_scanner: bool,
}

impl Parser {
    pub(crate) fn parse(&mut self, source: &str, limits: &Limits) -> Result<(), XmlError> {
        if source.len() > MAX_SOURCE {
            return Err(XmlError::too_large("a document of more than 1 GiB cannot be read; split it".into()));
        }
        let source = chars::normalise(source, &mut self.normalised)?;
        let builder = &mut self.builder;
        builder.begin(source, limits.xml_depth);
        if self.skips_scanner || scanner::scan(source, builder).is_none() {
            builder.begin(source, limits.xml_depth);
            let budget = limits.entity_expansion.min(MAX_EXPANSION);
            reader::read(source, builder, budget).map_err(|fault| fault.locate(source))?;
        }
        builder.finish();
        Ok(())
    }

    /// Complete only after [`parse`](Self::parse) has succeeded.
    pub(crate) fn document(&self) -> &Document {
        &self.builder.document
    }

    pub(crate) fn into_document(self) -> Document {
        self.builder.document
    }

    pub(crate) fn heap_size(&self) -> usize {
        self.builder.heap_size() + self.normalised.capacity()
    }
}

/// Whether the body is uncompressed, is not UTF-16, and has no DOCTYPE. Only its prolog is read.
pub(crate) fn is_plain(body: &[u8]) -> bool {
    if looks_compressed(body) || encoding::utf16(body).is_some() {
        return false;
    }
    let mut rest = body.strip_prefix(encoding::UTF8_MARK).unwrap_or(body);
    loop {
        let (inside, end) = match declaration::skip_space(rest) {
            [b'<', b'?', inside @ ..] => (inside, &b"?>"[..]),
            [b'<', b'!', b'-', b'-', inside @ ..] => (inside, &b"-->"[..]),
            other => return !other.starts_with(b"<!"),
        };
        let Some(length) = cursor::position_of(end, inside) else { return true };
        rest = &inside[length + end.len()..];
    }
}
