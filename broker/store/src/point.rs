//! Places between entries, and the rules that both kinds of log share.

use std::ops::Range;
use std::path::Path;

use tidings_wire::{Entry, Timestamp};

use crate::envelope::{decode_numbers, encode_numbers};
use crate::error::{Result, StoreError};
use crate::{Cut, Extent, Tail};

/// A place between two entries.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Point {
    /// The index of the entry after.
    pub(crate) index: u64,
    /// The position of the first message after.
    pub(crate) position: u64,
    /// The term of the entry before.
    pub(crate) term: u64,
    /// The stored time of the entry before.
    pub(crate) time: Timestamp,
    /// The bytes that came before, trimmed or not.
    pub(crate) address: u64,
}

impl Point {
    pub(crate) const LENGTH: usize = 40;
    pub(crate) const ORIGIN: Self =
        Self { index: 1, position: 1, term: 0, time: Timestamp::from_micros(0), address: 0 };

    pub(crate) fn after(entry: &Entry, address: u64) -> Self {
        let (index, position) = (entry.index.saturating_add(1), entry.next_position());
        Self { index, position, term: entry.term, time: entry.stored_time, address }
    }

    pub(crate) fn encode(&self) -> Vec<u8> {
        encode_numbers([self.index, self.position, self.term, self.time.as_micros().cast_unsigned(), self.address])
    }

    pub(crate) fn decode(bytes: &[u8]) -> Option<Self> {
        let [index, position, term, time, address] = decode_numbers(bytes)?;
        (index > 0).then_some(Self { index, position, term, time: Timestamp::from_micros(time.cast_signed()), address })
    }
}

/// The first entry that a search accepts.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Goal {
    Index(u64),
    /// The entry that holds the position.
    Position(u64),
    Time(Timestamp),
    Address(u64),
}

impl Goal {
    /// Whether no entry before `point` can be the one.
    pub(crate) fn lies_after(self, point: &Point) -> bool {
        match self {
            Self::Index(index) => point.index <= index,
            Self::Position(position) => point.position <= position,
            Self::Time(time) => point.time < time,
            Self::Address(address) => point.address <= address,
        }
    }

    /// Whether `entry`, which begins at `at`, is the one or comes after it.
    pub(crate) fn is_reached_by(self, entry: &Entry, at: u64) -> bool {
        match self {
            Self::Index(index) => entry.index >= index,
            Self::Position(position) => entry.next_position() > position,
            Self::Time(time) => entry.stored_time >= time,
            Self::Address(address) => at >= address,
        }
    }
}

/// The two ends of a log, or of a part of one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Span {
    pub(crate) start: Point,
    pub(crate) end: Point,
}

impl Span {
    pub(crate) fn empty_at(point: Point) -> Self {
        Self { start: point, end: point }
    }

    pub(crate) fn bytes(&self) -> u64 {
        self.end.address.saturating_sub(self.start.address)
    }

    pub(crate) fn extent(&self, epoch_start: u64) -> Extent {
        let Self { start, end } = self;
        Extent {
            first_index: start.index,
            next_index: end.index,
            first_position: start.position,
            next_position: end.position,
            last_term: end.term,
            last_time: end.time,
            bytes: if start.index == end.index { 0 } else { self.bytes() },
            epoch_start,
        }
    }

    /// See [`crate::Store::retention_point`]. `seek` finds the point before a goal.
    pub(crate) fn retention_point(
        &self,
        max_bytes: u64,
        oldest: Timestamp,
        seek: impl Fn(Goal) -> Result<Point>,
    ) -> Result<Option<u64>> {
        if self.start.position == self.end.position {
            return Ok(None);
        }
        let by_age = seek(Goal::Time(oldest))?;
        let mut by_size = self.start;
        if self.bytes() > max_bytes {
            by_size = seek(Goal::Address(self.end.address - max_bytes))?;
            if by_size.position == self.end.position {
                by_size = seek(Goal::Position(self.end.position - 1))?;
            }
        }
        Ok((by_age.position.max(by_size.position) > self.start.position).then_some(by_age.index.max(by_size.index)))
    }

    /// See [`crate::Reader::tail`]. `seek` finds the point before a goal.
    pub(crate) fn tail(&self, cut: Cut, seek: impl FnOnce(Goal) -> Result<Point>) -> Result<Tail> {
        let start = seek(match cut {
            Cut::Index(index) => Goal::Index(index),
            Cut::Position(position) => Goal::Position(position),
            Cut::Time(time) => Goal::Time(time),
            Cut::Leaving(bytes) => Goal::Address(self.end.address.saturating_sub(bytes)),
        })?;
        Ok(Tail { index: start.index, bytes: Self { start, end: self.end }.bytes() })
    }

    pub(crate) fn check_append(&self, entries: &[Entry], log: &Path) -> Result<()> {
        let mut end = self.end;
        for entry in entries {
            let Entry { index, first_position, term, stored_time, .. } = *entry;
            if index != end.index || first_position != end.position || term < end.term || stored_time < end.time {
                let cause = format!(
                    "an entry with index {index}, position {first_position}, term {term} and time {stored_time} does \
                     not continue the log at index {}, position {}, term {} and time {}",
                    end.index, end.position, end.term, end.time
                );
                return Err(StoreError::misuse(log, cause));
            }
            let length_fits = u32::try_from(entry.payload.len()).is_ok_and(|length| entry.blocks_length <= length);
            if !length_fits || first_position.checked_add(entry.count.into()).is_none() {
                return Err(StoreError::misuse(log, format!("entry {index} has a length or a count out of range")));
            }
            end = Point::after(entry, 0);
        }
        Ok(())
    }

    pub(crate) fn check_holds(&self, indexes: &Range<u64>, log: &Path) -> Result<()> {
        let held = self.start.index..self.end.index;
        if !indexes.is_empty() && (indexes.start < held.start || indexes.end > held.end) {
            return Err(StoreError::misuse(log, format!("entries {indexes:?} are not all among those held, {held:?}")));
        }
        Ok(())
    }
}

pub(crate) fn check_truncate(index: u64, commit_mark: u64, log: &Path) -> Result<()> {
    if index <= commit_mark {
        let cause = format!("cannot truncate from entry {index}, as all through {commit_mark} are committed");
        return Err(StoreError::misuse(log, cause));
    }
    Ok(())
}

/// Gathers entries up to a number of bytes, and always the first.
pub(crate) struct Batch {
    pub(crate) entries: Vec<Entry>,
    pub(crate) room: usize,
}

impl Batch {
    pub(crate) fn new(max_bytes: usize) -> Self {
        Self { entries: Vec::new(), room: max_bytes }
    }

    pub(crate) fn admits(&self, encoded_length: usize) -> bool {
        self.entries.is_empty() || encoded_length <= self.room
    }

    pub(crate) fn push(&mut self, entry: Entry) {
        self.room = self.room.saturating_sub(entry.encoded_length());
        self.entries.push(entry);
    }
}
