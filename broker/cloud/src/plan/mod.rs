//! The cloud's decisions, as functions of plain values, so that a simulation can make the same ones.

mod admitting;
mod leaving;
mod placing;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use tidings_core::cloud::{Member, Placement};
use tidings_replication::Plan;
use tidings_wire::admin::BrokerId;
use tidings_wire::build;

pub use self::placing::Tally;

/// More would make every change to the catalog slower, and hardly safer.
pub const MOST_VOTERS: usize = 5;

/// The state of a broker that can be reached.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Presence {
    /// It serves.
    Up,
    /// It is about to stop.
    Draining,
}

/// The members, as one of them sees them.
#[derive(Clone, Copy, Debug)]
pub struct Roster<'a> {
    /// All of them.
    pub members: &'a BTreeMap<BrokerId, Member>,
    /// Those that can be reached, the one that looks included.
    pub present: &'a BTreeMap<BrokerId, Presence>,
}

impl Roster<'_> {
    /// Which of a log's `brokers` should lead it, the best first. Replication passes over those that are out of reach.
    pub fn leaders(&self, brokers: impl IntoIterator<Item = BrokerId>) -> Vec<BrokerId> {
        let is_fit = |id: &BrokerId| self.keeps_data(*id) && self.present.get(id) != Some(&Presence::Draining);
        brokers.into_iter().filter(is_fit).collect()
    }

    /// What the group of a replicated log should be.
    pub fn plan(&self, placement: &Placement) -> Plan {
        build!(Plan {
            voters: placement.brokers.iter().copied().collect(),
            acks: placement.acks,
            leaders: self.leaders(placement.brokers.iter().copied()),
            generation: placement.generation,
            founder: Some(placement.founder),
        })
    }

    /// What the catalog's group should be in that generation. Its only member founds it, as no other can have done.
    pub fn catalog_plan(&self, generation: u64) -> Plan {
        let voters = self.voters();
        build!(Plan {
            learners: self.members.keys().copied().filter(|id| !voters.contains(id)).collect(),
            leaders: self.leaders(voters.iter().copied()),
            founder: voters.first().copied().filter(|_| self.members.len() == 1),
            voters: voters,
            generation: generation,
            opens_early: true,
        })
    }

    /// Who is to vote on the catalog at present.
    pub fn voters(&self) -> BTreeSet<BrokerId> {
        self.members.iter().filter(|(_, member)| member.votes).map(|(&id, _)| id).collect()
    }

    /// Who should vote on the catalog next, given those that have long been `away`: an odd number, since one more
    /// would survive no further failure.
    pub fn next_voters(&self, away: &BTreeSet<BrokerId>) -> BTreeSet<BrokerId> {
        let claim = |id: BrokerId| match (self.members[&id].votes, self.present.get(&id)) {
            (true, Some(_)) => Some(0),
            (true, None) if !away.contains(&id) => Some(1),
            (false, Some(Presence::Up)) => Some(2),
            (true, None) => Some(3),
            (false, _) => None,
        };
        let mut ranked: Vec<_> = self.keepers().filter_map(|id| Some((claim(id)?, id))).collect();
        ranked.sort_unstable();
        let seats = ranked.len().min(MOST_VOTERS).saturating_sub(1) | 1;
        let chosen: BTreeSet<_> = ranked.into_iter().take(seats).map(|(_, id)| id).collect();
        if self.has_majority(&chosen) { chosen } else { self.voters() }
    }

    /// Whether more than half of `voters` can be reached.
    pub fn has_majority<'v>(&self, voters: impl IntoIterator<Item = &'v BrokerId>) -> bool {
        voters.into_iter().map(|id| if self.present.contains_key(id) { 1 } else { -1 }).sum::<i64>() > 0
    }

    /// What operators call a broker.
    pub fn name(&self, id: BrokerId) -> String {
        self.members.get(&id).map_or_else(|| format!("#{id}"), |member| member.name.clone())
    }

    fn is_up(&self, id: BrokerId) -> bool {
        self.present.get(&id) == Some(&Presence::Up)
    }

    fn keeps_data(&self, id: BrokerId) -> bool {
        self.members.get(&id).is_some_and(|member| !member.is_discovery_only && !member.is_leaving)
    }

    fn keepers(&self) -> impl Iterator<Item = BrokerId> {
        self.members.keys().copied().filter(|&id| self.keeps_data(id))
    }
}
