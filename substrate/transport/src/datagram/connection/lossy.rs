//! Messages that are sent once.

use std::collections::VecDeque;

/// What a message is charged beyond its bytes, so that empty ones are bounded too.
const OVERHEAD: usize = 48;

/// A queue that is full at `MOST` bytes.
#[derive(Debug, Default)]
pub(super) struct Queue<const MOST: usize> {
    messages: VecDeque<Vec<u8>>,
    bytes: usize,
}

impl<const MOST: usize> Queue<MOST> {
    pub(super) fn has_room(&self) -> bool {
        self.bytes < MOST
    }

    /// Drops the message if there is no room.
    pub(super) fn push(&mut self, message: &[u8]) {
        if self.has_room() {
            self.bytes += message.len() + OVERHEAD;
            self.messages.push_back(message.to_vec());
        }
    }

    pub(super) fn next_size(&self) -> Option<usize> {
        self.messages.front().map(Vec::len)
    }

    pub(super) fn pop(&mut self) -> Option<Vec<u8>> {
        self.messages.pop_front().inspect(|message| self.bytes -= message.len() + OVERHEAD)
    }

    /// Gives spare memory back.
    pub(super) fn shrink(&mut self) {
        self.messages.shrink_to_fit();
    }
}
