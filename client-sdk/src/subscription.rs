//! A subscription as a stream.

use std::fmt;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Buf;
use futures_util::Stream;
use parking_lot::Mutex;
use tidings_wire::packet::take_delivered;
use tidings_wire::{Cursor, Notice, Selection};

use crate::inbox::{Arrival, Inbox, Messages};
use crate::{Client, Error, Item, Message};

/// A [`Stream`] of messages in each topic's order, with any gaps among them. Dropping it unsubscribes.
///
/// It ends after a replay's last message, or after yielding an error. If it is not read, the broker stops sending
/// and keeps its place.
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
    pub(crate) async fn open(client: Client, selection: Selection) -> Result<Self, Error> {
        let (key, inbox) = client.shared().change(|connection| connection.subscribe(selection))?;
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
    pub fn cursor(&self) -> Cursor {
        let inbox = self.inbox.lock();
        let mut cursor = inbox.cursor.clone();
        for (log, position) in self.current.first().into_iter().chain(inbox.queue.iter().filter_map(Arrival::first)) {
            cursor.rewind(log, position.saturating_sub(1));
        }
        cursor
    }

    /// Of a replay: how many positions the broker has scanned, and how many there are to scan in all.
    pub fn progress(&self) -> (u64, u64) {
        self.inbox.lock().progress()
    }

    /// Unsubscribes. A consumer gives back what it has not yielded, and waits until its acknowledgements are stored.
    pub async fn close(self) -> Result<(), Error> {
        self.client.clone().flush().await
    }

    fn next_message(&mut self) -> Option<Message> {
        let mut rest = self.current.items.as_ref();
        let (position, notes, record) = take_delivered(&mut rest).ok()?;
        let record = self.current.items.slice_ref(record.as_bytes());
        self.current.items.advance(self.current.items.len() - rest.len());
        self.consume(record.len());
        let grasp = self.inbox.lock().grasps.get(&self.current.log).copied();
        let claim = grasp.map(|grasp| {
            Arc::new(crate::message::Claim { shared: self.client.shared().clone(), key: self.key, grasp })
        });
        Some(Message { record, position, stored_time: self.current.stored_time, notes, claim })
    }

    fn consume(&mut self, credit: usize) {
        self.consumed += credit;
        if self.consumed >= self.client.shared().window.div_ceil(2) as usize {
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
            if let Some(message) = this.next_message() {
                return Poll::Ready(Some(Ok(Item::Message(message))));
            }
            let mut inbox = this.inbox.lock();
            match (inbox.queue.pop_front(), &inbox.end) {
                (Some(Arrival::Messages(messages)), _) => this.current = messages,
                (Some(Arrival::Other(item, _)), _) => {
                    drop(inbox);
                    if matches!(*item, Item::Gap(_) | Item::Unevaluated(_)) {
                        this.consume(Notice::CREDIT as usize);
                    }
                    return Poll::Ready(Some(Ok(*item)));
                }
                (None, Some(Err(error))) if !this.has_ended => {
                    this.has_ended = true;
                    return Poll::Ready(Some(Err(error.clone())));
                }
                (None, Some(_)) => return Poll::Ready(None),
                (None, None) => {
                    inbox.waker = Some(cx.waker().clone());
                    this.current.items = bytes::Bytes::new();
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
