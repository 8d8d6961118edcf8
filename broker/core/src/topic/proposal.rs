//! A batch of checked records on its way into a topic's log, and the duty to answer for it.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use tidings_wire::packet::Receipt;
use tidings_wire::{Code, Records, Refusal};
use tokio::sync::{OwnedSemaphorePermit, mpsc, oneshot};

use super::Topic;
use crate::Event;
use crate::client::Client;
use crate::remote::Ruling;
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
    /// Only this broker may store it, and only in this tenure. Without one it goes to whoever leads.
    pub(crate) tenure: Option<u64>,
}

/// Where the first record of the broker's own proposal is.
#[derive(Clone, Copy, Serialize, Deserialize)]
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
        let ticket = Ticket::of(topic.clone(), asker, Default::default());
        let count = Records::new(&records).count() as u32;
        (
            Self { records, count, provenance, tapes: Tapes::default(), ticket, unless_stored: None, tenure: None },
            outcome,
        )
    }

    /// Refuses it if it would overtake something of its producer's that this broker has refused, and says whether it did.
    pub(crate) fn is_fenced(&mut self) -> bool {
        let Some((_, sequence)) = self.ticket.first else { return false };
        let fence = self.ticket.topic.fences.lock().check(&self.provenance, sequence);
        fence.inspect(|refusal| self.ticket.refuse(refusal)).is_some()
    }

    /// Keeps only the new records, and returns all that there were. The ticket answers for the others.
    #[cold]
    pub(super) fn sift(&mut self, verdicts: Vec<Novelty>) -> Vec<u8> {
        let offered = std::mem::take(&mut self.records);
        let new = Records::new(&offered).zip(&verdicts).filter(|(_, novelty)| **novelty == Novelty::New);
        self.count = new.map(|(record, _)| self.records.extend_from_slice(record.as_bytes())).count() as u32;
        // They no longer line up with the records.
        self.ticket.topic.resources.tapes.give_back(std::mem::take(&mut self.tapes));
        self.ticket.judge(verdicts);
        offered
    }
}

/// The duty to answer some publishes. Dropping it refuses them, so that none goes unanswered.
pub(crate) struct Ticket {
    topic: Arc<Topic>,
    /// Taken when it is answered.
    asker: Option<Asker>,
    /// The session's, the topic's and the broker's room for uncommitted bytes, held until the batch has been delivered.
    _room: [Option<OwnedSemaphorePermit>; 3],
    /// What the leader made of each record; none if all are new.
    verdicts: Vec<Novelty>,
    /// While it is in a replicated log, what to offer the next leader if this one does not commit it.
    offered: Option<Box<Offered>>,
    /// In a cloud, the producer and first sequence of a client's records.
    first: Option<(u64, u64)>,
}

pub(super) struct Offered {
    pub(super) records: Bytes,
    pub(super) provenance: Provenance,
    pub(super) unless_stored: Option<Refusal>,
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
    /// Another broker, which has the ticket of whoever asked.
    Envoy {
        number: u64,
        rulings: mpsc::UnboundedSender<Ruling>,
    },
}

fn passed() -> Refusal {
    let cause = "the message is not stored: it was refused before, and its producer's later messages have been stored \
                 since; publish it anew";
    Refusal::new(Code::Sequence, cause)
}

/// Why a record is not stored, unless it is.
fn objection(topic: &Topic, novelty: Novelty) -> Option<Refusal> {
    match novelty {
        Novelty::New | Novelty::StoredAt(_) => None,
        Novelty::Passed => Some(passed()),
        Novelty::NoRoom => Some(topic.no_room_to_retain()),
        Novelty::OverShare => Some(topic.no_room_for_identity()),
        Novelty::Outdated => Some(Refusal::new(Code::Conflict, "the session's stored state has changed meanwhile")),
    }
}

impl Ticket {
    pub(crate) fn new(
        client: Arc<Client>,
        topic: Arc<Topic>,
        numbers: Vec<u64>,
        room: [Option<OwnedSemaphorePermit>; 3],
    ) -> Self {
        Self::of(topic, Asker::Client { client, numbers, duplicates: Vec::new() }, room)
    }

    pub(crate) fn for_envoy(
        topic: Arc<Topic>,
        number: u64,
        rulings: mpsc::UnboundedSender<Ruling>,
        room: Option<OwnedSemaphorePermit>,
    ) -> Self {
        Self::of(topic, Asker::Envoy { number, rulings }, [room, None, None])
    }

    fn of(topic: Arc<Topic>, asker: Asker, room: [Option<OwnedSemaphorePermit>; 3]) -> Self {
        Self { topic, asker: Some(asker), _room: room, verdicts: Vec::new(), offered: None, first: None }
    }

    /// From now on, a refusal that its client will answer by sending it again holds back what was sent behind it.
    pub(crate) fn keep_order(&mut self, producer: u64, records: &[u8]) {
        self.first = Records::new(records).next().map(|record| (producer, record.sequence()));
    }

    /// Nobody waits any longer. A transaction does, since its claims must last until its fate is known.
    pub(super) fn give_up(&mut self, refusal: &Refusal) {
        if !self.topic.holds_transactions() {
            self.refuse(refusal);
        }
    }

    pub(super) fn keep(&mut self, offered: Offered) {
        self.offered = Some(Box::new(offered));
    }

    /// Its leader has gone. What cannot be offered again without the risk of a second copy is refused.
    pub(super) fn offer_again(mut self) -> Option<Proposal> {
        self.asker.as_ref()?;
        self.verdicts.clear();
        let can_repeat =
            |offered: &Offered| offered.provenance.producer != 0 && matches!(self.asker, Some(Asker::Client { .. }));
        let Some(Offered { records, provenance, unless_stored }) = self.offered.take().map(|it| *it).filter(can_repeat)
        else {
            self.refuse(&self.topic.leader_changed());
            return None;
        };
        let (count, tapes) = (Records::new(&records).count() as u32, Tapes::default());
        Some(Proposal { records: records.into(), count, provenance, tapes, ticket: self, unless_stored, tenure: None })
    }

    pub(crate) fn judge(&mut self, verdicts: Vec<Novelty>) {
        self.verdicts = verdicts;
    }

    fn rule(&mut self, number: u64, outcome: Result<u64, Refusal>) -> Ruling {
        let (extent, verdicts) = (self.topic.extent(), std::mem::take(&mut self.verdicts));
        Ruling {
            number,
            verdicts,
            outcome,
            positions: [extent.first_position, extent.next_position, extent.epoch_start],
        }
    }

    /// Acts on the verdicts.
    #[inline]
    fn set_aside(&mut self) {
        if self.verdicts.is_empty() || matches!(self.asker, Some(Asker::Envoy { .. })) {
            return;
        }
        let verdicts = &std::mem::take(&mut self.verdicts);
        let repeats = verdicts.iter().filter(|novelty| matches!(novelty, Novelty::StoredAt(_))).count();
        self.topic.duplicates.fetch_add(repeats as u64, Relaxed);
        match &mut self.asker {
            Some(Asker::Client { client, numbers, duplicates }) => {
                let (mut refused, mut crowded) = (Vec::new(), Vec::new());
                for (number, novelty) in std::mem::take(numbers).into_iter().zip(verdicts) {
                    match *novelty {
                        Novelty::New => numbers.push(number),
                        Novelty::StoredAt(position) => duplicates.push((number, position)),
                        Novelty::Passed | Novelty::OverShare | Novelty::Outdated => refused.push(number),
                        Novelty::NoRoom => crowded.push(number),
                    }
                }
                reject_all(client, &refused, &passed());
                if !crowded.is_empty() {
                    let refusal = self.topic.no_room_to_retain();
                    self.topic.note_refusal(crowded.len(), &refusal);
                    reject_all(client, &crowded, &refusal);
                }
            }
            Some(Asker::Broker { earlier, .. }) => match verdicts.first() {
                Some(&Novelty::StoredAt(position)) => *earlier = Some(Ok(Placed { position, is_duplicate: true })),
                other => *earlier = other.and_then(|&novelty| objection(&self.topic, novelty)).map(Err),
            },
            Some(Asker::Envoy { .. }) | None => {}
        }
    }

    /// Its new records are committed from `position` on, and so is everything before them.
    pub(crate) fn confirm(&mut self, mut position: u64) {
        self.set_aside();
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
            Some(Asker::Envoy { number, rulings }) => drop(rulings.send(self.rule(number, Ok(position)))),
            None => {}
        }
    }

    pub(crate) fn refuse(&mut self, refusal: &Refusal) {
        self.refuse_from(self.topic.extent().next_position, refusal);
    }

    /// What lies before `committed` is stored whatever becomes of this batch.
    pub(crate) fn refuse_from(&mut self, committed: u64, refusal: &Refusal) {
        self.set_aside();
        match self.asker.take() {
            Some(Asker::Client { client, mut numbers, mut duplicates }) => {
                numbers.extend(
                    duplicates.extract_if(.., |(_, position)| *position >= committed).map(|(number, _)| number),
                );
                if !numbers.is_empty() {
                    let is_passing =
                        matches!(refusal.code, Code::NoMajority | Code::Full | Code::Storage | Code::Unavailable);
                    if let Some((producer, sequence)) = self.first.filter(|_| is_passing) {
                        self.topic.fences.lock().raise(producer, sequence, refusal);
                    }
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
            Some(Asker::Envoy { number, rulings }) => {
                let _ = rulings.send(self.rule(number, Err(refusal.clone())));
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
