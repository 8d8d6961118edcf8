//! One client's conversation as a state machine: frames and the core's events go in, requests and bytes come out.

mod acknowledge;
mod attachments;
mod claim;
mod destination;
mod ledger;
mod message;
mod notes;
mod receipts;
mod requests;
mod seen;
mod selector;
mod send;
mod setbacks;
mod shaped;
mod subscribe;
mod subscriptions;
mod temporary;
mod terms;
mod transactions;
mod verdicts;

use std::hash::{BuildHasher, RandomState};

use hashbrown::HashMap;
use tidings_core::{Event, Handle};
use tidings_wire::{Code, Grasp, LogName, Notice, Refusal};

pub(crate) use self::attachments::Reattachment;
use self::ledger::Ledger;
pub(crate) use self::message::Stamp;
use self::notes::{Loss, LossKind, Notes};
use self::receipts::{Asker, Receipts, put_receipt};
pub(crate) use self::requests::{Errand, Request, Scratch};
use self::subscriptions::Subscriptions;
use self::temporary::Temporary;
pub(crate) use self::terms::{Terms, VERSIONS_HEADER};
use self::transactions::Transactions;
use crate::Options;
use crate::codec::{Fault, Version};

/// The answer to the client's last frame, which follows all others.
enum Farewell {
    Receipt(String),
    Error(Fault),
}

/// Who the client says that it is, and who it has proved to be.
#[derive(Default)]
pub(crate) struct Names {
    client_id: Option<Box<str>>,
    /// With a KMC.
    identity: Option<Box<str>>,
}

impl Names {
    pub(crate) fn of(client_id: Option<&str>, identity: Option<&str>) -> Option<Box<Self>> {
        let names = Self { client_id: client_id.map(Box::from), identity: identity.map(Box::from) };
        client_id.or(identity).map(|_| Box::new(names))
    }
}

/// What few connections have.
#[derive(Default)]
struct Extras {
    names: Names,
    /// By subscription key: what waits for the next message.
    notes: HashMap<u64, Notes>,
    /// By destination.
    temporaries: HashMap<Box<str>, Temporary>,
}

/// The boxed parts are made when they are first needed, so that an idle connection is small.
pub(crate) struct Conversation<'o> {
    options: &'o Options,
    version: Version,
    receipts: Receipts,
    subscriptions: Subscriptions,
    ledger: Option<Box<Ledger>>,
    transactions: Option<Box<Transactions>>,
    extras: Option<Box<Extras>>,
    /// That of the last MESSAGE. It starts at random, so that an ACK left over from another connection names nothing.
    serial: u64,
    farewell: Option<Box<Farewell>>,
}

impl<'o> Conversation<'o> {
    pub(crate) fn new(options: &'o Options, version: Version, names: Option<Box<Names>>) -> Self {
        Self {
            options,
            version,
            receipts: Receipts::default(),
            subscriptions: Subscriptions::default(),
            ledger: None,
            transactions: None,
            extras: names.map(|names| Box::new(Extras { names: *names, ..Extras::default() })),
            serial: RandomState::new().hash_one(()) >> 16,
            farewell: None,
        }
    }

    pub(crate) fn version(&self) -> Version {
        self.version
    }

    fn identity(&self) -> Option<&str> {
        self.extras.as_ref()?.names.identity.as_deref()
    }

    /// What may be logged of an error from [`Conversation::announce`], which can quote a body that was to be sealed.
    pub(crate) fn for_the_log(&self, refusal: &Refusal) -> Refusal {
        match refusal.code {
            Code::BadXml | Code::Invalid | Code::Limit if self.identity().is_some() && self.has_rejection() => {
                Refusal::new(refusal.code, "a message was malformed, invalid or over a limit; the client is told which")
            }
            _ => refusal.clone(),
        }
    }

    /// Takes any event but a delivery, and appends what is then due.
    ///
    /// An error means that the conversation is over, and that [`Conversation::finish`] comes next.
    pub(crate) fn announce(&mut self, event: Event, out: &mut Vec<u8>, handle: &Handle) -> Result<(), Refusal> {
        match event {
            Event::Stored(receipt) => self.receipts.note_stored(receipt.number, receipt.count),
            Event::Rejected(it) => self.receipts.note_rejected(it.number, it.count, it.refusal),
            Event::Synced(number, outcome) => self.synced(number, outcome)?,
            Event::Reply(bytes) => out.extend_from_slice(&bytes),
            Event::Notice(key, notice) => self.notice(key, notice, out, handle)?,
            Event::Shaped(shaped) => self.announce_shaped(*shaped, out, handle)?,
            Event::Progress { .. } | Event::Delivery(_) => return Ok(()),
        }
        self.receipts.release(self.version, |key| self.subscriptions.is_settled(key), out);
        self.receipts.due_rejection().map_or(Ok(()), |fault| Err(fault.refusal))
    }

    /// The subscription that the core means by this key, unless the event is from before it was attached again.
    #[inline]
    fn key_of(&self, core_key: u64) -> Option<u64> {
        self.ledger.as_ref().map_or(Some(core_key), |ledger| ledger.attachments.key_of(core_key))
    }

    fn notice(&mut self, core_key: u64, notice: Notice, out: &mut Vec<u8>, handle: &Handle) -> Result<(), Refusal> {
        let Some(key) = self.key_of(core_key) else { return Ok(()) };
        match notice {
            Notice::Subscribed { .. } => {
                self.subscriptions.confirm(key);
                self.ledger.iter_mut().for_each(|ledger| ledger.attachments.confirm(key));
            }
            Notice::Refused(refusal) => {
                if let Err(refusal) = self.set_back(core_key, refusal)
                    && self.subscriptions.get_mut(key).is_some()
                {
                    return Err(self.blame(Asker::Subscribe(key), refusal));
                }
            }
            Notice::Attached(grasp) => self.set_grasp(key, grasp.log, Some(grasp)),
            Notice::Deleted { log, topic } => {
                self.set_grasp(key, log, None);
                if let Some(topic) = topic {
                    let reason = format!("the topic `{topic}` was deleted, with any messages that waited in it");
                    self.report(key, log, Loss { kind: LossKind::Deleted, topic, from: 0, to: 0 }, &reason, out);
                }
            }
            Notice::Gap { log, gap } => {
                let reason = gap.to_string();
                let loss = Loss { kind: LossKind::Missed, topic: gap.topic, from: gap.from, to: gap.to };
                self.report(key, log, loss, &reason, out);
            }
            Notice::Unevaluated { log, message } => {
                let (reason, at) = (message.to_string(), message.position);
                let loss = Loss { kind: LossKind::Unevaluated, topic: message.topic, from: at, to: at };
                self.report(key, log, loss, &reason, out);
            }
            Notice::Sealed { log, topic, reason } => {
                self.report(key, log, Loss { kind: LossKind::Sealed, topic, from: 0, to: 0 }, &reason, out);
            }
            _ => {}
        }
        // Verdicts may have waited for a consumer that is now attached again.
        self.pass_verdicts(handle);
        Ok(())
    }

    fn set_grasp(&mut self, key: u64, log: LogName, grasp: Option<Grasp>) {
        if let Some(ledger) = &mut self.ledger {
            ledger.set_grasp(key, log, grasp);
        }
    }

    /// Has the ERROR quote the receipt that `asker` waits for.
    fn blame(&mut self, asker: Asker, refusal: Refusal) -> Refusal {
        self.refuse(Fault { refusal: refusal.clone(), receipt: self.receipts.owed_to(asker) });
        refusal
    }

    /// The number of the sync to ask the core for, once the verdicts that are due have been passed.
    pub(crate) fn take_sync(&mut self) -> Option<u64> {
        if self.is_recovering() { None } else { self.receipts.take_sync() }
    }

    /// Lets DISCONNECT's receipt, if it asked for one, say that every verdict is stored.
    pub(crate) fn sync_farewell(&mut self) {
        if self.ledger.is_some() && matches!(self.farewell.as_deref(), Some(Farewell::Receipt(_))) {
            self.receipts.want_sync();
        }
    }

    /// Whether a receipt can go out that no event will come to release.
    pub(crate) fn has_receipt_due(&self) -> bool {
        self.receipts.is_due(|key| self.subscriptions.is_settled(key))
    }

    /// Whether any frame has yet to have its full effect, or its receipt.
    pub(crate) fn is_busy(&self) -> bool {
        !self.receipts.is_empty() || !self.receipts.is_all_synced() || self.awaits_outcomes()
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
            (None, Some(Farewell::Receipt(id))) if self.receipts.is_all_stored() && self.receipts.is_all_synced() => {
                return put_receipt(&id, self.version, out);
            }
            (None, _) => reason.map(Fault::from),
        };
        if let Some(fault) = fault {
            fault.put_error(self.version, "", out);
        }
    }
}
