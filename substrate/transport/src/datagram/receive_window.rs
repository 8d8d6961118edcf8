//! Puts the pieces of a stream back in order.

use std::collections::VecDeque;

use super::Ranges;

/// Bounds the bookkeeping that a sender of scattered bytes can cause.
const MOST_PIECES: usize = 2048;

/// The bytes of a stream from the first that has not been read, with room for those that are missing.
#[derive(Debug)]
pub(crate) struct ReceiveWindow {
    bytes: VecDeque<u8>,
    start: u64,
    size: usize,
    /// Begins with all that is before `start`.
    arrived: Ranges,
}

impl ReceiveWindow {
    /// One that holds at most `size` bytes, the first of which is at `start`.
    pub(crate) fn new(start: u64, size: usize) -> Self {
        let mut arrived = Ranges::default();
        arrived.insert(0..start);
        Self { bytes: VecDeque::new(), start, size, arrived }
    }

    /// The first offset that has not been read.
    pub(crate) fn start(&self) -> u64 {
        self.start
    }

    /// The first offset that has not arrived.
    pub(crate) fn complete(&self) -> u64 {
        self.arrived.first().filter(|first| first.start == 0).map_or(0, |first| first.end)
    }

    /// The first offset that there is no room for: the sender's credit.
    pub(crate) fn limit(&self) -> u64 {
        self.start.saturating_add(self.size as u64)
    }

    /// The offsets that have arrived. Its gaps are what to ask for.
    pub(crate) fn arrived(&self) -> &Ranges {
        &self.arrived
    }

    /// Raises its size to `size`.
    pub(crate) fn widen(&mut self, size: usize) {
        self.size = self.size.max(size);
    }

    /// Takes a piece, which may overlap others. `false` means that it had no room, so that the piece is still missing.
    pub(crate) fn insert(&mut self, offset: u64, piece: &[u8]) -> bool {
        let complete = self.complete();
        let Some(end) = offset.checked_add(piece.len() as u64).filter(|&end| end <= self.limit()) else { return false };
        if offset > complete && self.arrived.len() >= MOST_PIECES {
            return false;
        }
        if end > complete && !piece.is_empty() {
            let from = offset.max(complete);
            self.write((from - self.start) as usize, &piece[(from - offset) as usize..]);
            self.arrived.insert(from..end);
        }
        true
    }

    fn write(&mut self, at: usize, piece: &[u8]) {
        if at > self.bytes.len() {
            self.bytes.resize(at, 0);
        }
        let (inside, beyond) = piece.split_at(piece.len().min(self.bytes.len() - at));
        if !inside.is_empty() {
            let (front, back) = self.bytes.as_mut_slices();
            let (in_front, in_back) = inside.split_at(inside.len().min(front.len().saturating_sub(at)));
            let (front_at, back_at) = (at.min(front.len()), at.saturating_sub(front.len()));
            front[front_at..][..in_front.len()].copy_from_slice(in_front);
            back[back_at..][..in_back.len()].copy_from_slice(in_back);
        }
        self.bytes.extend(beyond);
    }

    /// The next bytes in order. More may follow once these are [consumed](ReceiveWindow::consume).
    pub(crate) fn readable(&self) -> &[u8] {
        let (front, _) = self.bytes.as_slices();
        &front[..front.len().min((self.complete() - self.start) as usize)]
    }

    /// Moves on by `count` bytes, whether or not they have arrived.
    pub(crate) fn consume(&mut self, count: u64) {
        if count < self.bytes.len() as u64 {
            self.bytes.drain(..count as usize);
        } else {
            self.bytes.clear();
        }
        self.start = self.start.saturating_add(count);
        if self.complete() < self.start {
            self.arrived.insert(0..self.start);
        }
    }

    /// Gives spare memory back.
    pub(crate) fn shrink(&mut self) {
        self.bytes.shrink_to_fit();
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn what_is_beyond_its_bounds_is_refused() {
        let mut window = ReceiveWindow::new(10, 1 << 20);
        assert!(!window.insert(window.limit(), b"x") && !window.insert(u64::MAX, b"x"));
        let taken = (0..5000).filter(|piece| window.insert(12 + 2 * piece, b"x")).count();
        assert_eq!(taken, MOST_PIECES - 1);
        assert!(window.insert(10, b"ab"));
        assert_eq!(window.readable(), b"abx");
    }

    proptest! {
        #[test]
        fn overlapping_pieces_are_read_in_order(steps in prop::collection::vec((0..40u64, 0..20u64, 0..30usize), 0..200)) {
            let mut window = ReceiveWindow::new(0, 32);
            for (ahead, length, most) in steps {
                let offset = (window.start() + ahead).saturating_sub(10);
                let piece: Vec<_> = (offset..offset + length).map(|at| at as u8).collect();
                prop_assert_eq!(window.insert(offset, &piece), offset + length <= window.limit());
                prop_assert_eq!(window.readable().is_empty(), window.start() == window.complete());
                prop_assert!(window.readable().iter().zip(window.start()..).all(|(&byte, at)| byte == at as u8));
                window.consume(window.readable().len().min(most) as u64);
            }
        }
    }
}
