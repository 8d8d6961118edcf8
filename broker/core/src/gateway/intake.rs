//! The way of a gateway's events, which keep their order while deliveries among them are opened.
//!
//! It takes nothing from the outbox until all that it has is handed on, so it holds what a connection takes at one time,
//! and that once more in plain.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, Waker};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use hashbrown::HashMap;
use tidings_trust::Author;
use tidings_wire::{INBOX, Input, LogName, Notice, Refusal, Unevaluated, Verdict, build, topic_of};

use super::Gateway;
use super::opening::{self, Fate, Item, Parcel, Recipient};
use super::watch::{Watch, check_key, live};
use crate::client::Client;
use crate::directory::Directory;
use crate::event::Pick;
use crate::subscription::Subscription;
use crate::{Closed, Delivery, Event, Events, Handle};

/// Events, each with the author of all its messages.
type Ready = VecDeque<(Event, Option<Arc<Author>>)>;

/// Where an intake gets its events: from the outbox, or from the inlet of a subscription with services.
pub(crate) trait Source {
    /// The next event if one waits. Otherwise `waker` is woken when one does.
    fn take_queued(&mut self, waker: Option<&Waker>) -> Result<Option<Event>, Closed>;

    /// What follows without room being made for more.
    fn rest_of_taken(&mut self) -> impl Iterator<Item = Event>;
}

#[derive(Default)]
pub(crate) struct Intake {
    ready: Ready,
    opening: Option<BoxFuture<'static, Vec<Item>>>,
    /// That of the event that was handed on last.
    pub(crate) author: Option<Arc<Author>>,
}

impl Intake {
    pub(crate) fn is_opening(&self) -> bool {
        self.opening.is_some()
    }
}

impl Gateway {
    /// As [`Source::take_queued`], for what the user is to get.
    pub(crate) fn take(events: &mut Events, waker: Option<&Waker>) -> Result<Option<Event>, Closed> {
        let client = events.client().clone();
        let gateway = client.gateway().ok_or(Closed(None))?;
        gateway.advance(&mut gateway.intake.lock(), &client, events, waker)
    }

    pub(crate) fn advance(
        &self,
        intake: &mut Intake,
        client: &Arc<Client>,
        events: &mut impl Source,
        waker: Option<&Waker>,
    ) -> Result<Option<Event>, Closed> {
        let directory = self.directory.upgrade().ok_or(Closed(None))?;
        loop {
            if let Some((event, author)) = intake.ready.pop_front() {
                intake.author = author;
                return Ok(Some(event));
            }
            (intake.ready, intake.author) = Default::default();
            if let Some(opening) = &mut intake.opening {
                let mut context = Context::from_waker(waker.unwrap_or(Waker::noop()));
                let Poll::Ready(items) = opening.as_mut().poll(&mut context) else { return Ok(None) };
                (intake.opening, intake.ready) = (None, self.conclude(&directory, client, items));
                continue;
            }
            let Some(event) = events.take_queued(waker)? else { return Ok(None) };
            let sort = |event| Some(self.sort(&directory, client, self.follow(client, event)?));
            match sort(event) {
                None => {}
                Some(Item::Clear(event)) => return Ok(Some(event)),
                Some(first) => {
                    // One trip to a worker serves all that waits.
                    let items = [first].into_iter().chain(events.rest_of_taken().filter_map(sort)).collect();
                    intake.opening = Some(Box::pin(opening::open(directory.clone(), self.user.clone(), items)));
                }
            }
        }
    }

    pub(crate) fn author(&self) -> Option<Arc<Author>> {
        self.intake.lock().author.clone()
    }

    /// Nobody takes the events any more.
    pub(crate) fn discard(&self) {
        *self.intake.lock() = Intake::default();
    }

    fn sort(&self, directory: &Directory, client: &Client, event: Event) -> Item {
        let mut delivery = match event {
            Event::Delivery(delivery) if is_guarded(directory, &delivery) => delivery,
            event => return Item::Clear(event),
        };
        let (watches, log, mut recipients) = (self.watches.lock(), delivery.log, HashMap::new());
        // What a consumer was sent before it was sent away goes to the next.
        delivery.picks.retain(|&Pick { key, .. }| {
            let found = || {
                let watch = watches.get(&key)?;
                Some(Recipient {
                    subscription: watch.subscription(client, key)?,
                    grasp: watch.grasps.get(&log).copied(),
                })
            };
            recipients.contains_key(&key) || found().map(|found| recipients.insert(key, found)).is_some()
        });
        Item::Guarded(Box::new(Parcel::new(delivery, recipients)))
    }

    fn conclude(&self, directory: &Arc<Directory>, client: &Arc<Client>, items: Vec<Item>) -> Ready {
        let watches = &mut *self.watches.lock();
        let mut outcome = Outcome { directory, client, watches, ready: Ready::new() };
        for item in items {
            match item {
                Item::Guarded(parcel) => outcome.add_parcel(*parcel),
                Item::Clear(event) => outcome.add_clear(event),
            }
        }
        outcome.ready
    }
}

fn is_guarded(directory: &Directory, delivery: &Delivery) -> bool {
    let mut records = delivery.iter().filter_map(|message| message.record().ok()).peekable();
    let Some(topic) = records.peek().map(|record| topic_of(record.path())) else { return false };
    directory.guard().is_ok_and(|guard| guard.charter(topic).is_some())
        || records.any(|record| record.is_opaque() || (topic == INBOX && record.proof().is_some()))
}

/// Turns fates into events and acknowledgements.
struct Outcome<'a> {
    directory: &'a Arc<Directory>,
    client: &'a Arc<Client>,
    watches: &'a mut HashMap<u64, Watch>,
    ready: Ready,
}

impl Outcome<'_> {
    /// Its subscription may have ended at an earlier message.
    fn add_clear(&mut self, mut event: Event) {
        let is_wanted = match &mut event {
            Event::Delivery(Delivery { picks, .. }) => {
                picks.retain(|pick| live(self.watches, pick.key).is_some());
                !picks.is_empty()
            }
            Event::Notice(key, _) | Event::Progress { key, .. } => live(self.watches, *key).is_some(),
            _ => true,
        };
        self.ready.extend(is_wanted.then_some((event, None)));
    }

    fn add_parcel(&mut self, Parcel { delivery, recipients, plain, fates, .. }: Parcel) {
        let (log, plain, first) = (delivery.log, Bytes::from(plain), self.ready.len());
        let mut unmatched = HashMap::<u64, Vec<Input>>::new();
        for ((&pick, message), fate) in delivery.picks.iter().zip(delivery.iter()).zip(fates) {
            let Pick { key, position, .. } = pick;
            let Some(watch) = live(self.watches, key) else { continue };
            let Some(Recipient { subscription, grasp }) = recipients.get(&key) else { continue };
            if self.client.first_credit.get().is_some() {
                // A paced session grants again only what it has been given.
                subscription.grant(pick.length.saturating_sub(match fate {
                    Fate::Delivered { length, .. } => length,
                    Fate::Failed(_) => Notice::CREDIT,
                    _ => 0,
                }));
            }
            match fate {
                Fate::Delivered { start, length, author } => {
                    let (pick, is_begun) = (Pick { start, length, ..pick }, self.ready.len() > first);
                    match self.ready.back_mut() {
                        Some((Event::Delivery(run), of)) if is_begun && *of == author => run.picks.push(pick),
                        _ => {
                            let run = Delivery { records: plain.clone(), picks: vec![pick], ..delivery };
                            self.ready.push_back((Event::Delivery(run), author));
                        }
                    }
                }
                Fate::Unmatched => {
                    if let Some(grasp) = grasp.filter(|_| !delivery.notes.resent) {
                        unmatched.entry(key).or_default().push(Input { grasp, position });
                    }
                }
                Fate::Failed(reason) => {
                    let topic = message.record().map_or("", |record| topic_of(record.path())).to_owned();
                    let message = build!(Unevaluated { topic: topic, position: position, reason: reason.to_string() });
                    subscription.unevaluated.fetch_add(1, Relaxed);
                    self.notify(key, Notice::Unevaluated { log, message });
                }
                Fate::Barred(bar) if watch.passed_over.contains(&bar.0) => {}
                Fate::Barred(bar) => self.bar(subscription, log, &bar.0, &bar.1),
                Fate::Fatal(refusal) => self.end(subscription, &refusal),
            }
        }
        unmatched.into_iter().for_each(|(key, inputs)| Handle(self.client.clone()).judge(key, Verdict::Done, inputs));
    }

    /// A durable's messages must wait for a consumer that can have them, so only a reader goes on without.
    fn bar(&mut self, subscription: &Subscription, log: LogName, topic: &str, refusal: &Refusal) {
        let pattern = subscription.filter.pattern();
        if subscription.consumer().is_some() || self.directory.guard().and_then(|it| check_key(it, pattern)).is_err() {
            return self.end(subscription, refusal);
        }
        self.watches.entry(subscription.key).and_modify(|watch| _ = watch.passed_over.insert(topic.to_owned()));
        self.notify(subscription.key, Notice::Sealed { log, topic: topic.to_owned(), reason: refusal.message.clone() });
    }

    fn end(&mut self, subscription: &Subscription, refusal: &Refusal) {
        let key = subscription.key;
        let Some(watch) = self.watches.get_mut(&key) else { return };
        watch.has_ended = true;
        // A reader may have been made again meanwhile.
        if let Some(present) = watch.subscription(self.client, key) {
            if present.consumer().is_some() {
                self.directory.send_away(&present, refusal);
            } else {
                let directory = self.directory.clone();
                tokio::spawn(async move { directory.unsubscribe(&present).await });
            }
        }
        self.notify(key, Notice::Refused(refusal.clone()));
    }

    fn notify(&mut self, key: u64, notice: Notice) {
        self.ready.push_back((Event::Notice(key, notice), None));
    }
}
