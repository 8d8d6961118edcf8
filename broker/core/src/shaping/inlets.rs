//! Takes the events of a client's shaped subscriptions out of the way to its connection.

use hashbrown::HashMap;
use tidings_services::Services;
use tidings_wire::Refusal;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use super::Allowance;
use super::gauge::Charge;
use crate::event::Pick;
use crate::{Delivery, Event};

/// By the subscriptions' keys. A shaper ends when its inlet is dropped.
#[derive(Default)]
pub(crate) struct Inlets(HashMap<u64, Inlet>);

struct Inlet {
    /// Bounded by the subscription's credit.
    events: UnboundedSender<Event>,
    memory: Charge,
}

impl Inlets {
    /// Fails if there is no memory for the services.
    pub(crate) fn open(
        &mut self,
        key: u64,
        services: &Services,
        allowance: &Allowance,
    ) -> Result<UnboundedReceiver<Event>, Refusal> {
        let memory = allowance.reserve(services, self.0.values().map(|inlet| inlet.memory.amount).sum())?;
        let (events, diverted) = unbounded_channel();
        self.0.insert(key, Inlet { events, memory });
        Ok(diverted)
    }

    /// Says whether that leaves none.
    pub(crate) fn close(&mut self, key: u64) -> bool {
        self.0.remove(&key);
        self.0.is_empty()
    }

    /// Returns what of the event is for other subscriptions, or for none.
    pub(crate) fn divert(&self, event: Event) -> Option<Event> {
        match event {
            Event::Delivery(mut delivery) => {
                let mut shares = HashMap::<u64, Vec<Pick>>::new();
                for pick in delivery.picks.extract_if(.., |pick| self.0.contains_key(&pick.key)) {
                    shares.entry(pick.key).or_default().push(pick);
                }
                for (key, picks) in shares {
                    self.send(key, Event::Delivery(Delivery { records: delivery.records.clone(), picks, ..delivery }));
                }
                (!delivery.picks.is_empty()).then_some(Event::Delivery(delivery))
            }
            Event::Progress { key, .. } | Event::Notice(key, _) if self.0.contains_key(&key) => {
                self.send(key, event);
                None
            }
            other => Some(other),
        }
    }

    fn send(&self, key: u64, event: Event) {
        // A shaper that has stopped has said why.
        let _ = self.0[&key].events.send(event);
    }
}
