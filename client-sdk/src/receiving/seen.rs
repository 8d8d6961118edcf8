//! The positions at which signed messages have come, to know one that comes again at its own.

use hashbrown::HashMap;
use rangemap::RangeSet;
use tidings_wire::LogName;

/// Of one log, where messages come in any order.
const MOST_RANGES: usize = 4096;
const MOST_LOGS: usize = 65_536;

pub(super) struct Seen {
    is_ordered: bool,
    logs: HashMap<LogName, Positions>,
}

#[derive(Default)]
struct Positions {
    /// That of a durable's grasp. After a seek everything may come again.
    epoch: u64,
    highest: u64,
    all: RangeSet<u64>,
}

impl Seen {
    pub(super) fn new(is_ordered: bool) -> Self {
        Self { is_ordered, logs: HashMap::new() }
    }

    /// Notes a position, and says whether it is new.
    pub(super) fn note(&mut self, log: LogName, epoch: u64, position: u64) -> bool {
        if self.logs.len() >= MOST_LOGS {
            self.logs.clear();
        }
        let seen = self.logs.entry(log).or_default();
        if seen.epoch != epoch {
            *seen = Positions { epoch, ..Positions::default() };
        }
        let is_highest = position > seen.highest;
        seen.highest = seen.highest.max(position);
        if self.is_ordered || position == u64::MAX {
            return is_highest;
        }
        let is_new = is_highest || !seen.all.contains(&position);
        seen.all.insert(position..position + 1);
        if let Some(oldest) = seen.all.first().cloned().filter(|_| seen.all.len() > MOST_RANGES) {
            seen.all.remove(oldest);
        }
        is_new
    }

    pub(super) fn forget(&mut self, topic_id: u64) {
        self.logs.retain(|log, _| log.topic != topic_id);
    }
}
