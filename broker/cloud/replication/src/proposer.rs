//! Gives proposals their places in a log, without waiting for the group, which may be waiting for its disk.

use std::sync::Arc;

use parking_lot::Mutex;
use tidings_store::Extent;
use tidings_wire::{Code, Entry, EntryKind, Refusal, Timestamp};

/// Where an entry will be, if it is committed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "each field is the entry's")]
pub struct Slot {
    pub index: u64,
    pub first_position: u64,
    pub stored_time: Timestamp,
}

/// Takes proposals for a [`Group`](crate::Group) on any thread. The group's next `work` sends and stores them.
#[derive(Clone, Default)]
pub struct Proposer(Arc<Mutex<Desk>>);

#[derive(Default)]
struct Desk {
    /// The term in which the owner may propose.
    open_in: Option<u64>,
    proposed: Extent,
    staged: Vec<Entry>,
}

impl Desk {
    fn stage(&mut self, mut entry: Entry, time: Timestamp) -> Slot {
        let tail = &mut self.proposed;
        tail.last_time = tail.last_time.max(time);
        (entry.term, entry.index) = (tail.last_term, tail.next_index);
        (entry.first_position, entry.stored_time) = (tail.next_position, tail.last_time);
        (tail.next_index, tail.next_position) = (entry.index + 1, entry.next_position());
        tail.bytes += entry.encoded_length() as u64;
        let slot = Slot { index: entry.index, first_position: entry.first_position, stored_time: entry.stored_time };
        self.staged.push(entry);
        slot
    }
}

impl Proposer {
    /// Gives an entry its term, index, first position and time. Refused unless this replica still leads in `term`.
    ///
    /// The caller bounds what it has proposed and has not seen committed.
    pub fn propose(&self, term: u64, entry: Entry, time: Timestamp) -> Result<Slot, Refusal> {
        let mut desk = self.0.lock();
        if entry.kind == EntryKind::MEMBERSHIP {
            Err(Refusal::new(Code::BadRequest, "replicas are changed by a plan, not by a proposal"))
        } else if desk.open_in == Some(term) {
            Ok(desk.stage(entry, time))
        } else {
            Err(Refusal::new(Code::NotLeader, "this broker does not lead the topic; send it to the one that does"))
        }
    }

    /// What the log will hold if every proposal is committed.
    pub fn proposed(&self) -> Extent {
        self.0.lock().proposed
    }

    /// Drops what is staged, and continues from `extent`, whose last entry has the leader's term if there is one.
    pub(crate) fn restart(&self, extent: Extent) {
        *self.0.lock() = Desk { open_in: None, proposed: extent, staged: Vec::new() };
    }

    pub(crate) fn open_in(&self, term: Option<u64>) {
        self.0.lock().open_in = term;
    }

    /// Stages an entry of the group's own.
    pub(crate) fn stage(&self, entry: Entry) -> Slot {
        self.0.lock().stage(entry, Timestamp::from_micros(0))
    }

    pub(crate) fn has_staged(&self) -> bool {
        !self.0.lock().staged.is_empty()
    }

    pub(crate) fn take(&self) -> Vec<Entry> {
        std::mem::take(&mut self.0.lock().staged)
    }

    /// Takes the start and the size from a store that holds all but what is staged.
    pub(crate) fn follow(&self, stored: Extent) {
        let mut desk = self.0.lock();
        let staged: usize = desk.staged.iter().map(Entry::encoded_length).sum();
        let tail = &mut desk.proposed;
        (tail.first_index, tail.first_position) = (stored.first_index, stored.first_position);
        tail.bytes = stored.bytes + staged as u64;
    }
}
