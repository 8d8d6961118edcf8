//! One end of a link between two hosts: a reliable stream each way, and lossy messages beside it.
//!
//! Every datagram has a new number, also when it repairs another. So an acknowledgement is never ambiguous, and the
//! number can serve as a nonce. After any call, drain [`Connection::poll_transmit`] and heed
//! [`Connection::poll_timeout`].

mod flight;
mod fuzz;
mod keys;
mod lossy;
mod packet;
mod path_size;
mod receipts;
mod receive;
#[cfg(test)]
mod simulation;
mod streams;
#[cfg(test)]
mod tests;
mod transmit;

use std::io::{self, ErrorKind};
use std::time::{Duration, Instant};

use self::flight::Flight;
pub(crate) use self::keys::Keys;
pub(crate) use self::packet::Header;
use self::path_size::PathSize;
use self::receipts::Receipts;
use self::streams::{Incoming, Outgoing};
use super::SAFE_SIZE;

/// The header and the number, which are never encrypted.
const CLEAR_SIZE: usize = Header::SIZE + 8;

/// A link that has heard nothing for so long pings. That finds a dead peer, and keeps a firewall's door open.
const KEEP_ALIVE: Duration = Duration::from_secs(10);
/// Pings in vain before the peer counts as dead: about a minute's. A pause of our own process uses up only one.
const MOST_RETRIES: u32 = 64;
/// How long a link that has been dropped goes on delivering.
const LONGEST_LINGER: Duration = Duration::from_secs(30);
/// A link that has carried nothing for so long gives its buffers back.
const REST: Duration = Duration::from_secs(1);
/// Nothing acknowledges the last word, so it is said several times.
const FAREWELLS: u8 = 3;

/// Why a link has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Ending {
    #[error("the link has been closed")]
    Closed,
    #[error("the other side has closed the link")]
    Gone,
    #[error("the other side does not know this link; it may have restarted")]
    Forgotten,
    #[error("nothing listens at the other side's port any more")]
    Refused,
    #[error("the other side has not answered for a minute")]
    Silent,
    #[error("too many forged datagrams have arrived for the link's keys to be trusted")]
    Forged,
}

impl From<Ending> for io::Error {
    fn from(ending: Ending) -> Self {
        let kind = match ending {
            Ending::Closed | Ending::Forged => ErrorKind::ConnectionAborted,
            Ending::Gone | Ending::Forgotten | Ending::Refused => ErrorKind::ConnectionReset,
            Ending::Silent => ErrorKind::TimedOut,
        };
        Self::new(kind, ending)
    }
}

pub(crate) struct Connection {
    header: Header,
    keys: Option<Keys>,
    next_number: u64,
    outgoing: Outgoing,
    incoming: Incoming,
    lossy_out: lossy::Queue,
    lossy_in: lossy::Queue,
    lossy_has_turn: bool,
    flight: Flight,
    receipts: Receipts,
    path_size: PathSize,
    must_ping: bool,
    heard_at: Instant,
    busy_at: Option<Instant>,
    abandoned_at: Option<Instant>,
    ending: Option<Ending>,
    farewells: u8,
}

impl Connection {
    /// The largest lossy message. It fits every path, since it could not be cut up should the path shrink.
    pub(crate) const LARGEST_LOSSY: usize = SAFE_SIZE - CLEAR_SIZE - 1 - keys::TAG_SIZE;

    /// One without keys.
    pub(crate) fn new(now: Instant, link: u64) -> Self {
        Self {
            header: Header::new(Header::PLAIN, link),
            keys: None,
            next_number: 0,
            outgoing: Outgoing::default(),
            incoming: Incoming::default(),
            lossy_out: lossy::Queue::default(),
            lossy_in: lossy::Queue::default(),
            lossy_has_turn: false,
            flight: Flight::default(),
            receipts: Receipts::default(),
            path_size: PathSize::default(),
            must_ping: false,
            heard_at: now,
            busy_at: None,
            abandoned_at: None,
            ending: None,
            farewells: 0,
        }
    }

    /// The one to take this one's place once it has agreed on keys. Nothing that was said without keys carries over.
    /// It begins with a ping, which shows the peer that the keys are in use.
    pub(crate) fn successor(&self, now: Instant, keys: Keys) -> Self {
        let header = Header::new(Header::SEALED, self.header.link);
        let mut sealed = Self { header, keys: Some(keys), must_ping: true, ..Self::new(now, header.link) };
        sealed.flight.round_trip = self.flight.round_trip;
        sealed
    }

    /// Takes some bytes of the stream. 0 means that there is no room yet.
    pub(crate) fn write(&mut self, bytes: &[u8]) -> Result<usize, Ending> {
        self.check()?;
        if self.outgoing.is_finished() {
            return Err(Ending::Closed);
        }
        let taken = bytes.len().min(self.outgoing.room());
        self.outgoing.window.push(&bytes[..taken]);
        Ok(taken)
    }

    /// Ends the stream, and says whether all of it has arrived.
    pub(crate) fn finish(&mut self) -> Result<bool, Ending> {
        self.outgoing.finish();
        match (self.outgoing.outstanding(), self.ending) {
            // A peer that has left has no use for the end.
            (0, _) | (1, Some(_)) => Ok(true),
            (_, ending) => ending.map_or(Ok(false), Err),
        }
    }

    /// Whether [`Connection::write`] or [`Connection::finish`], whichever waits, has something new to say.
    pub(crate) fn is_writable(&self) -> bool {
        let outgoing = &self.outgoing;
        self.ending.is_some() || if outgoing.is_finished() { outgoing.outstanding() == 0 } else { outgoing.room() > 0 }
    }

    /// The next bytes of the stream, which may be none yet. `None` is its end.
    pub(crate) fn readable(&self) -> Result<Option<&[u8]>, Ending> {
        match self.incoming.readable() {
            [] if self.incoming.is_at_end() => Ok(None),
            [] => self.check().map(|()| Some(&[][..])),
            bytes => Ok(Some(bytes)),
        }
    }

    /// Moves past some of what is [readable](Connection::readable).
    pub(crate) fn consume(&mut self, now: Instant, count: usize) {
        self.must_ping |= self.incoming.consume(count);
        self.busy_at = Some(now);
    }

    pub(crate) fn has_room_for_lossy(&self) -> Result<bool, Ending> {
        self.check().map(|()| self.lossy_out.has_room())
    }

    /// Takes a message of at most [`Connection::LARGEST_LOSSY`] bytes, if there is room.
    pub(crate) fn send_lossy(&mut self, message: &[u8]) {
        self.lossy_out.push(message);
    }

    pub(crate) fn has_lossy(&self) -> bool {
        self.lossy_in.next_size().is_some()
    }

    pub(crate) fn receive_lossy(&mut self) -> Result<Option<Vec<u8>>, Ending> {
        self.lossy_in.lengthen();
        self.lossy_in.pop().map_or_else(|| self.check().map(|()| None), |message| Ok(Some(message)))
    }

    /// Nobody will read or write any more. The link ends once what was written has arrived. Until then it keeps nothing
    /// of the peer's, who may be a stranger that has been turned away.
    pub(crate) fn abandon(&mut self, now: Instant) {
        self.outgoing.finish();
        self.abandoned_at.get_or_insert(now);
        self.must_ping |= self.incoming.skip_to(self.incoming.window.arrived().end());
        self.incoming.window.shrink();
        self.lossy_in = lossy::Queue::default();
        self.end_if_done_lingering(now);
    }

    fn end_if_done_lingering(&mut self, now: Instant) {
        let Some(since) = self.abandoned_at else { return };
        if self.outgoing.outstanding() == 0 || now >= since + LONGEST_LINGER {
            self.end(Ending::Closed);
        }
    }

    /// Ends the link at once. What has arrived can still be read.
    pub(crate) fn end(&mut self, ending: Ending) {
        if self.ending.is_none() {
            self.ending = Some(ending);
            self.farewells = if matches!(ending, Ending::Closed | Ending::Forged) { FAREWELLS } else { 0 };
        }
    }

    /// Fails once the link has ended.
    pub(crate) fn check(&self) -> Result<(), Ending> {
        self.ending.map_or(Ok(()), Err)
    }

    /// When to call [`Connection::handle_timeout`]. Ask when [`Connection::poll_transmit`] has found nothing at `now`.
    pub(crate) fn poll_timeout(&self, now: Instant) -> Option<Instant> {
        self.check().ok()?;
        let timers = [
            self.receipts.due_at(),
            self.flight.poll_timeout(),
            self.flight.paced_until(now).filter(|_| self.has_cargo() && self.flight.has_room()),
            self.flight.is_empty().then(|| self.heard_at + KEEP_ALIVE),
            self.busy_at.map(|at| at + REST),
            self.abandoned_at.map(|at| at + LONGEST_LINGER),
        ];
        timers.into_iter().flatten().min()
    }

    /// It does no harm to call it early.
    pub(crate) fn handle_timeout(&mut self, now: Instant) {
        self.repair_losses(now);
        self.must_ping |= self.flight.poll_retry(now) || (self.flight.is_empty() && now >= self.heard_at + KEEP_ALIVE);
        if self.flight.retries() > MOST_RETRIES {
            self.end(Ending::Silent);
        }
        if self.busy_at.take_if(|at| now >= *at + REST).is_some() {
            self.outgoing.window.shrink();
            self.incoming.window.shrink();
            self.lossy_out.shrink();
            self.lossy_in.shrink();
            self.flight.shrink();
        }
        self.end_if_done_lingering(now);
    }

    fn has_cargo(&self) -> bool {
        self.outgoing.window.has_due() || self.lossy_out.next_size().is_some()
    }
}
