//! What this broker can run, and how that which it runs fares.

use std::sync::{Arc, OnceLock};

use hashbrown::HashMap;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tidings_wire::Refusal;
use tidings_wire::admin::DutyState;

use super::foreground::Foreground;
use super::{Kind, Runner, Runners};

type Reporter = Arc<dyn Fn() -> Value + Send + Sync>;

#[derive(Default)]
pub(crate) struct Office {
    pub(super) runners: OnceLock<Runners>,
    pub(super) foreground: Foreground,
    /// By the duties' ids.
    held: Mutex<HashMap<u64, Arc<Progress>>>,
}

#[derive(Default)]
pub(super) struct Progress {
    state: Mutex<(DutyState, Option<String>)>,
    reporter: Mutex<Option<Reporter>>,
}

/// What a duty's broker tells another of it.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Report {
    pub(super) state: DutyState,
    pub(super) error: Option<String>,
    pub(super) status: Value,
}

impl Office {
    pub(super) fn runner(&self, kind: Kind) -> Result<Arc<dyn Runner>, Refusal> {
        let found = self.runners.get().and_then(|runners| runners.by_kind.iter().find(|(it, _)| *it == kind));
        let lack = || Refusal::bad_request(format_args!("this broker was built without {}s", kind.noun()));
        found.map(|(_, runner)| runner.clone()).ok_or_else(lack)
    }

    pub(super) fn normalise(&self, destination: &str) -> Result<String, Refusal> {
        let normaliser = self.runners.get().and_then(|runners| runners.normaliser);
        normaliser.ok_or_else(|| Refusal::bad_request("this broker was built without webhooks"))?(destination)
    }

    pub(super) fn seeds(&self) -> &[String] {
        self.runners.get().map_or(&[], |runners| &runners.seeds)
    }

    pub(super) fn enter(&self, id: u64) -> Arc<Progress> {
        let progress = Arc::new(Progress::default());
        self.held.lock().insert(id, progress.clone());
        progress
    }

    /// Unless a later term has taken its place.
    pub(super) fn leave(&self, id: u64, progress: &Arc<Progress>) {
        // The reporter may hold the duty, which holds this.
        drop(progress.reporter.lock().take());
        let mut held = self.held.lock();
        if held.get(&id).is_some_and(|present| Arc::ptr_eq(present, progress)) {
            held.remove(&id);
        }
    }

    pub(crate) fn reports(&self, ids: &[u64]) -> Vec<Report> {
        let progress = |id| self.held.lock().get(id).cloned();
        ids.iter().map(|id| progress(id).map(|it| it.report()).unwrap_or_default()).collect()
    }
}

impl Progress {
    pub(super) fn set(&self, state: DutyState, error: Option<String>) {
        *self.state.lock() = (state, error);
    }

    pub(super) fn set_reporter(&self, reporter: Reporter) {
        *self.reporter.lock() = Some(reporter);
    }

    fn report(&self) -> Report {
        let (state, error) = self.state.lock().clone();
        let reporter = self.reporter.lock().clone();
        Report { state, error, status: reporter.map(|status| status()).unwrap_or_default() }
    }
}
