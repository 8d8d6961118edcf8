//! Where a log's large messages lie, so that a trim takes each whole or leaves it whole.

use std::ops::RangeInclusive;
use std::sync::Arc;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Spans {
    /// The indexes from each transfer's opening to its manifest, or without end if it has none yet.
    live: Arc<[RangeInclusive<u64>]>,
    /// Fragments before this index may belong to nothing.
    loose_end: u64,
}

impl Spans {
    pub(crate) fn new(live: impl Iterator<Item = RangeInclusive<u64>>, loose_end: u64) -> Self {
        Self { live: live.collect(), loose_end }
    }

    /// Whether a log that begins at this index has any fragment, or awaits one.
    pub(super) fn reach(&self, first_index: u64) -> bool {
        !self.live.is_empty() || self.loose_end > first_index
    }

    pub(super) fn loose_end(&self) -> u64 {
        self.loose_end
    }

    /// Where a trim must stop so that the messages from `index` on, and those on their way, stay whole.
    pub(super) fn start_of(&self, index: u64) -> u64 {
        self.live.iter().filter(|span| span.contains(&index)).map(|span| *span.start()).min().unwrap_or(index)
    }
}
