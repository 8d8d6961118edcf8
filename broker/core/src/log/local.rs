//! A log with one replica: an entry is committed once it is synced.
//!
//! One group of entries is written at a time, and the next is whatever was proposed meanwhile.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use tidings_services::time::HOST_CLOCK;
use tidings_store::{Extent, Store, StoreError};
use tidings_wire::{Entry, EntryKind, Refusal};

use super::retention::Trim;
use super::{Commit, Holds, Log, Retention, Slot, Spared, Turn, storage_failure};
use crate::workers::joined;

pub(crate) struct LocalLog {
    writer: Writer,
    staged: Vec<Entry>,
    committed: Extent,
    proposed: Extent,
    retention: Retention,
    holds: Holds,
    retention_due: bool,
    held_by: Option<Arc<str>>,
    spared: Spared,
    /// The first index that the last checkpoint does not cover.
    checkpointed: u64,
    checkpoint: Checkpoint,
    /// The last one could not be saved.
    owes_checkpoint: bool,
}

enum Checkpoint {
    Needless,
    Awaited,
    Staged(Vec<u8>),
}

enum Writer {
    Idle(Box<dyn Store>),
    Writing { round: BoxFuture<'static, Written>, is_trimming: bool },
}

struct Round {
    entries: Vec<Entry>,
    checkpoint: Option<Vec<u8>>,
    retention: Retention,
    holds: Holds,
    retention_due: bool,
    spared: Spared,
}

struct Written {
    store: Box<dyn Store>,
    commit: Commit,
    /// `None` if retention was not looked at.
    trim: Option<Trim>,
    /// Whether its checkpoint was saved, if it had one.
    checkpointed: Option<bool>,
}

fn is_trim(entry: &Entry) -> bool {
    entry.kind == EntryKind::TRIM
}

impl LocalLog {
    /// `checkpointed` is the first index that a trim must not remove before another checkpoint is saved.
    pub(crate) fn new(store: Box<dyn Store>, retention: Retention, checkpointed: u64) -> Self {
        let extent = store.extent();
        Self {
            writer: Writer::Idle(store),
            staged: Vec::new(),
            committed: extent,
            proposed: extent,
            retention,
            holds: Holds::default(),
            retention_due: true,
            held_by: None,
            spared: Spared::default(),
            checkpointed,
            checkpoint: Checkpoint::Needless,
            owes_checkpoint: false,
        }
    }

    fn stage(&mut self, mut entry: Entry) -> Slot {
        let tail = &mut self.proposed;
        tail.last_time = tail.last_time.max(HOST_CLOCK.estimate());
        (entry.term, entry.index) = (tail.last_term.max(1), tail.next_index);
        (entry.first_position, entry.stored_time) = (tail.next_position, tail.last_time);
        (tail.next_index, tail.next_position) = (entry.index + 1, entry.next_position());
        tail.bytes += entry.encoded_length() as u64;
        let slot = Slot::of(&entry);
        self.staged.push(entry);
        slot
    }

    fn has_work(&self) -> bool {
        self.retention_due || !self.staged.is_empty() || matches!(self.checkpoint, Checkpoint::Staged(_))
    }

    /// Starts a round if there is work and none is under way. A round that cannot block ends at once.
    fn start_round(&mut self, inline_too: bool) -> Option<Written> {
        let Writer::Idle(store) = &self.writer else { return None };
        let may_block = store.may_block();
        if !self.has_work() || !(may_block || inline_too) {
            return None;
        }
        let round = Round {
            entries: std::mem::take(&mut self.staged),
            checkpoint: match std::mem::replace(&mut self.checkpoint, Checkpoint::Needless) {
                Checkpoint::Staged(state) => Some(state),
                other => {
                    self.checkpoint = other;
                    None
                }
            },
            retention: self.retention,
            holds: self.holds.clone(),
            retention_due: std::mem::take(&mut self.retention_due),
            spared: self.spared,
        };
        let is_trimming = round.retention_due || round.entries.iter().any(is_trim);
        let busy = Writer::Writing { round: Box::pin(std::future::pending()), is_trimming };
        let Writer::Idle(store) = std::mem::replace(&mut self.writer, busy) else { return None };
        if !may_block {
            return Some(round.write(store));
        }
        let writing = tokio::task::spawn_blocking(move || round.write(store));
        self.writer = Writer::Writing { round: Box::pin(async { joined(writing.await).await }), is_trimming };
        None
    }

    fn finish_round(&mut self, written: Written) -> Commit {
        let Written { store, commit, trim, checkpointed } = written;
        self.owes_checkpoint = checkpointed.map_or(self.owes_checkpoint, |is_saved| !is_saved);
        if let Ok(entries) = &commit {
            // A trim makes room, and messages show that there is some.
            if self.owes_checkpoint
                && matches!(self.checkpoint, Checkpoint::Needless)
                && entries.iter().any(|entry| is_trim(entry) || entry.count > 0)
            {
                self.checkpoint = Checkpoint::Awaited;
            }
            self.committed = store.extent();
            let staged: usize = self.staged.iter().map(Entry::encoded_length).sum();
            self.proposed.bytes = self.committed.bytes + staged as u64;
            trim.into_iter().for_each(|trim| self.follow(trim, checkpointed.is_some()));
        } else {
            // What was staged meanwhile counted on the places of what failed.
            self.staged.clear();
            let kept = store.extent();
            let committed = &mut self.committed;
            (committed.first_index, committed.first_position) = (kept.first_index, kept.first_position);
            committed.bytes = kept.bytes;
            self.proposed = *committed;
        }
        self.writer = Writer::Idle(store);
        // The disk works on the next group while the caller delivers this one.
        self.start_round(false);
        commit
    }

    fn follow(&mut self, trim: Trim, has_checkpointed: bool) {
        (self.held_by, self.spared) = (trim.held_by, trim.spared);
        let Some(index) = trim.before else { return };
        if matches!(self.checkpoint, Checkpoint::Staged(_)) {
            // The round that saves it plans again.
        } else if index > self.checkpointed && !has_checkpointed {
            self.checkpoint = Checkpoint::Awaited;
        } else {
            let index = index.min(self.checkpointed);
            self.stage(Entry::new(EntryKind::TRIM, 0, Bytes::copy_from_slice(&index.to_le_bytes())));
        }
    }
}

impl Log for LocalLog {
    fn propose(&mut self, entry: Entry) -> Result<Slot, Refusal> {
        Ok(self.stage(entry))
    }

    fn poll_turn(&mut self, cx: &mut Context<'_>) -> Poll<Turn> {
        let written = match (self.start_round(true), &mut self.writer) {
            (Some(written), _) => written,
            (None, Writer::Writing { round, .. }) => ready!(Pin::new(round).poll(cx)),
            // The caller's own next proposal is what ends this wait.
            (None, Writer::Idle(_)) => return Poll::Pending,
        };
        Poll::Ready(Turn::Commit(self.finish_round(written)))
    }

    fn is_idle(&self) -> bool {
        matches!(self.writer, Writer::Idle(_)) && !self.has_work()
    }

    fn retain(&mut self, retention: Retention) {
        self.retention = retention;
        self.retention_due = true;
    }

    fn hold(&mut self, holds: Holds) {
        self.holds = holds;
    }

    fn is_trimming(&self) -> bool {
        self.retention_due
            || !matches!(self.checkpoint, Checkpoint::Needless)
            || matches!(self.writer, Writer::Writing { is_trimming: true, .. })
            || self.staged.iter().any(is_trim)
    }

    fn held_by(&self) -> Option<&str> {
        self.held_by.as_deref()
    }

    fn spared(&self) -> Spared {
        self.spared
    }

    fn awaits_checkpoint(&self) -> bool {
        matches!(self.checkpoint, Checkpoint::Awaited)
    }

    fn save_checkpoint(&mut self, next_index: u64, state: Vec<u8>) {
        self.retention_due = true;
        (self.checkpoint, self.checkpointed) = (Checkpoint::Staged(state), next_index);
    }

    fn extent(&self) -> Extent {
        self.committed
    }

    fn proposed(&self) -> Extent {
        self.proposed
    }
}

impl Round {
    fn write(self, mut store: Box<dyn Store>) -> Written {
        store.set_segment_size(self.retention.segment_size());
        let stored =
            if self.entries.is_empty() { Ok(()) } else { store.append(&self.entries).and_then(|()| store.sync()) };
        // Trims go ahead without it, or a full disk could never be emptied.
        let checkpointed = self.checkpoint.as_ref().map(|state| {
            let failure = "a checkpoint was not saved; after a crash, messages may be delivered or stored again";
            store.save_checkpoint(state).inspect_err(|error| tracing::error!(%error, "{failure}")).is_ok()
        });
        let trim = self.trim(store.as_mut()).unwrap_or_else(|error| {
            tracing::error!(%error, "retention failed");
            None
        });
        Written { store, commit: stored.map(|()| self.entries).map_err(storage_failure), trim, checkpointed }
    }

    /// Applies this round's trims, even if the append failed, and plans the next.
    fn trim(&self, store: &mut dyn Store) -> Result<Option<Trim>, StoreError> {
        for index in self.entries.iter().filter(|entry| is_trim(entry)).filter_map(|entry| entry.payload.first_chunk())
        {
            store.trim_before(u64::from_le_bytes(*index))?;
        }
        let is_due =
            self.retention_due || store.extent().bytes.saturating_sub(self.spared.bytes) > self.retention.max_size;
        is_due.then(|| self.retention.plan(&self.holds, store)).transpose()
    }
}
