//! Faults: those that are sent, and what counts of those that are received.

use std::fmt::Display;

use http::StatusCode;
use tidings_wire::{Code, PathError, Refusal};
use tokio::task::JoinError;

use super::{Envelope, Outgoing, Soap};
use crate::addressing::Wsa;
use crate::xml::{Element, Namespace, Xml};

/// SOAP's own codes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Blame {
    /// The message will fail again as it is.
    Sender,
    /// The same message may succeed later.
    Receiver,
    MustUnderstand,
    VersionMismatch,
}

impl Blame {
    fn name(self, soap: Soap) -> &'static str {
        match (self, soap) {
            (Self::Sender, Soap::V11) => "Client",
            (Self::Sender, Soap::V12) => "Sender",
            (Self::Receiver, Soap::V11) => "Server",
            (Self::Receiver, Soap::V12) => "Receiver",
            (Self::MustUnderstand, _) => "MustUnderstand",
            (Self::VersionMismatch, _) => "VersionMismatch",
        }
    }
}

/// Why a request has failed.
#[derive(Clone, Debug)]
pub(crate) struct Fault(Box<Contents>);

#[derive(Clone, Debug)]
struct Contents {
    blame: Blame,
    /// Each more particular than the one before.
    subcodes: Vec<(Namespace, &'static str)>,
    reason: String,
    detail: Xml,
    headers: Xml,
    action: Option<String>,
    /// Somebody else's, which is passed on as it is.
    relayed: Option<Outgoing>,
    is_refusal: bool,
}

impl Fault {
    pub(crate) fn new(blame: Blame, reason: impl Display) -> Self {
        let (subcodes, detail, headers, action, relayed, is_refusal) = Default::default();
        let reason = reason.to_string();
        Self(Box::new(Contents { blame, subcodes, reason, detail, headers, action, relayed, is_refusal }))
    }

    /// For a `message` that holds somebody else's fault.
    pub(crate) fn relayed(message: Outgoing, complaint: &Complaint) -> Self {
        let blame = if complaint.blames_sender() { Blame::Sender } else { Blame::Receiver };
        let mut fault = Self::new(blame, &complaint.reason);
        fault.0.relayed = Some(message);
        fault
    }

    pub(crate) fn sender(reason: impl Display) -> Self {
        Self::new(Blame::Sender, reason)
    }

    /// For a fault whose code its specification fixes, whatever the cause.
    pub(crate) fn with_blame(mut self, blame: Blame) -> Self {
        self.0.blame = blame;
        self
    }

    pub(crate) fn with_subcode(mut self, namespace: Namespace, name: &'static str) -> Self {
        self.0.subcodes.push((namespace, name));
        self
    }

    pub(crate) fn with_detail(mut self, detail: Xml) -> Self {
        self.0.detail = detail;
        self
    }

    pub(crate) fn with_headers(mut self, headers: Xml) -> Self {
        self.0.headers.insert(headers);
        self
    }

    /// For a specification whose faults have an action of their own.
    pub(crate) fn with_action(mut self, action: impl Into<String>) -> Self {
        self.0.action = Some(action.into());
        self
    }

    /// Makes it say that the broker has not taken a message that may be sound, which a 202 would hide.
    pub(crate) fn into_refusal(mut self) -> Self {
        self.0.is_refusal = true;
        self
    }

    pub(crate) fn is_refusal(&self) -> bool {
        self.0.is_refusal
    }

    pub(crate) fn blame(&self) -> Blame {
        self.0.blame
    }

    pub(crate) fn reason(&self) -> &str {
        &self.0.reason
    }

    pub(crate) fn detail(&self) -> &Xml {
        &self.0.detail
    }

    pub(crate) fn status(&self, soap: Soap) -> StatusCode {
        match (soap, self.0.blame) {
            (Soap::V12, Blame::Sender) => StatusCode::BAD_REQUEST,
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        }
    }

    pub(crate) fn into_message(self, soap: Soap, wsa: Option<Wsa>) -> Outgoing {
        let fault = *self.0;
        if let Some(mut message) = fault.relayed {
            message.headers.insert(fault.headers);
            return message;
        }
        let body = Xml::of(soap.namespace(), "Fault", |xml| match soap {
            Soap::V11 => fault.write_11(xml),
            Soap::V12 => fault.write_12(xml),
        });
        let action = fault.action.or_else(|| wsa.map(Wsa::soap_fault_action)).unwrap_or_default();
        Outgoing { headers: fault.headers, ..Outgoing::new(soap, action, body) }
    }
}

impl Contents {
    /// SOAP 1.1 has one code, for which the WS-* specifications take the subcode.
    fn write_11(&self, xml: &mut Xml) {
        let code = self.subcodes.first().copied().unwrap_or((Soap::V11.namespace(), self.blame.name(Soap::V11)));
        xml.name_leaf(Namespace::NONE, "faultcode", code);
        xml.leaf(Namespace::NONE, "faultstring", &self.reason);
        if !self.detail.is_empty() {
            xml.element(Namespace::NONE, "detail", |xml| xml.insert(&self.detail));
        }
    }

    fn write_12(&self, xml: &mut Xml) {
        fn write_code(name: &str, code: (Namespace, &str), subcodes: &[(Namespace, &str)], xml: &mut Xml) {
            xml.element(Soap::V12.namespace(), name, |xml| {
                xml.name_leaf(Soap::V12.namespace(), "Value", code);
                if let Some((&next, rest)) = subcodes.split_first() {
                    write_code("Subcode", next, rest, xml);
                }
            });
        }
        let soap = Soap::V12.namespace();
        write_code("Code", (soap, self.blame.name(Soap::V12)), &self.subcodes, xml);
        xml.element(soap, "Reason", |xml| {
            xml.element(soap, "Text", |xml| {
                xml.attribute("xml:lang", "en");
                xml.text(&self.reason);
            });
        });
        if !self.detail.is_empty() {
            xml.element(soap, "Detail", |xml| xml.insert(&self.detail));
        }
    }
}

/// For what no specification has a fault of its own. The detail has the code that every protocol of Tidings gives.
impl From<Refusal> for Fault {
    fn from(refusal: Refusal) -> Self {
        use Code::*;
        let is_passing = matches!(refusal.code, Full | Storage | NotLeader | NoMajority | Unavailable | StaleKey)
            || matches!(refusal.code, Kicked | Displaced | Other)
            || refusal.is_passing_limit();
        let code = serde_json::to_value(refusal.code).unwrap_or_default();
        let detail =
            Xml::of(Namespace::TIDINGS, "Refusal", |xml| xml.attribute("code", code.as_str().unwrap_or_default()));
        Self::new(if is_passing { Blame::Receiver } else { Blame::Sender }, refusal.message)
            .with_detail(detail)
            .into_refusal()
    }
}

impl From<PathError> for Fault {
    fn from(error: PathError) -> Self {
        Refusal::from(error).into()
    }
}

/// Work on another thread fails only when the broker is stopping.
impl From<JoinError> for Fault {
    fn from(cause: JoinError) -> Self {
        Refusal::new(Code::Unavailable, cause).into()
    }
}

/// What counts of a fault that somebody else has sent.
pub(crate) struct Complaint {
    /// The local parts of its code and its subcodes.
    pub(crate) codes: Vec<String>,
    pub(crate) reason: String,
}

impl Complaint {
    const LONGEST_REASON: usize = 300;

    /// `None` unless the message is a fault.
    pub(crate) fn of(envelope: &Envelope) -> Option<Self> {
        let soap = envelope.soap().namespace();
        let fault = envelope.payload().filter(|it| it.is(soap, "Fault"))?;
        let is_code = |it: &Element<'_>| it.is(soap, "Value") || it.is(Namespace::NONE, "faultcode");
        let local = |code: Element<'_>| code.text().rsplit(':').next().unwrap_or_default().to_owned();
        let reason = fault.descendants().find(|it| it.is(soap, "Text") || it.is(Namespace::NONE, "faultstring"));
        Some(Self {
            codes: fault.descendants().filter(is_code).take(8).map(local).collect(),
            reason: reason.map(Element::text).unwrap_or_default().chars().take(Self::LONGEST_REASON).collect(),
        })
    }

    /// Whether it says that the message will never be taken as it is.
    pub(crate) fn blames_sender(&self) -> bool {
        let code = self.codes.first().and_then(|code| code.split('.').next());
        matches!(code, Some("Client" | "Sender"))
    }
}
