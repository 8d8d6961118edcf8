//! A replica: the library's state machine over a store.
//!
//! The library is never ticked. It is told when to campaign and when to send heartbeats, so that an idle group is
//! silent and all randomness comes from the group's seed.

mod birth;
mod election;
mod follow;
mod lead;
mod log;
mod report;
mod steer;

use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

use raft::eraftpb::{self, ConfChangeSingle, ConfChangeType, ConfChangeV2, ConfState, HardState, MessageType};
use raft::{Raft, RaftState, StateRole};
use tidings_store::{ReplicaStore, StoreError, Vote};
use tidings_wire::admin::BrokerId;
use tidings_wire::{EntryKind, Fields};

pub(crate) use self::birth::{found, plant};
use self::election::Election;
use self::lead::Lead;
use self::log::Log;
use self::report::Report;
use crate::Holding;
use crate::packet::{Packet, Remarks, unwrap};
use crate::roster::{Checkpoint, Fate, Record, ReplicaId, Roster, Seat};
use crate::scene::Scene;

/// The bytes of entries in a packet, unless one is longer, and the packets that may be on their way to one follower.
const LONGEST_APPEND: u64 = 512 << 10;
const MOST_IN_FLIGHT: usize = 32;
/// How long a replica takes no entries after it has met a full disk, and how long it would rather not lead.
const REST: Duration = Duration::from_millis(500);
const SHYNESS: Duration = Duration::from_secs(30);
/// How many senders outside the roster can be answered. They are members that this replica has not heard of yet.
const STRANGERS: usize = 8;

pub(crate) struct Member {
    raft: Raft<Log>,
    pub(crate) record: Record,
    lead: Option<Box<Lead>>,
    election: Election,
    report: Report,
    /// Entries up to here may be reported, once this replica has them.
    released: u64,
    /// Members whose brokers have said that they are no more.
    gone: BTreeSet<ReplicaId>,
    strangers: VecDeque<(ReplicaId, BrokerId)>,
    /// What could be sent before the new entries are stored has been.
    is_write_due: bool,
    is_full: bool,
    full_at: Option<Duration>,
}

fn roster_in(entry: &eraftpb::Entry) -> Option<Roster> {
    let is_roster = unwrap(entry).kind == EntryKind::MEMBERSHIP;
    is_roster.then(|| Roster::decode(&mut Fields(&entry.data)).ok())?
}

fn start_raft(mut log: Log, record: &Record, applied: u64) -> Result<Raft<Log>, StoreError> {
    let (vote, last_term) = (log.store.vote(), log.store.extent().last_term);
    let (term, vote) = if vote.term < last_term { (last_term, 0) } else { (vote.term, vote.voted_for) };
    let ids = |votes| record.roster.seats.values().filter(move |seat| seat.votes == votes).map(|seat| seat.id);
    let hard_state = HardState { term, vote, commit: applied, ..HardState::default() };
    log.initial = RaftState::new(hard_state, ConfState::from((ids(true), ids(false))));
    let config = raft::Config {
        applied,
        max_size_per_msg: LONGEST_APPEND,
        max_inflight_msgs: MOST_IN_FLIGHT,
        // Without ticks, this makes a replica that knows a leader deaf to candidates.
        check_quorum: true,
        pre_vote: true,
        skip_bcast_commit: true,
        ..raft::Config::new(record.id)
    };
    // A roster is proposed only once the one before is committed. Knowing that keeps a replica whose commit mark
    // is old from campaigning among voters that are two changes out of date.
    let earlier_roster = log.tail_from(0).rev().filter(|entry| roster_in(entry).is_some()).nth(1);
    let committed = earlier_roster.map_or(0, |entry| entry.index);
    let mut raft = Raft::new(&config, log, &slog::Logger::root(slog::Discard, slog::o!()))
        .map_err(|error| StoreError::Damaged { file: "replica".into(), cause: error.to_string() })?;
    raft.raft_log.commit_to(committed);
    Ok(raft)
}

impl Member {
    pub(crate) fn open(store: Box<dyn ReplicaStore>, mut record: Record, scene: &Scene) -> Result<Self, StoreError> {
        let checkpoint = birth::saved_checkpoint(&*store)?.and_then(|bytes| Checkpoint::decode(&bytes).ok());
        let (condition, last) = (store.condition(), store.extent().next_index - 1);
        let own = checkpoint.as_ref().filter(|checkpoint| checkpoint.is_own).map_or(0, |own| own.next_index - 1);
        let released = store.commit_mark().max(own.min(last));
        let applied = released.max(record.roster_index.min(last));
        let mut log = Log::new(store, scene.host.clone());
        let is_whole = match log.load_after(applied) {
            Err(error) if !log::is_damage(&error) => return Err(error),
            loaded => loaded.is_ok() && own <= last && !condition.has_lost,
        };
        if !is_whole && record.fate != Fate::Void {
            tracing::error!(log = ?scene.log, "a replica was cut short, damaged at its end or restored; it will be replaced");
            record.fate = Fate::Void;
            log.store.save_record(&record.encode())?;
        }
        log.is_damaged.set(condition.is_damaged || checkpoint.is_none());
        let raft = start_raft(log, &record, applied)?;
        Ok(Self {
            raft,
            record,
            lead: None,
            election: Election::new(scene.now, condition.was_torn),
            report: Report::new(checkpoint.map(|checkpoint| checkpoint.next_index)),
            released,
            gone: BTreeSet::new(),
            strangers: VecDeque::new(),
            is_write_due: false,
            is_full: false,
            full_at: None,
        })
    }

    pub(crate) fn close(mut self, scene: &mut Scene) -> Box<dyn ReplicaStore> {
        scene.stop_leading();
        self.report.close(scene);
        self.raft.r.raft_log.store.store
    }

    /// Forgets what could not be stored, as a crash would, but stays open.
    pub(crate) fn step_back(mut self, scene: &mut Scene) -> Result<Self, StoreError> {
        scene.stop_leading();
        let (term, leader, applied) = (self.raft.term, self.raft.leader_id, self.applied());
        self.raft = start_raft(self.raft.r.raft_log.store, &self.record, applied)?;
        if self.lead.take().is_none() && self.raft.term == term {
            self.raft.become_follower(term, leader);
        }
        (self.is_write_due, self.is_full, self.full_at) = (false, true, Some(scene.now));
        self.election.postpone(scene.now + REST);
        Ok(self)
    }

    /// Ends its part in the group for good. Its files stay, as they may yet be the best there are.
    pub(crate) fn retire(&mut self, fate: Fate, scene: &mut Scene) -> Result<(), StoreError> {
        if fate <= self.record.fate {
            return Ok(());
        }
        self.record.fate = fate;
        self.raft.become_follower(self.raft.term, raft::INVALID_ID);
        self.lead = None;
        scene.stop_leading();
        self.raft.mut_store().store.save_record(&self.record.encode())
    }

    fn log(&self) -> &Log {
        self.raft.store()
    }

    /// The last entry that is both committed and stored here. Its rosters are in force.
    fn applied(&self) -> u64 {
        self.raft.raft_log.applied
    }

    fn is_stored(&self) -> bool {
        self.raft.raft_log.unstable_entries().is_empty()
    }

    fn is_resting(&self, now: Duration) -> bool {
        self.full_at.is_some_and(|at| now < at + REST)
    }

    pub(crate) fn is_active(&self) -> bool {
        self.record.fate == Fate::Active
    }

    pub(crate) fn is_damaged(&self) -> bool {
        self.log().is_damaged.get()
    }

    pub(crate) fn votes(&self) -> bool {
        self.is_active() && self.raft.promotable()
    }

    pub(crate) fn leads(&self) -> bool {
        self.lead.is_some()
    }

    pub(crate) fn is_candidate(&self) -> bool {
        self.raft.state == StateRole::Candidate
    }

    pub(crate) fn term(&self) -> u64 {
        self.raft.term
    }

    pub(crate) fn commit(&self) -> (u64, u64) {
        self.raft.raft_log.term(self.applied()).map_or((0, 0), |term| (self.applied(), term))
    }

    pub(crate) fn leader(&self) -> Option<BrokerId> {
        self.broker_of(self.raft.leader_id)
    }

    pub(crate) fn holding(&self) -> Holding {
        let extent = self.log().store.extent();
        Holding {
            generation: self.record.generation,
            last_term: extent.last_term,
            last_index: extent.next_index - 1,
            is_sound: self.record.fate != Fate::Void && !self.is_damaged(),
            leads: self.leads(),
            next_position: extent.next_position,
        }
    }

    pub(crate) fn deadline(&self, now: Duration) -> Option<Duration> {
        let rested = self.full_at.map(|at| at + REST).filter(|&at| at > now);
        let duty = self.lead.as_ref().map_or_else(|| self.election.deadline(), |lead| lead.deadline());
        [rested, duty.filter(|_| self.is_active()), self.report.retry_at].into_iter().flatten().min()
    }

    fn broker_of(&self, id: ReplicaId) -> Option<BrokerId> {
        let stranger = || self.strangers.iter().find(|stranger| stranger.0 == id).map(|stranger| stranger.1);
        self.record.roster.find(id).map(|(broker, _)| broker).or_else(stranger)
    }

    fn meet(&mut self, id: ReplicaId, broker: BrokerId) {
        if self.broker_of(id).is_none() {
            self.strangers.truncate(STRANGERS - 1);
            self.strangers.push_front((id, broker));
        }
    }

    /// Says whether there is more to do. Calls alternate between sending new entries and storing them, so that a
    /// leader's disk works while its followers' do.
    pub(crate) fn work(&mut self, scene: &mut Scene) -> Result<bool, StoreError> {
        self.raft.mut_store().now = scene.now;
        let mut has_more = false;
        if self.is_active() {
            if std::mem::take(&mut self.is_write_due) {
                self.store_entries()?;
            } else {
                self.take_proposals(scene);
            }
            self.apply(scene)?;
        }
        self.assess_damage();
        if self.is_active() {
            has_more |= self.mind_election(scene)?;
            has_more |= self.mind_followers(scene)?;
            self.save_vote()?;
            self.send_messages(scene);
            self.is_write_due = !self.is_stored();
            has_more |= self.is_write_due || self.leads() && scene.proposer.has_staged();
        }
        has_more |= self.report(scene)?;
        Ok(has_more)
    }

    fn save_vote(&mut self) -> Result<(), StoreError> {
        let vote = Vote { term: self.raft.term, voted_for: self.raft.vote };
        self.raft.mut_store().store.set_vote(vote)
    }

    fn store_entries(&mut self) -> Result<(), StoreError> {
        self.save_vote()?;
        let log = &mut self.raft.raft_log;
        let Some((index, term)) = log.unstable.entries.last().map(|last| (last.index, last.term)) else {
            return Ok(());
        };
        log.store.write(&log.unstable.entries)?;
        log.stable_entries(index, term);
        self.raft.on_persist_entries(index, term);
        self.is_full = false;
        Ok(())
    }

    /// Puts the newly committed rosters in force.
    fn apply(&mut self, scene: &mut Scene) -> Result<(), StoreError> {
        // A roster with fewer voters may commit more.
        while self.is_active() && !self.is_resting(scene.now) {
            let through = self.raft.raft_log.committed.min(self.raft.raft_log.persisted);
            if through <= self.applied() {
                break;
            }
            let newer = self.log().tail_from(self.applied().max(self.record.roster_index) + 1);
            let last =
                newer.rev().skip_while(|entry| entry.index > through).find_map(|e| Some((e.index, roster_in(e)?)));
            if let Some((index, roster)) = last {
                self.adopt(index, roster, scene)?;
            }
            self.raft.commit_apply(through);
        }
        Ok(())
    }

    fn adopt(&mut self, roster_index: u64, roster: Roster, scene: &mut Scene) -> Result<(), StoreError> {
        let seat = roster.find(self.record.id).map(|(_, seat)| seat);
        let record = Record { roster_index, roster, ..self.record.clone() };
        self.raft.mut_store().store.save_record(&record.encode())?;
        // No entry may follow to show that there is room again.
        self.is_full = false;
        let earlier = std::mem::replace(&mut self.record, record).roster;
        let Some(seat) = seat else { return self.retire(Fate::Void, scene) };
        if self.raft.state != StateRole::Follower && !(seat.votes && self.leads()) {
            self.step_down(scene);
        }
        let roster = &self.record.roster;
        let has = |roster: &Roster, seat: &Seat| roster.seats.values().any(|other| other == seat);
        let changed = |votes| roster.seats.values().filter(move |seat| seat.votes == votes);
        // Voters come first, so that there is always one.
        let changes = (changed(true)
            .filter(|seat| !has(&earlier, seat))
            .map(|seat| (seat.id, ConfChangeType::AddNode)))
        .chain(changed(false).filter(|seat| !has(&earlier, seat)).map(|seat| (seat.id, ConfChangeType::AddLearnerNode)))
        .chain(
            earlier
                .seats
                .values()
                .filter(|seat| roster.find(seat.id).is_none())
                .map(|seat| (seat.id, ConfChangeType::RemoveNode)),
        );
        for (node_id, change_type) in changes {
            let changes = vec![ConfChangeSingle { change_type, node_id, ..Default::default() }].into();
            self.raft
                .apply_conf_change(&ConfChangeV2 { changes, ..Default::default() })
                .map_err(|error| StoreError::Misuse { file: "replica".into(), cause: error.to_string() })?;
        }
        self.gone.retain(|&id| roster.find(id).is_some());
        self.seat_followers(scene);
        Ok(())
    }

    /// An answer waits until what it acknowledges is stored. A leader's own messages promise nothing.
    fn send_messages(&mut self, scene: &mut Scene) {
        if self.raft.msgs.is_empty() || !(self.is_stored() || self.leads()) {
            return;
        }
        let own = Remarks {
            released: self.released,
            progress: self.log().store.extent().next_position,
            is_notice: false,
            is_damaged: self.is_damaged(),
            is_full: self.is_full,
            was_full: self.full_at.is_some_and(|at| scene.now < at + SHYNESS),
        };
        for message in std::mem::take(&mut self.raft.msgs) {
            let is_order = matches!(message.msg_type, MessageType::MsgAppend | MessageType::MsgHeartbeat);
            // Progress is of this term alone.
            let progress = self.raft.prs().get(message.to).filter(|_| self.leads() && message.term == self.raft.term);
            let progress = if is_order { progress.map_or(0, |progress| progress.matched) } else { own.progress };
            if let Some(to) = self.broker_of(message.to) {
                scene.send(to, &Packet::Raft(message, Remarks { progress, ..own }));
            }
        }
    }
}
