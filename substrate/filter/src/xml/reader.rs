//! The full reader. quick-xml splits the document into events, and each is checked here as it goes on the tape.

use foldhash::HashMap;
use quick_xml::errors::{Error, SyntaxError};
use quick_xml::events::Event;

use super::builder::Builder;
use super::cursor::{Cursor, Reference};
use super::declaration::{AFTER_SPACE, Declaration, is_declaration};
use super::dtd::{AttributeList, AttributeType, DtdReader};
use super::entities::{Entities, collapse_spaces};
use super::error::{Brief, Checked, Fault};

/// Fills a builder that has just begun on `source`. Entities and defaults may add `budget` bytes.
pub(super) fn read(source: &str, builder: &mut Builder, budget: usize) -> Checked {
    let mut reader = Reader::new(std::mem::take(builder), budget);
    let mut cursor = Cursor { rest: source, at: 0 };
    let read = reader.prolog(&mut cursor).and_then(|()| reader.content(cursor));
    let outcome = read.and_then(|()| reader.finish(source.len()));
    *builder = reader.builder;
    outcome
}

/// It is given a whole document, or the pieces of a [stream](super::stream) one after another.
pub(super) struct Reader {
    pub(super) builder: Builder,
    pub(super) entities: Entities,
    attribute_lists: HashMap<String, AttributeList>,
    value: String,
    standalone: bool,
    pub(super) has_root: bool,
}

impl Reader {
    pub(super) fn new(builder: Builder, budget: usize) -> Self {
        let (attribute_lists, value, standalone, has_root) = Default::default();
        Self { builder, entities: Entities::new(budget), attribute_lists, value, standalone, has_root }
    }

    /// Reads up to the end of the DOCTYPE, which quick-xml would give only as raw text.
    pub(super) fn prolog(&mut self, cursor: &mut Cursor<'_>) -> Checked {
        let Declaration { length, standalone, .. } = Declaration::read(cursor.rest.as_bytes())?;
        self.standalone |= standalone;
        cursor.take(length);
        if length == 0 && cursor.space() && is_declaration(cursor.rest.as_bytes()) {
            return Err(Fault::new(cursor.at, AFTER_SPACE));
        }
        loop {
            cursor.space();
            if cursor.rest.starts_with("<!--") {
                self.builder.comment(cursor.comment()?);
            } else if cursor.rest.starts_with("<?") {
                self.builder.instruction(cursor.instruction()?);
            } else if cursor.eat("<!DOCTYPE") {
                let Self { builder, entities, attribute_lists, standalone, .. } = self;
                return DtdReader { builder, entities, attribute_lists, standalone: *standalone }.doctype(cursor);
            } else {
                return Ok(());
            }
        }
    }

    /// Reads the rest of the document, or the text of an entity. Either must close the elements that it opens.
    pub(super) fn content(&mut self, mut cursor: Cursor<'_>) -> Checked {
        let floor = self.builder.depth();
        // quick-xml would drop the first of these as a byte order mark.
        let marks = cursor.rest.len() - cursor.rest.trim_start_matches('\u{FEFF}').len();
        self.text(cursor.take(marks))?;
        let (mut events, origin) = (quick_xml::Reader::from_str(cursor.rest), cursor.at);
        events.config_mut().check_end_names = false;
        events.config_mut().allow_unmatched_ends = true;
        loop {
            let event = events.read_event().map_err(|error| self.reword(&error, cursor))?;
            let mut piece = cursor.take(origin + events.buffer_position() as usize - cursor.at);
            match event {
                Event::Start(_) | Event::Empty(_) => self.start_tag(piece)?,
                Event::End(_) => self.end_tag(piece, floor)?,
                Event::Text(_) => self.text(piece)?,
                Event::Comment(_) => self.builder.comment(piece.comment()?),
                Event::PI(_) | Event::Decl(_) => self.builder.instruction(piece.instruction()?),
                Event::CData(_) | Event::GeneralRef(_) if self.builder.depth() == 0 => return Err(outside(piece.at)),
                Event::CData(_) => self.builder.text(piece.cdata()?),
                Event::GeneralRef(_) => self.reference(piece)?,
                Event::DocType(_) => {
                    let message = "a document may have one `<!DOCTYPE`, in capitals, before its root element";
                    return Err(Fault::new(piece.at, message));
                }
                Event::Eof => break,
            }
        }
        self.require_closed(floor, cursor.at)
    }

    /// The document ends at `at`.
    pub(super) fn finish(&self, at: usize) -> Checked {
        self.require_closed(0, at)?;
        if self.has_root { Ok(()) } else { Err(Fault::new(at, "the document has no root element")) }
    }

    fn require_closed(&self, floor: usize, at: usize) -> Checked {
        match self.open_name() {
            Some(name) if self.builder.depth() > floor => {
                Err(Fault::new(at, format_args!("the text ends before element `{name}` is closed")))
            }
            _ => Ok(()),
        }
    }

    /// quick-xml knows only that the markup at `cursor` does not end. Reading it finds the first thing wrong.
    fn reword(&mut self, error: &Error, mut cursor: Cursor<'_>) -> Box<Fault> {
        let at = cursor.at;
        let checked = match cursor.rest.as_bytes() {
            [b'&', ..] => cursor.reference().map(drop),
            [b'<', b'/', ..] => self.end_tag(cursor, 0),
            [b'<', b'?', ..] => cursor.instruction().map(drop),
            [b'<', b'!', b'-', b'-', ..] => cursor.comment().map(drop),
            [b'<', b'!', ..] if cursor.rest.starts_with("<![CDATA[") => cursor.cdata().map(drop),
            [b'<', b'!', ..] if !matches!(error, Error::Syntax(SyntaxError::UnclosedDoctype)) => {
                Err(Fault::new(at, "`<!` may only start `<!--` or `<![CDATA[` here"))
            }
            [b'<', b'!', ..] => Ok(()),
            [b'<', ..] => self.start_tag(cursor),
            _ => Ok(()),
        };
        checked.err().unwrap_or_else(|| Fault::new(at, error))
    }

    pub(super) fn start_tag(&mut self, mut tag: Cursor<'_>) -> Checked {
        let at = tag.take(1).at;
        if !tag.at_name() {
            return Err(tag.expected("a name after `<` (write `&lt;` for the sign itself)"));
        }
        let (element, name) = tag.qualified_name()?;
        if self.builder.depth() == 0 && std::mem::replace(&mut self.has_root, true) {
            let message = format_args!("`{}` is a second root element; send one document a message", Brief(element));
            return Err(Fault::new(at, message));
        }
        self.builder.start(name)?;
        let written = at..=tag.at + tag.rest.len();
        self.attributes(element, &mut tag).and_then(|()| self.builder.end_attributes()).map_err(|mut fault| {
            // A default's name stands in the DTD, but the fault lies with this tag.
            if !written.contains(&fault.at) {
                fault.at = at;
            }
            fault
        })?;
        if tag.eat("/>") {
            self.builder.end();
        }
        Ok(())
    }

    fn attributes(&mut self, element: &str, tag: &mut Cursor<'_>) -> Checked {
        let list = self.attribute_lists.get(element);
        let defaults = list.map_or(&[][..], |list| &list.defaults);
        let mut overridden = vec![false; defaults.len()];
        while tag.space() && tag.at_name() {
            let (written, name) = tag.qualified_name()?;
            tag.space();
            tag.expect("=")?;
            tag.space();
            let literal = tag.literal()?;
            let declared = list.and_then(|list| list.declared.get(written));
            let (kind, default) = declared.copied().unwrap_or((AttributeType::Cdata, None));
            if let Some(index) = default {
                overridden[index] = true;
            }
            self.value.clear();
            self.entities.expand_value(literal, &mut self.value)?;
            if kind != AttributeType::Cdata {
                collapse_spaces(&mut self.value);
            }
            let value = if self.value == literal.rest { literal.span() } else { self.builder.store(&self.value) };
            self.builder.attribute(name, value, kind == AttributeType::Id)?;
        }
        if !tag.rest.starts_with('>') && !tag.rest.starts_with("/>") {
            return Err(tag.expected("`>`, `/>`, or a space and an attribute"));
        }
        for (&(name, value, kind), _) in defaults.iter().zip(overridden).filter(|(_, overridden)| !overridden) {
            self.entities.spend(name.span().range().len() + value.range().len() + " =''".len(), tag.at)?;
            self.builder.attribute(name, value, kind == AttributeType::Id)?;
        }
        Ok(())
    }

    pub(super) fn end_tag(&mut self, mut tag: Cursor<'_>, floor: usize) -> Checked {
        let (at, name) = (tag.take("</".len()).at, Brief(tag.name()?));
        tag.space();
        tag.expect(">")?;
        match self.open_name().filter(|_| self.builder.depth() > floor) {
            Some(open) if open.0 == name.0 => self.builder.end(),
            Some(open) => return Err(Fault::new(at, format_args!("element `{open}` is closed by `</{name}>`"))),
            None => return Err(Fault::new(at, format_args!("`</{name}>` has no start tag"))),
        }
        Ok(())
    }

    fn text(&mut self, mut text: Cursor<'_>) -> Checked {
        if self.builder.depth() == 0 {
            text.space();
            return if text.rest.is_empty() { Ok(()) } else { Err(outside(text.at)) };
        }
        let bytes = text.rest.as_bytes();
        if let Some(close) = memchr::memchr_iter(b'>', bytes).find(|&at| bytes[..at].ends_with(b"]]")) {
            return Err(Fault::new(text.at + close - 2, "text may not hold `]]>`; write `]]&gt;`"));
        }
        self.builder.text(text.span());
        Ok(())
    }

    fn reference(&mut self, mut cursor: Cursor<'_>) -> Checked {
        let at = cursor.at;
        match cursor.reference()? {
            Reference::Character(c) | Reference::Predefined(c) => self.builder.character(c),
            Reference::Entity(name) => {
                let Some(replacement) = self.entities.resolve(name, at, false)? else { return Ok(()) };
                self.entities.enter(name, &replacement, at)?;
                self.content(replacement.cursor()).map_err(|fault| fault.through(name, at))?;
                self.entities.leave();
            }
        }
        Ok(())
    }

    fn open_name(&self) -> Option<Brief<'_>> {
        self.builder.open_name().map(|name| Brief(self.builder.document.slice(name)))
    }
}

fn outside(at: usize) -> Box<Fault> {
    Fault::new(at, "there is text outside the root element; remove it")
}
