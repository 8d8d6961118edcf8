//! The application's end of one subscription at a broker: taking what has arrived, and returning its credit.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll};

use parking_lot::Mutex;
use tidings_wire::{Cursor, LogName, Selection, Verdict};

use super::asking::first_window;
use super::{Arrival, Inbox, Messages, Order};
use crate::builder::random;
use crate::message::Claim;
use crate::{Client, Error, Item, Message, Way};

/// What a subscription's stream yields.
pub(crate) type Next = Option<Result<Item, Error>>;

pub(crate) struct Feed {
    pub(crate) client: Client,
    pub(super) key: u64,
    pub(crate) inbox: Arc<Mutex<Inbox>>,
    pub(super) current: Messages,
    pub(super) window: u32,
    /// Credit spent on what has been handed over, and not yet granted again.
    pub(super) consumed: usize,
    /// Whence the last step came.
    pub(crate) last_log: LogName,
    /// Set if its reader is not the application, and must acknowledge notices when that has had them. It holds the last.
    pub(crate) deferred: Option<Vec<(Arc<Claim>, u64)>>,
    has_ended: bool,
}

pub(super) enum Step {
    /// Its credit has yet to be consumed.
    Message(LogName, Message),
    /// A copy of one that stays in the inbox, where a durable may still take it back.
    Queued(LogName, Message),
    /// With the credit that it spent.
    Other(Item, usize),
    End(Next),
}

impl Feed {
    pub(crate) async fn open(client: Client, mut selection: Selection, order: Order) -> Result<Self, Error> {
        if let Some(consumer) = selection.consumer.as_mut().filter(|consumer| consumer.instance == 0) {
            consumer.instance = random()?;
        }
        let (shared, window) = (Arc::downgrade(client.shared()), first_window(&selection, client.0.window));
        let (key, inbox) = client.shared().change(|connection| connection.subscribe(selection, order, shared))?;
        let (current, consumed, last_log, deferred, has_ended) = Default::default();
        let feed = Self { client, key, inbox, current, window, consumed, last_log, deferred, has_ended };
        poll_fn(|cx| {
            let mut inbox = feed.inbox.lock();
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
        Ok(feed)
    }

    pub(crate) fn cursor(&self) -> Cursor {
        self.inbox.lock().cursor_before(&self.current)
    }

    /// Whether all that has arrived has been taken.
    pub(crate) fn is_drained(&self) -> bool {
        self.current.is_empty() && self.inbox.lock().peek().is_none()
    }

    pub(crate) fn ways(&self) -> Vec<(String, Way)> {
        self.client.shared().connection.lock().subscriptions.ways(self.key)
    }

    pub(crate) async fn close(&self) -> Result<(), Error> {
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

    /// Hands everything over as it came.
    #[inline]
    pub(crate) fn poll_next(&mut self, cx: &mut Context<'_>) -> Poll<Next> {
        let (credit, item) = match std::task::ready!(self.poll_step(cx, false)) {
            Step::Message(_, message) | Step::Queued(_, message) => (message.record.len(), Item::Message(message)),
            Step::Other(item, credit) => (credit, item),
            Step::End(end) => return Poll::Ready(end),
        };
        self.consumed += credit;
        self.return_credit();
        Poll::Ready(Some(Ok(item)))
    }

    #[inline]
    pub(super) fn poll_step(&mut self, cx: &mut Context<'_>, leaves_queued: bool) -> Poll<Step> {
        loop {
            if let Some(message) = self.current.next() {
                return Poll::Ready(Step::Message(self.current.log, message));
            }
            let mut inbox = self.inbox.lock();
            self.last_log = inbox.peek().map_or(self.last_log, Arrival::log);
            if leaves_queued && let Some(Arrival::Message(log, message)) = inbox.peek() {
                return Poll::Ready(Step::Queued(*log, message.clone()));
            }
            match (inbox.pop(), &inbox.end) {
                (Some(Arrival::Messages(messages)), _) => self.current = messages,
                (Some(Arrival::Message(log, message)), _) => return Poll::Ready(Step::Message(log, message)),
                (Some(Arrival::Other(other)), _) => {
                    drop(inbox);
                    self.acknowledge_notice(other.claim, other.last);
                    return Poll::Ready(Step::Other(other.item, other.credit));
                }
                (None, Some(Err(error))) if !self.has_ended => {
                    self.has_ended = true;
                    return Poll::Ready(Step::End(Some(Err(error.clone()))));
                }
                (None, Some(_)) => return Poll::Ready(Step::End(None)),
                (None, None) => {
                    inbox.waker = Some(cx.waker().clone());
                    self.current = Messages::default();
                    return Poll::Pending;
                }
            }
        }
    }

    pub(super) fn acknowledge_notice(&mut self, claim: Option<Arc<Claim>>, position: u64) {
        match &mut self.deferred {
            Some(deferred) => deferred.extend(claim.map(|claim| (claim, position))),
            None => claim.into_iter().for_each(|claim| claim.judge(position, Verdict::Done)),
        }
    }

    #[inline]
    pub(super) fn return_credit(&mut self) {
        if self.consumed >= self.window.div_ceil(2) as usize {
            let (key, consumed) = (self.key, std::mem::take(&mut self.consumed));
            self.client.shared().change(|connection| connection.grant(key, consumed));
        }
    }
}

impl Drop for Feed {
    fn drop(&mut self) {
        self.client.shared().change(|connection| connection.unsubscribe(self.key));
    }
}
