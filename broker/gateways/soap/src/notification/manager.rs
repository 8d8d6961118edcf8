//! `/soap/notification/subscriptions/NAME`, at which a subscription is renewed, paused, resumed and ended.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use tidings_wire::admin::SoapRole;

use super::faults::{refused, resource_unknown};
use super::operations::{PAUSE, RESUME};
use super::{Lease, RENEW, Terms, UNSUBSCRIBE, WSNT, broker_url, description, named};
use crate::envelope::{Fault, Outgoing};
use crate::request::Request;
use crate::resource::Resource;
use crate::service::{Call, Outcome, Service};
use crate::wsdl::{Description, Operation, Port};

const OPERATIONS: [&Operation; 4] = [&RENEW, &UNSUBSCRIBE, &PAUSE, &RESUME];

pub(super) struct SubscriptionManager {
    name: String,
}

impl SubscriptionManager {
    pub(super) fn at(name: &str) -> Self {
        Self { name: name.to_owned() }
    }

    pub(super) fn url(base: &str, name: &str) -> String {
        format!("{}/subscriptions/{name}", broker_url(base))
    }

    pub(super) fn port(url: &str) -> Port {
        Port::new("SubscriptionManager", url, OPERATIONS)
    }

    async fn manage(&self, call: &Call, request: &Request) -> Result<Outgoing, Fault> {
        let ((operation, payload), session) = (request.operation(OPERATIONS)?, &call.session);
        let found = Resource::<Terms>::find(session, SoapRole::Notification, &self.name).await?;
        let subscription = found.ok_or_else(|| resource_unknown(&self.name))?;
        let mut reply = request.reply(operation, |_| {});
        let was_there = match operation.name {
            "Renew" => {
                let lease = Lease::grant(named(payload, "TerminationTime"), &call.site.shared.settings)?;
                reply = lease.reply_to(request);
                let renewing = subscription.amend(session, |resource, terms| {
                    (resource.expires, terms.lease_ms) = (lease.end, lease.length_ms());
                });
                renewing.await?
            }
            "Unsubscribe" => {
                let deleted = subscription.delete(session).await;
                deleted.map_err(|refusal| refused(WSNT, "UnableToDestroySubscriptionFault", refusal))?
            }
            name => {
                let is_paused = name == PAUSE.name;
                let failed = if is_paused { "PauseFailedFault" } else { "ResumeFailedFault" };
                let changed = subscription.change(session, |resource| resource.paused = is_paused).await;
                changed.map_err(|refusal| refused(WSNT, failed, refusal))?
            }
        };
        if was_there { Ok(reply) } else { Err(resource_unknown(&self.name)) }
    }
}

impl Service for SubscriptionManager {
    fn describe(&self, _base: &str, url: &str) -> Description {
        description().with(Self::port(url))
    }

    fn serve<'a>(&'a self, call: &'a mut Call, request: &'a Arc<Request>) -> BoxFuture<'a, Result<Outcome, Fault>> {
        Box::pin(async move { self.manage(call, request).await.map(Outcome::from) })
    }
}
