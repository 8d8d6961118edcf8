//! Finds where markup ends, reading ahead as far as that takes. It checks nothing: the reader does, once it has the piece.
//!
//! Offsets are into the source's window. `None` means that the stream ended, or the window passed its bound, first.

use super::StreamError;
use super::source::{CHUNK, Source};

pub(super) type Found = Result<Option<usize>, StreamError>;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Markup {
    /// A start tag, or an empty element.
    Tag,
    EndTag,
    Doctype,
    /// A comment, a CDATA section or a processing instruction.
    Section {
        opening: &'static str,
        closing: &'static str,
    },
}

pub(super) const INSTRUCTION: Markup = Markup::Section { opening: "<?", closing: "?>" };
/// A comment ends at its first `--`, or is malformed.
const COMMENT: Markup = Markup::Section { opening: "<!--", closing: "--" };
const CDATA: Markup = Markup::Section { opening: "<![CDATA[", closing: "]]>" };

pub(super) struct Lookahead<'s, 'a> {
    pub(super) source: &'s mut Source<'a>,
    pub(super) bound: usize,
}

impl Lookahead<'_, '_> {
    fn bytes(&self) -> &[u8] {
        self.source.window().as_bytes()
    }

    fn more(&mut self) -> Result<bool, StreamError> {
        Ok(self.bytes().len() <= self.bound && self.source.more()?)
    }

    /// Reads no further than it must to tell, since a live stream may have nothing more for now.
    pub(super) fn has(&mut self, at: usize, word: &str) -> Result<bool, StreamError> {
        loop {
            let (rest, word) = (&self.bytes()[at..], word.as_bytes());
            if rest.len() >= word.len() || !word.starts_with(rest) {
                return Ok(rest.starts_with(word));
            } else if !self.source.more()? {
                return Ok(false);
            }
        }
    }

    /// The first byte from `at` on that `search` finds.
    pub(super) fn find(&mut self, mut at: usize, search: impl Fn(&[u8]) -> Option<usize>) -> Found {
        loop {
            if let Some(offset) = search(&self.bytes()[at..]) {
                return Ok(Some(at + offset));
            }
            at = self.bytes().len();
            if !self.more()? {
                return Ok(None);
            }
        }
    }

    /// The end of the first `word` from `at` on.
    pub(super) fn through(&mut self, mut at: usize, word: &str) -> Found {
        while let Some(start) = self.find(at, |bytes| memchr::memchr(word.as_bytes()[0], bytes))? {
            if self.has(start, word)? {
                return Ok(Some(start + word.len()));
            }
            at = start + 1;
        }
        Ok(None)
    }

    /// What the `<` at `at` begins.
    pub(super) fn markup(&mut self, at: usize) -> Result<Markup, StreamError> {
        self.has(at, "<!")?;
        Ok(match self.bytes().get(at + 1).copied() {
            Some(b'/') => Markup::EndTag,
            Some(b'?') => INSTRUCTION,
            Some(b'!') if self.has(at, "<!--")? => COMMENT,
            Some(b'!') if self.has(at, "<![CDATA[")? => CDATA,
            Some(b'!') => Markup::Doctype,
            _ => Markup::Tag,
        })
    }

    /// The end of the markup at `at`.
    pub(super) fn end_of(&mut self, markup: Markup, at: usize) -> Found {
        match markup {
            Markup::Tag => self.tag_end(at),
            Markup::EndTag => self.through(at, ">"),
            Markup::Doctype => self.doctype_end(at),
            Markup::Section { opening, closing } => self.through(at + opening.len(), closing),
        }
    }

    /// The end of the literal whose opening quote is at `at`.
    fn literal_end(&mut self, at: usize) -> Found {
        self.through(at + 1, if self.bytes()[at] == b'"' { "\"" } else { "'" })
    }

    fn tag_end(&mut self, mut at: usize) -> Found {
        while let Some(sign) = self.find(at, |bytes| memchr::memchr3(b'>', b'"', b'\'', bytes))? {
            if self.bytes()[sign] == b'>' {
                return Ok(Some(sign + 1));
            }
            let Some(end) = self.literal_end(sign)? else { break };
            at = end;
        }
        Ok(None)
    }

    fn doctype_end(&mut self, start: usize) -> Found {
        let (mut at, mut in_subset) = (start + 1, false);
        while let Some(sign) = self.find(at, |bytes| bytes.iter().position(|byte| b"<>[]\"'".contains(byte)))? {
            let end = match self.bytes()[sign] {
                b'>' if !in_subset => return Ok(Some(sign + 1)),
                b'"' | b'\'' => self.literal_end(sign)?,
                b'<' => match self.markup(sign)? {
                    section @ Markup::Section { .. } => self.end_of(section, sign)?,
                    _ => Some(sign + 1),
                },
                other => {
                    in_subset = other != b']';
                    Some(sign + 1)
                }
            };
            let Some(end) = end else { break };
            at = end;
        }
        Ok(None)
    }

    /// Where the end tag starts of the element whose content the window begins with.
    pub(super) fn content_end(&mut self) -> Found {
        let (mut at, mut depth) = (0, 0usize);
        while let Some(start) = self.find(at, |bytes| memchr::memchr(b'<', bytes))? {
            let markup = self.markup(start)?;
            if start > self.bound {
                break;
            } else if markup == Markup::EndTag && depth == 0 {
                return Ok(Some(start));
            }
            let Some(end) = self.end_of(markup, start)? else { break };
            match markup {
                Markup::Tag if self.bytes()[end - 2] != b'/' => depth += 1,
                Markup::EndTag => depth -= 1,
                _ => {}
            }
            at = end;
        }
        Ok(None)
    }

    /// How much of the text that the window begins with can be checked by itself: all of it, or up to a chunk that stops
    /// short of a reference or a `]]>` that may go on.
    pub(super) fn text_end(&mut self) -> Found {
        let window = self.source.window();
        let bytes = &window.as_bytes()[..window.floor_char_boundary(CHUNK)];
        if let Some(end) = memchr::memchr(b'<', bytes) {
            return Ok(Some(end));
        }
        let unfinished = memchr::memrchr2(b'&', b';', bytes).filter(|&at| bytes[at] == b'&');
        let brackets = bytes.iter().rev().take(2).take_while(|&&byte| byte == b']').count();
        match (unfinished, bytes.len() - brackets) {
            (Some(0), _) => self.find(1, |bytes| memchr::memchr3(b';', b'<', b' ', bytes).map(|at| at + 1)),
            (Some(end), _) | (None, end @ 1..) => Ok(Some(end)),
            (None, 0) if self.more()? => self.text_end(),
            (None, 0) => Ok(None),
        }
    }
}
