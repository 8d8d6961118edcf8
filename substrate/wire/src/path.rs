//! Paths, where messages are published, and patterns, which select them.
//!
//! A literal asterisk is written `\*` in both, so segments compare as they are written.

use std::fmt;
use std::str::FromStr;

use crate::{Code, Refusal};

/// The first segment of the addresses that have no log: `$inbox/NAME/…` belongs to one connection.
pub const INBOX: &str = "$inbox";

/// The topic to which dead letters go unless their durable says otherwise.
pub const DEAD_LETTERS: &str = "dead-letters";

/// What is wrong with a path or a pattern.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum PathError {
    /// The first segment is empty.
    #[error("`{0}` names no topic; begin with one, as in `alarms/london`")]
    NoTopic(String),
    /// The first segment begins with `$`.
    #[error("`{0}` begins with `$`, which is reserved for the broker; choose another topic name")]
    Reserved(String),
    /// There is a control character.
    #[error("{0:?} holds a control character; remove it")]
    Control(String),
    /// A path holds an unescaped `*`.
    #[error("`{0}` is a pattern, and a message needs one path; write `\\*` for a literal asterisk")]
    Wildcard(String),
    /// A pattern has `*` as part of a segment, or `**` before its end.
    #[error(
        "`*` is misplaced at column {column} of `{pattern}`: `*` stands for a whole segment and `**` comes last; \
         use a path regex to match part of a segment, or write `\\*` for a literal asterisk"
    )]
    Misplaced {
        /// The pattern.
        pattern: String,
        /// The character's number, from 1.
        column: usize,
    },
}

impl From<PathError> for Refusal {
    fn from(error: PathError) -> Self {
        Self::new(Code::BadRequest, error)
    }
}

/// A path's first segment.
#[inline]
pub fn topic_of(path: &str) -> &str {
    &path[..path.bytes().position(|byte| byte == b'/').unwrap_or(path.len())]
}

/// Checks that a message can be published to `path`.
pub fn check_path(path: &str) -> Result<(), PathError> {
    check_characters(path)?;
    match bare_asterisk(path) {
        Some(_) => Err(PathError::Wildcard(path.to_owned())),
        None => Ok(()),
    }
}

fn check_characters(text: &str) -> Result<(), PathError> {
    match text.as_bytes() {
        bytes if bytes.iter().any(u8::is_ascii_control) => Err(PathError::Control(text.to_owned())),
        [] | [b'/', ..] => Err(PathError::NoTopic(text.to_owned())),
        [b'$', ..] if topic_of(text) != INBOX || text == INBOX => Err(PathError::Reserved(text.to_owned())),
        _ => Ok(()),
    }
}

fn bare_asterisk(text: &str) -> Option<usize> {
    let bytes = text.as_bytes();
    (0..bytes.len()).find(|&at| bytes[at] == b'*' && (at == 0 || bytes[at - 1] != b'\\'))
}

/// A path in which `*` stands for one segment, and a final `**` for any number, none included.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Pattern(Box<str>);

/// One segment of a [`Pattern`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Segment<'a> {
    /// Exactly this segment.
    Literal(&'a str),
    /// `*`
    One,
    /// `**`
    Rest,
}

impl Pattern {
    /// `**`
    pub fn everything() -> Self {
        Self("**".into())
    }

    /// The pattern as it was written.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The segments, first to last.
    pub fn segments(&self) -> impl Iterator<Item = Segment<'_>> {
        self.0.split('/').map(|segment| match segment {
            "*" => Segment::One,
            "**" => Segment::Rest,
            literal => Segment::Literal(literal),
        })
    }

    /// The one topic that this pattern covers, or `None` if it covers them all.
    pub fn topic(&self) -> Option<&str> {
        match self.segments().next() {
            Some(Segment::Literal(topic)) => Some(topic),
            _ => None,
        }
    }

    /// Whether `path` is among the paths that this pattern selects.
    pub fn matches(&self, path: &str) -> bool {
        if *self.0 == *path {
            return true;
        }
        let mut actual = path.split('/');
        for segment in self.segments() {
            match (segment, actual.next()) {
                (Segment::Rest, _) => return true,
                (Segment::One, Some(_)) => {}
                (Segment::Literal(wanted), Some(found)) if wanted == found => {}
                _ => return false,
            }
        }
        actual.next().is_none()
    }

    /// Whether it can select anything in this topic.
    pub fn reaches(&self, topic: &str) -> bool {
        self.topic().is_none_or(|named| named == topic)
    }

    /// Whether it selects every path that `other` does.
    pub fn covers(&self, other: &Self) -> bool {
        // Every path has a first segment, so `**` says no more than `*/**`.
        let mut theirs = (other.as_str() == "**").then_some(Segment::One).into_iter().chain(other.segments());
        for mine in self.segments() {
            match (mine, theirs.next()) {
                (Segment::Rest, _) => return true,
                (Segment::One, Some(Segment::One | Segment::Literal(_))) => {}
                (Segment::Literal(_), Some(same)) if same == mine => {}
                _ => return false,
            }
        }
        theirs.next().is_none()
    }

    /// Whether there is a path that both select.
    pub fn overlaps(&self, other: &Self) -> bool {
        let (mut mine, mut theirs) = (self.segments(), other.segments());
        loop {
            match (mine.next(), theirs.next()) {
                (Some(Segment::Rest), _) | (_, Some(Segment::Rest)) | (None, None) => return true,
                (Some(Segment::Literal(one)), Some(Segment::Literal(another))) if one != another => return false,
                (Some(_), Some(_)) => {}
                _ => return false,
            }
        }
    }
}

impl FromStr for Pattern {
    type Err = PathError;

    fn from_str(text: &str) -> Result<Self, PathError> {
        check_characters(text)?;
        let mut start = 0;
        for segment in text.split('/') {
            let is_wildcard = segment == "*" || (segment == "**" && start + 2 == text.len());
            if !is_wildcard && let Some(at) = bare_asterisk(segment) {
                let column = text[..start + at].chars().count() + 1;
                return Err(PathError::Misplaced { pattern: text.to_owned(), column });
            }
            start += segment.len() + 1;
        }
        Ok(Self(text.into()))
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
