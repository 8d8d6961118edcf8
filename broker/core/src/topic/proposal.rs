//! A batch of checked records on its way into a topic's log, and the duty to answer for it.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use tidings_wire::packet::Receipt;
use tidings_wire::{Code, Records, Refusal};
use tokio::sync::{OwnedSemaphorePermit, oneshot};

use super::Topic;
use crate::Event;
use crate::client::Client;
use crate::resources::Tapes;
use crate::state::{Novelty, Provenance};

pub(crate) struct Proposal {
    pub(crate) records: Vec<u8>,
    pub(crate) count: u32,
    pub(crate) provenance: Provenance,
    pub(crate) tapes: Tapes,
    pub(crate) ticket: Ticket,
    /// It only asks whether its records are stored already, and gets this answer if they are not.
    pub(crate) unless_stored: Option<Refusal>,
}

/// Where the first record of the broker's own proposal is.
#[derive(Clone, Copy)]
pub(crate) struct Placed {
    pub(crate) position: u64,
    pub(crate) is_duplicate: bool,
}

pub(crate) type Outcome = oneshot::Receiver<Result<Placed, Refusal>>;

impl Proposal {
    /// One that the broker makes itself. With no records, it asks whether the topic would take any.
    pub(crate) fn own(topic: &Arc<Topic>, records: Vec<u8>, provenance: Provenance) -> (Self, Outcome) {
        let (answer, outcome) = oneshot::channel();
        let asker = Asker::Broker { answer, earlier: None };
        let ticket = Ticket { topic: topic.clone(), asker: Some(asker), _room: Default::default() };
        let count = Records::new(&records).count() as u32;
        (Self { records, count, provenance, tapes: Tapes::default(), ticket, unless_stored: None }, outcome)
    }

    /// Keeps only the new records. The ticket answers for the others.
    #[cold]
    pub(super) fn sift(&mut self, verdicts: &[Novelty]) {
        let offered = std::mem::take(&mut self.records);
        let new = Records::new(&offered).zip(verdicts).filter(|(_, novelty)| **novelty == Novelty::New);
        self.count = new.map(|(record, _)| self.records.extend_from_slice(record.as_bytes())).count() as u32;
        // They no longer line up with the records.
        self.ticket.topic.resources.tapes.give_back(std::mem::take(&mut self.tapes));
        self.ticket.set_aside(verdicts);
    }
}

/// The duty to answer some publishes. Dropping it refuses them, so that none goes unanswered.
pub(crate) struct Ticket {
    topic: Arc<Topic>,
    /// Taken when it is answered.
    asker: Option<Asker>,
    /// The session's, the topic's and the broker's room for uncommitted bytes, held until the batch has been delivered.
    _room: [Option<OwnedSemaphorePermit>; 3],
}

enum Asker {
    Client {
        client: Arc<Client>,
        /// The publishes' numbers, in the batch's order.
        numbers: Vec<u64>,
        /// The number and first position of each that was stored before, which may not be committed yet.
        duplicates: Vec<(u64, u64)>,
    },
    Broker {
        answer: oneshot::Sender<Result<Placed, Refusal>>,
        earlier: Option<Result<Placed, Refusal>>,
    },
}

fn passed() -> Refusal {
    let cause = "the message is not stored: it was refused before, and its producer's later messages have been stored \
                 since; publish it anew";
    Refusal::new(Code::Sequence, cause)
}

impl Ticket {
    pub(crate) fn new(
        client: Arc<Client>,
        topic: Arc<Topic>,
        numbers: Vec<u64>,
        room: [Option<OwnedSemaphorePermit>; 3],
    ) -> Self {
        Self { topic, asker: Some(Asker::Client { client, numbers, duplicates: Vec::new() }), _room: room }
    }

    fn set_aside(&mut self, verdicts: &[Novelty]) {
        let repeats = verdicts.iter().filter(|novelty| matches!(novelty, Novelty::StoredAt(_))).count();
        self.topic.duplicates.fetch_add(repeats as u64, Relaxed);
        match &mut self.asker {
            Some(Asker::Client { client, numbers, duplicates }) => {
                let mut refused = Vec::new();
                for (number, novelty) in std::mem::take(numbers).into_iter().zip(verdicts) {
                    match *novelty {
                        Novelty::New => numbers.push(number),
                        Novelty::StoredAt(position) => duplicates.push((number, position)),
                        Novelty::Passed => refused.push(number),
                    }
                }
                reject_all(client, &refused, &passed());
            }
            Some(Asker::Broker { earlier, .. }) => match verdicts.first() {
                Some(&Novelty::StoredAt(position)) => *earlier = Some(Ok(Placed { position, is_duplicate: true })),
                Some(Novelty::Passed) => *earlier = Some(Err(passed())),
                _ => {}
            },
            None => {}
        }
    }

    /// Its new records are committed from `position` on, and so is everything before them.
    pub(super) fn confirm(&mut self, mut position: u64) {
        let (log, storage) = (self.topic.log, self.topic.storage);
        match self.asker.take() {
            Some(Asker::Client { client, numbers, duplicates }) => {
                client.published.fetch_add(numbers.len() as u64, Relaxed);
                let send = |number, count, position, duplicate| {
                    client.outbox.push(Event::Stored(Receipt { number, count, log, position, storage, duplicate }));
                };
                duplicates.into_iter().for_each(|(number, position)| send(number, 1, position, true));
                for (number, count) in runs(&numbers) {
                    send(number, count, position, false);
                    position += u64::from(count);
                }
            }
            Some(Asker::Broker { answer, earlier }) => {
                let _ = answer.send(earlier.unwrap_or(Ok(Placed { position, is_duplicate: false })));
            }
            None => {}
        }
    }

    pub(super) fn refuse(&mut self, refusal: &Refusal) {
        // What was committed before is stored whatever becomes of this batch.
        let committed = self.topic.extent().next_position;
        match self.asker.take() {
            Some(Asker::Client { client, mut numbers, mut duplicates }) => {
                numbers.extend(
                    duplicates.extract_if(.., |(_, position)| *position >= committed).map(|(number, _)| number),
                );
                if !numbers.is_empty() {
                    self.topic.note_refusal(numbers.len(), refusal);
                    reject_all(&client, &numbers, refusal);
                }
                self.asker = Some(Asker::Client { client, numbers: Vec::new(), duplicates });
                self.confirm(committed);
            }
            Some(Asker::Broker { answer, earlier }) => {
                let stored = earlier.filter(|earlier| earlier.as_ref().is_ok_and(|placed| placed.position < committed));
                let _ = answer.send(stored.unwrap_or_else(|| Err(refusal.clone())));
            }
            None => {}
        }
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        if self.asker.is_some() {
            self.refuse(&self.topic.why_stopped());
        }
    }
}

pub(crate) fn reject_all(client: &Client, numbers: &[u64], refusal: &Refusal) {
    runs(numbers).for_each(|(number, count)| client.reject(number, count, refusal.clone()));
}

/// The first number and the length of each run of consecutive numbers.
fn runs(numbers: &[u64]) -> impl Iterator<Item = (u64, u32)> {
    numbers.chunk_by(|earlier, later| earlier.checked_add(1) == Some(*later)).map(|run| (run[0], run.len() as u32))
}
