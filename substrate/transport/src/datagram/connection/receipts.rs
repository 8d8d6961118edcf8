//! Which datagrams have arrived, and when to say so.

use std::time::{Duration, Instant};

use super::packet::{Ack, MOST_RANGES};
use crate::datagram::Ranges;

/// How long a lone datagram waits for an answer that its acknowledgement could ride on.
pub(super) const ACK_DELAY: Duration = Duration::from_millis(2);
/// Ranges that are remembered. A datagram that is older than all of them counts as a copy.
const MOST_REMEMBERED: usize = 4 * MOST_RANGES;

/// How soon a datagram is to be acknowledged. One that shows a gap, or fills one, does not wait.
#[derive(Clone, Copy, Debug)]
pub(super) enum Urgency {
    Never,
    /// With the rest of its batch.
    Low,
    /// At once if another waits already.
    Normal,
    High,
}

#[derive(Debug, Default)]
pub(super) struct Receipts {
    numbers: Ranges,
    floor: u64,
    highest_at: Option<Instant>,
    due_at: Option<Instant>,
}

impl Receipts {
    /// `false` for a copy, whether the network made it or somebody replays it.
    pub(super) fn is_new(&self, number: u64) -> bool {
        number >= self.floor && number < u64::MAX && !self.numbers.contains(number)
    }

    /// Notes a new datagram.
    pub(super) fn record(&mut self, now: Instant, number: u64, urgency: Urgency) {
        let expected = self.numbers.end();
        if number >= expected {
            self.highest_at = Some(now);
        }
        self.numbers.insert(number..number + 1);
        if self.numbers.len() > MOST_REMEMBERED {
            self.floor = self.numbers.pop_first().map_or(self.floor, |oldest| oldest.end);
        }
        self.due_at = match (urgency, self.due_at) {
            (Urgency::Never, due_at) => due_at,
            (Urgency::Low | Urgency::Normal, None) if number == expected => Some(now + ACK_DELAY),
            (Urgency::Low, due_at) if number == expected => due_at,
            _ => Some(now),
        };
    }

    /// When an acknowledgement has to leave, if one is owed.
    pub(super) fn due_at(&self) -> Option<Instant> {
        self.due_at
    }

    pub(super) fn acknowledge(&mut self, now: Instant, credit: u64) -> Ack {
        self.due_at = None;
        let delay = self.highest_at.map_or(Duration::ZERO, |at| now - at);
        Ack { ranges: self.numbers.iter().rev().take(MOST_RANGES).collect(), delay, credit }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_number_is_new_twice_however_many_gaps_there_are() {
        let (mut receipts, now) = (Receipts::default(), Instant::now());
        (0..1000).for_each(|half| receipts.record(now, 2 * half, Urgency::Never));
        assert!((0..1000).all(|half| !receipts.is_new(2 * half)));
        assert!(receipts.is_new(1997));
        assert_eq!(receipts.numbers.len(), MOST_REMEMBERED);
    }
}
