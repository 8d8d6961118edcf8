//! Posts SOAP messages with the webhooks' sender, to the destinations that are allowed for those.
//!
//! All that the broker sends unasked goes by a [`Post`], which protects it for its destination and opens the [`Answer`].

mod answer;

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::Method;
use tidings_core::Broker;
use tidings_push::{AllowListCache, Backoff, Reply, Roots, SendError, Sender, Target};
use tidings_wire::Refusal;
use tidings_wire::units::show_size;
use tokio::sync::Semaphore;
use tokio::time::sleep;

pub(crate) use self::answer::Answer;
use crate::envelope::{Blame, Envelope, Fault, Label, Outgoing, Written};
use crate::security::{Peer, Protection, Security};

/// Of an answer that says no more than that a message has arrived, or why it has not.
const SHORT_ANSWER: usize = 1 << 20;

/// What replies and notices may have together while they are posted. Each counts as `LEAST_WEIGHT` at least.
const LOOSE_BYTES: usize = 64 << 20;
const LEAST_WEIGHT: usize = 64 << 10;
/// What HTTP's 202 gets before the reply is posted. Apache CXF loses a reply that overtakes it.
const HEAD_START: Duration = Duration::from_millis(50);
const LOOSE_ATTEMPTS: u32 = 5;
const LOOSE_TIMEOUT: Duration = Duration::from_secs(10);

pub(crate) fn backoff() -> Backoff {
    Backoff::new(Duration::from_millis(250), Duration::from_secs(30))
}

/// What all that is posted shares.
pub(crate) struct PostOffice {
    allowed: Arc<AllowListCache>,
    loose: Arc<Semaphore>,
    security: Arc<Security>,
}

impl PostOffice {
    pub(crate) fn new(security: Arc<Security>) -> Self {
        Self { allowed: Arc::default(), loose: Arc::new(Semaphore::new(LOOSE_BYTES)), security }
    }

    /// Refuses what is no URL, or is not allowed.
    pub(crate) fn permit(&self, broker: &Broker, url: &str) -> Result<(), Refusal> {
        self.allowed.of(broker.destinations()).permit(&url.parse()?)
    }

    /// `time_allowed` is for each request.
    pub(crate) fn open(&self, broker: &Broker, target: Target, roots: Roots, time_allowed: Duration) -> Post {
        let peer = self.security.peer_at(target.url());
        Post {
            broker: broker.clone(),
            allowed: self.allowed.clone(),
            sender: Sender::new(target, roots, time_allowed),
            largest_answer: SHORT_ANSWER,
            security: self.security.clone(),
            protection: peer.as_ref().map(|peer| peer.protection.clone()).unwrap_or_default(),
            peer,
        }
    }

    /// Posts a message where its route says, with a few attempts. It is not stored, and nobody waits for it.
    pub(crate) fn send_later(&self, broker: &Broker, message: Outgoing) {
        self.send_protected(broker, message, &Protection::default());
    }

    /// The same, with more protection than its destination has anyway.
    pub(crate) fn send_protected(&self, broker: &Broker, message: Outgoing, protection: &Protection) {
        let Some(Ok(target)) = message.route.as_ref().map(|route| route.to.address.parse::<Target>()) else { return };
        let (written, origin) = (message.write(), target.origin().to_owned());
        let weight = written.size().clamp(LEAST_WEIGHT, LOOSE_BYTES) as u32;
        let room = self.loose.clone().try_acquire_many_owned(weight);
        let mut post = self.open(broker, target, Roots::default(), LOOSE_TIMEOUT);
        post.protection = protection.clone().with(&post.protection);
        let is_reply = message.route.is_some_and(|route| route.relates_to.is_some());
        tokio::spawn(async move {
            if is_reply && room.is_ok() {
                sleep(HEAD_START).await;
            }
            let outcome = match room {
                Ok(_room) => post.persist(&written).await,
                Err(_) => Err("too many are under way".to_owned()),
            };
            if let Err(reason) = outcome {
                tracing::warn!(to = origin, action = ?written.action, ?reason, "a SOAP message is given up");
            }
        });
    }
}

/// Posts to one URL, a message at a time.
pub(crate) struct Post {
    broker: Broker,
    allowed: Arc<AllowListCache>,
    sender: Sender,
    largest_answer: usize,
    security: Arc<Security>,
    /// What each attempt is given afresh.
    protection: Protection,
    peer: Option<Arc<Peer>>,
}

impl Post {
    pub(crate) fn target(&self) -> &Target {
        self.sender.target()
    }

    /// Takes answers as large as any message.
    pub(crate) fn expect_replies(&mut self) {
        self.largest_answer = Envelope::largest(self.broker.limits());
    }

    pub(crate) async fn send(&mut self, message: &Written) -> Result<Answer, SendError> {
        let limits = self.broker.limits();
        let (headers, body) = match self.security.protect(message.clone(), &self.protection, limits).await {
            Ok(protected) => protected.pack(),
            Err(fault) if fault.blame() == Blame::Sender => return Ok(Answer::unsent(message.soap, &fault, limits)),
            Err(fault) => return Err(SendError::Failed(fault.reason().to_owned())),
        };
        let allowed = self.allowed.of(self.broker.destinations());
        let response = self.sender.exchange(&allowed, (&Method::POST, &headers, &body), self.largest_answer).await?;
        let (reply, label) = (Reply::of(&response), Label::of(response.headers()));
        let read = match response.into_body() {
            None => Err(format!("it has more than {}", show_size(self.largest_answer as u64))),
            Some(body) if body.trim_ascii().is_empty() => Ok(None),
            Some(body) => self.read(label, body).await.map(Some).map_err(|fault| fault.reason().to_owned()),
        };
        Ok(Answer { reply, defect: read.as_ref().err().cloned(), envelope: read.ok().flatten() })
    }

    async fn read(&self, label: Label, body: Bytes) -> Result<Envelope, Fault> {
        let envelope = Envelope::receive(label, body, self.broker.limits()).await?;
        let Some(peer) = &self.peer else { return Ok(envelope) };
        let (opened, from) = (self.security.open_answer(envelope, peer, self.broker.limits()), self.target().origin());
        opened.await.inspect_err(|fault| tracing::debug!(from, reason = fault.reason(), "a SOAP answer is passed over"))
    }

    /// The document at its URL, if there is one.
    pub(crate) async fn get(&mut self) -> Option<Bytes> {
        let (allowed, (headers, body)) = (self.allowed.of(self.broker.destinations()), Default::default());
        let response = self.sender.exchange(&allowed, (&Method::GET, &headers, &body), self.largest_answer).await;
        response.ok().filter(|it| it.status().is_success())?.into_body()
    }

    async fn persist(&mut self, message: &Written) -> Result<(), String> {
        let (mut backoff, mut attempts) = (backoff(), 1);
        loop {
            match self.send(message).await.map_or_else(|cause| Some(cause.to_string()), |answer| answer.failure()) {
                None => return Ok(()),
                Some(reason) if attempts == LOOSE_ATTEMPTS => return Err(reason),
                Some(_) => attempts += 1,
            }
            sleep(Backoff::jitter(backoff.fail())).await;
        }
    }
}
