//! Replays a range to one subscriber, beside what it gets anyway.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use tidings_filter::{Content, Subject, Verdict};
use tidings_wire::admin::{Answer, Subscriber};
use tidings_wire::{Code, End, Limits, Notes, Notice, Record, Refusal, Selection, build};

use crate::directory::{Directory, is_stand_in};
use crate::remote::Call;
use crate::subscription::Subscription;
use crate::topic::stopping;
use crate::{Caller, Delivery, Event, Events, Session};

/// How long the subscriber may take no message before the resending is given up.
const LONGEST_STALL: Duration = Duration::from_secs(30);
const GLANCE: Duration = Duration::from_millis(5);

/// A durable's consumer may be on any broker.
pub(crate) async fn resend(
    directory: &Arc<Directory>,
    to: Subscriber,
    selection: Selection,
) -> Result<Answer, Refusal> {
    let peers = &directory.resources.peers;
    let mut outcome = resend_here(directory, to.clone(), selection.clone()).await;
    let others = if matches!(to, Subscriber::Durable(_)) { peers.reachable() } else { Vec::new() };
    let call = Call::Resend(to, Box::new(selection));
    for other in others {
        if outcome.as_ref().is_err_and(|refusal| refusal.code == Code::NotFound) {
            outcome = peers.call(other, &call).await;
        }
    }
    outcome
}

pub(crate) async fn resend_here(
    directory: &Arc<Directory>,
    to: Subscriber,
    mut selection: Selection,
) -> Result<Answer, Refusal> {
    let target = addressee(directory, &to)?;
    if selection.consumer.is_some() {
        return Err(Refusal::bad_request("what is resent is a replay, and has no durable of its own"));
    }
    selection.to.get_or_insert(End::Newest);
    let client = directory.own_client(Caller::new("resend", String::new(), &format!("resending to {to}")));
    let (mut session, mut events) = (Session::new(directory.clone(), client.clone(), 0), Events::new(client));
    session.subscribe(1, selection, None).await?;

    let (mut messages, mut missed) = (0, 0);
    loop {
        let event = tokio::select! {
            event = events.next() => event.map_err(|_| stopping())?,
            () = target.client.outbox.closed() => return Err(gone(&to, messages)),
        };
        match event {
            Event::Delivery(delivery) => {
                let (subscription, resources) = (target.clone(), directory.resources.clone());
                let (delivery, unevaluated) = directory
                    .resources
                    .workers
                    .run(move || readdress(delivery, &subscription, &resources.limits))
                    .await;
                missed += unevaluated;
                if !delivery.picks.is_empty() {
                    wait_for_room(&target).await.ok_or_else(|| gone(&to, messages))?;
                    messages += delivery.picks.len() as u64;
                    delivery.picks.iter().for_each(|pick| target.spend(pick.length));
                    target.client.delivered.fetch_add(delivery.picks.len() as u64, Relaxed);
                    target.client.outbox.push(Event::Delivery(delivery));
                }
            }
            Event::Notice(_, Notice::Gap { gap, .. }) => missed += gap.to + 1 - gap.from,
            Event::Notice(_, Notice::Unevaluated { .. }) => missed += 1,
            Event::Notice(_, Notice::Refused(refusal)) => return Err(refusal),
            Event::Notice(_, Notice::Ended) => return Ok(Answer::Resent { messages, missed }),
            _ => {}
        }
    }
}

fn addressee(directory: &Directory, to: &Subscriber) -> Result<Arc<Subscription>, Refusal> {
    let subscription = match to {
        Subscriber::Id(id) => directory.subscription(*id)?,
        Subscriber::Durable(name) => {
            let first =
                directory.durable(name)?.life.attendance.lock().consumers.iter().find(|it| !is_stand_in(it)).cloned();
            let cause = format_args!(
                "the durable `{name}` has no consumer to send to; move it back with `tidings durable seek`"
            );
            first.ok_or_else(|| Refusal::new(Code::NotFound, cause))?
        }
        _ => return Err(Refusal::bad_request("this broker does not know that kind of subscriber")),
    };
    if subscription.consumer().is_some_and(|consumer| consumer.name.starts_with('$')) {
        return Err(Refusal::bad_request("nothing can be sent to the broker's own durables"));
    }
    Ok(subscription)
}

/// Keeps the messages that the subscriber's own filters pass: it must never get what it did not ask for. Also
/// counts those on which they reach no answer.
fn readdress(mut delivery: Delivery, to: &Subscription, limits: &Limits) -> (Delivery, u64) {
    let mut unevaluated = 0;
    let (records, mut content) = (delivery.records.clone(), Content::default());
    let only = to.consumer().and_then(|consumer| consumer.only.as_ref());
    delivery.picks.retain_mut(|pick| {
        let Ok(record) = Record::read(pick.bytes(&records)) else { return false };
        pick.key = to.key;
        content.reset();
        let mut subject = Subject::of(&record, &mut content, limits);
        let mut verdicts = only.into_iter().chain([&to.filter]).map(|it| it.evaluate(&mut subject, limits.filter_fuel));
        let obstacle = verdicts.find(|verdict| *verdict != Verdict::Match);
        unevaluated += u64::from(obstacle.is_some_and(|verdict| verdict != Verdict::NoMatch));
        obstacle.is_none()
    });
    (Delivery { notes: build!(Notes { resent: true }), is_urgent: false, ..delivery }, unevaluated)
}

async fn wait_for_room(subscription: &Subscription) -> Option<()> {
    let give_up = Instant::now() + LONGEST_STALL;
    while !(subscription.is_closed() || (subscription.has_credit() && subscription.client.outbox.has_room())) {
        (Instant::now() < give_up).then_some(())?;
        tokio::time::sleep(GLANCE).await;
    }
    (!subscription.is_closed()).then_some(())
}

fn gone(to: &Subscriber, messages: u64) -> Refusal {
    Refusal::new(Code::Unavailable, format_args!("{to} has left or takes no messages; it was sent {messages} of them"))
}
