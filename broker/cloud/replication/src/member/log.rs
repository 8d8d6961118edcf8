//! A store as the library's storage. The library panics on most errors, so it is shown none but "not now".

use std::cell::Cell;
use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use raft::eraftpb::{self, Snapshot};
use raft::{GetEntriesContext, RaftState, Storage, StorageError};
use tidings_store::{ReplicaStore, StoreError};
use tidings_wire::{Entry, EntryKind};

use crate::Host;
use crate::packet::{unwrap, weight, wrap};

/// The most that a log's growth may add to the allowance for healing.
const MOST_CREDIT: u64 = 32 << 20;
/// Beyond this many bytes, reported entries leave memory even if a follower or the owner still needs them.
const LONGEST_TAIL: usize = 8 << 20;

pub(super) struct Log {
    pub(super) store: Box<dyn ReplicaStore>,
    host: Arc<Host>,
    /// For the next `Raft::new`.
    pub(super) initial: RaftState,
    pub(super) now: Duration,
    first_index: u64,
    /// The index and term of the entry before the tail.
    base: (u64, u64),
    /// The store's last entries, among them all that are not applied. So only a leader's sending reads the disk.
    tail: VecDeque<eraftpb::Entry>,
    tail_bytes: usize,
    /// Bytes that may be read for a follower at no charge, so that it gains on a growing log.
    credit: Cell<u64>,
    pub(super) is_damaged: Cell<bool>,
    /// No other replica can make up for damage, so a lost entry is read as one that only takes its positions.
    pub(super) is_last_resort: bool,
}

impl Log {
    /// Begins with an empty tail.
    pub(super) fn new(store: Box<dyn ReplicaStore>, host: Arc<Host>) -> Self {
        let extent = store.extent();
        Self {
            is_damaged: Cell::new(store.condition().is_damaged),
            store,
            host,
            initial: RaftState::default(),
            now: Duration::ZERO,
            first_index: extent.first_index,
            base: (extent.next_index - 1, extent.last_term),
            tail: VecDeque::new(),
            tail_bytes: 0,
            credit: Cell::new(0),
            is_last_resort: false,
        }
    }

    /// Reads all that comes after `index` into the tail.
    pub(super) fn load_after(&mut self, index: u64) -> Result<(), StoreError> {
        let (term, end) = (self.store.term_at(index)?.unwrap_or_default(), self.store.extent().next_index);
        let mut entries = Vec::new();
        while index + 1 + (entries.len() as u64) < end {
            entries.extend(self.store.entries(index + 1 + entries.len() as u64..end, LONGEST_TAIL)?);
        }
        self.tail = entries.into_iter().map(wrap).collect();
        (self.base, self.tail_bytes) = ((index, term), self.tail.iter().map(weight).sum());
        Ok(())
    }

    pub(super) fn base(&self) -> u64 {
        self.base.0
    }

    /// Those of the tail from `index` on.
    pub(super) fn tail_from(&self, index: u64) -> impl DoubleEndedIterator<Item = &eraftpb::Entry> {
        self.tail.range((index.saturating_sub(self.base.0 + 1) as usize).min(self.tail.len())..)
    }

    /// Durably stores entries, in place of any that have their indexes.
    pub(super) fn write(&mut self, entries: &[eraftpb::Entry]) -> Result<(), StoreError> {
        let Some(first) = entries.first() else { return Ok(()) };
        if first.index < self.store.extent().next_index {
            self.store.truncate_from(first.index)?;
            self.tail.truncate((first.index - self.base.0 - 1) as usize);
            self.tail_bytes = self.tail.iter().map(weight).sum();
        }
        self.store.append(&entries.iter().map(unwrap).collect::<Vec<_>>())?;
        self.store.sync()?;
        let bytes: usize = entries.iter().map(weight).sum();
        self.tail.extend(entries.iter().cloned());
        self.tail_bytes += bytes;
        self.credit.set(MOST_CREDIT.min(self.credit.get() + bytes as u64));
        Ok(())
    }

    /// Lets go of the entries up to `unneeded`, and if the tail is long, up to `allowed`.
    pub(super) fn evict(&mut self, unneeded: u64, allowed: u64) {
        while self.base.0 < allowed
            && (self.base.0 < unneeded || self.tail_bytes > LONGEST_TAIL)
            && let Some(entry) = self.tail.pop_front()
        {
            self.base = (entry.index, entry.term);
            self.tail_bytes -= weight(&entry);
        }
        if self.tail.is_empty() {
            self.tail.shrink_to(8);
        }
    }

    pub(super) fn trim_before(&mut self, index: u64) -> Result<(), StoreError> {
        let outcome = self.store.trim_before(index);
        self.first_index = self.store.extent().first_index;
        self.evict(self.first_index - 1, self.first_index - 1);
        outcome
    }

    /// At least one entry, and as many as `max_bytes` holds; or none, if the first cannot be read.
    pub(super) fn read(&self, indexes: Range<u64>, max_bytes: usize) -> Vec<Entry> {
        if indexes.start > self.base.0 {
            return self.within(indexes, max_bytes).map(unwrap).collect();
        }
        let read = self.store.entries(indexes.start..indexes.end.min(self.base.0 + 1), max_bytes);
        self.or_else(read, || self.stand_in(indexes.start).map(|entry| vec![entry])).unwrap_or_default()
    }

    fn within(&self, indexes: Range<u64>, max_bytes: usize) -> impl Iterator<Item = &eraftpb::Entry> {
        let mut bytes = 0;
        self.tail_from(indexes.start).take_while(move |entry| {
            bytes += weight(entry);
            entry.index < indexes.end && (entry.index == indexes.start || bytes <= max_bytes)
        })
    }

    /// A sector that cannot be read is damage as much as one that fails its checksum.
    fn or_else<T>(
        &self,
        read: Result<T, StoreError>,
        last_resort: impl FnOnce() -> Result<T, StoreError>,
    ) -> Option<T> {
        let error = match read {
            Ok(read) => return Some(read),
            Err(error) => error,
        };
        if is_damage(&error) && !self.is_damaged.replace(true) {
            tracing::error!(%error, "a replica is damaged, and will be replaced if another is sound");
        }
        (self.is_last_resort && matches!(error, StoreError::Damaged { .. })).then(last_resort)?.ok()
    }

    /// Stands for a lost entry, so that readers are told which positions are gone.
    fn stand_in(&self, index: u64) -> Result<Entry, StoreError> {
        let (before, after) = (self.store.extent_before(index)?, self.store.extent_before(index + 1)?);
        let next = self.store.intact_entries(index + 1, 1)?.into_iter().find(|next| next.index == index + 1);
        let count = next.map_or(after.next_position, |next| next.first_position).saturating_sub(before.next_position);
        let kind = if count > 0 { EntryKind::EPOCH } else { EntryKind::EMPTY };
        let mut entry = Entry::new(kind, count.try_into().unwrap_or(u32::MAX), Bytes::new());
        (entry.term, entry.index) = (after.last_term.max(1), index);
        (entry.first_position, entry.stored_time) = (before.next_position, after.last_time);
        Ok(entry)
    }
}

/// Whether the fault lies with the file, rather than with the program's limits or permissions.
pub(super) fn is_damage(error: &StoreError) -> bool {
    matches!(error, StoreError::Damaged { .. } | StoreError::Io { action: "read", .. })
}

impl Storage for Log {
    fn initial_state(&self) -> raft::Result<RaftState> {
        Ok(self.initial.clone())
    }

    fn entries(
        &self,
        low: u64,
        high: u64,
        max_size: impl Into<Option<u64>>,
        _context: GetEntriesContext,
    ) -> raft::Result<Vec<eraftpb::Entry>> {
        let max_bytes = max_size.into().and_then(|size| size.try_into().ok()).unwrap_or(usize::MAX);
        if low > self.base.0 {
            return Ok(self.within(low..high, max_bytes).cloned().collect());
        }
        let is_allowed = self.credit.get() > 0 || self.host.may_heal(self.now);
        let entries = if is_allowed { self.read(low..high, max_bytes) } else { Vec::new() };
        if entries.is_empty() {
            return Err(StorageError::LogTemporarilyUnavailable.into());
        }
        let bytes = entries.iter().map(Entry::encoded_length).sum::<usize>() as u64;
        let credit = self.credit.replace(self.credit.get().saturating_sub(bytes));
        self.host.charge_healing(self.now, bytes.saturating_sub(credit));
        Ok(entries.into_iter().map(wrap).collect())
    }

    fn term(&self, index: u64) -> raft::Result<u64> {
        let term = match index.checked_sub(self.base.0) {
            Some(0) => Some(self.base.1),
            Some(offset) => self.tail.get(offset as usize - 1).map(|entry| entry.term),
            None => self.or_else(self.store.term_at(index), || Ok(Some(self.stand_in(index)?.term))).flatten(),
        };
        term.ok_or(StorageError::Unavailable.into())
    }

    fn first_index(&self) -> raft::Result<u64> {
        Ok(self.first_index)
    }

    fn last_index(&self) -> raft::Result<u64> {
        Ok(self.base.0 + self.tail.len() as u64)
    }

    /// A seed does the work of the library's snapshots, which would leave the retained entries behind.
    fn snapshot(&self, _request_index: u64, _to: u64) -> raft::Result<Snapshot> {
        Err(StorageError::SnapshotTemporarilyUnavailable.into())
    }
}
