//! Carries one parcel at a time to the receiver, and rests after each failure.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tidings_gateway::{Receiver, Tag};
use tidings_services::time::HOST_CLOCK;
use tidings_wire::Verdict;
use tokio::time::timeout;

use super::pacing::{Fate, Pacing};
use super::parcel::Parcel;
use super::route::Route;
use super::signing::Stamp;
use crate::{Backoff, Sender};

/// A larger body takes too long to hash on an async thread.
const QUICK_TO_SIGN: usize = 128 << 10;

pub(super) struct Courier {
    route: Arc<Route>,
    sender: Sender,
    pacing: Pacing,
    parcel: Option<Parcel>,
    /// What the last attempt has made of the parcel, until that is reported.
    fate: Option<Fate>,
    /// What it owes the receiver before its next request.
    rest: Duration,
}

impl Courier {
    pub(super) fn new(route: Arc<Route>) -> Self {
        let (sender, pacing) = (route.sender.another(), route.pacing.clone());
        Self { route, sender, pacing, parcel: None, fate: None, rest: Duration::ZERO }
    }

    pub(super) fn is_free(&self) -> bool {
        self.parcel.is_none() && self.rest.is_zero()
    }

    pub(super) fn carrying(self, parcel: Parcel) -> Self {
        Self { parcel: Some(parcel), ..self }
    }

    /// Takes its rest, or else makes one attempt.
    pub(super) async fn advance(mut self) -> Self {
        if !self.rest.is_zero() {
            let rest = Backoff::jitter(std::mem::take(&mut self.rest));
            let _ = timeout(rest, self.route.duty.ending()).await;
        } else if let Some(mut parcel) = self.parcel.take() {
            self.fate = Some(self.attempt(&mut parcel).await);
            self.parcel = Some(parcel);
        }
        self
    }

    async fn attempt(&mut self, parcel: &mut Parcel) -> Fate {
        if parcel.has_expired(HOST_CLOCK.estimate()) {
            return Fate::Expired;
        }
        let (id, body) = (parcel.id(&self.route.duty), parcel.body());
        let Some(stamp) = self.sign(&id, &body).await else { return Fate::Held("the broker is stopping".to_owned()) };
        let Some(headers) = parcel.headers(self.route.duty.name(), &id, &stamp) else {
            return Fate::Rejected("it has more or longer headers than HTTP can carry".to_owned());
        };
        let outcome = self.sender.post(&self.route.allow_list(), &headers, &body).await;
        let attempt = parcel.attempts.saturating_add(1);
        let (fate, rest) = self.pacing.judge(outcome, attempt, parcel.is_notice());
        self.rest = rest;
        if !matches!(fate, Fate::Held(_)) {
            parcel.attempts = attempt;
        }
        fate
    }

    async fn sign(&self, id: &str, body: &Bytes) -> Option<Stamp> {
        if body.len() <= QUICK_TO_SIGN {
            return Some(self.route.signer.sign(id, body, HOST_CLOCK.estimate()));
        }
        let (route, id, body) = (self.route.clone(), id.to_owned(), body.clone());
        tokio::task::spawn_blocking(move || route.signer.sign(&id, &body, HOST_CLOCK.estimate())).await.ok()
    }

    /// Tells the status and the durable what has happened, and lets go of a parcel that is done with. Returns its tag.
    pub(super) fn report(&mut self, receiver: &mut Receiver) -> Option<Tag> {
        let parcel = self.parcel.take()?;
        let fate = self.fate.take();
        match &fate {
            None | Some(Fate::Declined) => {}
            Some(Fate::Delivered) => self.route.tally.note_success((!parcel.is_notice()).into()),
            Some(Fate::Expired) => self.route.tally.note_expiry(),
            Some(Fate::Held(reason)) => self.route.tally.note_failure(reason, false),
            Some(Fate::Failed(reason) | Fate::Exhausted(reason) | Fate::Rejected(reason)) => {
                self.route.tally.note_failure(reason, true);
            }
        }
        let verdict = match &fate {
            None | Some(Fate::Held(_) | Fate::Failed(_)) => {
                self.parcel = Some(parcel).filter(|parcel| parcel.is_wanted(receiver));
                return None;
            }
            // The durable allows one failure, so this makes it a dead letter for the reason `attempts`.
            Some(Fate::Exhausted(reason)) if !parcel.is_notice() => Verdict::Retry(reason),
            Some(Fate::Rejected(reason)) if !parcel.is_notice() => Verdict::Reject(reason),
            Some(_) => Verdict::Done,
        };
        receiver.judge(parcel.tag(), verdict);
        Some(parcel.tag())
    }
}
