//! The two directions of a link's stream, with their credit and their ends.

use std::ops::Range;

use crate::datagram::{ReceiveWindow, SendWindow};

/// The credit that a link begins with. It grows by what is read, so that a caller who never logs in gets little.
const FIRST_WINDOW: usize = 256 << 10;
const LARGEST_WINDOW: usize = 4 << 20;
/// Bytes that may wait unsent. Nothing urgent can overtake those.
const MOST_UNSENT: u64 = 256 << 10;

#[derive(Debug)]
pub(super) struct Outgoing {
    pub(super) window: SendWindow,
    credit: u64,
    is_finished: bool,
}

impl Default for Outgoing {
    fn default() -> Self {
        Self { window: SendWindow::default(), credit: FIRST_WINDOW as u64, is_finished: false }
    }
}

impl Outgoing {
    /// The bytes that it would take. It takes only what the peer has room for, which so arrives without its reader.
    pub(super) fn room(&self) -> usize {
        // One byte of credit is kept for the end.
        let allowed = self.credit.min(self.window.start() + LARGEST_WINDOW as u64) - 1;
        allowed.min(self.window.sent() + MOST_UNSENT).saturating_sub(self.window.end()) as usize
    }

    pub(super) fn handle_credit(&mut self, credit: u64) {
        self.credit = self.credit.max(credit);
    }

    pub(super) fn finish(&mut self) {
        if !std::mem::replace(&mut self.is_finished, true) {
            self.window.push(&[0]);
        }
    }

    pub(super) fn is_finished(&self) -> bool {
        self.is_finished
    }

    pub(super) fn is_last(&self, range: &Range<u64>) -> bool {
        self.is_finished && range.end == self.window.end()
    }

    /// The bytes that are not known to have arrived, of which the end is one.
    pub(super) fn outstanding(&self) -> u64 {
        self.window.end() - self.window.start()
    }
}

#[derive(Debug)]
pub(super) struct Incoming {
    pub(super) window: ReceiveWindow,
    end: Option<u64>,
    /// The credit that the peer is sure to learn of. Acknowledgements carry newer, but are not repeated.
    promised: u64,
}

impl Default for Incoming {
    fn default() -> Self {
        Self { window: ReceiveWindow::new(0, FIRST_WINDOW), end: None, promised: FIRST_WINDOW as u64 }
    }
}

impl Incoming {
    /// `false` means that there was no room.
    pub(super) fn insert(&mut self, offset: u64, bytes: &[u8], is_last: bool) -> bool {
        let is_taken = self.window.insert(offset, bytes);
        if is_taken && is_last {
            self.end.get_or_insert((offset + bytes.len() as u64 - 1).max(self.window.start()));
        }
        is_taken
    }

    pub(super) fn readable(&self) -> &[u8] {
        let bytes = self.window.readable();
        &bytes[..self.end.map_or(bytes.len(), |end| bytes.len().min((end - self.window.start()) as usize))]
    }

    pub(super) fn is_at_end(&self) -> bool {
        self.end == Some(self.window.start())
    }

    /// Returns whether so much credit has come free that the peer has to be told.
    pub(super) fn consume(&mut self, count: usize) -> bool {
        self.window.consume(count as u64);
        let size = (FIRST_WINDOW as u64 + self.window.start()).min(LARGEST_WINDOW as u64);
        self.window.widen(size as usize);
        let is_news = self.window.limit() - self.promised >= size / 4;
        if is_news {
            self.promised = self.window.limit();
        }
        is_news
    }

    /// For a stream that nobody reads: moves on to `offset`, as far as there was credit, and keeps no byte. Returns what
    /// [`Incoming::consume`] does.
    pub(super) fn skip_to(&mut self, offset: u64) -> bool {
        self.end = None;
        self.consume(offset.min(self.window.limit()).saturating_sub(self.window.start()) as usize)
    }
}
