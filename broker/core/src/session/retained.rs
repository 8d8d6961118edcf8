//! Gives a subscription the retained messages that it matches.
//!
//! Its credit is withheld meanwhile, and they are read only once it has its place in every topic. So no change falls
//! between them and its live messages, and none of those overtakes them.

use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};

use futures_util::{StreamExt, stream};
use tidings_filter::{Content, Subject, Verdict};
use tidings_wire::{INBOX, Limits, Notes, Notice, Refusal, Selection, Unevaluated, build, topic_of};

use super::{Session, bad_request};
use crate::client::RETAINED_PAGES;
use crate::event::Pick;
use crate::state::{Kept, Page};
use crate::subscription::{Place, Subscription};
use crate::topic::{Query, Topic};
use crate::{Delivery, Event};

/// Whether the subscription has had any message yet.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Round {
    First,
    Later,
}

impl Session {
    /// As [`Session::subscribe`], but the retained messages that match come first, and then [`Notice::Retained`].
    ///
    /// One that the subscription is going to read from the log anyway is left to that.
    pub async fn subscribe_retained(
        &mut self,
        key: u64,
        selection: Selection,
        credit: Option<u32>,
    ) -> Result<(), Refusal> {
        if selection.to.is_some() || topic_of(&selection.pattern) == INBOX {
            return Err(bad_request("a replay or an inbox has no retained messages"));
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
        self.retained_rounds.load(Acquire) > 0
    }
}

/// One task serves all the rounds that a subscription is owed.
fn begin(subscription: &Arc<Subscription>, mut round: Round) {
    if subscription.retained_rounds.fetch_add(1, AcqRel) > 0 {
        return;
    }
    subscription.add_credit(-Subscription::UNLIMITED);
    let subscription = subscription.clone();
    tokio::spawn(async move {
        subscription.client.outbox.until(|| subscription.is_attached() || subscription.is_closed()).await;
        loop {
            let topics = stream::iter(subscription.places());
            topics.for_each_concurrent(RETAINED_PAGES, |place| send_all(&subscription, place, round)).await;
            if subscription.is_closed() {
                break;
            }
            subscription.notify(Notice::Retained);
            if subscription.retained_rounds.fetch_sub(1, AcqRel) == 1 {
                break subscription.add_credit(Subscription::UNLIMITED);
            }
            round = Round::Later;
        }
    });
}

async fn send_all(subscription: &Arc<Subscription>, Place { topic, first, .. }: Place, round: Round) {
    let (client, pattern, mut after) = (&subscription.client, subscription.filter.pattern(), None);
    let read_from = match round == Round::First && subscription.consumer().is_none() {
        true => first.max(topic.extent().first_position),
        false => u64::MAX,
    };
    loop {
        let _turn = client.retained_pages.acquire().await;
        client.outbox.until(|| client.outbox.has_room() || subscription.is_closed()).await;
        if subscription.is_closed() || client.outbox.is_closed() {
            return;
        }
        let Page { mut messages, next } = match topic
            .retained(&Query::Matching { pattern: pattern.to_string(), after })
            .await
        {
            Ok(page) => page,
            Err(_) if topic.is_deleted() => return,
            Err(cause) => return report(subscription, &topic, format!("its retained messages are left out: {cause}")),
        };
        messages.retain(|kept| kept.position < read_from);
        let judged = judge(subscription, &topic, messages).await;
        // Its grants may have ended meanwhile.
        if subscription.is_closed() {
            return;
        }
        judged.into_iter().for_each(|(kept, verdict)| send(subscription, &topic, kept, verdict));
        after = next;
        if after.is_none() {
            return;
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
