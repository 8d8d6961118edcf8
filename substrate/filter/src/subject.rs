//! A message as filters see it, and what they make of it.

use tidings_wire::{Headers, Limits, Manifest, Record, Seal};

use crate::selector::Properties;
use crate::xml::FRAGMENTED;
use crate::{Content, Document, XmlError};

/// A message to be matched. Its body is inflated, decoded and parsed only if a filter needs that, and at most once.
#[derive(Debug)]
pub struct Subject<'a> {
    pub(crate) path: &'a str,
    pub(crate) headers: Headers<'a>,
    pub(crate) limits: &'a Limits,
    /// The body means nothing without a key, and is never read.
    pub(crate) is_opaque: bool,
    pub(crate) seal: Option<Seal<'a>>,
    /// The body is elsewhere, in fragments.
    pub(crate) manifest: Option<Manifest>,
    /// The whole of it, if it has been published.
    record: &'a [u8],
    body: &'a [u8],
    content: &'a mut Content,
}

impl<'a> Subject<'a> {
    /// A message whose body is in clear. `content` must be new, [reset](Content::reset), or have seen only this body.
    #[inline]
    pub fn new(
        path: &'a str,
        headers: Headers<'a>,
        body: &'a [u8],
        content: &'a mut Content,
        limits: &'a Limits,
    ) -> Self {
        Self { path, headers, limits, is_opaque: false, seal: None, manifest: None, record: &[], body, content }
    }

    /// A record, with `content` as for [`new`](Self::new). If it is [opaque](Record::is_opaque), XPaths and body regexes
    /// are taken to hold: whoever opens it must apply them. If it is [large](Record::is_large), they are
    /// [over the limit](Verdict::OverLimit).
    #[inline]
    pub fn of(record: &Record<'a>, content: &'a mut Content, limits: &'a Limits) -> Self {
        let in_clear = Self::new(record.path(), record.headers(), record.body(), content, limits);
        Self {
            is_opaque: record.is_opaque(),
            seal: record.seal(),
            manifest: record.manifest(),
            record: record.as_bytes(),
            ..in_clear
        }
    }

    #[inline]
    pub(crate) fn properties(&self) -> Properties<'a> {
        Properties::new(self.headers, self.record)
    }

    #[inline]
    pub(crate) fn document(&mut self) -> Result<&Document, &XmlError> {
        if self.manifest.is_some() { Err(&FRAGMENTED) } else { self.content.xml(self.body, self.limits) }
    }

    /// The body for regular expressions. A byte order mark would keep `^` from meaning the same in every encoding.
    pub(crate) fn text(&mut self) -> Result<&[u8], &XmlError> {
        if self.manifest.is_some() {
            return Err(&FRAGMENTED);
        }
        let text = self.content.text(self.body, self.limits)?;
        Ok(text.strip_prefix("\u{FEFF}".as_bytes()).unwrap_or(text))
    }
}

/// Whether a message matches a filter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// The pattern and every condition hold.
    Match,
    /// One of them does not. No XPath holds of a body that is not XML.
    NoMatch,
    /// The fuel ran out before the answer was known.
    OutOfFuel,
    /// The answer depends on a body that passes a limit: its size, inflated or not, its depth, or its entities.
    OverLimit,
}
