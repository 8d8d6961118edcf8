//! One broker's time with one duty: it is run, run again when it fails or changes, and stopped when the lease lapses.

use std::sync::Arc;
use std::time::Duration;

use tidings_wire::admin::DutyState;
use tidings_wire::{Code, Refusal};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::lease::Lease;
use super::office::Progress;
use super::{Duty, Runner};
use crate::Broker;
use crate::catalog::{DutyDefinition, Post};

const TIME_TO_FINISH: Duration = Duration::from_secs(3);
const FIRST_PAUSE: Duration = Duration::from_millis(250);
/// A run that lasts this long has the pauses begin anew.
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

pub(super) struct Term {
    broker: Broker,
    key: Arc<str>,
    id: u64,
    post: Post,
    runner: Arc<dyn Runner>,
    lease: Arc<Lease>,
    is_leaving: watch::Receiver<bool>,
    progress: Arc<Progress>,
}

/// Why a run is to end.
enum Cause {
    /// It was changed or deleted, or this broker is leaving.
    Outdated,
    /// Another broker has it, or may have.
    Lost,
}

impl Term {
    pub(super) fn new(
        broker: &Broker,
        key: &str,
        duty: &DutyDefinition,
        runner: Arc<dyn Runner>,
        lease: Arc<Lease>,
        is_leaving: watch::Receiver<bool>,
    ) -> Self {
        let (id, post, progress) = (duty.id, duty.post, broker.0.duties.enter(duty.id));
        Self { broker: broker.clone(), key: key.into(), id, post, runner, lease, is_leaving, progress }
    }

    pub(super) async fn serve(self, start: Instant) {
        let (mut pause, mut complaint) = (FIRST_PAUSE, None);
        while let Some(definition) = self.definition() {
            let revision = definition.revision;
            let ready = async {
                sleep_until(start).await;
                // Its durable is there once the directory has caught up.
                let mut followed = self.broker.0.resources.peers.revision.subscribe();
                let _ = followed.wait_for(|&followed| followed >= revision).await;
                self.lease.in_force().await;
            };
            tokio::select! {
                () = ready => {}
                _ = self.superseded(revision) => continue,
            }
            let began = Instant::now();
            let Err(refusal) = self.run(definition).await else {
                self.progress.set(DutyState::Waiting, None);
                (pause, complaint) = (FIRST_PAUSE, None);
                continue;
            };
            if began.elapsed() >= LONGEST_PAUSE {
                (pause, complaint) = (FIRST_PAUSE, None);
            }
            if complaint.as_ref() != Some(&refusal) {
                tracing::warn!(duty = ?self.key, reason = ?refusal.message, "failed, and will be begun again");
            }
            self.progress.set(DutyState::Failed, Some(refusal.message.clone()));
            complaint = Some(refusal);
            let _ = timeout(pause, self.superseded(revision)).await;
            pause = (pause * 2).min(LONGEST_PAUSE);
        }
    }

    /// It is an error only if the runner ends by itself.
    async fn run(&self, definition: Arc<DutyDefinition>) -> Result<(), Refusal> {
        let (ending, is_ending) = watch::channel(false);
        let (broker, key, revision) = (self.broker.clone(), self.key.clone(), definition.revision);
        let ended = async {
            if let Cause::Outdated = self.superseded(revision).await {
                ending.send_replace(true);
                sleep(TIME_TO_FINISH).await;
            }
        };
        let running = async {
            tracing::debug!(duty = ?self.key, "running");
            self.progress.set(DutyState::Running, None);
            self.runner.run(Duty { broker, key, definition, progress: self.progress.clone(), is_ending }).await
        };
        // In this order, so that a process that was paused does no more work before it notices.
        tokio::select! {
            biased;
            () = self.lease.lapse(&self.broker.0) => {
                tracing::warn!(duty = ?self.key, "stopped, since this broker is cut off from the catalog's majority");
                Ok(())
            }
            () = ended => Ok(()),
            outcome = running => match *ending.borrow() {
                true => Ok(()),
                false => outcome.and(Err(Refusal::new(Code::Unavailable, "it has ended by itself"))),
            },
        }
    }

    fn declared(&self) -> Option<Arc<DutyDefinition>> {
        self.broker.0.catalog().ok()?.duties.declared.get(&*self.key).filter(|duty| duty.id == self.id).cloned()
    }

    /// `None` once the term is over.
    fn definition(&self) -> Option<Arc<DutyDefinition>> {
        self.declared().filter(|duty| duty.post == self.post && !*self.is_leaving.borrow())
    }

    /// Waits until that revision of the duty is no longer this broker's to run.
    async fn superseded(&self, revision: u64) -> Cause {
        let Ok(mut revisions) = self.broker.0.resources.peers.cloud().map(|cloud| cloud.revisions()) else {
            return Cause::Lost;
        };
        let mut is_leaving = self.is_leaving.clone();
        loop {
            match self.declared() {
                Some(duty) if duty.post != self.post => return Cause::Lost,
                Some(duty) if duty.revision == revision && !*is_leaving.borrow_and_update() => {}
                _ => return Cause::Outdated,
            }
            tokio::select! {
                Ok(()) = revisions.changed() => {}
                Ok(()) = is_leaving.changed() => {}
                else => return Cause::Lost,
            }
        }
    }
}

impl Drop for Term {
    fn drop(&mut self) {
        self.broker.0.duties.leave(self.id, &self.progress);
    }
}
