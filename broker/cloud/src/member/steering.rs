//! Tells routing and replication what the catalog wants, and each of them what the other finds.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use tidings_core::cloud::{CatalogState, Placed};
use tidings_replication::{Plan, Replica};
use tidings_routing::{Directory, Status, View};
use tidings_store::LogId;
use tidings_transport::stream::ticks;
use tidings_wire::admin::BrokerId;
use tidings_wire::build;

use super::{Membership, sightings};
use crate::catalog;
use crate::files::is_removed;
use crate::node::Shared;

const REPORT_LOAD_EVERY: Duration = Duration::from_secs(1);

pub(super) async fn run(member: Arc<Membership>, node: Arc<Shared>) {
    let (mut revisions, mut views) = (member.files.revisions(), member.router.view());
    let (mut clock, mut steered, mut directory) = (ticks(REPORT_LOAD_EVERY), None, Directory::default());
    directory.seeds.clone_from(&node.setup.cloud.join);
    let (mut was_leaving, mut seen) = (false, BTreeMap::new());
    loop {
        let (state, view) = (member.files.current(), views.borrow_and_update().clone());
        let routes = view.routes();
        member.replication.set_reachable(routes.keys().copied().collect());
        if **node.routes.borrow() != routes {
            node.routes.send_replace(Arc::new(routes));
        }
        member.advertise(&node);

        let present = member.present();
        sightings::log(&state.members, member.me, &seen, &present);
        seen.clone_from(&present);

        let facts = Some((state.revision, present));
        if steered != facts {
            steered = facts;
            member.update(&mut directory, &state, &view);
            member.router.set_directory(directory.clone());
            member.steer_groups();
        }
        let own = state.members.get(&member.me);
        was_leaving = own.map_or(was_leaving, |own| own.is_leaving);
        if (view.is_removed || own.is_none()) && !node.has_ended() {
            node.depart(was_leaving).await;
        }
        drop(state);
        tokio::select! {
            Ok(()) = revisions.changed() => {}
            Ok(()) = views.changed() => {}
            _ = clock.tick() => {}
        }
    }
}

impl Membership {
    /// Tells the other brokers how this one does.
    pub(crate) fn advertise(&self, node: &Shared) {
        let offer = node.offer();
        self.router.set_status(build!(Status {
            load: offer.load,
            is_draining: self.stands_back(),
            is_open: offer.is_open
        }));
    }

    /// Starts the group of a log that the catalog has as replicated.
    pub(crate) fn take_up(&self, log: LogId) -> Option<Replica> {
        let mut plans = self.plans.lock();
        let state = self.files.current();
        let Some(placed) = state.placements().find(|placed| placed.log == log) else {
            self.discard(log);
            return None;
        };
        let plan = self.with_roster(&state, |roster| roster.plan(placed.placement));
        plans.insert(log, plan.clone());
        Some(self.replication.start(log, plan))
    }

    /// Gives each group its plan, and ends those of deleted topics.
    pub(super) fn steer_groups(&self) {
        let mut plans = self.plans.lock();
        let state = self.files.current();
        self.with_roster(&state, |roster| {
            let (generation, revived) = (catalog::generation(state.revision), *self.ledger.revived.borrow());
            let mut plan = roster.catalog_plan(generation);
            if revived > generation {
                let voters = BTreeSet::from([self.me]);
                plan = build!(Plan { voters: voters, generation: revived, founder: Some(self.me), opens_early: true });
            }
            self.replication.set_plan(catalog::LOG, plan);

            let placements: BTreeMap<_, _> = state.placements().map(|placed| (placed.log, placed.placement)).collect();
            plans.retain(|&log, given| {
                let Some(placement) = placements.get(&log) else {
                    self.discard(log);
                    return false;
                };
                // A recovered catalog may not know that a log has become a group. Its owner's upkeep tells it.
                let plan = roster.plan(placement);
                if placement.is_replicated && plan != *given {
                    given.clone_from(&plan);
                    self.replication.set_plan(log, plan);
                }
                true
            });
        });
    }

    fn discard(&self, log: LogId) {
        let replication = self.replication.clone();
        // Not cancelled by a stop, which must wait until the files are closed.
        self.tasks.spawn(async move {
            if let Err(error) = replication.remove(log).await {
                tracing::warn!(topic = log.topic, %error, "the files of a deleted topic stay until the next start");
            }
        });
    }

    fn update(&self, directory: &mut Directory, state: &CatalogState, view: &View) {
        // The catalog keeps no list of former members, so each is known for one when it shows itself.
        let known = directory.members.keys().chain(view.reachable.keys()).copied();
        directory.removed.extend(known.filter(|&id| is_removed(state, &state.cloud, id)));
        // Routing and replication log brokers by their ids.
        for (id, member) in state.members.iter().filter(|(id, _)| !directory.members.contains_key(id)) {
            tracing::info!(broker = %id, name = ?member.name, "the cloud has this member");
        }
        directory.members = state.members.iter().map(|(&id, member)| (id, member.urls.clone())).collect();

        let voters: Vec<BrokerId> = state.members.iter().filter(|(_, it)| it.votes).map(|(&id, _)| id).collect();
        let groups = replicated(state).map(|placed| &placed.placement.brokers).chain([&voters]);
        let fellows = groups.filter(|brokers| brokers.contains(&self.me)).flatten();
        directory.preferred = fellows.copied().filter(|&id| id != self.me).collect();
    }
}

fn replicated(state: &CatalogState) -> impl Iterator<Item = Placed<'_>> {
    state.placements().filter(|placed| placed.placement.is_replicated)
}
