//! The receiver's side of a session. Its credit bounds what waits here, whichever path brought it.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use bytes::Bytes;
use tidings_rendezvous::{Keys, tame};

use super::packet::{Packet, Stage, Status};
use super::window;

pub(crate) struct Inflow {
    keys: Keys,
    /// Of the last packet, and so its nonce.
    number: u64,
    largest_load: usize,
    window: u64,
    is_admitted: bool,
    /// By their sequence, from `handed_over` on.
    loads: BTreeMap<u64, Bytes>,
    handed_over: u64,
    /// Its credit is the one that was last sent.
    status: Status,
    owes_status: bool,
    /// `None` until the sender has shown that it has the keys.
    brokers: Option<Vec<String>>,
    heard_at: Instant,
    farewell: Option<String>,
}

impl Inflow {
    pub(crate) fn new(keys: Keys, fragment_size: usize, now: Instant) -> Self {
        Self {
            keys,
            number: 0,
            // A load begins with its kind.
            largest_load: fragment_size + 1,
            window: window(fragment_size) as u64,
            is_admitted: false,
            loads: BTreeMap::new(),
            handed_over: 0,
            status: Status::default(),
            owes_status: false,
            brokers: None,
            heard_at: now,
            farewell: None,
        }
    }

    pub(crate) fn id(&self) -> u64 {
        self.keys.session
    }

    /// Those that the sender uses, once it has taken the session up.
    pub(crate) fn brokers(&self) -> Option<&[String]> {
        self.brokers.as_deref()
    }

    pub(crate) fn silence(&self, now: Instant) -> Duration {
        now.saturating_duration_since(self.heard_at)
    }

    /// Why the sender has left, if it has.
    pub(crate) fn farewell(&self) -> Option<&str> {
        self.farewell.as_deref()
    }

    pub(crate) fn stage(&self) -> &Stage {
        &self.status.stage
    }

    /// Until now the sender has had no credit.
    pub(crate) fn admit(&mut self) {
        self.is_admitted = true;
    }

    pub(crate) fn set_stage(&mut self, stage: Stage) {
        if stage.is_last() {
            self.loads.clear();
        }
        self.owes_status |= stage != self.status.stage;
        self.status.stage = stage;
    }

    pub(crate) fn set_done(&mut self, bytes: u64) {
        self.status.done = bytes;
    }

    pub(crate) fn handle_packet(&mut self, mut packet: Vec<u8>, now: Instant) {
        let Some((number, sealed)) = self.keys.open(&mut packet) else { return };
        let path = match Packet::decode(sealed) {
            Ok(Packet::Piece { path, sequence, load }) => {
                let (length, end) = (load.len(), packet.len() - Keys::TAG);
                self.keep(sequence, Bytes::from(packet).slice(end - length..end));
                path
            }
            Ok(Packet::Probe { path, brokers }) => {
                self.brokers = Some(brokers);
                path
            }
            Ok(Packet::Bye(reason)) => return self.farewell = Some(tame(reason)),
            Err(_) => return,
        };
        if number > self.status.seen[path] {
            (self.status.seen[path], self.heard_at, self.owes_status) = (number, now, true);
        }
    }

    fn keep(&mut self, sequence: u64, load: Bytes) {
        let is_wanted = (self.status.next..self.status.credit).contains(&sequence) && !self.stage().is_last();
        if is_wanted && load.len() <= self.largest_load {
            self.loads.insert(sequence, load);
            while self.loads.contains_key(&self.status.next) {
                self.status.next += 1;
            }
        }
    }

    /// The next in order, for a caller that has room for it.
    pub(crate) fn poll_load(&mut self) -> Option<Bytes> {
        let load = self.loads.remove(&self.handed_over)?;
        self.handed_over += 1;
        Some(load)
    }

    pub(crate) fn poll_status(&mut self) -> Option<Vec<u8>> {
        let credit = if self.is_admitted { self.handed_over + self.window } else { 0 };
        if !std::mem::take(&mut self.owes_status) && credit < self.status.credit + self.window / 4 {
            return None;
        }
        self.status.credit = credit;
        self.status.beyond.clear();
        self.loads.range(self.status.next..).for_each(|(&sequence, _)| self.status.note(sequence));
        self.number += 1;
        Some(self.keys.seal(self.number, &self.status.encode(), &[]))
    }
}
