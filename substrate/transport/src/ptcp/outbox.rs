//! Cuts what is written into chunks, and hands them out as far as the peer's credit goes.

use std::collections::{BTreeMap, VecDeque};

use bytes::Bytes;

use super::record::{CHUNK, FIRST_CREDIT, WIDEST_WINDOW};

/// Chunks that wait for a stream with room.
const MOST_UNSENT: usize = 8;

#[derive(Debug, Default)]
pub(super) struct Outbox {
    /// The last still grows, so that small writes share a chunk while the streams are busy.
    unsent: VecDeque<Vec<u8>>,
    /// Those whose stream has died.
    again: BTreeMap<u64, Bytes>,
    next: u64,
    credit: u64,
    unconfirmed: u64,
    is_finished: bool,
}

impl Outbox {
    /// Takes as many bytes as there is room for.
    pub(super) fn write(&mut self, bytes: &[u8]) -> usize {
        let mut taken = 0;
        if let Some(last) = self.unsent.back_mut() {
            taken = bytes.len().min(CHUNK - last.len());
            last.extend_from_slice(&bytes[..taken]);
        }
        for piece in bytes[taken..].chunks(CHUNK).take(MOST_UNSENT - self.unsent.len()) {
            self.unsent.push_back(piece.to_vec());
            taken += piece.len();
        }
        taken
    }

    pub(super) fn finish(&mut self) {
        if !std::mem::replace(&mut self.is_finished, true) {
            self.unsent.push_back(Vec::new());
        }
    }

    /// The next chunk. The stream that gets it must [confirm](Self::confirm) it or [give it back](Self::give_back).
    pub(super) fn take(&mut self) -> Option<(u64, Bytes)> {
        if let Some(chunk) = self.again.pop_first() {
            return Some(chunk);
        }
        // The second bound is for a peer that gives credit and confirms nothing.
        if self.next >= self.credit.max(FIRST_CREDIT) || self.unconfirmed >= WIDEST_WINDOW {
            return None;
        }
        let payload = self.unsent.pop_front()?;
        (self.next, self.unconfirmed) = (self.next + 1, self.unconfirmed + 1);
        Some((self.next - 1, payload.into()))
    }

    pub(super) fn confirm(&mut self) {
        self.unconfirmed -= 1;
    }

    pub(super) fn give_back(&mut self, number: u64, payload: Bytes) {
        self.again.insert(number, payload);
    }

    /// Credits may pass each other on different streams.
    pub(super) fn allow(&mut self, limit: u64) {
        self.credit = self.credit.max(limit);
    }

    pub(super) fn has_room(&self) -> bool {
        self.unsent.len() < MOST_UNSENT
    }

    pub(super) fn is_finished(&self) -> bool {
        self.is_finished
    }

    /// Whether the peer has everything, with the end.
    pub(super) fn is_delivered(&self) -> bool {
        self.is_finished && self.unsent.is_empty() && self.unconfirmed == 0
    }
}
