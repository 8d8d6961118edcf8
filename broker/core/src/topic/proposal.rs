//! One client's batch of checked records, on its way into a topic's log.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use tidings_wire::Refusal;
use tidings_wire::packet::Receipt;
use tokio::sync::OwnedSemaphorePermit;

use super::Topic;
use crate::Event;
use crate::client::Client;
use crate::resources::Tapes;

pub(crate) struct Proposal {
    pub(crate) records: Bytes,
    pub(crate) tapes: Tapes,
    pub(crate) ticket: Ticket,
}

/// The duty to answer some publishes. Dropping it refuses them, so that none goes unanswered.
pub(crate) struct Ticket {
    client: Arc<Client>,
    topic: Arc<Topic>,
    /// The publishes' numbers, in the batch's order.
    numbers: Vec<u64>,
    /// The session's, the topic's and the broker's room for uncommitted bytes, held until the batch has been delivered.
    _room: [Option<OwnedSemaphorePermit>; 3],
}

impl Ticket {
    pub(crate) fn new(
        client: Arc<Client>,
        topic: Arc<Topic>,
        numbers: Vec<u64>,
        room: [Option<OwnedSemaphorePermit>; 3],
    ) -> Self {
        Self { client, topic, numbers, _room: room }
    }

    pub(super) fn count(&self) -> u32 {
        self.numbers.len() as u32
    }

    pub(super) fn confirm(&mut self, mut position: u64) {
        self.client.published.fetch_add(self.numbers.len() as u64, Relaxed);
        for (number, count) in runs(&std::mem::take(&mut self.numbers)) {
            let receipt =
                Receipt { number, count, log: self.topic.log, position, storage: self.topic.storage, duplicate: false };
            self.client.outbox.push(Event::Stored(receipt));
            position += u64::from(count);
        }
    }

    pub(super) fn refuse(&mut self, refusal: &Refusal) {
        self.topic.note_refusal(self.numbers.len(), refusal);
        reject_all(&self.client, &std::mem::take(&mut self.numbers), refusal);
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        if !self.numbers.is_empty() {
            self.refuse(&self.topic.why_stopped());
        }
    }
}

pub(crate) fn reject_all(client: &Client, numbers: &[u64], refusal: &Refusal) {
    runs(numbers).for_each(|(number, count)| client.reject(number, count, refusal.clone()));
}

/// The first number and the length of each run of consecutive numbers.
fn runs(numbers: &[u64]) -> impl Iterator<Item = (u64, u32)> {
    numbers.chunk_by(|earlier, later| earlier + 1 == *later).map(|run| (run[0], run.len() as u32))
}
