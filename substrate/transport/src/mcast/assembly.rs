//! Makes flushes of pieces, and keeps them for the user.

use std::collections::VecDeque;

use super::format::{Mark, PREFIX, WINDOW};
use super::keys::{Opener, SIGNATURE, Subject};
use super::{Event, MAX_FLUSH};
use crate::datagram::{Ranges, ReceiveWindow};

/// The bytes at the start of the next flush are not the sender's.
pub(super) struct Forged;

pub(super) struct Assembly {
    stream: u64,
    window: ReceiveWindow,
    /// The flush that is being put together. All before it is checked.
    next: Mark,
    /// Of that flush and its signature, once its prefix has been read.
    length: Option<usize>,
    partial: Vec<u8>,
    /// Each with the bytes that it had in the stream, which sum to `held`.
    ready: VecDeque<(Event, u64)>,
    held: u64,
}

impl Assembly {
    pub(super) fn new(stream: u64, start: Mark) -> Self {
        let window = ReceiveWindow::new(start.offset, WINDOW as usize);
        Self { stream, window, next: start, length: None, partial: Vec::new(), ready: VecDeque::new(), held: 0 }
    }

    pub(super) fn next(&self) -> Mark {
        self.next
    }

    /// Where the stream would be if the user had nothing left to take.
    pub(super) fn taken(&self) -> u64 {
        self.next.offset - self.held
    }

    /// The first offset that there is no room for.
    pub(super) fn limit(&self) -> u64 {
        self.taken() + WINDOW
    }

    /// The first offset that has not arrived.
    pub(super) fn needed(&self) -> u64 {
        self.window.complete()
    }

    pub(super) fn arrived(&self) -> &Ranges {
        self.window.arrived()
    }

    /// Whether the next flush may fail to arrive for want of room.
    pub(super) fn is_crowded(&self) -> bool {
        self.held > WINDOW / 2
    }

    /// Takes as much of a piece as there is room for, and gives the end of that.
    pub(super) fn insert(&mut self, offset: u64, piece: &[u8]) -> Option<u64> {
        let length = self.limit().saturating_sub(offset).min(piece.len() as u64);
        (length > 0 && self.window.insert(offset, &piece[..length as usize])).then_some(offset + length)
    }

    /// Goes as far as the pieces are complete.
    pub(super) fn assemble(&mut self, opener: Option<&Opener>) -> Result<(), Forged> {
        loop {
            let (lacking, readable) = (self.length.unwrap_or(PREFIX) - self.partial.len(), self.window.readable());
            let count = lacking.min(readable.len());
            if count == 0 && lacking > 0 {
                return Ok(());
            }
            self.partial.extend_from_slice(&readable[..count]);
            self.window.consume(count as u64);
            match self.length {
                _ if count < lacking => {}
                None => self.begin_flush(opener)?,
                Some(_) => self.finish_flush(opener)?,
            }
        }
    }

    fn begin_flush(&mut self, opener: Option<&Opener>) -> Result<(), Forged> {
        let length = self.partial.first_chunk().map(|prefix| u32::from_le_bytes(*prefix) as usize);
        let length = length.filter(|&length| length <= MAX_FLUSH).ok_or(Forged)? + opener.map_or(0, |_| SIGNATURE);
        (self.length, self.partial) = (Some(length), Vec::with_capacity(length));
        Ok(())
    }

    fn finish_flush(&mut self, opener: Option<&Opener>) -> Result<(), Forged> {
        let mut flush = std::mem::take(&mut self.partial);
        let size = (PREFIX + flush.len()) as u64;
        if let Some(opener) = opener {
            flush.truncate(opener.verify(self.stream, Subject::Flush(self.next), &flush).ok_or(Forged)?.len());
        }
        self.ready.push_back((Event::Flush(self.next.flush, flush.into()), size));
        self.held += size;
        (self.next, self.length) = (Mark { flush: self.next.flush + 1, offset: self.next.offset + size }, None);
        Ok(())
    }

    /// Drops all that is not checked and begins again at `start`. The flushes before that are lost.
    pub(super) fn restart(&mut self, start: Mark) {
        match self.ready.back_mut() {
            _ if start.flush == self.next.flush => {}
            Some((Event::Lost(lost), _)) => lost.end = start.flush,
            _ => self.ready.push_back((Event::Lost(self.next.flush..start.flush), 0)),
        }
        self.window = ReceiveWindow::new(start.offset, WINDOW as usize);
        (self.next, self.length, self.partial) = (start, None, Vec::new());
    }

    pub(super) fn poll_event(&mut self) -> Option<Event> {
        let (event, size) = self.ready.pop_front()?;
        self.held -= size;
        Some(event)
    }

    /// Gives spare memory back.
    pub(super) fn shrink(&mut self) {
        self.window.shrink();
        self.ready.shrink_to_fit();
    }
}
