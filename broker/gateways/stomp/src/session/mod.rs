//! One client's conversation as a state machine: frames and the core's events go in, requests and bytes come out.

mod acknowledge;
mod destination;
mod message;
mod receipts;
mod requests;
mod send;
mod shaped;
mod subscribe;
mod subscriptions;
mod tag;
mod temporary;
mod terms;
mod transactions;

use std::hash::{BuildHasher, RandomState};

use hashbrown::HashMap;
use tidings_core::{Event, Handle};
use tidings_gateway::{Consumers, Consuming, Losses, Naming, News};
use tidings_wire::{Code, Notice, Refusal};

pub(crate) use self::message::Stamp;
use self::receipts::{Asker, Receipts, put_receipt};
pub(crate) use self::requests::{Errand, Request, Scratch};
use self::subscriptions::Subscriptions;
use self::temporary::Temporary;
pub(crate) use self::terms::{Terms, VERSIONS_HEADER};
use self::transactions::Transactions;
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
    losses: HashMap<u64, Losses>,
    /// By destination.
    temporaries: HashMap<Box<str>, Temporary>,
}

/// The boxed parts are made when they are first needed, so that an idle connection is small.
pub(crate) struct Conversation<'o> {
    naming: &'o Naming,
    version: Version,
    receipts: Receipts,
    subscriptions: Subscriptions,
    consumers: Option<Box<Consumers>>,
    transactions: Option<Box<Transactions>>,
    extras: Option<Box<Extras>>,
    /// That of the last MESSAGE. It starts at random, so that an ACK left over from another connection names nothing.
    serial: u64,
    farewell: Option<Box<Farewell>>,
}

impl<'o> Conversation<'o> {
    pub(crate) fn new(naming: &'o Naming, version: Version, names: Option<Box<Names>>) -> Self {
        Self {
            naming,
            version,
            receipts: Receipts::default(),
            subscriptions: Subscriptions::default(),
            consumers: None,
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
        self.receipts.release(self.version, answers(&self.subscriptions, self.consumers.as_deref()), out);
        self.receipts.due_rejection().map_or(Ok(()), |fault| Err(fault.refusal))
    }

    /// The subscription that the core means by this key, unless the event is from before it was attached again.
    #[inline]
    fn key_of(&self, core_key: u64) -> Option<u64> {
        self.consumers.as_ref().map_or(Some(core_key), |consumers| consumers.key_of(core_key))
    }

    fn notice(&mut self, core_key: u64, notice: Notice, out: &mut Vec<u8>, handle: &Handle) -> Result<(), Refusal> {
        let news = match &mut self.consumers {
            Some(consumers) => consumers.notice(core_key, notice),
            None => News::of(notice).map(|news| (core_key, news)),
        };
        match news {
            Some((key, News::Subscribed)) => self.subscriptions.confirm(key),
            Some((key, News::Refused(refusal))) if self.subscriptions.get_mut(key).is_some() => {
                let receipt = self.receipts.owed_to(|asker| asker == Asker::Subscribe(key));
                return Err(self.blame(receipt, refusal));
            }
            Some((key, News::Loss(loss))) => self.tell(key, loss, out),
            Some((_, News::Refused(_))) | None => {}
        }
        // Verdicts may have waited for a consumer that is now attached again.
        self.pass_verdicts(handle);
        Ok(())
    }

    fn synced(&mut self, number: u64, outcome: Result<(), Refusal>) -> Result<(), Refusal> {
        let Some(consumers) = &mut self.consumers else { return Ok(()) };
        let Err(refusal) = consumers.synced(number, outcome) else { return Ok(()) };
        // This sync may have stood in for an earlier one.
        let has_failed = |asker| matches!(asker, Asker::Verdict(own) if own <= number && !consumers.is_stored(own));
        let receipt = self.receipts.owed_to(has_failed);
        Err(self.blame(receipt, refusal))
    }

    /// Has the ERROR quote a receipt.
    fn blame(&mut self, receipt: Option<String>, refusal: Refusal) -> Refusal {
        self.refuse(Fault { refusal: refusal.clone(), receipt });
        refusal
    }

    /// Lets DISCONNECT's receipt, if it asked for one, say that every verdict is stored.
    pub(crate) fn sync_farewell(&mut self) {
        if let (Some(consumers), Some(Farewell::Receipt(_))) = (&mut self.consumers, self.farewell.as_deref()) {
            consumers.want_sync();
        }
    }

    fn is_all_synced(&self) -> bool {
        self.consumers.as_deref().is_none_or(Consumers::is_all_synced)
    }

    /// Whether events may leave the reading half something to do.
    pub(crate) fn may_have_chores(&self) -> bool {
        self.consumers.is_some() || self.has_sequels()
    }

    pub(crate) fn has_chore_due(&self) -> bool {
        self.has_sequel_due() || self.has_retry_or_sync_due()
    }

    pub(crate) fn has_retry_or_sync_due(&self) -> bool {
        self.consumers.as_deref().is_some_and(Consumers::has_chores)
    }

    /// Whether a receipt can go out that no event will come to release.
    pub(crate) fn has_receipt_due(&self) -> bool {
        self.receipts.is_due(answers(&self.subscriptions, self.consumers.as_deref()))
    }

    /// Whether any frame has yet to have its full effect, or its receipt.
    pub(crate) fn is_busy(&self) -> bool {
        !self.receipts.is_empty() || !self.is_all_synced() || self.awaits_outcomes()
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
            (None, Some(Farewell::Receipt(id))) if self.receipts.is_all_stored() && self.is_all_synced() => {
                return put_receipt(&id, self.version, out);
            }
            (None, _) => reason.map(Fault::from),
        };
        if let Some(fault) = fault {
            fault.put_error(self.version, "", out);
        }
    }
}

impl Consuming for Conversation<'_> {
    fn consumers(&mut self) -> Option<&mut Consumers> {
        self.consumers.as_deref_mut()
    }
}

/// Says whether the core has answered what a frame asked for, apart from storing SENDs.
fn answers(subscriptions: &Subscriptions, consumers: Option<&Consumers>) -> impl Fn(Asker) -> bool {
    move |asker| match asker {
        Asker::Subscribe(key) => subscriptions.is_settled(key),
        Asker::Verdict(sync) => consumers.is_some_and(|consumers| consumers.is_stored(sync)),
        Asker::Send | Asker::Other => true,
    }
}
