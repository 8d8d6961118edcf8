//! What the three protocols write, and what their answers mean.

use std::time::Duration;

use tidings_wire::admin::SoapReliability;
use tidings_wire::{Refusal, Timestamp};

use super::note::{Offer, Sequence, Term};
use crate::addressing::{Reference, Route, Wsa, random_id};
use crate::envelope::{Complaint, Envelope, Outgoing};
use crate::reliable::vocabulary::{Acknowledgement, GroupReply, Numbers, Rm, WSR};
use crate::xml::time::{read_duration, show_time};
use crate::xml::{Element, Xml};

/// For so long a sink of WS-Reliability is asked to remember a group.
const GROUP_LIFE: Duration = Duration::from_secs(4 * 24 * 3600);

/// The faults after which nothing more is taken in a sequence.
const FINAL_FAULTS: [&str; 6] = [
    "UnknownSequence",
    "SequenceTerminated",
    "SequenceClosed",
    "MessageNumberRollover",
    "LastMessageNumberExceeded",
    "InvalidAcknowledgement",
];

#[derive(Clone, Copy, Debug)]
pub(super) enum Dialect {
    /// WS-ReliableMessaging, and the version of WS-Addressing if that is not the messages' own.
    Messaging(Rm, Option<Wsa>),
    /// WS-Reliability.
    Reliability,
}

/// What an answer says in the protocol's own terms.
#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct Reading {
    pub(super) received: Option<Numbers>,
    pub(super) objection: Option<(Objection, String)>,
    /// Its own number in the offered sequence.
    pub(super) reply: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Objection {
    /// The message is to be sent again.
    Passing,
    ToMessage,
    ToSequence,
}

impl Dialect {
    pub(super) fn of(reliability: SoapReliability) -> Result<Self, Refusal> {
        Ok(match reliability {
            SoapReliability::Messaging10 => Self::Messaging(Rm::V10, None),
            SoapReliability::Messaging10Of2004 => Self::Messaging(Rm::V10, Some(Wsa::V2004)),
            SoapReliability::Messaging11 => Self::Messaging(Rm::V11, Some(Wsa::V2005)),
            SoapReliability::Reliability11 => Self::Reliability,
            _ => return Err(Refusal::bad_request("its protocol is from a newer Tidings; use that")),
        })
    }

    /// A sequence for messages like this one, and the request that the sink must first grant, if there is one.
    pub(super) fn propose(self, first: &Outgoing, has_replies: bool, now: Timestamp) -> (Sequence, Option<Outgoing>) {
        let (id, to) = (format!("urn:uuid:{}", random_id()), first.route.as_ref().map(|route| route.to.clone()));
        let mut sequence =
            Sequence { id, first: 0, next: 0, has_gap: false, soap: first.soap, to, term: None, offer: None };
        let Self::Messaging(rm, wsa) = self else {
            return (Sequence { term: Some(Term::lasting(GROUP_LIFE, now)), ..sequence }, None);
        };
        let wsa = wsa.or(first.route.as_ref().map(|route| route.wsa)).unwrap_or(Wsa::V2005);
        sequence.to.get_or_insert_with(|| Reference::anonymous(wsa)).wsa = wsa;
        (sequence.first, sequence.next) = (1, 1);
        sequence.offer = has_replies.then(|| Offer { id: sequence.id.clone(), replies: 0 });
        let (wsrm, anonymous) = (rm.namespace(), Reference::anonymous(wsa));
        let body = Xml::of(wsrm, "CreateSequence", |xml| {
            anonymous.write(wsrm, "AcksTo", xml);
            if let Some(offer) = &sequence.offer {
                rm.write_about("Offer", &offer.id, xml, |xml| {
                    if rm == Rm::V11 {
                        anonymous.write(wsrm, "Endpoint", xml);
                    }
                });
            }
        });
        let request = own_message(&sequence, rm.action("CreateSequence"), body);
        (sequence, Some(request))
    }

    /// The sequence as the answer to its request grants it, if it does.
    pub(super) fn granted(self, proposed: Sequence, answer: &Envelope, now: Timestamp) -> Option<Sequence> {
        let Self::Messaging(rm, _) = self else { return None };
        let response = answer.payload().filter(|it| it.is(rm.namespace(), "CreateSequenceResponse"))?;
        let life = response.child(rm.namespace(), "Expires").and_then(|it| read_duration(&it.text(), now));
        let term = life.filter(|life| !life.is_zero()).map(|life| Term::lasting(life, now));
        Some(Sequence { id: rm.identifier(response)?, term, ..proposed })
    }

    /// Gives a message the sequence's next number.
    pub(super) fn number(self, mut message: Outgoing, sequence: &Sequence) -> Outgoing {
        let Self::Messaging(rm, _) = self else {
            write_request(&mut message, sequence);
            return message;
        };
        if let Some(to) = &sequence.to {
            let route = message.route.get_or_insert_with(|| Route::to(to.clone()));
            if route.wsa != to.wsa {
                route.wsa = to.wsa;
                route.reply_to = route.reply_to.take().filter(|it| !it.is_none()).map(|_| Reference::anonymous(to.wsa));
            }
        }
        rm.write_sequence(message.soap, &sequence.id, sequence.next, false, &mut message.headers);
        // Unasked, a sink may put its acknowledgement off, and the next message waits for that.
        rm.write_about("AckRequested", &sequence.id, &mut message.headers, |_| {});
        acknowledge_replies(rm, sequence, &mut message.headers);
        message
    }

    /// Asks which of the numbers up to `last` have arrived.
    pub(super) fn inquiry(self, sequence: &Sequence, last: u64) -> Outgoing {
        if let Self::Messaging(rm, _) = self {
            let mut message = own_message(sequence, rm.action("AckRequested"), Xml::default());
            rm.write_about("AckRequested", &sequence.id, &mut message.headers, |_| {});
            return message;
        }
        let mut message = own_message(sequence, format!("{}/PollRequest", WSR.uri), Xml::default());
        message.headers.element(WSR, "PollRequest", |xml| {
            sequence.soap.insist(xml);
            xml.element(WSR, "RefToMessageIds", |xml| {
                xml.attribute("groupId", &sequence.id);
                xml.element(WSR, "SequenceNumRange", |xml| {
                    // The one before shows whether the sink still knows the group.
                    xml.attribute("from", &sequence.next.saturating_sub(1).to_string());
                    xml.attribute("to", &last.to_string());
                });
            });
        });
        message
    }

    /// The same, by closing the sequence if the protocol can.
    pub(super) fn last_inquiry(self, sequence: &Sequence, last: u64) -> Outgoing {
        let Self::Messaging(rm @ Rm::V11, _) = self else { return self.inquiry(sequence, last) };
        let mut body = Xml::default();
        rm.write_about("CloseSequence", &sequence.id, &mut body, |_| {});
        own_message(sequence, rm.action("CloseSequence"), body)
    }

    /// What acknowledges the replies when no other message goes.
    pub(super) fn acknowledgement(self, sequence: &Sequence) -> Option<Outgoing> {
        let Self::Messaging(rm, _) = self else { return None };
        let mut message = own_message(sequence, rm.action("SequenceAcknowledgement"), Xml::default());
        acknowledge_replies(rm, sequence, &mut message.headers);
        (!message.headers.is_empty()).then_some(message)
    }

    /// What ends a sequence, in order. A group just expires.
    pub(super) fn farewells(self, sequence: &Sequence) -> Vec<Outgoing> {
        let Self::Messaging(rm, _) = self else { return Vec::new() };
        let names: &[_] = if rm == Rm::V11 { &["CloseSequence", "TerminateSequence"] } else { &["TerminateSequence"] };
        let farewell = |name: &&str| {
            let mut body = Xml::default();
            rm.write_about(name, &sequence.id, &mut body, |xml| {
                if rm == Rm::V11 && sequence.next > 1 {
                    xml.leaf(rm.namespace(), "LastMsgNumber", &(sequence.next - 1).to_string());
                }
            });
            own_message(sequence, rm.action(name), body)
        };
        names.iter().map(farewell).collect()
    }

    pub(super) fn read(self, answer: &Envelope, sequence: &Sequence, was_inquiry: bool) -> Reading {
        match self {
            Self::Messaging(rm, _) => read_messaging(rm, answer, sequence),
            Self::Reliability => read_reliability(answer, sequence, was_inquiry),
        }
    }
}

/// Reads a message as an answer in each protocol, for the fuzz target.
pub(crate) fn fuzz(answer: &Envelope) {
    let (first, now) = (Outgoing::new(answer.soap(), "", Xml::default()), Timestamp::default());
    for dialect in [Dialect::Messaging(Rm::V10, None), Dialect::Messaging(Rm::V11, None), Dialect::Reliability] {
        let sequence = Sequence { id: "urn:x".into(), ..dialect.propose(&first, true, now).0 };
        let _ = (dialect.read(answer, &sequence, true), dialect.granted(sequence, answer, now));
    }
}

fn own_message(sequence: &Sequence, action: String, body: Xml) -> Outgoing {
    let route = |to: Reference| Route { reply_to: Some(Reference::anonymous(to.wsa)), ..Route::to(to) };
    Outgoing::new(sequence.soap, action, body).routed(sequence.to.clone().map(route))
}

/// A reply comes only in the answer to its own request, so those that were lost can no longer come, and count too.
fn acknowledge_replies(rm: Rm, sequence: &Sequence, headers: &mut Xml) {
    if let Some(offer) = sequence.offer.as_ref().filter(|offer| offer.replies > 0) {
        let received = Numbers::from_iter([1..=offer.replies]);
        Acknowledgement { rm, id: offer.id.clone(), received, is_final: false }.write(headers);
    }
}

fn write_request(message: &mut Outgoing, group: &Sequence) {
    message.headers.element(WSR, "Request", |xml| {
        message.soap.insist(xml);
        xml.element(WSR, "MessageId", |xml| {
            xml.attribute("groupId", &group.id);
            xml.element(WSR, "SequenceNum", |xml| xml.attribute("number", &group.next.to_string()));
        });
        group.term.iter().for_each(|term| xml.leaf(WSR, "ExpiryTime", &show_time(term.expiry)));
        xml.element(WSR, "ReplyPattern", |xml| xml.leaf(WSR, "Value", "Response"));
        for wish in ["AckRequested", "DuplicateElimination", "MessageOrder"] {
            xml.element(WSR, wish, |_| {});
        }
    });
}

fn read_messaging(rm: Rm, answer: &Envelope, sequence: &Sequence) -> Reading {
    let (wsrm, mut reading) = (rm.namespace(), Reading::default());
    for header in answer.headers() {
        if let Some(acknowledgement) = Acknowledgement::read(header).filter(|it| it.id == sequence.id) {
            if acknowledgement.is_final || answer.payload().is_some_and(|it| it.is(wsrm, "CloseSequenceResponse")) {
                reading.objection = Some((Objection::ToSequence, "the receiver has closed the sequence".into()));
            } else if header.child(wsrm, "Nack").is_some() {
                reading.objection = Some((Objection::Passing, "the receiver answered with a Nack".into()));
            }
            reading.received.get_or_insert_default().extend(acknowledgement.received);
        } else if header.is(wsrm, "Sequence")
            && sequence.offer.as_ref().is_some_and(|offer| rm.identifier(header).as_ref() == Some(&offer.id))
        {
            reading.reply = header.child(wsrm, "MessageNumber").and_then(|it| it.text().parse().ok());
        }
    }
    // SOAP 1.1 has no subcodes, so there a header names the fault.
    let in_header = answer.header(wsrm, "SequenceFault").and_then(|it| it.child(wsrm, "FaultCode")).map(local_part);
    let mut codes = Complaint::of(answer).into_iter().flat_map(|it| it.codes).chain(in_header);
    if let Some(code) = codes.find(|code| FINAL_FAULTS.contains(&code.as_str())) {
        reading.objection = Some((Objection::ToSequence, format!("the receiver answered with the fault {code}")));
    }
    reading
}

fn local_part(name: Element<'_>) -> String {
    name.text().rsplit(':').next().unwrap_or_default().to_owned()
}

fn read_reliability(answer: &Envelope, group: &Sequence, was_inquiry: bool) -> Reading {
    let Some(response) = answer.header(WSR, "Response") else { return Reading::default() };
    let (mut received, mut fault) = (Numbers::new(), None);
    for reply in GroupReply::read_all(response).into_iter().filter(|reply| reply.group == group.id) {
        match (reply.numbers, reply.fault) {
            (Some(numbers), None) => received.insert(numbers),
            (numbers, code) if numbers.as_ref().is_none_or(|it| it.contains(&group.next)) => fault = code,
            _ => {}
        }
    }
    let objection = fault.and_then(|code| {
        let objection = match code.as_str() {
            "GroupAborted" => Objection::ToSequence,
            _ if was_inquiry => return None,
            "InvalidMessageId" => Objection::ToSequence,
            "PermanentProcessingFailure" => Objection::ToMessage,
            _ => Objection::Passing,
        };
        Some((objection, format!("the receiver answered with the fault {code:.100}")))
    });
    // It would hold each further message, and wait for the first ones.
    let has_forgotten = was_inquiry && !group.has_gap && group.next > 0 && received.is_empty();
    let forgotten = has_forgotten.then(|| (Objection::ToSequence, "the receiver has forgotten the group".into()));
    Reading { received: Some(received), objection: objection.or(forgotten), reply: None }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use tidings_wire::Limits;

    use super::*;
    use crate::envelope::Soap;

    fn sequence_of(dialect: Dialect) -> Sequence {
        dialect.propose(&Outgoing::new(Soap::V11, "", Xml::default()), false, Timestamp::default()).0
    }

    fn answer_with(write_headers: impl FnOnce(&mut Xml)) -> Envelope {
        let mut answer = Outgoing::new(Soap::V11, "", Xml::default());
        write_headers(&mut answer.headers);
        Envelope::parse(answer.write().text.as_bytes(), &Limits::default()).expect("it is an envelope")
    }

    proptest! {
        #![proptest_config(crate::seeded(256))]

        #[test]
        fn only_what_is_said_of_its_own_sequence_counts(own in 1..u64::MAX, other in 1..u64::MAX) {
            let expected = Reading { received: Some(Numbers::from_iter([1..=own])), ..Reading::default() };
            for dialect in [Dialect::Messaging(Rm::V10, None), Dialect::Messaging(Rm::V11, None), Dialect::Reliability] {
                let sequence = sequence_of(dialect);
                let said = [("urn:other".to_owned(), other), (sequence.id.clone(), own)];
                let answer = answer_with(|xml| match dialect {
                    Dialect::Messaging(rm, _) => said.into_iter().for_each(|(id, last)| {
                        Acknowledgement { rm, id, received: Numbers::from_iter([1..=last]), is_final: false }.write(xml)
                    }),
                    Dialect::Reliability => {
                        let replies = said.map(|(group, last)| GroupReply { group, numbers: Some(1..=last), fault: None });
                        GroupReply::write_all(&replies, Soap::V11, xml)
                    }
                });
                prop_assert_eq!(&dialect.read(&answer, &sequence, true), &expected);
            }
        }
    }
}
