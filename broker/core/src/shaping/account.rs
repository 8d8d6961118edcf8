//! What one subscription's services have of its connection's budget, and of the broker's.

use std::sync::{Arc, OnceLock};

use tidings_services::{Deposit, Meter};
use tidings_wire::Refusal;
use tidings_wire::units::show_size;

use super::gauge::{Charge, Gauge};

/// What is set aside for the queues around each service.
pub(super) const QUEUE_BYTES: usize = 1 << 20;

/// Those queues are bounded but for one event each, so a longer one than this is paid for by itself.
const FREE_EVENT_BYTES: usize = QUEUE_BYTES / 4;

pub(crate) struct Account {
    connection: Arc<Gauge>,
    broker: Arc<Gauge>,
    /// Why an event could not be paid for. The subscription must then end, before that event is taken for a bad one.
    pub(super) overdraft: OnceLock<Refusal>,
}

impl Account {
    pub(super) fn new(connection: Arc<Gauge>, broker: Arc<Gauge>) -> Self {
        Self { connection, broker, overdraft: OnceLock::new() }
    }

    pub(super) fn draw(&self, bytes: usize) -> Result<[Charge; 2], Refusal> {
        let draw = |budget: &Arc<Gauge>, whose, setting| {
            budget.try_charge(bytes).ok_or_else(|| {
                let what = format_args!("with {} more, the memory for {whose} services", show_size(bytes as u64));
                Refusal::limit(what, show_size(budget.limit as u64), setting)
            })
        };
        Ok([
            draw(&self.connection, "this connection's", "services.connection_budget")?,
            draw(&self.broker, "all clients'", "services.broker_budget")?,
        ])
    }

    pub(super) fn pay_for_event(&self, bytes: usize) -> Result<Option<[Charge; 2]>, &Refusal> {
        let charges = (bytes > FREE_EVENT_BYTES).then(|| self.draw(bytes)).transpose();
        charges.map_err(|refusal| self.overdraft.get_or_init(|| refusal))
    }
}

impl Meter for Account {
    fn cover(&self, bytes: usize) -> Result<Option<Deposit>, String> {
        let charges = self.pay_for_event(bytes).map_err(|refusal| refusal.message.clone())?;
        Ok(charges.map(|charges| Box::new(charges) as Deposit))
    }
}
