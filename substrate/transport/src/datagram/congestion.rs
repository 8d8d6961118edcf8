//! How much may be on its way.
//!
//! A full queue loses datagrams, but so does a bad cable or a radio, and sending less does not help those. So a loss
//! counts as congestion only with a second sign: the round trip shows a standing queue, or else losses are too many,
//! which is all that a short queue shows.

use std::time::{Duration, Instant};

use super::SAFE_SIZE;

const FIRST_WINDOW: usize = 32 * SAFE_SIZE;
const SMALLEST_WINDOW: usize = 4 * SAFE_SIZE;
const LARGEST_WINDOW: usize = 16 << 20;

/// Delay that busy hosts add without any queue in the network.
const JITTER: Duration = Duration::from_millis(1);
/// One lost byte is excused for so many that arrive.
const EXCUSED_ONE_IN: usize = 32;
/// Bounds on the unexcused loss that is put down to bad luck. A whole batch may be lost as one.
const LEAST_BAD_LUCK: usize = 8 * SAFE_SIZE;
const MOST_BAD_LUCK: usize = 192 << 10;

/// A congestion window.
#[derive(Debug)]
pub(crate) struct Congestion {
    window: usize,
    /// Below this the window doubles in each round.
    threshold: usize,
    /// Rounds since the last sign of a queue. The window grows by so many datagrams in each, and one more.
    calm_rounds: usize,
    /// Lost bytes that are not excused yet.
    strain: usize,
    backed_off_at: Option<Instant>,
    /// The round trip of the empty path.
    base: Duration,
    round: Round,
    last_round: Round,
}

/// Lasts until something that was sent in it has arrived.
#[derive(Clone, Copy, Debug)]
struct Round {
    began: Option<Instant>,
    quickest: Option<Duration>,
    most_in_flight: usize,
}

impl Default for Congestion {
    fn default() -> Self {
        let round = Round { began: None, quickest: None, most_in_flight: 0 };
        Self {
            window: FIRST_WINDOW,
            threshold: LARGEST_WINDOW,
            calm_rounds: 0,
            strain: 0,
            backed_off_at: None,
            base: Duration::MAX,
            round,
            last_round: round,
        }
    }
}

impl Congestion {
    /// The bytes that may be on their way.
    pub(crate) fn window(&self) -> usize {
        self.window
    }

    /// Bytes a second for the [`Pacer`](super::Pacer): a little more than the window allows, so that it can fill.
    pub(crate) fn rate(&self, round_trip: Duration) -> u64 {
        let quarters = if self.window < self.threshold { 8 } else { 5 };
        self.window as u64 * quarters * 250_000 / (round_trip.as_micros() as u64).max(1)
    }

    pub(crate) fn handle_round_trip(&mut self, sample: Duration) {
        self.base = self.base.min(sample);
        self.round.quickest = Some(self.round.quickest.map_or(sample, |quickest| quickest.min(sample)));
    }

    /// `bytes` have arrived, of `in_flight` that were on their way. The newest of them left at `sent_at`.
    pub(crate) fn handle_arrived(&mut self, now: Instant, bytes: usize, sent_at: Instant, in_flight: usize) {
        self.strain = self.strain.saturating_sub(bytes / EXCUSED_ONE_IN);
        self.round.most_in_flight = self.round.most_in_flight.max(in_flight);
        // A window that is not used has not been put to the test.
        let is_used = 2 * self.round.most_in_flight.max(self.last_round.most_in_flight) >= self.window;
        if is_used && !self.is_answered(sent_at) {
            let step = ((1 + self.calm_rounds) * SAFE_SIZE).min(SAFE_SIZE + self.window / 8);
            let growth = (step as u64 * bytes as u64).div_ceil(self.window as u64) as usize;
            self.window += if self.window < self.threshold { bytes } else { growth };
            self.window = self.window.min(LARGEST_WINDOW);
        }
        if self.round.began.is_none_or(|began| sent_at >= began) {
            self.last_round = self.round;
            self.round = Round { began: Some(now), quickest: None, most_in_flight: 0 };
            if self.has_queue() {
                self.calm_rounds = 0;
                if is_used {
                    self.threshold = self.threshold.min(self.window);
                }
            } else if is_used {
                self.calm_rounds = (self.calm_rounds + 1).min(LARGEST_WINDOW / SAFE_SIZE);
            }
        }
    }

    /// `bytes` that left at `sent_at` are lost.
    pub(crate) fn handle_lost(&mut self, now: Instant, bytes: usize, sent_at: Instant) {
        if self.is_answered(sent_at) {
            return;
        }
        self.strain += bytes;
        if self.has_queue() || self.strain > (self.window / 4).clamp(LEAST_BAD_LUCK, MOST_BAD_LUCK) {
            if self.window == SMALLEST_WINDOW {
                // So little makes no queue. The path itself has become longer.
                self.base = self.last_round.quickest.unwrap_or(self.base);
            }
            self.back_off(now, self.window / 10 * 7);
        }
    }

    /// Nothing has got through for several round trips, so that what was known of the path no longer holds.
    pub(crate) fn handle_outage(&mut self, now: Instant) {
        let threshold = self.window / 10 * 7;
        self.back_off(now, SMALLEST_WINDOW);
        self.threshold = threshold;
    }

    fn back_off(&mut self, now: Instant, window: usize) {
        self.window = window.max(SMALLEST_WINDOW);
        (self.threshold, self.calm_rounds, self.strain, self.backed_off_at) = (self.window, 0, 0, Some(now));
    }

    /// Whether the window has shrunk since then, so that what was sent then says nothing of the present one.
    fn is_answered(&self, sent_at: Instant) -> bool {
        self.backed_off_at.is_some_and(|at| sent_at < at)
    }

    /// Whether even the quickest datagram of a whole round had to wait.
    fn has_queue(&self) -> bool {
        self.last_round.quickest.is_some_and(|quickest| quickest.saturating_sub(self.base) > self.base / 8 + JITTER)
    }
}
