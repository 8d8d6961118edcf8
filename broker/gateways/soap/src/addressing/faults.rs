//! The faults of WS-Addressing, whose two versions name them differently.

use std::fmt::Display;

use super::Wsa;
use crate::envelope::{Fault, Soap};
use crate::xml::Xml;

/// Makes them for a message in these versions.
#[derive(Clone, Copy)]
pub(crate) struct Faults(pub(crate) Soap, pub(crate) Wsa);

impl Faults {
    /// `particular` is the subcode with which 2005/08 says more.
    pub(crate) fn invalid_header(self, header: &str, particular: &'static str, reason: impl Display) -> Fault {
        match self.1 {
            Wsa::V2004 => self.about_header("InvalidMessageInformationHeader", header, reason),
            wsa => {
                self.about_header("InvalidAddressingHeader", header, reason).with_subcode(wsa.namespace(), particular)
            }
        }
    }

    pub(crate) fn missing_header(self, header: &str, why: &str) -> Fault {
        let name =
            if self.1 == Wsa::V2004 { "MessageInformationHeaderRequired" } else { "MessageAddressingHeaderRequired" };
        self.about_header(name, header, format_args!("the header wsa:{header} is missing; {why}"))
    }

    pub(crate) fn unsupported_action(self, action: &str, reason: impl Display) -> Fault {
        let (wsa, mut detail) = (self.1.namespace(), Xml::default());
        match self.1 {
            Wsa::V2004 => detail.leaf(wsa, "Action", action),
            Wsa::V2005 => detail.element(wsa, "ProblemAction", |xml| xml.leaf(wsa, "Action", action)),
        }
        self.fault("ActionNotSupported", reason, detail)
    }

    pub(crate) fn unreachable(self, reason: impl Display) -> Fault {
        self.fault("DestinationUnreachable", reason, Xml::default())
    }

    fn about_header(self, name: &'static str, header: &str, reason: impl Display) -> Fault {
        let (wsa, mut detail) = (self.1.namespace(), Xml::default());
        detail.name_leaf(wsa, "ProblemHeaderQName", (wsa, header));
        self.fault(name, reason, detail)
    }

    fn fault(self, name: &'static str, reason: impl Display, detail: Xml) -> Fault {
        let Self(soap, wsa) = self;
        let fault = Fault::sender(reason).with_subcode(wsa.namespace(), name).with_action(wsa.fault_action());
        // SOAP 1.1 keeps `detail` for faults of the Body.
        match (soap, wsa) {
            (Soap::V12, _) => fault.with_detail(detail),
            (Soap::V11, Wsa::V2005) if !detail.is_empty() => {
                fault.with_headers(Xml::of(wsa.namespace(), "FaultDetail", |xml| xml.insert(detail)))
            }
            (Soap::V11, _) => fault,
        }
    }
}
