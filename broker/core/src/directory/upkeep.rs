//! Deletes the durables that nobody has used for too long, and keeps count of that time across restarts.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::time::Duration;

use tidings_wire::Refusal;
use tidings_wire::units::show_duration;
use tokio::sync::Notify;

use super::{Directory, Keeper};
use crate::catalog::DurableDefinition;
use crate::durable::Durable;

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
    while let Some(directory) = this.upgrade().filter(|directory| !directory.registry.read().is_stopping) {
        if let Err(refusal) =
            directory.change("", |directory, keeper, _| Box::pin(directory.tend_durables(keeper))).await
        {
            tracing::debug!(%refusal, "idle durables are left for the next round");
        }
        let (round, changed) = (directory.upkeep.round_ms.load(Relaxed), directory.upkeep.changed.clone());
        drop(directory);
        let _ = tokio::time::timeout(Duration::from_millis(round), changed.notified()).await;
    }
}

impl Directory {
    async fn tend_durables(&self, keeper: &Keeper) -> Result<(), Refusal> {
        let mut outdated = Vec::new();
        for durable in self.durables("", usize::MAX) {
            let (life, saved) = (durable.settings().expires_ms, durable.definition.idle_ms);
            let idle_ms = durable.life.attendance.lock().idle().as_millis() as u64;
            if life == 0 {
                continue;
            } else if idle_ms >= life {
                let topics = self.covered_by(&durable);
                let lag: u64 =
                    topics.iter().filter_map(|topic| topic.desk.tally(topic, durable.id())).map(|it| it.lag).sum();
                let unused = show_duration(Duration::from_millis(life));
                self.remove_durable(keeper, &durable.name).await?;
                tracing::warn!(durable = ?durable.name, lag, "a durable has expired: it had no consumer for {unused}");
            } else if idle_ms.abs_diff(saved) > (life / SAVES_PER_LIFE).max(LONGEST_ROUND_MS)
                || (idle_ms < saved && saved > life / 2)
            {
                outdated.push(durable.amended(DurableDefinition { idle_ms, ..(*durable.definition).clone() }));
            }
            tokio::task::consume_budget().await;
        }
        if outdated.is_empty() { Ok(()) } else { self.amend_durables(keeper, outdated).await }
    }
}
