//! How long a sink may fail before its subscription is ended.

use std::time::Duration;

use tokio::time::Instant;

/// The most that counts of the time between two failures. Beyond that there was nothing to send, and the sink may
/// have been well.
const LONGEST_GAP: Duration = Duration::from_secs(300);

pub(super) struct Patience {
    /// Zero if there is no end to it.
    whole: Duration,
    spent: Duration,
    last_failure: Option<Instant>,
}

impl Patience {
    pub(super) fn new(whole: Duration) -> Self {
        Self { whole, spent: Duration::ZERO, last_failure: None }
    }

    /// The sink has taken something.
    pub(super) fn renew(&mut self) {
        *self = Self::new(self.whole);
    }

    /// Says whether it has run out with this failure.
    pub(super) fn fail(&mut self, now: Instant) -> bool {
        self.spent += self.last_failure.replace(now).map_or(Duration::ZERO, |last| (now - last).min(LONGEST_GAP));
        !self.whole.is_zero() && self.spent >= self.whole
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOUR: Duration = Duration::from_secs(3600);

    /// Of failures at these minutes, the one with which it runs out.
    fn last_straw(patience: &mut Patience, start: Instant, minutes: impl IntoIterator<Item = u32>) -> Option<u32> {
        minutes.into_iter().find(|&minute| patience.fail(start + HOUR / 60 * minute))
    }

    #[test]
    fn it_runs_out_only_while_a_sink_goes_on_failing() {
        let (mut patience, start) = (Patience::new(HOUR), Instant::now());
        assert_eq!(last_straw(&mut patience, start, [0, 1000, 2000]), None);
        patience.renew();
        assert_eq!(last_straw(&mut patience, start, 3000..4000), Some(3060));
        assert_eq!(last_straw(&mut Patience::new(Duration::ZERO), start, 0..1000), None);
    }
}
