//! CUBIC, told only of the losses that look like congestion. By itself it all but stops on a path that loses at random.

use std::any::Any;
use std::sync::Arc;
use std::time::{Duration, Instant};

use quinn::congestion::{Controller, ControllerFactory, CubicConfig};
use quinn_proto::RttEstimator;

/// The round trip varies by so much without any queue on the path.
const JITTER: Duration = Duration::from_millis(3);
/// Losing more than one byte in so many is congestion, with or without a queue.
const WORST_RANDOM_LOSS: u64 = 5;
/// The share of losses is that of about so many bytes, or of two windows if that is more.
const SHORTEST_MEMORY: u64 = 256 << 10;

pub(super) struct Tolerance;

impl ControllerFactory for Tolerance {
    fn build(self: Arc<Self>, now: Instant, mtu: u16) -> Box<dyn Controller> {
        Box::new(Tolerant { cubic: Arc::new(CubicConfig::default()).build(now, mtu), signs: Signs::default() })
    }
}

struct Tolerant {
    cubic: Box<dyn Controller>,
    signs: Signs,
}

#[derive(Clone, Copy, Default)]
struct Signs {
    has_queue: bool,
    arrived: u64,
    lost: u64,
}

impl Signs {
    fn count(&mut self, arrived: u64, lost: u64, window: u64) {
        (self.arrived, self.lost) = (self.arrived + arrived, self.lost + lost);
        if self.arrived + self.lost > SHORTEST_MEMORY.max(2 * window) {
            (self.arrived, self.lost) = (self.arrived / 2, self.lost / 2);
        }
    }

    fn show_congestion(&self) -> bool {
        self.has_queue || self.lost * WORST_RANDOM_LOSS > (self.arrived + self.lost).max(SHORTEST_MEMORY / 2)
    }
}

impl Controller for Tolerant {
    fn on_sent(&mut self, now: Instant, bytes: u64, last_packet: u64) {
        self.cubic.on_sent(now, bytes, last_packet);
    }

    fn on_ack(&mut self, now: Instant, sent: Instant, bytes: u64, is_idle: bool, rtt: &RttEstimator) {
        self.signs.has_queue = rtt.get() > rtt.min() + rtt.min() / 4 + JITTER;
        self.signs.count(bytes, 0, self.window());
        self.cubic.on_ack(now, sent, bytes, is_idle, rtt);
    }

    fn on_end_acks(&mut self, now: Instant, in_flight: u64, is_idle: bool, largest_acked: Option<u64>) {
        self.cubic.on_end_acks(now, in_flight, is_idle, largest_acked);
    }

    fn on_congestion_event(&mut self, now: Instant, sent: Instant, is_persistent: bool, lost: u64) {
        self.signs.count(0, lost, self.window());
        // An event without a loss is a router's own word (ECN).
        if is_persistent || lost == 0 || self.signs.show_congestion() {
            self.cubic.on_congestion_event(now, sent, is_persistent, lost);
        }
    }

    fn on_mtu_update(&mut self, mtu: u16) {
        self.cubic.on_mtu_update(mtu);
    }

    /// With fewer packets on their way, most losses would be found only by a timer.
    fn window(&self) -> u64 {
        self.cubic.window().max(self.initial_window())
    }

    fn clone_box(&self) -> Box<dyn Controller> {
        Box::new(Self { cubic: self.cubic.clone_box(), signs: self.signs })
    }

    fn initial_window(&self) -> u64 {
        self.cubic.initial_window()
    }

    fn into_any(self: Box<Self>) -> Box<dyn Any> {
        self
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after_losing(one_in: u64, mut signs: Signs) -> Signs {
        (0..1000).map(|packet| u64::from(packet % one_in == 0) * 1400).for_each(|it| signs.count(1400 - it, it, 0));
        signs
    }

    #[test]
    fn loss_is_congestion_if_it_is_heavy_or_comes_with_a_queue() {
        assert!(!after_losing(10, Signs::default()).show_congestion());
        assert!(after_losing(500, Signs { has_queue: true, ..Signs::default() }).show_congestion());
        let heavy = after_losing(3, Signs::default());
        assert!(heavy.show_congestion());
        assert!(!after_losing(10, heavy).show_congestion());
    }
}
