//! Deflating and inflating bodies, within bounds.

use std::fmt;
use std::io::{self, Write};
use std::str::FromStr;
use std::time::Instant;

use flate2::Compression;
use flate2::write::{GzEncoder, ZlibEncoder};
use serde::Deserialize;
use tidings_filter::{Content, is_gzip};
use tidings_wire::Limits;

use crate::{Event, Service};

/// No shorter body can pay for a header and a checksum.
const SHORTEST: usize = 16;
/// A body longer than this is sampled first, once in every so many bytes.
const STRIDE: usize = 128 << 10;
const SAMPLE: usize = 8 << 10;
/// What a body must inflate to, unless it ends sooner, to be taken as compressed. Text that starts alike fails at once.
const PROOF: usize = 1 << 10;

/// How a body is compressed. Readers tell the two apart by their first bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Format {
    /// RFC 1952, which `gunzip` reads.
    #[default]
    Gzip,
    /// RFC 1950, which is 12 bytes shorter.
    Zlib,
}

impl Format {
    /// The body in this format. `None` if that would be no shorter, or if it is gzip or zlib already: filters undo one
    /// layer only.
    ///
    /// A megabyte takes some 10 ms, or a sixteenth of that if it is such as a photograph.
    ///
    /// ```
    /// use tidings_services::compression::{Format, inflate};
    ///
    /// let body = "<a>tick</a>".repeat(100).into_bytes();
    /// let deflated = Format::Gzip.deflate(&body).unwrap();
    /// assert_eq!(inflate(&deflated, 2000).unwrap(), Some(body));
    /// assert_eq!(Format::Gzip.deflate(b"<a>tick</a>"), None);
    /// ```
    pub fn deflate(self, body: &[u8]) -> Option<Vec<u8>> {
        let is_promising =
            body.len() >= SHORTEST && !is_compressed(body) && (body.len() <= STRIDE || samples_shrink(body));
        is_promising.then(|| self.encode(body).ok()).flatten().filter(|deflated| deflated.len() < body.len())
    }

    /// What HTTP calls it.
    fn content_encoding(self) -> &'static str {
        match self {
            Self::Gzip => "gzip",
            Self::Zlib => "deflate",
        }
    }

    fn encode(self, body: &[u8]) -> io::Result<Vec<u8>> {
        match self {
            Self::Gzip => {
                let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
                encoder.write_all(body)?;
                encoder.finish()
            }
            Self::Zlib => {
                let mut encoder = ZlibEncoder::new(Vec::new(), Compression::default());
                encoder.write_all(body)?;
                encoder.finish()
            }
        }
    }
}

fn samples_shrink(body: &[u8]) -> bool {
    let mut samples = body.chunks(STRIDE).map(|stretch| &stretch[stretch.len().saturating_sub(SAMPLE)..]);
    samples.any(|sample| {
        Format::Zlib.encode(sample).is_ok_and(|deflated| deflated.len() < sample.len() - sample.len() / 32)
    })
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Gzip => "gzip",
            Self::Zlib => "zlib",
        })
    }
}

impl FromStr for Format {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let known = [Self::Gzip, Self::Zlib].into_iter().find(|format| name.eq_ignore_ascii_case(&format.to_string()));
        known.ok_or_else(|| format!("`{name}` is no format of compression; use `gzip` or `zlib`"))
    }
}

/// Whether a body is gzip or zlib, judging by its beginning. Takes microseconds.
pub fn is_compressed(body: &[u8]) -> bool {
    !matches!(inflate(body, PROOF), Ok(None))
}

/// A body that inflates past the limit, which it names.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct TooLarge(String);

/// What a gzip or zlib body holds, if that is at most `limit` bytes. `None` for any other body, also for one that only
/// starts like those, or is damaged. One layer is undone, as by filters.
pub fn inflate(body: &[u8], limit: usize) -> Result<Option<Vec<u8>>, TooLarge> {
    Content::inflate(body, limit).map_err(|error| TooLarge(error.message().to_owned()))
}

/// The service that inflates gzip and zlib bodies, and leaves the others as they are.
#[derive(Clone, Debug)]
pub struct Decompress {
    limit: usize,
}

impl Decompress {
    /// One that [fails](Event::fail) a body which inflates past `limits.message_size`.
    pub fn new(limits: &Limits) -> Self {
        Self { limit: limits.message_size }
    }
}

impl Service for Decompress {
    fn take(&mut self, mut event: Event, _now: Instant) -> Option<Event> {
        match inflate(event.body(), self.limit) {
            // Text can begin as zlib does, but not as gzip does.
            Ok(None) if is_gzip(event.body()) => {
                event.fail("its body is gzip data that is damaged or cut short");
                return None;
            }
            Ok(None) => {}
            Ok(Some(body)) => {
                let of_the_contents = event.content_type().filter(|media| !names_compression(media)).map(str::to_owned);
                event.recode(&body, of_the_contents.as_deref(), None);
            }
            Err(error) => {
                event.fail(error);
                return None;
            }
        }
        Some(event)
    }
}

fn names_compression(media_type: &str) -> bool {
    ["application/gzip", "application/x-gzip", "application/zlib"]
        .iter()
        .any(|name| media_type.eq_ignore_ascii_case(name))
}

/// The service that compresses each body which [gains by it](Format::deflate). Its media type stays, and the header
/// `content-encoding` names the format.
#[derive(Clone, Debug)]
pub struct Compress {
    format: Format,
}

impl Compress {
    /// One that writes that format.
    pub fn new(format: Format) -> Self {
        Self { format }
    }
}

impl Service for Compress {
    fn take(&mut self, mut event: Event, _now: Instant) -> Option<Event> {
        if let Some(body) = self.format.deflate(event.body()) {
            let content_type = event.content_type().map(str::to_owned);
            event.recode(&body, content_type.as_deref(), Some(self.format.content_encoding()));
        }
        Some(event)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn noise(length: usize) -> Vec<u8> {
        let mut bytes = vec![0; length];
        fastrand::Rng::with_seed(1).fill(&mut bytes);
        bytes
    }

    fn through(mut service: impl Service, body: &[u8], content_type: &str) -> Option<Event> {
        let mut event = Event::at(1, "");
        event.set_body(body, Some(content_type));
        service.take(event, Instant::now())
    }

    proptest! {
        #[test]
        fn what_is_deflated_is_shorter_and_comes_back(unit: Vec<u8>, times in 1..40_usize, is_gzip: bool) {
            let (body, format) = (unit.repeat(times), if is_gzip { Format::Gzip } else { Format::Zlib });
            if let Some(deflated) = format.deflate(&body) {
                prop_assert!(deflated.len() < body.len());
                prop_assert_eq!(deflated.starts_with(&[0x1F, 0x8B]), is_gzip);
                prop_assert!(inflate(&deflated, body.len() - 1).is_err());
                prop_assert_eq!(inflate(&deflated, body.len()), Ok(Some(body)));
            }
        }
    }

    #[test]
    fn noise_is_given_up_on_but_not_the_text_that_follows_it() {
        let mut body = noise(4 * STRIDE);
        assert!(!samples_shrink(&body));
        assert_eq!(Format::Gzip.deflate(&body[..1000]), None);
        body.extend(b"<a/>".repeat(STRIDE));
        assert!(Format::Gzip.deflate(&body).is_some());
    }

    #[test]
    fn nothing_is_compressed_twice_even_if_that_would_gain() {
        let once = Format::Gzip.deflate(&vec![0; 4 << 20]).unwrap();
        assert!(Format::Zlib.encode(&once).unwrap().len() < once.len());
        assert_eq!(Format::Zlib.deflate(&once), None);
    }

    #[test]
    fn text_that_starts_like_zlib_is_text() {
        let text = "x^2 + y^2 = z^2; ".repeat(20);
        assert!(Format::Zlib.deflate(text.as_bytes()).is_some());
        let event = through(Decompress::new(&Limits::default()), text.as_bytes(), "text/plain").unwrap();
        assert_eq!(event.body(), text.as_bytes());
    }

    #[test]
    fn the_services_undo_each_other_and_keep_the_type_of_the_contents() {
        let body = b"<a>tick</a>".repeat(50);
        let small = through(Compress::new(Format::Zlib), &body, "application/xml").unwrap();
        assert!(small.body().len() < 50);
        for (declared, left) in [("application/xml", Some("application/xml")), ("application/zlib", None)] {
            let event = through(Decompress::new(&Limits::default()), small.body(), declared).unwrap();
            assert_eq!((event.body(), event.content_type()), (&body[..], left));
        }
    }

    #[test]
    fn a_bomb_is_failed_with_the_name_of_the_limit() {
        let bomb = Format::Gzip.deflate(&vec![0; 1 << 20]).unwrap().repeat(1024);
        let reason = inflate(&bomb, 16 << 20).unwrap_err().to_string();
        assert!(reason.contains("16") && reason.contains("limits.message_size"), "{reason}");
        assert!(through(Decompress::new(&Limits::default()), &bomb, "application/xml").is_none());
    }

    #[test]
    fn formats_are_read_by_name() {
        assert_eq!(("gzip".parse(), "ZLIB".parse()), (Ok(Format::Gzip), Ok(Format::Zlib)));
        assert!("zstd".parse::<Format>().unwrap_err().contains("`gzip` or `zlib`"));
    }
}
