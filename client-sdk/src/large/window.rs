//! How many fragments may be unanswered. A small message waits behind those, so they are as few as keep the link busy.

use std::time::Duration;

/// The wait that fragments may add to the shortest that one has had.
const QUEUEING: Duration = Duration::from_millis(50);

pub(super) struct Window {
    size: usize,
    largest: usize,
    quickest: Duration,
}

impl Window {
    /// A quarter of the connection's credit is left to other messages.
    pub(super) fn new(credit: usize, fragment_size: u32) -> Self {
        let largest = ((credit - credit / 4) / fragment_size.max(1) as usize).max(1);
        Self { size: largest.min(2), largest, quickest: Duration::MAX }
    }

    pub(super) fn size(&self) -> usize {
        self.size
    }

    /// A fragment was answered this long after it was sent.
    pub(super) fn answered(&mut self, after: Duration) {
        self.quickest = self.quickest.min(after);
        let size = if after - self.quickest <= QUEUEING { self.size + 1 } else { self.size - 1 };
        self.size = size.clamp(self.largest.min(2), self.largest);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The size that it settles at where each fragment takes `each` to send, beside the round trip.
    fn settled(round_trip: u64, each: u64) -> usize {
        let mut window = Window::new(4 << 20, 256 << 10);
        for _ in 0..100 {
            window.answered(Duration::from_millis((round_trip + each).max(each * window.size() as u64)));
        }
        window.size()
    }

    #[test]
    fn it_fills_a_long_fast_link_and_keeps_the_queue_of_a_slow_one_short() {
        assert_eq!(settled(200, 1), 12);
        assert!(settled(10, 250) <= 3);
    }

    #[test]
    fn a_fragment_larger_than_the_credit_goes_alone() {
        let mut window = Window::new(4 << 20, 8 << 20);
        window.answered(Duration::ZERO);
        assert_eq!(window.size(), 1);
    }
}
