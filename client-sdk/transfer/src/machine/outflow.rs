//! The sender's side of a session. Each path asks for work when it has room, and so goes at its own rate.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use bytes::Bytes;
use tidings_rendezvous::{Keys, tame};

use super::packet::{Packet, Stage, Status};
use super::path::{Flight, Path};
use super::window;
use crate::MOST_PATHS;

/// Loads that may wait for a path.
const MOST_READY: usize = 2;
/// What an idle path allows a piece on another beyond two of its own round trips, before it sends that too: while the
/// receiver has no room for more, and otherwise.
const GRACE_IN_NEED: Duration = Duration::from_millis(20);
const GRACE: Duration = Duration::from_millis(250);
/// What it allows a path's share.
const GRACE_FOR_SHARE: Duration = Duration::from_secs(2);

pub(crate) struct Outflow {
    keys: Keys,
    /// Of the last packet. A piece that is sent again gets a new one, so it serves as the nonce.
    number: u64,
    /// Those that the receiver may lack, by their sequence.
    pieces: BTreeMap<u64, Piece>,
    /// Those of them that no path has.
    ready: BTreeSet<u64>,
    next_sequence: u64,
    /// It holds no more, whatever credit it is given.
    most_pieces: usize,
    /// Each path's first fragment, which the others leave to it so that no broker sees them all.
    shares: [Share; MOST_PATHS],
    paths: [Path; MOST_PATHS],
    status: Status,
    status_number: u64,
    heard_at: Instant,
}

#[derive(Clone, Copy, PartialEq)]
enum Share {
    None,
    Piece(u64),
    TakenOver,
}

struct Piece {
    load: Bytes,
    /// Its latest, and the path of that.
    flight: Option<(usize, Flight)>,
}

impl Outflow {
    pub(crate) fn new(keys: Keys, fragment_size: usize, now: Instant) -> Self {
        Self {
            keys,
            number: 0,
            pieces: BTreeMap::new(),
            ready: BTreeSet::new(),
            next_sequence: 0,
            most_pieces: window(fragment_size),
            shares: [Share::None; MOST_PATHS],
            paths: std::array::from_fn(|_| Path::new(fragment_size)),
            status: Status::default(),
            status_number: 0,
            heard_at: now,
        }
    }

    pub(crate) fn id(&self) -> u64 {
        self.keys.session
    }

    pub(crate) fn stage(&self) -> &Stage {
        &self.status.stage
    }

    /// The bytes of the item that the receiver has written.
    pub(crate) fn done(&self) -> u64 {
        self.status.done
    }

    pub(crate) fn silence(&self, now: Instant) -> Duration {
        now.saturating_duration_since(self.heard_at)
    }

    /// Whether one path may have carried all the fragments that were sent.
    pub(crate) fn is_seen_whole(&self) -> bool {
        self.shares.iter().filter(|share| matches!(share, Share::Piece(_))).count() == 1
    }

    pub(crate) fn wants_load(&self) -> bool {
        self.has_credit() && self.ready.len() < MOST_READY
    }

    fn has_credit(&self) -> bool {
        self.next_sequence < self.status.credit && self.pieces.len() < self.most_pieces
    }

    pub(crate) fn push(&mut self, load: Bytes) {
        self.pieces.insert(self.next_sequence, Piece { load, flight: None });
        self.ready.insert(self.next_sequence);
        self.next_sequence += 1;
    }

    pub(crate) fn handle_packet(&mut self, mut packet: Vec<u8>, now: Instant) {
        let Some((number, sealed)) = self.keys.open(&mut packet) else { return };
        // A faster path may have brought a later one.
        let Some(status) = Status::decode(sealed).ok().filter(|_| number > self.status_number) else { return };
        self.pieces.retain(|&sequence, _| !status.has(sequence));
        self.ready.retain(|&sequence| !status.has(sequence));
        for (path, &seen) in self.paths.iter_mut().zip(&status.seen) {
            for lost in path.handle_seen(seen, |sequence| status.has(sequence), now) {
                let latest = self.pieces.get(&lost.sequence).and_then(|piece| piece.flight);
                if latest.is_some_and(|(_, latest)| latest.number == lost.number) {
                    self.ready.insert(lost.sequence);
                }
            }
        }
        (self.status, self.status_number, self.heard_at) = (status, number, now);
    }

    /// The next packet for this path. `brokers` are those that all the paths lead through.
    pub(crate) fn poll_packet(&mut self, path: usize, brokers: &[String], now: Instant) -> Option<Vec<u8>> {
        if self.paths[path].poll_probe(now) {
            self.number += 1;
            return Some(Packet::Probe { path, brokers: brokers.to_vec() }.seal(&self.keys, self.number));
        } else if !self.paths[path].has_room() {
            return None;
        }
        let sequence = self.ready.pop_first().or_else(|| self.straggler(path, now))?;
        let piece = self.pieces.get_mut(&sequence)?;
        self.number += 1;
        let flight = Flight { number: self.number, sequence, length: piece.load.len(), sent_at: now };
        match piece.flight.replace((path, flight)) {
            None if self.shares[path] == Share::None && matches!(self.status.stage, Stage::Starts(_)) => {
                self.shares[path] = Share::Piece(sequence);
            }
            Some((other, _)) if other != path && self.shares[other] == Share::Piece(sequence) => {
                self.shares[other] = Share::TakenOver;
            }
            _ => {}
        }
        self.paths[path].send(flight);
        Some(Packet::Piece { path, sequence, load: &piece.load }.seal(&self.keys, self.number))
    }

    /// The first piece that this path would long have delivered. Whether its own is slow or dead makes no difference.
    fn straggler(&self, idle: usize, now: Instant) -> Option<u64> {
        let grace = if self.has_credit() { GRACE } else { GRACE_IN_NEED };
        let is_late = |(path, flight): &(usize, Flight)| {
            let grace = if self.shares[*path] == Share::Piece(flight.sequence) { GRACE_FOR_SHARE } else { grace };
            *path != idle && flight.sent_at + 2 * self.paths[idle].round_trip() + grace <= now
        };
        self.pieces.values().filter_map(|piece| piece.flight).find(is_late).map(|(_, flight)| flight.sequence)
    }

    /// The last packet. The reason is empty if the sender has its answer.
    pub(crate) fn farewell(&mut self, reason: &str) -> Vec<u8> {
        self.number += 1;
        Packet::Bye(tame(reason.as_bytes()).as_bytes()).seal(&self.keys, self.number)
    }
}
