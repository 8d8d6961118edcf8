//! A window on a stream's text: inflated, decoded, and with a line feed ending each line.

use std::io::{self, BufReader, ErrorKind, Read};

use encoding_rs::UTF_8;
use flate2::bufread::{MultiGzDecoder, ZlibDecoder};
use tidings_wire::units::show_size;

use super::error::{Place, StreamError};
use crate::xml::XmlError;
use crate::xml::chars::{is_allowed, normalise};
use crate::xml::declaration::skip_space;
use crate::xml::encoding::{Decoding, UTF8_MARK, check_start};
use crate::xml::inflate::{is_gzip, looks_compressed};

/// The bytes that are read at once.
pub(super) const CHUNK: usize = 64 << 10;

pub(super) struct Source<'a> {
    bytes: Bytes<'a>,
    decoding: Decoding<'static>,
    decoded: String,
    normalised: String,
    ends_in_return: bool,
    /// What has been taken, up to `start`, and then the window.
    text: String,
    start: usize,
    place: Place,
    state: State,
}

enum State {
    Open,
    Ended,
    /// It is told only once the text before it has been read, so that all the records there are given.
    Faulty(String),
}

impl<'a> Source<'a> {
    /// It may inflate to `largest` bytes.
    pub(super) fn open(input: impl Read + 'a, largest: u64) -> Result<Self, StreamError> {
        let mut bytes = Bytes::open(input, largest)?;
        let mut head = Vec::new();
        // The XML declaration, which names the encoding, ends at the first `>`.
        while let chunk = bytes.next(|| Place::START)?
            && !chunk.is_empty()
        {
            head.extend_from_slice(chunk);
            if head.len() >= CHUNK || (head.len() >= 4 && head.contains(&b'>')) {
                break;
            }
        }
        let (decoding, head) = match Decoding::of(&head).map_err(|error| Place::START.within(&error))? {
            Some((decoding, rest)) => (decoding.into_owned(), rest),
            None => {
                let text = head.strip_prefix(UTF8_MARK).unwrap_or(&head);
                if head.len() < CHUNK || !skip_space(text).is_empty() {
                    check_start(text).map_err(|error| Place::START.within(&error))?;
                }
                (Decoding::new(UTF_8), text)
            }
        };
        let (decoded, normalised, ends_in_return, text, start) = Default::default();
        let (place, state) = (Place::START, State::Open);
        let mut source = Self { bytes, decoding, decoded, normalised, ends_in_return, text, start, place, state };
        let outcome = source.decoding.decode(head, false, &mut source.decoded);
        source.admit(outcome.err());
        Ok(source)
    }

    /// What has been read and not yet taken.
    pub(super) fn window(&self) -> &str {
        &self.text[self.start..]
    }

    /// Where the window starts.
    pub(super) fn place(&self) -> Place {
        self.place
    }

    pub(super) fn take(&mut self, length: usize) -> &str {
        let taken = &self.text[self.start..][..length];
        (self.start, self.place) = (self.start + length, self.place.after(taken));
        taken
    }

    /// Widens the window, unless the stream has ended.
    pub(super) fn more(&mut self) -> Result<bool, StreamError> {
        self.text.drain(..std::mem::take(&mut self.start));
        let before = self.text.len();
        while self.text.len() == before {
            match &self.state {
                State::Open => {}
                State::Ended => return Ok(false),
                State::Faulty(message) => return Err(self.place.after(&self.text).error(message, false)),
            }
            let chunk = self.bytes.next(|| self.place.after(&self.text))?;
            if chunk.is_empty() {
                self.state = State::Ended;
            }
            let outcome = self.decoding.decode(chunk, chunk.is_empty(), &mut self.decoded);
            self.admit(outcome.err());
        }
        Ok(true)
    }

    /// Moves what has been decoded into the window, as far as its first fault.
    fn admit(&mut self, mut fault: Option<XmlError>) {
        let mut fresh = self.decoded.as_str();
        if !fresh.is_empty() && std::mem::replace(&mut self.ends_in_return, fresh.ends_with('\r')) {
            fresh = fresh.strip_prefix('\n').unwrap_or(fresh);
        }
        loop {
            match normalise(fresh, &mut self.normalised) {
                Ok(text) => break self.text.push_str(text),
                Err(error) => (fresh, fault) = (&fresh[..fresh.find(|c| !is_allowed(c)).unwrap_or(0)], Some(error)),
            }
        }
        self.decoded.clear();
        if let Some(fault) = fault {
            self.state = State::Faulty(fault.message().to_owned());
        }
    }
}

/// The input, inflated if it is compressed.
struct Bytes<'a> {
    input: Box<dyn Read + 'a>,
    chunk: Vec<u8>,
    count: u64,
    largest: u64,
}

impl<'a> Bytes<'a> {
    fn open(mut input: impl Read + 'a, largest: u64) -> io::Result<Self> {
        let mut magic = Vec::new();
        input.by_ref().take(3).read_to_end(&mut magic)?;
        let (is_compressed, is_gzip) = (looks_compressed(&magic), is_gzip(&magic));
        let input = Wrapped(io::Cursor::new(magic).chain(input));
        let input: Box<dyn Read> = match (is_compressed, is_gzip) {
            (false, _) => Box::new(input),
            (true, true) => Box::new(MultiGzDecoder::new(BufReader::with_capacity(CHUNK, input))),
            (true, false) => Box::new(ZlibDecoder::new(BufReader::with_capacity(CHUNK, input))),
        };
        Ok(Self { input, chunk: vec![0; CHUNK], count: 0, largest })
    }

    /// Empty at the end. A fault of the bytes is laid to `place`.
    fn next(&mut self, place: impl Fn() -> Place) -> Result<&[u8], StreamError> {
        let length = self.input.read(&mut self.chunk).map_err(|error| match error.downcast::<io::Error>() {
            Ok(of_input) => StreamError::Io(of_input),
            Err(cause) => place().error(format!("the compressed data is damaged or cut short ({cause})"), false),
        })?;
        self.count += length as u64;
        if self.count > self.largest {
            return Err(
                place().error(format!("the document has more than {}; send less", show_size(self.largest)), true)
            );
        }
        Ok(&self.chunk[..length])
    }
}

/// Wraps the input's errors, so that they can be told from those of inflating it.
struct Wrapped<R>(R);

impl<R: Read> Read for Wrapped<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            match self.0.read(buffer) {
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                outcome => return outcome.map_err(io::Error::other),
            }
        }
    }
}
