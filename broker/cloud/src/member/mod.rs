//! What runs in a broker that is one of a cloud, and not in one that is on its own.

mod calls;
mod replica;
mod sightings;
mod steering;
mod upkeep;
mod warden;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tidings_core::Broker;
use tidings_core::StorageSettings;
use tidings_core::cloud::{CatalogState, Placed};
use tidings_replication::{Host, Plan, Replication, Settings, Status};
use tidings_routing::{Class, Config, Router, Service};
use tidings_store::LogId;
use tidings_transport::Line;
use tidings_wire::admin::BrokerId;
use tidings_wire::{Refusal, build};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

pub(crate) use self::calls::Call;
pub(crate) use self::replica::TopicReplica;
use crate::catalog::{self, Ledger};
use crate::files::{Files, stopping};
use crate::node::Shared;
use crate::plan::{Presence, Roster};

pub(crate) const CORE: Service = Service(1);
const REPLICATION: Service = Service(2);
const CALLS: Service = Service(3);

/// What a message between brokers may hold beside the largest message of a client.
const MESSAGE_OVERHEAD: usize = 16 << 20;
/// How often a wait looks at what has no event of its own.
const LOOK_EVERY: Duration = Duration::from_millis(20);

pub(crate) struct Membership {
    pub(crate) me: BrokerId,
    pub(crate) files: Arc<Files>,
    pub(crate) router: Router,
    pub(crate) replication: Replication,
    pub(crate) ledger: Arc<Ledger>,
    /// The replicated logs that the core has taken up, with the plan that each was last given.
    plans: Mutex<BTreeMap<LogId, Plan>>,
    /// It is not to lead: before the core is open, and before it stops.
    stands_back: AtomicBool,
    tasks: TaskTracker,
    stopping: CancellationToken,
}

impl Membership {
    /// The node's catalog must name it as the member `me`.
    pub(crate) fn start(node: &Arc<Shared>, me: BrokerId) -> Result<Arc<Self>, Refusal> {
        let (files, state, setup) = (node.files.clone(), node.files.current(), &node.setup);
        let settings = build!(Settings { heal_rate: setup.cloud.heal_rate });
        let host = Host::new(me, files.folder()?, settings);
        let mut config = Config::new(&state.cloud, me);
        config.link_timeout = setup.cloud.link_timeout;
        // A new replica is sent its topic's checkpoint as one message, with all that is retained.
        config.message_size = (config.message_size + StorageSettings::MOST_RETAINED as usize)
            .max(setup.limits.message_size + MESSAGE_OVERHEAD);
        let router = Router::start_behind(setup.gate(), config);

        let dialler = router.clone();
        let dial =
            move |to, is_urgent| dialler.dial(to, REPLICATION, if is_urgent { Class::Urgent } else { Class::Bulk });
        let replication = Replication::new(host, Box::new(dial));
        let roster = Roster { members: &state.members, present: &BTreeMap::new() };
        let replica = replication.start(catalog::LOG, roster.catalog_plan(catalog::generation(state.revision)));
        let status = replication.status(catalog::LOG).ok_or_else(stopping)?;
        let (ledger, scribe) = Ledger::new(me, files.clone(), replica, status);

        let this = Arc::new(Self {
            me,
            files,
            router,
            replication,
            ledger,
            plans: Mutex::default(),
            stands_back: AtomicBool::new(true),
            tasks: TaskTracker::new(),
            stopping: CancellationToken::new(),
        });
        let (replication, failing) = (this.replication.clone(), node.clone());
        this.serve(REPLICATION, move |from, line| replication.accept(from, line));
        this.spawn(async move { failing.end(Err(scribe.run().await)) });
        this.spawn(calls::answer(this.clone()));
        this.spawn(steering::run(this.clone(), node.clone()));
        this.spawn(warden::run(this.clone(), setup.cloud.replace_voter_after));
        this.spawn(upkeep::run(this.clone(), node.clone()));
        Ok(this)
    }

    /// From now on the other brokers' lines reach the core, and this one may lead.
    pub(crate) fn attach(&self, broker: Broker) {
        self.serve(CORE, move |from, line| broker.receive(from, line));
        self.stand_back(false);
    }

    pub(crate) fn stand_back(&self, stands_back: bool) {
        self.stands_back.store(stands_back, Ordering::SeqCst);
        self.steer_groups();
    }

    pub(crate) fn stands_back(&self) -> bool {
        self.stands_back.load(Ordering::SeqCst)
    }

    pub(crate) async fn stop(&self) {
        self.stopping.cancel();
        self.tasks.close();
        self.tasks.wait().await;
        self.replication.stop().await;
        self.router.stop().await;
    }

    /// Decides something about the members of `state`, as they can be reached at present.
    pub(crate) fn with_roster<T>(&self, state: &CatalogState, decide: impl FnOnce(&Roster<'_>) -> T) -> T {
        decide(&Roster { members: &state.members, present: &self.present() })
    }

    fn present(&self) -> BTreeMap<BrokerId, Presence> {
        let view = self.router.view().borrow().clone();
        let others = view.reachable.iter().map(|(&id, remote)| (id, remote.status.is_draining));
        let presence = |(id, is_draining)| (id, if is_draining { Presence::Draining } else { Presence::Up });
        others.chain([(self.me, self.stands_back())]).map(presence).collect()
    }

    /// What a log's group is, if it has been taken up.
    pub(crate) fn group(&self, log: LogId) -> Option<Status> {
        self.replication.status(log).map(|status| status.borrow().clone())
    }

    /// The leader of a log's group, if it can be reached.
    pub(crate) fn leader(&self, log: LogId) -> Option<BrokerId> {
        let leader = self.replication.status(log)?.borrow().leader?;
        self.reaches(leader).then_some(leader)
    }

    /// The broker that orders a log's messages, replicated or not, if it can be reached.
    pub(crate) fn leader_of(&self, Placed { log, placement, .. }: Placed<'_>) -> Option<BrokerId> {
        let owner = || placement.brokers.first().copied().filter(|&owner| self.reaches(owner));
        if placement.is_replicated { self.leader(log) } else { owner() }
    }

    pub(crate) fn reaches(&self, broker: BrokerId) -> bool {
        broker == self.me || self.router.view().borrow().reachable.contains_key(&broker)
    }

    /// Whether this broker leads a group that has another to take over.
    pub(crate) fn could_hand_over(&self) -> bool {
        let present = self.present();
        let has_heir = |group: Status| group.voters.iter().any(|id| present.get(id) == Some(&Presence::Up));
        let logs: Vec<_> = self.plans.lock().keys().copied().chain([catalog::LOG]).collect();
        logs.into_iter().filter_map(|log| self.group(log)).any(|it| it.leader == Some(self.me) && has_heir(it))
    }

    fn serve(&self, service: Service, accept: impl Fn(BrokerId, Line) + Send + 'static) {
        let mut lines = self.router.listen(service);
        self.spawn(async move {
            while let Some((from, line)) = lines.recv().await {
                accept(from, line);
            }
        });
    }

    fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.tasks.spawn(self.stopping.clone().run_until_cancelled_owned(task));
    }
}

/// Waits until something holds, and says whether it did in the time allowed.
pub(crate) async fn until(allowed: Duration, mut holds: impl FnMut() -> bool) -> bool {
    let looking = async {
        while !holds() {
            tokio::time::sleep(LOOK_EVERY).await;
        }
    };
    tokio::time::timeout(allowed, looking).await.is_ok()
}
