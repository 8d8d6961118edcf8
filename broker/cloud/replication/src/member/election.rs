//! When a replica gives up on its leader, when it campaigns, and for whom it may vote.

use std::collections::BTreeMap;
use std::time::Duration;

use raft::eraftpb::{Message, MessageType};
use tidings_store::StoreError;
use tidings_wire::admin::BrokerId;

use super::{Member, roster_in};
use crate::packet::Standing;
use crate::scene::{Retry, Scene};

/// Voters that lose their leader together campaign this far apart, the preferred first.
const STAGGER: Duration = Duration::from_millis(30);
const FIRST_CAMPAIGN: Duration = Duration::from_millis(200);
const LONGEST_CAMPAIGN: Duration = Duration::from_secs(2);
/// A leader that can be reached, but leaves entries uncommitted and says nothing for this long, is stuck on its disk.
const STUCK: Duration = Duration::from_secs(3);
/// How long a replica that shows no sign of loss waits, after its start, for voters that cannot be reached.
const GRACE: Duration = Duration::from_secs(1);
/// Passes any term in which a voter that is gone may have led without this one's knowledge.
const TERM_LEAP: u64 = 1000;

pub(super) struct Election {
    campaigns: Retry,
    wariness: Option<Wariness>,
    heard_at: Duration,
    /// When to give up on a leader that stays silent.
    stuck_at: Option<Duration>,
    /// A leader's request to take over, which waits until all is stored and applied.
    pub(super) urged: Option<Message>,
}

/// Files can lose their end without a trace. So after a start, and until it has caught up with a leader, a replica
/// does not take its own log for the measure of a candidate, but the longest among the voters.
struct Wariness {
    since: Duration,
    was_torn: bool,
    /// The last term and index of each.
    ends: BTreeMap<BrokerId, (u64, u64)>,
}

impl Election {
    pub(super) fn new(now: Duration, was_torn: bool) -> Self {
        Self {
            campaigns: Retry::new(FIRST_CAMPAIGN, LONGEST_CAMPAIGN),
            wariness: Some(Wariness { since: now, was_torn, ends: BTreeMap::new() }),
            heard_at: now,
            stuck_at: None,
            urged: None,
        }
    }

    pub(super) fn deadline(&self) -> Option<Duration> {
        self.campaigns.at.or(self.stuck_at)
    }

    pub(super) fn postpone(&mut self, until: Duration) {
        self.campaigns.at = self.campaigns.at.max(Some(until));
    }

    pub(super) fn hurry(&mut self, now: Duration) {
        self.campaigns.hurry(now);
    }

    pub(super) fn heard_leader(&mut self, now: Duration) {
        self.heard_at = now;
    }

    pub(super) fn note(&mut self, from: BrokerId, standing: &Standing, is_kin: bool, now: Duration) {
        let Some(wariness) = self.wariness.as_mut().filter(|wary| standing.is_certain || !wary.was_torn) else {
            return;
        };
        let holding = standing.holding.filter(|_| is_kin && standing.id != 0).unwrap_or_default();
        if wariness.ends.insert(from, (holding.last_term, holding.last_index)).is_none() {
            self.campaigns.hurry(now);
        }
    }
}

impl Member {
    /// Whether a log that ends at this term and index may lead, as far as wariness goes.
    fn may_support(&self, end: (u64, u64), scene: &Scene) -> bool {
        let Some(wariness) = &self.election.wariness else { return true };
        let waited = scene.now.saturating_sub(wariness.since);
        let counts = |broker| wariness.was_torn || waited < GRACE || scene.reaches(broker);
        let mut others = self.record.roster.voters().filter(|&(broker, _)| broker != scene.me() && counts(broker));
        waited >= scene.host.settings.doubt
            || others.all(|(broker, _)| wariness.ends.get(&broker).is_some_and(|&theirs| theirs <= end))
    }

    pub(super) fn consider(&mut self, request: Message, scene: &mut Scene) {
        // The candidate may know better, and a leader that lost its files does not know whom to tell.
        scene.questions.extend(self.leader());
        if !self.may_support((request.log_term, request.index), scene) {
            return;
        }
        let vote = (self.raft.term, self.raft.vote);
        self.step(request, scene);
        if vote != (self.raft.term, self.raft.vote) && self.raft.vote != raft::INVALID_ID {
            self.election.postpone(scene.now + scene.jitter(FIRST_CAMPAIGN * 2));
        }
    }

    /// Ceases to lead, to campaign or to believe in a leader.
    pub(super) fn step_down(&mut self, scene: &mut Scene) {
        self.raft.become_follower(self.raft.term, raft::INVALID_ID);
        self.follow_role(scene);
    }

    /// Says whether there is more to do.
    pub(super) fn mind_election(&mut self, scene: &mut Scene) -> Result<bool, StoreError> {
        let log = &self.raft.raft_log;
        let (has_open_entries, is_quiet) =
            (log.committed < log.last_index(), self.is_stored() && log.applied == log.committed);
        if self.leader().is_some() && self.raft.apply_to_current_term() && self.released <= self.applied() {
            self.report.has_caught_up = true;
            if self.election.wariness.take().is_some_and(|wariness| wariness.was_torn) {
                self.raft.mut_store().store.vouch()?;
            }
        }
        if is_quiet && self.outlive_partner(scene)? {
            return Ok(true);
        }
        self.election.stuck_at = None;
        if !self.leads() && self.raft.leader_id != raft::INVALID_ID {
            let stuck_at = has_open_entries.then_some(self.election.heard_at + STUCK);
            if self.leader().is_some_and(|leader| scene.reaches(leader)) && stuck_at.is_none_or(|at| scene.now < at) {
                self.election.stuck_at = stuck_at;
            } else {
                self.step_down(scene);
            }
        }
        if let Some(urging) = self.election.urged.take_if(|_| is_quiet) {
            self.step(urging, scene);
            self.election.postpone(scene.now + scene.jitter(FIRST_CAMPAIGN * 2));
        }
        self.campaign_if_due(is_quiet, scene);
        Ok(false)
    }

    fn campaign_if_due(&mut self, is_quiet: bool, scene: &mut Scene) {
        let roster = &self.record.roster;
        let present = || roster.voters().filter(|&(broker, id)| scene.reaches(broker) && !self.gone.contains(&id));
        let is_needed = self.raft.leader_id == raft::INVALID_ID && self.votes() && present().count() >= roster.quorum();
        if is_needed && self.election.campaigns.at.is_none() {
            let place = |broker| (scene.plan.rank(broker), broker);
            let ahead = present().filter(|&(broker, _)| self.is_damaged() || place(broker) < place(scene.me())).count();
            self.election.postpone(scene.now + scene.jitter(STAGGER * ahead as u32));
        }
        let end = (self.raft.raft_log.last_term(), self.raft.raft_log.last_index());
        if self.election.campaigns.is_due(is_needed, scene) {
            if is_quiet && !self.is_resting(scene.now) && self.may_support(end, scene) {
                let msg_type = MessageType::MsgHup;
                self.step(Message { msg_type, ..Message::default() }, scene);
            } else if self.election.wariness.as_ref().is_some_and(|wariness| scene.now < wariness.since + GRACE) {
                self.election.hurry(scene.now);
            }
        }
    }

    /// Of two voters, each has all that was committed. So if one is gone for good, the other can go on without the
    /// majority that it can never have again. Says whether it changed anything.
    fn outlive_partner(&mut self, scene: &mut Scene) -> Result<bool, StoreError> {
        let roster = &self.record.roster;
        let partner = roster.voters().find(|(_, id)| self.gone.contains(id));
        let Some((partner, _)) = partner.filter(|_| self.votes() && roster.voters().count() == 2) else {
            return Ok(false);
        };
        if self.applied() < self.record.roster_index || self.is_resting(scene.now) {
            return Ok(false);
        }
        self.step_down(scene);
        // The partner may have put this one in force.
        let pending = self.log().tail_from(self.applied() + 1).find(|entry| roster_in(entry).is_some());
        if let Some(index) = pending.map(|entry| entry.index) {
            self.raft.raft_log.commit_to(index);
            return Ok(true);
        }
        tracing::warn!(log = ?scene.log, %partner, "one of two replicas is lost; the other will rebuild it");
        self.raft.become_follower(self.raft.term + TERM_LEAP, raft::INVALID_ID);
        self.save_vote()?;
        let mut roster = self.record.roster.clone();
        roster.seats.remove(&partner);
        roster.is_short = !roster.suffices(&scene.plan);
        self.adopt(self.record.roster_index, roster, scene).map(|()| true)
    }

    /// The plan or the brokers that can be reached have changed.
    pub(crate) fn reconsider(&mut self, scene: &mut Scene) {
        self.election.hurry(scene.now);
        if let Some(lead) = &mut self.lead {
            lead.reconsider(scene);
        }
        self.seat_followers(scene);
    }
}
