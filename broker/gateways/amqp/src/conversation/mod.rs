//! One client's conversation as a state machine: frames and the core's events go in, requests and bytes come out.
//!
//! What AMQP calls a session is a *channel* here, since a session is the core's. A link on which the client sends is an
//! *inlet*, and one on which it receives an *outlet*. Each link and each temporary destination has a key that is never
//! used again, which is also that of its subscription.

mod channel;
mod drain;
mod events;
mod inlet;
mod links;
mod outlet;
mod publish;
mod receipts;
mod send;
mod settle;
mod source;
mod temporary;
mod transactions;

use std::collections::VecDeque;

use fe2o3_amqp_types::performatives::{Attach, Close, End};
use hashbrown::HashMap;
use tidings_core::{Handle, Session};
use tidings_gateway::{Consumers, Consuming, Naming};
use tidings_wire::{Limits, Refusal};
use tokio_util::sync::CancellationToken;

use self::channel::Channel;
pub(crate) use self::channel::MOST_CHANNELS;
use self::inlet::Inlet;
pub(crate) use self::inlet::Target;
use self::outlet::{Credits, Outlet};
pub(crate) use self::outlet::{FIRST_WINDOW, Feed};
pub(crate) use self::publish::{QueueToOpen, Scratch};
pub(crate) use self::receipts::Arrival;
use self::receipts::Receipts;
pub(crate) use self::source::{Origination, Subscription, Wish};
use self::temporary::Node;
use self::transactions::Transactions;
pub(crate) use self::transactions::rolled_back;
use crate::codec::{FrameKind, Performative, put_frame};
use crate::fault::{FORCED, Fault, ILLEGAL_STATE, INTERNAL_ERROR};
use crate::message::Origin;

/// What the handshake has learnt of the client.
pub(crate) struct Peer {
    /// JMS's client id.
    pub(crate) container: String,
    /// With a KMC.
    pub(crate) identity: Option<String>,
    pub(crate) origin: Origin,
    /// The most bytes in a frame to it.
    pub(crate) frame_size: usize,
    /// By its own word. It has habits that the protocol leaves open.
    pub(crate) is_qpid_jms: bool,
}

/// What a frame needs of the core that takes a wait. Later frames wait for it.
pub(crate) enum Errand {
    /// The client attaches a link on that channel.
    Attach(u16, Box<Attach>),
    /// The message can be published once its queue exists.
    OpenQueue(Box<QueueToOpen>, Arrival, Vec<u8>),
    Commit(Arrival, u64),
    Detach {
        key: u64,
        is_closed: bool,
    },
    End(u16),
    Close,
}

/// What needs the session, and no frame waits for.
pub(crate) enum Chore {
    /// So many more bytes for the subscription with this key.
    Grant(u64, u32),
    /// A draining outlet is to learn when it has had all that there is.
    CatchUp(u64),
    /// With the core's own key.
    Unsubscribe(u64),
}

pub(crate) struct Conversation<'c> {
    naming: &'c Naming,
    limits: &'c Limits,
    stopping: &'c CancellationToken,
    handle: Handle,
    pub(crate) peer: Peer,
    /// The frames that are yet to be written.
    pub(crate) out: Vec<u8>,
    channels: HashMap<u16, Channel>,
    inlets: HashMap<u64, Inlet>,
    outlets: HashMap<u64, Outlet>,
    nodes: HashMap<u64, Node>,
    last_key: u64,
    /// That of the last message that came from the core.
    last_serial: u64,
    receipts: Receipts,
    consumers: Consumers,
    transactions: Transactions,
    credits: Credits,
    /// The outlets that may have something to send, in turn.
    ready: VecDeque<u64>,
    /// The consumers that may hold more or fewer messages than the core has been told.
    resized: Vec<u64>,
    chores: Vec<Chore>,
    /// Bytes of the messages whose last frames have yet to come.
    unfinished_bytes: usize,
    /// Bytes of the messages that are kept until they are settled, since no durable has them.
    kept_bytes: usize,
    /// What the client is told when the session has closed, if not the core's reason.
    last_fault: Option<Fault>,
}

impl Consuming for Conversation<'_> {
    fn consumers(&mut self) -> Option<&mut Consumers> {
        Some(&mut self.consumers)
    }
}

impl<'c> Conversation<'c> {
    /// `out` is what the handshake has left to be written.
    pub(crate) fn new(
        naming: &'c Naming,
        limits: &'c Limits,
        stopping: &'c CancellationToken,
        handle: Handle,
        peer: Peer,
        out: Vec<u8>,
    ) -> Self {
        Self {
            naming,
            limits,
            stopping,
            handle,
            peer,
            out,
            channels: HashMap::new(),
            inlets: HashMap::new(),
            outlets: HashMap::new(),
            nodes: HashMap::new(),
            last_key: 0,
            last_serial: 0,
            receipts: Receipts::default(),
            consumers: Consumers::default(),
            transactions: Transactions::default(),
            credits: Credits::default(),
            ready: VecDeque::new(),
            resized: Vec::new(),
            chores: Vec::new(),
            unfinished_bytes: 0,
            kept_bytes: 0,
            last_fault: None,
        }
    }

    /// Takes one frame. Of `session`, it calls only what never waits. An error ends the connection.
    #[inline]
    pub(crate) fn receive(
        &mut self,
        channel: u16,
        performative: Performative<'_>,
        scratch: &mut Scratch,
        session: &mut Session,
    ) -> Result<Option<Errand>, Fault> {
        match performative {
            Performative::Transfer(transfer, payload) => {
                return self.transfer(channel, transfer, payload, scratch, session);
            }
            Performative::Disposition(disposition) => self.dispose(channel, disposition)?,
            Performative::Flow(flow) => self.flow(channel, flow)?,
            Performative::HeartBeat => {}
            Performative::Begin(begin) => self.begin(channel, &begin)?,
            Performative::Attach(attach) => {
                return self.reserve_handle(channel, attach.handle.0).map(|()| Some(Errand::Attach(channel, attach)));
            }
            Performative::Detach(detach) => return self.detaching(channel, &detach),
            Performative::End => return self.channel(channel).map(|_| Some(Errand::End(channel))),
            Performative::Close => return Ok(Some(Errand::Close)),
            Performative::Open(_) => {
                return Err(Fault::new(ILLEGAL_STATE, "the connection is open already; open once"));
            }
        }
        Ok(None)
    }

    /// Tells the core and the client what has gathered over a run of frames or events.
    pub(crate) fn tend(&mut self) {
        self.answer_enlisted();
        self.pass_verdicts();
    }

    pub(crate) fn naming(&self) -> &'c Naming {
        self.naming
    }

    pub(crate) fn has_output(&self) -> bool {
        !self.out.is_empty() || !self.ready.is_empty()
    }

    pub(crate) fn has_chores(&self) -> bool {
        !self.chores.is_empty() || self.consumers.has_chores()
    }

    pub(crate) fn take_chores(&mut self) -> Vec<Chore> {
        std::mem::take(&mut self.chores)
    }

    /// The key by which the core knows a subscription. A consumer has none while it is on its way to a new leader.
    pub(crate) fn core_key(&self, key: u64) -> Option<u64> {
        if self.consumers.contains(key) { self.consumers.core_key(key) } else { Some(key) }
    }

    /// All that was encoded has been written to the socket, or cannot be.
    pub(crate) fn note_write(&mut self, has_succeeded: bool) {
        self.consumers.note_write(has_succeeded);
    }

    /// Whether a publish, a write or a change of leader that is under way has yet to decide about some messages.
    pub(crate) fn awaits_outcomes(&self) -> bool {
        !self.receipts.is_empty() || self.consumers.is_unsettled()
    }

    /// Asks that every verdict so far be stored, and returns the number for [`Conversation::is_stored`].
    pub(crate) fn want_sync(&mut self) -> u64 {
        self.consumers.want_sync()
    }

    pub(crate) fn is_stored(&self, sync: u64) -> bool {
        self.consumers.is_stored(sync)
    }

    /// Answers the client's `end`, once the channel's links are gone.
    pub(crate) fn end(&mut self, channel: u16) {
        self.channels.remove(&channel);
        put_frame(FrameKind::Amqp, channel, &End { error: None }, &mut self.out);
    }

    /// Ends the connection, after the events that are already on their way.
    pub(crate) fn fail(&mut self, fault: Fault) {
        self.handle.close(Some(fault.to_refusal()));
        self.last_fault.get_or_insert(fault);
    }

    /// Ends the connection if the fault is only that the broker is stopping, and says so. The client is then to have no
    /// other answer: one that fails over asks the next broker for whatever is unanswered, but gives up what is refused.
    fn fail_over(&mut self, fault: &Fault) -> bool {
        let is_due_to_stop = fault.condition == INTERNAL_ERROR && self.stopping.is_cancelled();
        if is_due_to_stop {
            self.fail(Fault { condition: FORCED, ..fault.clone() });
        }
        is_due_to_stop
    }

    /// Appends the last frame. `reason` is why the session was closed.
    pub(crate) fn finish(&mut self, reason: Option<Refusal>) {
        let fault = self.last_fault.take().or_else(|| {
            let fault = Fault::from(reason?);
            // Clients that fail over do so on this condition.
            Some(if fault.condition == INTERNAL_ERROR { Fault { condition: FORCED, ..fault } } else { fault })
        });
        let error = fault.map(|fault| fault.to_error(self.peer.frame_size));
        put_frame(FrameKind::Amqp, 0, &Close { error }, &mut self.out);
    }

    fn next_key(&mut self) -> u64 {
        self.last_key += 1;
        self.last_key
    }
}
