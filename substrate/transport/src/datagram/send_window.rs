//! What a sender keeps until it has arrived.

use std::collections::VecDeque;
use std::ops::Range;

use super::Ranges;

/// The bytes of a stream from the oldest that may be needed again. Its owner bounds how many it pushes.
///
/// ```text
/// start               sent        end
///   | on their way, lost | unsent |
/// ```
#[derive(Debug, Default)]
pub(crate) struct SendWindow {
    bytes: VecDeque<u8>,
    start: u64,
    sent: u64,
    /// Beyond `start`.
    arrived: Ranges,
    lost: Ranges,
}

impl SendWindow {
    /// The oldest offset that is kept.
    pub(crate) fn start(&self) -> u64 {
        self.start
    }

    /// The first offset that has never been sent.
    pub(crate) fn sent(&self) -> u64 {
        self.sent
    }

    /// The offset of the next byte to be pushed.
    pub(crate) fn end(&self) -> u64 {
        self.start + self.bytes.len() as u64
    }

    pub(crate) fn push(&mut self, bytes: &[u8]) {
        self.bytes.extend(bytes);
    }

    /// Whether [`SendWindow::take`] has anything.
    pub(crate) fn has_due(&self) -> bool {
        self.has_lost() || self.sent < self.end()
    }

    pub(crate) fn has_lost(&self) -> bool {
        !self.lost.is_empty()
    }

    /// Where what [`SendWindow::take`] gives next will start.
    pub(crate) fn next_due(&self) -> Option<u64> {
        self.has_due().then(|| self.lost.first().map_or(self.sent, |lost| lost.start))
    }

    /// Up to `most` bytes to send now. Repairs come first.
    pub(crate) fn take(&mut self, most: usize) -> Option<Range<u64>> {
        let due = self.lost.first().unwrap_or(self.sent..self.end());
        let taken = due.start..due.end.min(due.start + most as u64);
        self.lost.remove(taken.clone());
        self.sent = self.sent.max(taken.end);
        (!taken.is_empty()).then_some(taken)
    }

    /// Appends the bytes of a range that [`SendWindow::take`] has just given.
    pub(crate) fn copy(&self, range: Range<u64>, out: &mut Vec<u8>) {
        let (from, to) = ((range.start - self.start) as usize, (range.end - self.start) as usize);
        let (front, back) = self.bytes.as_slices();
        out.extend_from_slice(&front[from.min(front.len())..to.min(front.len())]);
        out.extend_from_slice(&back[from.saturating_sub(front.len())..to.saturating_sub(front.len())]);
    }

    /// Has a range sent again, as far as it is kept and not known to have arrived.
    pub(crate) fn handle_lost(&mut self, range: Range<u64>) {
        let range = self.within_sent(range);
        self.arrived.gaps(range).for_each(|gap| self.lost.insert(gap));
    }

    /// Gives up the repairs that are due. Whoever still needs one has to ask again.
    pub(crate) fn cancel_repairs(&mut self) {
        self.lost = Ranges::default();
    }

    /// Notes that nobody needs a range again, and frees what it can.
    pub(crate) fn handle_arrived(&mut self, range: Range<u64>) {
        let range = self.within_sent(range);
        self.lost.remove(range.clone());
        self.arrived.insert(range);
        if let Some(first) = self.arrived.first().filter(|first| first.start == self.start) {
            self.arrived.pop_first();
            self.bytes.drain(..(first.end - self.start) as usize);
            self.start = first.end;
        }
    }

    /// Gives spare memory back.
    pub(crate) fn shrink(&mut self) {
        self.bytes.shrink_to_fit();
    }

    fn within_sent(&self, range: Range<u64>) -> Range<u64> {
        range.start.clamp(self.start, self.sent)..range.end.clamp(self.start, self.sent)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn repairs_come_first_and_leave_out_what_has_arrived() {
        let mut window = SendWindow::default();
        window.push(b"0123456789");
        assert_eq!(window.take(8), Some(0..8));
        window.handle_arrived(0..1);
        window.handle_arrived(3..5);
        window.handle_lost(0..u64::MAX);
        let mut sent = Vec::new();
        while let Some(range) = window.take(2) {
            window.copy(range, &mut sent);
            sent.push(b' ');
        }
        assert_eq!(sent, b"12 56 7 89 ");
        window.handle_arrived(1..3);
        assert_eq!(window.start(), 5);
    }
}
