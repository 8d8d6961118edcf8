//! Where a log is trimmed: by its age and size, sparing what durables need.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tidings_services::time::HOST_CLOCK;
use tidings_store::{Read, Store, StoreError};
use tidings_wire::Timestamp;
use tidings_wire::admin::WhenFull;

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

/// The lowest hold for each `max_lag`, of which `None` is no limit.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Holds(Arc<BTreeMap<Option<Duration>, Hold>>);

impl Holds {
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn add(&mut self, durable: &Arc<str>, position: u64, max_lag: Option<Duration>) {
        if self.0.get(&max_lag).is_none_or(|lowest| position < lowest.position) {
            Arc::make_mut(&mut self.0).insert(max_lag, Hold { durable: durable.clone(), position });
        }
    }

    /// The index of the first entry that is needed, and by whom.
    fn first_needed(&self, store: &dyn Store, now: Timestamp) -> Result<Option<(u64, Arc<str>)>, StoreError> {
        let (reader, mut lowest) = (store.reader(), None::<Hold>);
        for (max_lag, hold) in self.0.iter() {
            let too_old = max_lag.map(|lag| reader.position_at(now.before(lag))).transpose()?;
            let position = hold.position.max(too_old.unwrap_or(0));
            if lowest.as_ref().is_none_or(|lowest| position < lowest.position) {
                lowest = Some(Hold { position, ..hold.clone() });
            }
        }
        let Some(Hold { durable, mut position }) = lowest else { return Ok(None) };
        loop {
            match reader.read(position, 1)? {
                Read::Entries(entries) => return Ok(entries.first().map(|entry| (entry.index, durable))),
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
        let (now, extent) = (HOST_CLOCK.estimate(), store.extent());
        let is_overgrown = extent.bytes > self.max_size;
        let by_age = store.retention_point(u64::MAX, now.before(self.keep))?;
        let by_size = is_overgrown.then(|| store.retention_point(self.low_water(), Timestamp::from_micros(i64::MIN)));
        let by_size = by_size.transpose()?.flatten();
        let needed = if is_overgrown || by_age.is_some() { holds.first_needed(store, now)? } else { None };
        let Some((needed, durable)) = needed else { return Ok(Trim { before: by_age.max(by_size), held_by: None }) };

        let sparing =
            |point: Option<u64>| point.map(|index| index.min(needed)).filter(|&index| index > extent.first_index);
        Ok(match self.when_full {
            WhenFull::Drop => Trim { before: sparing(by_age).max(by_size), held_by: None },
            _ => Trim { before: sparing(by_age.max(by_size)), held_by: is_overgrown.then_some(durable) },
        })
    }
}
