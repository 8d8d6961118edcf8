//! Gives a subscription the retained messages that it matches.
//!
//! Its credit is withheld meanwhile, and they are read only once it has its place in every topic. So no change falls
//! between them and its live messages, and none of those overtakes them.

use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::time::Duration;

use futures_util::{StreamExt, stream};
use tidings_filter::{Content, Subject, Verdict};
use tidings_wire::{Code, INBOX, Limits, Notes, Notice, Refusal, Selection, Unevaluated, build, topic_of};
use tokio::time::sleep;

use super::Session;
use crate::client::RETAINED_PAGES;
use crate::event::Pick;
use crate::state::{Kept, Page};
use crate::subscription::{Place, Subscription};
use crate::topic::{Query, Topic};
use crate::{Delivery, Event};

const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(1);

/// The times that a subscription is given its retained messages.
#[derive(Default)]
pub(crate) struct Rounds {
    /// Asked for, and not yet over.
    owed: AtomicU32,
    begun: AtomicU32,
    pauses: AtomicU32,
}

/// Whether the subscription has had any message yet.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Round {
    First,
    Later,
}

impl Session {
    /// As [`Session::subscribe`], but the retained messages that match come first, and then [`Notice::Retained`].
    ///
    /// One that the subscription is going to read from the log anyway is left to that. Those of a topic without a
    /// leader follow the notice, once it has one.
    pub async fn subscribe_retained(
        &mut self,
        key: u64,
        selection: Selection,
        credit: Option<u32>,
    ) -> Result<(), Refusal> {
        if selection.to.is_some() || topic_of(&selection.pattern) == INBOX {
            return Err(Refusal::bad_request("a replay or an inbox has no retained messages"));
        }
        self.flush().await;
        self.check_unused(key)?;
        let credit = self.honoured(credit);
        Box::pin(self.open_with(key, selection, credit, Some(0))).await?;
        if let Some(subscription) = self.subscriptions.get(&key) {
            subscription.begin_with_retained(credit);
        }
        Ok(())
    }

    /// Gives a subscription without services all the retained messages that match, and then [`Notice::Retained`]. Its
    /// other messages wait meanwhile.
    pub fn resend_retained(&self, key: u64) {
        let successor = self.client.gateway().and_then(|gateway| gateway.reader(key));
        if let Some(subscription) = successor.as_ref().or(self.subscriptions.get(&key)) {
            begin(subscription, Round::Later);
        }
    }
}

impl Subscription {
    /// For one that was made without credit, and has this once it has had its retained messages.
    pub(crate) fn begin_with_retained(self: &Arc<Self>, credit: Option<u32>) {
        begin(self, Round::First);
        self.add_credit(credit.map_or(Self::UNLIMITED, i64::from));
    }

    /// One that is closed in the middle of them stays so.
    pub(crate) fn is_owed_retained(&self) -> bool {
        self.rounds.owed.load(Acquire) > 0
    }

    /// For a topic that had no leader at first, and is about to be read from `first`. Says whether it may be now.
    pub(crate) async fn make_up_for_retained(self: &Arc<Self>, topic: &Arc<Topic>, first: u64) -> bool {
        self.until_attached().await;
        self.rounds.begun.load(Acquire) == 0 || Sweep::new(self, topic.clone(), Some(first)).run().await
    }

    async fn until_attached(&self) {
        self.client.outbox.until(|| self.is_attached() || self.is_closed()).await;
    }
}

/// Withholds a subscription's credit, for as long as there is any of these.
struct Pause(Arc<Subscription>);

impl Pause {
    fn of(subscription: &Arc<Subscription>) -> Self {
        if subscription.rounds.pauses.fetch_add(1, AcqRel) == 0 {
            subscription.add_credit(-Subscription::UNLIMITED);
        }
        Self(subscription.clone())
    }
}

impl Drop for Pause {
    fn drop(&mut self) {
        if self.0.rounds.pauses.fetch_sub(1, AcqRel) == 1 && !self.0.is_closed() {
            self.0.add_credit(Subscription::UNLIMITED);
        }
    }
}

/// One task serves all the rounds that a subscription is owed.
fn begin(subscription: &Arc<Subscription>, mut round: Round) {
    if subscription.rounds.owed.fetch_add(1, AcqRel) > 0 {
        return;
    }
    let pause = Pause::of(subscription);
    tokio::spawn(async move {
        let Pause(subscription) = &pause;
        loop {
            let number = subscription.rounds.begun.fetch_add(1, AcqRel).wrapping_add(1);
            subscription.until_attached().await;
            let is_reading = round == Round::First && subscription.consumer().is_none();
            let sweep = |Place { topic, first, .. }| async move {
                let mut sweep = Sweep::new(subscription, topic, is_reading.then_some(first));
                if !sweep.run().await {
                    tokio::spawn(sweep.finish_later(number));
                }
            };
            stream::iter(subscription.places()).for_each_concurrent(RETAINED_PAGES, sweep).await;
            if subscription.is_closed() {
                break;
            }
            subscription.notify(Notice::Retained);
            if subscription.rounds.owed.fetch_sub(1, AcqRel) == 1 {
                break;
            }
            round = Round::Later;
        }
    });
}

/// Goes through one topic's retained messages for one subscription.
struct Sweep {
    subscription: Arc<Subscription>,
    topic: Arc<Topic>,
    /// Those from this position on are left to the subscription's reader.
    read_from: u64,
    /// The last path that has been dealt with.
    after: Option<String>,
}

impl Sweep {
    fn new(subscription: &Arc<Subscription>, topic: Arc<Topic>, first_read: Option<u64>) -> Self {
        let read_from = first_read.map_or(u64::MAX, |first| first.max(topic.extent().first_position));
        Self { subscription: subscription.clone(), topic, read_from, after: None }
    }

    /// Says whether it is over. If not, the topic has no leader.
    async fn run(&mut self) -> bool {
        let (subscription, topic) = (&self.subscription, &self.topic);
        let (client, pattern) = (&subscription.client, subscription.filter.pattern());
        loop {
            let _turn = client.retained_pages.acquire().await;
            client.outbox.until(|| client.outbox.has_room() || subscription.is_closed()).await;
            if subscription.is_closed() || client.outbox.is_closed() {
                return true;
            }
            let query = Query::Matching { pattern: pattern.to_string(), after: self.after.clone() };
            let Page { mut messages, next } = match topic.retained(&query).await {
                Ok(page) => page,
                Err(_) if topic.is_deleted() => return true,
                Err(cause) if cause.code == Code::NoMajority => return false,
                Err(cause) => {
                    report(subscription, topic, format!("its retained messages are left out: {cause}"));
                    return true;
                }
            };
            messages.retain(|kept| kept.position < self.read_from);
            let judged = judge(subscription, topic, messages).await;
            // Its grants may have ended meanwhile.
            if subscription.is_closed() {
                return true;
            }
            judged.into_iter().for_each(|(kept, verdict)| send(subscription, topic, kept, verdict));
            self.after = next;
            if self.after.is_none() {
                return true;
            }
        }
    }

    /// Waits for a leader without holding up the other topics, unless a later round takes its place.
    async fn finish_later(mut self, round: u32) {
        loop {
            sleep(PAUSE_AFTER_FAILURE).await;
            let (is_back, subscription) = (self.topic.refresh().await.is_ok(), &self.subscription);
            if subscription.is_closed() || self.topic.is_stopped() || subscription.rounds.begun.load(Acquire) != round {
                return;
            } else if is_back {
                let _pause = Pause::of(subscription);
                if self.run().await {
                    return;
                }
            }
        }
    }
}

async fn judge(subscription: &Subscription, topic: &Topic, messages: Vec<Kept>) -> Vec<(Kept, Verdict)> {
    let is_quick = messages.is_empty() || subscription.filter.filters().is_empty();
    let (filter, resources) = (subscription.filter.clone(), topic.resources.clone());
    let evaluate = move || {
        let (mut content, limits @ &Limits { filter_fuel, .. }) = (Content::default(), &resources.limits);
        let judge = |kept: Kept| {
            content.reset();
            let verdict = filter.evaluate(&mut Subject::of(&kept.record(), &mut content, limits), filter_fuel);
            (kept, verdict)
        };
        messages.into_iter().map(judge).collect()
    };
    if is_quick {
        return evaluate();
    }
    let _turn = subscription.client.costly_turn.lock().await;
    topic.resources.workers.run(evaluate).await
}

fn send(subscription: &Subscription, topic: &Topic, kept: Kept, verdict: Verdict) {
    match verdict {
        Verdict::NoMatch => {}
        Verdict::Match => {
            let Kept { position, stored_time, bytes } = kept;
            let pick = Pick { key: subscription.key, position, start: 0, length: bytes.len() as u32 };
            let mut delivery = Delivery::new(topic.log, stored_time, bytes, vec![pick]);
            (delivery.notes, delivery.is_retained) = (build!(Notes { resent: true }), true);
            subscription.count_delivery();
            subscription.client.delivered.fetch_add(1, Relaxed);
            subscription.client.send(Event::Delivery(delivery));
        }
        Verdict::OutOfFuel | Verdict::OverLimit => {
            let limit = if verdict == Verdict::OutOfFuel { "limits.filter_fuel" } else { "limits on XML" };
            let path = kept.record().path();
            report(
                subscription,
                topic,
                format!("filtering the retained message of `{path}` passes the broker's {limit}"),
            );
        }
    }
}

/// Position 0 moves no cursor.
fn report(subscription: &Subscription, topic: &Topic, reason: String) {
    let message = build!(Unevaluated { topic: topic.name.clone(), position: 0, reason: reason });
    subscription.unevaluated.fetch_add(1, Relaxed);
    subscription.notify(Notice::Unevaluated { log: topic.log, message });
}
