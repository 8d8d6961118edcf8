//! The positions at which signed messages have come, to know one that comes again at its own.

use std::mem::discriminant;

use hashbrown::HashMap;
use rangemap::RangeSet;
use tidings_trust::Claim;
use tidings_wire::{LogName, Record};

/// Of one log, where messages come in any order.
const MOST_RANGES: usize = 4096;
const MOST_LOGS: usize = 65_536;

pub(super) struct Seen {
    is_ordered: bool,
    logs: HashMap<Origin, Positions>,
}

/// That within which a position is unique.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Origin {
    /// A publisher has signed its id, whereas a broker can call a log what it likes.
    Charter(u64),
    /// Nobody signs where a dead letter is.
    DeadLetters(LogName),
}

#[derive(Default)]
struct Positions {
    /// What the broker last called the topic.
    topic_id: u64,
    highest: u64,
    all: RangeSet<u64>,
}

impl Seen {
    pub(super) fn new(is_ordered: bool) -> Self {
        Self { is_ordered, logs: HashMap::new() }
    }

    /// Notes the position of a record that has been verified, and says whether it is new.
    pub(super) fn note(&mut self, log: LogName, record: &Record<'_>, position: u64) -> bool {
        let claim = Claim::unverified(record).filter(|_| !record.encloses());
        let origin = claim.map_or(Origin::DeadLetters(log), |claim| Origin::Charter(claim.charter));
        if self.logs.len() >= MOST_LOGS && !self.logs.contains_key(&origin) {
            // Made-up logs must not displace charters.
            self.logs.retain(|known, _| discriminant(known) != discriminant(&origin));
        }
        let seen = self.logs.entry(origin).or_default();
        seen.topic_id = log.topic;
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

    /// A topic that is made again counts from 1. Its old messages are still known by their sequences.
    pub(super) fn forget(&mut self, topic_id: u64) {
        self.logs.retain(|_, seen| seen.topic_id != topic_id);
    }
}
