//! WS-Reliability 1.1, whose groups are sequences that begin with their first message.

use std::ops::RangeInclusive;
use std::sync::Arc;

use tidings_services::time::HOST_CLOCK;
use tidings_wire::admin::Mode;

use super::answers::Answer;
use super::group::{Defect, Demands, Pattern, Place, Poll};
use super::intake::{Intake, Receipt, Ticket};
use super::ledger::{Entry, Ledger, Terms};
use super::sequence::{Arrival, Standing};
use super::turn::Remarks;
use super::{lane_of, with_headers};
use crate::addressing::{Reference, Route, Wsa};
use crate::envelope::{Blame, Fault, Outgoing};
use crate::reliable::vocabulary::{GroupReply, Numbers, WSR};
use crate::request::Request;
use crate::service::{self, Call, Service};
use crate::xml::{Element, Xml};

const REFUSED: &str = "PermanentProcessingFailure";

/// A request that uses the protocol.
pub(super) struct Reliability<'a> {
    pub(super) call: &'a mut Call,
    pub(super) request: &'a Arc<Request>,
}

impl Reliability<'_> {
    pub(super) async fn serve(mut self, service: &dyn Service) -> Answer {
        let envelope = &self.request.envelope;
        let poll = envelope.header(WSR, "PollRequest").map(Poll::read).transpose();
        let poll = poll.map_err(|defect| self.reject(None, defect))?;
        if let Some(url) = poll.as_ref().and_then(|poll| poll.reply_to.as_ref()) {
            self.permit(url, None, "InvalidPollRequest").await?;
        }
        let (answer, mut replies) = match envelope.header(WSR, "Request") {
            Some(header) => self.receive(service, header).await?,
            None if envelope.payload().is_none() => (Ok(None), Vec::new()),
            None => (service::serve_plainly(service, self.call, self.request).await, Vec::new()),
        };
        if let Some(poll) = &poll {
            let polled = self.poll(poll).await?;
            match &poll.reply_to {
                Some(url) => self.call_back(url, &polled),
                None => replies.extend(polled),
            }
        }
        match answer {
            _ if replies.is_empty() && poll.is_none_or(|poll| poll.reply_to.is_some()) => answer,
            Ok(None) => Ok(Some(self.alone(&replies, None))),
            answer => with_headers(answer, self.response(&replies)),
        }
    }

    /// Returns its answer, and what goes with that.
    async fn receive(
        &mut self,
        service: &dyn Service,
        header: Element<'_>,
    ) -> Result<(Answer, Vec<GroupReply>), Fault> {
        let place = Place::read(header).map_err(|defect| self.reject(None, defect))?;
        let demands = Demands::read(header, HOST_CLOCK.estimate()).map_err(|it| self.reject(Some(&place), it))?;
        if let Pattern::Callback(url) = &demands.pattern {
            self.permit(url, Some(&place), "InvalidReplyPattern").await?;
        }
        let (answer, reply) = match self.deliver(service, &place, &demands).await {
            Err((code, fault)) => (Err(fault), Some(about(&place, Some(code)))),
            Ok(Receipt { standing: Standing::Refused, answer, .. }) => (answer, Some(about(&place, Some(REFUSED)))),
            Ok(Receipt { standing: Standing::Delivered, answer, entry }) if demands.wants_acknowledgement => {
                // Those that it has released have had their HTTP answers.
                let delivered = entry.sequence.delivered();
                let through = |first| first..=delivered.get(&first).map_or(first, |range| *range.end());
                (answer, Some(GroupReply { numbers: place.number.map(through), ..about(&place, None) }))
            }
            Ok(Receipt { answer, .. }) => (answer, None),
        };
        if let (Pattern::Callback(url), Some(reply)) = (&demands.pattern, &reply) {
            self.call_back(url, std::slice::from_ref(reply));
        }
        let is_told = demands.pattern == Pattern::Response || answer.is_err();
        Ok((answer, reply.into_iter().filter(|_| is_told).collect()))
    }

    /// A failure comes with its code.
    async fn deliver(
        &mut self,
        service: &dyn Service,
        place: &Place,
        demands: &Demands,
    ) -> Result<Receipt, (&'static str, Fault)> {
        let failed = |fault| ("MessageProcessingFailure", fault);
        let (now, number, ledger) = (HOST_CLOCK.estimate(), place.number.unwrap_or(0), self.ledger(&place.group));
        let (terms, ends) = match place.number {
            Some(_) => (Terms::Group, demands.group_ends),
            None => (Terms::Single, Some(demands.expiry)),
        };
        let fresh = Entry::new(terms, ends, now.after(self.call.site.shared.settings.idle()));
        let stored = ledger.read(now).await.map_err(|refusal| failed(refusal.into()))?;
        let known = stored.map_or_else(|| fresh.clone(), |(entry, _)| entry);
        if known.terms != fresh.terms {
            return Err(("InvalidMessageId", Fault::sender("all of a group's messages have a SequenceNum, or none")));
        } else if demands.expiry <= now && known.sequence.standing(number) == Standing::Open {
            return Err(("InvalidExpiryTime", Fault::sender("the message has expired, and is not delivered")));
        }
        let ticket = Ticket {
            id: place.group.clone(),
            arrival: Arrival { number, is_last: demands.is_last, awaits_turn: demands.is_ordered, bytes_to_hold: None },
            remarks: Remarks { expiry: Some(demands.expiry), ends, ..Remarks::default() },
            is_void: false,
            // Its key would follow from the group's id, which may be easy to guess.
            keeps_answer: !self.has_sealed_topics(),
            fresh: Some(fresh),
        };
        let lane = lane_of(self.call, ledger);
        let receipt = Intake::new(service, self.call, self.request, &lane, ticket).receive(known).await;
        match receipt.map_err(failed)? {
            Some(Receipt { standing: Standing::BeyondLast, .. }) => {
                Err(("InvalidMessageId", Fault::sender("the number is above that of the group's last message")))
            }
            None | Some(Receipt { standing: Standing::Closed, .. }) => {
                let reason = "the group has expired, or a message has that was waiting in it; begin a new group";
                Err(("GroupAborted", Fault::new(Blame::Receiver, reason)))
            }
            Some(receipt) => Ok(receipt),
        }
    }

    async fn poll(&mut self, poll: &Poll) -> Result<Vec<GroupReply>, Fault> {
        let mut replies = Vec::new();
        for (group, ranges) in &poll.groups {
            let Some((entry, _)) = self.ledger(group).read(HOST_CLOCK.estimate()).await? else { continue };
            let asked: Numbers = ranges.iter().cloned().collect();
            for (numbers, fault) in [(&entry.sequence.delivered(), None), (entry.sequence.refused(), Some(REFUSED))] {
                replies.extend(numbers.intersection(&asked).map(|range: RangeInclusive<u64>| GroupReply {
                    group: group.clone(),
                    numbers: (entry.terms == Terms::Group).then_some(range),
                    fault: fault.map(str::to_owned),
                }));
            }
        }
        Ok(replies)
    }

    fn ledger(&self, group: &str) -> Ledger {
        Ledger::of(self.call.session.notebook(), "group", group)
    }

    fn has_sealed_topics(&self) -> bool {
        let policy = self.call.broker().policy();
        policy.is_some_and(|policy| policy.borrow().charters.values().any(|charter| charter.mode == Mode::Sealed))
    }

    async fn permit(&self, url: &str, place: Option<&Place>, code: &str) -> Result<(), Fault> {
        self.call.permit_sink(url).await.map_err(|refusal| {
            self.rejection(place, code, &format!("nothing can be sent to ReplyTo: {}", refusal.message))
        })
    }

    fn reject(&self, place: Option<&Place>, (code, reason): Defect) -> Fault {
        self.rejection(place, code, reason)
    }

    /// Where the message's place cannot be read, the reply has the empty `groupId`.
    fn rejection(&self, place: Option<&Place>, code: &str, reason: &str) -> Fault {
        let nowhere = Place { group: String::new(), number: None };
        Fault::sender(reason).with_headers(self.response(&[about(place.unwrap_or(&nowhere), Some(code))]))
    }

    fn response(&self, replies: &[GroupReply]) -> Xml {
        let mut xml = Xml::default();
        GroupReply::write_all(replies, self.request.envelope.soap(), &mut xml);
        xml
    }

    /// A message that says nothing else, for that URL or for the HTTP answer. It is addressed if the request is.
    fn alone(&self, replies: &[GroupReply], url: Option<&str>) -> Outgoing {
        let to = |wsa| url.map_or_else(|| Reference::anonymous(wsa), |url| Reference::new(wsa, url));
        let route = self.request.addressing.as_ref().map(|it| it.answer(to(it.wsa)));
        let route = route.or_else(|| url.map(|_| Route::to(to(Wsa::V2005))));
        let message = Outgoing::new(self.request.envelope.soap(), format!("{}/Response", WSR.uri), Xml::default());
        Outgoing { headers: self.response(replies), ..message.routed(route) }
    }

    fn call_back(&self, url: &str, replies: &[GroupReply]) {
        self.call.site.shared.post_office.send_later(self.call.broker(), self.alone(replies, Some(url)));
    }
}

fn about(place: &Place, fault: Option<&str>) -> GroupReply {
    let numbers = place.number.map(|number| number..=number);
    GroupReply { group: place.group.clone(), numbers, fault: fault.map(str::to_owned) }
}
