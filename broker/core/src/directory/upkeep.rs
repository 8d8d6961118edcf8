//! Deletes the durables that nobody has used for too long, and keeps count of that time across restarts.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::FutureExt;
use tidings_wire::Refusal;
use tidings_wire::units::show_duration;
use tokio::sync::Notify;

use super::{Directory, Keeper};
use crate::archive::feeder;
use crate::catalog::{Change, DurableDefinition};
use crate::durable::Durable;
use crate::remote::Call;
use crate::topic::Topic;

const SHORTEST_ROUND_MS: u64 = 100;
const LONGEST_ROUND_MS: u64 = 60_000;

/// A durable outlives its time by at most this part of it.
const ROUNDS_PER_LIFE: u64 = 10;

/// Its idle time is saved when the catalog is wrong by this part of its life, and by a whole round.
const SAVES_PER_LIFE: u64 = 100;

pub(super) struct Upkeep {
    round_ms: AtomicU64,
    changed: Arc<Notify>,
}

impl Upkeep {
    pub(super) fn new() -> Self {
        Self { round_ms: AtomicU64::new(LONGEST_ROUND_MS), changed: Arc::default() }
    }

    /// Rounds come often enough for this durable from now on.
    pub(super) fn reckon_with(&self, durable: &Durable) {
        let life = durable.settings().expires_ms;
        let round = (life / ROUNDS_PER_LIFE).max(SHORTEST_ROUND_MS);
        if life > 0 && self.round_ms.fetch_min(round, Relaxed) > round {
            self.changed.notify_one();
        }
    }

    /// Ends the task once the broker has stopped.
    pub(super) fn interrupt(&self) {
        self.changed.notify_one();
    }
}

pub(super) async fn run(this: Weak<Directory>) {
    while let Some(directory) = Directory::running(&this) {
        if directory.resources.peers.cloud().is_ok_and(|cloud| cloud.is_warden())
            && let Err(refusal) = directory.tend().await
        {
            tracing::debug!(%refusal, "idle durables are left for the next round");
        }
        let (round, changed) = (directory.upkeep.round_ms.load(Relaxed), directory.upkeep.changed.clone());
        drop(directory);
        let _ = tokio::time::timeout(Duration::from_millis(round), changed.notified()).await;
    }
}

impl Directory {
    async fn tend(self: &Arc<Self>) -> Result<(), Refusal> {
        let is_fed = |topic: &Arc<Topic>| self.durable(&feeder::durable_name(&topic.name)).is_ok();
        if self.resources.peers.exist()
            && self.topics().iter().any(|topic| topic.rules().archive.is_some() != is_fed(topic))
        {
            self.change("", |directory, keeper, _| Box::pin(directory.tend_feeds(keeper).map(Ok))).await?;
        }
        let mut due: Vec<_> = self.durables("", usize::MAX).into_iter().map(|it| (idle_here(&it), it)).collect();
        due.retain(|(idle_ms, durable)| is_due(durable, *idle_ms));
        if self.resources.peers.exist() && !due.is_empty() {
            // A durable is idle only as long as it has been on every broker, so all must answer.
            let members = self.resources.peers.cloud()?.current().members.len();
            let answers = self
                .resources
                .peers
                .call_all::<Vec<u64>>(&Call::Idle(due.iter().map(|(_, it)| it.name.to_string()).collect()))
                .await;
            for (_, times) in &answers {
                due.iter_mut().zip(times).for_each(|((idle_ms, _), there)| *idle_ms = *there.min(idle_ms));
            }
            due.retain(|(idle_ms, durable)| answers.len() + 1 >= members && is_due(durable, *idle_ms));
        }
        if due.is_empty() {
            Ok(())
        } else {
            self.change("", |directory, keeper, _| Box::pin(directory.tend_durables(keeper, due))).await
        }
    }

    /// In milliseconds, and 0 for one that it does not have.
    pub(crate) fn idle_times(&self, names: &[String]) -> Vec<u64> {
        names.iter().map(|name| self.durable(name).map_or(0, |durable| idle_here(&durable))).collect()
    }

    async fn tend_durables(&self, keeper: &Keeper, due: Vec<(u64, Arc<Durable>)>) -> Result<(), Refusal> {
        let mut outdated = Vec::new();
        for (idle_ms, asked) in due {
            let Some(durable) = self.durable(&asked.name).ok().filter(|it| it.id() == asked.id()) else { continue };
            let (name, life, idle_ms) =
                (durable.name.to_string(), durable.settings().expires_ms, idle_ms.min(idle_here(&durable)));
            if life > 0 && idle_ms >= life {
                let topics = self.covered_by(&durable);
                let lag: u64 =
                    topics.iter().filter_map(|topic| topic.desk.tally(topic, durable.id())).map(|it| it.lag).sum();
                let unused = show_duration(Duration::from_millis(life));
                self.commit(keeper, Change::DeleteDurable(name)).await?;
                tracing::warn!(durable = ?durable.name, lag, "a durable has expired: it had no consumer for {unused}");
            } else {
                outdated.push((name, DurableDefinition { idle_ms, ..(*durable.definition).clone() }));
            }
        }
        if outdated.is_empty() { Ok(()) } else { self.commit(keeper, Change::UpdateDurables(outdated)).await }
    }
}

fn idle_here(durable: &Durable) -> u64 {
    durable.life.attendance.lock().idle().as_millis() as u64
}

/// Whether it is to expire, or to have its idle time saved.
fn is_due(durable: &Durable, idle_ms: u64) -> bool {
    let (life, saved) = (durable.settings().expires_ms, durable.definition.idle_ms);
    let is_outdated = idle_ms.abs_diff(saved) > (life / SAVES_PER_LIFE).max(LONGEST_ROUND_MS)
        || (idle_ms < saved && saved > life / 2);
    life > 0 && (idle_ms >= life || is_outdated)
}
