//! A log with several replicas. The leader plans trims; every replica applies them as they are committed, once its own
//! checkpoint allows.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use tidings_services::time::HOST_CLOCK;
use tidings_store::Extent;
use tidings_wire::admin::ReplicaInfo;
use tidings_wire::{Entry, EntryKind, Refusal};
use tokio::sync::oneshot;
use tokio::time::{Sleep, sleep};

use super::retention::Trim;
use super::{Holds, Log, Retention, Slot, Spared, Turn};
use crate::cloud::{News, Replica};
use crate::remote::PATIENCE;

pub(crate) struct ReplicatedLog {
    replica: Box<dyn Replica>,
    committed: Extent,
    is_leading: bool,
    is_stalled: bool,
    /// A stall is told only when it has lasted, so that a replica can restart unnoticed.
    stalling: Option<(Pin<Box<Sleep>>, Refusal)>,
    /// The indexes of the last proposal, and of a trim, while they are not committed.
    open: Option<u64>,
    open_trim: Option<u64>,
    retention: Retention,
    holds: Holds,
    retention_due: bool,
    held_by: Option<std::sync::Arc<str>>,
    spared: Spared,
    /// The first index that committed trims keep.
    trim_to: u64,
    /// The first index that the last checkpoint does not cover.
    checkpointed: u64,
    staged_checkpoint: Option<(u64, Vec<u8>)>,
    /// One at a time.
    chore: Option<BoxFuture<'static, Done>>,
    is_saving: bool,
}

enum Done {
    Planned(Option<Trim>),
    Saved(Option<u64>),
    Trimmed(Option<Extent>),
}

impl ReplicatedLog {
    /// `extent` ends at the checkpoint.
    pub(crate) fn new(mut replica: Box<dyn Replica>, extent: Extent, retention: Retention) -> Self {
        replica.set_segment_size(retention.segment_size());
        Self {
            replica,
            committed: extent,
            is_leading: false,
            is_stalled: false,
            stalling: None,
            open: None,
            open_trim: None,
            retention,
            holds: Holds::default(),
            retention_due: false,
            held_by: None,
            spared: Spared::default(),
            trim_to: 0,
            checkpointed: extent.next_index,
            staged_checkpoint: None,
            chore: None,
            is_saving: false,
        }
    }

    fn owes_trim(&self) -> bool {
        self.trim_to > self.committed.first_index
    }

    fn owes_plan(&self) -> bool {
        self.retention_due && self.is_leading && !self.is_stalled
    }

    fn next_chore(&mut self) -> Option<BoxFuture<'static, Done>> {
        if let Some((next_index, state)) = self.staged_checkpoint.take() {
            let saving = self.replica.save_checkpoint(next_index, state);
            self.is_saving = true;
            Some(Box::pin(async move { Done::Saved(saving.await.then_some(next_index)) }))
        } else if self.owes_trim() {
            let trimming = (self.trim_to <= self.checkpointed).then(|| self.replica.trim_before(self.trim_to))?;
            Some(Box::pin(async { Done::Trimmed(trimming.await) }))
        } else if self.owes_plan() && self.open_trim.is_none() {
            let (retention, holds, (done, planned)) = (self.retention, self.holds.clone(), oneshot::channel());
            self.retention_due = false;
            self.replica.inspect(Box::new(move |store| {
                let plan =
                    retention.plan(&holds, store).inspect_err(|error| tracing::error!(%error, "retention failed"));
                let _ = done.send(plan.ok());
            }));
            Some(Box::pin(async { Done::Planned(planned.await.ok().flatten()) }))
        } else {
            None
        }
    }

    fn finish(&mut self, done: Done) {
        match done {
            Done::Planned(trim) => {
                let Trim { before, held_by, spared } = trim.unwrap_or_default();
                (self.held_by, self.spared) = (held_by, spared);
                let before = before.map(|index| index.min(self.committed.next_index));
                if let Some(index) = before.filter(|&index| index > self.committed.first_index) {
                    let entry = Entry::new(EntryKind::TRIM, 0, Bytes::copy_from_slice(&index.to_le_bytes()));
                    self.open_trim = self.propose(entry).ok().map(|slot| slot.index);
                }
            }
            Done::Saved(next_index) => {
                self.is_saving = false;
                self.checkpointed = next_index.unwrap_or(self.checkpointed);
                if next_index.is_none() {
                    // The rest goes with a later trim.
                    self.trim_to = self.trim_to.min(self.checkpointed);
                }
            }
            Done::Trimmed(Some(kept)) => {
                self.trim_to = if kept.first_index > self.committed.first_index { self.trim_to } else { 0 };
                self.keep_from(kept);
            }
            Done::Trimmed(None) => self.trim_to = 0,
        }
    }

    fn poll_news(&mut self, cx: &mut Context<'_>) -> Poll<News> {
        while let Poll::Ready(news) = self.replica.poll_news(cx) {
            match news {
                News::Stalled(Some(cause)) if !self.is_stalled => {
                    let timer = self.stalling.take().map_or_else(|| Box::pin(sleep(PATIENCE)), |(timer, _)| timer);
                    self.stalling = Some((timer, cause));
                }
                News::Committed(..) | News::Yield => return Poll::Ready(news),
                news => {
                    self.stalling = None;
                    return Poll::Ready(news);
                }
            }
        }
        let lasting = self.stalling.take_if(|(timer, _)| timer.as_mut().poll(cx).is_ready());
        lasting.map_or(Poll::Pending, |(_, cause)| Poll::Ready(News::Stalled(Some(cause))))
    }

    fn keep_from(&mut self, kept: Extent) {
        let committed = &mut self.committed;
        (committed.first_index, committed.first_position) = (kept.first_index, kept.first_position);
        committed.bytes = committed.bytes.min(kept.bytes);
    }

    fn commit(&mut self, entries: &[Entry], extent: Extent) {
        let earlier = std::mem::replace(&mut self.committed, extent);
        // News may be older than the last trim.
        if earlier.first_index > extent.first_index {
            self.keep_from(earlier);
        }
        for entry in entries.iter().filter(|entry| entry.kind == EntryKind::TRIM) {
            self.trim_to = entry.payload.first_chunk().map_or(0, |index| u64::from_le_bytes(*index)).max(self.trim_to);
        }
        for open in [&mut self.open, &mut self.open_trim] {
            open.take_if(|index| *index < extent.next_index);
        }
        self.retention_due |= self.committed.bytes.saturating_sub(self.spared.bytes) > self.retention.max_size
            && entries.iter().any(|it| it.count > 0 || it.kind == EntryKind::FRAGMENT);
    }
}

impl Log for ReplicatedLog {
    fn propose(&mut self, mut entry: Entry) -> Result<Slot, Refusal> {
        entry.stored_time = HOST_CLOCK.estimate();
        self.replica.propose(entry).inspect(|slot| self.open = Some(slot.index))
    }

    fn poll_turn(&mut self, cx: &mut Context<'_>) -> Poll<Turn> {
        self.chore = self.chore.take().or_else(|| self.next_chore());
        if let Some(Poll::Ready(done)) = self.chore.as_mut().map(|chore| Pin::new(chore).poll(cx)) {
            self.chore = None;
            self.finish(done);
            return Poll::Ready(Turn::Commit(Ok(Vec::new())));
        }
        let news = ready!(self.poll_news(cx));
        match news {
            News::Committed(entries, extent) => {
                self.commit(&entries, extent);
                return Poll::Ready(Turn::Commit(Ok(entries)));
            }
            News::Stalled(ref cause) => self.is_stalled = cause.is_some(),
            News::Leading => (self.is_leading, self.is_stalled, self.retention_due) = (true, false, true),
            News::Yield => self.is_leading = false,
            News::Following(_) | News::Closed | News::Opened { .. } => {
                (self.is_leading, self.is_stalled, self.open, self.open_trim) = Default::default();
            }
        }
        Poll::Ready(Turn::News(news))
    }

    fn is_idle(&self) -> bool {
        (self.open.is_none() || self.is_stalled) && !self.is_saving && self.staged_checkpoint.is_none()
    }

    fn retain(&mut self, retention: Retention) {
        if retention.max_size != self.retention.max_size {
            self.replica.set_segment_size(retention.segment_size());
        }
        (self.retention, self.retention_due) = (retention, true);
    }

    fn hold(&mut self, holds: Holds) {
        self.holds = holds;
    }

    fn is_trimming(&self) -> bool {
        self.owes_plan() || self.chore.is_some() || self.open_trim.is_some() || self.owes_trim()
    }

    fn held_by(&self) -> Option<&str> {
        self.held_by.as_deref()
    }

    fn spared(&self) -> Spared {
        self.spared
    }

    fn awaits_checkpoint(&self) -> bool {
        self.trim_to > self.checkpointed && self.owes_trim() && !self.is_saving && self.staged_checkpoint.is_none()
    }

    fn save_checkpoint(&mut self, next_index: u64, state: Vec<u8>) {
        self.staged_checkpoint = Some((next_index, state));
    }

    fn extent(&self) -> Extent {
        self.committed
    }

    fn proposed(&self) -> Extent {
        self.replica.proposed()
    }

    fn has_open_proposals(&self) -> bool {
        self.open.is_some()
    }

    fn is_replicated(&self) -> bool {
        true
    }

    fn yielded(&mut self) {
        self.replica.yielded();
    }

    fn copies(&self) -> Vec<ReplicaInfo> {
        self.replica.copies()
    }

    fn into_replica(self: Box<Self>) -> Option<Box<dyn Replica>> {
        Some(self.replica)
    }
}
