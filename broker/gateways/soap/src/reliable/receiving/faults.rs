//! The faults of WS-ReliableMessaging.

use std::fmt::Display;

use super::sequence::Sequence;
use crate::addressing::Wsa;
use crate::envelope::{Fault, Soap};
use crate::reliable::vocabulary::{Acknowledgement, Rm};
use crate::xml::Xml;

#[derive(Clone, Copy)]
pub(super) struct Faults {
    pub(super) rm: Rm,
    pub(super) soap: Soap,
    pub(super) wsa: Wsa,
}

impl Faults {
    pub(super) fn create_refused(self, reason: impl Display) -> Fault {
        self.general(reason).with_subcode(self.rm.namespace(), "CreateSequenceRefused")
    }

    pub(super) fn unknown(self, id: &str) -> Fault {
        let reason = "the sequence is not known: it has ended, or is another identity's; create a new one";
        self.about("UnknownSequence", reason, self.naming(id))
    }

    pub(super) fn terminated(self, id: &str) -> Fault {
        self.about("SequenceTerminated", "the sequence has expired; create a new one", self.naming(id))
    }

    /// 1.0 has no closing, and a sequence is in that state only while it is being terminated.
    pub(super) fn closed(self, id: &str) -> Fault {
        let code = if self.rm == Rm::V11 { "SequenceClosed" } else { "SequenceTerminated" };
        self.about(code, "the sequence takes no more messages; create a new one", self.naming(id))
    }

    pub(super) fn beyond_last(self, id: &str) -> Fault {
        let reason = "the message's number is above that of the sequence's last message; create a new sequence";
        self.about("LastMessageNumberExceeded", reason, self.naming(id))
    }

    pub(super) fn rollover(self, id: &str) -> Fault {
        let mut detail = self.naming(id);
        if self.rm == Rm::V11 {
            detail.leaf(self.rm.namespace(), "MaxMessageNumber", &Sequence::HIGHEST.to_string());
        }
        self.about("MessageNumberRollover", "the sequence has run out of numbers; create a new one", detail)
    }

    pub(super) fn invalid_acknowledgement(self, acknowledgement: &Acknowledgement) -> Fault {
        let mut detail = Xml::default();
        acknowledgement.write(&mut detail);
        self.about("InvalidAcknowledgement", "the acknowledgement covers replies that have not been sent", detail)
    }

    /// For what has no code of its own.
    pub(super) fn general(self, reason: impl Display) -> Fault {
        let action = if self.rm == Rm::V11 { self.rm.action("fault") } else { self.wsa.fault_action() };
        Fault::sender(reason).with_action(action)
    }

    fn naming(self, id: &str) -> Xml {
        Xml::of(self.rm.namespace(), "Identifier", |xml| xml.text(id))
    }

    /// SOAP 1.1 allows no detail about a header, so there the code and the detail go into a header too.
    fn about(self, code: &'static str, reason: &str, detail: Xml) -> Fault {
        let (wsrm, fault) = (self.rm.namespace(), self.general(reason));
        if self.soap == Soap::V12 {
            return fault.with_subcode(wsrm, code).with_detail(detail);
        }
        fault.with_headers(Xml::of(wsrm, "SequenceFault", |xml| {
            xml.name_leaf(wsrm, "FaultCode", (wsrm, code));
            match self.rm {
                Rm::V10 => xml.insert(&detail),
                Rm::V11 => xml.element(wsrm, "Detail", |xml| xml.insert(&detail)),
            }
        }))
    }
}
