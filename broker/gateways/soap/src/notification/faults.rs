//! WS-BaseFaults, in whose form all of WS-Notification's faults come.

use std::fmt::Display;

use tidings_services::time::HOST_CLOCK;
use tidings_wire::Refusal;

use super::WSNT;
use crate::envelope::Fault;
use crate::xml::time::show_time;
use crate::xml::{Element, Namespace, Xml};

const WSRF_BF: Namespace = Namespace::new("wsrf-bf", "http://docs.oasis-open.org/wsrf/bf-2");
pub(crate) const WSRF_R: Namespace = Namespace::new("wsrf-r", "http://docs.oasis-open.org/wsrf/r-2");

const ACTION: &str = "http://docs.oasis-open.org/wsn/fault";

/// The sender's fault, with that element as its detail.
pub(crate) fn base_fault(namespace: Namespace, name: &'static str, reason: impl Display) -> Fault {
    detailed(Fault::sender(reason), namespace, name, |_| {})
}

/// The same for a refusal, which says whose fault it is. Its own detail follows.
pub(crate) fn refused(namespace: Namespace, name: &'static str, refusal: Refusal) -> Fault {
    detailed(refusal.into(), namespace, name, |_| {})
}

pub(crate) fn resource_unknown(name: &str) -> Fault {
    let reason = format_args!("there is no `{name:.200}`: it has expired or was ended, or it is somebody else's");
    base_fault(WSRF_R, "ResourceUnknownFault", reason)
}

/// One that ends with a `field` that has the name of the element at fault.
pub(super) fn naming(name: &'static str, field: &str, culprit: Element<'_>, reason: impl Display) -> Fault {
    detailed(Fault::sender(reason), WSNT, name, |xml| {
        xml.element(WSNT, field, |xml| {
            if !culprit.namespace().is_empty() {
                xml.attribute("xmlns:n", culprit.namespace());
                xml.text("n:");
            }
            xml.text(culprit.name());
        });
    })
}

/// `extend` writes what the fault's own type adds.
pub(super) fn detailed(fault: Fault, namespace: Namespace, name: &str, extend: impl FnOnce(&mut Xml)) -> Fault {
    let mut detail = Xml::of(namespace, name, |xml| {
        xml.declare(WSRF_BF);
        xml.leaf(WSRF_BF, "Timestamp", &show_time(HOST_CLOCK.estimate()));
        xml.leaf(WSRF_BF, "Description", fault.reason());
        extend(xml);
    });
    detail.insert(fault.detail());
    fault.with_detail(detail).with_action(ACTION)
}
