//! A subscription's request to read a topic.

use std::sync::Arc;
use std::time::Duration;

use tidings_services::time::HOST_CLOCK;
use tidings_wire::{Code, Notice, Refusal, Timestamp};

use super::Topic;
use crate::lane::Reader;
use crate::subscription::Subscription;

const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(1);

/// Where a reader begins. The topic's leader settles the first two, in order with its publishes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Origin {
    Now,
    Oldest,
    At(u64),
}

/// One of the topics that a new subscription waits for before it is told that it is subscribed.
pub(crate) struct Attach {
    topic: Arc<Topic>,
    /// Taken when the request is answered.
    subscription: Option<Arc<Subscription>>,
    pub(super) origin: Origin,
    until: Option<u64>,
    asked: Timestamp,
    /// Whether the subscription waits for it.
    is_awaited: bool,
}

impl Attach {
    pub(crate) fn new(topic: Arc<Topic>, subscription: Arc<Subscription>, origin: Origin, until: Option<u64>) -> Self {
        Self { topic, subscription: Some(subscription), origin, until, asked: HOST_CLOCK.estimate(), is_awaited: true }
    }

    /// `head` is the position of the next message that the live lane will see.
    pub(super) fn into_reader(mut self, head: u64) -> Option<Reader> {
        let subscription = self.subscription.take()?;
        let next = match self.origin {
            Origin::Now => head,
            Origin::Oldest => self.topic.extent().first_position.max(1),
            Origin::At(position) => position.max(1),
        };
        let reader = begin(&self.topic, subscription.clone(), next, self.until);
        if self.is_awaited {
            subscription.topic_attached();
        }
        reader
    }

    /// For a broker without a replica, which cannot begin anywhere unless the leader says where.
    pub(super) fn settle(mut self, head: Result<u64, Refusal>) -> Option<Reader> {
        match head {
            Ok(head) => self.into_reader(head),
            // One topic must not keep a subscription from all the others.
            Err(refusal)
                if refusal.code == Code::NoMajority
                    && self.subscription.as_ref()?.filter.pattern().topic().is_none() =>
            {
                self.subscription.as_ref()?.topic_deferred(&self.topic);
                self.is_awaited = false;
                tokio::spawn(self.await_return());
                None
            }
            Err(refusal) => {
                self.subscription.take()?.notify(Notice::Refused(refusal));
                None
            }
        }
    }

    /// Begins with what the topic has stored since it was asked, and any retained messages before, once that is back.
    async fn await_return(mut self) {
        let topic = self.topic.clone();
        while let Some(subscription) = self.subscription.clone().filter(|it| !it.is_closed() && !topic.is_stopped()) {
            if topic.refresh().await.is_ok()
                && let Ok(first) = topic.position_at(self.asked).await.map(|position| position.min(topic.known_end()))
                && subscription.make_up_for_retained(&topic, first).await
            {
                self.origin = Origin::At(first);
                return topic.attach(self).await;
            }
            tokio::time::sleep(PAUSE_AFTER_FAILURE).await;
        }
    }
}

impl Drop for Attach {
    fn drop(&mut self) {
        // If the whole broker is stopping instead, the client must not be told that it can miss nothing.
        if let Some(subscription) = self.subscription.take().filter(|_| self.topic.is_deleted() && self.is_awaited) {
            subscription.uncover(&self.topic);
            subscription.topic_attached();
        }
    }
}

/// A reader at `next`, unless its subscription has closed.
pub(super) fn begin(
    topic: &Arc<Topic>,
    subscription: Arc<Subscription>,
    next: u64,
    until: Option<u64>,
) -> Option<Reader> {
    let last = until.unwrap_or(u64::MAX);
    subscription.cover(topic, next, until).then(|| Reader {
        subscription,
        topic: topic.clone(),
        next,
        last,
        told: next - 1,
    })
}
