//! Pull points, as WS-Notification has them and as ONVIF does. `docs/pull-points.md` is the manual.
//!
//! A `point` holds no messages. They wait in its own durable and in those of the subscriptions that feed it, and each
//! `fetch` consumes a `batch` from these `source`s on whichever broker is asked, and extends their `lease`s. `upkeep`
//! ends the subscriptions of a point that is gone. ONVIF's clients first ask for the broker's `properties`.

mod batch;
mod create;
mod fetch;
mod lease;
mod point;
mod properties;
mod service;
mod source;
mod state;
mod upkeep;

pub(crate) use self::create::create;
pub(crate) use self::point::name_for_feeder;
pub(crate) use self::properties::{get_capabilities, get_properties};
pub(crate) use self::service::PullPoint;
pub(crate) use self::upkeep::{attend, dismiss_feeders};
use crate::notification::{NOTIFY, RENEW, UNSUBSCRIBE, WSNT, answered};
use crate::wsdl::Operation;
use crate::xml::Namespace;

const TEV: Namespace = Namespace::new("tev", "http://www.onvif.org/ver10/events/wsdl");

/// It imports those of WS-Notification.
pub(crate) const ONVIF_SCHEMA: &str = include_str!("onvif.xsd");

pub(crate) const CREATE_PULL_POINT: Operation = answered!(WSNT, "bw-2/CreatePullPoint", "CreatePullPoint");
const GET_MESSAGES: Operation = answered!(WSNT, "bw-2/PullPoint", "GetMessages");
const DESTROY_PULL_POINT: Operation = answered!(WSNT, "bw-2/PullPoint", "DestroyPullPoint");

pub(crate) const CREATE_PULL_POINT_SUBSCRIPTION: Operation =
    answered!(TEV, "http://www.onvif.org/ver10/events/wsdl/", "EventPortType", "CreatePullPointSubscription");
pub(crate) const GET_EVENT_PROPERTIES: Operation =
    answered!(TEV, "http://www.onvif.org/ver10/events/wsdl/", "EventPortType", "GetEventProperties");
pub(crate) const GET_SERVICE_CAPABILITIES: Operation =
    answered!(TEV, "http://www.onvif.org/ver10/events/wsdl/", "EventPortType", "GetServiceCapabilities");
const PULL_MESSAGES: Operation =
    answered!(TEV, "http://www.onvif.org/ver10/events/wsdl/", "PullPointSubscription", "PullMessages");
const SET_SYNCHRONIZATION_POINT: Operation =
    answered!(TEV, "http://www.onvif.org/ver10/events/wsdl/", "PullPointSubscription", "SetSynchronizationPoint");

/// What is served at a pull point's address.
const OPERATIONS: [&Operation; 7] =
    [&GET_MESSAGES, &DESTROY_PULL_POINT, &NOTIFY, &PULL_MESSAGES, &SET_SYNCHRONIZATION_POINT, &RENEW, &UNSUBSCRIBE];
