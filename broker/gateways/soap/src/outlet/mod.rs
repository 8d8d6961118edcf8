//! Runs a resource on one broker of the cloud: posts its durable's messages, and ends it when its time is up.
//!
//! The `tray` groups messages into parcels. The resource's [`Format`] makes a SOAP message of each, and the `courier`
//! posts that until it is taken, unless [`sending`] is to do that reliably.

mod courier;
mod event;
mod tray;

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use tidings_core::Broker;
use tidings_core::duty::{Duty, Runner, SoapWork, Work};
use tidings_push::{AllowList, Roots, Tally, Target};
use tidings_services::time::HOST_CLOCK;
use tidings_wire::admin::{SoapReliability, SoapResource, SoapRole};
use tidings_wire::{Limits, Refusal, Timestamp, Verdict};
use tokio::time::{Instant, sleep};

pub(crate) use self::courier::LOOK_EVERY;
pub(crate) use self::event::{Event, USUAL_ACTION, write_loss};
pub(crate) use self::tray::{Grouping, Parcel, Tray};
use crate::addressing::derived_id;
use crate::envelope::Outgoing;
use crate::eventing;
use crate::gateway::Shared;
use crate::notification;
use crate::post::{Answer, Post, PostOffice};
use crate::proxy::{self, Relay};
use crate::pull;
use crate::reliable::sending::{self, Closer};
use crate::resource::terms_of;

/// The clock may be corrected meanwhile.
const LONGEST_SLEEP: Duration = Duration::from_secs(60);

/// How one specification words what an outlet sends.
pub(crate) trait Format: Send + Sync {
    fn grouping(&self) -> Grouping {
        Grouping::SINGLY
    }

    /// The message for these events, of which there is at least one, with its route.
    fn compose(&self, events: &[Event<'_>]) -> Outgoing;

    /// What tells the subscriber that the broker has ended its subscription, with its route.
    fn farewell(&self, _ending: &Ending) -> Option<Outgoing> {
        None
    }

    /// For a format that passes on others' messages, which keep their ids, and whose answers matter.
    fn listener(&self) -> Option<&dyn Listener> {
        None
    }
}

/// Hears what the receiver has answered.
pub(crate) trait Listener: Sync {
    /// Whether an earlier run has heard this parcel's answer, and has ended before its verdict was stored.
    fn has_heard<'a>(&'a self, duty: &'a Duty, parcel: &'a Parcel) -> BoxFuture<'a, Result<bool, Refusal>>;

    /// Returns why the parcel is to be a dead letter, if it is. A parcel that was only acknowledged has no `answer`.
    fn hear<'a>(
        &'a self,
        duty: &'a Duty,
        post_office: &'a PostOffice,
        parcel: &'a Arc<Parcel>,
        answer: Option<Answer>,
    ) -> BoxFuture<'a, Result<Option<String>, Refusal>>;
}

/// Why the broker ends a subscription before its time.
pub(crate) enum Ending {
    /// Its sink is gone, or has failed for too long.
    Undeliverable(String),
    /// An operator has deleted it.
    Cancelled,
}

/// That of the resource with this name; `None` if it posts nothing.
fn format_of(_name: &str, work: &SoapWork) -> Result<Option<Arc<dyn Format>>, Refusal> {
    Ok(match work.resource.role {
        SoapRole::Eventing => Some(Arc::new(terms_of::<eventing::Subscription>(work)?)),
        SoapRole::Notification => Some(Arc::new(terms_of::<notification::Terms>(work)?)),
        SoapRole::Proxy => Some(Arc::new(Relay::new(&work.resource))),
        _ => None,
    })
}

fn soap_in(work: &Work) -> Result<&SoapWork, Refusal> {
    if let Work::Soap(work) = work { Ok(work) } else { Err(Refusal::bad_request("that is not for SOAP")) }
}

fn destination(resource: &SoapResource) -> Result<Option<(Target, Roots)>, Refusal> {
    let Some(url) = &resource.url else { return Ok(None) };
    Ok(Some((url.parse()?, resource.ca.as_deref().map(Roots::from_pem).transpose()?.unwrap_or_default())))
}

/// The runner of the gateway's resources.
pub(crate) struct Outlets(pub(crate) Arc<Shared>);

impl Runner for Outlets {
    fn check(&self, work: &Work, destinations: &[String]) -> Result<(), Refusal> {
        let resource = &soap_in(work)?.resource;
        if resource.role == SoapRole::Proxy {
            proxy::check(resource)?;
        }
        let destination = destination(resource)?;
        destination.map_or(Ok(()), |(target, _)| AllowList::new(destinations).permit(&target))
    }

    fn run(&self, duty: Duty) -> BoxFuture<'static, Result<(), Refusal>> {
        Box::pin(pull::attend(duty.clone(), run(self.0.clone(), duty)))
    }

    fn farewell(&self, broker: &Broker, name: &str, work: &Work) {
        let format = soap_in(work).and_then(|work| format_of(name, work)).ok().flatten();
        if let Some(message) = format.and_then(|format| format.farewell(&Ending::Cancelled)) {
            self.0.post_office.send_later(broker, message);
        }
        soap_in(work).into_iter().for_each(|work| notification::dismiss_publisher(&self.0.post_office, broker, work));
    }
}

async fn run(shared: Arc<Shared>, duty: Duty) -> Result<(), Refusal> {
    let resource = &soap_in(duty.work())?.resource;
    let closer = Closer::of(&duty, resource)?.zip(destination(resource)?);
    let outcome = serve(shared.clone(), duty.clone()).await;
    if let Some((closer, (target, roots))) = closer {
        let timeout = Duration::from_millis(resource.timeout_ms);
        closer.close(shared.post_office.open(duty.broker(), target, roots, timeout)).await?;
    }
    outcome
}

async fn serve(shared: Arc<Shared>, duty: Duty) -> Result<(), Refusal> {
    let work = soap_in(duty.work())?;
    let format = format_of(duty.name(), work)?.filter(|_| !work.resource.paused);
    let delivering = async {
        match format.clone().zip(destination(&work.resource)?) {
            Some((format, destination)) => {
                Outlet::new(&shared, &duty, &work.resource, format, destination).deliver(&work.resource).await
            }
            None if work.resource.role == SoapRole::Registration => {
                notification::attend_to_publisher(&shared.post_office, &duty, work).await.map(|()| None)
            }
            None => Ok((duty.ending().await, None).1),
        }
    };
    let ending = tokio::select! {
        biased;
        () = expiry(work.resource.expires) => None,
        outcome = delivering => match outcome? {
            None => return Ok(()),
            ending => ending,
        },
    };
    duty.retire().await?;
    notification::dismiss_publisher(&shared.post_office, duty.broker(), work);
    match &ending {
        Some(Ending::Undeliverable(reason)) => {
            tracing::warn!(duty = ?duty.key(), ?reason, "ended, since its sink takes nothing")
        }
        _ => tracing::info!(duty = ?duty.key(), "expired"),
    }
    if let Some(message) = format.zip(ending).and_then(|(format, ending)| format.farewell(&ending)) {
        shared.post_office.send_later(duty.broker(), message);
    }
    duty.ending().await;
    Ok(())
}

async fn expiry(end: Option<Timestamp>) {
    let Some(end) = end else { return pending().await };
    while HOST_CLOCK.estimate() < end {
        sleep(end.since(HOST_CLOCK.estimate()).min(LONGEST_SLEEP)).await;
    }
}

/// What it takes to deliver one resource's messages.
pub(crate) struct Outlet {
    pub(crate) duty: Duty,
    pub(crate) post: Post,
    pub(crate) tally: Arc<Tally>,
    shared: Arc<Shared>,
    format: Arc<dyn Format>,
    /// How long the sink may fail; `None` for ever.
    patience: Option<Duration>,
    failing_since: Option<Instant>,
}

impl Outlet {
    fn new(
        shared: &Arc<Shared>,
        duty: &Duty,
        resource: &SoapResource,
        format: Arc<dyn Format>,
        (target, roots): (Target, Roots),
    ) -> Self {
        let tally = Arc::new(Tally::new(duty, &target));
        let timeout = Duration::from_millis(resource.timeout_ms);
        let mut post = shared.post_office.open(duty.broker(), target, roots, timeout);
        if format.listener().is_some() {
            post.expect_replies();
        }
        let patience =
            Some(shared.settings.give_up_after).filter(|it| !it.is_zero() && resource.role != SoapRole::Proxy);
        Self { duty: duty.clone(), post, tally, shared: shared.clone(), format, patience, failing_since: None }
    }

    /// Delivers until the duty ends, or until it is to be ended.
    async fn deliver(self, resource: &SoapResource) -> Result<Option<Ending>, Refusal> {
        match resource.reliability {
            SoapReliability::None => courier::deliver(self).await,
            _ => Box::pin(sending::deliver(self, resource)).await,
        }
    }

    pub(crate) fn grouping(&self) -> Grouping {
        self.format.grouping()
    }

    /// Takes the durable's messages, for up to so many parcels that await their verdicts.
    pub(crate) async fn open_tray(&self, parcels: u32) -> Result<Tray, Refusal> {
        Tray::open(&self.duty, self.grouping(), parcels, self.tally.clone()).await
    }

    /// The message for a parcel. Its id is the same whenever, and on whichever broker, the same events are sent.
    pub(crate) async fn compose(&self, parcel: &Arc<Parcel>) -> Result<Outgoing, Refusal> {
        let (format, limits) = (self.format.clone(), self.duty.broker().limits());
        let mut message = if parcel.is_quick_to_read() {
            compose(&*format, parcel, limits)
        } else {
            let (parcel, limits) = (parcel.clone(), limits.clone());
            let composed = tokio::task::spawn_blocking(move || compose(&*format, &parcel, &limits)).await;
            composed.map_err(|cause| Refusal::new(tidings_wire::Code::Unavailable, cause))?
        };
        if let Some(route) = message.route.as_mut().filter(|_| !self.is_relay()) {
            route.id = derived_id(format_args!("{}\n{}\n{parcel}", self.duty.broker().cloud(), self.duty.id()));
        }
        Ok(message)
    }

    /// Whether it passes on others' calls, so that a fault is an answer like any other.
    pub(crate) fn is_relay(&self) -> bool {
        self.format.listener().is_some()
    }

    /// As [`Listener::has_heard`], if there is one.
    pub(crate) async fn has_heard(&self, parcel: &Parcel) -> Result<bool, Refusal> {
        let Some(listener) = self.format.listener() else { return Ok(false) };
        listener.has_heard(&self.duty, parcel).await
    }

    /// As [`Listener::hear`], if there is one.
    pub(crate) async fn hear(
        &mut self,
        parcel: &Arc<Parcel>,
        answer: Option<Answer>,
    ) -> Result<Option<String>, Refusal> {
        let Some(listener) = self.format.listener() else { return Ok(None) };
        listener.hear(&self.duty, &self.shared.post_office, parcel, answer).await
    }

    /// Is done with a parcel that the receiver has taken.
    pub(crate) async fn settle(
        &mut self,
        tray: &mut Tray,
        parcel: &Arc<Parcel>,
        answer: Option<Answer>,
    ) -> Result<(), Refusal> {
        let rejection = self.hear(parcel, answer).await?;
        tray.judge(parcel, rejection.as_deref().map_or(Verdict::Done, Verdict::Reject));
        self.note_success(parcel.messages.len());
        Ok(())
    }

    pub(crate) fn note_success(&mut self, messages: usize) {
        self.failing_since = None;
        self.tally.note_success(messages as u64);
    }

    /// Returns the ending that is due if the sink has now failed for too long.
    pub(crate) fn note_failure(&mut self, reason: &str) -> Option<Ending> {
        self.tally.note_failure(reason, true);
        let since = *self.failing_since.get_or_insert_with(Instant::now);
        self.patience.is_some_and(|it| since.elapsed() >= it).then(|| Ending::Undeliverable(reason.to_owned()))
    }
}

fn compose(format: &dyn Format, parcel: &Parcel, limits: &Limits) -> Outgoing {
    let events: Vec<_> = parcel.messages.iter().map(|message| Event::of(message, limits)).collect();
    let mut message = format.compose(&events);
    message.parts.extend(events.iter().flat_map(Event::parts));
    parcel.losses.iter().for_each(|(_, loss)| write_loss(loss, &mut message.headers));
    message
}
