//! `replay --speed`: keeps the messages' spacing.

use std::time::Duration;

use tidings_client::{Clock, Message, Timestamp};
use tokio::time::Instant;

/// A longer wait is cut to this, which every clock can add.
const LONGEST_WAIT: Duration = Duration::from_secs(365 * 86_400);

pub(crate) struct Pace {
    speed: f64,
    by: Clock,
    /// The first message's time, and when it was written.
    origin: Option<(Timestamp, Instant)>,
}

impl Pace {
    pub(crate) fn new(speed: f64, by: Clock) -> Self {
        Self { speed, by, origin: None }
    }

    /// When to write the message, unless that is now.
    pub(super) fn due(&mut self, message: &Message) -> Option<Instant> {
        let time = if self.by == Clock::Event { message.time() } else { message.stored_time() };
        let (first, began) = *self.origin.get_or_insert_with(|| (time, Instant::now()));
        let seconds = time.as_micros().saturating_sub(first.as_micros()).max(0) as f64 / 1e6 / self.speed;
        let wait = Duration::try_from_secs_f64(seconds).map_or(LONGEST_WAIT, |wait| wait.min(LONGEST_WAIT));
        Some(began + wait).filter(|&due| due > Instant::now())
    }
}

pub(crate) fn parse_speed(text: &str) -> Result<f64, &'static str> {
    let speed = text.parse().ok().filter(|speed: &f64| speed.is_finite() && *speed > 0.0);
    speed.ok_or("give a number above 0: 1 keeps the original spacing, and 10 is ten times as fast")
}
