//! Publishers' registrations, and `/soap/notification/registrations/NAME`, at which one is ended.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use serde::{Deserialize, Serialize};
use tidings_core::Broker;
use tidings_core::duty::{Duty, SoapWork};
use tidings_wire::Refusal;
use tidings_wire::admin::{SoapResource, SoapRole};

use super::demand::{Supplier, Turn};
use super::faults::{base_fault, refused, resource_unknown};
use super::operations::{DESTROY_REGISTRATION, REGISTER_PUBLISHER, WSN_BR};
use super::topics::Topics;
use super::{Lease, broker_url, description, named, payload};
use crate::addressing::{Reference, Wsa};
use crate::envelope::{Fault, Outgoing};
use crate::post::PostOffice;
use crate::request::Request;
use crate::resource::{self, Resource};
use crate::service::{Call, Outcome, Service};
use crate::wsdl::{Description, Port};
use crate::xml::{Element, boolean};

const FAILED: &str = "PublisherRegistrationFailedFault";
const MOST_TOPICS: usize = 16;

/// What a registration keeps besides its resource.
#[derive(Serialize, Deserialize)]
struct Terms {
    /// If it publishes on demand.
    supplier: Option<Supplier>,
}

pub(super) async fn register(call: &Call, request: &Arc<Request>) -> Result<Outgoing, Fault> {
    let (topics, demanding) = request.work(|request| read(payload(request))).await?;
    let asked = named(payload(request), "InitialTerminationTime");
    let (name, mut resource) = (resource::new_name(SoapRole::Registration, call), SoapResource::default());
    resource.role = SoapRole::Registration;
    resource.expires = Lease::grant(asked, &call.site.shared.settings)?.end;

    let failed = |refusal| refused(WSN_BR, FAILED, refusal);
    let consumer = Reference::new(Wsa::V2005, broker_url(&call.base));
    let mut terms = Terms { supplier: None };
    if let Some(publisher) = demanding {
        call.permit_sink(&publisher.address).await.map_err(failed)?;
        resource.url = Some(publisher.address.clone());
        terms.supplier = Some(Supplier::new(request.envelope.soap(), publisher, consumer.clone(), topics));
    }
    resource::create(&call.session, &name, resource, &terms).await.map_err(failed)?;
    Ok(request.reply(&REGISTER_PUBLISHER, |xml| {
        let manager = Reference::new(Wsa::V2005, RegistrationManager::url(&call.base, &name));
        manager.write(WSN_BR, "PublisherRegistrationReference", xml);
        consumer.write(WSN_BR, "ConsumerReference", xml);
    }))
}

/// The topics, and the publisher if it is to be asked for them.
pub(super) fn read(register: Element<'_>) -> Result<(Vec<Topics>, Option<Reference>), Fault> {
    let failed = |reason: String| base_fault(WSN_BR, FAILED, reason);
    let listed = register.children().filter(|child| child.is(WSN_BR, "Topic"));
    let topics = listed.take(MOST_TOPICS + 1).map(Topics::read).collect::<Result<Vec<_>, _>>()?;
    if topics.len() > MOST_TOPICS {
        return Err(failed(format!("a registration may have {MOST_TOPICS} topic expressions")));
    }
    match register.child(WSN_BR, "Demand").map_or(Some(false), |demand| boolean(&demand.text())) {
        None => Err(failed("Demand is neither true nor false".into())),
        Some(false) => Ok((topics, None)),
        Some(true) if topics.is_empty() => Err(failed("with Demand there must be a Topic".into())),
        Some(true) => {
            let publisher = register.child(WSN_BR, "PublisherReference");
            let publisher = publisher.map_or(Err("is needed with Demand".into()), Reference::read);
            Ok((topics, Some(publisher.map_err(|cause| failed(format!("PublisherReference {cause}")))?)))
        }
    }
}

/// Runs a registration until its duty ends.
pub(crate) async fn attend_to_publisher(office: &PostOffice, duty: &Duty, work: &SoapWork) -> Result<(), Refusal> {
    if let Some(mut supplier) = resource::terms_of::<Terms>(work)?.supplier
        && let Turn::Changed = supplier.attend(office, duty).await?
    {
        let (session, _events) = duty.connect()?;
        let keep = |_: &mut SoapResource, terms: &mut Terms| terms.supplier = Some(supplier.clone());
        let is_kept = match Resource::find(&session, SoapRole::Registration, duty.name()).await? {
            Some(registration) => registration.amend(&session, keep).await?,
            None => false,
        };
        if !is_kept {
            supplier.dismiss(office, duty.broker());
        }
    }
    duty.ending().await;
    Ok(())
}

/// For a resource that is no more: if it was a registration on demand, ends the subscriptions to its publisher.
pub(crate) fn dismiss_publisher(office: &PostOffice, broker: &Broker, work: &SoapWork) {
    if work.resource.role == SoapRole::Registration
        && let Ok(Terms { supplier: Some(supplier) }) = resource::terms_of(work)
    {
        supplier.dismiss(office, broker);
    }
}

pub(super) struct RegistrationManager {
    name: String,
}

impl RegistrationManager {
    pub(super) fn at(name: &str) -> Self {
        Self { name: name.to_owned() }
    }

    pub(super) fn url(base: &str, name: &str) -> String {
        format!("{}/registrations/{name}", broker_url(base))
    }

    pub(super) fn port(url: &str) -> Port {
        Port::new("PublisherRegistrationManager", url, [&DESTROY_REGISTRATION])
    }

    async fn destroy(&self, call: &Call, request: &Request) -> Result<Outgoing, Fault> {
        let (operation, _) = request.operation([&DESTROY_REGISTRATION])?;
        let found = Resource::<Terms>::find(&call.session, SoapRole::Registration, &self.name).await?;
        let registration = found.ok_or_else(|| resource_unknown(&self.name))?;
        let work = registration.duty.work().clone();
        let not_destroyed = |refusal| refused(WSN_BR, "ResourceNotDestroyedFault", refusal);
        if !registration.delete(&call.session).await.map_err(not_destroyed)? {
            return Err(resource_unknown(&self.name));
        }
        dismiss_publisher(&call.site.shared.post_office, call.broker(), &work);
        Ok(request.reply(operation, |_| {}))
    }
}

impl Service for RegistrationManager {
    fn describe(&self, _base: &str, url: &str) -> Description {
        description().with(Self::port(url))
    }

    fn serve<'a>(&'a self, call: &'a mut Call, request: &'a Arc<Request>) -> BoxFuture<'a, Result<Outcome, Fault>> {
        Box::pin(async move { self.destroy(call, request).await.map(Outcome::from) })
    }
}
