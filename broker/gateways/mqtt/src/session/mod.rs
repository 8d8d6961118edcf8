//! What one client's packets mean, and what it is to be sent. Nothing here does I/O.
//!
//! A session that outlasts its connection is one note in the core, which `saved` describes. The note is written ahead of
//! every packet that promises something about it, so a crash can lose only what the client has not been told.

mod aliases;
mod backlog;
mod delivering;
mod events;
mod flights;
mod receipts;
mod receiving;
mod saved;
mod subscriptions;
mod unreleased;
mod wish;

use rmqtt_codec::v5;
use tidings_core::Handle;
use tidings_gateway::{Consumers, Consuming, Losses};
use tidings_wire::Limits;

use self::aliases::Aliases;
pub(crate) use self::aliases::MOST_ALIASES;
use self::backlog::Backlog;
pub(crate) use self::delivering::Scratch;
use self::flights::Flights;
pub(crate) use self::flights::{Recovered, Sought};
use self::receipts::Receipts;
pub(crate) use self::receiving::Errand;
pub(crate) use self::saved::Saved;
pub use self::saved::reread_session;
pub(crate) use self::subscriptions::{Standing, Subscriptions};
pub(crate) use self::unreleased::RECEIVE_MAXIMUM;
use self::unreleased::Unreleased;
pub(crate) use self::wish::{Wish, read_filters};
use crate::codec::{Dialect, Fault, Frame};
use crate::message::Origin;
use crate::names::Names;

/// While a client is owed this many bytes of answers, its further packets wait.
const MOST_OWED: usize = 1 << 20;

/// What is fixed for the length of a connection.
#[derive(Clone, Copy)]
pub(crate) struct Terms<'b> {
    pub(crate) dialect: Dialect,
    pub(crate) names: Names<'b>,
    pub(crate) limits: &'b Limits,
    pub(crate) origin: Origin,
    /// Its number, as operators see it.
    pub(crate) client: u64,
    /// Whether the session has a note.
    pub(crate) is_kept: bool,
}

impl Terms<'_> {
    /// The most bytes of a packet from the client.
    pub(crate) fn largest_packet(&self) -> usize {
        let Limits { message_size, headers_size, path_size, .. } = *self.limits;
        (message_size + headers_size + path_size).min(Frame::LARGEST)
    }
}

/// How soon the session's note must be written again.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Urgency {
    /// When the connection ends.
    #[default]
    AtLeisure,
    /// A crash before then makes the broker repeat what QoS 1 allows it to.
    Soon,
    /// Before the client is sent another byte.
    BeforeWriting,
}

impl Urgency {
    #[inline]
    fn raise(&mut self, to: Self) {
        *self = to.max(*self);
    }
}

/// The state of one connection.
pub(crate) struct Conversation<'b> {
    pub(crate) terms: Terms<'b>,
    pub(crate) subscriptions: Subscriptions,
    /// The session expiry interval, in seconds.
    pub(crate) expiry: u32,
    pub(crate) urgency: Urgency,
    receipts: Receipts,
    unreleased: Unreleased,
    flights: Flights,
    backlog: Backlog,
    aliases: Aliases,
    /// Once it has had a shared subscription.
    consumers: Option<Box<Consumers>>,
    last_tag: u64,
    /// How often cursors have moved on without a message.
    idle_steps: u8,
    /// To be named on the next message.
    losses: Losses,
    /// Whole packets that wait for nothing but the note.
    replies: Vec<u8>,
    /// Whether the writing half has something new to look at.
    has_news: bool,
    /// No further message is sent.
    is_mute: bool,
    /// Nor is any further packet obeyed.
    is_over: bool,
    fault: Option<Box<Fault>>,
}

impl<'b> Conversation<'b> {
    /// `nonce` sets a new session's QoS 2 messages apart from those of any other.
    pub(crate) fn new(terms: Terms<'b>, connect: &v5::Connect, nonce: u64) -> Self {
        Self {
            terms,
            subscriptions: Subscriptions::default(),
            expiry: connect.session_expiry_interval_secs,
            urgency: Urgency::default(),
            receipts: Receipts::default(),
            unreleased: Unreleased::new(nonce),
            flights: Flights::new(connect.receive_max, terms.is_kept),
            backlog: Backlog::default(),
            aliases: Aliases::new(connect.topic_alias_max),
            consumers: None,
            last_tag: 0,
            idle_steps: 0,
            losses: Losses::default(),
            replies: Vec::new(),
            has_news: true,
            is_mute: false,
            is_over: false,
            fault: None,
        }
    }

    /// Queues CONNACK, before all else.
    pub(crate) fn accept(&mut self, ack: &v5::ConnectAck) {
        let mut packet = Vec::new();
        self.terms.dialect.put_connack(ack, &mut packet);
        self.replies.splice(..0, packet);
    }

    /// The first fault is the one that the client is told.
    pub(crate) fn end(&mut self, fault: Option<Fault>) {
        (self.is_mute, self.is_over) = (true, true);
        self.fault = self.fault.take().or(fault.map(Box::new));
    }

    /// Nothing reaches the client any more, though what it has sent is still to be obeyed.
    pub(crate) fn stop_sending(&mut self) {
        self.is_mute = true;
    }

    pub(crate) fn is_over(&self) -> bool {
        self.is_over
    }

    pub(crate) fn fault(&self) -> Option<&Fault> {
        self.fault.as_deref()
    }

    pub(crate) fn take_news(&mut self) -> bool {
        std::mem::take(&mut self.has_news) | self.subscriptions.owes_answers()
    }

    /// Whether the client must read some of what it is owed before it may ask for more.
    pub(crate) fn is_full(&self) -> bool {
        self.receipts.heap_size() + self.replies.len() + self.subscriptions.owed_size() > MOST_OWED
    }

    /// Whether the core has yet to answer something that the note should show.
    pub(crate) fn awaits_outcomes(&self) -> bool {
        self.receipts.awaits_outcomes() || self.subscriptions.awaits_confirmation()
    }

    /// Whether the reading half, which has the core's session, is needed for something besides reading.
    pub(crate) fn has_chores(&self) -> bool {
        self.subscriptions.has_refused() || self.consumers.as_ref().is_some_and(|it| it.has_chores())
    }

    /// The most messages above QoS 0 that the client is sent before it acknowledges any.
    pub(crate) fn window(&self) -> u16 {
        self.flights.window()
    }

    /// Makes ready for a subscription that consumes from a group.
    pub(crate) fn enlist(&mut self) -> &mut Consumers {
        self.consumers.get_or_insert_default()
    }

    /// Ends a subscription, and returns the key under which the core has it. A group gets back what is unacknowledged.
    pub(crate) fn release(&mut self, key: u64, handle: &Handle) -> u64 {
        // What waited behind its messages may go now.
        self.has_news = true;
        let Some(consumers) = self.consumers.as_mut().filter(|it| it.contains(key)) else { return key };
        self.backlog.tags().filter(|tag| tag.key == key).for_each(|tag| consumers.withdraw(tag));
        consumers.close(&[key], true, handle).pop().unwrap_or(key)
    }

    pub(crate) fn pass_verdicts(&mut self, handle: &Handle) {
        self.consumers.iter_mut().for_each(|consumers| consumers.pass(handle));
    }

    /// What has been encoded is the session's own from here on: it is in the note, or was to be sent at most once.
    pub(crate) fn note_handover(&mut self, handle: &Handle) {
        self.consumers.iter_mut().for_each(|consumers| consumers.note_write(true));
        self.pass_verdicts(handle);
    }
}

impl Consuming for Conversation<'_> {
    fn consumers(&mut self) -> Option<&mut Consumers> {
        self.consumers.as_deref_mut()
    }
}
