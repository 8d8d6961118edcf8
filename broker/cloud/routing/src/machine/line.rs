//! One end of a line: messages cut into items and joined again, under the line's own flow control.

use std::collections::VecDeque;

use bytes::Bytes;
use tidings_wire::Malformed;

use super::packet::Item;
use super::{Received, SendError};
use crate::Service;

/// A message may be sent while less than this is sent and not yet read.
const WINDOW: usize = 1 << 20;
/// What a message is charged beside its bytes.
const MESSAGE_COST: usize = 64;
/// A piece of a message from this size on is shared, and ends its segment. Smaller ones are copied.
const SHARED_PIECE: usize = 16 << 10;
/// Room for a message is at most this many times what has arrived of it, whatever length it declares.
const TRUST: usize = 32;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Direction {
    #[default]
    Open,
    /// Closed here, which the other end has yet to be told.
    Closing,
    Closed,
}

/// What an item or a break gave the owner to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stir {
    Readable,
    Writable,
}

#[derive(Debug, Default)]
pub(super) struct LineEnd {
    unannounced: Option<Service>,
    sending: Direction,
    outbox: VecDeque<Bytes>,
    /// How much of the first in the outbox is in segments.
    offset: usize,
    /// Charged and not yet credited.
    spent: usize,
    receiving: Direction,
    inbox: VecDeque<Bytes>,
    /// A message that is arriving, and its length.
    partial: Option<(Vec<u8>, usize)>,
    /// The other end's `spent`, as far as it has arrived, and how much of that has been read.
    taken: usize,
    read: usize,
}

impl LineEnd {
    pub(super) fn opening(service: Service) -> Self {
        Self { unannounced: Some(service), ..Self::default() }
    }

    pub(super) fn can_send(&self) -> bool {
        self.sending == Direction::Open
    }

    pub(super) fn send(&mut self, message: Bytes) -> Result<(), SendError> {
        if !self.can_send() {
            return Err(SendError::Closed);
        }
        if self.spent >= WINDOW {
            return Err(SendError::Full(message));
        }
        self.spent += message.len() + MESSAGE_COST;
        self.outbox.push_back(message);
        Ok(())
    }

    pub(super) fn receive(&mut self) -> Received {
        match self.inbox.pop_front() {
            Some(message) => {
                self.read += message.len() + MESSAGE_COST;
                Received::Message(message)
            }
            None if self.receiving == Direction::Open => Received::Nothing,
            None => Received::Ended,
        }
    }

    pub(super) fn finish(&mut self) {
        if self.sending == Direction::Open {
            self.sending = Direction::Closing;
        }
    }

    pub(super) fn stop(&mut self) {
        self.inbox = VecDeque::new();
        self.stop_receiving();
    }

    fn stop_receiving(&mut self) {
        self.partial = None;
        if self.receiving == Direction::Open {
            self.receiving = Direction::Closing;
        }
    }

    /// What has arrived whole can still be read.
    pub(super) fn sever(&mut self) {
        let inbox = std::mem::take(&mut self.inbox);
        *self = Self { sending: Direction::Closed, receiving: Direction::Closed, inbox, ..Self::default() };
    }

    pub(super) fn is_over(&self) -> bool {
        (self.sending, self.receiving) == (Direction::Closed, Direction::Closed) && self.inbox.is_empty()
    }

    pub(super) fn has_items(&self) -> bool {
        self.unannounced.is_some()
            || !self.outbox.is_empty()
            || self.sending == Direction::Closing
            || self.receiving == Direction::Closing
            || self.owes_credit()
    }

    fn owes_credit(&self) -> bool {
        self.receiving == Direction::Open && self.read >= WINDOW / 4
    }

    /// Appends items until `items` has about `room` bytes. A piece that is returned must follow them and end the segment.
    pub(super) fn write(&mut self, number: u64, items: &mut Vec<u8>, room: usize) -> Option<Bytes> {
        if let Some(service) = self.unannounced.take() {
            Item::Open(service).encode_head(number, items);
        }
        if self.receiving == Direction::Closing {
            self.receiving = Direction::Closed;
            Item::Stop.encode_head(number, items);
        }
        if self.owes_credit() {
            self.taken -= self.read;
            Item::Credit(std::mem::take(&mut self.read) as u64).encode_head(number, items);
        }
        while let Some(message) = self.outbox.front() {
            let left = room.checked_sub(items.len() + Item::OVERHEAD).filter(|&left| left > 0)?;
            let range = self.offset..message.len().min(self.offset + left);
            let piece = &message[range.clone()];
            let item = if self.offset == 0 { Item::Begin(message.len() as u32, piece) } else { Item::More(piece) };
            item.encode_head(number, items);
            let shared = (piece.len() >= SHARED_PIECE).then(|| message.slice(range.clone()));
            if shared.is_none() {
                items.extend_from_slice(piece);
            }
            self.offset = range.end;
            if self.offset == message.len() {
                self.outbox.pop_front();
                self.offset = 0;
            }
            if shared.is_some() {
                return shared;
            }
        }
        if self.sending == Direction::Closing {
            self.sending = Direction::Closed;
            Item::Finish.encode_head(number, items);
        }
        None
    }

    pub(super) fn read(&mut self, item: Item<'_>, largest: usize) -> Result<Option<Stir>, Malformed> {
        match item {
            Item::Open(_) => Err(Malformed("a line is opened twice")),
            Item::Credit(bytes) => {
                let was_full = self.spent >= WINDOW;
                self.spent = self.spent.saturating_sub(bytes.try_into().unwrap_or(usize::MAX));
                Ok((was_full && self.spent < WINDOW).then_some(Stir::Writable))
            }
            Item::Stop => {
                (self.sending, self.outbox) = (Direction::Closed, VecDeque::new());
                Ok(Some(Stir::Writable))
            }
            _ if self.receiving != Direction::Open => Ok(None),
            Item::Finish => {
                (self.receiving, self.partial) = (Direction::Closed, None);
                Ok(Some(Stir::Readable))
            }
            // Only this line ends, since the two brokers' settings may differ by mistake.
            Item::Begin(length, _) if length as usize > largest => {
                tracing::warn!(length, largest, "a message is too large; give all brokers one limits.message_size");
                self.stop_receiving();
                Ok(Some(Stir::Readable))
            }
            Item::Begin(..) if self.taken >= WINDOW || self.partial.is_some() => {
                Err(Malformed("a message begins out of turn"))
            }
            Item::Begin(length, piece) => {
                self.taken += length as usize + MESSAGE_COST;
                self.join(Vec::new(), length as usize, piece)
            }
            Item::More(piece) => {
                let (message, length) = self.partial.take().ok_or(Malformed("a message goes on that never began"))?;
                self.join(message, length, piece)
            }
        }
    }

    fn join(&mut self, mut message: Vec<u8>, length: usize, piece: &[u8]) -> Result<Option<Stir>, Malformed> {
        let arrived = message.len() + piece.len();
        if arrived > length {
            return Err(Malformed("a message is longer than it declares"));
        }
        if arrived > message.capacity() {
            message.reserve_exact(length.min(arrived.saturating_mul(TRUST)) - message.len());
        }
        message.extend_from_slice(piece);
        if arrived < length {
            self.partial = Some((message, length));
            return Ok(None);
        }
        self.inbox.push_back(message.into());
        Ok((self.inbox.len() == 1).then_some(Stir::Readable))
    }
}
