//! A subscription whose items pass through services.
//!
//! A task feeds the pipeline whether or not the application reads, so that arrivals are timed when they happen and a slow
//! reader's messages are conflated.

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};

use futures_util::{FutureExt, StreamExt};
use parking_lot::Mutex;
use tidings_services::{Circumstances, Event, Output, Pipeline, Services};
use tidings_wire::{
    Code, Cursor, End, Limits, LogName, Refusal, Selection, Start, Timestamp, Unevaluated, Verdict, build,
};
use tokio::task::{JoinHandle, coop};

use super::{Next, Order};
use crate::message::{Claim, Shaping};
use crate::{Client, Error, Item, Message, Subscription};

/// What each service may hold.
const MEMORY: usize = 64 << 20;

pub(crate) struct Shaped {
    work: Arc<Mutex<Work>>,
    feeder: JoinHandle<()>,
}

struct Work {
    /// Until it is closed.
    source: Option<Subscription>,
    pipeline: Pipeline,
    /// By their tickets, which rise.
    inside: BTreeMap<u64, Inside>,
    tickets: u64,
    /// That of the last message, since most are the same.
    topic: Arc<str>,
    /// It is yielded after all that came before it.
    failure: Option<Error>,
    /// A service has, and what was in its hands is lost.
    has_panicked: bool,
    is_draining: bool,
    feeder: Option<Waker>,
}

/// An item that is in the pipeline.
struct Inside {
    /// Its log and its first position, unless it moves no cursor.
    place: Option<(LogName, u64)>,
    topic: Arc<str>,
    /// A message is without its record.
    item: Item,
    /// Of a notice that its durable wants acknowledged, with the position.
    claim: Option<(Arc<Claim>, u64)>,
}

impl Shaped {
    /// Several selections, of which there must be one, are replays to be merged.
    pub(crate) async fn open(client: &Client, selections: &[Selection], services: &Services) -> Result<Self, Error> {
        let [first, others @ ..] = selections else {
            return Err(Refusal::new(Code::BadRequest, "there is nothing to replay; give a selection").into());
        };
        let limits = build!(Limits { message_size: client.max_message_size() });
        // A replay includes what has expired.
        let now = if first.to.is_some() { Timestamp::from_micros(i64::MIN) } else { client.broker_time() };
        let circumstances = Circumstances { filters: &first.filters, limits: &limits, memory: MEMORY, now };
        let mut pipeline = Pipeline::new(services, &circumstances)?;

        let mut selection = first.clone();
        let mut live = None;
        if services.wants_state() && selection.consumer.is_some() {
            pipeline.caught_up();
        } else if services.wants_state() && selection.to.is_none() {
            selection.from = if selection.from == Start::Now { Start::Oldest } else { selection.from };
            live = Some((client.clone(), selection.clone()));
            (selection.to, selection.lossy) = (Some(End::Newest), false);
        }
        let mut source = match services.spaced_by().filter(|_| first.to.is_some()) {
            Some(by) => Subscription::in_step(client, &[&[selection], others].concat(), by).await?,
            None => Subscription::open(client.clone(), selection, Order::Arrival).await?,
        };

        if first.consumer.is_some() {
            source.only_feed().into_iter().for_each(|feed| feed.deferred = Some(Vec::new()));
        }

        let (inside, tickets, topic, failure, has_panicked, is_draining, feeder) = Default::default();
        let work =
            Work { source: Some(source), pipeline, inside, tickets, topic, failure, has_panicked, is_draining, feeder };
        let work = Arc::new(Mutex::new(work));
        Ok(Self { feeder: tokio::spawn(feed(work.clone(), live)), work })
    }

    pub(crate) fn source<T: Default>(&self, look: impl FnOnce(&Subscription) -> T) -> T {
        self.work.lock().source.as_ref().map(look).unwrap_or_default()
    }

    pub(crate) fn control(&self, act: impl FnOnce(&mut Pipeline)) {
        act(&mut self.work.lock().pipeline);
    }

    /// How many items it has taken from the broker.
    pub(crate) fn taken(&self) -> u64 {
        self.work.lock().tickets
    }

    pub(crate) fn drain(&self) {
        let mut work = self.work.lock();
        work.is_draining = true;
        work.feeder.take().into_iter().for_each(Waker::wake);
    }

    /// Before the earliest item that is still inside, in each log.
    pub(crate) fn cursor(&self) -> Cursor {
        let work = self.work.lock();
        let mut cursor = work.source.as_ref().map(Subscription::cursor).unwrap_or_default();
        for (log, first) in work.inside.values().filter_map(|inside| inside.place) {
            cursor.rewind(log, first.saturating_sub(1));
        }
        cursor
    }

    pub(crate) fn take_source(&self) -> Option<Subscription> {
        self.feeder.abort();
        let mut work = self.work.lock();
        // The application never had them, so they must not count as attempts.
        for ticket in Vec::from_iter(work.inside.keys().copied()) {
            work.take_message(ticket).into_iter().for_each(|(message, _)| message.judge(Verdict::Release));
        }
        work.source.take()
    }

    pub(crate) fn poll_next(&mut self, cx: &mut Context<'_>) -> Poll<Next> {
        let mut work = self.work.lock();
        while !work.has_panicked {
            let output = work.pipeline.poll_next(cx);
            work.acknowledge_dropped();
            let item = match ready!(output) {
                Some(Output::Event(event)) => work.redeem(event),
                Some(Output::Notice(ticket)) => work.take_notice(ticket),
                Some(Output::Failed(ticket, reason)) => work.fail(ticket, reason),
                None => break,
            };
            if item.is_some() {
                return Poll::Ready(item.map(Ok));
            }
        }
        Poll::Ready(work.failure.take().map(Err))
    }
}

impl Drop for Shaped {
    fn drop(&mut self) {
        // Here and now, as dropping any subscription unsubscribes.
        drop(self.take_source());
    }
}

/// With `live`, the source is a replay, and that subscription goes on where it ends.
async fn feed(work: Arc<Mutex<Work>>, live: Option<(Client, Selection)>) {
    let fed = async {
        if let Some((client, selection)) = live {
            poll_fn(|cx| work.lock().poll_feed(cx, false)).await?;
            let stored = work.lock().source.as_ref().map(Subscription::cursor).unwrap_or_default();
            work.lock().pipeline.caught_up();
            let live = Subscription::open(client, selection.resuming(stored), Order::Arrival).await?;
            if let Some(source) = &mut work.lock().source {
                *source = live;
            }
        }
        poll_fn(|cx| work.lock().poll_feed(cx, true)).await
    };
    let outcome = AssertUnwindSafe(fed).catch_unwind().await;
    let mut work = work.lock();
    work.has_panicked = outcome.is_err();
    work.failure =
        outcome.map_or_else(|_| Some(Error::Closed("one of the subscription's services panicked".into())), Result::err);
    work.pipeline.end();
}

impl Work {
    /// Ready when the source has ended.
    fn poll_feed(&mut self, cx: &mut Context<'_>, is_last: bool) -> Poll<Result<(), Error>> {
        self.feeder = Some(cx.waker().clone());
        loop {
            let budget = ready!(coop::poll_proceed(cx));
            let room = self.pipeline.poll_room(cx);
            self.acknowledge_dropped();
            ready!(room);
            budget.made_progress();
            let before = self.tickets;
            while self.pipeline.has_room() {
                let Some(source) = &mut self.source else { return Poll::Ready(Ok(())) };
                match source.poll_next_unpin(cx) {
                    Poll::Ready(Some(item)) => {
                        let log = source.last_log();
                        let claim = source.only_feed().and_then(|feed| feed.deferred.as_mut()?.pop());
                        self.push(log, item?, claim);
                    }
                    Poll::Ready(None) => return Poll::Ready(Ok(())),
                    Poll::Pending if is_last && self.is_draining && source.is_drained() => return Poll::Ready(Ok(())),
                    Poll::Pending if self.tickets == before => return Poll::Pending,
                    Poll::Pending => break,
                }
            }
        }
    }

    fn push(&mut self, log: LogName, mut item: Item, claim: Option<(Arc<Claim>, u64)>) {
        self.tickets += 1;
        let first = match &mut item {
            Item::Message(message) => {
                if *self.topic != *message.topic() {
                    self.topic = message.topic().into();
                }
                let event = Event::new(std::mem::take(&mut message.record), message.position, message.stored_time);
                event.into_iter().for_each(|event| self.pipeline.push(self.tickets, event));
                (!message.notes.resent).then_some(message.position)
            }
            notice => {
                self.pipeline.push_notice(self.tickets);
                Some(notice.first_position())
            }
        };
        let place = first.map(|first| (log, first));
        self.inside.insert(self.tickets, Inside { place, topic: self.topic.clone(), item, claim });
    }

    fn take_message(&mut self, ticket: u64) -> Option<(Message, Arc<str>)> {
        match self.inside.remove(&ticket)? {
            Inside { item: Item::Message(message), topic, .. } => Some((message, topic)),
            _ => None,
        }
    }

    fn take_notice(&mut self, ticket: u64) -> Option<Item> {
        let Inside { item, claim, .. } = self.inside.remove(&ticket)?;
        claim.into_iter().for_each(|(claim, position)| claim.judge(position, Verdict::Done));
        Some(item)
    }

    fn acknowledge_dropped(&mut self) {
        for ticket in self.pipeline.take_dropped() {
            self.take_message(ticket).into_iter().for_each(|(message, _)| message.ack());
        }
    }

    fn fail(&mut self, ticket: u64, reason: String) -> Option<Item> {
        let (message, topic) = self.take_message(ticket)?;
        message.reject(&reason);
        Some(Item::Unevaluated(build!(Unevaluated {
            topic: topic.to_string(),
            position: message.position,
            reason: reason
        })))
    }

    fn redeem(&mut self, event: Event) -> Option<Item> {
        let (position, stored_time, is_late) = (event.position(), event.stored_time(), event.is_late());
        let (record, tickets) = event.redeem();
        let mut parts = tickets.into_iter().filter_map(|ticket| self.take_message(ticket)).map(|(message, _)| message);
        let mut whole = Message { record, ..parts.next()? };
        let mut shaping = Shaping { is_late, events: 1, claims: Vec::new() };
        for part in parts {
            shaping.events += 1;
            shaping.claims.extend(whole.claim.take().map(|claim| (claim, whole.position)));
            shaping.claims.extend(part.claim.map(|claim| (claim, part.position)));
            whole.notes.earlier_deliveries = whole.notes.earlier_deliveries.max(part.notes.earlier_deliveries);
            whole.signer = whole.signer.filter(|signer| Some(signer) == part.signer.as_ref());
        }
        let shaping = (is_late || shaping.events > 1).then(|| Arc::new(shaping));
        Some(Item::Message(Message { position, stored_time, shaping, ..whole }))
    }
}
