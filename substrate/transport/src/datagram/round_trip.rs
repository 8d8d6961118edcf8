//! How long an answer takes.

use std::time::Duration;

/// What is assumed before any has been measured.
const GUESS: Duration = Duration::from_millis(50);
/// Timers are no finer than this.
const TICK: Duration = Duration::from_millis(1);

/// A running estimate, as in RFC 6298.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct RoundTrip {
    smoothed: Option<Duration>,
    deviation: Duration,
    latest: Duration,
}

impl RoundTrip {
    /// Takes a measurement, from which the time that the peer held its answer back has been taken off.
    pub(crate) fn record(&mut self, sample: Duration) {
        self.latest = sample;
        (self.smoothed, self.deviation) = match self.smoothed {
            Some(mean) => (Some((mean * 7 + sample) / 8), (self.deviation * 3 + mean.abs_diff(sample)) / 4),
            None => (Some(sample), sample / 2),
        };
    }

    pub(crate) fn smoothed(&self) -> Duration {
        self.smoothed.unwrap_or(GUESS)
    }

    /// The smoothed time, or the latest if that is longer.
    pub(crate) fn cautious(&self) -> Duration {
        self.smoothed().max(self.latest)
    }

    /// The time after which an answer is overdue.
    pub(crate) fn timeout(&self) -> Duration {
        self.smoothed.map_or(GUESS * 2, |mean| mean + (self.deviation * 4).max(TICK))
    }
}
