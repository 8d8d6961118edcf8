//! One way to the receiver: what is on it, and how much more it may carry.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

/// Half of what a broker lets wait for one connection.
const MOST_WINDOW: usize = 4 << 20;
const LEAST_WINDOW: usize = 32 << 10;
/// A round trip that is this much longer than the shortest shows that packets queue. The path is then full, and more
/// of them would only be missed by a faster one.
const QUEUEING: Duration = Duration::from_millis(100);
/// Until one has been measured.
const FIRST_ROUND_TRIP: Duration = Duration::from_millis(250);
const PROBE_EVERY: Duration = Duration::from_millis(250);

/// A piece on its way.
#[derive(Clone, Copy)]
pub(super) struct Flight {
    pub(super) number: u64,
    pub(super) sequence: u64,
    pub(super) length: usize,
    pub(super) sent_at: Instant,
}

pub(super) struct Path {
    flights: VecDeque<Flight>,
    carrying: usize,
    window: usize,
    least_window: usize,
    round_trip: Option<Duration>,
    shortest_round_trip: Duration,
    probed_at: Option<Instant>,
}

impl Path {
    pub(super) fn new(fragment_size: usize) -> Self {
        let least_window = LEAST_WINDOW.max(2 * fragment_size);
        Self {
            flights: VecDeque::new(),
            carrying: 0,
            window: least_window,
            least_window,
            round_trip: None,
            shortest_round_trip: Duration::MAX,
            probed_at: None,
        }
    }

    /// One that has died fills up, and so takes no more until a probe comes through.
    pub(super) fn has_room(&self) -> bool {
        self.carrying < self.window
    }

    pub(super) fn round_trip(&self) -> Duration {
        self.round_trip.unwrap_or(FIRST_ROUND_TRIP)
    }

    /// Whether it is time for one, which is then taken as sent.
    pub(super) fn poll_probe(&mut self, now: Instant) -> bool {
        let is_due = self.probed_at.is_none_or(|at| at + PROBE_EVERY <= now);
        if is_due {
            self.probed_at = Some(now);
        }
        is_due
    }

    pub(super) fn send(&mut self, flight: Flight) {
        self.carrying += flight.length;
        self.flights.push_back(flight);
    }

    /// A path keeps the order, so what was sent up to the packet `seen` has arrived or never will. Returns the latter.
    pub(super) fn handle_seen(&mut self, seen: u64, has_arrived: impl Fn(u64) -> bool, now: Instant) -> Vec<Flight> {
        let (before, mut lost, mut round_trip) = (self.carrying, Vec::new(), None);
        while let Some(flight) = self.flights.pop_front_if(|flight| flight.number <= seen) {
            self.carrying -= flight.length;
            round_trip = (flight.number == seen).then(|| now.saturating_duration_since(flight.sent_at));
            lost.extend((!has_arrived(flight.sequence)).then_some(flight));
        }
        if let Some(sample) = round_trip {
            self.shortest_round_trip = self.shortest_round_trip.min(sample);
            self.round_trip = Some(self.round_trip.map_or(sample, |usual| (usual * 3 + sample) / 4));
        }
        let landed = before - self.carrying;
        let window = match round_trip {
            _ if !lost.is_empty() => self.window / 2,
            Some(sample) if sample > self.shortest_round_trip + QUEUEING => self.window.saturating_sub(landed / 2),
            Some(_) => self.window + landed,
            None => self.window,
        };
        self.window = window.clamp(self.least_window, MOST_WINDOW);
        lost
    }
}
