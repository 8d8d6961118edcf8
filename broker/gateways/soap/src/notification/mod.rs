//! WS-Notification 1.3 at `/soap/notification`. `docs/ws-notification.md` is the manual.
//!
//! The broker's endpoint publishes each `message` of a Notify at the path of its topic (`topics`), makes a
//! `subscription` of a subscriber's `interest`, finds a topic's `current` message, and takes a publisher's
//! `registration`, which may be on `demand`. Subscriptions and registrations each have a `lease`, and a manager at a URL
//! that ends with their name.

mod current;
mod demand;
mod faults;
mod interest;
mod lease;
mod manager;
mod message;
mod operations;
mod registration;
mod subscription;
mod topics;

use std::sync::Arc;

use futures_util::future::BoxFuture;
use tidings_wire::Limits;

pub(crate) use self::faults::{WSRF_R, base_fault, refused, resource_unknown};
pub(crate) use self::interest::{CONTENT_DIALECTS, Interest};
pub(crate) use self::lease::Lease;
use self::manager::SubscriptionManager;
pub(crate) use self::message::{Heading, read_notify, write_messages};
use self::operations::{GET_CURRENT_MESSAGE, REGISTER_PUBLISHER, SUBSCRIBE};
pub(crate) use self::operations::{NOTIFY, RENEW, UNSUBSCRIBE, WSNT, answered};
use self::registration::RegistrationManager;
pub(crate) use self::registration::{attend_to_publisher, dismiss_publisher};
pub(crate) use self::subscription::Terms;
pub(crate) use self::topics::write_topic_set;
use crate::SoapSettings;
use crate::addressing::Wsa;
use crate::envelope::Fault;
use crate::pull::{
    self, CREATE_PULL_POINT, CREATE_PULL_POINT_SUBSCRIPTION, GET_EVENT_PROPERTIES, GET_SERVICE_CAPABILITIES, PullPoint,
};
use crate::request::Request;
use crate::service::{Call, Outcome, Service};
use crate::wsdl::{Description, Operation, Port};
use crate::xml::{Element, Namespace};

/// Each after those that it imports.
const SCHEMAS: &[&str] = &[
    Wsa::V2005.schema(),
    include_str!("../wsdl/tidings.xsd"),
    include_str!("base.xsd"),
    include_str!("topics.xsd"),
    include_str!("brokered.xsd"),
    pull::ONVIF_SCHEMA,
];

const OPERATIONS: [&Operation; 8] = [
    &NOTIFY,
    &SUBSCRIBE,
    &GET_CURRENT_MESSAGE,
    &REGISTER_PUBLISHER,
    &CREATE_PULL_POINT,
    &CREATE_PULL_POINT_SUBSCRIPTION,
    &GET_EVENT_PROPERTIES,
    &GET_SERVICE_CAPABILITIES,
];

/// The service at what follows `/soap/notification/` in a URL.
pub(crate) fn at(rest: &str) -> Option<Box<dyn Service>> {
    Some(match rest.split_once('/').unwrap_or((rest, "")) {
        ("", "") => Box::new(NotificationBroker),
        ("subscriptions", name) => Box::new(SubscriptionManager::at(name)),
        ("registrations", name) => Box::new(RegistrationManager::at(name)),
        ("pullpoints", name) => Box::new(PullPoint::at(name)),
        _ => return None,
    })
}

/// `base` is the URL of `/soap`.
pub(crate) fn broker_url(base: &str) -> String {
    format!("{base}/notification")
}

/// For the WSDL of any of these endpoints, which has yet to be given its ports.
pub(crate) fn description() -> Description {
    Description::new("Notification", Namespace::TIDINGS.uri, SCHEMAS)
}

/// The element of a request whose operation is known.
pub(crate) fn payload(request: &Request) -> Element<'_> {
    request.envelope.payload().expect("its operation was told by its element")
}

/// In any namespace: clients mix up ONVIF's and WS-Notification's, and a filter must not be overlooked for that.
pub(crate) fn named<'a>(parent: Element<'a>, name: &str) -> Option<Element<'a>> {
    parent.children().find(|child| child.name() == name)
}

/// Gives the readers any request.
pub(crate) fn fuzz(request: &Request, limits: &Limits) {
    let Some(payload) = request.envelope.payload() else { return };
    let _ = (read_notify(request, payload, None), registration::read(payload));
    let _ = Interest::read(named(payload, "Filter"), limits);
    let _ = Lease::grant(named(payload, "InitialTerminationTime"), &SoapSettings::default());
}

struct NotificationBroker;

impl Service for NotificationBroker {
    fn describe(&self, base: &str, _url: &str) -> Description {
        let url = broker_url(base);
        description()
            .with(Port::new("NotificationBroker", &url, OPERATIONS))
            .with(SubscriptionManager::port(&SubscriptionManager::url(base, "NAME")))
            .with(RegistrationManager::port(&RegistrationManager::url(base, "NAME")))
            .with(PullPoint::port(&PullPoint::url(base, "NAME")))
    }

    fn only_publishes(&self, request: &Request) -> bool {
        request.envelope.payload().is_some_and(|payload| payload.name() == "Notify")
    }

    fn serve<'a>(&'a self, call: &'a mut Call, request: &'a Arc<Request>) -> BoxFuture<'a, Result<Outcome, Fault>> {
        Box::pin(async move {
            Ok(match request.operation(OPERATIONS)?.0.name {
                "Notify" => request.work(|request| read_notify(request, payload(request), None)).await?.into(),
                "Subscribe" => Box::pin(subscription::subscribe(call, request)).await?.into(),
                "GetCurrentMessage" => Box::pin(current::get(call, request)).await?.into(),
                "RegisterPublisher" => Box::pin(registration::register(call, request)).await?.into(),
                "GetEventProperties" => Box::pin(pull::get_properties(call, request)).await?.into(),
                "GetServiceCapabilities" => pull::get_capabilities(request).into(),
                _ => Box::pin(pull::create(call, request)).await?.into(),
            })
        })
    }
}
