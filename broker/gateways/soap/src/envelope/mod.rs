//! SOAP 1.1 and 1.2: envelopes both ways, their faults, and their attachments.

mod fault;
mod incoming;
mod outgoing;
mod package;

use serde::{Deserialize, Serialize};

pub(crate) use self::fault::{Blame, Complaint, Fault};
pub(crate) use self::incoming::Envelope;
pub(crate) use self::outgoing::{Outgoing, Written};
pub(crate) use self::package::{Label, Part};
use crate::xml::{Namespace, Xml};

/// A version of SOAP.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Soap {
    #[serde(rename = "1.1")]
    V11,
    #[serde(rename = "1.2")]
    V12,
}

impl Soap {
    /// The preferred one first.
    pub(crate) const ALL: [Self; 2] = [Self::V12, Self::V11];

    pub(crate) const fn namespace(self) -> Namespace {
        match self {
            Self::V11 => Namespace::new("s", "http://schemas.xmlsoap.org/soap/envelope/"),
            Self::V12 => Namespace::new("s", "http://www.w3.org/2003/05/soap-envelope"),
        }
    }

    pub(crate) fn of(namespace: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|it| it.namespace().uri == namespace)
    }

    fn media_type(self) -> &'static str {
        match self {
            Self::V11 => "text/xml",
            Self::V12 => "application/soap+xml",
        }
    }

    /// Marks the header just begun as one that its receiver must not ignore.
    pub(crate) fn insist(self, header: &mut Xml) {
        header.attribute_in(self.namespace(), "mustUnderstand", if self == Self::V11 { "1" } else { "true" });
    }
}
