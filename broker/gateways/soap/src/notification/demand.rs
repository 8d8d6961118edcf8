//! Publishing on demand: the broker subscribes to a publisher, and pauses that while nobody listens.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use tidings_core::Broker;
use tidings_core::duty::Duty;
use tidings_push::Roots;
use tidings_services::time::HOST_CLOCK;
use tidings_wire::{Code, Refusal};
use tokio::time::{Instant, timeout};

use super::operations::{PAUSE, RESUME, SUBSCRIBE};
use super::topics::Topics;
use super::{RENEW, UNSUBSCRIBE, WSNT, WSRF_R};
use crate::addressing::{Reference, Route};
use crate::envelope::{Envelope, Outgoing, Soap};
use crate::post::{Answer, PostOffice};
use crate::wsdl::Operation;
use crate::xml::time::{read_time, show_duration};
use crate::xml::{Element, Xml};

const LOOK_EVERY: Duration = Duration::from_millis(500);
const TIME_TO_ANSWER: Duration = Duration::from_secs(10);
/// A shorter one is renewed no more often than this would be.
const SHORTEST_LEASE: Duration = Duration::from_secs(1);

/// A publisher that is to be asked for its messages.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Supplier {
    soap: Soap,
    publisher: Reference,
    /// The broker, as the publisher knows it.
    consumer: Reference,
    /// One subscription each, since a filter with several would select only what is in all of them.
    offers: Vec<Offer>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Offer {
    topics: Topics,
    /// Once the publisher has granted it.
    subscription: Option<Subscription>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Subscription {
    manager: Reference,
    /// For how long the publisher has granted it, unless that is for ever.
    lease_ms: Option<u64>,
}

/// What this run has told the manager of one subscription.
struct Told {
    is_wanted: Option<bool>,
    renewal: Instant,
}

/// Why attending to a supplier stops.
pub(super) enum Turn {
    /// Its subscriptions have changed, which has to be stored.
    Changed,
    Ended,
}

impl Supplier {
    pub(super) fn new(soap: Soap, publisher: Reference, consumer: Reference, topics: Vec<Topics>) -> Self {
        let offers = topics.into_iter().map(|topics| Offer { topics, subscription: None }).collect();
        Self { soap, publisher, consumer, offers }
    }

    /// Makes a subscription that is lacking, or else keeps them all in step with the demand.
    pub(super) async fn attend(&mut self, office: &PostOffice, duty: &Duty) -> Result<Turn, Refusal> {
        let line = Line { office, broker: duty.broker(), soap: self.soap };
        if let Some(offer) = self.offers.iter_mut().find(|offer| offer.subscription.is_none()) {
            offer.subscription = Some(line.subscribe(&self.publisher, &self.consumer, &offer.topics).await?);
            return Ok(Turn::Changed);
        }
        let mut told = Vec::from_iter(self.offers.iter().map(|_| Told { is_wanted: None, renewal: Instant::now() }));
        loop {
            for (offer, told) in self.offers.iter_mut().zip(&mut told) {
                let Some(subscription) = &offer.subscription else { continue };
                let is_wanted = duty.broker().may_have_listeners(&offer.topics.pattern().parse()?).await;
                match line.update(subscription, told, is_wanted).await {
                    Err(forgotten) if forgotten.code == Code::NotFound => {
                        offer.subscription = None;
                        return Ok(Turn::Changed);
                    }
                    outcome => outcome?,
                }
            }
            if timeout(LOOK_EVERY, duty.ending()).await.is_ok() {
                return Ok(Turn::Ended);
            }
        }
    }

    /// Ends its subscriptions, without waiting for that.
    pub(super) fn dismiss(&self, office: &PostOffice, broker: &Broker) {
        for subscription in self.offers.iter().filter_map(|offer| offer.subscription.as_ref()) {
            office.send_later(broker, request(self.soap, &subscription.manager, &UNSUBSCRIBE, |_| {}));
        }
    }
}

fn request(soap: Soap, to: &Reference, operation: &Operation, fill: impl FnOnce(&mut Xml)) -> Outgoing {
    let route = Route { reply_to: Some(Reference::anonymous(to.wsa)), ..Route::to(to.clone()) };
    Outgoing::new(soap, operation.action, Xml::of(WSNT, operation.name, fill)).routed(Some(route))
}

/// The way to a publisher and its managers.
struct Line<'a> {
    office: &'a PostOffice,
    broker: &'a Broker,
    soap: Soap,
}

impl Line<'_> {
    async fn subscribe(&self, to: &Reference, consumer: &Reference, topics: &Topics) -> Result<Subscription, Refusal> {
        let fill = |xml: &mut Xml| {
            consumer.write(WSNT, "ConsumerReference", xml);
            xml.element(WSNT, "Filter", |xml| topics.write("TopicExpression", xml));
        };
        let answer = self.ask(to, &SUBSCRIBE, fill).await?;
        let response = answer.envelope.as_ref().and_then(Envelope::payload);
        let manager = response.and_then(|it| it.child(WSNT, "SubscriptionReference"));
        let manager = manager.map_or(Err("is missing".into()), Reference::read).map_err(|cause| {
            Refusal::new(Code::Unavailable, format_args!("the publisher's SubscriptionReference {cause}"))
        })?;
        Ok(Subscription { manager, lease_ms: response.and_then(lease_in).map(|lease| lease.as_millis() as u64) })
    }

    /// Renews, pauses or resumes it, as far as that is due.
    async fn update(&self, subscription: &Subscription, told: &mut Told, is_wanted: bool) -> Result<(), Refusal> {
        if let Some(lease) = subscription.lease_ms.map(Duration::from_millis).filter(|_| told.renewal <= Instant::now())
        {
            told.renewal = Instant::now() + lease / 2;
            let fill = |xml: &mut Xml| xml.leaf(WSNT, "TerminationTime", &show_duration(lease));
            self.ask(&subscription.manager, &RENEW, fill).await?;
        }
        if told.is_wanted.replace(is_wanted) != Some(is_wanted) {
            self.ask(&subscription.manager, if is_wanted { &RESUME } else { &PAUSE }, |_| {}).await?;
        }
        Ok(())
    }

    /// The refusal is `NotFound` if the receiver no longer knows what it is asked about.
    async fn ask(&self, to: &Reference, operation: &Operation, fill: impl FnOnce(&mut Xml)) -> Result<Answer, Refusal> {
        let failed = |code, cause| Refusal::new(code, format_args!("{} has failed: {cause}", operation.name));
        let message = request(self.soap, to, operation, fill).write();
        let mut post = self.office.open(self.broker, to.address.parse()?, Roots::default(), TIME_TO_ANSWER);
        let answer = post.send(&message).await.map_err(|cause| failed(Code::Unavailable, cause.to_string()))?;
        let Some(reason) = answer.failure() else { return Ok(answer) };
        let mut within = answer.envelope.iter().flat_map(|envelope| envelope.body().descendants());
        let is_unknown = answer.is_gone() || within.any(|it| it.is(WSRF_R, "ResourceUnknownFault"));
        Err(failed(if is_unknown { Code::NotFound } else { Code::Unavailable }, reason))
    }
}

/// By the publisher's own clock, if its response has that.
fn lease_in(response: Element<'_>) -> Option<Duration> {
    let time = |name| read_time(&response.child(WSNT, name)?.text());
    let now = time("CurrentTime").unwrap_or_else(|| HOST_CLOCK.estimate());
    Some(time("TerminationTime")?.since(now).max(SHORTEST_LEASE))
}
