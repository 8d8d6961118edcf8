//! Reading a document of any size in bounded memory.
//!
//! The text is cut into pieces, such as a tag or a stretch of character data, and the full reader checks each as it would
//! in a whole document. The tape keeps only the DTD, the start tags of the open elements, and the latest piece.

mod error;
mod extents;
mod source;

use std::io::Read;
use std::ops::Range;

use tidings_wire::Limits;
use tidings_wire::units::show_size;

pub(crate) use self::error::Place;
pub use self::error::StreamError;
use self::extents::{Found, INSTRUCTION, Lookahead, Markup};
use self::source::Source;
use super::builder::{Builder, Mark};
use super::chars::is_space;
use super::cursor::{Cursor, position_of};
use super::error::Checked;
use super::reader::Reader;
use super::{Document, MAX_EXPANSION, MAX_SOURCE};

/// The bytes of the DTD, the open elements' start tags and one more tag or reference, together.
const MAX_MARKUP: usize = 16 << 20;

/// Checks, in bounded memory, that `input` is a well-formed document. It blocks.
///
/// It accepts what [`Content::xml`](crate::Content::xml) does, compressed or in any encoding, up to `largest` bytes once
/// inflated. Text, comments and CDATA sections may have any length, but the DTD and the start tags that are open at one
/// time may not pass 16 MiB together.
///
/// ```
/// use tidings_filter::check_xml_stream;
/// use tidings_wire::Limits;
///
/// let error = check_xml_stream(&b"<a>\n<b></a>"[..], u64::MAX, &Limits::default()).unwrap_err();
/// assert_eq!(error.to_string(), "line 2, column 4: element `b` is closed by `</a>`");
/// ```
pub fn check_xml_stream(input: impl Read, largest: u64, limits: &Limits) -> Result<(), StreamError> {
    let mut stream = Stream::open(input, largest, limits)?;
    while stream.advance()?.is_some() {}
    Ok(())
}

/// What a piece has put on the tape.
pub(crate) enum Piece {
    /// This element has begun. Its name and attributes can be read.
    Start(u32),
    /// Nodes that are complete, or none. They are forgotten at the next piece.
    Whole(Range<u32>),
}

pub(crate) struct Stream<'a> {
    source: Source<'a>,
    reader: Reader,
    /// For each open element, the tape before it.
    open: Vec<Mark>,
    /// The tape before what is to be forgotten.
    spent: Option<Mark>,
    /// Where the latest piece began.
    place: Place,
    has_doctype: bool,
}

impl<'a> Stream<'a> {
    pub(crate) fn open(input: impl Read + 'a, largest: u64, limits: &Limits) -> Result<Self, StreamError> {
        let source = Source::open(input, largest)?;
        let mut builder = Builder::default();
        builder.begin("", limits.xml_depth);
        // The outermost element is the only child of the root that is kept, and comes directly after it.
        builder.document.nodes[Document::ROOT as usize].end = 2;
        let reader = Reader::new(builder, limits.entity_expansion.min(MAX_EXPANSION));
        let mut stream =
            Self { source, reader, open: Vec::new(), spent: None, place: Place::START, has_doctype: false };
        stream.declaration()?;
        Ok(stream)
    }

    /// The open elements, and the latest piece.
    pub(crate) fn document(&self) -> &Document {
        &self.reader.builder.document
    }

    pub(crate) fn depth(&self) -> usize {
        self.open.len()
    }

    /// Where the latest piece began.
    pub(crate) fn place(&self) -> Place {
        self.place
    }

    /// Lets entities and attribute defaults add as much again as a whole document's may.
    pub(crate) fn renew_expansion(&mut self) {
        self.reader.entities.renew();
    }

    /// Reads the next piece; `None` once the document has ended as it should.
    pub(crate) fn advance(&mut self) -> Result<Option<Piece>, StreamError> {
        self.spent.take().into_iter().for_each(|mark| self.reader.builder.rewind(mark));
        self.place = self.source.place();
        if self.source.window().is_empty() && !self.source.more()? {
            return self.reader.finish(0).map(|()| None).map_err(|fault| self.place.within(&fault.locate("")));
        }
        let before = self.reader.builder.mark();
        let markup = if self.source.window().starts_with('<') { Some(self.ahead().markup(0)?) } else { None };
        match markup {
            None => self.read(|ahead| ahead.text_end(), Reader::content)?,
            Some(Markup::Tag) => self.read(|ahead| ahead.end_of(Markup::Tag, 0), Reader::start_tag)?,
            Some(Markup::EndTag) => return self.end_tag().map(|()| Some(Piece::Whole(0..0))),
            Some(Markup::Doctype) => return self.doctype().map(|()| Some(Piece::Whole(0..0))),
            Some(section @ Markup::Section { opening, closing }) => self.section(section, opening, closing)?,
        }
        if self.reader.builder.depth() > self.open.len() {
            self.open.push(before);
            self.reader.builder.expose();
            return Ok(Some(Piece::Start(before.nodes)));
        }
        self.spent = Some(before);
        Ok(Some(Piece::Whole(before.nodes..self.document().len())))
    }

    /// Completes the element that has just [begun](Piece::Start) and returns true, unless its content is longer than
    /// `longest` or never ends. Nothing has been consumed then, and the pieces go on.
    pub(crate) fn complete(&mut self, longest: usize) -> Result<bool, StreamError> {
        let mut ahead = Lookahead { source: &mut self.source, bound: longest.min(MAX_SOURCE - MAX_MARKUP) };
        let Some(length) = ahead.content_end()? else { return Ok(false) };
        self.feed(length, Reader::content)?;
        self.end_tag().map(|()| true)
    }

    fn ahead(&mut self) -> Lookahead<'_, 'a> {
        let bound = MAX_MARKUP.saturating_sub(self.document().text.len());
        Lookahead { source: &mut self.source, bound }
    }

    /// The reader is shown any white space before the declaration too, since it has words for that mistake.
    fn declaration(&mut self) -> Result<(), StreamError> {
        let start = self.source.window().bytes().take_while(|&byte| is_space(byte)).count();
        let mut ahead = self.ahead();
        if ahead.has(start, "<?xml ")? || ahead.has(start, "<?xml\n")? || ahead.has(start, "<?xml\t")? {
            let before = self.reader.builder.mark();
            let length = self.extent(|ahead| ahead.end_of(INSTRUCTION, start))?;
            let text = self.source.take(length);
            let read = self.reader.prolog(&mut Cursor { rest: text, at: 0 });
            read.map_err(|fault| Place::START.within(&fault.locate(text)))?;
            self.spent = Some(before);
        }
        Ok(())
    }

    fn doctype(&mut self) -> Result<(), StreamError> {
        if self.has_doctype || self.reader.has_root || !self.ahead().has(0, "<!DOCTYPE")? {
            return self.read(|ahead| ahead.through(0, ">"), Reader::content);
        }
        self.has_doctype = true;
        self.read(
            |ahead| ahead.end_of(Markup::Doctype, 0),
            |reader, mut cursor| reader.prolog(&mut cursor).and_then(|()| reader.content(cursor)),
        )
    }

    fn end_tag(&mut self) -> Result<(), StreamError> {
        let mut ahead = Lookahead { source: &mut self.source, bound: MAX_MARKUP };
        let length = ahead.end_of(Markup::EndTag, 0)?.unwrap_or(self.source.window().len());
        self.feed(length, |reader, tag| reader.end_tag(tag, 0))?;
        self.spent = self.open.pop();
        Ok(())
    }

    /// A section may be of any length, and only its two ends can be wrong. So the reader is given those alone.
    fn section(&mut self, section: Markup, opening: &str, closing: &str) -> Result<(), StreamError> {
        let head = if section == INSTRUCTION {
            let ends_target = |bytes: &[u8]| bytes.iter().position(|&byte| is_space(byte) || byte == b'?');
            self.extent(|ahead| ahead.find(opening.len(), ends_target))?
        } else {
            opening.len()
        };
        let mut text = self.source.take(head).to_owned();
        if section == INSTRUCTION && !self.ahead().has(0, closing)? {
            text.extend(self.source.window().chars().next());
        }
        let head = text.len();
        let is_closed = self.skip_to(closing)?;
        let tail_place = self.source.place();
        if is_closed {
            let has_bracket = !closing.ends_with('>') && self.ahead().has(closing.len(), ">")?;
            text.push_str(self.source.take(closing.len() + usize::from(has_bracket)));
        }
        let at = self.reader.builder.store(&text).start as usize;
        self.reader.content(Cursor { rest: &text, at }).map_err(|mut fault| {
            let (place, start) = if fault.at < at + head { (self.place, 0) } else { (tail_place, head) };
            fault.at = fault.at.saturating_sub(at + start);
            place.within(&fault.locate(&text[start..]))
        })
    }

    /// Drops the text before `word`, and says whether that came.
    fn skip_to(&mut self, word: &str) -> Result<bool, StreamError> {
        loop {
            let window = self.source.window();
            let found = position_of(word.as_bytes(), window.as_bytes());
            let length = found.unwrap_or_else(|| window.floor_char_boundary(window.len().saturating_sub(word.len())));
            self.source.take(length);
            if found.is_some() || !self.source.more()? {
                return Ok(found.is_some());
            }
        }
    }

    fn read(
        &mut self,
        find: impl FnOnce(&mut Lookahead<'_, 'a>) -> Found,
        check: impl FnOnce(&mut Reader, Cursor<'_>) -> Checked,
    ) -> Result<(), StreamError> {
        let length = self.extent(find)?;
        self.feed(length, check)
    }

    /// The length of the next piece. One that never ends has all that is left, for the reader to say what is wrong.
    fn extent(&mut self, find: impl FnOnce(&mut Lookahead<'_, 'a>) -> Found) -> Result<usize, StreamError> {
        let mut ahead = self.ahead();
        let found = find(&mut ahead)?;
        let length = found.unwrap_or(ahead.source.window().len());
        if length <= ahead.bound {
            return Ok(length);
        }
        let limit = show_size(MAX_MARKUP as u64);
        let message = format!("the markup here does not end within {limit}, counting the DTD and the open start tags");
        Err(self.source.place().error(message, true))
    }

    fn feed(
        &mut self,
        length: usize,
        check: impl FnOnce(&mut Reader, Cursor<'_>) -> Checked,
    ) -> Result<(), StreamError> {
        let place = self.source.place();
        let text = self.source.take(length);
        let at = self.reader.builder.store(text).start as usize;
        check(&mut self.reader, Cursor { rest: text, at }).map_err(|mut fault| {
            fault.at = fault.at.saturating_sub(at);
            place.within(&fault.locate(text))
        })
    }
}
