//! A subscription as a stream.

use std::fmt;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures_util::Stream;
use parking_lot::Mutex;
use tidings_wire::{Cursor, Selection, Verdict};

use crate::builder::random;
use crate::receiving::{Arrival, Inbox, Messages, Order};
use crate::{Client, Error, Item};

/// A [`Stream`] of messages in each topic's order, with any gaps among them. Dropping it unsubscribes.
///
/// It ends after a replay's last message, or after yielding an error. If it is not read, the broker stops sending
/// and keeps its place.
///
/// A durable's [consumer](Selection::consumed_by) must acknowledge each message; gaps are acknowledged as they are
/// yielded. End it with [`close`](Self::close).
pub struct Subscription {
    client: Client,
    key: u64,
    inbox: Arc<Mutex<Inbox>>,
    current: Messages,
    /// Credit spent on what has been handed over, and not yet granted again.
    consumed: usize,
    has_ended: bool,
}

impl Subscription {
    pub(crate) async fn open(client: Client, mut selection: Selection, order: Order) -> Result<Self, Error> {
        if let Some(consumer) = selection.consumer.as_mut().filter(|consumer| consumer.instance == 0) {
            consumer.instance = random()?;
        }
        let shared = Arc::downgrade(client.shared());
        let (key, inbox) = client.shared().change(|connection| connection.subscribe(selection, order, shared))?;
        let subscription = Self { client, key, inbox, current: Messages::default(), consumed: 0, has_ended: false };
        poll_fn(|cx| {
            let mut inbox = subscription.inbox.lock();
            match (inbox.id, &inbox.end) {
                (Some(_), _) | (_, Some(Ok(()))) => Poll::Ready(Ok(())),
                (_, Some(Err(error))) => Poll::Ready(Err(error.clone())),
                (None, None) => {
                    inbox.waker = Some(cx.waker().clone());
                    Poll::Pending
                }
            }
        })
        .await?;
        Ok(subscription)
    }

    /// The number by which operators know it. It changes when the client reconnects.
    pub fn id(&self) -> u64 {
        self.inbox.lock().id.unwrap_or_default()
    }

    /// Where to resume so as to get exactly what this stream has not yet yielded; see [`Selection::resuming`].
    ///
    /// A consumer has no use for it: the broker keeps its cursor.
    pub fn cursor(&self) -> Cursor {
        self.inbox.lock().cursor_before(&self.current)
    }

    /// Of a replay: how many positions the broker has scanned, and how many there are to scan in all.
    pub fn progress(&self) -> (u64, u64) {
        self.inbox.lock().progress()
    }

    /// Unsubscribes. A consumer gives back what it has not yielded, and waits until its acknowledgements are stored.
    ///
    /// Messages that it has yielded and that have no verdict yet come again, marked as redelivered.
    pub async fn close(self) -> Result<(), Error> {
        if !self.inbox.lock().is_consumer() {
            return Ok(());
        }
        let outcome = self.client.shared().change(|connection| connection.part(self.key)).wait().await;
        let mut inbox = self.inbox.lock();
        if outcome.is_err() {
            // The caller is told now. A later flush, perhaps another task's, must not fail for the same acknowledgements.
            inbox.write_off();
            return outcome;
        }
        if inbox.has_unconfirmed() { inbox.end.clone().unwrap_or(Ok(())) } else { Ok(()) }
    }

    #[inline]
    fn consume(&mut self, credit: usize) {
        self.consumed += credit;
        if self.consumed >= self.client.0.window.div_ceil(2) as usize {
            let (key, consumed) = (self.key, std::mem::take(&mut self.consumed));
            self.client.shared().change(|connection| connection.grant(key, consumed));
        }
    }
}

impl Stream for Subscription {
    type Item = Result<Item, Error>;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let this = self.get_mut();
        loop {
            if let Some(message) = this.current.next() {
                this.consume(message.record.len());
                return Poll::Ready(Some(Ok(Item::Message(message))));
            }
            let mut inbox = this.inbox.lock();
            match (inbox.pop(), &inbox.end) {
                (Some(Arrival::Messages(messages)), _) => this.current = messages,
                (Some(Arrival::Message(_, message)), _) => {
                    drop(inbox);
                    this.consume(message.record.len());
                    return Poll::Ready(Some(Ok(Item::Message(message))));
                }
                (Some(Arrival::Other(other)), _) => {
                    drop(inbox);
                    this.consume(other.credit);
                    other.claim.inspect(|claim| claim.judge(other.last, Verdict::Done));
                    return Poll::Ready(Some(Ok(other.item)));
                }
                (None, Some(Err(error))) if !this.has_ended => {
                    this.has_ended = true;
                    return Poll::Ready(Some(Err(error.clone())));
                }
                (None, Some(_)) => return Poll::Ready(None),
                (None, None) => {
                    inbox.waker = Some(cx.waker().clone());
                    this.current = Messages::default();
                    return Poll::Pending;
                }
            }
        }
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        self.client.shared().change(|connection| connection.unsubscribe(self.key));
    }
}

impl fmt::Debug for Subscription {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Subscription").field("id", &self.id()).finish_non_exhaustive()
    }
}
