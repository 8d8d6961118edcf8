//! The operations of WS-BaseNotification and WS-BrokeredNotification.

use crate::wsdl::Operation;
use crate::xml::Namespace;

pub(crate) const WSNT: Namespace = Namespace::new("wsnt", "http://docs.oasis-open.org/wsn/b-2");
pub(super) const WSN_BR: Namespace = Namespace::new("wsn-br", "http://docs.oasis-open.org/wsn/br-2");

/// One with a reply, whose actions are made of its WSDL's namespace, its port type and its name.
macro_rules! answered {
    ($namespace:expr, $port_type:literal, $name:literal) => {
        answered!($namespace, "http://docs.oasis-open.org/wsn/", $port_type, $name)
    };
    ($namespace:expr, $root:literal, $port_type:literal, $name:literal) => {
        Operation::one_way($namespace, $name, concat!($root, $port_type, "/", $name, "Request"))
            .answered(Some(concat!($name, "Response")), concat!($root, $port_type, "/", $name, "Response"))
    };
}
pub(crate) use answered;

pub(crate) const NOTIFY: Operation =
    Operation::one_way(WSNT, "Notify", "http://docs.oasis-open.org/wsn/bw-2/NotificationConsumer/Notify");
pub(super) const SUBSCRIBE: Operation = answered!(WSNT, "bw-2/NotificationProducer", "Subscribe");
pub(super) const GET_CURRENT_MESSAGE: Operation = answered!(WSNT, "bw-2/NotificationProducer", "GetCurrentMessage");

pub(crate) const RENEW: Operation = answered!(WSNT, "bw-2/SubscriptionManager", "Renew");
pub(crate) const UNSUBSCRIBE: Operation = answered!(WSNT, "bw-2/SubscriptionManager", "Unsubscribe");
pub(super) const PAUSE: Operation = answered!(WSNT, "bw-2/SubscriptionManager", "PauseSubscription");
pub(super) const RESUME: Operation = answered!(WSNT, "bw-2/SubscriptionManager", "ResumeSubscription");

pub(super) const REGISTER_PUBLISHER: Operation = answered!(WSN_BR, "brw-2/RegisterPublisher", "RegisterPublisher");
pub(super) const DESTROY_REGISTRATION: Operation =
    answered!(WSN_BR, "brw-2/PublisherRegistrationManager", "DestroyRegistration");
