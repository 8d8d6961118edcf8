//! Publishing and subscribing.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use tidings_services::Services;
use tidings_services::time::ClockStatus;
use tidings_trust::Identity;
use tidings_wire::admin::Offer;
use tidings_wire::{INBOX, Selection, Timestamp, topic_of};
use tokio::sync::Semaphore;

use crate::builder::random;
use crate::config::Defaults;
use crate::outbox::Outbox;
use crate::provider::UNCLAIMED_BYTES;
use crate::request::Habits;
use crate::shared::Shared;
use crate::{Admin, Builder, Error, Message, PendingReceipt, Publication, Subscription};

/// A connection to a broker. Clones share it, and it closes when they and all its subscriptions are dropped.
#[derive(Clone)]
pub struct Client(pub(crate) Arc<Owner>);

pub(crate) struct Owner {
    shared: Arc<Shared>,
    pub(crate) outbox: Option<Arc<Outbox>>,
    pub(crate) window: u32,
    pub(crate) defaults: Defaults,
    /// The producer and the last sequence from which messages within transactions get their ids.
    pub(crate) transacted: (u64, AtomicU64),
    pub(crate) habits: Mutex<Habits>,
    /// Room for replies whose callers may be reconnecting.
    pub(crate) unclaimed: Arc<Semaphore>,
}

impl Drop for Owner {
    fn drop(&mut self) {
        self.shared.connection.lock().abandon(self.outbox.is_none());
        self.shared.wake_writer.notify_one();
        self.shared.announce();
    }
}

impl Client {
    pub(crate) fn new(
        shared: Arc<Shared>,
        outbox: Option<Arc<Outbox>>,
        window: u32,
        defaults: Defaults,
    ) -> Result<Self, Error> {
        let (habits, transacted) = Default::default();
        let unclaimed = Arc::new(Semaphore::new(UNCLAIMED_BYTES));
        let mut owner = Owner { shared, outbox, window, defaults, transacted, habits, unclaimed };
        // Only now, since a failure must drop the owner, which stops the outbox's thread.
        owner.transacted.0 = random()?;
        Ok(Self(Arc::new(owner)))
    }

    /// Connects with the default options to the best of the comma-separated URLs that answers.
    pub async fn connect(urls: &str) -> Result<Self, Error> {
        Self::builder().connect(urls).await
    }

    /// For other options than the defaults.
    pub fn builder() -> Builder {
        Builder::new()
    }

    /// Queues a message, waiting only while megabytes of earlier ones are unanswered or, with an outbox, until it is
    /// synced there. Await the result for its receipt, at once or after publishing many more.
    ///
    /// A topic stores one client's messages once each, in the order in which they were queued, however often the link
    /// breaks.
    ///
    /// A body above [`max_message_size`](Self::max_message_size) goes in fragments, as by [`upload`](Self::upload).
    pub async fn publish(&self, publication: Publication<'_>) -> Result<PendingReceipt, Error> {
        // A caller that publishes in a loop must still let the driver run.
        tokio::task::consume_budget().await;
        if publication.body().len() > self.max_message_size() {
            return Box::pin(self.publish_large(&publication)).await;
        }
        let mut deflated = None;
        let draft = self.draft(&publication, &mut deflated).await;
        match &self.0.outbox {
            None => self.shared().send(draft, publication.report).await,
            Some(outbox) => outbox.publish(draft).await,
        }
    }

    /// Waits until everything published so far has its outcome, and every acknowledgement is stored. Fails if any of
    /// them since the last flush did.
    pub async fn flush(&self) -> Result<(), Error> {
        let (end, confirmation) = self.shared().change(|it| (it.publisher.next_number(), it.confirm()));
        let kept = match &self.0.outbox {
            Some(outbox) => outbox.flush().await,
            None => Ok(()),
        };
        self.shared().wait_for(|it| it.publisher.has_settled(end).then_some(())).await;
        let confirmed = confirmation.wait().await;
        let mut connection = self.shared().connection.lock();
        let failure = connection.publisher.take_failure().or(connection.subscriptions.take_failure());
        kept.and(failure.map_or(confirmed, Err))
    }

    /// Subscribes to a pattern or a [`Selection`]. When this returns, no later message can be missed.
    pub async fn subscribe(&self, selection: impl Into<Selection>) -> Result<Subscription, Error> {
        let selection = selection.into();
        let is_inbox = topic_of(&selection.pattern) == INBOX;
        self.subscribe_with(selection, if is_inbox { Services::new() } else { self.0.defaults.services.clone() }).await
    }

    /// The message with this id, from a topic's log or its archive.
    pub async fn get(&self, id: &str) -> Result<Message, Error> {
        self.get_from(None, id).await
    }

    /// For managing topics and durables, and inspecting clients and subscriptions.
    pub fn admin(&self) -> Admin {
        Admin(self.clone())
    }

    /// Who it is, if it was [given an identity](Builder::identity).
    pub fn identity(&self) -> Option<&Identity> {
        self.shared().identity.as_deref()
    }

    /// Whether it has a link to a broker at the moment.
    pub fn is_connected(&self) -> bool {
        self.shared().connection.lock().is_linked()
    }

    /// The number by which operators know this client. It changes when the client reconnects.
    pub fn id(&self) -> u64 {
        self.shared().connection.lock().welcome().client
    }

    /// The name of the broker that it uses, or used last.
    pub fn broker(&self) -> String {
        self.shared().connection.lock().welcome().broker.clone()
    }

    /// The id of that broker's cloud.
    pub fn cloud_id(&self) -> String {
        self.shared().connection.lock().welcome().cloud.clone()
    }

    /// The brokers of its cloud, as it last heard of them.
    pub fn brokers(&self) -> Vec<Offer> {
        self.shared().connection.lock().roster.offers().to_vec()
    }

    /// The time that it would give an event. That is the broker's, or its [NTP servers'](Builder::ntp), whatever the
    /// system clock says, and never earlier than the last.
    pub fn now(&self) -> Timestamp {
        self.shared().clock.now()
    }

    /// The time by its broker's clock, by which messages are stored and expire. It differs from [`now`](Self::now) if that
    /// clock and the client's NTP servers do.
    pub fn broker_time(&self) -> Timestamp {
        self.shared().clock.estimate()
    }

    /// Where [`now`](Self::now) comes from, how wrong it may be, and how far the system clock is from it.
    pub fn clock(&self) -> ClockStatus {
        self.shared().clock.status()
    }

    /// The largest body that the broker takes whole, and so the largest that filters read.
    pub fn max_message_size(&self) -> usize {
        self.shared().message_size.load(Relaxed)
    }

    /// Flushes, closes every consumer, and then the connection for every clone and subscription.
    ///
    /// To leave an outbox's messages to the next process rather than wait for a broker, drop the client instead.
    pub async fn close(&self) -> Result<(), Error> {
        let flushed = self.flush().await;
        let parted = self.shared().change(|connection| connection.part_all(&closed())).wait().await;
        self.abort();
        self.shared().links.closed().await;
        if let Some(outbox) = &self.0.outbox {
            outbox.released().await;
        }
        flushed.and(parted)
    }

    /// Closes the connection at once, for every clone and subscription. Publishes without an outcome may or may not be
    /// stored, and an outbox keeps its messages for the next client.
    pub fn abort(&self) {
        self.shared().end(closed());
    }

    pub(crate) fn shared(&self) -> &Arc<Shared> {
        &self.0.shared
    }
}

fn closed() -> Error {
    Error::Closed("the client was closed".to_owned())
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client").field("id", &self.id()).finish_non_exhaustive()
    }
}
