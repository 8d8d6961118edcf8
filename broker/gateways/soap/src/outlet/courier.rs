//! Delivery by plain SOAP: one message at a time, each until it is taken.

use std::sync::Arc;
use std::time::Duration;

use tidings_push::{Backoff, SendError};
use tidings_wire::{Refusal, Verdict};
use tokio::time::timeout;

use super::{Ending, Outlet, Parcel, Tray};
use crate::post::backoff;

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
        } else if let Some(ending) = courier.carry(&parcel).await? {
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
    async fn carry(&mut self, parcel: &Arc<Parcel>) -> Result<Option<Ending>, Refusal> {
        let message = self.outlet.compose(parcel).await?.write();
        let answer = loop {
            let (reason, answer) = match self.outlet.post.send(&message).await {
                Ok(answer) => match answer.failure() {
                    Some(_) if self.outlet.is_relay() && answer.is_final() => break answer,
                    Some(reason) => (reason, Some(answer)),
                    None => break answer,
                },
                Err(SendError::NotAllowed(refusal)) => {
                    self.outlet.tally.note_failure(&refusal.message, false);
                    if self.rest(LOOK_EVERY).await { continue } else { return Ok(None) }
                }
                Err(failure) => (failure.to_string(), None),
            };
            let is_gone = answer.as_ref().is_some_and(|answer| answer.is_gone());
            let ending = self.outlet.note_failure(&reason);
            if ending.is_some() || (is_gone && self.outlet.patience.is_some()) {
                return Ok(Some(Ending::Undeliverable(reason)));
            }
            let complaint = answer.as_ref().and_then(|it| it.complaint());
            let is_rejected = complaint.is_some_and(|it| it.blames_sender()) && !self.outlet.is_relay();
            if is_rejected {
                self.tray.judge(parcel, Verdict::Reject(&reason));
            }
            // The wait outlasts a rejected message, so that a sink which refuses everything loses ever fewer.
            let wait = self.backoff.fail().max(answer.and_then(|it| it.reply.retry_after).unwrap_or_default());
            if !self.rest(wait).await || is_rejected {
                return Ok(None);
            }
        };
        self.outlet.settle(&mut self.tray, parcel, Some(answer)).await?;
        self.backoff.succeed();
        Ok(None)
    }

    /// Says whether the duty goes on.
    async fn rest(&mut self, wait: Duration) -> bool {
        timeout(Backoff::jitter(wait), self.outlet.duty.ending()).await.is_err()
    }
}
