//! Making a subscription, and wording what it is sent.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tidings_wire::Limits;
use tidings_wire::admin::{SoapResource, SoapRole};

use super::faults::{base_fault, naming, refused};
use super::manager::SubscriptionManager;
use super::operations::SUBSCRIBE;
use super::{Heading, Interest, Lease, NOTIFY, WSNT, broker_url, named, payload, write_messages};
use crate::addressing::{Reference, Route, Wsa};
use crate::envelope::{Fault, Outgoing, Soap};
use crate::outlet::{Event, Format, Grouping};
use crate::pull::name_for_feeder;
use crate::request::Request;
use crate::resource;
use crate::service::Call;
use crate::wishes::Wishes;
use crate::xml::{Element, Namespace, Xml};

const FAILED: &str = "SubscribeCreationFailedFault";

/// What a subscription keeps besides its resource.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Terms {
    pub(crate) soap: Soap,
    pub(crate) consumer: Reference,
    /// Each message is the whole Body, without a Notify.
    pub(crate) is_raw: bool,
    pub(crate) grouping: Grouping,
    pub(crate) heading: Heading,
    /// How long it was last granted for, unless that was for ever.
    #[serde(default)]
    pub(crate) lease_ms: Option<u64>,
}

impl Format for Terms {
    fn grouping(&self) -> Grouping {
        self.grouping
    }

    fn compose(&self, events: &[Event<'_>]) -> Outgoing {
        let message = match events {
            [event] if self.is_raw => {
                let mut message = Outgoing::new(self.soap, event.action(), Xml::default());
                message.body.insert(&event.xml);
                event.describe(&mut message.headers);
                message
            }
            _ => {
                let notify = Xml::of(WSNT, NOTIFY.name, |xml| {
                    xml.reserve_for(events.iter().map(|event| &event.xml));
                    xml.declare(Wsa::V2005.namespace());
                    xml.declare(Namespace::TIDINGS);
                    write_messages(events.iter().map(|event| (&self.heading, event)), None, xml);
                    events.iter().for_each(|event| event.describe(xml));
                });
                Outgoing::new(self.soap, NOTIFY.action, notify)
            }
        };
        message.routed(Some(Route::to(self.consumer.clone())))
    }
}

pub(super) async fn subscribe(call: &Call, request: &Arc<Request>) -> Result<Outgoing, Fault> {
    let (asked, limits) = (request.clone(), call.broker().limits().clone());
    // Even a short filter can take long to compile.
    let read = move || Order::read(payload(&asked), &limits);
    let Order { consumer, interest, wishes, is_raw } = tokio::task::spawn_blocking(read).await??;
    let lease = Lease::grant(named(payload(request), "InitialTerminationTime"), &call.site.shared.settings)?;
    if consumer.address.trim_end_matches('/') == broker_url(&call.base) {
        return Err(base_fault(WSNT, FAILED, "the consumer is this broker, which would publish each message for ever"));
    }

    let mut resource = SoapResource::default();
    let name = match name_for_feeder(call, &consumer.address).await.map_err(|it| refused(WSNT, FAILED, it))? {
        Some(name) => name,
        None => {
            call.permit_sink(&consumer.address).await.map_err(|it| refused(WSNT, FAILED, it))?;
            (resource.url, resource.reliability) = (Some(consumer.address.clone()), wishes.reliability);
            resource::new_name(SoapRole::Notification, call)
        }
    };
    (resource.role, resource.expires) = (SoapRole::Notification, lease.end);
    (resource.pattern, resource.filters) = (Some(interest.pattern), interest.filters);

    let url = SubscriptionManager::url(&call.base, &name);
    let heading =
        Heading { subscription: Some(url.clone()), producer: Some(broker_url(&call.base)), naming: interest.naming };
    let lease_ms = lease.length_ms();
    let terms = Terms { soap: request.envelope.soap(), consumer, is_raw, grouping: wishes.grouping, heading, lease_ms };
    resource::create(&call.session, &name, resource, &terms).await.map_err(|it| refused(WSNT, FAILED, it))?;
    Ok(request.reply(&SUBSCRIBE, |xml| {
        Reference::new(Wsa::V2005, url).write(WSNT, "SubscriptionReference", xml);
        lease.write(xml);
    }))
}

/// What a Subscribe asks for, but for its time.
struct Order {
    consumer: Reference,
    interest: Interest,
    wishes: Wishes,
    is_raw: bool,
}

impl Order {
    fn read(subscribe: Element<'_>, limits: &Limits) -> Result<Self, Fault> {
        let consumer = subscribe.child(WSNT, "ConsumerReference").map_or(Err("is missing".into()), Reference::read);
        let consumer = consumer.and_then(|it| match it.is_anonymous() || it.is_none() {
            true => Err("has no address that can be posted to; to fetch messages, create a pull point".into()),
            false => Ok(it),
        });
        let consumer = consumer.map_err(|cause| base_fault(WSNT, FAILED, format_args!("ConsumerReference {cause}")))?;
        let interest = Interest::read(named(subscribe, "Filter"), limits)?;

        let mut policies = subscribe.child(WSNT, "SubscriptionPolicy").into_iter().flat_map(Element::children);
        if let Some(unknown) = policies.find(|&policy| !is_known(policy)) {
            let reason = format_args!("the policy {unknown} is not known here; leave it out");
            return Err(naming("UnrecognizedPolicyRequestFault", "UnrecognizedPolicy", unknown, reason));
        }
        let unsupported = "UnsupportedPolicyRequestFault";
        let wishes = Wishes::read(subscribe).map_err(|cause| base_fault(WSNT, unsupported, cause))?;
        match subscribe.descendants().find(|it| it.is(WSNT, "UseRaw")) {
            Some(raw) if wishes.grouping.size > 1 => Err(naming(
                unsupported,
                "UnsupportedPolicy",
                raw,
                "raw messages cannot be grouped; ask for one or the other",
            )),
            raw => Ok(Self { consumer, interest, wishes, is_raw: raw.is_some() }),
        }
    }
}

/// An assertion may come within WS-Policy's wrappers.
fn is_known(policy: Element<'_>) -> bool {
    let is_wrapper = ["Policy", "ExactlyOne", "All"].contains(&policy.name());
    policy.is(WSNT, "UseRaw") || Wishes::include(policy) || (is_wrapper && policy.children().all(is_known))
}
