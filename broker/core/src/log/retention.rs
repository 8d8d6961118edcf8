//! Where a log is trimmed: by its age and size, sparing what durables need and keeping large messages whole.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tidings_services::time::HOST_CLOCK;
use tidings_store::{Cut, Read, Reader, Store, StoreError};
use tidings_wire::Timestamp;
use tidings_wire::admin::WhenFull;

use super::{Spans, Spared};

/// What is trimmed is gone for good, so an NTP server's word alone does not make anything old.
fn cautious_now() -> Timestamp {
    HOST_CLOCK.estimate().min(Timestamp::now())
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Retention {
    pub(crate) keep: Duration,
    pub(crate) max_size: u64,
    pub(crate) when_full: WhenFull,
}

/// A durable needs the messages from a position on.
#[derive(Clone, Debug, PartialEq, Eq)]
struct Hold {
    durable: Arc<str>,
    position: u64,
}

/// What trims must spare.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Holds {
    /// The lowest hold for each `max_lag`, of which `None` is no limit.
    lowest: Arc<BTreeMap<Option<Duration>, Hold>>,
    spans: Spans,
}

impl Holds {
    /// Whether no durable covers the topic.
    pub(crate) fn is_empty(&self) -> bool {
        self.lowest.is_empty()
    }

    pub(crate) fn spans(&self) -> Spans {
        self.spans.clone()
    }

    pub(crate) fn with_spans(self, spans: Spans) -> Self {
        Self { spans, ..self }
    }

    /// The bytes that are kept for the durable that is furthest behind, and its name. May block.
    pub(crate) fn backlog(&self, reader: &dyn Reader) -> Result<Option<(u64, Arc<str>)>, StoreError> {
        let Some((index, durable)) = self.first_needed(reader, cautious_now())? else { return Ok(None) };
        Ok(Some((reader.tail(Cut::Index(index))?.bytes, durable)))
    }

    pub(crate) fn add(&mut self, durable: &Arc<str>, position: u64, max_lag: Option<Duration>) {
        if self.lowest.get(&max_lag).is_none_or(|lowest| position < lowest.position) {
            Arc::make_mut(&mut self.lowest).insert(max_lag, Hold { durable: durable.clone(), position });
        }
    }

    /// The index of the first entry that is needed, and by whom.
    fn first_needed(&self, reader: &dyn Reader, now: Timestamp) -> Result<Option<(u64, Arc<str>)>, StoreError> {
        let mut lowest = None::<Hold>;
        for (max_lag, hold) in self.lowest.iter() {
            let too_old = max_lag.map(|lag| reader.position_at(now.before(lag))).transpose()?;
            let position = hold.position.max(too_old.unwrap_or(0));
            if lowest.as_ref().is_none_or(|lowest| position < lowest.position) {
                lowest = Some(Hold { position, ..hold.clone() });
            }
        }
        let Some(Hold { durable, mut position }) = lowest else { return Ok(None) };
        loop {
            match reader.read(position, 1)? {
                Read::Entries(entries) => {
                    return Ok(entries.first().map(|entry| (self.spans.start_of(entry.index), durable)));
                }
                Read::Trimmed { first: next } | Read::Damaged { resume_at: next } => position = next.max(position + 1),
            }
        }
    }
}

#[derive(Default)]
pub(super) struct Trim {
    /// The index of the first entry to keep, if any can go.
    pub(super) before: Option<u64>,
    /// The durable that keeps the log above its size.
    pub(super) held_by: Option<Arc<str>>,
    pub(super) spared: Spared,
}

impl Retention {
    /// Disk is freed a segment at a time, so a topic should span several.
    pub(crate) fn segment_size(&self) -> u64 {
        (self.max_size / 8).clamp(64 << 10, 128 << 20)
    }

    /// Trimming a little more than is needed keeps trims rare.
    fn low_water(&self) -> u64 {
        self.max_size - self.max_size / 32
    }

    /// May block.
    pub(super) fn plan(&self, holds: &Holds, store: &dyn Store) -> Result<Trim, StoreError> {
        let (now, extent, reader) = (cautious_now(), store.extent(), store.reader());
        let (is_overgrown, has_fragments) = (extent.bytes > self.max_size, holds.spans.reach(extent.first_index));
        let cut = |cut| reader.tail(cut).map(|tail| tail.index);
        let (by_age, by_size) = if has_fragments {
            // What lies before the first message and belongs to nothing goes at once.
            let loose = cut(Cut::Position(extent.first_position))?.min(holds.spans.loose_end());
            let by_size = is_overgrown.then(|| cut(Cut::Leaving(self.low_water()))).transpose()?;
            (Some(cut(Cut::Time(now.before(self.keep)))?.max(loose)), by_size)
        } else {
            let by_size =
                is_overgrown.then(|| store.retention_point(self.low_water(), Timestamp::from_micros(i64::MIN)));
            (store.retention_point(u64::MAX, now.before(self.keep))?, by_size.transpose()?.flatten())
        };

        let needed = if is_overgrown || by_age.is_some() { holds.first_needed(&*reader, now)? } else { None };
        let unless_needed = |point: Option<u64>| point.min(Some(needed.as_ref().map_or(u64::MAX, |(index, _)| *index)));
        let (by_age, refuses) = (unless_needed(by_age), self.when_full != WhenFull::Drop);
        let due = by_age.max(if refuses { unless_needed(by_size) } else { by_size });
        let holds_back =
            |(needed, _): &(u64, _)| refuses && is_overgrown && by_size.is_none_or(|index| *needed <= index);
        let held_by = needed.filter(holds_back).map(|(_, durable)| durable);

        let (mut before, mut spared) = (due, Spared::default());
        if let Some(due) = due.filter(|_| has_fragments) {
            let newest = cut(Cut::Position(extent.next_position - 1))?;
            let whole = holds.spans.start_of(due.min(newest.max(by_age.unwrap_or(0))));
            // However many other messages come between a large one's fragments, the log stays within twice its size.
            let crowding_before = due.min(cut(Cut::Leaving(self.max_size.saturating_mul(2)))?);
            let index = whole.max(crowding_before).min(holds.spans.first_open());
            let bytes = reader.tail(Cut::Index(index))?.bytes.saturating_sub(reader.tail(Cut::Index(due))?.bytes);
            spared = Spared { bytes, crowding_before };
            before = Some(index);
        }
        Ok(Trim { before: before.filter(|&index| index > extent.first_index), held_by, spared })
    }
}
