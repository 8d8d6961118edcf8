//! Tidings as a client sees it. The SDK reconnects by itself.

use std::collections::VecDeque;

use futures_util::StreamExt;
use tidings_client::{Client, Error, Item, Message, PendingReceipt, Publication, Subscription, TopicInfo};
use tidings_wire::{Code, Draft, Record, Refusal, Selection, Timestamp, Verdict};

use super::{Fed, Feed, Home, Outcome, Store};

pub(crate) struct Sdk {
    pub(crate) client: Client,
    /// With its consumer, if the bridge sends.
    pub(crate) feed: Option<Selection>,
}

fn refusal(error: Error) -> Refusal {
    match error {
        Error::Refused(refusal) => refusal,
        other => Refusal::new(Code::Unavailable, other),
    }
}

impl Home for Sdk {
    type Store = Publisher;
    type Feed = Subscription;

    fn cloud(&self) -> String {
        self.client.cloud_id()
    }

    fn store(&self) -> Result<Publisher, Refusal> {
        Ok(Publisher { client: self.client.clone(), awaited: VecDeque::new() })
    }

    async fn feed(&self, in_flight: u32) -> Result<Subscription, Refusal> {
        let mut selection = self.feed.clone().ok_or_else(|| Refusal::bad_request("the bridge sends nothing"))?;
        selection.consumer.iter_mut().for_each(|consumer| consumer.in_flight = in_flight);
        self.client.subscribe(selection).await.map_err(refusal)
    }

    async fn topic(&self, name: &str) -> Result<TopicInfo, Refusal> {
        self.client.admin().topic(name).await.map_err(refusal)
    }

    async fn replay(&self, selection: Selection, mut visit: impl FnMut(&Record<'_>) + Send) -> Result<(), Refusal> {
        let mut replay = self.client.subscribe(selection).await.map_err(refusal)?;
        while let Some(item) = StreamExt::next(&mut replay).await {
            if let Item::Message(message) = item.map_err(refusal)? {
                visit(&message.record());
            }
        }
        Ok(())
    }
}

pub(crate) struct Publisher {
    client: Client,
    awaited: VecDeque<(u64, Result<PendingReceipt, Error>)>,
}

impl Store for Publisher {
    fn largest_body(&self) -> usize {
        self.client.max_message_size()
    }

    async fn publish(&mut self, number: u64, draft: Draft<'_>) {
        let receipt = self.client.publish(publication(draft)).await;
        self.awaited.push_back((number, receipt));
    }

    async fn flush(&mut self) {}

    async fn outcome(&mut self) -> Result<(u64, Outcome), Refusal> {
        let Some((number, receipt)) = self.awaited.front_mut() else { return std::future::pending().await };
        let number = *number;
        let receipt = match receipt {
            Ok(pending) => pending.await,
            Err(error) => Err(error.clone()),
        };
        self.awaited.pop_front();
        match receipt {
            Ok(receipt) => Ok((number, Outcome::Stored { is_duplicate: receipt.duplicate })),
            Err(error @ (Error::Closed(_) | Error::Unreachable(_))) => Err(refusal(error)),
            Err(error) => match refusal(error) {
                kicked if kicked.code == Code::Kicked => Err(kicked),
                refusal => Ok((number, Outcome::Refused(refusal))),
            },
        }
    }
}

fn publication(draft: Draft<'_>) -> Publication<'_> {
    let mut it = Publication::raw(draft.path, draft.body).priority(draft.priority).uncompressed().awaited();
    it = draft.headers.fold(it, |it, (name, value)| it.header(name, value));
    it = draft.id.into_iter().fold(it, Publication::id);
    it = draft.content_type.into_iter().fold(it, Publication::content_type);
    it = draft.parent.into_iter().fold(it, Publication::parent);
    it = draft.expiry.into_iter().fold(it, Publication::expires);
    it = if draft.time == Timestamp::default() { it } else { it.time(draft.time) };
    if draft.retain { it.retain() } else { it }
}

impl Feed for Subscription {
    type Message = Message;

    async fn next(&mut self) -> Result<Fed<Message>, Refusal> {
        let item = StreamExt::next(self).await.ok_or_else(|| Refusal::new(Code::Unavailable, "the feed has ended"))?;
        Ok(match item.map_err(refusal)? {
            Item::Message(message) => Fed::Message(message),
            Item::Gap(gap) => Fed::gap(gap.topic, gap.from, gap.to),
            Item::Large(large) => {
                let reason = format!("a message of {} bytes is in fragments, which no bridge sends", large.size());
                large.envelope().reject(&reason);
                Fed::Loss { reason, is_dead_letter: true }
            }
            other => Fed::Loss { reason: other.to_string(), is_dead_letter: matches!(other, Item::Withheld(_)) },
        })
    }

    fn record(message: &Message) -> Record<'_> {
        message.record()
    }

    fn judge(&mut self, message: &Message, verdict: Verdict<'_>) {
        match verdict {
            Verdict::Reject(reason) => message.reject(reason),
            _ => message.ack(),
        }
    }

    async fn close(self) -> Result<(), Refusal> {
        Subscription::close(self).await.map_err(refusal)
    }
}
