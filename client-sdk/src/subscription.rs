//! A subscription as a stream.

use std::collections::BTreeMap;
use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};

use futures_util::{FutureExt, Stream, StreamExt};
use tidings_trust::SESSION;
use tidings_wire::{Code, Cursor, End, Refusal, Selection, Start};

use crate::admin::Found;
use crate::receiving::{Feed, Guarded, Order, Session};
use crate::{Client, Error, Item, Message, Way};

/// A [`Stream`] of messages in each topic's order, with any gaps among them. Dropping it unsubscribes.
///
/// It ends after a replay's last message, or after yielding an error. If it is not read, the broker stops sending
/// and keeps its place.
///
/// A durable's [consumer](Selection::consumed_by) must acknowledge each message; gaps are acknowledged as they are
/// yielded. End it with [`close`](Self::close).
///
/// On a signed or sealed topic each message is verified, opened and filtered as the stream is polled. One that fails is
/// an [`Item::Withheld`].
pub struct Subscription(Kind);

enum Kind {
    Plain(Feed),
    Guarded(Box<Guarded>),
    Session(Box<Session>),
}

impl Subscription {
    pub(crate) async fn open(client: Client, selection: Selection, order: Order) -> Result<Self, Error> {
        match selection.pattern.strip_prefix(SESSION) {
            Some(name) => {
                Ok(Self(Kind::Session(Box::pin(Session::open(&client, name, &selection, order)).await?.into())))
            }
            None => Self::open_one(client, selection, order).await,
        }
    }

    pub(crate) async fn open_one(client: Client, selection: Selection, order: Order) -> Result<Self, Error> {
        Ok(Self(match client.identity() {
            None => Kind::Plain(Feed::open(client, selection, order).await?),
            Some(_) => Kind::Guarded(Box::pin(Guarded::open(client, selection, order)).await?.into()),
        }))
    }

    /// The number by which operators know it. It changes when the client subscribes again, as after reconnecting.
    pub fn id(&self) -> u64 {
        self.ids().first().copied().unwrap_or_default()
    }

    /// All its numbers: a session has one for each topic.
    pub fn ids(&self) -> Vec<u64> {
        self.feeds().map(|feed| feed.inbox.lock().id.unwrap_or_default()).collect()
    }

    /// Where to resume so as to get exactly what this stream has not yet yielded; see [`Selection::resuming`].
    ///
    /// A consumer has no use for it: the broker keeps its cursor.
    pub fn cursor(&self) -> Cursor {
        match &self.0 {
            Kind::Plain(feed) => feed.cursor(),
            Kind::Guarded(guarded) => guarded.cursor(),
            Kind::Session(session) => session.cursor(),
        }
    }

    /// Of a replay: how many positions the broker has scanned, and how many there are to scan in all.
    pub fn progress(&self) -> (u64, u64) {
        let each = self.feeds().map(|feed| feed.inbox.lock().progress());
        each.fold((0, 0), |(scanned, total), more| (scanned + more.0, total + more.1))
    }

    /// How many messages were downloaded and then did not match, because only this client could read their bodies.
    pub fn filtered_out(&self) -> u64 {
        match &self.0 {
            Kind::Plain(_) => 0,
            Kind::Guarded(guarded) => guarded.filtered_out(),
            Kind::Session(session) => session.parts().map(Self::filtered_out).sum(),
        }
    }

    /// How each topic's messages come at the moment, by its name. It is empty unless the broker has a multicast group and
    /// the subscription may use it: one that is live and not lossy, and no consumer.
    pub fn ways(&self) -> BTreeMap<String, Way> {
        self.feeds().flat_map(|feed| feed.ways()).collect()
    }

    /// The next item among those that have arrived by now, if there is one. It waits only while they are opened.
    pub async fn next_arrived(&mut self) -> Option<Result<Item, Error>> {
        match &mut self.0 {
            Kind::Plain(_) => self.next().now_or_never().flatten(),
            Kind::Guarded(guarded) => guarded.next_arrived().await,
            Kind::Session(session) => session.next_arrived().await,
        }
    }

    /// Unsubscribes. A consumer gives back what it has not yielded, and waits until its acknowledgements are stored.
    ///
    /// Messages that it has yielded and that have no verdict yet come again, marked as redelivered.
    pub async fn close(self) -> Result<(), Error> {
        match &self.0 {
            Kind::Plain(feed) => feed.close().await,
            Kind::Guarded(guarded) => guarded.feed.close().await,
            Kind::Session(_) => Ok(()),
        }
    }

    pub(crate) fn feeds(&self) -> Box<dyn Iterator<Item = &Feed> + '_> {
        match &self.0 {
            Kind::Plain(feed) => Box::new(std::iter::once(feed)),
            Kind::Guarded(guarded) => Box::new(std::iter::once(&guarded.feed)),
            Kind::Session(session) => Box::new(session.parts().flat_map(Self::feeds)),
        }
    }
}

impl Stream for Subscription {
    type Item = Result<Item, Error>;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        match &mut self.get_mut().0 {
            Kind::Plain(feed) => feed.poll_next(cx),
            Kind::Guarded(guarded) => guarded.poll_next(cx),
            Kind::Session(session) => session.poll_next(cx),
        }
    }
}

impl fmt::Debug for Subscription {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Subscription").field("id", &self.id()).finish_non_exhaustive()
    }
}

impl Client {
    /// Replays the topics of a session that this identity may read, as one stream merged by stored time.
    ///
    /// For filters, bounds or event time, [subscribe](Self::subscribe) to the pattern `$session/NAME`.
    pub async fn replay_session(&self, name: &str) -> Result<Subscription, Error> {
        self.subscribe(Selection::replay(format!("{SESSION}{name}"))).await
    }

    /// As [`get`](Self::get), but looks in one topic only, if given one.
    pub async fn get_from(&self, topic: Option<&str>, id: &str) -> Result<Message, Error> {
        let Found { topic, position } = self.admin().find(id, topic).await?;
        let only =
            Selection::new(format!("{topic}/**")).starting(Start::Position(position)).ending(End::Position(position));
        let cause = match self.subscribe(only).await?.next().await.transpose()? {
            Some(Item::Message(message)) if message.id() == id => return Ok(message),
            Some(Item::Withheld(withheld)) => {
                let code = if withheld.cause == crate::WithheldCause::Unopened { Code::Denied } else { Code::Forged };
                return Err(Refusal::new(code, withheld).into());
            }
            Some(Item::Message(_)) | None => format!("position {position} of {topic} no longer holds it"),
            Some(other) => other.to_string(),
        };
        Err(Refusal::new(Code::NotFound, format_args!("the message {id} is gone: {cause}")).into())
    }
}
