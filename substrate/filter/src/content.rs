//! What a message's body proves to be.

use tidings_wire::Limits;

use crate::xml::{self, Document, Parser, XmlError};

/// What a body proves to be, worked out at most once.
///
/// Pass the same body to every call between two [resets](Self::reset). A reset keeps the buffers, so a `Content` that
/// is used again stops allocating.
///
/// ```
/// use tidings_filter::Content;
/// use tidings_wire::Limits;
///
/// let (mut content, limits) = (Content::default(), Limits::default());
/// let document = content.xml(b"<fare>3 &amp; 6</fare>", &limits).unwrap();
/// assert_eq!((document.name(1), document.value(1)), ("fare", Some("3 & 6")));
///
/// content.reset();
/// let error = content.xml(b"<a><b></c></a>", &limits).unwrap_err();
/// assert_eq!(error.to_string(), "line 1, column 7: element `b` is closed by `</c>`");
/// ```
#[derive(Debug, Default)]
pub struct Content {
    unpacked: Unpacked,
    parser: Parser,
    parsed: Option<Result<(), XmlError>>,
}

impl Content {
    /// For tests of the fast path: a `Content` that gives every body to the full reader.
    #[doc(hidden)]
    pub fn without_fast_path() -> Self {
        let mut content = Self::default();
        content.parser.skips_scanner = true;
        content
    }

    /// Forgets the body and keeps the memory.
    #[inline]
    pub fn reset(&mut self) {
        self.unpacked.place = None;
        self.unpacked.error = None;
        self.parsed = None;
    }

    /// The body as a document: inflated if it is gzip or zlib, decoded, and checked for well-formedness.
    #[inline]
    pub fn xml(&mut self, body: &[u8], limits: &Limits) -> Result<&Document, &XmlError> {
        let Self { unpacked, parser, parsed } = self;
        let parsed = parsed.get_or_insert_with(|| parser.parse(unpacked.source(body, limits)?, limits));
        parsed.as_ref().map(|()| parser.document())
    }

    /// What [`xml`](Self::xml) found; `None` until that is called.
    #[inline]
    pub fn parsed(&self) -> Option<Result<&Document, &XmlError>> {
        self.parsed.as_ref().map(|parsed| parsed.as_ref().map(|()| self.parser.document()))
    }

    /// The body as regular expressions see it: inflated, and in UTF-8 if it is UTF-16 or declares another encoding.
    ///
    /// What cannot be inflated or decoded is given as it is. The only error is a body that inflates past the limit.
    pub fn text<'a>(&'a mut self, body: &'a [u8], limits: &Limits) -> Result<&'a [u8], &'a XmlError> {
        let place = self.unpacked.unpack(body, limits);
        match &self.unpacked.error {
            Some(error) if error.is_limit() => Err(error),
            _ => Ok(self.unpacked.bytes(place, body)),
        }
    }

    /// Whether the body is a well-formed document within the limits; `None` until [`xml`](Self::xml) is called.
    #[inline]
    pub fn is_xml(&self) -> Option<bool> {
        self.parsed.as_ref().map(Result::is_ok)
    }

    /// The bytes of heap that the buffers hold.
    pub fn heap_size(&self) -> usize {
        self.unpacked.inflated.capacity() + self.unpacked.decoded.capacity() + self.parser.heap_size()
    }

    /// A cheap test that reading this body takes time in proportion to its length: it is not compressed, has no
    /// DOCTYPE, and is not UTF-16.
    pub fn is_plain(body: &[u8]) -> bool {
        xml::is_plain(body)
    }

    /// What a gzip or zlib body holds. `None` for any other, also for one that only starts like those, or is damaged.
    ///
    /// The only error is a body that inflates past `limit` bytes, and no more than those are inflated.
    pub fn inflate(body: &[u8], limit: usize) -> Result<Option<Vec<u8>>, XmlError> {
        if !xml::looks_compressed(body) {
            return Ok(None);
        }
        let mut inflated = Vec::new();
        match xml::inflate(body, limit, &mut inflated) {
            Ok(()) => Ok(Some(inflated)),
            Err(error) if error.is_limit() => Err(error),
            Err(_) => Ok(None),
        }
    }
}

impl Document {
    /// Reads a body as [`Content::xml`] does, for whoever keeps the document rather than the buffers.
    pub fn read(body: &[u8], limits: &Limits) -> Result<Self, XmlError> {
        let mut content = Content::default();
        content.xml(body, limits).map_err(XmlError::clone)?;
        Ok(content.parser.into_document())
    }
}

/// A body with its compression and its encoding undone, as far as they can be.
#[derive(Debug, Default)]
struct Unpacked {
    /// Where the result is, once that is known.
    place: Option<Place>,
    /// Why unpacking got no further.
    error: Option<XmlError>,
    inflated: Vec<u8>,
    decoded: String,
}

#[derive(Clone, Copy, Debug)]
enum Place {
    Body,
    Inflated,
    Decoded,
}

impl Unpacked {
    fn unpack(&mut self, body: &[u8], limits: &Limits) -> Place {
        if let Some(place) = self.place {
            return place;
        }
        let (mut place, mut bytes) = (Place::Body, body);
        if xml::looks_compressed(body) {
            if let Err(error) = xml::inflate(body, limits.message_size, &mut self.inflated) {
                self.error = Some(error);
                return *self.place.insert(place);
            }
            (place, bytes) = (Place::Inflated, &self.inflated);
        }
        match xml::transcode(bytes, &mut self.decoded) {
            Ok(true) => place = Place::Decoded,
            Ok(false) => {}
            Err(error) => self.error = Some(error),
        }
        *self.place.insert(place)
    }

    fn bytes<'a>(&'a self, place: Place, body: &'a [u8]) -> &'a [u8] {
        match place {
            Place::Body => body,
            Place::Inflated => &self.inflated,
            Place::Decoded => self.decoded.as_bytes(),
        }
    }

    fn source<'a>(&'a mut self, body: &'a [u8], limits: &Limits) -> Result<&'a str, XmlError> {
        match (self.unpack(body, limits), &self.error) {
            (_, Some(error)) => Err(error.clone()),
            (Place::Decoded, None) => Ok(&self.decoded),
            (place, None) => xml::utf8(self.bytes(place, body)),
        }
    }
}
