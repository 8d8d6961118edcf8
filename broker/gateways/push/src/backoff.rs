//! How long to leave a receiver alone after it has failed.

use std::time::Duration;

/// A rest is longer by up to this part, so that senders which failed together do not return together.
const JITTER: f64 = 0.1;

/// A wait that doubles with each failure, until something succeeds.
#[derive(Clone, Debug)]
pub struct Backoff {
    first: Duration,
    longest: Duration,
    /// Failures since the last success.
    streak: u32,
}

impl Backoff {
    /// One that has seen no failure.
    pub fn new(first: Duration, longest: Duration) -> Self {
        Self { first, longest: longest.max(first), streak: 0 }
    }

    /// Notes a failure, and returns the wait that follows it.
    pub fn fail(&mut self) -> Duration {
        let wait = self.first.saturating_mul(2_u32.saturating_pow(self.streak)).min(self.longest);
        self.streak = self.streak.saturating_add(1);
        wait
    }

    /// Notes a success.
    pub fn succeed(&mut self) {
        self.streak = 0;
    }

    /// The wait, or a little more.
    pub fn jitter(wait: Duration) -> Duration {
        wait.mul_f64(1.0 + JITTER * fastrand::f64())
    }
}
