//! Connecting, publishing and subscribing.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures_util::TryStreamExt;
use tidings_wire::packet::{Hello, VERSION};
use tidings_wire::{Code, End, Refusal, Selection, Start};

use crate::admin::Found;
use crate::connection::Connection;
use crate::driver::{self, Dialer, Shared};
use crate::{Admin, Error, Item, Message, PendingReceipt, Publication, Subscription};

/// Options for a [`Client`].
#[derive(Clone, Debug)]
#[must_use = "it does nothing until `connect` is called"]
pub struct Builder {
    name: String,
    heartbeat: Option<Duration>,
    window: u32,
    give_up_after: Duration,
    outbox: Option<std::path::PathBuf>,
    outbox_size: u64,
}

impl Builder {
    /// A name for operators to know this client by.
    pub fn name(self, name: impl Into<String>) -> Self {
        Self { name: name.into(), ..self }
    }

    /// Asks for heartbeats more often than the broker's own interval. A link is given up after three silent intervals.
    pub fn heartbeat(self, interval: Duration) -> Self {
        Self { heartbeat: Some(interval), ..self }
    }

    /// How many bytes each subscription may have received and not yet yielded. The default is 4 MiB.
    pub fn window(self, bytes: u32) -> Self {
        Self { window: bytes.clamp(1, 1 << 30), ..self }
    }

    /// How long to go on reconnecting before everything fails with [`Error::Unreachable`]. The default is 10 minutes.
    pub fn give_up_after(self, time: Duration) -> Self {
        Self { give_up_after: time, ..self }
    }

    /// Keeps publishes in this folder until a broker has answered them.
    pub fn outbox(self, folder: impl Into<std::path::PathBuf>) -> Self {
        Self { outbox: Some(folder.into()), ..self }
    }

    /// How many bytes the outbox may hold. The default is 1 GiB.
    pub fn outbox_size(self, bytes: u64) -> Self {
        Self { outbox_size: bytes, ..self }
    }

    /// Connects to the first of the comma-separated URLs that answers.
    pub async fn connect(self, urls: &str) -> Result<Client, Error> {
        if let Some(folder) = &self.outbox {
            return Err(Error::Outbox(format!(
                "this build cannot keep {} bytes in {}",
                self.outbox_size,
                folder.display()
            )));
        }
        let endpoints = urls.split(',').map(|url| url.parse().map_err(|cause| Error::BadUrl(format!("{cause}"))));
        let heartbeat_ms = self.heartbeat.map_or(0, |interval| interval.as_millis().clamp(1, 3_600_000) as u64);
        let dialer = Dialer {
            endpoints: endpoints.collect::<Result<_, _>>()?,
            hello: Hello { versions: vec![VERSION], name: self.name, heartbeat_ms },
            give_up_after: self.give_up_after,
        };
        let producer = getrandom::u64().map_err(|cause| Error::Closed(format!("no random numbers: {cause}")))?;
        let (line, welcome) = dialer.dial().await?;
        let shared = Arc::new(Shared::new(Connection::new(producer, self.window, welcome), self.window));
        driver::spawn(shared.clone(), dialer, line);
        Ok(Client(Arc::new(Owner(shared))))
    }
}

/// A connection to a broker. Clones share it, and it closes when they and all its subscriptions are dropped.
#[derive(Clone)]
pub struct Client(Arc<Owner>);

struct Owner(Arc<Shared>);

impl Drop for Owner {
    fn drop(&mut self) {
        self.0.abandon();
    }
}

impl Client {
    /// Connects with the default options to the first of the comma-separated URLs that answers.
    pub async fn connect(urls: &str) -> Result<Self, Error> {
        Self::builder().connect(urls).await
    }

    /// For other options than the defaults.
    pub fn builder() -> Builder {
        Builder {
            name: String::new(),
            heartbeat: None,
            window: 4 << 20,
            give_up_after: Duration::from_secs(600),
            outbox: None,
            outbox_size: 1 << 30,
        }
    }

    /// Queues a message, waiting only while megabytes of earlier ones are unanswered. Await the result for its receipt,
    /// at once or after publishing many more.
    ///
    /// A topic stores one client's messages in the order in which they were queued. If the link breaks, those already
    /// sent and not answered fail with [`Error::Interrupted`], and the rest go on the next link.
    pub async fn publish(&self, publication: Publication<'_>) -> Result<PendingReceipt, Error> {
        // A caller that publishes in a loop must still let the driver run.
        tokio::task::consume_budget().await;
        self.send(publication.draft()).await
    }

    pub(crate) async fn send(&self, draft: tidings_wire::Draft<'_>) -> Result<PendingReceipt, Error> {
        self.wait_for(|connection| connection.publish(draft).transpose()).await
    }

    /// Waits for the outcome of everything published so far. Fails if any publish since the last flush did.
    pub async fn flush(&self) -> Result<(), Error> {
        let end = self.shared().connection.lock().ledger().next_sequence();
        let outcome = |connection: &mut Connection| {
            (connection.ledger().oldest_open() >= end).then(|| connection.take_failure().map_or(Ok(()), Err))
        };
        self.wait_for(outcome).await
    }

    /// Subscribes to a pattern or a [`Selection`]. When this returns, no later message can be missed.
    pub async fn subscribe(&self, selection: impl Into<Selection>) -> Result<Subscription, Error> {
        Subscription::open(self.clone(), selection.into()).await
    }

    /// The message with this id, from a topic's log or its archive.
    pub async fn get(&self, id: &str) -> Result<Message, Error> {
        let Found { topic, position } = self.admin().find(id, None).await?;
        let only =
            Selection::new(format!("{topic}/**")).starting(Start::Position(position)).ending(End::Position(position));
        let cause = match self.subscribe(only).await?.try_next().await? {
            Some(Item::Message(message)) => return Ok(message),
            Some(other) => other.to_string(),
            None => format!("position {position} of {topic} is no longer kept"),
        };
        Err(Refusal::new(Code::NotFound, format_args!("the message {id} is gone: {cause}")).into())
    }

    /// For managing topics and inspecting clients and subscriptions.
    pub fn admin(&self) -> Admin {
        Admin(self.clone())
    }

    /// The number by which operators know this client. It changes when the client reconnects.
    pub fn id(&self) -> u64 {
        self.shared().connection.lock().welcome().client
    }

    /// The largest body that the broker takes.
    pub fn max_message_size(&self) -> usize {
        self.shared().connection.lock().welcome().message_size
    }

    /// Flushes, then closes the connection for every clone and subscription.
    pub async fn close(&self) -> Result<(), Error> {
        let flushed = self.flush().await;
        self.shared().end(Error::Closed("the client was closed".to_owned()));
        flushed
    }

    pub(crate) fn shared(&self) -> &Arc<Shared> {
        &self.0.0
    }

    /// Tries `attempt` now, and again whenever publishes have been answered.
    async fn wait_for<T>(&self, mut attempt: impl FnMut(&mut Connection) -> Option<T>) -> T {
        loop {
            let settled = self.shared().settled.notified();
            if let Some(outcome) = self.shared().change(&mut attempt) {
                return outcome;
            }
            settled.await;
        }
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client").field("id", &self.id()).finish_non_exhaustive()
    }
}
