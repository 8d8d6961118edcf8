//! The receiver's dealings with one sender: a session, between the links and its writer.

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use parking_lot::Mutex;
use tidings_rendezvous::Keys;
use tokio::sync::mpsc;

use super::writer::{Depot, Halt, Notes, Writer};
use crate::greeting::Offer;
use crate::item::shown;
use crate::links::Links;
use crate::machine::{Inflow, Stage};
use crate::{MOST_PATHS, handover};

/// How long a sender that has not said farewell is taken to be waiting for its answer.
const LINGER: Duration = Duration::from_secs(10);

pub(super) struct Session {
    pub(super) flow: Inflow,
    /// The sender's.
    pub(super) inbox: String,
    fragment_size: usize,
    work: Work,
    notes: Arc<Mutex<Notes>>,
    /// The paths that await a status.
    asking: Vec<usize>,
}

enum Work {
    Queued,
    Writing(mpsc::Sender<Bytes>),
    /// Its writer has been told to stop, and may yet deliver.
    Stopping,
    /// It is kept to repeat its answer, and so that the sender's further offers are known.
    Over,
}

impl Session {
    pub(super) fn new(keys: Keys, offer: Offer, now: Instant) -> Self {
        Self {
            flow: Inflow::new(keys, offer.fragment_size, now),
            inbox: offer.card.inbox,
            fragment_size: offer.fragment_size,
            work: Work::Queued,
            notes: Arc::default(),
            asking: Vec::new(),
        }
    }

    /// Whether its sender has chosen this answer, of all that it may have got.
    pub(super) fn is_taken_up(&self) -> bool {
        self.flow.brokers().is_some()
    }

    pub(super) fn awaits_turn(&self) -> bool {
        matches!(self.work, Work::Queued) && self.is_taken_up()
    }

    pub(super) fn is_over(&self) -> bool {
        matches!(self.work, Work::Over)
    }

    /// Whether it is over, and its sender may not know that yet.
    pub(super) fn lingers(&self, now: Instant) -> bool {
        let has_answer = matches!(self.flow.stage(), Stage::Confirmed | Stage::Refused(_));
        has_answer && self.flow.farewell().is_none() && self.flow.silence(now) < LINGER
    }

    /// That of its item, while it is written.
    pub(super) fn name(&self) -> Option<OsString> {
        matches!(self.work, Work::Writing(_)).then(|| self.notes.lock().name.clone()).flatten()
    }

    /// The bytes that are written, and the item's size.
    pub(super) fn progress(&self) -> Option<(u64, u64)> {
        let notes = matches!(self.work, Work::Writing(_)).then(|| self.notes.lock())?;
        Some((notes.done, notes.total))
    }

    /// The writer ends at the latest when the session is stopped or dropped.
    pub(super) fn admit(&mut self, depot: Arc<Depot>) -> Writer {
        let (feed, loads) = mpsc::channel(handover(self.fragment_size));
        self.work = Work::Writing(feed);
        self.flow.admit();
        Writer { depot, fragment_size: self.fragment_size, loads, notes: self.notes.clone() }
    }

    pub(super) fn stop(&mut self) {
        match self.work {
            Work::Queued => self.conclude(&Err(Halt::Unwanted)),
            Work::Writing(_) => self.work = Work::Stopping,
            Work::Stopping | Work::Over => {}
        }
    }

    pub(super) fn conclude(&mut self, outcome: &Result<PathBuf, Halt>) {
        let item = self.notes.lock().name.as_ref().map_or("an item".to_owned(), |name| format!("`{}`", shown(name)));
        self.work = Work::Over;
        self.flow.set_stage(match outcome {
            Ok(_) => Stage::Confirmed,
            Err(Halt::Unwanted) => {
                if let Some(reason) = self.flow.farewell() {
                    tracing::warn!("the sender of {item} has left, since {reason}; what has come is kept for it");
                }
                Stage::Left
            }
            Err(Halt::Refused(reason)) => {
                tracing::warn!("{item} is refused: {reason}");
                Stage::Refused(reason.clone())
            }
            Err(Halt::Disk(error)) => {
                tracing::warn!("{item} is refused: cannot write {error}");
                Stage::Refused(format!("it cannot be written there: {}", error.cause))
            }
        });
    }

    pub(super) fn receive(&mut self, path: usize, packet: &[u8], now: Instant) {
        self.flow.handle_packet(packet.to_vec(), now);
        if self.flow.farewell().is_some() {
            self.stop();
        } else if !self.asking.contains(&path) {
            self.asking.push(path);
        }
    }

    /// Passes loads to the writer, and its news to the sender.
    pub(super) fn pump(&mut self, links: &mut Links) {
        if let Work::Writing(feed) = &self.work {
            while let Ok(room) = feed.try_reserve()
                && let Some(load) = self.flow.poll_load()
            {
                room.send(load);
            }
            let notes = self.notes.lock();
            self.flow.set_stage(notes.stage.clone());
            self.flow.set_done(notes.done);
        }
        // Nothing goes to an inbox until its owner has shown that it has the keys.
        if self.is_taken_up()
            && self.flow.farewell().is_none()
            && let Some(status) = self.flow.poll_status()
        {
            for path in (0..MOST_PATHS).filter(|path| self.asking.is_empty() || self.asking.contains(path)) {
                if links.has_room(path) {
                    links.send(path, &self.inbox, &status);
                }
            }
            self.asking.clear();
        }
    }
}
