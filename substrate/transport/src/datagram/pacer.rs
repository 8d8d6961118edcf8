//! Spreads datagrams over time, so that no queue on the path gets a whole window at once.

use std::time::{Duration, Instant};

use super::SAFE_SIZE;

/// How far the sender may fall behind and still catch up. A timer is often this late.
const LONGEST_BURST: Duration = Duration::from_millis(2);
/// Bytes that may leave together however low the rate is.
const SMALLEST_BURST: usize = 10 * SAFE_SIZE;

/// Holds a sender to a rate.
#[derive(Debug, Default)]
pub(crate) struct Pacer {
    /// When all that has been sent would have left, at its rate.
    busy_until: Option<Instant>,
}

impl Pacer {
    /// When the next datagram may leave, unless it may now.
    pub(crate) fn blocked_until(&self, now: Instant) -> Option<Instant> {
        self.busy_until.filter(|&until| until > now)
    }

    /// Counts `bytes` against a `rate` in bytes a second.
    pub(crate) fn handle_sent(&mut self, now: Instant, bytes: usize, rate: u64) {
        let time_for = |bytes: usize| Duration::from_nanos((bytes as u64).saturating_mul(1_000_000_000) / rate.max(1));
        let earliest = now.checked_sub(LONGEST_BURST.max(time_for(SMALLEST_BURST))).unwrap_or(now);
        self.busy_until = Some(self.busy_until.map_or(earliest, |until| until.max(earliest)) + time_for(bytes));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_second_at_a_rate_sends_that_much_and_one_burst() {
        let (mut pacer, start, mut sent) = (Pacer::default(), Instant::now(), 0);
        for now in (0..=1000).map(|millis| start + Duration::from_millis(millis)) {
            while pacer.blocked_until(now).is_none() {
                pacer.handle_sent(now, 1000, 10_000_000);
                sent += 1000;
            }
        }
        assert_eq!(sent, 10_000_000 + 20_000 + 1000);
    }
}
