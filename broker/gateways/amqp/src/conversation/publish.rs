//! Publishes a client's messages, and tells it their outcomes.

use std::ops::Range;

use hashbrown::HashSet;
use tidings_core::Session;
use tidings_gateway::Queue;
use tidings_wire::admin::DurableOptions;
use tidings_wire::{Refusal, check_path};

use super::{Arrival, Conversation, Errand, Peer, Target};
use crate::address::Address;
use crate::codec::Answer;
use crate::fault::{Fault, INVALID_FIELD, NOT_ALLOWED, NOT_FOUND};
use crate::message::{Inbound, Workspace};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Topic,
    Queue,
    Inbox,
}

/// Memory that the frames of one read from the socket share.
#[derive(Default)]
pub(crate) struct Scratch {
    workspace: Workspace,
    path: String,
    /// The paths whose queues are known to exist. To ask again with each read is cheap, and notices a deletion.
    pub(crate) queues: HashSet<String>,
}

/// A queue that is to be made, unless it exists.
pub(crate) struct QueueToOpen {
    pub(crate) name: String,
    pub(crate) pattern: String,
    pub(crate) options: DurableOptions,
}

impl QueueToOpen {
    pub(super) fn of(queue: Queue<'_>, peer: &Peer) -> Result<Self, Refusal> {
        Ok(Self {
            name: queue.group(peer.identity.as_deref())?,
            pattern: queue.pattern.to_owned(),
            options: queue.options(),
        })
    }

    pub(super) fn at(path: &str, peer: &Peer) -> Result<Self, Refusal> {
        check_path(path)?;
        Self::of(Queue::new(path), peer)
    }
}

pub(super) fn sendable(address: Address<'_>) -> Result<(Kind, &str), Fault> {
    match address {
        Address::Topic(path) => Ok((Kind::Topic, path)),
        Address::Inbox(path) => Ok((Kind::Inbox, path)),
        Address::Queue(queue) if queue.consumer.is_none() => Ok((Kind::Queue, queue.pattern)),
        Address::Queue(_) => {
            Err(Fault::new(NOT_ALLOWED, "this queue only receives; send to its topic, VirtualTopic.NAME"))
        }
    }
}

impl Conversation<'_> {
    /// Takes a whole message. An errand means that it must be taken again afterwards, unless it commits.
    #[inline]
    pub(crate) fn take_message(
        &mut self,
        arrival: Arrival,
        message: &[u8],
        scratch: &mut Scratch,
        session: &mut Session,
    ) -> Option<Errand> {
        self.publish(arrival, message, scratch, session).unwrap_or_else(|fault| {
            self.reject(arrival, 1, fault);
            None
        })
    }

    #[inline]
    fn publish(
        &mut self,
        arrival: Arrival,
        message: &[u8],
        scratch: &mut Scratch,
        session: &mut Session,
    ) -> Result<Option<Errand>, Fault> {
        let Some(inlet) = self.inlets.get(&arrival.link) else { return Ok(None) };
        if matches!(inlet.target, Target::Coordinator) {
            return self.control(arrival, message);
        }
        let inbound = Inbound::read(message, self.limits)?;
        let (kind, path) = if let Target::Fixed(kind, path) = &inlet.target {
            (*kind, path.as_str())
        } else {
            let nowhere = || Fault::new(INVALID_FIELD, "the link has no address, so each message needs one in `to`");
            let (to, is_queue) = inbound.destination().ok_or_else(nowhere)?;
            sendable(Address::read(to, is_queue, self.naming, &mut scratch.path)?)?
        };
        if kind == Kind::Queue && !scratch.queues.contains(path) {
            let queue = Box::new(QueueToOpen::at(path, &self.peer)?);
            return Ok(Some(Errand::OpenQueue(queue, arrival, message.to_vec())));
        }
        let mut draft = inbound.draft(self.peer.origin, self.naming, &mut scratch.workspace)?;
        draft.path = path;
        match arrival.transaction {
            None => self.receipts.expect(session.publish(draft), arrival),
            Some(id) => {
                self.transactions.send(id, draft, kind == Kind::Inbox, session)?;
                self.note_enlisted(arrival);
            }
        }
        Ok(None)
    }

    /// The core has stored the publishes with these numbers, or has refused them.
    pub(super) fn answer_publishes(&mut self, numbers: Range<u64>, fault: Option<Fault>) {
        while let Some((first, count)) = self.receipts.take(numbers.clone()) {
            match &fault {
                None => self.answer(first, count, Answer::Accepted),
                Some(fault) => self.reject(first, count, fault.clone()),
            }
        }
    }

    /// Settles `count` deliveries from `first` on, unless their sender has, or has gone.
    #[inline]
    pub(super) fn answer(&mut self, first: Arrival, count: u32, answer: Answer<'_>) {
        if !first.is_settled && self.inlets.contains_key(&first.link) {
            answer.put(first.channel, first.id, first.id.wrapping_add(count - 1), &mut self.out);
        }
    }

    #[cold]
    pub(crate) fn reject(&mut self, first: Arrival, count: u32, fault: Fault) {
        // JMS does not wait for the answers to a transaction's sends, and hears of a fault when it commits.
        if let Some(id) = first.transaction {
            self.transactions.doom(id, &fault);
        }
        if self.fail_over(&fault) {
            return;
        }
        if !first.is_settled {
            self.answer(first, count, Answer::Rejected(&fault.to_error(self.peer.frame_size)));
        } else if fault.condition != NOT_FOUND {
            // There is no other way to tell it. That a requester has gone is not worth its responder's link.
            self.dismiss(first.link, &fault);
        }
    }
}
