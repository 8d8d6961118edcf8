//! When a receiver asks for what it lacks.
//!
//! Often many lack the same. Each waits a random time, and says nothing if the repair that another has asked for comes
//! first. Long waits are far likelier than short ones, as in RFC 5401, so that few are early however many there are.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;
use std::time::{Duration, Instant};

use super::format::{LONGEST_ROUND_TRIP, MOST_REQUESTS};
use crate::datagram::Ranges;

/// The longest wait is so many round trips, and more in a large group. Its lower bound lets a late piece arrive.
const ROUND_TRIPS: u32 = 4;
const SHORTEST_SPREAD: Duration = Duration::from_millis(3);
const LONGEST_SPREAD: Duration = Duration::from_millis(60);
/// Bytes that one report asks for.
const MOST_ASKED: u64 = 256 << 10;

pub(super) struct Requests {
    /// Spans that had gaps, by when those are asked for.
    due: BinaryHeap<Reverse<(Instant, u64, u64)>>,
    /// Gaps that are found together wait together, and so share a report.
    last_draw: Option<(Instant, Duration)>,
    random: fastrand::Rng,
    round_trip: Duration,
    receivers: u16,
}

impl Requests {
    pub(super) fn new(random: fastrand::Rng) -> Self {
        Self { due: BinaryHeap::new(), last_draw: None, random, round_trip: Duration::ZERO, receivers: 1 }
    }

    /// Takes the sender's word on the group.
    pub(super) fn tune(&mut self, round_trip: Duration, receivers: u16) {
        (self.round_trip, self.receivers) = (round_trip.min(LONGEST_ROUND_TRIP), receivers.max(1));
    }

    pub(super) fn handle_gap(&mut self, now: Instant, gap: Range<u64>) {
        let at = now + self.back_off(now);
        self.due.push(Reverse((at, gap.start, gap.end)));
    }

    pub(super) fn clear(&mut self) {
        self.due.clear();
    }

    pub(super) fn poll_timeout(&self) -> Option<Instant> {
        self.due.peek().map(|&Reverse((at, ..))| at)
    }

    /// What to ask for now. It is asked for again unless it arrives.
    pub(super) fn poll_requests(&mut self, now: Instant, arrived: &Ranges) -> Vec<Range<u64>> {
        let (mut requests, mut room) = (Vec::new(), MOST_ASKED);
        let answer_time = self.round_trip + SHORTEST_SPREAD / 2;
        while self.poll_timeout().is_some_and(|at| at <= now) {
            let Some(Reverse((_, start, end))) = self.due.pop() else { break };
            for gap in arrived.gaps(start..end) {
                let cut = if requests.len() < MOST_REQUESTS { gap.end.min(gap.start + room) } else { gap.start };
                if cut > gap.start {
                    let again = now + answer_time + self.back_off(now);
                    self.due.push(Reverse((again, gap.start, cut)));
                    requests.push(gap.start..cut);
                    room -= cut - gap.start;
                }
                if cut < gap.end {
                    self.due.push(Reverse((now + answer_time, cut, end)));
                    break;
                }
            }
        }
        requests.sort_unstable_by_key(|request| request.start);
        requests
    }

    fn back_off(&mut self, now: Instant) -> Duration {
        if let Some((_, wait)) = self.last_draw.filter(|&(at, _)| at == now) {
            return wait;
        }
        let steepness = f64::from(self.receivers).ln() + 1.0;
        let share = (self.random.f64() * steepness.exp_m1()).ln_1p() / steepness;
        let spread = (self.round_trip * ROUND_TRIPS).max(SHORTEST_SPREAD).mul_f64((steepness / 3.0).max(1.0));
        let wait = spread.min(LONGEST_SPREAD).mul_f64(share);
        self.last_draw = Some((now, wait));
        wait
    }
}
