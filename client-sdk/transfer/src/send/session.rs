//! The sender's dealings with one receiver: a session, between its reader and the links.

use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use tidings_rendezvous::Keys;
use tokio::sync::mpsc;

use super::reader::{Job, Reader};
use crate::greeting::{Answer, Place};
use crate::links::Links;
use crate::machine::{Outflow, Stage};
use crate::{MOST_PATHS, handover};

/// More than a receiver passes through.
const MOST_STAGES: usize = 4;

pub(super) struct Session {
    pub(super) flow: Outflow,
    pub(super) place: Place,
    inbox: String,
    loads: mpsc::Receiver<Bytes>,
    stages: mpsc::Sender<Stage>,
    /// The one that is asked first, so that paths with room take turns.
    next_path: usize,
}

impl Session {
    /// The reader ends when the session is dropped.
    pub(super) fn new(keys: Keys, answer: Answer, job: Arc<Job>, now: Instant) -> (Self, Reader) {
        let ((read, loads), (stages, told)) =
            (mpsc::channel(handover(job.largest_fragment)), mpsc::channel(MOST_STAGES));
        let flow = Outflow::new(keys, job.largest_fragment, now);
        let session = Self { flow, place: answer.place, inbox: answer.card.inbox, loads, stages, next_path: 0 };
        (session, Reader { job, stages: told, loads: read })
    }

    /// Returns the receiver's stage, if that is new.
    pub(super) fn receive(&mut self, packet: &[u8], now: Instant) -> Option<Stage> {
        let before = self.flow.stage().clone();
        self.flow.handle_packet(packet.to_vec(), now);
        let stage = Some(self.flow.stage()).filter(|stage| **stage != before)?;
        if !stage.is_last() {
            let _ = self.stages.try_send(stage.clone());
        }
        Some(stage.clone())
    }

    /// Returns whether it had a packet for a link with room.
    pub(super) fn send_one(&mut self, links: &mut Links, brokers: &[String], now: Instant) -> bool {
        while self.flow.wants_load()
            && let Ok(load) = self.loads.try_recv()
        {
            self.flow.push(load);
        }
        let mut paths = (self.next_path..MOST_PATHS).chain(0..self.next_path).filter(|&path| links.has_room(path));
        let Some((path, packet)) = paths.find_map(|path| Some((path, self.flow.poll_packet(path, brokers, now)?)))
        else {
            return false;
        };
        links.send(path, &self.inbox, &packet);
        self.next_path = path + 1;
        true
    }

    pub(super) fn close(mut self, links: &mut Links, reason: &str) {
        links.send_everywhere(&self.inbox, &self.flow.farewell(reason));
    }
}
