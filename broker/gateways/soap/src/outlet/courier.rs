//! Delivery by plain SOAP: one message at a time, each until it is taken.

use std::sync::Arc;
use std::time::Duration;

use tidings_push::{Backoff, SendError};
use tidings_services::time::HOST_CLOCK;
use tidings_wire::{Refusal, Verdict};
use tokio::time::timeout;

use super::{Ending, Outlet, Parcel, Tray};
use crate::post::{Answer, backoff};

/// How often an outlet that is not allowed to send looks again.
pub(crate) const LOOK_EVERY: Duration = Duration::from_secs(1);

pub(super) async fn deliver(outlet: Outlet) -> Result<Option<Ending>, Refusal> {
    let mut courier = Courier { tray: outlet.open_tray(1).await?, outlet, backoff: backoff() };
    // A relay stores each verdict before it goes on, so only its first parcel can have been answered already.
    let mut is_first = true;
    loop {
        let parcel = tokio::select! {
            biased;
            () = courier.outlet.duty.ending() => return courier.tray.close().await.map(|()| None),
            parcel = courier.tray.next() => parcel?,
        };
        if std::mem::take(&mut is_first) && courier.outlet.has_heard(&parcel).await? {
            courier.tray.judge(&parcel, Verdict::Done);
        } else if let Some(ending) = courier.carry(parcel).await? {
            return Ok(Some(ending));
        }
        if courier.outlet.is_relay() {
            courier.tray.store_verdicts().await?;
        }
    }
}

struct Courier {
    outlet: Outlet,
    tray: Tray,
    backoff: Backoff,
}

impl Courier {
    /// Returns once the parcel has its verdict, or the duty is ending, or is to be ended.
    async fn carry(&mut self, mut parcel: Arc<Parcel>) -> Result<Option<Ending>, Refusal> {
        let mut written = None;
        loop {
            if let Some(rest) = self.tray.weed(&parcel, HOST_CLOCK.estimate()) {
                (parcel, written) = (Arc::new(rest), None);
            }
            let message = match &written {
                _ if parcel.messages.is_empty() => return Ok(None),
                Some(message) => message,
                None => written.insert(self.outlet.compose(&parcel).await?.write()),
            };
            let (reason, answer) = match self.outlet.post.send(message).await {
                Ok(answer) => match answer.failure().filter(|_| !(self.outlet.is_relay() && answer.is_final())) {
                    Some(reason) => (reason, Some(answer)),
                    None => return self.settle(&parcel, answer).await.map(|()| None),
                },
                Err(SendError::NotAllowed(refusal)) => {
                    self.outlet.tally.note_failure(&refusal.message, false);
                    if self.rest(LOOK_EVERY).await { continue } else { return Ok(None) }
                }
                Err(failure) => (failure.to_string(), None),
            };
            // To a relay, only a final answer says anything of its call or its service.
            let last_word = answer.as_ref().filter(|_| !self.outlet.is_relay());
            if self.outlet.note_failure(&reason).is_some() || last_word.is_some_and(Answer::is_gone) {
                return Ok(Some(Ending::Undeliverable(reason)));
            }
            let is_rejected = last_word.and_then(Answer::complaint).is_some_and(|it| it.blames_sender());
            if is_rejected {
                self.tray.judge(&parcel, Verdict::Reject(&reason));
            }
            // The wait outlasts a rejected message, so that a sink which refuses everything loses ever fewer.
            let wait = self.backoff.fail().max(answer.and_then(|it| it.reply.retry_after).unwrap_or_default());
            if !self.rest(wait).await || is_rejected {
                return Ok(None);
            }
        }
    }

    /// Is done with a parcel that the receiver has taken.
    async fn settle(&mut self, parcel: &Arc<Parcel>, answer: Answer) -> Result<(), Refusal> {
        let rejection = self.outlet.hear(parcel, Some(answer)).await?;
        self.tray.judge(parcel, rejection.as_deref().map_or(Verdict::Done, Verdict::Reject));
        self.outlet.note_success(parcel.messages.len());
        self.backoff.succeed();
        Ok(())
    }

    /// Says whether the duty goes on.
    async fn rest(&mut self, wait: Duration) -> bool {
        timeout(Backoff::jitter(wait), self.outlet.duty.ending()).await.is_err()
    }
}
