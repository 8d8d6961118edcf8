//! The two versions of WS-Eventing: their names, URIs and operations.

use serde::{Deserialize, Serialize};

use crate::wsdl::Operation;
use crate::xml::Namespace;

macro_rules! uri {
    (V2004 $(, $part:expr)*) => { concat!("http://schemas.xmlsoap.org/ws/2004/08/eventing" $(, $part)*) };
    (V2011 $(, $part:expr)*) => { concat!("http://www.w3.org/2011/03/ws-evt" $(, $part)*) };
}

macro_rules! operation {
    ($version:ident, $name:literal) => {
        operation!($version, $name, Some(concat!($name, "Response")))
    };
    ($version:ident, $name:literal, $reply:expr) => {
        Operation::one_way(Version::$version.namespace(), $name, uri!($version, "/", $name))
            .answered($reply, uri!($version, "/", $name, "Response"))
    };
}

/// By version, and then by verb.
static OPERATIONS: [[Operation; 4]; 2] = [
    [
        operation!(V2011, "Subscribe"),
        operation!(V2011, "Renew"),
        operation!(V2011, "GetStatus"),
        operation!(V2011, "Unsubscribe"),
    ],
    [
        operation!(V2004, "Subscribe"),
        operation!(V2004, "Renew"),
        operation!(V2004, "GetStatus"),
        operation!(V2004, "Unsubscribe", None),
    ],
];

/// The action of a `Notify`, in which events are wrapped.
pub(super) const WRAPPED_ACTION: &str = uri!(V2011, "/WrappedSinkPortType/NotifyEvent");

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Verb {
    Subscribe,
    Renew,
    GetStatus,
    Unsubscribe,
}

impl Verb {
    pub(super) const ALL: [Self; 4] = [Self::Subscribe, Self::Renew, Self::GetStatus, Self::Unsubscribe];
    pub(super) const MANAGING: [Self; 3] = [Self::Renew, Self::GetStatus, Self::Unsubscribe];
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Version {
    #[serde(rename = "2011/03")]
    V2011,
    #[serde(rename = "2004/08")]
    V2004,
}

impl Version {
    /// The preferred one first.
    pub(super) const ALL: [Self; 2] = [Self::V2011, Self::V2004];

    pub(super) const fn namespace(self) -> Namespace {
        match self {
            Self::V2011 => Namespace::new("wse", uri!(V2011)),
            Self::V2004 => Namespace::new("wse", uri!(V2004)),
        }
    }

    /// One of the actions and statuses that begin with its namespace.
    pub(super) fn uri(self, name: &str) -> String {
        format!("{}/{name}", self.namespace().uri)
    }

    pub(super) fn operation(self, verb: Verb) -> &'static Operation {
        &OPERATIONS[self as usize][verb as usize]
    }

    /// The reverse of [`Version::operation`].
    pub(super) fn of(operation: &Operation) -> (Self, Verb) {
        let mut all = Self::ALL.into_iter().flat_map(|version| Verb::ALL.map(|verb| (version, verb)));
        all.find(|&(version, verb)| version.operation(verb).action == operation.action).expect("it is one of these")
    }

    /// Of the event source and of the subscription manager, in the WSDL.
    pub(super) fn port_names(self) -> (&'static str, &'static str) {
        match self {
            Self::V2011 => ("EventSource", "SubscriptionManager"),
            Self::V2004 => ("EventSource2004", "SubscriptionManager2004"),
        }
    }

    /// The formats of 2011/03 or the modes of 2004/08: events as they are, and wrapped.
    pub(super) fn deliveries(self) -> [&'static str; 2] {
        match self {
            Self::V2011 => [uri!(V2011, "/DeliveryFormats/Unwrap"), uri!(V2011, "/DeliveryFormats/Wrap")],
            Self::V2004 => [uri!(V2004, "/DeliveryModes/Push"), uri!(V2004, "/DeliveryModes/Wrap")],
        }
    }

    /// Its name for XPath 1.0, which is the dialect of a filter that names none.
    pub(super) fn xpath_dialect(self) -> &'static str {
        match self {
            Self::V2011 => uri!(V2011, "/Dialects/XPath10"),
            Self::V2004 => "http://www.w3.org/TR/1999/REC-xpath-19991116",
        }
    }
}
