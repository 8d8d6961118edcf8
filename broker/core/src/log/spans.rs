//! Where a log's large messages lie, so that a trim takes each whole or leaves it whole.

use std::ops::RangeInclusive;
use std::sync::Arc;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Spans {
    /// The indexes from each transfer's opening to its manifest.
    closed: Arc<[RangeInclusive<u64>]>,
    /// The opening of the oldest that has none yet.
    first_open: Option<u64>,
    /// Fragments before this index may belong to nothing.
    loose_end: u64,
}

impl Spans {
    pub(crate) fn new(
        closed: impl Iterator<Item = RangeInclusive<u64>>,
        first_open: Option<u64>,
        loose_end: u64,
    ) -> Self {
        Self { closed: closed.collect(), first_open, loose_end }
    }

    /// Whether a log that begins at this index has any fragment, or awaits one.
    pub(super) fn reach(&self, first_index: u64) -> bool {
        !self.closed.is_empty() || self.first_open.is_some() || self.loose_end > first_index
    }

    pub(super) fn loose_end(&self) -> u64 {
        self.loose_end
    }

    /// Where a trim must stop so that the messages from `index` on stay whole.
    pub(super) fn start_of(&self, index: u64) -> u64 {
        self.closed.iter().filter(|span| span.contains(&index)).map(|span| *span.start()).min().unwrap_or(index)
    }

    /// Where every trim must stop, since a manifest may be accepted at any moment.
    pub(super) fn first_open(&self) -> u64 {
        self.first_open.unwrap_or(u64::MAX)
    }
}

/// What the last trim left only to keep large messages whole.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Spared {
    /// They do not count against the log's size.
    pub(crate) bytes: u64,
    /// Transfers that were opened before this index, and still are, keep too much and must be given up.
    pub(crate) crowding_before: u64,
}
