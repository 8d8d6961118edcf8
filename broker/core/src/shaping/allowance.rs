//! The memory and the threads that a broker has for services.

use std::sync::Arc;

use parking_lot::Mutex;
use tidings_wire::{Code, Refusal};
use tokio::runtime::{Builder, Handle, Runtime};

use super::gauge::Gauge;
use crate::ServiceSettings;

pub(crate) struct Allowance {
    pub(super) settings: ServiceSettings,
    pub(super) budget: Arc<Gauge>,
    most_threads: usize,
    /// It is never driven, and only lends its blocking threads, so that services cannot take those that the logs need.
    threads: Mutex<Option<Runtime>>,
}

impl Allowance {
    pub(crate) fn new(settings: &ServiceSettings, cores: usize) -> Self {
        let budget = Gauge::new(settings.broker_budget);
        Self { settings: settings.clone(), budget, most_threads: 2 * cores, threads: Mutex::default() }
    }

    /// A pipeline that is polled within this runs its slow services on the threads for them.
    pub(super) fn threads(&self) -> Result<Handle, Refusal> {
        let mut threads = self.threads.lock();
        let runtime = match &mut *threads {
            Some(runtime) => runtime,
            none => {
                let mut builder = Builder::new_current_thread();
                let built = builder.max_blocking_threads(self.most_threads).thread_name("tidings-service").build();
                none.insert(built.map_err(|cause| Refusal::new(Code::Unavailable, cause))?)
            }
        };
        Ok(runtime.handle().clone())
    }
}

impl Drop for Allowance {
    fn drop(&mut self) {
        self.threads.get_mut().take().into_iter().for_each(Runtime::shutdown_background);
    }
}
