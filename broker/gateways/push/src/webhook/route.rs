//! What all the couriers of one webhook share.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tidings_core::duty::{Duty, SignedWebhook};
use tidings_gateway::Loss;
use tidings_services::time::HOST_CLOCK;
use tidings_wire::admin::{Webhook, WebhookStatus};
use tidings_wire::{Code, Refusal};

use super::pacing::Pacing;
use super::signing::Signer;
use crate::{AllowList, Roots, Sender, Target};

const CONCURRENCY: RangeInclusive<u16> = 1..=64;
const TIMEOUT_MS: RangeInclusive<u64> = 1..=600_000;
const BACKOFF_MS: RangeInclusive<u64> = 1..=24 * 3_600_000;

pub(super) fn check_settings(settings: &Webhook) -> Result<(Target, Roots), Refusal> {
    let target: Target = settings.url.parse()?;
    let fault = if !CONCURRENCY.contains(&settings.concurrency) {
        "a webhook's concurrency lies between 1 and 64"
    } else if !TIMEOUT_MS.contains(&settings.timeout_ms) {
        "a webhook's timeout lies between 1ms and 10m"
    } else if !(BACKOFF_MS.contains(&settings.backoff_ms) && BACKOFF_MS.contains(&settings.max_backoff_ms)) {
        "a webhook's back-off, and its longest, lie between 1ms and 1d"
    } else if settings.ca.is_some() && !target.is_secure() {
        "a CA is of use only for an https:// URL; change the URL, or do without the CA"
    } else {
        return Ok((target, settings.ca.as_deref().map(Roots::from_pem).transpose()?.unwrap_or_default()));
    };
    Err(Refusal::bad_request(fault))
}

pub(super) struct Route {
    pub(super) duty: Duty,
    pub(super) signer: Signer,
    /// As it is before any failure.
    pub(super) pacing: Pacing,
    /// Each courier has another like it.
    pub(super) sender: Sender,
    /// The catalog's entries, and what has been made of them.
    allowed: Mutex<(Arc<[String]>, Arc<AllowList>)>,
    status: Arc<Mutex<WebhookStatus>>,
}

impl Route {
    pub(super) fn new(duty: &Duty, webhook: &SignedWebhook) -> Result<Self, Refusal> {
        let (target, roots) = check_settings(&webhook.settings)?;
        let status = Arc::new(Mutex::new(WebhookStatus::default()));
        let shown = status.clone();
        duty.report(move || shown.lock().clone());
        Ok(Self {
            duty: duty.clone(),
            signer: Signer::new(webhook.secrets())?,
            pacing: Pacing::new(&webhook.settings),
            sender: Sender::new(target, roots, Duration::from_millis(webhook.settings.timeout_ms)),
            allowed: Mutex::default(),
            status,
        })
    }

    /// As it is now.
    pub(super) fn allow_list(&self) -> Arc<AllowList> {
        let entries = self.duty.destinations();
        let (known, list) = &mut *self.allowed.lock();
        if !Arc::ptr_eq(known, &entries) {
            (*list, *known) = (Arc::new(AllowList::new(&entries)), entries);
        }
        list.clone()
    }

    pub(super) fn note_success(&self, is_message: bool) {
        let status = &mut *self.status.lock();
        status.delivered += u64::from(is_message);
        status.last_success = Some(HOST_CLOCK.estimate());
        if status.failing_since.take().is_some() {
            tracing::info!(webhook = ?self.duty.name(), "the receiver accepts messages again");
        }
    }

    /// Only the first of a series is logged.
    pub(super) fn note_failure(&self, reason: &str, was_attempt: bool) {
        let status = &mut *self.status.lock();
        if status.failing_since.is_none() {
            status.failing_since = Some(HOST_CLOCK.estimate());
            tracing::warn!(webhook = ?self.duty.name(), to = self.sender.target().origin(), ?reason, "a delivery has failed");
        }
        status.failures += u64::from(was_attempt);
        status.last_error = Some(reason.to_owned());
    }

    pub(super) fn note_expiry(&self) {
        self.status.lock().expired += 1;
    }

    pub(super) fn note_loss(&self, loss: &Loss) {
        self.status.lock().gaps += 1;
        let (kind, at, reason) = (loss.kind.name(), loss.to_string(), &loss.reason);
        tracing::warn!(webhook = ?self.duty.name(), kind, ?at, ?reason, "messages cannot be delivered");
    }
}
