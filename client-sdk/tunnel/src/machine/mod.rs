//! A session between two ends, without I/O: packets and the time go in, and packets and events come out.

mod frame;
mod packet;
mod sequencer;
mod streams;
#[cfg(test)]
mod tests;

use std::time::{Duration, Instant};

use tidings_rendezvous::{Fault, Keys, Role, tame};

pub(crate) use self::packet::SUITE;
use self::packet::{Head, Kind};
use self::sequencer::Sequencer;
pub(crate) use self::streams::{Event, Input, MOST_CONNECTIONS, Streams};
use crate::greeting::{Answer, Hello};

/// An idle session is probed this often, or four times within the patience.
const HEARTBEAT: Duration = Duration::from_secs(5);
/// An offering end forgets a session that is not taken up within this time: another's answer may have come first.
const TAKEN_UP_WITHIN: Duration = Duration::from_secs(10);
/// A far end that has owed an answer for this long may be gone.
const OVERDUE_AFTER: Duration = Duration::from_millis(800);
/// What a packet may have beyond the size that its load was asked to have.
const SLACK: usize = 2048;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Side {
    Listening,
    Offering,
}

impl From<Side> for Role {
    fn from(side: Side) -> Self {
        if side == Side::Listening { Self::Asking } else { Self::Answering }
    }
}

pub(crate) struct Session {
    pub(crate) streams: Streams,
    side: Side,
    keys: Keys,
    sequencer: Sequencer,
    largest_load: usize,
    patience: Duration,
    expires_at: Instant,
    /// It ends once its connections have.
    is_retired: bool,
    ending: Option<String>,
    /// What the far end has yet to be told of that.
    last_words: Option<String>,
}

impl Session {
    pub(crate) fn new(side: Side, keys: Keys, largest_packet: usize, patience: Duration, now: Instant) -> Self {
        Self {
            streams: Streams::new(side),
            side,
            keys,
            sequencer: Sequencer::new(HEARTBEAT.min(patience / 4), now),
            largest_load: largest_packet.saturating_sub(SLACK).max(1),
            patience,
            expires_at: now + if side == Side::Offering { TAKEN_UP_WITHIN } else { patience },
            is_retired: false,
            ending: None,
            last_words: None,
        }
    }

    pub(crate) fn id(&self) -> u64 {
        self.keys.session
    }

    /// Why it is over, if it is.
    pub(crate) fn ending(&self) -> Option<&str> {
        self.ending.as_deref()
    }

    pub(crate) fn is_overdue(&self, now: Instant) -> bool {
        self.sequencer.awaited_since.is_some_and(|since| since + OVERDUE_AFTER <= now)
    }

    /// Asks for a connection to the target's port with this index, unless the session is over.
    pub(crate) fn open(&mut self, port: u16) -> Option<u64> {
        self.ending.is_none().then(|| self.streams.open(port))
    }

    pub(crate) fn retire(&mut self) {
        self.is_retired = true;
    }

    /// Ends it, unless the listener has taken it up.
    pub(crate) fn withdraw(&mut self) {
        if !self.may_speak() {
            self.end("the session was not taken up");
        }
    }

    /// Breaks its connections, here and at the far end.
    pub(crate) fn end(&mut self, reason: &str) {
        if self.ending.is_none() {
            self.last_words = self.may_speak().then(|| tame(reason.as_bytes()));
            self.end_here(reason.to_owned());
        }
    }

    /// Whatever the far end did not make, or made before the last that came, is ignored.
    pub(crate) fn handle_packet(&mut self, packet: &mut [u8], now: Instant) {
        let Some((head, load)) = Head::open(&self.keys, packet) else { return };
        if head.number <= self.sequencer.seen || self.ending.is_some() {
            return;
        } else if head.kind == Kind::Last {
            return self.end_here(format!("at the far end, {}", tame(load)));
        }
        self.expires_at = now + self.patience;
        let handled = match self.sequencer.handle(head, load.len(), now) {
            Ok(true) => self.streams.handle_load(load),
            other => other.map(drop),
        };
        if let Err(fault) = handled {
            self.end(&format!("the other end broke the protocol: {fault}"));
        }
    }

    pub(crate) fn handle_timeout(&mut self, now: Instant) {
        if self.expires_at <= now {
            self.end(&format!("the other end was out of reach for {:?}; a longer --patience waits on", self.patience));
        } else if self.is_retired && self.streams.is_empty() && self.sequencer.is_acknowledged() {
            self.end("the session is no longer needed");
        }
    }

    /// When time alone gives it something to do. An owner that cannot send need not wake for what would be sent.
    pub(crate) fn poll_timeout(&self, can_send: bool) -> Instant {
        match can_send && self.may_speak() {
            true => self.expires_at.min(self.sequencer.poll_timeout()),
            false => self.expires_at,
        }
    }

    /// Whether what was done to it or its streams may have given it something to send.
    pub(crate) fn has_news(&self) -> bool {
        self.streams.has_output() || self.ending.is_some() || self.is_retired
    }

    pub(crate) fn poll_packet(&mut self, now: Instant) -> Option<Vec<u8>> {
        if self.ending.is_some() || !self.may_speak() {
            return self.last_words.take().map(|it| self.sequencer.head(Kind::Last).seal(&self.keys, it.as_bytes()));
        }
        let (head, load) = self.sequencer.poll_packet(now, |size| self.streams.fill(size.min(self.largest_load)))?;
        Some(head.seal(&self.keys, &load))
    }

    /// An offering end sends nothing to an inbox until its owner has shown that it has the keys.
    fn may_speak(&self) -> bool {
        self.side == Side::Listening || self.sequencer.seen > 0
    }

    fn end_here(&mut self, reason: String) {
        self.streams.break_all(&reason);
        self.ending = Some(reason);
    }
}

/// For fuzzing: reads the bytes as each kind of greeting, as a packet, and as what a far end with the keys might seal.
pub fn reread(bytes: &[u8]) {
    if let Ok(hello) = Hello::decode(bytes) {
        assert!(bytes.starts_with(&hello.encode()));
    }
    if let Ok(answer) = Answer::decode(bytes) {
        assert!(bytes.starts_with(&answer.encode()));
    }
    let (keys, now) = (|side: Side| Keys::new(&SUITE, &[7; Keys::MATERIAL], side), Instant::now());
    let mut session = Session::new(Side::Offering, keys(Side::Offering), 1 << 20, HEARTBEAT, now);
    session.handle_packet(&mut bytes.to_vec(), now);
    assert_eq!(session.poll_packet(now), None, "a packet without the key was heeded");

    for (number, part) in (1..).zip(bytes.split(|&byte| byte == 0xff)) {
        let Some((&counts, load)) = part.split_first_chunk() else { continue };
        let [sequence, expected, gap] = counts.map(u64::from);
        let head = Head { number, kind: Kind::Plain, sequence, expected, gap };
        session.handle_packet(&mut head.seal(&keys(Side::Listening), load), now);
        while let Some(event) = session.streams.poll_event() {
            match event {
                Event::Opened(id, _) => session.streams.accept(id),
                Event::Changed(id) => session.streams.release(id, Some("enough")),
            }
        }
        while session.poll_packet(now).is_some() {}
    }
}
