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
/// The unexcused loss that even a small window puts down to bad luck.
const LEAST_BAD_LUCK: usize = 3 * SAFE_SIZE;
/// So many calm rounds pass before the window grows by more than a datagram in each.
const CAUTIOUS_ROUNDS: usize = 8;
/// So many round trips have to be slow to show a queue before their round is over.
const ENOUGH_SAMPLES: u32 = 8;
/// The quickest round trip is remembered for one or two of these, since the path may become longer.
const BASE_PERIOD: Duration = Duration::from_secs(5);

/// A congestion window.
#[derive(Debug)]
pub(crate) struct Congestion {
    window: usize,
    /// Below this the window doubles in each round.
    threshold: usize,
    /// Rounds since the last sign of a queue. The more there have been, the faster the window grows.
    calm_rounds: usize,
    /// Lost bytes that are not excused yet.
    strain: usize,
    backed_off_at: Option<Instant>,
    /// The quickest round trips of this period and the last, which stand for the empty path's.
    base: [Duration; 2],
    period_began: Option<Instant>,
    round: Round,
    last_round: Round,
}

/// Lasts until something that was sent in it has arrived.
#[derive(Clone, Copy, Debug, Default)]
struct Round {
    began: Option<Instant>,
    quickest: Option<Duration>,
    samples: u32,
    most_in_flight: usize,
}

impl Default for Congestion {
    fn default() -> Self {
        Self {
            window: FIRST_WINDOW,
            threshold: LARGEST_WINDOW,
            calm_rounds: 0,
            strain: 0,
            backed_off_at: None,
            base: [Duration::MAX; 2],
            period_began: None,
            round: Round::default(),
            last_round: Round::default(),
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
        self.base[0] = self.base[0].min(sample);
        self.round.samples = self.round.samples.saturating_add(1);
        self.round.quickest = Some(self.round.quickest.map_or(sample, |quickest| quickest.min(sample)));
    }

    /// `bytes` have arrived, of `in_flight` that were on their way. The newest of them left at `sent_at`.
    pub(crate) fn handle_arrived(&mut self, now: Instant, bytes: usize, sent_at: Instant, in_flight: usize) {
        self.strain = self.strain.saturating_sub(bytes / EXCUSED_ONE_IN);
        self.round.most_in_flight = self.round.most_in_flight.max(in_flight);
        // A window that is not used has not been put to the test.
        let is_used = 2 * self.round.most_in_flight.max(self.last_round.most_in_flight) >= self.window;
        if self.has_queue() {
            self.calm_rounds = 0;
            if is_used {
                self.threshold = self.threshold.min(self.window);
            }
        }
        if is_used && !self.is_answered(sent_at) && self.strain <= self.bad_luck() / 4 {
            self.grow(bytes);
        }
        if self.round.began.is_none_or(|began| sent_at >= began) {
            self.last_round = std::mem::replace(&mut self.round, Round { began: Some(now), ..Round::default() });
            self.calm_rounds = self.calm_rounds.saturating_add(is_used.into());
            if now - *self.period_began.get_or_insert(now) >= BASE_PERIOD {
                (self.base, self.period_began) = ([Duration::MAX, self.base[0]], Some(now));
            }
        }
    }

    fn grow(&mut self, arrived: usize) {
        let haste = self.calm_rounds.saturating_sub(CAUTIOUS_ROUNDS).saturating_mul(SAFE_SIZE / 2);
        let each_round = SAFE_SIZE + haste.min(self.window / 8);
        let share = (each_round as u64 * arrived as u64).div_ceil(self.window as u64) as usize;
        self.window = LARGEST_WINDOW.min(self.window + if self.window < self.threshold { arrived } else { share });
    }

    /// `bytes` that left at `sent_at` are lost.
    pub(crate) fn handle_lost(&mut self, now: Instant, bytes: usize, sent_at: Instant) {
        if self.is_answered(sent_at) {
            return;
        }
        self.strain += bytes;
        if self.has_queue() || self.strain > self.bad_luck() {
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

    /// The unexcused loss that the window survives. Well before that, it stops growing.
    fn bad_luck(&self) -> usize {
        LEAST_BAD_LUCK.max(self.window / 16)
    }

    /// Whether the window has shrunk since then, so that what was sent then says nothing of the present one.
    fn is_answered(&self, sent_at: Instant) -> bool {
        self.backed_off_at.is_some_and(|at| sent_at < at)
    }

    /// Whether even the quickest of the latest datagrams had to wait.
    fn has_queue(&self) -> bool {
        let round = if self.round.samples >= ENOUGH_SAMPLES { self.round } else { self.last_round };
        let base = self.base[0].min(self.base[1]);
        round.quickest.is_some_and(|quickest| quickest.saturating_sub(base) > base / 8 + JITTER)
    }
}
