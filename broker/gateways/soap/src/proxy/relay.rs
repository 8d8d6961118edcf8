//! The side that the service sees: passes each stored call on, and publishes what comes back.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use tidings_core::duty::Duty;
use tidings_core::{Events, Session};
use tidings_push::Backoff;
use tidings_services::time::HOST_CLOCK;
use tidings_wire::admin::SoapResource;
use tidings_wire::{Code, Limits, MessageId, Record, Refusal};
use tokio::sync::Mutex;
use tokio::time::sleep;

use super::hop::{self, Docket, FINGERPRINT_HEADER, Leg, SEQUENCED_HEADER};
use super::replies::{self, Mailbox, Ticket};
use crate::addressing::{Addressing, derived_id};
use crate::envelope::{Blame, Complaint, Envelope, Fault, Outgoing, Soap};
use crate::outlet::{Event, Format, Listener, Parcel};
use crate::post::{Answer, PostOffice, backoff};
use crate::publish::{self, ACTION_HEADER, Publication};
use crate::xml::Xml;

/// How long a caller can get a reply again.
const REPLY_KEPT: Duration = Duration::from_secs(3600);
/// Nobody can ask again for that of a call without an id. It only tells the next run that the call was made.
const NAMELESS_REPLY_KEPT: Duration = Duration::from_secs(120);

pub(crate) struct Relay {
    leg: Leg,
    path: Arc<str>,
    /// By which replies are published, from the first on.
    session: Mutex<Option<(Session, Events)>>,
}

impl Relay {
    pub(crate) fn new(proxy: &SoapResource) -> Self {
        let leg = Leg { url: proxy.url.clone().unwrap_or_default(), reliability: proxy.reliability };
        Self { leg, path: proxy.pattern.as_deref().unwrap_or_default().into(), session: Mutex::default() }
    }

    async fn pass_back(
        &self,
        duty: &Duty,
        post_office: &PostOffice,
        parcel: &Arc<Parcel>,
        answer: Option<Answer>,
    ) -> Result<Option<String>, Refusal> {
        let is_quick = parcel.is_quick_to_read() && answer.iter().flat_map(|it| &it.envelope).all(Envelope::is_small);
        let (path, parcel, limits) = (self.path.clone(), parcel.clone(), duty.broker().limits().clone());
        let sort = move || Returns::of(&path, &parcel.messages[0].record(), answer, &limits);
        let Returns { soap, stored, posted, mut rejection } = match is_quick {
            true => sort(),
            false => tokio::task::spawn_blocking(sort).await.map_err(|cause| Refusal::new(Code::Unavailable, cause))?,
        };
        if let Some(reply) = stored {
            rejection = self.keep(duty, reply, soap).await?.or(rejection);
        }
        posted.into_iter().for_each(|message| post_office.send_later(duty.broker(), message));
        Ok(rejection)
    }

    /// Publishes a reply, or returns why that cannot be done.
    async fn keep(&self, duty: &Duty, mut reply: Publication, soap: Soap) -> Result<Option<String>, Refusal> {
        if self.publish(duty, &reply).await?.is_ok() {
            return Ok(None);
        }
        // There may be no room to retain it, and a caller that is waiting gets it all the same.
        reply.retained_until = None;
        let Err(refusal) = self.publish(duty, &reply).await? else { return Ok(None) };
        let reason = format!("the service has answered, and its reply cannot be stored: {}", refusal.message);
        let excuse = Fault::new(Blame::Receiver, &reason).into_message(soap, None).write().text;
        // The dead letter tells of it, even if this cannot.
        let _ = self.publish(duty, &Publication::new(&reply.path, excuse)).await?;
        Ok(Some(reason))
    }

    /// Outwaits what will pass, since to give up the run would be to call the service again. The inner error will not.
    async fn publish(&self, duty: &Duty, reply: &Publication) -> Result<Result<(), Refusal>, Refusal> {
        let (mut slot, mut backoff) = (self.session.lock().await, backoff());
        loop {
            let (mut session, mut events) = slot.take().map_or_else(|| duty.connect(), Ok)?;
            match publish::store(&mut session, &mut events, std::slice::from_ref(reply)).await {
                Ok(()) => {
                    *slot = Some((session, events));
                    return Ok(Ok(()));
                }
                Err(refusal) if will_pass(&refusal) => sleep(Backoff::jitter(backoff.fail())).await,
                Err(refusal) => return Ok(Err(refusal)),
            }
        }
    }
}

/// A full topic would not get room meanwhile, since the call that is being answered holds up its retention.
fn will_pass(refusal: &Refusal) -> bool {
    refusal.code != Code::Full && Fault::from(refusal.clone()).blame() == Blame::Receiver
}

impl Format for Relay {
    fn compose(&self, events: &[Event<'_>]) -> Outgoing {
        let (event, record) = (&events[0], &events[0].record);
        let docket = Docket {
            action: record.headers().get(ACTION_HEADER).map(|it| it.to_string()),
            spare_id: derived_id(format_args!("{} {} {}", record.path(), record.id(), record.time().as_micros())),
            awaits_reply: Ticket::on(record).is_some(),
            is_sequenced: record.headers().get(SEQUENCED_HEADER).is_some(),
        };
        let read = |text: &str| Envelope::parse(text.as_bytes(), event.limits);
        read(&event.xml).map(|envelope| self.leg.forward(&envelope, &docket)).unwrap_or_else(|_| {
            // It was published by another protocol, and becomes the Body of a call.
            let mut message = Outgoing::new(Soap::V11, event.action(), Xml::default());
            message.body.insert(&event.xml);
            self.leg.address(message, None, &docket)
        })
    }

    fn listener(&self) -> Option<&dyn Listener> {
        Some(self)
    }
}

impl Listener for Relay {
    fn has_heard<'a>(&'a self, duty: &'a Duty, parcel: &'a Parcel) -> BoxFuture<'a, Result<bool, Refusal>> {
        Box::pin(async move {
            let Some(ticket) = Ticket::on(&parcel.messages[0].record()) else { return Ok(false) };
            match Mailbox::open(duty.connect()?, &ticket.address(&self.path)).await {
                Ok(mut mailbox) => Ok(mailbox.take().is_some()),
                Err(refusal) if refusal.code == Code::Denied => Ok(false),
                Err(refusal) => Err(refusal),
            }
        })
    }

    fn hear<'a>(
        &'a self,
        duty: &'a Duty,
        post_office: &'a PostOffice,
        parcel: &'a Arc<Parcel>,
        answer: Option<Answer>,
    ) -> BoxFuture<'a, Result<Option<String>, Refusal>> {
        Box::pin(self.pass_back(duty, post_office, parcel, answer))
    }
}

/// What comes of a service's answer.
struct Returns {
    /// That of the call.
    soap: Soap,
    /// For a caller that expects it.
    stored: Option<Publication>,
    /// To the call's ReplyTo or FaultTo, unless its caller is waiting.
    posted: Option<Outgoing>,
    /// A failure that nobody is told of.
    rejection: Option<String>,
}

impl Returns {
    fn of(path: &str, record: &Record<'_>, answer: Option<Answer>, limits: &Limits) -> Self {
        let call = Envelope::parse(record.body(), limits).ok();
        let (soap, asked) = (call.as_ref().map_or(Soap::V11, Envelope::soap), call.as_ref().and_then(Addressing::of));
        let ticket = Ticket::on(record);
        let defect = answer.as_ref().and_then(|it| it.defect.as_ref()).filter(|_| ticket.is_some());
        let unreadable = defect.map(|defect| format!("the service's answer cannot be passed on: {defect}"));
        let failure = answer.as_ref().and_then(Answer::failure).or(unreadable);
        let mut reply = answer.and_then(|it| it.envelope).filter(|it| !hop::is_only_for_the_hop(it));
        if let Some(reason) = failure.as_ref().filter(|_| reply.as_ref().and_then(Complaint::of).is_none()) {
            let fault = Fault::new(Blame::Receiver, reason).into_message(soap, None);
            reply = Envelope::parse(fault.write().text.as_bytes(), limits).ok();
        }

        let stored = ticket.as_ref().map(|ticket| {
            let kept = if matches!(record.id(), MessageId::Given(_)) { REPLY_KEPT } else { NAMELESS_REPLY_KEPT };
            let (id, retained_until) = (Some(format!("{ticket}/reply")), Some(HOST_CLOCK.estimate().after(kept)));
            let mut stored = replies::stored(&ticket.address(path), reply.as_ref());
            if let Some(fingerprint) = record.headers().get(FINGERPRINT_HEADER) {
                stored.headers.push(FINGERPRINT_HEADER, fingerprint);
            }
            Publication { id, retained_until, ..stored }
        });
        let is_waited_for = ticket.is_some() && asked.as_ref().is_none_or(|it| it.destination(false).is_anonymous());
        let is_wanted = !is_waited_for && (ticket.is_some() || failure.is_some());
        let posted = asked.zip(reply).filter(|_| is_wanted).and_then(|(asked, reply)| {
            let to = Some(asked.destination(failure.is_some())).filter(|to| !to.is_anonymous() && !to.is_none())?;
            Some(hop::reply(&reply, replies::action_of(&reply), Some(&asked)).routed(Some(asked.answer(to))))
        });
        let rejection = failure.filter(|_| !is_waited_for && posted.is_none());
        Self { soap, stored, posted, rejection }
    }
}
