//! Puts chunks back in order, and gives credit for more as they are read.

use std::collections::BTreeMap;

use bytes::{Buf, BufMut, Bytes};

use super::record::{FIRST_CREDIT, WIDEST_WINDOW};

/// The window widens by a chunk for so many bytes read, so that a caller that has not logged in can fill little memory.
const BYTES_TO_WIDEN: u64 = 4 << 10;

#[derive(Debug, Default)]
pub(super) struct Inbox {
    chunks: BTreeMap<u64, Bytes>,
    /// The number of the chunk that is read next.
    next: u64,
    bytes_read: u64,
}

impl Inbox {
    /// Ignores a chunk that has come before. `false` means that it is beyond the credit.
    #[must_use]
    pub(super) fn insert(&mut self, number: u64, payload: Bytes) -> bool {
        if (self.next..self.credit()).contains(&number) {
            self.chunks.entry(number).or_insert(payload);
        }
        number < self.credit()
    }

    /// Whether bytes or their end are next.
    pub(super) fn is_readable(&self) -> bool {
        self.chunks.contains_key(&self.next)
    }

    pub(super) fn read(&mut self, output: &mut impl BufMut) {
        self.consume(output.remaining_mut(), |bytes| output.put_slice(bytes));
    }

    pub(super) fn discard(&mut self) {
        self.consume(usize::MAX, |_| ());
    }

    /// The end stays, to be found by every later read.
    fn consume(&mut self, mut room: usize, mut with: impl FnMut(&[u8])) {
        while let Some(chunk) = self.chunks.get_mut(&self.next).filter(|chunk| room > 0 && !chunk.is_empty()) {
            let length = room.min(chunk.len());
            with(&chunk[..length]);
            chunk.advance(length);
            (room, self.bytes_read) = (room - length, self.bytes_read + length as u64);
            if chunk.is_empty() {
                self.chunks.remove(&self.next);
                self.next += 1;
            }
        }
    }

    /// The lowest number that the peer may not send.
    pub(super) fn credit(&self) -> u64 {
        self.next + self.window()
    }

    /// Whether the credit has grown enough to be worth a record.
    pub(super) fn has_outgrown(&self, announced: u64) -> bool {
        self.credit() >= announced + self.window() / 8
    }

    fn window(&self) -> u64 {
        (FIRST_CREDIT + self.bytes_read / BYTES_TO_WIDEN).min(WIDEST_WINDOW)
    }
}
