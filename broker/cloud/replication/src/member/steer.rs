//! How a leader brings its group to the plan: one roster at a time, with one voter more or less, and then a handover.

use std::time::Duration;

use raft::eraftpb::{Message, MessageType};
use tidings_wire::admin::{Acks, BrokerId};
use tidings_wire::{Entry, EntryKind};

use super::Member;
use crate::News;
use crate::roster::{ReplicaId, Roster, Seat};
use crate::scene::Scene;

/// How long the owner may take to yield, the successor to take over, and how long a failure is not repeated.
const YIELDING: Duration = Duration::from_millis(500);
const TRANSFERRING: Duration = Duration::from_secs(1);
const RESPITE: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, Default)]
pub(super) enum Handover {
    #[default]
    None,
    Yielding {
        until: Duration,
    },
    Transferring {
        until: Duration,
    },
    Failed {
        until: Duration,
    },
}

impl Handover {
    pub(super) fn deadline(self) -> Option<Duration> {
        match self {
            Self::None => None,
            Self::Yielding { until } | Self::Transferring { until } | Self::Failed { until } => Some(until),
        }
    }

    pub(super) fn is_under_way(self) -> bool {
        matches!(self, Self::Yielding { .. } | Self::Transferring { .. })
    }
}

impl Member {
    /// Whether the plan says what this group should be.
    pub(crate) fn is_steered(&self, scene: &Scene) -> bool {
        scene.plan.generation == self.record.generation && !scene.plan.voters.is_empty()
    }

    pub(crate) fn yielded(&mut self, now: Duration) {
        if let Some(Handover::Yielding { until }) = self.lead.as_mut().map(|lead| &mut lead.handover) {
            *until = now;
        }
    }

    /// Says whether there is more to do.
    pub(super) fn steer(&mut self, scene: &mut Scene) -> bool {
        let Some(lead) = &self.lead else { return false };
        let (handover, is_free) = (lead.handover, self.applied() >= lead.office_index.max(lead.roster_index));
        if handover.deadline().is_some_and(|until| until <= scene.now) {
            self.continue_handover(handover, scene);
            return true;
        } else if handover.is_under_way() || !is_free {
            return false;
        }
        let roster = self.is_steered(scene).then(|| self.next_roster(scene)).flatten();
        let hands_over = matches!(handover, Handover::None) && self.successor(scene).is_some();
        let Some(lead) = &mut self.lead else { return false };
        if let Some(roster) = roster {
            lead.tickets.retain(|broker, _| !roster.seats.contains_key(broker));
            let mut payload = Vec::new();
            roster.encode(&mut payload);
            lead.roster_index = scene.proposer.stage(Entry::new(EntryKind::MEMBERSHIP, 0, payload.into())).index;
        } else if hands_over && scene.is_leading {
            lead.handover = Handover::Yielding { until: scene.now + YIELDING };
            scene.tell(News::Yield);
        } else if hands_over {
            lead.handover = Handover::Yielding { until: scene.now };
        } else {
            return false;
        }
        true
    }

    fn continue_handover(&mut self, handover: Handover, scene: &mut Scene) {
        let next = match (handover, self.successor(scene)) {
            (Handover::Yielding { .. }, Some(from)) => {
                scene.proposer.open_in(None);
                self.take_proposals(scene);
                let msg_type = MessageType::MsgTransferLeader;
                if self.leads() {
                    self.step(Message { msg_type, from, ..Message::default() }, scene);
                }
                Handover::Transferring { until: scene.now + TRANSFERRING }
            }
            (Handover::None | Handover::Failed { .. }, _) => Handover::None,
            _ => {
                self.raft.abort_leader_transfer();
                if scene.is_leading {
                    self.proclaim(scene);
                }
                Handover::Failed { until: scene.now + RESPITE }
            }
        };
        if let Some(lead) = &mut self.lead {
            lead.handover = next;
        }
    }

    /// Whether a replica, which may be this one, has met damage.
    pub(super) fn has_damage(&self, id: ReplicaId) -> bool {
        self.follower(id).map_or(self.is_damaged(), |follower| follower.remarks.is_damaged)
    }

    /// The voter that would make a better leader, if there is one.
    fn successor(&self, scene: &Scene) -> Option<ReplicaId> {
        let plan = &scene.plan;
        let is_unwanted = |broker| self.is_steered(scene) && !plan.voters.contains(&broker);
        let merit = |(broker, id)| (self.has_damage(id), is_unwanted(broker), plan.rank(broker));
        let is_willing = |id| self.follower(id).is_some_and(|it| !it.remarks.was_full && !it.remarks.is_damaged);
        let own = merit((scene.me(), self.record.id));
        let better = self.record.roster.voters().filter(|&voter| merit(voter) < own && is_willing(voter.1));
        better.filter(|&voter| self.keeps_up(voter, scene)).min_by_key(|&voter| merit(voter)).map(|(_, id)| id)
    }

    fn next_roster(&self, scene: &Scene) -> Option<Roster> {
        let (plan, roster, lead) = (&scene.plan, &self.record.roster, self.lead.as_ref()?);
        let others = || roster.seats.iter().map(|(&broker, &seat)| (broker, seat)).filter(|it| it.0 != scene.me());
        let with = |change: &dyn Fn(&mut Roster)| {
            let mut next = roster.clone();
            change(&mut next);
            next.acks_all = plan.acks == Acks::All;
            next.is_short &= !next.suffices(plan);
            next.is_new &= next.is_short;
            Some(next)
        };
        let without = |broker| with(&|next| next.is_short |= next.seats.remove(&broker).is_some_and(|seat| seat.votes));
        // The rest must be able to commit, and to hold what is committed.
        let can_spare = |spare: BrokerId| {
            let rest = || roster.voters().filter(|&(broker, _)| broker != spare);
            rest().filter(|&voter| self.keeps_up(voter, scene)).count() >= raft::majority(rest().count())
        };

        let is_spent = |&(broker, seat): &(BrokerId, Seat)| {
            let is_damaged = self.has_damage(seat.id) && !self.is_damaged() && (!seat.votes || can_spare(broker));
            self.gone.contains(&seat.id) || is_damaged || !seat.votes && !plan.wants(broker)
        };
        if let Some((broker, _)) = others().find(is_spent) {
            return without(broker);
        }
        let is_newcomer = |&(&broker, &id): &(&BrokerId, &ReplicaId)| {
            plan.wants(broker) && !roster.seats.contains_key(&broker) && roster.find(id).is_none()
        };
        if lead.tickets.iter().any(|ticket| is_newcomer(&ticket)) {
            let seats =
                || lead.tickets.iter().filter(is_newcomer).map(|(&broker, &id)| (broker, Seat { id, votes: false }));
            return with(&|next| next.seats.extend(seats()));
        }
        let is_ready = |&(broker, seat): &(BrokerId, Seat)| {
            !seat.votes && plan.voters.contains(&broker) && self.keeps_up((broker, seat.id), scene)
        };
        if let Some((broker, seat)) = others().find(is_ready) {
            return with(&|next| _ = next.seats.insert(broker, Seat { votes: true, ..seat }));
        }
        let surplus =
            others().filter(|&(broker, seat)| seat.votes && !plan.voters.contains(&broker) && can_spare(broker));
        let surplus = surplus.min_by_key(|&(broker, seat)| self.keeps_up((broker, seat.id), scene));
        if let Some((broker, seat)) = surplus.filter(|_| roster.voters().count() > plan.voters.len()) {
            return if plan.learners.contains(&broker) {
                with(&|next| _ = next.seats.insert(broker, Seat { votes: false, ..seat }))
            } else {
                without(broker)
            };
        }
        let is_complete = roster.is_short && roster.suffices(plan);
        (is_complete || roster.acks_all != (plan.acks == Acks::All)).then(|| with(&|_| ()))?
    }
}
