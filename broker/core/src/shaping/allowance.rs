//! The memory and the threads that a broker has for services.

use std::sync::Arc;

use parking_lot::Mutex;
use tidings_services::Services;
use tidings_wire::units::show_size;
use tidings_wire::{Code, Refusal};
use tokio::runtime::{Builder, Handle, Runtime};

use super::gauge::{Charge, Gauge};
use crate::ServiceSettings;

/// What is set aside for the queues before, between and after a subscription's services.
const QUEUE_BYTES: usize = 1 << 20;

pub(crate) struct Allowance {
    pub(super) settings: ServiceSettings,
    reserved: Arc<Gauge>,
    most_threads: usize,
    /// It is never driven, and only lends its blocking threads, so that services cannot take those that the logs need.
    threads: Mutex<Option<Runtime>>,
}

impl Allowance {
    pub(crate) fn new(settings: &ServiceSettings, cores: usize) -> Self {
        let reserved = Gauge::new(settings.broker_budget);
        Self { settings: settings.clone(), reserved, most_threads: 2 * cores, threads: Mutex::default() }
    }

    /// Sets aside all that the services may come to hold, so that no subscription ever waits for another's memory.
    /// `connection` is what the client's other subscriptions have.
    pub(super) fn reserve(&self, services: &Services, connection: usize) -> Result<Charge, Refusal> {
        let ServiceSettings { memory, connection_budget, broker_budget } = self.settings;
        let bytes = memory.saturating_mul(services.holders()).saturating_add(QUEUE_BYTES);
        let refusal = |whose, budget: usize, setting| {
            let what = format_args!("with {} more, the memory for {whose} services", show_size(bytes as u64));
            Refusal::limit(what, show_size(budget as u64), setting)
        };
        if connection.saturating_add(bytes) > connection_budget {
            return Err(refusal("this connection's", connection_budget, "services.connection_budget"));
        }
        self.reserved.try_charge(bytes).ok_or_else(|| refusal("all clients'", broker_budget, "services.broker_budget"))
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
