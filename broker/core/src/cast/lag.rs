//! Tells a group that is too slow for its topic from one that is working through a burst.

use std::time::{Duration, Instant};

/// How long any group may take to get to where the log ended.
const LEAST_PATIENCE: Duration = Duration::from_secs(8);
/// It gets a second more for so many bytes that it carries meanwhile. Unicast to all would hardly beat a brisk group.
const BYTES_FOR_A_SECOND: u64 = 2 << 20;
const MOST_PATIENCE: Duration = Duration::from_secs(30);

/// Times a cast on its way to where the log ended, and then to where it has got since.
pub(super) struct Lag {
    goal: u64,
    since: Instant,
    bytes: u64,
}

impl Lag {
    pub(super) fn new(now: Instant, goal: u64) -> Self {
        Self { goal, since: now, bytes: 0 }
    }

    /// Notes that `bytes` more have taken the cast to `through`, in a log whose last position is `end`.
    pub(super) fn is_too_long(&mut self, now: Instant, bytes: usize, through: u64, end: u64) -> bool {
        self.bytes += bytes as u64;
        if through >= self.goal {
            *self = Self::new(now, end);
        }
        let earned = Duration::from_secs(self.bytes / BYTES_FOR_A_SECOND);
        now - self.since > (LEAST_PATIENCE + earned).min(MOST_PATIENCE)
    }
}
