//! What follows an attempt, and after how long. It has no I/O and no clock.

use std::time::Duration;

use http::StatusCode;
use tidings_wire::admin::Webhook;

use crate::{Backoff, Reply, SendError};

/// How often a webhook that is not allowed to send looks again.
const LOOK_EVERY: Duration = Duration::from_secs(1);

/// What becomes of a parcel.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Fate {
    Delivered,
    /// It is skipped, as it would have been had it expired in the durable.
    Expired,
    /// Nothing was sent, and it costs no attempt.
    Held(String),
    Failed(String),
    /// It has failed, and that was its last attempt.
    Exhausted(String),
    /// The receiver will never take it.
    Rejected(String),
    /// It is a notice, and the receiver has no use for it. That says nothing of how the receiver fares.
    Declined,
}

/// One courier's patience. The back-off outlasts a message that is given up, so that a receiver which is down, or
/// refuses everything, loses messages ever more slowly.
#[derive(Clone, Debug)]
pub(super) struct Pacing {
    max_attempts: u16,
    backoff: Backoff,
}

impl Pacing {
    pub(super) fn new(settings: &Webhook) -> Self {
        let [first, longest] = [settings.backoff_ms, settings.max_backoff_ms].map(Duration::from_millis);
        Self { max_attempts: settings.max_attempts, backoff: Backoff::new(first, longest) }
    }

    /// Returns the fate of the parcel whose `attempt` that was, and the rest before any other request.
    pub(super) fn judge(
        &mut self,
        outcome: Result<Reply, SendError>,
        attempt: u32,
        is_notice: bool,
    ) -> (Fate, Duration) {
        let (reason, status, asked) = match outcome {
            Ok(Reply { status, .. }) if status.is_success() => {
                self.backoff.succeed();
                return (Fate::Delivered, Duration::ZERO);
            }
            Ok(Reply { status, .. }) if is_notice && declines(status) => return (Fate::Declined, Duration::ZERO),
            Ok(Reply { status, retry_after }) => (describe(status), Some(status), retry_after),
            Err(SendError::NotAllowed(refusal)) => return (Fate::Held(refusal.message), LOOK_EVERY),
            Err(SendError::Failed(reason)) => (reason, None, None),
        };
        let wait = self.backoff.fail();
        let fate = if status == Some(StatusCode::UNPROCESSABLE_ENTITY) {
            Fate::Rejected(reason)
        } else if self.max_attempts > 0 && attempt >= self.max_attempts.into() {
            Fate::Exhausted(format!("{reason} (attempt {attempt} of {attempt})"))
        } else {
            Fate::Failed(reason)
        };
        (fate, wait.max(asked.unwrap_or_default()))
    }
}

/// A receiver that knows nothing of notices must be neither stuck nor slowed.
fn declines(status: StatusCode) -> bool {
    status.is_client_error() && !matches!(status, StatusCode::REQUEST_TIMEOUT | StatusCode::TOO_MANY_REQUESTS)
}

fn describe(status: StatusCode) -> String {
    let remedy = if status.is_redirection() { ", and redirects are not followed; give the final URL" } else { "" };
    format!("the receiver answered {status}{remedy}")
}

#[cfg(test)]
mod tests {
    use tidings_wire::{Code, Refusal};

    use super::*;

    fn answer(status: u16, retry_after: Option<u64>) -> Result<Reply, SendError> {
        Ok(Reply { status: StatusCode::from_u16(status).unwrap(), retry_after: retry_after.map(Duration::from_secs) })
    }

    /// How many messages of an endless backlog are given up within that time.
    fn given_up(time: Duration, outcome: impl Fn() -> Result<Reply, SendError>) -> u32 {
        let (mut pacing, mut passed, mut attempt, mut lost) = (Pacing::new(&Webhook::default()), Duration::ZERO, 1, 0);
        while passed < time {
            let (fate, rest) = pacing.judge(outcome(), attempt, false);
            (attempt, lost) = if matches!(fate, Fate::Failed(_)) { (attempt + 1, lost) } else { (1, lost + 1) };
            passed += rest;
        }
        lost
    }

    #[test]
    fn by_default_an_hours_outage_costs_nothing_and_a_days_costs_little() {
        let (hour, down) = (Duration::from_secs(3600), || Err(SendError::Failed("refused".into())));
        assert_eq!([given_up(hour, down), given_up(24 * hour, down)], [0, 14]);
        assert_eq!(given_up(hour, || answer(400, None)), 0);
        assert_eq!(given_up(hour, || answer(422, None)), 65);
    }

    #[test]
    fn the_wait_doubles_heeds_the_receiver_and_ends_with_a_success() {
        let mut pacing = Pacing::new(&Webhook::default());
        let answers = [(500, None), (302, None), (429, Some(90)), (503, Some(1)), (204, None), (500, None)];
        let rests = answers.map(|(status, asked)| pacing.judge(answer(status, asked), 1, false).1.as_secs());
        assert_eq!(rests, [1, 2, 90, 8, 0, 1]);
    }

    #[test]
    fn what_is_not_allowed_is_never_given_up_and_a_refused_notice_is_at_once() {
        let mut pacing = Pacing::new(&Webhook::default());
        let forbidden = Err(SendError::NotAllowed(Refusal::new(Code::Denied, "no")));
        assert_eq!(pacing.judge(forbidden, u32::MAX, false).0, Fate::Held("no".into()));
        assert_eq!(pacing.judge(answer(415, None), 1, true), (Fate::Declined, Duration::ZERO));
        assert!(matches!(pacing.judge(answer(429, None), 1, true).0, Fate::Failed(_)));
    }
}
