//! Events that wait, in the order of their times.

use std::collections::BTreeMap;

use tidings_wire::Timestamp;

use crate::Event;

/// An event's time, and then its number of arrival, so that equal times keep their order.
pub(crate) type Rank = (Timestamp, u64);

#[derive(Default)]
pub(crate) struct Held {
    events: BTreeMap<Rank, Event>,
    arrivals: u64,
    bytes: usize,
}

impl Held {
    pub(crate) fn insert(&mut self, time: Timestamp, mut event: Event) -> Rank {
        event.detach();
        self.arrivals += 1;
        self.bytes += event.size();
        self.events.insert((time, self.arrivals), event);
        (time, self.arrivals)
    }

    pub(crate) fn earliest(&self) -> Option<(Rank, &Event)> {
        self.events.first_key_value().map(|(rank, event)| (*rank, event))
    }

    pub(crate) fn pop(&mut self) -> Option<(Rank, Event)> {
        self.events.pop_first().inspect(|(_, event)| self.bytes -= event.size())
    }

    pub(crate) fn len(&self) -> usize {
        self.events.len()
    }

    /// What holding them costs.
    pub(crate) fn bytes(&self) -> usize {
        self.bytes
    }
}
