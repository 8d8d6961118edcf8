//! One client's conversation as a state machine: frames and the core's events go in, requests and bytes come out.

mod message;
mod notes;
mod receipts;
mod requests;
mod selector;
mod subscriptions;
mod terms;

use hashbrown::HashMap;
use tidings_core::Event;
use tidings_wire::{Notice, Refusal};

pub(crate) use self::message::Stamp;
use self::notes::{Loss, LossKind, Notes};
use self::receipts::{Receipts, put_receipt};
pub(crate) use self::requests::{Request, Scratch};
use self::subscriptions::Subscriptions;
pub(crate) use self::terms::{Terms, VERSIONS_HEADER};
use crate::Options;
use crate::codec::{Fault, Version};

/// The answer to the client's last frame, which follows all others.
enum Farewell {
    Receipt(String),
    Error(Fault),
}

pub(crate) struct Conversation<'o> {
    options: &'o Options,
    version: Version,
    receipts: Receipts,
    subscriptions: Subscriptions,
    /// By subscription key: what waits for the next message.
    notes: HashMap<u64, Notes>,
    notices_sent: u64,
    farewell: Option<Box<Farewell>>,
}

impl<'o> Conversation<'o> {
    pub(crate) fn new(options: &'o Options, version: Version) -> Self {
        Self {
            options,
            version,
            receipts: Receipts::default(),
            subscriptions: Subscriptions::default(),
            notes: HashMap::new(),
            notices_sent: 0,
            farewell: None,
        }
    }

    pub(crate) fn version(&self) -> Version {
        self.version
    }

    /// Takes any event but a delivery, and appends what is then due.
    ///
    /// An error means that the conversation is over, and that [`Conversation::finish`] comes next.
    pub(crate) fn announce(&mut self, event: Event, out: &mut Vec<u8>) -> Result<(), Refusal> {
        match event {
            Event::Synced(..) => {}
            Event::Stored(receipt) => self.receipts.note_stored(receipt.number, receipt.count),
            Event::Rejected(rejection) => self.receipts.note_rejected(rejection.number, rejection.refusal),
            Event::Reply(bytes) => out.extend_from_slice(&bytes),
            Event::Notice(key, Notice::Subscribed { .. }) => self.subscriptions.confirm(key),
            Event::Notice(_, Notice::Refused(refusal)) => return Err(refusal),
            Event::Notice(key, Notice::Gap { gap, .. }) => {
                let reason = gap.to_string();
                let loss = Loss { kind: LossKind::Missed, topic: gap.topic, from: gap.from, to: gap.to };
                self.report(key, loss, &reason, out);
            }
            Event::Notice(key, Notice::Unevaluated { message, .. }) => {
                let (reason, at) = (message.to_string(), message.position);
                let loss = Loss { kind: LossKind::Unevaluated, topic: message.topic, from: at, to: at };
                self.report(key, loss, &reason, out);
            }
            Event::Notice(..) | Event::Progress { .. } | Event::Delivery(_) => return Ok(()),
        }
        self.receipts.release(self.version, |key| self.subscriptions.is_settled(key), out);
        self.receipts.due_rejection().map_or(Ok(()), |fault| Err(fault.refusal))
    }

    /// Whether a receipt can go out that no event will come to release.
    pub(crate) fn has_receipt_due(&self) -> bool {
        self.receipts.is_due(|key| self.subscriptions.is_settled(key))
    }

    pub(crate) fn owes_receipts(&self) -> bool {
        !self.receipts.is_empty()
    }

    /// Whether the client's next frames must wait until receipts have gone out.
    pub(crate) fn is_full(&self) -> bool {
        self.receipts.is_full()
    }

    /// Whether a SEND was refused, so that no later frame may be obeyed.
    pub(crate) fn has_rejection(&self) -> bool {
        self.receipts.has_rejection()
    }

    /// Keeps the ERROR for a frame until all before it have been answered.
    pub(crate) fn refuse(&mut self, fault: Fault) {
        self.farewell = Some(Box::new(Farewell::Error(fault)));
    }

    /// Appends the last frame, if there is one. `reason` is why the session was closed.
    pub(crate) fn finish(&mut self, reason: Option<Refusal>, out: &mut Vec<u8>) {
        let fault = match (self.receipts.due_rejection(), self.farewell.take().map(|farewell| *farewell)) {
            (Some(fault), _) | (None, Some(Farewell::Error(fault))) => Some(fault),
            (None, Some(Farewell::Receipt(id))) if self.receipts.is_all_stored() => {
                return put_receipt(&id, self.version, out);
            }
            (None, _) => reason.map(Fault::from),
        };
        if let Some(fault) = fault {
            fault.put_error(self.version, "", out);
        }
    }
}
