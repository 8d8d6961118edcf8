//! The event source: makes a subscription of a Subscribe.

use std::sync::Arc;

use tidings_services::time::HOST_CLOCK;
use tidings_wire::admin::{SoapResource, SoapRole};
use tidings_wire::{Code, Filters, Limits, Refusal, Timestamp};

use super::faults::Problem;
use super::lease::Lease;
use super::subscription::Subscription;
use super::version::{Verb, Version};
use super::{filter, manager};
use crate::addressing::Reference;
use crate::envelope::{Envelope, Outgoing};
use crate::outlet::Grouping;
use crate::request::Request;
use crate::service::Call;
use crate::wishes::Wishes;
use crate::xml::Element;
use crate::{SoapSettings, resource};

pub(super) async fn subscribe(
    call: &Call,
    request: &Arc<Request>,
    version: Version,
    pattern: &str,
) -> Result<Outgoing, Problem> {
    let (site, now) = (call.site.clone(), HOST_CLOCK.estimate());
    let read = request.work(move |request| {
        Ok(Order::read(&request.envelope, version, &site.shared.settings, site.broker.limits(), now))
    });
    let Order { notify_to, end_to, is_wrapped, wishes, lease, filters } =
        read.await.map_err(|fault| Refusal::new(Code::Unavailable, fault.reason()))??;
    permit(call, "NotifyTo", &notify_to).await?;
    if let Some(end_to) = &end_to {
        permit(call, "EndTo", end_to).await?;
    }

    let mut resource = SoapResource::default();
    (resource.role, resource.pattern, resource.filters) = (SoapRole::Eventing, Some(pattern.to_owned()), filters);
    (resource.url, resource.reliability) = (Some(notify_to.address.clone()), wishes.reliability);
    resource.expires = lease.end;
    let name = resource::new_name(resource.role, call);
    let subscription = Subscription {
        version,
        soap: request.envelope.soap(),
        manager: manager::reference(version, notify_to.wsa, &call.base, &name),
        notify_to,
        end_to,
        wrapping: is_wrapped.then_some(wishes.grouping),
        counts_down: lease.is_relative,
    };
    resource::create(&call.session, &name, resource, &subscription).await?;
    Ok(request.reply(version.operation(Verb::Subscribe), |xml| {
        subscription.manager.write(version.namespace(), "SubscriptionManager", xml);
        lease.write(version, now, xml);
    }))
}

async fn permit(call: &Call, name: &'static str, reference: &Reference) -> Result<(), Problem> {
    let permitted = call.permit_sink(&reference.address).await;
    permitted.map_err(|refusal| Problem::Unusable(name, format!("nothing can be sent to wse:{name}: {refusal}")))
}

/// Reads a message as a Subscribe of either version.
pub(crate) fn fuzz(envelope: &Envelope, limits: &Limits) {
    for version in Version::ALL {
        let _ = Order::read(envelope, version, &SoapSettings::default(), limits, Timestamp::from_micros(0));
    }
}

/// What a Subscribe asks for.
struct Order {
    notify_to: Reference,
    end_to: Option<Reference>,
    is_wrapped: bool,
    wishes: Wishes,
    lease: Lease,
    filters: Filters,
}

impl Order {
    fn read(
        envelope: &Envelope,
        version: Version,
        settings: &SoapSettings,
        limits: &Limits,
        now: Timestamp,
    ) -> Result<Self, Problem> {
        let wse = version.namespace();
        let subscribe = envelope.payload().ok_or_else(|| Problem::Malformed("the Body is empty".into()))?;
        check_outline(version, subscribe)?;
        let no_sink = || Problem::NoSink("wse:Subscribe needs a wse:Delivery with a wse:NotifyTo in it".into());
        let delivery = subscribe.child(wse, "Delivery").ok_or_else(no_sink)?;
        let is_wrapped = is_wrapped(version, subscribe, delivery)?;
        let sink = delivery.child(wse, "NotifyTo").ok_or_else(no_sink)?;
        let end_to = subscribe.child(wse, "EndTo").map(|it| reference("EndTo", it)).transpose()?;
        let wishes = Wishes::read(subscribe).map_err(Problem::Malformed)?;
        if !is_wrapped && wishes.grouping.size > Grouping::SINGLY.size {
            let [_, wrap] = version.deliveries();
            return Err(Problem::Delivery(format!(
                "events can travel in groups only if they are wrapped; ask for {wrap}"
            )));
        }
        let notify_to = reference("NotifyTo", sink)?;
        let filter = subscribe.child(wse, "Filter").map(|it| filter::read(it, version, envelope.soap(), sink, limits));
        Ok(Self {
            notify_to,
            end_to: end_to.filter(|it| !it.is_none()),
            is_wrapped,
            wishes,
            lease: Lease::grant(version, subscribe, settings, now)?,
            filters: filter.transpose()?.unwrap_or_default(),
        })
    }
}

/// To pass over a second Filter, or one in the wrong namespace, would be to deliver what was not asked for.
fn check_outline(version: Version, subscribe: Element<'_>) -> Result<(), Problem> {
    let mut expected = vec!["EndTo", "Delivery", "Expires", "Filter"];
    expected.extend((version == Version::V2011).then_some("Format"));
    let is_eventing = |uri| Version::ALL.iter().any(|it| it.namespace().uri == uri);
    for child in subscribe.children().filter(|it| it.namespace().is_empty() || is_eventing(it.namespace())) {
        let Some(nth) = expected.iter().position(|name| child.is(version.namespace(), name)) else {
            return Err(Problem::Malformed(format!("{child} is there twice, or has no place in {subscribe}")));
        };
        expected.swap_remove(nth);
    }
    Ok(())
}

fn is_wrapped(version: Version, subscribe: Element<'_>, delivery: Element<'_>) -> Result<bool, Problem> {
    let wse = version.namespace();
    let asked = match version {
        Version::V2011 => subscribe.child(wse, "Format").and_then(|format| format.attribute("Name")),
        // Some toolkits qualify the attribute.
        Version::V2004 => delivery.attribute("Mode").or(delivery.attribute_in(wse, "Mode")),
    };
    let [plain, wrap] = version.deliveries();
    match asked.filter(|&asked| asked != plain) {
        Some(other) if other != wrap => {
            Err(Problem::Delivery(format!("events are delivered by {plain} or {wrap}, and not by `{other:.200}`")))
        }
        asked => Ok(asked.is_some()),
    }
}

fn reference(name: &'static str, element: Element<'_>) -> Result<Reference, Problem> {
    let bad = |cause: &str| Problem::BadReference(name, format!("wse:{name} {cause}"));
    let reference = Reference::read(element).map_err(|cause| bad(&cause))?;
    if reference.is_anonymous() {
        return Err(bad("is anonymous; give a URL to which the broker can post"));
    }
    Ok(reference)
}
