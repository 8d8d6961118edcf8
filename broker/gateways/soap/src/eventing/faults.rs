//! What can be wrong with a request, and the fault that each version has for it.

use tidings_wire::{Code, Refusal};

use super::filter::ACTION_DIALECTS;
use super::version::{Verb, Version};
use crate::envelope::{Blame, Fault};
use crate::request::Request;
use crate::xml::{Element, Xml};

/// Of the part of a request that a fault quotes.
const LONGEST_QUOTE: usize = 32 << 10;

/// Each has its cause and remedy.
#[derive(Debug)]
pub(super) enum Problem {
    /// The request does not have the form that it should.
    Malformed(String),
    /// It does not say where events are to go.
    NoSink(String),
    /// The reference in the element with this name cannot be read.
    BadReference(&'static str, String),
    /// Nothing may be sent to the reference in the element with this name.
    Unusable(&'static str, String),
    /// The mode or format of delivery is not on offer.
    Delivery(String),
    Expiry(String),
    Dialect(String),
    /// The filter is faulty in its own dialect.
    BadFilter(String),
    /// The filter is sound, and asks for what the broker cannot tell.
    UnanswerableFilter(String),
    EmptyFilter(String),
    UnknownSubscription(String),
    /// The core has said no.
    Refused(Refusal),
}

impl From<Refusal> for Problem {
    fn from(refusal: Refusal) -> Self {
        if refusal.code == Code::BadFilter { Self::BadFilter(refusal.message) } else { Self::Refused(refusal) }
    }
}

impl Problem {
    /// `payload` is the request's element.
    pub(super) fn into_fault(self, version: Version, verb: Verb, request: &Request, payload: Element<'_>) -> Fault {
        match version {
            Version::V2011 => self.into_2011(payload).with_action(version.uri("fault")),
            Version::V2004 => {
                let fault = self.into_2004(verb, request, payload);
                request.wsa().into_iter().fold(fault, |fault, wsa| fault.with_action(wsa.fault_action()))
            }
        }
    }

    fn into_2011(self, payload: Element<'_>) -> Fault {
        let (version, wse) = (Version::V2011, Version::V2011.namespace());
        let fault = |name, reason| Fault::sender(reason).with_subcode(wse, name);
        let quoted = |name| quote(payload.descendants().find(|it| it.is(wse, name)));
        match self {
            Self::Malformed(reason) => Fault::sender(reason),
            Self::NoSink(reason) => fault("NoDeliveryMechanismEstablished", reason),
            Self::BadReference(name, reason) | Self::Unusable(name, reason) => {
                fault("UnusableEPR", reason).with_detail(quoted(name))
            }
            Self::Delivery(reason) => fault("DeliveryFormatRequestedUnavailable", reason).with_detail(list(
                version,
                "SupportedDeliveryFormat",
                version.deliveries(),
            )),
            Self::Expiry(reason) => fault("UnsupportedExpirationValue", reason),
            Self::Dialect(reason) => fault("FilteringRequestedUnavailable", reason).with_detail(dialects(version)),
            Self::BadFilter(reason) | Self::UnanswerableFilter(reason) => fault("CannotProcessFilter", reason),
            Self::EmptyFilter(reason) => fault("EmptyFilter", reason).with_detail(quoted("Filter")),
            Self::UnknownSubscription(reason) => fault("UnknownSubscription", reason),
            Self::Refused(refusal) => refusal.into(),
        }
    }

    fn into_2004(self, verb: Verb, request: &Request, payload: Element<'_>) -> Fault {
        let (version, wse) = (Version::V2004, Version::V2004.namespace());
        let fault = |name, reason| Fault::sender(reason).with_subcode(wse, name);
        let unable = |fault: Fault| match verb {
            Verb::Subscribe => fault.with_blame(Blame::Receiver).with_subcode(wse, "EventSourceUnableToProcess"),
            Verb::Renew => fault.with_blame(Blame::Receiver).with_subcode(wse, "UnableToRenew"),
            Verb::GetStatus | Verb::Unsubscribe => fault,
        };
        match self {
            Self::Malformed(reason)
            | Self::NoSink(reason)
            | Self::BadReference(_, reason)
            | Self::BadFilter(reason)
            | Self::EmptyFilter(reason) => fault("InvalidMessage", reason).with_detail(quote(Some(payload))),
            Self::Delivery(reason) => fault("DeliveryModeRequestedUnavailable", reason).with_detail(list(
                version,
                "SupportedDeliveryMode",
                version.deliveries(),
            )),
            Self::Expiry(reason) => fault("InvalidExpirationTime", reason),
            Self::Dialect(reason) | Self::UnanswerableFilter(reason) => {
                fault("FilteringRequestedUnavailable", reason).with_detail(dialects(version))
            }
            // This version leaves that to WS-Addressing.
            Self::UnknownSubscription(reason) if verb != Verb::Renew => request.addressing_faults().unreachable(reason),
            Self::UnknownSubscription(reason) | Self::Unusable(_, reason) => unable(Fault::sender(reason)),
            Self::Refused(refusal) => unable(refusal.into()),
        }
    }
}

fn dialects(version: Version) -> Xml {
    list(version, "SupportedDialect", [version.xpath_dialect()].into_iter().chain(ACTION_DIALECTS))
}

fn list(version: Version, name: &str, uris: impl IntoIterator<Item = &'static str>) -> Xml {
    let mut xml = Xml::default();
    uris.into_iter().for_each(|uri| xml.leaf(version.namespace(), name, uri));
    xml
}

fn quote(element: Option<Element<'_>>) -> Xml {
    let mut xml = Xml::default();
    element.into_iter().filter(|it| it.source().len() <= LONGEST_QUOTE).for_each(|it| xml.insert(it.to_xml()));
    xml
}
