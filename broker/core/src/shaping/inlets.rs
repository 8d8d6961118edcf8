//! Takes the events of a client's shaped subscriptions out of the way to its connection.

use std::sync::Arc;

use hashbrown::HashMap;
use tidings_wire::Refusal;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use super::gauge::{Charge, Gauge};
use super::{Account, Allowance, Shaping};
use crate::event::Pick;
use crate::{Delivery, Event};

#[derive(Default)]
pub(crate) struct Inlets {
    /// By the subscriptions' keys. A shaper ends when its inlet is dropped.
    open: HashMap<u64, Inlet>,
    budget: Option<Arc<Gauge>>,
}

struct Inlet {
    /// Bounded by the subscription's credit.
    events: UnboundedSender<Event>,
    _reserved: [Charge; 2],
}

impl Inlets {
    /// Sets aside what the services may come to hold, so that no subscription ever waits for another's memory.
    pub(crate) fn open(
        &mut self,
        key: u64,
        shaping: &Shaping,
        allowance: &Allowance,
    ) -> Result<(UnboundedReceiver<Event>, Account), Refusal> {
        let budget = self.budget.get_or_insert_with(|| Gauge::new(allowance.settings.connection_budget));
        let account = Account::new(budget.clone(), allowance.budget.clone());
        let (events, diverted) = unbounded_channel();
        self.open.insert(key, Inlet { events, _reserved: account.draw(shaping.needs(allowance.settings.memory))? });
        Ok((diverted, account))
    }

    /// Says whether that leaves none.
    pub(crate) fn close(&mut self, key: u64) -> bool {
        self.open.remove(&key);
        self.open.is_empty()
    }

    /// Returns what of the event is for other subscriptions, or for none.
    pub(crate) fn divert(&self, event: Event) -> Option<Event> {
        match event {
            Event::Delivery(mut delivery) => {
                let mut shares = HashMap::<u64, Vec<Pick>>::new();
                for pick in delivery.picks.extract_if(.., |pick| self.open.contains_key(&pick.key)) {
                    shares.entry(pick.key).or_default().push(pick);
                }
                for (key, picks) in shares {
                    self.send(key, Event::Delivery(Delivery { records: delivery.records.clone(), picks, ..delivery }));
                }
                (!delivery.picks.is_empty()).then_some(Event::Delivery(delivery))
            }
            Event::Progress { key, .. } | Event::Notice(key, _) if self.open.contains_key(&key) => {
                self.send(key, event);
                None
            }
            other => Some(other),
        }
    }

    fn send(&self, key: u64, event: Event) {
        // A shaper that has stopped has said why.
        let _ = self.open[&key].events.send(event);
    }
}
