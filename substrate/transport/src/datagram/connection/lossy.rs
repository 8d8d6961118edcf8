//! Messages that are sent once.

use std::collections::VecDeque;

/// What a message is charged beyond its bytes, so that empty ones are bounded too.
const OVERHEAD: usize = 48;

/// The bytes that a queue holds at first. What waits to be sent grows stale, and a stranger's should cost little.
const SHORT: usize = 128 << 10;
/// What it holds once somebody is known to read it.
const LONG: usize = 1 << 20;

#[derive(Debug, Default)]
pub(super) struct Queue {
    messages: VecDeque<Vec<u8>>,
    bytes: usize,
    is_long: bool,
}

impl Queue {
    pub(super) fn lengthen(&mut self) {
        self.is_long = true;
    }

    pub(super) fn has_room(&self) -> bool {
        self.bytes < if self.is_long { LONG } else { SHORT }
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
