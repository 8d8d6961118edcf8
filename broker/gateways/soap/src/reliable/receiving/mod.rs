//! The receiving side, which stands before every service.
//!
//! `messaging` and `reliability` read a message's place from its headers. Its `intake` has the service deal with it, and
//! brings the result to its sequence's `lane`. There a `turn` commits what the `sequence` decides, together with the
//! notes of its `ledger`.

mod answers;
mod faults;
mod group;
mod intake;
mod lane;
mod ledger;
mod lifecycle;
mod messaging;
mod reliability;
mod sequence;
mod turn;

use std::sync::Arc;

use tidings_wire::Timestamp;

use self::answers::Answer;
use self::group::{Demands, Place, Poll};
use self::lane::Lane;
pub(crate) use self::lane::Lanes;
use self::ledger::Ledger;
pub(crate) use self::lifecycle::keep_up;
use self::messaging::Messaging;
use self::reliability::Reliability;
use super::vocabulary::{Acknowledgement, GroupReply, Rm, WSR};
use crate::envelope::Envelope;
use crate::request::Request;
use crate::service::{Call, Service};
use crate::xml::{Element, Xml};

/// The protocol that a request uses.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Protocol {
    Messaging(Rm),
    Reliability,
}

impl Protocol {
    pub(crate) fn of(envelope: &Envelope) -> Option<Self> {
        let of_payload = envelope.payload().and_then(|it| Rm::of(it.namespace())).map(Self::Messaging);
        let numbering = envelope.headers().filter(|it| matches!(it.name(), "Sequence" | "Request"));
        let of_headers = || numbering.chain(envelope.headers()).find_map(Self::of_header);
        of_payload.or_else(of_headers).or_else(|| Self::of_action(envelope))
    }

    /// CXF sends acknowledgements that have no more than their action.
    fn of_action(envelope: &Envelope) -> Option<Self> {
        let action = envelope.headers().find(|it| it.name() == "Action").filter(|_| envelope.payload().is_none())?;
        Rm::of(action.text().rsplit_once('/')?.0).map(Self::Messaging)
    }

    fn of_header(header: Element<'_>) -> Option<Self> {
        match header.name() {
            "Sequence" | "AckRequested" | "SequenceAcknowledgement" => Rm::of(header.namespace()).map(Self::Messaging),
            "Request" | "PollRequest" => (header.namespace() == WSR.uri).then_some(Self::Reliability),
            _ => None,
        }
    }

    pub(crate) fn understands(self, header: Element<'_>) -> bool {
        Self::of_header(header) == Some(self)
    }

    /// Has the service act on the request once, and in its turn.
    pub(crate) async fn serve(self, service: &dyn Service, call: &mut Call, request: &Arc<Request>) -> Answer {
        match self {
            Self::Messaging(rm) => Messaging::new(rm, call, request).serve(service).await,
            Self::Reliability => Reliability { call, request }.serve(service).await,
        }
    }
}

/// Gives the readers of headers whatever a message has.
pub(crate) fn fuzz(envelope: &Envelope) {
    let _ = Protocol::of(envelope);
    for header in envelope.headers() {
        let _ = (Place::read(header), Demands::read(header, Timestamp::default()), Poll::read(header));
        let _ = (Acknowledgement::read(header), GroupReply::read_all(header));
    }
}

fn lane_of(call: &Call, ledger: Ledger) -> Arc<Lane> {
    let shared = &call.site.shared;
    shared.lanes.enter(&call.session, ledger, shared.settings.idle())
}

fn with_headers(mut answer: Answer, headers: Xml) -> Answer {
    if let Ok(Some(reply)) = &mut answer {
        reply.headers.insert(&headers);
    }
    answer.map_err(|fault| fault.with_headers(headers))
}
