//! Measures a link by its heartbeats, and decides when a change is real.

use std::collections::VecDeque;
use std::time::Duration;

use super::packet::{Heartbeat, micros};
use crate::Quality;

/// The round trip is the lower quartile of this many, which neither hiccups nor luck can move.
const SAMPLES: usize = 16;
/// Samples needed before a new link's quality is told.
const FIRST_SAMPLES: usize = 3;
/// A heartbeat this much later than twice the round trip waited for the transport to send something again.
const LATE: Duration = Duration::from_millis(100);
/// On a busy link, one this much later than the round trip waited in a queue.
const QUEUED: Duration = Duration::from_millis(10);
/// Bytes a second from which a link's own traffic may explain a delay.
const BUSY: u64 = 64 << 10;
/// Loss and load are averaged over about this many heartbeats.
const MEMORY: u32 = 64;
const WHOLE: u32 = 1 << 20;

/// What passing through a broker is worth, in microseconds, so that noise on a fast network changes no route.
const HOP: u64 = 3_000;
/// Heartbeats for which a cost must stay changed. This doubles with each change, and so damps what oscillates.
const SHORTEST_HOLD: u32 = 20;
const LONGEST_HOLD: u32 = 640;

/// What one end of a link adds to a route. Load alone stays below a real change, or traffic would chase itself.
pub(super) fn cost(quality: &Quality) -> u64 {
    let delay = HOP + micros(quality.round_trip).min(u32::MAX.into());
    delay * (1000 + 8 * u64::from(quality.loss_permille)) / 1000 * (400 + u64::from(quality.load)) / 400
}

#[derive(Debug, Default)]
pub(super) struct Gauge {
    samples: VecDeque<Duration>,
    round_trip: Duration,
    /// Shares of [`WHOLE`].
    loss: u32,
    load: u32,
    bandwidth: u64,
    /// The number and stamp of the latest heartbeat heard, and when it came.
    latest: Option<(u64, u64, Duration)>,
    beats: u64,
    beaten_at: Duration,
    received_since: u64,
    receiving: u64,
    /// Echoes of earlier stamps would measure a pause of this process.
    resumed_at: Duration,
    told: Option<Quality>,
    /// What was told has been checked against a full set of samples.
    is_confirmed: bool,
    changed_for: u32,
    steady_for: u32,
    hold: u32,
}

impl Gauge {
    pub(super) fn new(now: Duration) -> Self {
        Self { beaten_at: now, hold: SHORTEST_HOLD, ..Self::default() }
    }

    pub(super) fn round_trip(&self) -> Duration {
        self.round_trip
    }

    pub(super) fn quality(&self) -> Quality {
        Quality {
            round_trip: self.round_trip,
            loss_permille: (self.loss * 1000 / WHOLE) as u16,
            bandwidth: self.bandwidth,
            load: (self.load * 100 / WHOLE) as u8,
        }
    }

    /// The quality at the last real change.
    pub(super) fn told(&self) -> Quality {
        self.told.unwrap_or_default()
    }

    pub(super) fn count_received(&mut self, bytes: usize) {
        self.received_since += bytes as u64;
    }

    pub(super) fn resume(&mut self, now: Duration) {
        self.resumed_at = now;
    }

    pub(super) fn beat(&mut self, now: Duration, hears: bool) -> Heartbeat {
        let elapsed = now.saturating_sub(std::mem::replace(&mut self.beaten_at, now));
        let received = std::mem::take(&mut self.received_since);
        // The time before the first heartbeat may be too short to give a rate.
        if self.beats > 0 {
            self.receiving = received.saturating_mul(1_000_000) / micros(elapsed).max(1);
            self.bandwidth = self.bandwidth.max(self.receiving);
        }
        self.beats += 1;
        let echo = self.latest.map_or(0, |(_, stamp, at)| stamp.saturating_add(micros(now.saturating_sub(at))));
        Heartbeat { number: self.beats, stamp: micros(now), echo, rate: self.receiving, hears }
    }

    /// Says whether the heartbeat is the latest.
    pub(super) fn hear(&mut self, now: Duration, beat: &Heartbeat) -> bool {
        let expected = self.latest.map_or(beat.number, |(number, ..)| number.saturating_add(1));
        let Some(missed) = beat.number.checked_sub(expected) else { return false };
        self.latest = Some((beat.number, beat.stamp, now));
        self.bandwidth = self.bandwidth.max(beat.rate);
        (0..missed.min(MEMORY.into())).for_each(|_| average(&mut self.loss, true));

        let sent = Duration::from_micros(beat.echo);
        let Some(sample) = now.checked_sub(sent).filter(|_| sent > self.resumed_at) else { return true };
        let (usual, is_known) = (self.round_trip, self.told.is_some());
        let is_late = is_known && sample > 2 * usual + LATE;
        let is_busy = is_known && beat.rate.max(self.receiving) >= BUSY;
        average(&mut self.loss, is_late);
        average(&mut self.load, is_busy && sample > usual + QUEUED);
        // A delay that the link's own traffic explains is load. As a round trip, it would drive that traffic away.
        self.add_sample(if is_busy && !is_late && sample > usual / 2 { usual } else { sample });
        true
    }

    fn add_sample(&mut self, sample: Duration) {
        if self.samples.len() == SAMPLES {
            self.samples.pop_front();
        }
        self.samples.push_back(sample);
        let mut sorted = Vec::from(self.samples.clone());
        self.round_trip = *sorted.select_nth_unstable(self.samples.len() / 4).1;
    }

    /// Changes [`Gauge::told`] if the cost has differed by half for long enough. Called at each heartbeat.
    pub(super) fn review(&mut self) {
        let quality = self.quality();
        let Some(told) = &self.told else {
            self.told = (self.samples.len() >= FIRST_SAMPLES).then_some(quality);
            return;
        };
        let (present, told) = (cost(&quality), cost(told));
        // A first figure that is off would leave less of the margin for noise, and change a route much later.
        if self.samples.len() == SAMPLES && !std::mem::replace(&mut self.is_confirmed, true) {
            self.told = self.told.filter(|_| 10 * present.abs_diff(told) <= told).or(Some(quality));
            return;
        }
        let differs = 2 * present.max(told) > 3 * present.min(told);
        self.changed_for = if differs { self.changed_for + 1 } else { 0 };
        self.steady_for = if differs { 0 } else { self.steady_for.saturating_add(1) };
        if self.steady_for > 2 * self.hold {
            (self.hold, self.steady_for) = (SHORTEST_HOLD.max(self.hold / 2), 0);
        }
        if self.changed_for >= self.hold {
            (self.told, self.changed_for, self.hold) = (Some(quality), 0, LONGEST_HOLD.min(2 * self.hold));
        }
    }
}

fn average(share: &mut u32, happened: bool) {
    *share = *share - share.div_ceil(MEMORY) + if happened { WHOLE / MEMORY } else { 0 };
}
