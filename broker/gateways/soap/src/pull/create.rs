//! Creating a pull point, alone or as ONVIF's subscription.

use std::sync::Arc;

use tidings_wire::admin::{SoapResource, SoapRole};
use tidings_wire::{Code, Refusal, build};

use super::point::{Terms, inbox};
use super::{CREATE_PULL_POINT, CREATE_PULL_POINT_SUBSCRIPTION, PullPoint, TEV, lease};
use crate::addressing::{Reference, Wsa};
use crate::envelope::{Fault, Outgoing};
use crate::notification::{Heading, Interest, Lease, WSNT, broker_url, named, payload, refused};
use crate::request::Request;
use crate::resource::{self, new_name};
use crate::service::Call;

/// Serves either operation that creates one.
pub(crate) async fn create(call: &Call, request: &Arc<Request>) -> Result<Outgoing, Fault> {
    let name = new_name(SoapRole::PullPoint, call);
    let reference = Reference::new(Wsa::V2005, PullPoint::url(&call.base, &name));
    match CREATE_PULL_POINT_SUBSCRIPTION.is_asked_by(payload(request)) {
        true => create_subscription(call, request, &name, reference).await,
        false => create_point(call, request, &name, reference).await,
    }
}

async fn create_point(call: &Call, request: &Request, name: &str, reference: Reference) -> Result<Outgoing, Fault> {
    let lease = lease::grant(None, &call.site.shared.settings)?;
    let declare = |pattern| declare(call, name, build!(SoapResource { pattern: pattern }), lease, Heading::default());
    let declared = match declare(Some(inbox(name))).await {
        // Subscriptions can feed it all the same.
        Err(refusal) if refusal.code == Code::Denied => declare(None).await,
        declared => declared,
    };
    declared.map_err(|refusal| refused(WSNT, "UnableToCreatePullPointFault", refusal))?;
    Ok(request.reply(&CREATE_PULL_POINT, |xml| reference.write(WSNT, "PullPoint", xml)))
}

async fn create_subscription(
    call: &Call,
    request: &Arc<Request>,
    name: &str,
    reference: Reference,
) -> Result<Outgoing, Fault> {
    let lease = lease::grant(named(payload(request), "InitialTerminationTime"), &call.site.shared.settings)?;
    let (asked, limits) = (request.clone(), call.broker().limits().clone());
    let read = move || Interest::read(named(payload(&asked), "Filter"), &limits);
    let Interest { pattern, filters, naming } = tokio::task::spawn_blocking(read).await??;

    let (subscription, producer) = (Some(reference.address.clone()), Some(broker_url(&call.base)));
    let resource = build!(SoapResource { pattern: Some(pattern), filters: filters });
    let declared = declare(call, name, resource, lease, Heading { subscription, producer, naming }).await;
    declared.map_err(|refusal| refused(WSNT, "SubscribeCreationFailedFault", refusal))?;
    Ok(request.reply(&CREATE_PULL_POINT_SUBSCRIPTION, |xml| {
        reference.write(TEV, "SubscriptionReference", xml);
        lease.write(xml);
    }))
}

async fn declare(
    call: &Call,
    name: &str,
    mut resource: SoapResource,
    lease: Lease,
    heading: Heading,
) -> Result<(), Refusal> {
    (resource.role, resource.expires) = (SoapRole::PullPoint, lease.end);
    let owner = call.session.identity().map(str::to_owned);
    let terms = Terms { owner, lease_ms: lease.length_ms(), heading, state_after: None };
    resource::create(&call.session, name, resource, &terms).await
}
