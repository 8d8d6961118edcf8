//! Splits a document of any size into records.

use std::io::Read;
use std::ops::Range;

use tidings_wire::units::show_size;
use tidings_wire::{Filters, Limits};

use crate::fuel::{Fuel, Fueled, OutOfFuel};
use crate::xml::{Brief, Piece, Stream};
use crate::xpath::{Matcher, Plan, Program};
use crate::{Field, FilterError, NodeKind, StreamError};

/// An XPath that can be followed in one pass, and so cuts records out of a document that is never held whole.
///
/// ```
/// use tidings_filter::Splitter;
/// use tidings_wire::{Filters, Limits};
///
/// let limits = Limits::default();
/// let splitter = Splitter::compile("/feed/entry[n > 1]", &Filters::new().any_namespace(), &limits)?;
/// let feed = "<feed xmlns='urn:f'><entry><n>1</n></entry><entry><n>2</n></entry></feed>";
/// let records: Vec<_> = splitter.records(feed.as_bytes(), &limits)?.collect::<Result<_, _>>()?;
/// assert_eq!(records, [r#"<entry xmlns="urn:f"><n>2</n></entry>"#]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct Splitter(Program);

/// What comes in place of a record.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum SplitError {
    /// This one, or an element that may have been one, is left out, and the others still come.
    #[error("{0}")]
    TooLarge(String),
    /// The document is well-formed and has no record. This holds a hint.
    #[error("no element matches the XPath; {0}")]
    NoMatch(String),
    /// No more records come.
    #[error(transparent)]
    Stream(#[from] StreamError),
}

impl Splitter {
    /// Names mean what they do in the XPaths of `filters`. `docs/shaping-xml.md` says which expressions are refused.
    pub fn compile(expression: &str, filters: &Filters, limits: &Limits) -> Result<Self, FilterError> {
        let Field(program) = Field::compile_beside(expression, filters, limits)?;
        match Plan::of(&program).map(drop) {
            Ok(()) => Ok(Self(program)),
            Err(reason) => Err(FilterError::new("XPath to split by", None, reason)),
        }
    }

    /// The outermost of the elements that it selects, each written as [`Field::select`] would. Reading them blocks.
    ///
    /// `input` may be compressed, and in any encoding. `limits.message_size` and `limits.entity_expansion` apply to each
    /// record.
    pub fn records<'a>(&'a self, input: impl Read + 'a, limits: &Limits) -> Result<Records<'a>, StreamError> {
        let plan = Plan::of(&self.0).expect("the plan was made when the XPath was compiled");
        Ok(Records {
            stream: Stream::open(input, u64::MAX, limits)?,
            matcher: Matcher::new(plan, limits.filter_fuel),
            limits: limits.clone(),
            unvisited: 0..0,
            has_given: false,
            has_ended: false,
        })
    }
}

/// The records of one document, in order.
pub struct Records<'a> {
    stream: Stream<'a>,
    matcher: Matcher<'a>,
    limits: Limits,
    /// Complete nodes on the stream's tape, among which there may be records.
    unvisited: Range<u32>,
    has_given: bool,
    has_ended: bool,
}

impl Iterator for Records<'_> {
    type Item = Result<String, SplitError>;

    fn next(&mut self) -> Option<Self::Item> {
        if self.has_ended {
            return None;
        }
        let item = self.find().transpose();
        self.has_ended = matches!(item, None | Some(Err(SplitError::Stream(_))));
        let is_first = !std::mem::replace(&mut self.has_given, true);
        item.or_else(|| is_first.then(|| Err(SplitError::NoMatch(self.matcher.hint()))))
    }
}

impl Records<'_> {
    fn find(&mut self) -> Result<Option<String>, SplitError> {
        loop {
            while let Some(node) = self.unvisited.next() {
                if self.stream.document().kind(node) == NodeKind::Element
                    && self.enter(node)?
                    && let Some(record) = self.write_if_selected(node)?
                {
                    return Ok(Some(record));
                }
            }
            self.stream.renew_expansion();
            match self.stream.advance()? {
                None => return Ok(None),
                Some(Piece::Whole(nodes)) => self.unvisited = nodes,
                Some(Piece::Start(element)) if self.enter(element)? => {
                    self.complete(element)?;
                    if let Some(record) = self.write_if_selected(element)? {
                        return Ok(Some(record));
                    }
                }
                Some(Piece::Start(_)) => {}
            }
        }
    }

    /// Whether the element may be selected, going by its start tag.
    fn enter(&mut self, element: u32) -> Result<bool, StreamError> {
        let may_be_selected = self.matcher.enter(self.stream.document(), element);
        self.fueled(may_be_selected)
    }

    fn write_if_selected(&mut self, element: u32) -> Result<Option<String>, SplitError> {
        let document = self.stream.document();
        let is_selected = self.matcher.selects(document, element);
        if !self.fueled(is_selected)? {
            return Ok(None);
        }
        self.unvisited.start = document.end(element);
        let mut record = String::new();
        self.fueled(document.write_node(element, &mut Fuel(self.limits.filter_fuel), &mut record))?;
        if record.len() > self.limits.message_size { Err(self.too_large(element, true)) } else { Ok(Some(record)) }
    }

    /// Reads the rest of the element that has just begun, or passes over it if it is too large.
    fn complete(&mut self, element: u32) -> Result<(), SplitError> {
        if self.stream.complete(self.limits.message_size)? {
            self.unvisited = element + 1..self.stream.document().end(element);
            return Ok(());
        }
        let (error, depth) = (self.too_large(element, self.matcher.is_certain()), self.stream.depth());
        while self.stream.depth() >= depth {
            self.stream.renew_expansion();
            self.stream.advance()?;
        }
        Err(error)
    }

    fn too_large(&self, element: u32, is_selected: bool) -> SplitError {
        let (name, line) = (Brief(self.stream.document().name(element)), self.stream.place().line);
        let limit = show_size(self.limits.message_size as u64);
        let remedy = if is_selected {
            "; split by smaller elements"
        } else {
            ", too much to test a predicate on, and was passed over with all that it holds; name the records exactly"
        };
        SplitError::TooLarge(format!(
            "`{name}` at line {line} has more than {limit}{remedy}, or raise limits.message_size"
        ))
    }

    fn fueled<T>(&self, outcome: Fueled<T>) -> Result<T, StreamError> {
        let message = "the XPath takes more than limits.filter_fuel on this element; simplify it";
        outcome.map_err(|OutOfFuel| self.stream.place().error(message, true))
    }
}
