//! Answering requests.

use std::time::Duration;

use futures_util::StreamExt;
use tidings_wire::{Code, Draft, Record, Selection, Timestamp, Value};

use crate::receiving::Order;
use crate::shared::Shared;
use crate::{Client, Error, Item, Message, PendingReceipt, Publication, Receipt, Subscription};

/// The header by which callers in other protocols know their answers.
const CORRELATION: &str = "correlation-id";

/// The header of a reply that says why the request failed or, if it is `true`, that the body does.
const FAILURE: &str = "reply-error";
/// Bytes of replies that are kept for callers who may be reconnecting.
pub(crate) const UNCLAIMED_BYTES: usize = 16 << 20;
/// The waits before such a reply is offered again, in milliseconds.
const OFFERS: [u64; 7] = [50, 100, 200, 400, 800, 1600, 3200];

/// Takes requests, the most pressing first. Made by [`Client::serve`].
#[derive(Debug)]
pub struct Provider {
    client: Client,
    subscription: Subscription,
    is_group: bool,
}

/// A request that awaits its answer.
#[derive(Debug)]
pub struct Request {
    client: Client,
    message: Message,
}

impl Client {
    /// Takes the requests that a pattern or a [`Selection`] picks. Consume from a group to share them among providers,
    /// and to have them wait while none is running.
    pub async fn serve(&self, selection: impl Into<Selection>) -> Result<Provider, Error> {
        let selection = selection.into();
        let is_group = selection.consumer.as_ref().is_some_and(|consumer| consumer.group);
        let subscription = Subscription::open(self.clone(), selection, Order::Urgency).await?.outermost(self);
        Ok(Provider { client: self.clone(), subscription, is_group })
    }
}

impl Provider {
    /// Of the requests that have arrived, the one with the highest priority and then the nearest deadline. Nothing is
    /// lost if the wait is cancelled.
    ///
    /// Those whose deadline has passed are skipped, and in a group become dead letters. Gaps are logged.
    pub async fn next(&mut self) -> Option<Result<Request, Error>> {
        loop {
            match self.subscription.next().await? {
                Ok(Item::Message(message)) if !has_expired(self.client.shared(), message.expiry()) => {
                    return Some(Ok(Request { client: self.client.clone(), message }));
                }
                Ok(Item::Message(late)) if self.is_group => late.reject("it expired while it waited at its provider"),
                Ok(Item::Message(late)) => late.ack(),
                Ok(Item::Large(large)) => {
                    tracing::warn!("{large:?} is passed over, since it is too large to be a request");
                    large.envelope().reject("it is too large to be a request");
                }
                Ok(missed) => tracing::warn!("{missed}"),
                Err(error) => return Some(Err(error)),
            }
        }
    }

    /// As [`Subscription::close`].
    pub async fn close(self) -> Result<(), Error> {
        self.subscription.close().await
    }
}

impl Request {
    /// What was asked.
    pub fn message(&self) -> &Message {
        &self.message
    }

    /// Answers and acknowledges it, and waits until the broker has passed the answer on. The publication's path is
    /// ignored. If the broker refuses the answer, as one that is not well-formed, another can still be given.
    /// The answer to a signed or sealed request is protected as that was. A request's `correlation-id` header is added
    /// to an answer that has none, for callers in other protocols.
    ///
    /// It is no error that the caller has gone. Since it may be reconnecting, the answer is offered for a few seconds
    /// more in the background.
    pub async fn reply(&self, mut publication: Publication<'_>) -> Result<(), Error> {
        let Some(path) = self.message.reply_to() else {
            self.message.ack();
            return Ok(());
        };
        if let Some(id) = self.message.headers().get(CORRELATION).filter(|_| !publication.has_header(CORRELATION)) {
            publication = publication.header(CORRELATION, id);
        }
        let mut deflated = None;
        let (mut draft, id) = (self.client.draft(&publication, &mut deflated).await, self.message.id());
        (draft.path, draft.parent) = (path, draft.parent.or(Some(id.as_str())));
        let receipt = send(self.client.shared(), draft, self.protected_path()).await?;
        // In the same write, so that the next request is one round trip away rather than two.
        self.message.ack();
        match receipt.await {
            Err(error) if is_unclaimed(&error) => self.offer_later(&draft),
            outcome => drop(outcome?),
        }
        Ok(())
    }

    /// Gives its caller [`Error::Failed`], and acknowledges it.
    pub async fn fail(&self, reason: &str) -> Result<(), Error> {
        let reason = &reason[..reason.floor_char_boundary(4096)];
        match self.protected_path() {
            None => self.reply(Publication::raw("", "").header(FAILURE, reason)).await,
            // Headers are never sealed.
            Some(_) => self.reply(Publication::raw("", reason).header(FAILURE, true).uncompressed()).await,
        }
    }

    /// Its path, if it was signed or sealed.
    fn protected_path(&self) -> Option<&str> {
        self.message.publisher().map(|_| self.message.path())
    }

    fn offer_later(&self, draft: &Draft<'_>) {
        let mut reply = Vec::new();
        draft.encode(&mut reply);
        // The task takes memory too.
        let Ok(room) = self.client.0.unclaimed.clone().try_acquire_many_owned(reply.len() as u32 + 1024) else {
            return;
        };
        let (shared, expiry) = (self.client.shared().clone(), self.message.expiry());
        let request = self.protected_path().map(str::to_owned);
        tokio::spawn(async move {
            let (_room, Ok(reply)) = (room, Record::read(&reply)) else { return };
            for millis in OFFERS {
                tokio::time::sleep(Duration::from_millis(millis)).await;
                if has_expired(&shared, expiry)
                    || !offer(&shared, reply.to_draft(), request.as_deref()).await.is_err_and(|it| is_unclaimed(&it))
                {
                    return;
                }
            }
        });
    }
}

async fn send(shared: &Shared, reply: Draft<'_>, request: Option<&str>) -> Result<PendingReceipt, Error> {
    shared.wait_for(|connection| connection.reply(reply, request).transpose()).await
}

async fn offer(shared: &Shared, reply: Draft<'_>, request: Option<&str>) -> Result<Receipt, Error> {
    send(shared, reply, request).await?.await
}

/// What [`Request::fail`] said, if this reply is of its making.
pub(crate) fn failure_of(reply: &Message) -> Option<Error> {
    Some(Error::Failed(match reply.headers().get(FAILURE)? {
        Value::Boolean(true) => String::from_utf8_lossy(reply.body()).into_owned(),
        reason => reason.to_string(),
    }))
}

fn is_unclaimed(error: &Error) -> bool {
    matches!(error, Error::Refused(refusal) if refusal.code == Code::NotFound)
}

fn has_expired(shared: &Shared, expiry: Option<Timestamp>) -> bool {
    expiry.is_some_and(|expiry| expiry < shared.clock.estimate())
}
