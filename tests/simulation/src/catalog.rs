//! What the catalog says of brokers and placements. Its revisions are made with the cloud's own decisions.

use std::collections::{BTreeMap, BTreeSet};

use tidings_cloud::plan::{Presence, Roster, Tally};
use tidings_core::cloud::{Member, Placed, Placement};
use tidings_replication::Plan;
use tidings_routing::Directory;
use tidings_store::LogId;
use tidings_wire::admin::{BrokerId, Storage};
use tidings_wire::build;

use crate::network::Network;

/// A group of the catalog's shape: a few voters, and every other broker a learner. It carries messages like the rest.
pub(crate) const CATALOG: LogId = LogId { topic: 0, shard: 2 };

pub(crate) type Present = BTreeMap<BrokerId, Presence>;

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Revision {
    pub(crate) members: BTreeMap<BrokerId, Member>,
    pub(crate) removed: BTreeSet<BrokerId>,
    pub(crate) topics: BTreeMap<LogId, Placement>,
}

impl Revision {
    pub(crate) fn admit(&mut self, id: BrokerId, listens: bool) {
        let urls = listens.then(|| Network::url(id)).into_iter().collect();
        self.members
            .insert(id, Member { name: id.to_string(), urls, votes: id == BrokerId::FIRST, ..Member::default() });
    }

    pub(crate) fn remove(&mut self, id: BrokerId) {
        self.members.remove(&id);
        self.removed.insert(id);
    }

    pub(crate) fn roster<'a>(&'a self, present: &'a Present) -> Roster<'a> {
        Roster { members: &self.members, present }
    }

    pub(crate) fn tally(&self) -> Tally {
        Tally::of(self.topics.values())
    }

    pub(crate) fn placed(&self) -> impl Iterator<Item = Placed<'_>> {
        self.topics.iter().map(|(&log, placement)| Placed {
            name: "",
            log,
            storage: Storage::Disk,
            has_archive_file: false,
            placement,
        })
    }

    pub(crate) fn logs(&self) -> Vec<LogId> {
        [CATALOG].into_iter().chain(self.topics.keys().copied()).collect()
    }

    /// Does the warden's chores.
    pub(crate) fn amend(&mut self, present: &Present, away: &BTreeSet<BrokerId>) {
        let roster = self.roster(present);
        let (amendments, voters) = (roster.amendments(self.placed()), roster.next_voters(away));
        self.topics.extend(amendments.into_iter().map(|(topic, placement)| (LogId { topic, shard: 0 }, placement)));
        self.members.iter_mut().for_each(|(id, member)| member.votes = voters.contains(id));
    }

    pub(crate) fn voters(&self, log: LogId) -> BTreeSet<BrokerId> {
        self.plan(log, &Present::new()).voters
    }

    pub(crate) fn plan(&self, log: LogId, present: &Present) -> Plan {
        let roster = self.roster(present);
        self.topics.get(&log).map(|placement| roster.plan(placement)).unwrap_or_else(|| {
            // A simulated cloud begins with several members.
            let mut plan = roster.catalog_plan(0);
            plan.founder = Some(BrokerId::FIRST);
            plan
        })
    }

    pub(crate) fn directory(&self, me: BrokerId) -> Directory {
        let shared = self.logs().into_iter().map(|log| self.voters(log)).filter(|voters| voters.contains(&me));
        build!(Directory {
            members: self.members.iter().map(|(&id, member)| (id, member.urls.clone())).collect(),
            removed: self.removed.clone(),
            preferred: shared.flatten().filter(|&id| id != me).collect(),
        })
    }
}
