//! Runs a webhook: takes its durable's messages, and shares them out among its couriers.
//!
//! A `courier` has one connection and one `parcel` at a time, which it keeps through all attempts. So one courier keeps
//! the order, and while a receiver is down only as many messages use up attempts as there are couriers. `pacing`
//! decides what follows an attempt, and `signing` what proves where it came from.

mod courier;
mod pacing;
mod parcel;
mod route;
mod signing;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use tidings_core::duty::{Duty, Kind, Runner, SignedWebhook, Work};
use tidings_gateway::{LossKind, Received, Receiver, Tag};
use tidings_wire::admin::Webhook;
use tidings_wire::{Refusal, Verdict};
use tokio::time::timeout;

use self::courier::Courier;
use self::parcel::Parcel;
use self::route::{Route, check_settings};
use crate::AllowList;

/// Messages that the durable gives beyond one for each courier.
const AHEAD: u32 = 4;
/// Of notices and resent messages, which the durable does not count.
const AHEAD_BYTES: usize = 4 << 20;

/// What requests under way are given when the webhook is to stop.
const TIME_TO_FINISH: Duration = Duration::from_secs(2);

/// The runner of webhooks.
#[derive(Clone, Copy, Debug, Default)]
pub struct Webhooks;

impl Webhooks {
    /// Refuses what any broker would, whichever destinations are allowed.
    pub fn check(name: &str, settings: &Webhook) -> Result<(), Refusal> {
        Kind::Webhook.check_name(name)?;
        check_settings(settings).map(drop)
    }
}

impl Runner for Webhooks {
    fn check(&self, work: &Work, destinations: &[String]) -> Result<(), Refusal> {
        let (target, _) = check_settings(&webhook_in(work)?.settings)?;
        AllowList::new(destinations).permit(&target)
    }

    fn run(&self, duty: Duty) -> BoxFuture<'static, Result<(), Refusal>> {
        Box::pin(async move { Depot::open(&duty).await?.run(&duty).await })
    }
}

fn webhook_in(work: &Work) -> Result<&SignedWebhook, Refusal> {
    if let Work::Webhook(webhook) = work { Ok(webhook) } else { Err(no_webhook()) }
}

fn no_webhook() -> Refusal {
    Refusal::bad_request("that is no webhook")
}

struct Depot {
    route: Arc<Route>,
    receiver: Receiver,
    most_in_flight: u32,
    waiting: VecDeque<Parcel>,
    /// The notices of deleted topics that the receiver has yet to answer.
    untold_deletions: Vec<Tag>,
    /// The last has the warmest connection.
    idle: Vec<Courier>,
    busy: FuturesUnordered<BoxFuture<'static, Courier>>,
}

impl Depot {
    async fn open(duty: &Duty) -> Result<Self, Refusal> {
        let webhook = webhook_in(duty.work())?;
        let (route, couriers) = (Arc::new(Route::new(duty, webhook)?), webhook.settings.concurrency);
        let mut selection = duty.feed().ok_or_else(no_webhook)?;
        let most_in_flight = u32::from(couriers) + AHEAD;
        selection.consumer.iter_mut().for_each(|consumer| consumer.in_flight = most_in_flight);
        let (session, events) = duty.connect()?;
        let receiver = Receiver::open(session, events, selection, None).await?;
        let idle = (0..couriers).map(|_| Courier::new(route.clone())).collect();
        Ok(Self {
            route,
            receiver,
            most_in_flight,
            waiting: VecDeque::new(),
            untold_deletions: Vec::new(),
            idle,
            busy: FuturesUnordered::new(),
        })
    }

    async fn run(mut self, duty: &Duty) -> Result<(), Refusal> {
        let mut ending = std::pin::pin!(duty.ending());
        loop {
            let has_room = self.make_room();
            tokio::select! {
                biased;
                () = &mut ending => return self.close().await,
                received = self.receiver.next(), if has_room => self.accept(received?),
                Some(courier) = self.busy.next() => self.welcome(courier),
            }
            self.dispatch();
        }
    }

    /// There is always room for all that the durable gives, since word of a seek or of a revocation comes behind that.
    fn make_room(&mut self) -> bool {
        if self.waiting.len() <= self.most_in_flight as usize {
            return true;
        }
        self.waiting.retain(|parcel| parcel.is_wanted(&self.receiver));
        self.waiting.len() <= self.most_in_flight as usize
            || self.waiting.iter().map(Parcel::size).sum::<usize>() < AHEAD_BYTES
    }

    fn accept(&mut self, received: Received) {
        if let Received::Loss(tag, loss) = &received {
            self.untold_deletions.extend((loss.kind == LossKind::Deleted).then_some(*tag));
            self.route.tally.note_loss(loss);
        }
        self.waiting.push_back(Parcel::new(received));
    }

    /// Takes a courier back from one attempt, or one rest.
    fn welcome(&mut self, mut courier: Courier) {
        self.hear(&mut courier);
        if courier.is_free() { self.idle.push(courier) } else { self.busy.push(Box::pin(courier.advance())) }
    }

    fn hear(&mut self, courier: &mut Courier) {
        let done = courier.report(&mut self.receiver);
        self.untold_deletions.retain(|&tag| Some(tag) != done);
    }

    fn dispatch(&mut self) {
        while !self.idle.is_empty()
            && let Some(parcel) = self.waiting.pop_front()
        {
            if parcel.is_wanted(&self.receiver)
                && let Some(courier) = self.idle.pop()
            {
                self.busy.push(Box::pin(courier.carrying(parcel).advance()));
            }
        }
    }

    async fn close(mut self) -> Result<(), Refusal> {
        let returns = async {
            while let Some(mut courier) = self.busy.next().await {
                self.hear(&mut courier);
            }
        };
        let _ = timeout(TIME_TO_FINISH, returns).await;
        self.waiting.iter().for_each(|parcel| self.receiver.judge(parcel.tag(), Verdict::Release));
        // Closing syncs, after which the durable tells no later consumer of those deletions.
        if self.untold_deletions.is_empty() { self.receiver.close().await } else { Ok(()) }
    }
}
