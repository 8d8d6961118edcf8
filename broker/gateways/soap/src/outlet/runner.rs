//! Runs a resource on one broker of the cloud: does what its role asks for, and ends it when its time is up.

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use tidings_core::Broker;
use tidings_core::duty::{Duty, Runner, SoapWork, Work};
use tidings_push::{AllowList, Roots, Target};
use tidings_services::time::HOST_CLOCK;
use tidings_wire::admin::{SoapResource, SoapRole};
use tidings_wire::{Refusal, Timestamp};
use tokio::time::sleep;

use super::{Ending, Format, Outlet};
use crate::gateway::Shared;
use crate::post::{Post, PostOffice};
use crate::proxy::{self, Relay};
use crate::reliable::sending::Closer;
use crate::resource::terms_of;
use crate::{eventing, notification, pull};

/// The clock may be corrected meanwhile.
const LONGEST_SLEEP: Duration = Duration::from_secs(60);

/// The runner of the gateway's resources.
pub(crate) struct Outlets(pub(crate) Arc<Shared>);

impl Runner for Outlets {
    fn check(&self, work: &Work, destinations: &[String]) -> Result<(), Refusal> {
        let resource = &soap_in(work)?.resource;
        if resource.role == SoapRole::Proxy {
            proxy::check(resource)?;
        }
        destination(resource)?.map_or(Ok(()), |(target, _)| AllowList::new(destinations).permit(&target))
    }

    fn run(&self, duty: Duty) -> BoxFuture<'static, Result<(), Refusal>> {
        let shared = self.0.clone();
        Box::pin(pull::attend(duty.clone(), async move {
            Run { shared: &shared, duty: &duty, work: soap_in(duty.work())? }.carry_out().await
        }))
    }

    fn farewell(&self, broker: &Broker, name: &str, work: &Work) {
        if let Ok(work) = soap_in(work) {
            take_leave(&self.0.post_office, broker, name, work, Some(Ending::Cancelled));
        }
    }
}

/// Lasts until the resource ends, changes or moves to another broker.
struct Run<'a> {
    shared: &'a Arc<Shared>,
    duty: &'a Duty,
    work: &'a SoapWork,
}

impl Run<'_> {
    async fn carry_out(&self) -> Result<(), Refusal> {
        let closer = Closer::of(self.duty, &self.work.resource)?;
        let outcome = self.serve().await;
        if let Some(closer) = closer
            && let Some(post) = self.open_post()?
        {
            closer.close(post).await?;
        }
        outcome
    }

    async fn serve(&self) -> Result<(), Refusal> {
        let ending = tokio::select! {
            biased;
            () = expiry(self.work.resource.expires) => None,
            outcome = self.play_role() => match outcome? {
                None => return Ok(()),
                ending => ending,
            },
        };
        self.duty.retire().await?;
        match &ending {
            Some(Ending::Undeliverable(reason)) => {
                tracing::warn!(duty = ?self.duty.key(), ?reason, "ended, since its sink takes nothing")
            }
            _ => tracing::info!(duty = ?self.duty.key(), "expired"),
        }
        take_leave(&self.shared.post_office, self.duty.broker(), self.duty.name(), self.work, ending);
        self.duty.ending().await;
        Ok(())
    }

    /// Goes on until the duty ends, or until it is to be ended.
    async fn play_role(&self) -> Result<Option<Ending>, Refusal> {
        let Self { shared, duty, work } = *self;
        if work.resource.role == SoapRole::Registration {
            notification::attend_to_publisher(&shared.post_office, duty, work).await?;
        } else if let Some(format) = format_of(work)?.filter(|_| !work.resource.paused)
            && let Some(post) = self.open_post()?
        {
            return Outlet::new(shared, duty, format, post).deliver(&work.resource).await;
        }
        duty.ending().await;
        Ok(None)
    }

    /// `None` if the resource has no URL.
    fn open_post(&self) -> Result<Option<Post>, Refusal> {
        let (resource, office) = (&self.work.resource, &self.shared.post_office);
        let timeout = Duration::from_millis(resource.timeout_ms);
        Ok(destination(resource)?.map(|(target, roots)| office.open(self.duty.broker(), target, roots, timeout)))
    }
}

/// Tells those whom it concerns that a resource is no more. One that has expired has no `ending`.
fn take_leave(office: &PostOffice, broker: &Broker, name: &str, work: &SoapWork, ending: Option<Ending>) {
    notification::dismiss_publisher(office, broker, work);
    pull::dismiss_feeders(broker, name, work);
    if let Some(message) = ending.and_then(|ending| format_of(work).ok()??.farewell(&ending)) {
        office.send_later(broker, message);
    }
}

/// `None` if the resource posts no messages of its durable.
fn format_of(work: &SoapWork) -> Result<Option<Arc<dyn Format>>, Refusal> {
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

async fn expiry(end: Option<Timestamp>) {
    let Some(end) = end else { return pending().await };
    while HOST_CLOCK.estimate() < end {
        sleep(end.since(HOST_CLOCK.estimate()).min(LONGEST_SLEEP)).await;
    }
}
