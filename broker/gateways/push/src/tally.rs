//! How a duty's deliveries fare, for its status and for the log.

use std::sync::Arc;

use parking_lot::Mutex;
use tidings_core::duty::Duty;
use tidings_gateway::Loss;
use tidings_services::time::HOST_CLOCK;
use tidings_wire::admin::WebhookStatus;

use crate::Target;

/// The counts of one run of a duty.
pub struct Tally {
    duty: String,
    origin: String,
    status: Arc<Mutex<WebhookStatus>>,
}

impl Tally {
    /// From now on it is the duty's status.
    pub fn new(duty: &Duty, target: &Target) -> Self {
        let status = Arc::new(Mutex::new(WebhookStatus::default()));
        let shown = status.clone();
        duty.report(move || shown.lock().clone());
        Self { duty: duty.key().to_owned(), origin: target.origin().to_owned(), status }
    }

    /// The receiver has accepted a request, which held so many messages.
    pub fn note_success(&self, messages: u64) {
        let status = &mut *self.status.lock();
        status.delivered += messages;
        status.last_success = Some(HOST_CLOCK.estimate());
        if status.failing_since.take().is_some() {
            tracing::info!(duty = ?self.duty, "the receiver accepts messages again");
        }
    }

    /// Only the first of a series is logged.
    pub fn note_failure(&self, reason: &str, was_attempt: bool) {
        let status = &mut *self.status.lock();
        if status.failing_since.is_none() {
            status.failing_since = Some(HOST_CLOCK.estimate());
            tracing::warn!(duty = ?self.duty, to = self.origin, ?reason, "a delivery has failed");
        }
        status.failures += u64::from(was_attempt);
        status.last_error = Some(reason.to_owned());
    }

    /// A message has expired in hand.
    pub fn note_expiry(&self) {
        self.status.lock().expired += 1;
    }

    /// There are messages that it will never have.
    pub fn note_loss(&self, loss: &Loss) {
        self.status.lock().gaps += 1;
        let (kind, at, reason) = (loss.kind.name(), loss.to_string(), &loss.reason);
        tracing::warn!(duty = ?self.duty, kind, ?at, ?reason, "messages cannot be delivered");
    }
}
