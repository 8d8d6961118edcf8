//! A subscription as a stream.

use std::collections::BTreeMap;
use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};

use futures_util::{FutureExt, Stream, StreamExt};
use tidings_services::{Pipeline, Services};
use tidings_trust::SESSION;
use tidings_wire::{Clock, Code, Cursor, End, LogName, Refusal, Selection, Start};

use crate::admin::Found;
use crate::receiving::{Feed, Guarded, Merge, Next, Order, Shaped};
use crate::{Client, Error, Item, Large, Message, Way};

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
pub struct Subscription {
    kind: Kind,
    /// Set if the application reads it. Those that lie within another yield a manifest as the message that it is.
    client: Option<Client>,
}

enum Kind {
    Plain(Feed),
    Guarded(Box<Guarded>),
    Merged(Box<Merge>),
    Shaped(Shaped),
}

impl Subscription {
    fn of(kind: Kind) -> Self {
        Self { kind, client: None }
    }

    /// For the application, which gets a manifest as [`Item::Large`].
    pub(crate) fn outermost(self, client: &Client) -> Self {
        Self { client: Some(client.clone()), ..self }
    }

    #[inline]
    fn hand_over(&self, next: Next) -> Next {
        match (next, &self.client) {
            (Some(Ok(item)), Some(client)) => Some(Ok(Large::recognise(item, client))),
            (next, _) => next,
        }
    }

    pub(crate) async fn open(client: Client, selection: Selection, order: Order) -> Result<Self, Error> {
        match selection.pattern.strip_prefix(SESSION) {
            Some(name) => {
                Ok(Self::of(Kind::Merged(Box::pin(Merge::of_session(&client, name, &selection, order)).await?.into())))
            }
            None => Self::open_one(client, selection, order).await,
        }
    }

    pub(crate) async fn open_one(client: Client, selection: Selection, order: Order) -> Result<Self, Error> {
        Ok(Self::of(match client.identity() {
            None => Kind::Plain(Feed::open(client, selection, order).await?),
            Some(_) => Kind::Guarded(Box::pin(Guarded::open(client, selection, order)).await?.into()),
        }))
    }

    pub(crate) async fn in_step(client: &Client, replays: &[Selection], by: Clock) -> Result<Self, Error> {
        Ok(Self::of(Kind::Merged(Box::pin(Merge::in_step(client, replays, by)).await?.into())))
    }

    pub(crate) async fn shaped(client: &Client, selections: &[Selection], services: &Services) -> Result<Self, Error> {
        Ok(Self::of(Kind::Shaped(Box::pin(Shaped::open(client, selections, services)).await?)))
    }

    /// The number by which operators know it. It changes when the client subscribes again, as after reconnecting.
    pub fn id(&self) -> u64 {
        self.ids().first().copied().unwrap_or_default()
    }

    /// All its numbers: a session has one for each topic.
    pub fn ids(&self) -> Vec<u64> {
        let mut ids = Vec::new();
        self.each_feed(&mut |feed| ids.push(feed.inbox.lock().id.unwrap_or_default()));
        ids
    }

    /// Where to resume so as to get exactly what this stream has not yet yielded; see [`Selection::resuming`].
    ///
    /// If services have yielded messages out of order, it stands before the earliest that they hold, so that some may
    /// come again. A consumer has no use for it: the broker keeps its cursor.
    pub fn cursor(&self) -> Cursor {
        match &self.kind {
            Kind::Plain(feed) => feed.cursor(),
            Kind::Guarded(guarded) => guarded.cursor(),
            Kind::Merged(merge) => merge.cursor(),
            Kind::Shaped(shaped) => shaped.cursor(),
        }
    }

    /// Of a replay: how many positions the broker has scanned, and how many there are to scan in all.
    pub fn progress(&self) -> (u64, u64) {
        let (mut scanned, mut total) = (0, 0);
        self.each_feed(&mut |feed| {
            let more = feed.inbox.lock().progress();
            (scanned, total) = (scanned + more.0, total + more.1);
        });
        (scanned, total)
    }

    /// How many messages were downloaded and then did not match, because only this client could read their bodies.
    pub fn filtered_out(&self) -> u64 {
        match &self.kind {
            Kind::Plain(_) => 0,
            Kind::Guarded(guarded) => guarded.filtered_out(),
            Kind::Merged(merge) => merge.parts().map(Self::filtered_out).sum(),
            Kind::Shaped(shaped) => shaped.source(Self::filtered_out),
        }
    }

    /// How each topic's messages come at the moment, by its name. It is empty unless the broker has a multicast group and
    /// the subscription may use it: one that is live and not lossy, and no consumer.
    pub fn ways(&self) -> BTreeMap<String, Way> {
        let mut ways = BTreeMap::new();
        self.each_feed(&mut |feed| ways.extend(feed.ways()));
        ways
    }

    /// The next item among those that have arrived by now, if there is one. It waits only while they are opened.
    pub async fn next_arrived(&mut self) -> Option<Result<Item, Error>> {
        let next = match &mut self.kind {
            Kind::Plain(_) | Kind::Shaped(_) => self.next().now_or_never().flatten(),
            Kind::Guarded(guarded) => guarded.next_arrived().await,
            Kind::Merged(merge) => merge.next_arrived().await,
        };
        self.hand_over(next)
    }

    /// If it has services: how many items they have taken from the broker, whether or not those have come out.
    #[doc(hidden)]
    pub fn taken_by_services(&self) -> Option<u64> {
        if let Kind::Shaped(shaped) = &self.kind { Some(shaped.taken()) } else { None }
    }

    /// Its services take what has arrived and no more, and the stream ends when they have released that.
    #[doc(hidden)]
    pub fn drain_services(&self) {
        if let Kind::Shaped(shaped) = &self.kind {
            shaped.drain();
        }
    }

    /// Unsubscribes. A consumer gives back what it has not yielded, and waits until its acknowledgements are stored.
    ///
    /// Messages that it has yielded and that have no verdict yet come again, marked as redelivered.
    pub async fn close(self) -> Result<(), Error> {
        match &self.kind {
            Kind::Plain(feed) => feed.close().await,
            Kind::Guarded(guarded) => guarded.feed.close().await,
            Kind::Merged(_) => Ok(()),
            Kind::Shaped(shaped) => match shaped.take_source() {
                Some(source) => Box::pin(source.close()).await,
                None => Ok(()),
            },
        }
    }

    pub(crate) fn each_feed(&self, visit: &mut dyn FnMut(&Feed)) {
        match &self.kind {
            Kind::Plain(feed) => visit(feed),
            Kind::Guarded(guarded) => visit(&guarded.feed),
            Kind::Merged(merge) => merge.parts().for_each(|part| part.each_feed(visit)),
            Kind::Shaped(shaped) => shaped.source(|source| source.each_feed(visit)),
        }
    }

    /// The feed of a consumer, which has only one.
    pub(crate) fn only_feed(&mut self) -> Option<&mut Feed> {
        match &mut self.kind {
            Kind::Plain(feed) => Some(feed),
            Kind::Guarded(guarded) => Some(&mut guarded.feed),
            Kind::Merged(_) | Kind::Shaped(_) => None,
        }
    }

    /// Whence the last item came from the broker.
    pub(crate) fn last_log(&self) -> LogName {
        match &self.kind {
            Kind::Plain(feed) => feed.last_log,
            Kind::Guarded(guarded) => guarded.feed.last_log,
            Kind::Merged(merge) => merge.last_log,
            Kind::Shaped(shaped) => shaped.source(Self::last_log),
        }
    }

    /// Whether all that has arrived from the broker has been taken.
    pub(crate) fn is_drained(&self) -> bool {
        match &self.kind {
            Kind::Plain(feed) => feed.is_drained(),
            Kind::Guarded(guarded) => guarded.is_drained(),
            Kind::Merged(merge) => merge.is_drained(),
            Kind::Shaped(shaped) => shaped.source(Self::is_drained),
        }
    }

    pub(crate) fn control(&self, act: impl FnOnce(&mut Pipeline)) {
        if let Kind::Shaped(shaped) = &self.kind {
            shaped.control(act);
        }
    }
}

impl Stream for Subscription {
    type Item = Result<Item, Error>;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let this = self.get_mut();
        let next = match &mut this.kind {
            Kind::Plain(feed) => feed.poll_next(cx),
            Kind::Guarded(guarded) => guarded.poll_next(cx),
            Kind::Merged(merge) => merge.poll_next(cx),
            Kind::Shaped(shaped) => shaped.poll_next(cx),
        };
        next.map(|next| this.hand_over(next))
    }
}

impl fmt::Debug for Subscription {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Subscription").field("id", &self.id()).finish_non_exhaustive()
    }
}

impl Client {
    /// As [`subscribe`](Self::subscribe), with services between the broker and the stream. They run in this process, on
    /// opened messages, and take the place of those in the client's configuration.
    ///
    /// ```no_run
    /// # use std::time::Duration;
    /// # use tidings_client::services::{Buffering, Services};
    /// # async fn run(client: tidings_client::Client) -> Result<(), tidings_client::Error> {
    /// let in_order = Services::new().buffer(Buffering::new().time(Duration::from_millis(250)));
    /// let alarms = client.subscribe_with("alarms/**", in_order).await?;
    /// # Ok(())
    /// # }
    /// ```
    pub async fn subscribe_with(
        &self,
        selection: impl Into<Selection>,
        services: Services,
    ) -> Result<Subscription, Error> {
        let subscription = match services.is_empty() {
            true => Subscription::open(self.clone(), selection.into(), Order::Arrival).await?,
            false => Subscription::shaped(self, &[selection.into()], &services).await?,
        };
        Ok(subscription.outermost(self))
    }

    /// Replays the topics of a session that this identity may read, as one stream merged by stored time.
    ///
    /// For filters, bounds or event time, [subscribe](Self::subscribe) to the pattern `$session/NAME`.
    pub async fn replay_session(&self, name: &str) -> Result<Subscription, Error> {
        self.subscribe(Selection::replay(format!("{SESSION}{name}"))).await
    }

    /// As [`get`](Self::get), but looks in one topic only, if given one.
    pub async fn get_from(&self, topic: Option<&str>, id: &str) -> Result<Message, Error> {
        match self.get_item(topic, id).await? {
            Item::Message(message) => Ok(message),
            large => {
                let cause = format_args!("the message {large}, is too large to be held whole; get it with `get_item`");
                Err(Refusal::new(Code::Limit, cause).into())
            }
        }
    }

    /// As [`get_from`](Self::get_from), for a message of any size: an [`Item::Message`] or an [`Item::Large`].
    pub async fn get_item(&self, topic: Option<&str>, id: &str) -> Result<Item, Error> {
        let Found { topic, position } = self.admin().find(id, topic).await?;
        let only =
            Selection::new(format!("{topic}/**")).starting(Start::Position(position)).ending(End::Position(position));
        let cause = match self.subscribe_with(only, Services::new()).await?.next().await.transpose()? {
            Some(Item::Message(message)) if message.id() == id => return Ok(Item::Message(message)),
            Some(Item::Large(large)) if large.envelope().id() == id => return Ok(Item::Large(large)),
            Some(Item::Withheld(withheld)) => {
                let code = if withheld.cause == crate::WithheldCause::Unopened { Code::Denied } else { Code::Forged };
                return Err(Refusal::new(code, withheld).into());
            }
            Some(Item::Message(_) | Item::Large(_)) | None => {
                format!("position {position} of {topic} no longer holds it")
            }
            Some(other) => other.to_string(),
        };
        Err(Refusal::new(Code::NotFound, format_args!("the message {id} is gone: {cause}")).into())
    }
}
