//! One side's account of both directions: what the peer has yet to confirm, and what has yet to be read.
//!
//! Bytes are numbered from 0. The end of a direction takes a number too, so that it is confirmed as they are.

use bytes::{Buf, Bytes, BytesMut};

use super::message::{Flaw, Head, Kind, MOST_BYTES, SessionId};

/// One message on its way, and the next being filled.
const MOST_UNCONFIRMED: usize = 2 * MOST_BYTES;

#[derive(Default)]
pub(super) struct Ledger {
    unconfirmed: BytesMut,
    /// The number of the first of those.
    confirmed: u64,
    is_ended: bool,
    is_delivered: bool,
    unread: BytesMut,
    received: u64,
    has_received_end: bool,
    is_dropped: bool,
}

impl Ledger {
    /// Takes as much as there is room for.
    pub(super) fn write(&mut self, bytes: &[u8]) -> usize {
        let taken = bytes.len().min(MOST_UNCONFIRMED - self.unconfirmed.len());
        self.unconfirmed.extend_from_slice(&bytes[..taken]);
        taken
    }

    pub(super) fn end(&mut self) {
        self.is_ended = true;
    }

    /// Nobody writes or reads any more, so what arrives is confirmed and thrown away.
    pub(super) fn drop_stream(&mut self) {
        (self.is_ended, self.is_dropped, self.unread) = (true, true, BytesMut::new());
    }

    pub(super) fn has_news(&self) -> bool {
        !self.unconfirmed.is_empty() || (self.is_ended && !self.is_delivered)
    }

    /// The message with the oldest bytes that the peer has not confirmed.
    pub(super) fn news(&self, session: SessionId, hold: u8) -> Bytes {
        let length = self.unconfirmed.len().min(MOST_BYTES);
        let kind = if self.is_ended && length == self.unconfirmed.len() { Kind::Last } else { Kind::Bytes };
        Head { kind, hold, session, offset: self.confirmed, length }.encode(&self.unconfirmed[..length])
    }

    /// The peer has all before `offset`.
    pub(super) fn confirm(&mut self, offset: u64) -> Result<(), Flaw> {
        let (count, held) = (offset.saturating_sub(self.confirmed), self.unconfirmed.len() as u64);
        if count > held + u64::from(self.is_ended) {
            return Err(Flaw::OutOfStep);
        }
        self.is_delivered |= count > held;
        self.confirmed += count.min(held);
        discard(&mut self.unconfirmed, count.min(held) as usize);
        Ok(())
    }

    /// Whether another message may be accepted.
    pub(super) fn has_room(&self) -> bool {
        self.unread.len() <= MOST_BYTES
    }

    /// Keeps what is new of the peer's bytes from `offset` on.
    pub(super) fn accept(&mut self, offset: u64, bytes: &[u8], is_last: bool) -> Result<(), Flaw> {
        let known = self.received.checked_sub(offset).ok_or(Flaw::OutOfStep)?;
        let new = usize::try_from(known).ok().and_then(|known| bytes.get(known..));
        if let Some(new) = new.filter(|_| !self.has_received_end) {
            self.unread.extend_from_slice(if self.is_dropped { &[] } else { new });
            self.received += new.len() as u64 + u64::from(is_last);
            self.has_received_end = is_last;
        }
        Ok(())
    }

    /// The number of the next byte that is wanted.
    pub(super) fn received(&self) -> u64 {
        self.received
    }

    pub(super) fn unread(&self) -> &[u8] {
        &self.unread
    }

    pub(super) fn consume(&mut self, count: usize) {
        discard(&mut self.unread, count);
    }

    pub(super) fn has_received_end(&self) -> bool {
        self.has_received_end
    }

    pub(super) fn is_ended(&self) -> bool {
        self.is_ended
    }

    /// Whether the peer has confirmed the end.
    pub(super) fn is_delivered(&self) -> bool {
        self.is_delivered
    }

    pub(super) fn is_dropped(&self) -> bool {
        self.is_dropped
    }
}

/// An idle session holds no memory.
fn discard(buffer: &mut BytesMut, count: usize) {
    buffer.advance(count);
    if buffer.is_empty() {
        *buffer = BytesMut::new();
    }
}

#[cfg(test)]
mod tests {
    use super::super::message::HEAD;
    use super::*;

    #[test]
    fn messages_that_are_lost_repeated_and_late_give_each_byte_once() {
        for seed in 0..50 {
            let mut random = fastrand::Rng::with_seed(seed);
            let sent: Vec<u8> = (0..random.usize(..3000)).map(|_| random.u8(..)).collect();
            let (mut sender, mut receiver) = (Ledger::default(), Ledger::default());
            let (mut rest, mut messages, mut confirmations) = (&sent[..], Vec::new(), Vec::new());
            while !sender.is_delivered() {
                rest = &rest[sender.write(&rest[..random.usize(..100).min(rest.len())])..];
                if rest.is_empty() {
                    sender.end();
                }
                messages.push(sender.news([0; 16], 0));
                let message = random.choice(&messages).unwrap();
                let head = Head::decode(message).unwrap();
                receiver.accept(head.offset, &message[HEAD..], head.kind == Kind::Last).unwrap();
                confirmations.push(receiver.received());
                sender.confirm(*random.choice(&confirmations).unwrap()).unwrap();
            }
            assert!(receiver.unread() == sent && receiver.has_received_end() && !sender.has_news(), "seed {seed}");
        }
    }

    #[test]
    fn a_writer_is_bounded_until_the_peer_confirms() {
        let (mut ledger, plenty) = (Ledger::default(), vec![0; 4 * MOST_BYTES]);
        assert_eq!([ledger.write(&plenty), ledger.write(&plenty)], [MOST_UNCONFIRMED, 0]);
        ledger.confirm(7).unwrap();
        assert_eq!(ledger.write(&plenty), 7);
    }

    #[test]
    fn a_gap_or_a_confirmation_of_the_unsent_is_refused() {
        let mut ledger = Ledger::default();
        ledger.write(b"abc");
        assert_eq!([ledger.confirm(4), ledger.confirm(u64::MAX)], [Err(Flaw::OutOfStep), Err(Flaw::OutOfStep)]);
        assert_eq!(ledger.accept(1, b"x", false), Err(Flaw::OutOfStep));
    }
}
