//! What a topic remembers besides its messages: a function of its log alone, so that a restart or a replica arrives at
//! the same. A checkpoint saves reading the whole log again. `docs/storage.md` has the formats.

mod agenda;
mod checkpoint;
mod ids;
mod key_fence;
mod producers;
mod progress;
mod provenance;
mod retained;
mod shares;
mod transfers;

use std::ops::Range;
use std::time::Duration;

use hashbrown::HashMap;
use serde::{Deserialize, Serialize};
use tidings_wire::{Entry, EntryKind, Fields, MessageId, Record, Records, Timestamp};

pub use self::checkpoint::reread_checkpoint;
use self::ids::Ids;
pub(crate) use self::key_fence::KeyFence;
use self::producers::Producers;
pub(crate) use self::progress::{Death, Progress, Step, Steps, Tries};
pub(crate) use self::provenance::{Provenance, TransactionMark};
pub(crate) use self::retained::{Kept, Page, Retained};
use self::transfers::Transfers;
pub(crate) use self::transfers::{TransferStep, TransferTerms};

const MOST_SKIPS: usize = 64;

/// How much a topic remembers of what it has stored.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Memory {
    pub(crate) producers: usize,
    pub(crate) ids: usize,
    pub(crate) id_age: Duration,
}

/// Whether a record has been offered before and, if not, whether it can be stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Novelty {
    New,
    StoredAt(u64),
    /// Its producer has gone past its sequence, and where it is stored, if anywhere, is not known.
    Passed,
    /// It is new, and marked to be retained where there is no room for that.
    NoRoom,
    /// It is new, and has notes for which their identity has no room.
    OverShare,
    /// It is new, and would replace a note that has changed.
    Outdated,
}

pub(crate) struct TopicState {
    pub(crate) memory: Memory,
    /// The first entry that has not been applied, and the position that goes with it.
    next_index: u64,
    next_position: u64,
    /// These two also hold what is proposed and not yet committed, at `next_position` and above.
    producers: Producers,
    ids: Ids,
    carried: TransactionMark,
    carried_if_committed: TransactionMark,
    /// By the id of the durable.
    durables: HashMap<u64, Progress>,
    /// The latest positions that recoveries took without messages.
    skipped: Vec<Range<u64>>,
    pub(crate) key_fence: Option<KeyFence>,
    pub(crate) transfers: Transfers,
    pub(crate) retained: Retained,
}

impl TopicState {
    pub(crate) fn new(memory: Memory) -> Self {
        Self {
            memory,
            next_index: 0,
            next_position: 0,
            producers: Producers::default(),
            ids: Ids::default(),
            carried: TransactionMark::default(),
            carried_if_committed: TransactionMark::default(),
            durables: HashMap::new(),
            skipped: Vec::new(),
            key_fence: None,
            transfers: Transfers::default(),
            retained: Retained::default(),
        }
    }

    pub(crate) fn next_index(&self) -> u64 {
        self.next_index
    }

    pub(crate) fn durables(&self) -> &HashMap<u64, Progress> {
        &self.durables
    }

    /// How many of these positions have no message.
    pub(crate) fn skipped_within(&self, positions: Range<u64>) -> u64 {
        self.skipped
            .iter()
            .map(|skip| skip.end.min(positions.end).saturating_sub(skip.start.max(positions.start)))
            .sum()
    }

    pub(crate) fn position_of(&self, id: &str) -> Option<u64> {
        self.ids.find(&ids::digest(id), Timestamp::default()).filter(|&position| position < self.next_position)
    }

    /// The position of the committed message that one with this id would now be a duplicate of.
    pub(crate) fn first_with_id(&self, id: &str, now: Timestamp) -> Option<u64> {
        self.ids
            .find(&ids::digest(id), now.before(self.memory.id_age))
            .filter(|&position| position < self.next_position)
    }

    /// Whether this part of a transaction is stored or proposed already.
    pub(crate) fn has_carried(&self, provenance: &Provenance) -> bool {
        provenance.transaction.is_some_and(|mark| mark <= self.carried_if_committed)
    }

    /// Judges records that are about to be proposed, and remembers the new ones at `position` and on. `None` says
    /// that all are new.
    pub(crate) fn admit(
        &mut self,
        provenance: &Provenance,
        records: Records<'_>,
        mut position: u64,
        now: Timestamp,
    ) -> Option<Vec<Novelty>> {
        self.carried_if_committed = self.carried_if_committed.max(provenance.transaction.unwrap_or_default());
        if !provenance.can_repeat() && !provenance.retains {
            return None;
        }
        let mut producer = self.producers.get(provenance.producer, &self.memory);
        let (mut verdicts, first) = (None, position);
        for (count, record) in records.enumerate() {
            let id = given_id(provenance, &record);
            let by_sequence = producer.as_ref().map_or(Novelty::New, |producer| producer.judge(record.sequence()));
            let by_id = id.and_then(|id| self.ids.find(&id, now.before(self.memory.id_age)));
            let novelty = match (by_sequence, by_id) {
                (Novelty::New | Novelty::Passed, Some(first)) => Novelty::StoredAt(first),
                (Novelty::New, None) if provenance.retains => {
                    self.retained.admit(record, position, provenance.transaction.is_some(), now)
                }
                _ => by_sequence,
            };
            if novelty == Novelty::New {
                producer.iter_mut().for_each(|producer| producer.remember(record.sequence(), position));
                id.into_iter().for_each(|id| self.ids.remember(id, position, now));
                position += 1;
            } else {
                verdicts.get_or_insert_with(|| vec![Novelty::New; count]);
            }
            verdicts.iter_mut().for_each(|verdicts| verdicts.push(novelty));
        }
        if position == first {
            self.producers.withdraw(provenance.producer, first);
        }
        verdicts
    }

    /// The records that were admitted last, from `position` on, are not proposed after all.
    pub(crate) fn withdraw(&mut self, provenance: &Provenance, position: u64) {
        self.producers.withdraw(provenance.producer, position);
        self.ids.forget_from(position);
        self.retained.forget_from(position);
        if provenance.transaction.is_some() {
            self.carried_if_committed = self.carried;
        }
    }

    /// Every open proposal has failed.
    pub(crate) fn forget_uncommitted(&mut self) {
        self.producers.forget_from(self.next_position);
        self.ids.forget_from(self.next_position);
        self.retained.forget_from(self.next_position);
        self.transfers.forget_uncommitted();
        self.carried_if_committed = self.carried;
    }

    /// Applies a committed entry whose records did not pass through [`TopicState::admit`].
    pub(crate) fn replay(&mut self, entry: &Entry) {
        let provenance = Provenance::of(entry);
        if provenance.can_repeat() {
            let mut producer = self.producers.get(provenance.producer, &self.memory);
            for (position, record) in (entry.first_position..).zip(entry.records()) {
                producer.iter_mut().for_each(|producer| producer.remember(record.sequence(), position));
                given_id(&provenance, &record)
                    .into_iter()
                    .for_each(|id| self.ids.remember(id, position, entry.stored_time));
            }
        }
        self.commit(entry);
    }

    /// Applies a committed entry whose records, if it has any, were admitted.
    pub(crate) fn commit(&mut self, entry: &Entry) {
        (self.next_index, self.next_position) = (entry.index + 1, entry.next_position());
        let provenance = Provenance::of(entry);
        self.carried = self.carried.max(provenance.transaction.unwrap_or_default());
        self.carried_if_committed = self.carried_if_committed.max(self.carried);
        self.transfers.commit(entry);
        match entry.kind {
            EntryKind::MESSAGES => {
                self.producers.settle(&provenance, self.next_position, &self.memory);
                self.ids.shed(self.next_position, entry.stored_time, &self.memory);
                if provenance.retains {
                    self.retained.commit(entry);
                }
                self.retained.shed(entry.stored_time);
            }
            EntryKind::EPOCH => {
                self.skipped.drain(..self.skipped.len().saturating_sub(MOST_SKIPS - 1));
                self.skipped.push(entry.first_position..entry.next_position());
            }
            EntryKind::KEY_FENCE => {
                self.key_fence = KeyFence::decode(Fields(&entry.payload)).ok().map(|fence| fence.over(self.key_fence));
            }
            EntryKind::PROGRESS => {
                if let Err(cause) = Steps::apply(&entry.payload, &mut self.durables) {
                    tracing::error!(index = entry.index, %cause, "acknowledgements cannot be read, and are passed over");
                }
            }
            _ => {}
        }
    }

    /// The log ends here. If damage took its last entries, what is remembered of their positions must go too, or it
    /// would be taken to speak of the messages that get those positions next.
    fn end_at(&mut self, next_index: u64, next_position: u64) {
        (self.next_index, self.next_position) = (next_index, next_position);
        self.transfers.end_at(next_index);
        self.retained.end_at(next_position);
        self.forget_uncommitted();
        self.durables.values_mut().for_each(|progress| progress.forget_from(next_position));
    }
}

fn given_id(provenance: &Provenance, record: &Record<'_>) -> Option<ids::Digest> {
    match provenance.has_ids.then(|| record.id())? {
        MessageId::Given(id) => Some(ids::digest(id)),
        MessageId::Generated { .. } => None,
    }
}

fn put(out: &mut Vec<u8>, numbers: &[u64]) {
    numbers.iter().for_each(|number| out.extend_from_slice(&number.to_le_bytes()));
}

#[cfg(test)]
mod tests;
