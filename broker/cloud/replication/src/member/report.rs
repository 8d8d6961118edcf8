//! What a replica tells its owner, and what the owner may do with its store.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use tidings_store::{Cut, Extent, Read, Reader, Store, StoreError, Tail};
use tidings_wire::{Code, Entry, Refusal, Timestamp};

use super::Member;
use super::birth::saved_checkpoint;
use super::log::is_damage;
use crate::News;
use crate::packet::weight;
use crate::roster::Checkpoint;
use crate::scene::{Scene, Wake};

/// The bytes of entries in one report, unless one is longer.
const LONGEST_REPORT: usize = 1 << 20;
/// How soon entries that could not be read are tried again.
const RETRY: Duration = Duration::from_secs(1);

pub(super) struct Report {
    /// While the replica is open.
    reader: Option<Arc<WatchedReader>>,
    /// The first index that the checkpoint does not cover; `None` if that is lost.
    checkpointed: Option<u64>,
    /// The first index and position that have not been reported.
    next_index: u64,
    pub(super) next_position: u64,
    pub(super) has_caught_up: bool,
    stall: Option<Refusal>,
    pub(super) retry_at: Option<Duration>,
}

impl Report {
    pub(super) fn new(checkpointed: Option<u64>) -> Self {
        Self {
            reader: None,
            checkpointed,
            next_index: 0,
            next_position: 0,
            has_caught_up: false,
            stall: None,
            retry_at: None,
        }
    }

    pub(super) fn close(&mut self, scene: &mut Scene) {
        if let Some(reader) = self.reader.take() {
            reader.is_closed.store(true, Relaxed);
            scene.tell(News::Closed);
        }
    }
}

/// Turns damage that another replica can make up for into a call for healing.
struct WatchedReader {
    reader: Arc<dyn Reader>,
    is_closed: AtomicBool,
    is_last_resort: AtomicBool,
    has_met_damage: AtomicBool,
    on_damage: Option<Wake>,
}

impl WatchedReader {
    fn watch<T>(&self, read: Result<T, StoreError>, shows_damage: fn(&T) -> bool) -> Result<T, StoreError> {
        let refuse = |cause| Err(StoreError::Unsuitable { folder: "this broker's replica".into(), cause });
        // Its files may be another replica's by now.
        if self.is_closed.load(Relaxed) {
            return refuse("has closed; ask again, and another will serve");
        }
        if read.as_ref().map_or_else(is_damage, shows_damage) {
            if !self.has_met_damage.swap(true, Relaxed) {
                self.on_damage.iter().for_each(|wake| wake());
            }
            if !self.is_last_resort.load(Relaxed) {
                return refuse("is damaged, and is being replaced; ask again, and another will serve");
            }
        }
        read
    }
}

impl Reader for WatchedReader {
    fn read(&self, position: u64, max_bytes: usize) -> Result<Read, StoreError> {
        self.watch(self.reader.read(position, max_bytes), |read| matches!(read, Read::Damaged { .. }))
    }

    fn position_at(&self, time: Timestamp) -> Result<u64, StoreError> {
        self.reader.position_at(time)
    }

    fn entry(&self, index: u64) -> Result<Option<Entry>, StoreError> {
        self.watch(self.reader.entry(index), |_| false)
    }

    fn tail(&self, cut: Cut) -> Result<Tail, StoreError> {
        self.reader.tail(cut)
    }
}

impl Member {
    fn is_open(&self) -> bool {
        self.report.reader.is_some()
    }

    /// The last entry that may be reported.
    fn reportable(&self) -> u64 {
        self.released.min(self.applied())
    }

    pub(super) fn assess_damage(&mut self) {
        let can_help = |id| id != self.record.id && !self.gone.contains(&id) && !(self.leads() && self.has_damage(id));
        let is_last_resort = self.votes() && !self.record.roster.voters().any(|(_, id)| can_help(id));
        self.raft.mut_store().is_last_resort = is_last_resort;
        if let Some(reader) = &self.report.reader {
            reader.is_last_resort.store(is_last_resort, Relaxed);
            self.log().is_damaged.set(self.is_damaged() || reader.has_met_damage.load(Relaxed));
        }
    }

    /// One that is lost is done without, but only if no other replica has one and the log alone means something.
    pub(super) fn checkpoint(&mut self, scene: &Scene) -> Result<Option<Checkpoint>, StoreError> {
        let saved = saved_checkpoint(&*self.log().store)?.and_then(|bytes| Checkpoint::decode(&bytes).ok());
        if saved.is_none() {
            self.log().is_damaged.set(true);
            self.report.checkpointed = None;
        }
        let blank = Checkpoint { next_index: 1, is_own: true, state: None };
        let checkpoint = saved.or((self.log().is_last_resort && !scene.plan.opens_early).then_some(blank));
        let first_index = self.raft.raft_log.first_index();
        Ok(checkpoint.map(|checkpoint| Checkpoint { next_index: checkpoint.next_index.max(first_index), ..checkpoint }))
    }

    /// Says whether there is more to report.
    pub(super) fn report(&mut self, scene: &mut Scene) -> Result<bool, StoreError> {
        let was_damaged = self.is_damaged();
        let is_sound = self.is_active() && (!self.is_damaged() || self.leads() || self.log().is_last_resort);
        if !is_sound && !scene.plan.opens_early {
            self.report.close(scene);
        } else if !self.is_open() && (self.votes() || self.report.has_caught_up || scene.plan.opens_early) {
            self.open_for_owner(scene)?;
        }
        let has_more = self.report_entries(scene) || self.is_damaged() && !was_damaged;
        self.report_office(scene);
        let (reportable, is_stored) = (self.reportable(), self.is_stored());
        let reported = if self.is_open() { self.report.next_index - 1 } else { reportable };
        let unneeded = reported.min(self.delivered());
        let log = self.raft.mut_store();
        log.evict(unneeded, reportable);
        log.store.set_commit_mark(reportable)?;
        // With nothing new to sync, this only writes the mark.
        if is_stored {
            log.store.sync()?;
        }
        Ok(has_more)
    }

    fn open_for_owner(&mut self, scene: &mut Scene) -> Result<(), StoreError> {
        let is_ready = |next_index| next_index <= self.reportable() + 1;
        if !self.report.checkpointed.map_or(self.log().is_last_resort, is_ready) {
            return Ok(());
        }
        let Some(Checkpoint { next_index, state, .. }) = self.checkpoint(scene)? else { return Ok(()) };
        let log = self.log();
        let mut extent = log.store.extent_before(next_index)?;
        if extent.next_index < next_index {
            // It falls short across damage, and only an intact entry after that tells the position.
            log.is_damaged.set(true);
            if !log.is_last_resort && !scene.plan.opens_early {
                return Ok(());
            }
            let next = log.store.intact_entries(next_index, 1)?.into_iter().find(|next| next.index == next_index);
            extent.next_position = next.map_or(extent.next_position, |next| next.first_position);
            extent.next_index = next_index;
        }
        let reader = Arc::new(WatchedReader {
            reader: log.store.reader(),
            is_closed: false.into(),
            is_last_resort: log.is_last_resort.into(),
            has_met_damage: false.into(),
            on_damage: scene.on_damage.clone(),
        });
        let report = &mut self.report;
        (report.reader, report.next_index, report.next_position) =
            (Some(reader.clone()), next_index, extent.next_position);
        scene.tell(News::Opened { checkpoint: state, extent, reader });
        Ok(())
    }

    fn report_entries(&mut self, scene: &mut Scene) -> bool {
        let indexes = self.report.next_index..self.reportable() + 1;
        self.report.retry_at = None;
        if !self.is_open() || indexes.is_empty() || scene.holds_reports {
            return false;
        }
        let entries = self.log().read(indexes.clone(), LONGEST_REPORT);
        let Some(extent) = entries.last().map(|last| self.extent_through(last)) else {
            self.report.retry_at = Some(scene.now + RETRY);
            return false;
        };
        (self.report.next_index, self.report.next_position) = (extent.next_index, extent.next_position);
        scene.tell(News::Committed(entries, extent));
        extent.next_index < indexes.end
    }

    fn extent_through(&self, last: &Entry) -> Extent {
        let log = self.log();
        let mut extent = log.store.extent();
        extent.bytes = if last.index >= log.base() {
            extent.bytes.saturating_sub(log.tail_from(last.index + 1).map(weight).sum::<usize>() as u64)
        } else {
            log.store.extent_before(last.index + 1).map_or(extent.bytes, |before| before.bytes)
        };
        (extent.next_index, extent.next_position) = (last.index + 1, last.next_position());
        (extent.last_term, extent.last_time) = (last.term, last.stored_time);
        extent
    }

    fn report_office(&mut self, scene: &mut Scene) {
        let Some(lead) = self.lead.as_ref().filter(|_| self.is_open()) else { return self.report.stall = None };
        let is_informed = self.applied() >= lead.office_index && self.report.next_index > lead.inherited;
        if !scene.is_leading && is_informed && !self.record.roster.is_short && !lead.handover.is_under_way() {
            self.proclaim(scene);
        }
        if scene.is_leading {
            if self.is_stored() {
                scene.proposer.follow(self.log().store.extent());
            }
            let stall = self.stall(scene);
            if stall != self.report.stall {
                self.report.stall.clone_from(&stall);
                scene.tell(News::Stalled(stall));
            }
        }
    }

    pub(super) fn proclaim(&mut self, scene: &mut Scene) {
        scene.proposer.open_in(Some(self.raft.term));
        scene.tell(News::Leading(self.raft.term));
        self.report.stall = None;
    }

    fn stall(&self, scene: &Scene) -> Option<Refusal> {
        let roster = &self.record.roster;
        let needed = if self.acks_all(scene) { roster.voters().count() } else { roster.quorum() };
        let present = || roster.voters().filter(|&voter| self.is_present(voter, scene));
        let has_room = |&(_, id): &_| self.follower(id).is_none_or(|follower| !follower.remarks.is_full);
        let (code, cause) = if roster.is_short {
            (Code::NoMajority, "a replica of the topic was lost, and no message is safe until it is rebuilt; try again")
        } else if present().count() < needed {
            (
                Code::NoMajority,
                "the topic has --acks all, and a replica cannot be reached; restart its broker, or remove it with `tidings cloud leave`",
            )
        } else if present().filter(has_room).count() < needed {
            (Code::Storage, "the disks of too many of the topic's replicas are full; free some space")
        } else {
            return None;
        };
        Some(Refusal::new(code, cause))
    }

    pub(crate) fn store(&self) -> Option<&dyn Store> {
        self.is_open().then(|| &*self.log().store as &dyn Store)
    }

    pub(crate) fn set_segment_size(&mut self, bytes: u64) {
        self.raft.mut_store().store.set_segment_size(bytes);
    }

    pub(crate) fn save_checkpoint(&mut self, next_index: u64, state: &[u8]) -> Result<bool, StoreError> {
        let earliest = self.report.checkpointed.unwrap_or(1);
        if !self.is_open() || !(earliest..=self.report.next_index).contains(&next_index) {
            return Ok(false);
        }
        let checkpoint = Checkpoint { next_index, is_own: true, state: Some(state.to_vec()) };
        self.raft.mut_store().store.save_checkpoint(&checkpoint.encode())?;
        self.report.checkpointed = Some(next_index);
        Ok(true)
    }

    pub(crate) fn trim_before(&mut self, index: u64) -> Result<Option<Extent>, StoreError> {
        let Some(checkpointed) = self.report.checkpointed.filter(|_| self.is_open()) else { return Ok(None) };
        // The store trims on to the next intact entry, which the checkpoint might not cover.
        let index = self.log().store.extent_before(index.min(checkpointed))?.next_index;
        if index < self.log().store.extent().next_index && self.log().store.term_at(index).is_err() {
            return Ok(Some(self.log().store.extent()));
        }
        self.raft.mut_store().trim_before(index)?;
        Ok(Some(self.log().store.extent()))
    }
}
