//! Messages become batches, which go by multicast to those who hear it and by line to the rest.
//!
//! A batch stays open until it is full or some way out is idle, so whatever waits meanwhile travels together.

use std::collections::VecDeque;
use std::time::Duration;

use bytes::Bytes;
use serde_json::Value;

use super::letter::Draft;
use super::outflow::Outflow;
use super::{Machine, Peers, WINDOW};
use crate::{Error, LARGEST_MESSAGE, MemberId};

/// A batch is closed before it passes this, so that it fits one segment of a line.
const BATCH: usize = 60 << 10;
/// A larger batch, which is one message, goes by line.
const LARGEST_CAST: usize = 1 << 20;

/// What is sent to all.
#[derive(Debug, Default)]
pub(super) struct Broadcast {
    /// The messages in sealed batches.
    pub(super) count: u64,
    draft: Option<Draft>,
    last_size: usize,
    /// Waiting for multicast, and their bytes.
    casts: VecDeque<Bytes>,
    casts_size: usize,
    generation: u64,
}

impl Machine {
    /// Sends to one other member, or to all others. `false` means that one of them has no room yet.
    pub fn send(&mut self, to: Option<MemberId>, message: &[u8]) -> Result<bool, Error> {
        self.check_present()?;
        if message.len() > LARGEST_MESSAGE {
            return Err(Error::TooLarge(message.len()));
        }
        match to {
            Some(to) => self.send_to_one(to, message),
            None => Ok(self.send_to_all(message)),
        }
    }

    fn send_to_one(&mut self, to: MemberId, message: &[u8]) -> Result<bool, Error> {
        self.seal_to_all();
        let outflow = self.peers.get_mut(&to).and_then(|peer| peer.outflow()).ok_or(Error::NoSuchMember(to))?;
        if outflow.draft_size().is_some_and(|size| size + message.len() > BATCH) {
            outflow.seal();
        }
        if outflow.draft_size().is_none() {
            self.is_stirred = true;
            if !outflow.has_room() {
                return Ok(false);
            }
        }
        outflow.draft().push(message);
        Ok(true)
    }

    fn send_to_all(&mut self, message: &[u8]) -> bool {
        if let Some(draft) = self.broadcast.draft.as_mut().filter(|draft| draft.size() + message.len() <= BATCH) {
            draft.push(message);
            return true;
        }
        self.seal();
        self.is_stirred = true;
        if !outflows(&mut self.peers).all(|(_, outflow)| outflow.has_room()) {
            return false;
        }
        let owns: Vec<_> = outflows(&mut self.peers).filter_map(|(id, it)| Some((id, it.announce()?))).collect();
        let draft = Draft::to_all(self.broadcast.count, &owns, self.broadcast.last_size.min(BATCH));
        self.broadcast.draft.insert(draft).push(message);
        true
    }

    /// Closes every open batch. Those to one member and the one to all are never open together.
    pub(super) fn seal(&mut self) {
        self.seal_to_all();
        outflows(&mut self.peers).for_each(|(_, outflow)| outflow.seal());
    }

    /// Closes the batch that the line to that member could carry.
    pub(super) fn seal_for(&mut self, id: MemberId) {
        let Some(outflow) = self.peers.get_mut(&id).and_then(|peer| peer.outflow()) else { return };
        outflow.seal();
        if !outflow.hears() {
            self.seal_to_all();
        }
    }

    fn seal_to_all(&mut self) {
        let broadcast = &mut self.broadcast;
        let Some(draft) = broadcast.draft.take() else { return };
        (broadcast.count, broadcast.last_size) = (broadcast.count + draft.count, draft.size());
        let letter = draft.seal();
        let is_cast = letter.len() <= LARGEST_CAST
            && broadcast.casts_size < 2 * WINDOW
            && outflows(&mut self.peers).any(|(_, outflow)| outflow.hears());
        outflows(&mut self.peers)
            .for_each(|(_, outflow)| outflow.push_to_all(letter.clone(), broadcast.count, is_cast));
        if is_cast {
            broadcast.casts_size += letter.len();
            broadcast.casts.push_back(letter);
        }
        self.is_stirred = true;
    }

    /// Rises when a member has gone, which must not hear what follows. Each generation is a new multicast sender.
    pub fn generation(&self) -> u64 {
        self.broadcast.generation
    }

    pub(super) fn begin_generation(&mut self) {
        self.broadcast.generation += 1;
        (self.broadcast.casts, self.broadcast.casts_size) = (VecDeque::new(), 0);
        outflows(&mut self.peers).for_each(|(_, outflow)| outflow.stop_casting(Duration::ZERO));
    }

    /// Gives a pass of this generation's sender to each member that is due one.
    pub fn offer_passes(&mut self, now: Duration, pass: impl Fn() -> Value) {
        for (_, outflow) in outflows(&mut self.peers) {
            self.is_stirred |= outflow.offer(now, &pass);
        }
    }

    /// The next letter for this generation's sender.
    pub fn poll_cast(&mut self) -> Option<Bytes> {
        if self.broadcast.casts.is_empty() && outflows(&mut self.peers).any(|(_, outflow)| outflow.hears()) {
            self.seal_to_all();
        }
        self.broadcast.casts.pop_front().inspect(|letter| self.broadcast.casts_size -= letter.len())
    }
}

/// Those of the other members.
pub(super) fn outflows(peers: &mut Peers) -> impl Iterator<Item = (MemberId, &mut Outflow)> {
    peers.iter_mut().filter_map(|(&id, peer)| Some((id, peer.outflow()?)))
}
