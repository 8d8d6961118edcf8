//! What a wire does to packets.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::{Duration, Instant};

/// How long a packet is held back for others to pass it.
const DETOUR_MICROSECONDS: Range<u64> = 1_000..4_000;
const MOST_IN_FLIGHT: usize = 1 << 16;

/// What befalls the packets of a [`Wire`](crate::Wire), in each direction. Shares are from 0 to 1.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Faults {
    /// The share that is dropped.
    pub loss: f64,
    /// The share of the rest that arrives twice.
    pub duplication: f64,
    /// The share that is held back for 1 to 4 ms more than the others.
    pub reordering: f64,
    /// One way. The wire's clock ticks in milliseconds.
    pub delay: Duration,
    /// The same seed strikes the same places in the sequence of packets.
    pub seed: u64,
}

impl Faults {
    /// Loses, repeats and reorders `share` of the packets each.
    pub fn rough(share: f64) -> Self {
        Self { loss: share, duplication: share, reordering: share, ..Self::default() }
    }
}

/// What a wire has done to packets, in both directions together.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    /// Sent into it.
    pub offered: u64,
    /// Dropped, by chance or because too many were in flight.
    pub lost: u64,
    /// Sent on twice.
    pub repeated: u64,
    /// Delivered after one that was sent later.
    pub reordered: u64,
}

/// The packets on their way in one direction.
pub(crate) struct Flight {
    random: fastrand::Rng,
    /// By when they are due, and their number.
    packets: BTreeMap<(Instant, u64), Vec<u8>>,
    numbered: u64,
    highest_delivered: u64,
}

impl Flight {
    pub(crate) fn new(random: fastrand::Rng) -> Self {
        Self { random, packets: BTreeMap::new(), numbered: 0, highest_delivered: 0 }
    }

    pub(crate) fn handle_packet(&mut self, now: Instant, packet: &[u8], faults: &Faults, counts: &mut Counts) {
        counts.offered += 1;
        if self.random.f64() < faults.loss || self.packets.len() >= MOST_IN_FLIGHT {
            counts.lost += 1;
            return;
        }
        let repeats = u64::from(self.random.f64() < faults.duplication);
        counts.repeated += repeats;
        for _ in 0..=repeats {
            let detour = if self.random.f64() < faults.reordering { self.random.u64(DETOUR_MICROSECONDS) } else { 0 };
            self.numbered += 1;
            self.packets.insert((now + faults.delay + Duration::from_micros(detour), self.numbered), packet.to_vec());
        }
    }

    pub(crate) fn poll_timeout(&self) -> Option<Instant> {
        self.packets.first_key_value().map(|(&(due, _), _)| due)
    }

    pub(crate) fn poll_packet(&mut self, now: Instant, counts: &mut Counts) -> Option<Vec<u8>> {
        let ((_, number), packet) = self.packets.first_entry().filter(|first| first.key().0 <= now)?.remove_entry();
        counts.reordered += u64::from(number < self.highest_delivered);
        self.highest_delivered = self.highest_delivered.max(number);
        Some(packet)
    }
}
