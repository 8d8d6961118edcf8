//! What a leader does for its followers: entries, notices of commits, heartbeats until all is settled, and seeds.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use raft::eraftpb::{Message, MessageType};
use raft::{ProgressState, StateRole};
use tidings_store::StoreError;
use tidings_wire::admin::{Acks, BrokerId};
use tidings_wire::{Entry, EntryKind};

use super::steer::Handover;
use super::{Member, roster_in};
use crate::packet::{Packet, Remarks, Seed, Standing, unwrap, wrap};
use crate::roster::{Record, ReplicaId};
use crate::scene::{Retry, Scene};
use crate::{ReplicaState, ReplicaStatus};

const FIRST_TICK: Duration = Duration::from_millis(100);
const LONGEST_TICK: Duration = Duration::from_secs(1);
/// A follower that can be reached, but leaves heartbeats unanswered for this long, counts as absent.
const SILENCE: Duration = Duration::from_secs(5);
/// The longest that unacknowledged entries are given before more are sent regardless.
const LONGEST_RESEND: Duration = Duration::from_secs(5);
/// How often a follower that has met a full disk is asked whether that is past.
const RECHECK: Duration = Duration::from_secs(5);
/// How often a broker is told of a new leader if it does not answer. One that starts later asks.
const ANNOUNCEMENTS: u8 = 8;
/// A seed is sent again after a second, and another for each of these bytes.
const SEED_BYTES_A_SECOND: usize = 1 << 20;

pub(super) struct Lead {
    term: u64,
    /// The index of the entry with which it took office.
    pub(super) office_index: u64,
    /// The last entry of an earlier leader that may mean something to the owner.
    pub(super) inherited: u64,
    /// The last roster that was proposed.
    pub(super) roster_index: u64,
    pub(super) followers: BTreeMap<ReplicaId, Follower>,
    /// The ids that brokers without a seat offer.
    pub(super) tickets: BTreeMap<BrokerId, ReplicaId>,
    /// The brokers that have not confirmed who leads, and how often they may still be told.
    untold: BTreeMap<BrokerId, u8>,
    reachable: Arc<BTreeSet<BrokerId>>,
    ticks: Retry,
    /// What was committed at the last tick. Under load, a follower that has it keeps up.
    pub(super) pace: u64,
    pub(super) handover: Handover,
}

#[derive(Default)]
pub(super) struct Follower {
    /// The commit and the release that it has confirmed, if it has since it was last in doubt.
    confirmed: Option<(u64, u64)>,
    /// The last entry that it was told it may report.
    told: u64,
    asked_at: Option<Duration>,
    next_position: u64,
    pub(super) remarks: Remarks,
    wants_seed: bool,
    next_seed_at: Duration,
    /// When entries that it has not acknowledged were last taken for lost, and how long the next are given.
    resent: (Duration, Duration),
    /// When to ask whether it would still rather not lead.
    recheck_at: Option<Duration>,
}

impl Lead {
    pub(super) fn deadline(&self) -> Option<Duration> {
        let rechecks = self.followers.values().filter_map(|follower| follower.recheck_at);
        rechecks.chain(self.ticks.at).chain(self.handover.deadline()).min()
    }

    pub(super) fn reconsider(&mut self, scene: &Scene) {
        self.ticks.hurry(scene.now);
        self.untold.retain(|&broker, _| scene.reaches(broker));
        self.untold.extend(scene.reachable.difference(&self.reachable).map(|&broker| (broker, ANNOUNCEMENTS)));
        self.reachable = scene.reachable.clone();
    }
}

impl Member {
    pub(super) fn follow_role(&mut self, scene: &mut Scene) {
        let term = (self.raft.state == StateRole::Leader).then_some(self.raft.term);
        if term != self.lead.as_ref().map(|lead| lead.term) {
            self.lead = None;
            scene.stop_leading();
            if term.is_some() {
                self.take_office(scene);
            }
        }
    }

    /// The library has just appended an empty entry to a log that was wholly stored. It still lacks a header.
    fn take_office(&mut self, scene: &mut Scene) {
        let (term, mut extent) = (self.raft.term, self.log().store.extent());
        extent.last_term = term;
        scene.proposer.restart(extent);
        let office_index = scene.proposer.stage(Entry::new(EntryKind::EMPTY, 0, Bytes::new())).index;
        if let Some(first) = scene.proposer.take().pop().map(wrap) {
            let sent = self.raft.msgs.iter_mut().flat_map(|message| message.entries.iter_mut());
            let blanks =
                sent.chain(&mut self.raft.r.raft_log.unstable.entries).filter(|entry| entry.context.is_empty());
            blanks.for_each(|entry| entry.context = first.context.clone());
        }
        let log = self.log();
        let is_the_owners = |entry: &&_| ![EntryKind::EMPTY, EntryKind::MEMBERSHIP].contains(&unwrap(entry).kind);
        let mut lead = Lead {
            term,
            office_index,
            inherited: log.tail_from(0).rfind(is_the_owners).map_or(log.base(), |entry| entry.index),
            roster_index: log.tail_from(0).rfind(|entry| roster_in(entry).is_some()).map_or(0, |entry| entry.index),
            followers: BTreeMap::new(),
            tickets: BTreeMap::new(),
            untold: BTreeMap::new(),
            reachable: Arc::default(),
            ticks: Retry::new(FIRST_TICK, LONGEST_TICK),
            pace: office_index,
            handover: Handover::default(),
        };
        lead.reconsider(scene);
        scene.questions.extend(lead.untold.keys());
        self.lead = Some(Box::new(lead));
        self.seat_followers(scene);
        tracing::debug!(log = ?scene.log, term, "leads");
    }

    /// Follows a change of the roster.
    pub(super) fn seat_followers(&mut self, scene: &mut Scene) {
        let (Some(lead), roster) = (&mut self.lead, &self.record.roster) else { return };
        lead.followers.retain(|&id, _| roster.find(id).is_some());
        for seat in roster.seats.values().filter(|seat| seat.id != self.record.id) {
            lead.followers.entry(seat.id).or_default();
        }
        lead.ticks.hurry(scene.now);
        let wanted = scene.plan.voters.iter().chain(&scene.plan.learners);
        scene.questions.extend(wanted.filter(|broker| !roster.seats.contains_key(broker)));
    }

    pub(super) fn take_proposals(&mut self, scene: &mut Scene) {
        let Some(lead) = &mut self.lead else { return };
        let entries: Vec<_> = scene.proposer.take().into_iter().map(wrap).collect();
        if !entries.is_empty() {
            lead.ticks.hurry(scene.now);
            let (msg_type, from) = (MessageType::MsgPropose, self.record.id);
            // Later proposals count on the places of these.
            if self.raft.step(Message { msg_type, from, entries: entries.into(), ..Message::default() }).is_err() {
                self.step_down(scene);
            }
        }
    }

    /// Takes an answer to entries or to a heartbeat.
    pub(super) fn heed(&mut self, answer: Message, remarks: Remarks, scene: &mut Scene) {
        let Message { from, index, term, .. } = answer;
        if self.record.roster.find(from).is_none() || term == self.raft.term && index > self.raft.raft_log.last_index()
        {
            return;
        }
        let accepts = answer.msg_type == MessageType::MsgAppendResponse && !answer.reject;
        if let Some(lead) = self.lead.as_mut().filter(|lead| lead.term == term)
            && let Some(follower) = lead.followers.get_mut(&from)
            && let Some(progress) = self.raft.mut_prs().get_mut(from)
        {
            lead.ticks.hurry(scene.now);
            follower.confirmed = follower.confirmed.max(Some((answer.commit, remarks.released)));
            follower.remarks = Remarks { is_damaged: remarks.is_damaged || follower.remarks.is_damaged, ..remarks };
            (follower.asked_at, follower.wants_seed) = (None, false);
            follower.recheck_at = remarks.was_full.then_some(scene.now + RECHECK);
            // The library sends entries at every answer to a heartbeat, which would swamp a slow link.
            let (resent_at, patience) = follower.resent;
            if answer.msg_type == MessageType::MsgAppendResponse {
                follower.resent = (scene.now, Duration::ZERO);
            } else if progress.is_paused() && scene.now < resent_at + patience {
                return;
            } else if progress.is_paused() {
                follower.resent = (scene.now, (patience * 2).clamp(FIRST_TICK, LONGEST_RESEND));
            }
            if accepts {
                follower.next_position = remarks.progress;
                // The library goes on probing a follower that turns out to have just what it was known to have.
                if progress.state == ProgressState::Probe && index == progress.matched && progress.next_idx == index + 1
                {
                    progress.become_replicate();
                }
            }
        }
        self.step(answer, scene);
    }

    pub(super) fn note_follower(&mut self, from: BrokerId, standing: &Standing, scene: &Scene) {
        let Some(lead) = &mut self.lead else { return };
        if standing.answers != 0 && standing.term >= lead.term {
            lead.untold.remove(&from);
        }
        let Some(seat) = self.record.roster.seats.get(&from) else {
            lead.tickets.extend((standing.is_certain && scene.plan.wants(from)).then_some((from, standing.ticket)));
            return;
        };
        let Some(follower) = lead.followers.get_mut(&seat.id) else { return };
        follower.wants_seed |= standing.ticket == seat.id;
        follower.remarks.is_damaged |= standing.id == seat.id && standing.holding.is_some_and(|held| !held.is_sound);
        if standing.asks {
            (follower.confirmed, follower.resent) = Default::default();
            lead.ticks.hurry(scene.now);
            self.raft.msgs.push(self.heartbeat(seat.id));
        }
    }

    fn matched(&self, id: ReplicaId) -> u64 {
        self.raft.prs().get(id).map_or(0, |progress| progress.matched)
    }

    fn heartbeat(&self, to: ReplicaId) -> Message {
        let (msg_type, commit) = (MessageType::MsgHeartbeat, self.matched(to).min(self.raft.raft_log.committed));
        Message { msg_type, from: self.record.id, to, term: self.raft.term, commit, ..Message::default() }
    }

    pub(super) fn follower(&self, id: ReplicaId) -> Option<&Follower> {
        self.lead.as_ref()?.followers.get(&id)
    }

    /// Whether a replica, which may be this one, can be expected to answer.
    pub(super) fn is_present(&self, (broker, id): (BrokerId, ReplicaId), scene: &Scene) -> bool {
        let is_silent =
            self.follower(id).and_then(|follower| follower.asked_at).is_some_and(|at| at + SILENCE < scene.now);
        scene.reaches(broker) && !is_silent && !self.gone.contains(&id)
    }

    /// Whether it is present, and has nearly all that is committed.
    pub(super) fn keeps_up(&self, (broker, id): (BrokerId, ReplicaId), scene: &Scene) -> bool {
        let pace = self.lead.as_ref().map_or(0, |lead| lead.pace.max(self.record.roster_index));
        let is_known =
            self.follower(id).is_none_or(|follower| follower.confirmed.is_some() && !follower.remarks.is_full);
        self.is_present((broker, id), scene) && is_known && self.matched(id) >= pace
    }

    pub(super) fn acks_all(&self, scene: &Scene) -> bool {
        self.record.roster.acks_all || scene.plan.acks == Acks::All
    }

    /// The last entry that no follower still waits to be sent from memory.
    pub(super) fn delivered(&self) -> u64 {
        let streaming = self.raft.prs().iter().filter(|(_, progress)| progress.state == ProgressState::Replicate);
        streaming.filter(|_| self.leads()).map(|(_, progress)| progress.matched).min().unwrap_or(u64::MAX)
    }

    /// Says whether there is more to do.
    pub(super) fn mind_followers(&mut self, scene: &mut Scene) -> Result<bool, StoreError> {
        if !self.leads() {
            return Ok(false);
        }
        let roster = &self.record.roster;
        if roster.voters().filter(|&voter| self.is_present(voter, scene)).count() < roster.quorum() {
            tracing::warn!(log = ?scene.log, "ceased to lead, as most replicas cannot be reached");
            self.step_down(scene);
            scene.questions.extend(scene.reachable.iter());
            return Ok(true);
        }
        if self.raft.apply_to_current_term() && !roster.is_short {
            let synced = roster.voters().filter(|_| self.acks_all(scene)).map(|(_, id)| self.matched(id));
            self.released = self.released.max(synced.fold(self.applied(), u64::min));
        }
        for follower in self.lead.iter_mut().flat_map(|lead| lead.followers.values_mut()) {
            if follower.recheck_at.take_if(|at| *at <= scene.now).is_some() {
                follower.confirmed = None;
            }
        }
        let is_tick = self.is_tick(scene);
        let seats: Vec<_> = self.record.roster.seats.iter().map(|(&broker, seat)| (broker, seat.id)).collect();
        for (broker, id) in seats {
            self.mind_follower(broker, id, is_tick, scene)?;
        }
        Ok(self.steer(scene))
    }

    fn is_settled(&self, id: ReplicaId) -> bool {
        let log = &self.raft.raft_log;
        let confirms = |(commit, released)| commit >= log.committed && released >= self.released;
        self.follower(id)
            .is_none_or(|follower| follower.confirmed.is_some_and(confirms) && self.matched(id) >= log.last_index())
    }

    /// Says whether it is time for heartbeats, and asks the brokers that owe an answer if so.
    fn is_tick(&mut self, scene: &mut Scene) -> bool {
        let seats = &self.record.roster.seats;
        let is_unsettled = seats.iter().any(|(&broker, seat)| scene.reaches(broker) && !self.is_settled(seat.id));
        let wanted = scene.plan.voters.iter().chain(&scene.plan.learners).filter(|_| self.is_steered(scene));
        let unseated: Vec<_> =
            wanted.copied().filter(|&broker| !seats.contains_key(&broker) && scene.reaches(broker)).collect();
        let Some(lead) = &mut self.lead else { return false };
        // Answers usually come before the first delay is over.
        let is_new = lead.ticks.at.is_none();
        let is_needed = is_unsettled || !unseated.is_empty() || !lead.untold.is_empty();
        if !lead.ticks.is_due(is_needed, scene) || is_new {
            return false;
        }
        lead.pace = lead.pace.max(self.raft.raft_log.committed);
        scene.questions.extend(unseated.into_iter().chain(lead.untold.keys().copied()));
        lead.untold.retain(|_, left| std::mem::replace(left, *left - 1) > 1);
        true
    }

    fn mind_follower(
        &mut self,
        broker: BrokerId,
        id: ReplicaId,
        is_tick: bool,
        scene: &mut Scene,
    ) -> Result<(), StoreError> {
        let (is_settled, heartbeat, first_index) =
            (self.is_settled(id), self.heartbeat(id), self.raft.raft_log.first_index());
        let Some(follower) = self.lead.as_mut().and_then(|lead| lead.followers.get_mut(&id)) else { return Ok(()) };
        let Some(progress) = self.raft.mut_prs().get_mut(id) else { return Ok(()) };
        if !scene.reaches(broker) {
            if progress.state == ProgressState::Replicate {
                progress.become_probe();
            }
            progress.pause();
            (follower.confirmed, follower.asked_at, follower.resent) = Default::default();
            return Ok(());
        }
        let is_trimmed_away = progress.next_idx < first_index && follower.confirmed.is_some();
        let needs_seed = (follower.wants_seed || is_trimmed_away) && follower.next_seed_at <= scene.now;
        let (matched, reportable) = (progress.matched, heartbeat.commit.min(self.released));
        let has_news = std::mem::replace(&mut follower.told, reportable) < reportable;
        let is_appending = |message: &Message| message.to == id && message.commit >= reportable;
        if is_tick && !is_settled {
            follower.asked_at.get_or_insert(scene.now);
            self.raft.msgs.push(heartbeat);
        } else if has_news && !self.raft.msgs.iter().any(is_appending) {
            let remarks = Remarks { released: self.released, progress: matched, is_notice: true, ..Remarks::default() };
            scene.send(broker, &Packet::Raft(heartbeat, remarks));
        }
        if needs_seed { self.sow(broker, id, scene) } else { Ok(()) }
    }

    /// Sends a seed, and the first entries after it.
    fn sow(&mut self, broker: BrokerId, id: ReplicaId, scene: &mut Scene) -> Result<(), StoreError> {
        let checkpoint = self.checkpoint(scene)?;
        let Some(follower) = self.lead.as_mut().and_then(|lead| lead.followers.get_mut(&id)) else { return Ok(()) };
        let length = checkpoint.as_ref().and_then(|checkpoint| checkpoint.state.as_ref()).map_or(0, Vec::len);
        follower.next_seed_at = scene.now + Duration::from_secs(1 + (length / SEED_BYTES_A_SECOND) as u64);
        follower.wants_seed = false;
        let Some(checkpoint) = checkpoint else { return Ok(()) };
        let (start, mut last) = (self.log().store.extent_before(0)?, Entry::default());
        (last.index, last.term) = (start.next_index - 1, start.last_term);
        (last.first_position, last.stored_time) = (start.next_position, start.last_time);
        let record = Record { id, joined: self.record.roster_index, ..self.record.clone() };
        scene.send(broker, &Packet::Seed(Seed { term: self.raft.term, last, record, checkpoint }));
        if let Some(progress) = self.raft.mut_prs().get_mut(id) {
            progress.become_probe();
            progress.next_idx = progress.next_idx.max(start.next_index);
            self.raft.send_append(id);
        }
        Ok(())
    }

    pub(crate) fn copies(&self, scene: &Scene) -> Vec<ReplicaStatus> {
        if !self.leads() {
            return Vec::new();
        }
        let (seats, first) = (&self.record.roster.seats, self.log().store.extent().first_position);
        let unseated = scene.plan.voters.iter().filter(|broker| !seats.contains_key(broker));
        let copy = |&broker: &BrokerId| {
            let seat = seats.get(&broker).filter(|seat| !self.gone.contains(&seat.id));
            let follower = seat.and_then(|seat| self.follower(seat.id));
            let is_fit = seat.is_some_and(|seat| {
                (seat.votes || !scene.plan.voters.contains(&broker)) && self.keeps_up((broker, seat.id), scene)
            });
            let (state, has) = match follower.map_or(first, |follower| follower.next_position.max(first)) {
                _ if broker == scene.me() => (ReplicaState::Leader, u64::MAX),
                has if !scene.reaches(broker) => (ReplicaState::Unreachable, has),
                has if is_fit && follower.is_some_and(|it| !it.remarks.is_damaged) => (ReplicaState::Follower, has),
                has => (ReplicaState::Healing, has),
            };
            ReplicaStatus { broker, state, lag: self.report.next_position.saturating_sub(has) }
        };
        seats.keys().chain(unseated).map(copy).collect()
    }
}
