//! The task that keeps the machine, the router and the clock in step, from joining to leaving.

use std::collections::BTreeSet;
use std::future::poll_fn;
use std::sync::Arc;
use std::time::Duration;

use tidings_routing::{Router, Routes};
use tidings_transport::Door;
use tidings_transport::stream::ticks;
use tokio::sync::watch;
use tokio::task::JoinSet;

use super::Shared;
use super::lines::Lines;
use super::search::{Search, Verdict};
use crate::MemberId;
use crate::machine::{Machine, Phase};

const TICK: Duration = Duration::from_millis(50);
/// Patiences for which a member that leaves waits for confirmations.
const LONGEST_LEAVE: u32 = 10;

pub(super) struct Task {
    shared: Arc<Shared>,
    router: Router,
    routes: watch::Receiver<Arc<Routes>>,
    lines: Lines,
    search: Search,
    patience: Duration,
    /// When the present step of leaving is given up.
    deadline: Option<Duration>,
}

impl Task {
    pub(super) fn new(shared: Arc<Shared>, router: Router, search: Search, patience: Duration) -> Self {
        Self {
            shared,
            routes: router.routes(),
            lines: Lines::new(router.clone()),
            router,
            search,
            patience,
            deadline: None,
        }
    }

    pub(super) async fn run(mut self, mut helpers: JoinSet<()>, doors: Vec<Door>) {
        let (shared, mut clock) = (self.shared.clone(), ticks(TICK.min(self.patience / 10)));
        self.tick();
        while !self.has_left() {
            tokio::select! {
                biased;
                _ = clock.tick() => self.tick(),
                Ok(()) = self.routes.changed() => self.tick(),
                () = poll_fn(|cx| self.lines.poll(cx, &shared)) => {}
                () = shared.for_lines.notified() => continue,
            }
            shared.announce();
        }
        helpers.shutdown().await;
        self.router.stop().await;
        for door in doors {
            door.finish().await;
        }
    }

    fn tick(&mut self) {
        let reachable: BTreeSet<_> = self.routes.borrow_and_update().keys().map(|id| MemberId(id.0)).collect();
        let (now, mut machine) = (self.shared.now(), self.shared.machine.lock());
        machine.set_reachable(now, &reachable);
        if machine.phase() == Phase::Joining {
            match self.search.verdict(now, &reachable) {
                Verdict::Wait => {}
                Verdict::Found => machine.allow_founding(),
                Verdict::GiveUp => machine.begin_leaving(),
            }
        }
        machine.tick(now);
        self.lines.tend(&mut machine, &reachable);
        self.router.set_directory(self.search.directory(now, &machine, &reachable));
        self.shared.for_multicast.notify_one();
    }

    /// Takes the next step of leaving, if one is due.
    fn has_left(&mut self) -> bool {
        let (now, mut machine) = (self.shared.now(), self.shared.machine.lock());
        match machine.phase() {
            Phase::Joining | Phase::Joined => false,
            Phase::Leaving => {
                let deadline = *self.deadline.get_or_insert(now + LONGEST_LEAVE * self.patience);
                if now >= deadline || machine.unconfirmed().next().is_none() {
                    machine.finish_leaving();
                    self.deadline = Some(now + self.patience);
                }
                false
            }
            Phase::Left => self.deadline <= Some(now) || self.lines.open().all(|id| machine.has_told(id)),
            Phase::ShutOut => {
                tracing::warn!("the domain is full, and this member is shut out");
                true
            }
        }
    }
}

impl Drop for Task {
    /// Also when the runtime ends, so that nobody on another waits for ever.
    fn drop(&mut self) {
        self.shared.change(Machine::finish_leaving);
        self.shared.ended.cancel();
        self.shared.for_application.notify_waiters();
    }
}
