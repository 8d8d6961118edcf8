//! A topic's deduplication without its task, for the seeded simulation of a cloud.

use std::time::Duration;

use tidings_wire::{Entry, EntryKind, Records, Timestamp};

use crate::state::{Memory, Novelty, Provenance, TopicState};

const MEMORY: Memory = Memory { producers: usize::MAX, ids: 0, id_age: Duration::ZERO };

/// What one replica remembers of its topic's producers.
pub struct Ledger(TopicState);

/// What a leader does with a record.
#[derive(Debug)]
pub enum Admission {
    /// Proposes this.
    New(Entry),
    /// Answers with this position, once that is committed.
    StoredAt(u64),
    /// Refuses it, since its producer has gone past it.
    Passed,
}

impl Default for Ledger {
    fn default() -> Self {
        Self::new()
    }
}

#[expect(missing_docs, reason = "each is the method of that name of a topic's state")]
impl Ledger {
    pub fn new() -> Self {
        Self(TopicState::new(MEMORY))
    }

    pub fn from_checkpoint(bytes: &[u8]) -> Option<Self> {
        TopicState::from_checkpoint(bytes, MEMORY).ok().map(Self)
    }

    pub fn checkpoint(&self) -> Vec<u8> {
        self.0.checkpoint()
    }

    pub fn next_index(&self) -> u64 {
        self.0.next_index()
    }

    pub fn admit(&mut self, record: &[u8], settled: u64, next_position: u64) -> Admission {
        let producer = Records::new(record).next().map_or(0, |record| record.producer());
        let provenance = Provenance { producer, settled, ..Provenance::default() };
        match self.0.admit(&provenance, Records::new(record), next_position, Timestamp::default()).as_deref() {
            Some(&[Novelty::StoredAt(position)]) => Admission::StoredAt(position),
            Some(_) => Admission::Passed,
            None => {
                let mut payload = record.to_vec();
                let blocks_length = provenance.append_to(&mut payload);
                let mut entry = Entry::new(EntryKind::MESSAGES, 1, payload.into());
                entry.blocks_length = blocks_length;
                Admission::New(entry)
            }
        }
    }

    pub fn apply(&mut self, entry: &Entry, was_admitted_here: bool) {
        if was_admitted_here { self.0.commit(entry) } else { self.0.replay(entry) }
    }

    pub fn forget_uncommitted(&mut self) {
        self.0.forget_uncommitted();
    }
}
