//! What a receiver has answered, and what that means for the message.

use http::{Response, StatusCode};
use tidings_push::Reply;
use tidings_wire::Limits;

use crate::envelope::{Complaint, Envelope, Fault, Soap};
use crate::xml::Namespace;

/// What has come back.
pub(crate) struct Answer {
    pub(crate) reply: Reply,
    /// `None` if the body is empty, or no SOAP.
    pub(crate) envelope: Option<Envelope>,
    /// Why the body cannot be read as SOAP, if it cannot.
    pub(crate) defect: Option<String>,
}

impl Answer {
    /// Stands in for the receiver in refusing what can never be protected, which would otherwise hold up all behind it.
    pub(super) fn unsent(soap: Soap, cause: &Fault, limits: &Limits) -> Self {
        let fault = Fault::sender(format_args!("not sent, since it cannot be protected: {}", cause.reason()));
        let mut response = Response::new(());
        *response.status_mut() = fault.status(soap);
        let envelope = Envelope::parse(fault.into_message(soap, None).write().text.as_bytes(), limits);
        Self { reply: Reply::of(&response), envelope: envelope.ok(), defect: None }
    }

    pub(crate) fn complaint(&self) -> Option<Complaint> {
        Complaint::of(self.envelope.as_ref()?)
    }

    /// Why the message has not been taken, if it has not.
    pub(crate) fn failure(&self) -> Option<String> {
        match (self.complaint(), self.reply.status) {
            (Some(fault), _) => {
                Some(format!("the receiver answered with the fault {:.100}: {}", fault.codes.join("/"), fault.reason))
            }
            (None, status) if status.is_success() => None,
            (None, status) => Some(format!("the receiver answered {status}")),
        }
    }

    /// Whether it is a service's last word on a message, be that a reply or a fault, and not a sign that it is away.
    pub(crate) fn is_final(&self) -> bool {
        match self.reply.status.as_u16() {
            _ if self.envelope.as_ref().is_some_and(is_passing_refusal) => false,
            200..300 | 400 | 413 | 415 | 422 | 500 => true,
            429 | 502..=504 => false,
            _ => self.complaint().is_some(),
        }
    }

    /// Whether it says that the receiver wants nothing more.
    pub(crate) fn is_gone(&self) -> bool {
        self.reply.status == StatusCode::GONE
    }
}

/// Whether it is the fault by which another Tidings says that it cannot answer yet.
fn is_passing_refusal(answer: &Envelope) -> bool {
    Complaint::of(answer).is_some_and(|complaint| !complaint.blames_sender())
        && answer.body().descendants().any(|it| it.is(Namespace::TIDINGS, "Refusal"))
}
