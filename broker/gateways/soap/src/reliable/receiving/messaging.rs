//! WS-ReliableMessaging 1.0 and 1.1: the messages of a sequence, and their acknowledgements.

use std::num::IntErrorKind::PosOverflow;
use std::sync::Arc;

use tidings_services::time::HOST_CLOCK;

use super::answers::Answer;
use super::faults::Faults;
use super::intake::{Intake, Receipt, Ticket};
use super::lane::Lane;
use super::ledger::{Entry, Ledger, Terms};
use super::sequence::{Arrival, Sequence, Standing};
use super::turn::Remarks;
use super::{lane_of, with_headers};
use crate::addressing::{Reference, Route, Wsa};
use crate::envelope::{Fault, Outgoing};
use crate::reliable::vocabulary::{Acknowledgement, Rm};
use crate::request::Request;
use crate::service::{self, Call, Service};
use crate::xml::{Element, Namespace, Xml};

/// How many sequences one message may ask about, or acknowledge.
const MOST_SEQUENCES: usize = 16;

/// A request that uses the protocol.
pub(super) struct Messaging<'a> {
    pub(super) rm: Rm,
    pub(super) faults: Faults,
    pub(super) call: &'a mut Call,
    pub(super) request: &'a Arc<Request>,
}

impl<'a> Messaging<'a> {
    pub(super) fn new(rm: Rm, call: &'a mut Call, request: &'a Arc<Request>) -> Self {
        let faults = Faults { rm, soap: request.envelope.soap(), wsa: request.wsa().unwrap_or(Wsa::V2005) };
        Self { rm, faults, call, request }
    }

    pub(super) async fn serve(mut self, service: &dyn Service) -> Answer {
        let (envelope, wsrm) = (&self.request.envelope, self.rm.namespace());
        let own = envelope.payload().filter(|it| it.namespace() == wsrm.uri);
        let is_bare = own.is_some() || envelope.payload().is_none();
        let mut asked: Vec<_> = self.headers("AckRequested").filter_map(|it| self.rm.identifier(it)).collect();
        let mut answer = match (own.map(|it| (it.name(), it)), envelope.header(wsrm, "Sequence")) {
            (Some(("CreateSequence", create)), _) => return self.create(create).await,
            (Some(("CloseSequence", close)), _) if self.rm == Rm::V11 => return self.close(close).await,
            (Some(("TerminateSequence", terminate)), _) => return self.terminate(terminate).await,
            (Some((_, other)), _) => Err(self.faults.general(format_args!("{other} is no request to a destination"))),
            (None, Some(header)) => {
                asked.retain(|id| Some(id) != self.rm.identifier(header).as_ref());
                self.receive(service, header).await
            }
            (None, None) if is_bare => self.take_acknowledgements().await.map(|()| None),
            (None, None) => service::serve_plainly(service, self.call, self.request).await,
        };
        for id in asked {
            match self.find(&id).await {
                Ok(entry) => answer = self.acknowledge(&id, &entry, answer),
                Err(fault) if is_bare => return Err(fault),
                // A question that rides along must not harm the message.
                Err(_) => {}
            }
        }
        answer
    }

    fn headers(&self, name: &'static str) -> impl Iterator<Item = Element<'a>> + use<'a> {
        let (request, wsrm) = (self.request, self.rm.namespace());
        request.envelope.headers().filter(move |it| it.is(wsrm, name)).take(MOST_SEQUENCES)
    }

    pub(super) fn ledger(&self, id: &str) -> Ledger {
        Ledger::of(self.call.session.notebook(), "sequence", id)
    }

    /// Its note leads to the sequence that the offer came with.
    pub(super) fn offered(&self, id: &str) -> Ledger {
        Ledger::of(self.call.session.notebook(), "offer", id)
    }

    pub(super) fn identifier(&self, within: Element<'_>) -> Result<String, Fault> {
        let missing = || self.faults.general(format_args!("{within} needs the Identifier of a sequence"));
        self.rm.identifier(within).ok_or_else(missing)
    }

    pub(super) async fn find(&mut self, id: &str) -> Result<Entry, Fault> {
        let now = HOST_CLOCK.estimate();
        match self.ledger(id).read(now).await? {
            Some((entry, _)) if entry.end() <= now => Err(self.faults.terminated(id)),
            Some((entry, _)) if matches!(entry.terms, Terms::Sequence { rm, .. } if rm == self.rm) => Ok(entry),
            _ => Err(self.faults.unknown(id)),
        }
    }

    async fn receive(&mut self, service: &dyn Service, header: Element<'_>) -> Answer {
        let id = self.identifier(header)?;
        let known = self.find(&id).await?;
        let (ticket, lane) = (self.ticket(header, &id, &known)?, lane_of(self.call, self.ledger(&id)));
        let number = ticket.arrival.number;
        let receipt = Intake::new(service, self.call, self.request, &lane, ticket).receive(known).await?;
        let Receipt { entry, standing, mut answer } = receipt.ok_or_else(|| self.faults.unknown(&id))?;
        match (standing, &mut answer, entry.offer()) {
            (Standing::Closed, ..) => answer = Err(self.faults.closed(&id)),
            (Standing::BeyondLast, ..) => answer = Err(self.faults.beyond_last(&id)),
            (_, Ok(Some(reply)), Some(offer)) => {
                if let Some(place) = self.reply_number(&lane, &entry, number).await? {
                    self.rm.write_sequence(reply.soap, offer, place, false, &mut reply.headers);
                }
            }
            _ => {}
        }
        self.acknowledge(&id, &entry, answer)
    }

    fn ticket(&self, header: Element<'_>, id: &str, entry: &Entry) -> Result<Ticket, Fault> {
        let wsrm = self.rm.namespace();
        let number = match header.child(wsrm, "MessageNumber").map(Element::text).unwrap_or_default().parse() {
            Ok(number @ 1..=Sequence::HIGHEST) => number,
            Ok(1..) => return Err(self.faults.rollover(id)),
            Err(cause) if *cause.kind() == PosOverflow => return Err(self.faults.rollover(id)),
            _ => return Err(self.faults.general("wsrm:Sequence needs a MessageNumber, which counts from 1")),
        };
        let ends = self.request.action().is_some_and(|action| action == Rm::V10.action("LastMessage"));
        let is_last = self.rm == Rm::V10 && (ends || header.child(wsrm, "LastMessage").is_some());
        let mut acknowledgements = self.headers("SequenceAcknowledgement").filter_map(Acknowledgement::read);
        let valid = acknowledgements.find(|it| Some(&*it.id) == entry.offer() && entry.answers.has_sent(&it.received));
        Ok(Ticket {
            id: id.to_owned(),
            arrival: Arrival { number, is_last, awaits_turn: true, bytes_to_hold: None },
            remarks: Remarks { acknowledged: valid.map(|it| it.received).unwrap_or_default(), ..Remarks::default() },
            is_void: is_last && self.request.envelope.payload().is_none(),
            keeps_answer: true,
            fresh: None,
        })
    }

    /// A reply that has come after its request was stored gets its number now.
    async fn reply_number(&mut self, lane: &Lane, entry: &Entry, request: u64) -> Result<Option<u64>, Fault> {
        if !entry.answers.has(request) || entry.answers.reply_number(request).is_some() {
            return Ok(entry.answers.reply_number(request));
        }
        let lead = lane.lead().await?;
        let Some(mut turn) = lead.begin(None).await? else { return Ok(None) };
        turn.amend(&mut self.call.session, |entry| entry.answers.number_reply(request)).await?;
        Ok(turn.entry.answers.reply_number(request))
    }

    /// Forgets the replies that a message with nothing else to say acknowledges.
    async fn take_acknowledgements(&mut self) -> Result<(), Fault> {
        let all: Vec<_> = self.headers("SequenceAcknowledgement").filter_map(Acknowledgement::read).collect();
        for acknowledgement in all {
            let Some(ledger) = self.offered(&acknowledgement.id).follow().await? else { continue };
            let lane = lane_of(self.call, ledger);
            let lead = lane.lead().await?;
            let Some(mut turn) = lead.begin(None).await? else { continue };
            if !turn.entry.answers.has_sent(&acknowledgement.received) {
                return Err(self.faults.invalid_acknowledgement(&acknowledgement));
            }
            turn.amend(&mut self.call.session, |entry| entry.answers.forget(&acknowledgement.received)).await?;
        }
        Ok(())
    }

    /// Adds a sequence's acknowledgement to an answer, and sees that it reaches the sequence's AcksTo.
    fn acknowledge(&self, id: &str, entry: &Entry, answer: Answer) -> Answer {
        let Terms::Sequence { acks_to, .. } = &entry.terms else { return answer };
        let (headers, addressing) = (self.acknowledgement(id, entry), self.request.addressing.as_ref());
        let alone = |headers| {
            let action = self.rm.action("SequenceAcknowledgement");
            let route = (addressing.is_some() || !acks_to.is_anonymous()).then(|| Route::to(acks_to.clone()));
            let route = route.map(|route| Route { wsa: self.request.wsa().unwrap_or(route.wsa), ..route });
            Outgoing { headers, ..Outgoing::new(self.request.envelope.soap(), action, Xml::default()).routed(route) }
        };
        let destination = match &answer {
            Ok(None) => return Ok(Some(alone(headers))),
            Ok(Some(Outgoing { route: Some(route), .. })) => Some(route.to.clone()),
            other => addressing.map(|it| it.destination(other.is_err())),
        };
        if answer.is_ok() && destination.as_ref().is_some_and(Reference::is_none) {
            return Ok(Some(alone(headers)));
        } else if !acks_to.is_anonymous() && destination.as_ref() != Some(acks_to) {
            self.call.site.shared.post_office.send_later(self.call.broker(), alone(headers.clone()));
        }
        with_headers(answer, headers)
    }

    /// The protocol cannot say that a message was received and refused, so a header of Tidings does.
    pub(super) fn acknowledgement(&self, id: &str, entry: &Entry) -> Xml {
        let (mut xml, sequence) = (Xml::default(), &entry.sequence);
        let (received, is_final) = (sequence.received(), sequence.is_closed());
        Acknowledgement { rm: self.rm, id: id.to_owned(), received, is_final }.write(&mut xml);
        if !sequence.refused().is_empty() {
            let ranges: Vec<_> = sequence.refused().iter().map(|it| format!("{}-{}", it.start(), it.end())).collect();
            xml.element(Namespace::TIDINGS, "Refused", |xml| {
                xml.attribute("sequence", id);
                xml.attribute("numbers", &ranges.join(" "));
                entry.complaint.iter().for_each(|reason| xml.text(reason));
            });
        }
        xml
    }
}
