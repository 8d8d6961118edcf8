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
use tidings_core::duty::{Duty, Runner, SignedWebhook, Work};
use tidings_gateway::{Received, Receiver};
use tidings_wire::{Code, Refusal, Verdict};
use tokio::time::timeout;

use self::courier::Courier;
use self::parcel::Parcel;
use self::route::{Route, check_settings};
use crate::AllowList;

/// Messages, and their bytes, that are kept at hand for the next free courier.
const AHEAD: u32 = 16;
const AHEAD_BYTES: usize = 4 << 20;

/// What requests under way are given when the webhook is to stop.
const TIME_TO_FINISH: Duration = Duration::from_secs(2);

/// The runner of webhooks.
#[derive(Clone, Copy, Debug, Default)]
pub struct Webhooks;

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
    Refusal::new(Code::BadRequest, "that is no webhook")
}

struct Depot {
    route: Arc<Route>,
    receiver: Receiver,
    waiting: VecDeque<Parcel>,
    /// The last has the warmest connection.
    idle: Vec<Courier>,
    busy: FuturesUnordered<BoxFuture<'static, Courier>>,
}

impl Depot {
    async fn open(duty: &Duty) -> Result<Self, Refusal> {
        let webhook = webhook_in(duty.work())?;
        let (route, couriers) = (Arc::new(Route::new(duty, webhook)?), webhook.settings.concurrency);
        let mut selection = duty.feed().ok_or_else(no_webhook)?;
        selection.consumer.iter_mut().for_each(|consumer| consumer.in_flight = u32::from(couriers) + AHEAD);
        let (session, events) = duty.connect()?;
        let receiver = Receiver::open(session, events, selection, None).await?;
        let idle = (0..couriers).map(|_| Courier::new(route.clone())).collect();
        Ok(Self { route, receiver, waiting: VecDeque::new(), idle, busy: FuturesUnordered::new() })
    }

    async fn run(mut self, duty: &Duty) -> Result<(), Refusal> {
        let mut ending = std::pin::pin!(duty.ending());
        loop {
            let has_room = self.waiting.iter().map(Parcel::size).sum::<usize>() < AHEAD_BYTES;
            tokio::select! {
                biased;
                () = &mut ending => return self.close().await,
                received = self.receiver.next(), if has_room => self.accept(received?),
                Some(courier) = self.busy.next() => self.welcome(courier),
            }
            self.dispatch();
        }
    }

    fn accept(&mut self, received: Received) {
        if let Received::Loss(_, loss) = &received {
            self.route.note_loss(loss);
        }
        self.waiting.push_back(Parcel::new(received));
    }

    /// Takes a courier back from one attempt, or one rest.
    fn welcome(&mut self, mut courier: Courier) {
        courier.report(&mut self.receiver);
        if courier.is_free() { self.idle.push(courier) } else { self.busy.push(Box::pin(courier.advance())) }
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
                courier.report(&mut self.receiver);
            }
        };
        let _ = timeout(TIME_TO_FINISH, returns).await;
        self.waiting.iter().for_each(|parcel| self.receiver.judge(parcel.tag(), Verdict::Release));
        self.receiver.close().await
    }
}
