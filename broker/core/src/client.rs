//! One connection, as the rest of the broker sees it.

use std::io;
use std::pin::Pin;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use hashbrown::HashMap;
use parking_lot::Mutex;
use tidings_wire::admin::ClientInfo;
use tidings_wire::packet::Rejection;
use tidings_wire::{Acknowledgement, Code, LogName, Refusal, Timestamp, build};
use tokio::sync::Semaphore;

use crate::access::{Principal, Standing};
use crate::durable::Durable;
use crate::outbox::Outbox;
use crate::remote::Annex;
use crate::subscription::Subscription;
use crate::topic::Topic;
use crate::{Credential, Event};

/// The most characters of a client's name that are kept.
const LONGEST_NAME: usize = 128;

/// How long a closed session's client has to read what remains.
const LAST_WRITES: Duration = Duration::from_secs(5);

/// The pages of retained messages that may be on their way to one client's outbox.
pub(crate) const RETAINED_PAGES: usize = 8;

/// Who is connecting.
#[derive(Clone, Debug)]
pub struct Caller {
    pub(crate) protocol: &'static str,
    transport: Option<&'static str>,
    address: String,
    name: String,
    credential: Option<Box<Credential>>,
}

impl Caller {
    /// A client of that protocol, from that address, with the name that it gives itself.
    pub fn new(protocol: &'static str, address: String, name: &str) -> Self {
        let name = name.chars().filter(|c| !c.is_control()).take(LONGEST_NAME).collect();
        Self { protocol, transport: None, address, name, credential: None }
    }

    /// The same, who has come by a listener with that scheme.
    #[must_use]
    pub fn by(self, transport: &'static str) -> Self {
        Self { transport: Some(transport), ..self }
    }

    /// The same, who shows who it is. A broker without a KMC does not care.
    #[must_use]
    pub fn proving(self, credential: Credential) -> Self {
        Self { credential: Some(Box::new(credential)), ..self }
    }
}

pub(crate) struct Client {
    pub(crate) id: u64,
    caller: Caller,
    /// With a KMC, unless the client is the broker's own.
    pub(crate) principal: Option<Arc<Principal>>,
    connected: Timestamp,
    pub(crate) outbox: Outbox,
    /// Set if it is no connection but this topic's desk, which takes events as they come.
    pub(crate) desk_of: Option<Weak<Topic>>,
    pub(crate) consuming: Mutex<Option<Box<Consuming>>>,
    /// What each subscription begins with, if the session is [paced](crate::Session::pace).
    pub(crate) first_credit: OnceLock<u32>,
    /// Its costly filters run one at a time, so that they cannot take every background thread.
    pub(crate) costly_turn: tokio::sync::Mutex<()>,
    pub(crate) retained_pages: Semaphore,
    /// Another connection has taken a name that it held.
    pub(crate) is_displaced: AtomicBool,
    pub(crate) subscriptions: AtomicU64,
    pub(crate) published: AtomicU64,
    pub(crate) delivered: AtomicU64,
    refused: AtomicU64,
    /// No message that the session has stamped with a lower sequence awaits its outcome.
    pub(crate) settled: AtomicU64,
}

/// What a client has to do with durables.
#[derive(Default)]
pub(crate) struct Consuming {
    /// By its keys.
    pub(crate) consumers: HashMap<u64, Arc<Subscription>>,
    /// Those in which it has ever consumed, and so may have acknowledgements on their way to the log. Each
    /// has the tenure in which it did.
    pub(crate) topics: HashMap<LogName, (Weak<Topic>, u64)>,
    /// Its seats on other brokers, by key and log.
    pub(crate) annexes: HashMap<(u64, LogName), Arc<Annex>>,
    /// Why some of the acknowledgements since its last sync may be lost.
    pub(crate) lost: Option<Refusal>,
    /// Durables, by id, whose word of deleted topics it has been sent. Its next sync shows that it lived to read that.
    pub(crate) told_of_deletions: HashMap<u64, Arc<Durable>>,
}

impl Client {
    pub(crate) fn of_desk(topic: &Arc<Topic>) -> Self {
        Self { desk_of: Some(Arc::downgrade(topic)), ..Self::new(0, Caller::new("desk", String::new(), "")) }
    }

    pub(crate) fn new(id: u64, caller: Caller) -> Self {
        Self {
            id,
            caller,
            principal: None,
            connected: Timestamp::now(),
            outbox: Outbox::default(),
            desk_of: None,
            consuming: Mutex::default(),
            first_credit: OnceLock::new(),
            costly_turn: tokio::sync::Mutex::new(()),
            retained_pages: Semaphore::new(RETAINED_PAGES),
            is_displaced: AtomicBool::new(false),
            subscriptions: AtomicU64::new(0),
            published: AtomicU64::new(0),
            delivered: AtomicU64::new(0),
            refused: AtomicU64::new(0),
            settled: AtomicU64::new(0),
        }
    }

    pub(crate) fn name(&self) -> &str {
        &self.caller.name
    }

    pub(crate) fn protocol(&self) -> &'static str {
        self.caller.protocol
    }

    /// Empty without a KMC.
    pub(crate) fn identity(&self) -> &str {
        self.principal.as_ref().map_or("", |principal| &principal.name)
    }

    pub(crate) fn credential(&self) -> Option<&Credential> {
        self.caller.credential.as_deref()
    }

    pub(crate) fn standing(&self) -> Option<Arc<Standing>> {
        self.principal.as_ref().map(|principal| principal.standing())
    }

    /// Only its own identity and top admins know of it.
    pub(crate) fn is_visible_to(&self, viewer: &Standing) -> bool {
        viewer.rights.is_top_admin() || self.principal.as_ref().is_some_and(|principal| principal.name == viewer.name)
    }

    #[inline]
    pub(crate) fn send(&self, event: Event) {
        match &self.desk_of {
            None => self.outbox.push(event),
            Some(topic) => {
                if let Some(topic) = topic.upgrade() {
                    topic.desk.take(event);
                }
            }
        }
    }

    pub(crate) fn consuming<T>(&self, change: impl FnOnce(&mut Consuming) -> T) -> T {
        change(self.consuming.lock().get_or_insert_default())
    }

    pub(crate) fn reject(&self, number: u64, count: u32, refusal: Refusal) {
        tracing::debug!(client = self.id, count, reason = ?refusal.message, "publish refused");
        self.refused.fetch_add(count.into(), Relaxed);
        self.outbox.push(Event::Rejected(Rejection { number, count, refusal }));
    }

    pub(crate) fn describe(&self) -> ClientInfo {
        build!(ClientInfo {
            id: self.id,
            name: self.caller.name.clone(),
            identity: self.principal.as_ref().map(|principal| principal.name.clone()),
            protocol: self.caller.protocol.to_owned(),
            transport: self.caller.transport.map(str::to_owned),
            address: self.caller.address.clone(),
            connected: self.connected,
            subscriptions: self.subscriptions.load(Relaxed),
            published: self.published.load(Relaxed),
            refused: self.refused.load(Relaxed),
            delivered: self.delivered.load(Relaxed),
            queued_bytes: self.outbox.delivery_bytes() as u64,
        })
    }
}

/// The part of a session that a connection's reading and writing halves share.
#[derive(Clone)]
pub struct Handle(pub(crate) Arc<Client>);

impl Handle {
    /// The client's number, as operators see it.
    pub fn id(&self) -> u64 {
        self.0.id
    }

    /// Queues the protocol's own bytes as an [`Event::Reply`], after all earlier events.
    pub fn reply(&self, bytes: Vec<u8>) {
        self.0.outbox.push(Event::Reply(bytes));
    }

    /// Says that the protocol has taken deliveries [of this size](crate::Delivery::heap_size) that it cannot send yet. They
    /// count as waiting until it says otherwise, so it can go on taking answers without being given ever more messages.
    pub fn holding(&self, bytes: usize) {
        self.0.outbox.hold(bytes);
    }

    /// Passes on a consumer's verdict. It never waits; [`Session::sync`](crate::Session::sync) says when it is stored.
    pub fn acknowledge(&self, acknowledgement: &Acknowledgement<'_>) {
        let Acknowledgement { key, grasp, .. } = acknowledgement;
        let found = self.0.consuming(|consuming| {
            let subscription = consuming.consumers.get(key)?;
            subscription.consumer().filter(|consumer| consumer.durable == grasp.durable)?;
            if consuming.annexes.get(&(*key, grasp.log)).is_some_and(|annex| !annex.acknowledge(acknowledgement)) {
                consuming.lost =
                    Some(Refusal::new(Code::Unavailable, "the consumer is not attached to that topic yet"));
            }
            Some((subscription.id, consuming.topics.get(&grasp.log)?.0.upgrade()?))
        });
        if let Some((subscription, topic)) = found {
            topic.desk.judge(subscription, acknowledgement);
        }
    }

    /// Ends the events after those already queued. The first reason given is the one that counts.
    pub fn close(&self, reason: Option<Refusal>) {
        if let Some(reason) = &reason {
            tracing::info!(client = self.0.id, name = ?self.0.name(), reason = ?reason.message, "closing a connection");
        }
        self.0.outbox.close(reason);
    }

    /// Runs the two halves of a connection until it is over.
    ///
    /// When `reading` ends, the session is closed with its error. When the session is closed, whether by that, by an
    /// operator or by the broker stopping, `writing` has a few seconds to send the last events.
    pub async fn drive(
        &self,
        reading: Pin<&mut impl Future<Output = Result<(), Refusal>>>,
        writing: Pin<&mut impl Future<Output = io::Result<()>>>,
    ) {
        let closing = async {
            tokio::select! {
                biased;
                outcome = reading => self.close(outcome.err()),
                () = self.0.outbox.closed() => {}
            }
            Box::pin(tokio::time::sleep(LAST_WRITES)).await;
        };
        tokio::select! {
            biased;
            () = closing => {}
            outcome = writing => {
                if let Err(error) = outcome {
                    tracing::debug!(client = self.0.id, %error, "a connection broke");
                }
            }
        }
    }
}
