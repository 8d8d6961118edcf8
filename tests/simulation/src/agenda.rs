//! The simulated clock, and all that is yet to happen.

use std::cell::Cell;
use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::time::Duration;

use slab::Slab;
use tidings_wire::admin::BrokerId;

use crate::process::Input;

thread_local! {
    /// The time of this thread's run, for its log lines.
    pub(crate) static NOW: Cell<Duration> = const { Cell::new(Duration::ZERO) };
}

pub(crate) const fn ms(milliseconds: u64) -> Duration {
    Duration::from_millis(milliseconds)
}

/// A time between the two, to the microsecond.
pub(crate) fn between(random: &mut fastrand::Rng, least: Duration, most: Duration) -> Duration {
    Duration::from_micros(random.u64(least.as_micros() as u64..=most.as_micros() as u64))
}

pub(crate) enum Event {
    At(BrokerId, Input),
    /// The broker starts, unless it runs.
    Boot(BrokerId),
    /// The broker's pause is over.
    Resume(BrokerId),
    /// The broker's disk takes writes again.
    MendDisk(BrokerId),
    /// The broker has drained, and restarts.
    Drained(BrokerId),
    /// The broker hears of this revision of the catalog.
    Learn(BrokerId, usize),
    Producer(usize),
    Subscriber(usize),
    Operator,
}

#[derive(Default)]
pub(crate) struct Agenda {
    now: Duration,
    /// Each event's time, its number, so that those of one time keep their order, and its key.
    queue: BinaryHeap<Reverse<(Duration, u64, usize)>>,
    events: Slab<Event>,
    added: u64,
}

impl Agenda {
    pub(crate) fn now(&self) -> Duration {
        self.now
    }

    pub(crate) fn after(&mut self, delay: Duration, event: Event) {
        self.added += 1;
        self.queue.push(Reverse((self.now + delay, self.added, self.events.insert(event))));
    }

    /// Moves the clock on to the next event, or to `end` if none comes by then.
    pub(crate) fn next_by(&mut self, end: Duration) -> Option<Event> {
        let next = self.queue.peek_mut().filter(|next| next.0.0 <= end).map(|next| PeekMut::pop(next).0);
        self.now = next.map_or(end, |(time, ..)| time);
        NOW.set(self.now);
        next.map(|(.., key)| self.events.remove(key))
    }
}
