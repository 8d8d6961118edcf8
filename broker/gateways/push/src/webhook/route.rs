//! What all the couriers of one webhook share.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use tidings_core::duty::{Duty, SignedWebhook};
use tidings_wire::Refusal;
use tidings_wire::admin::Webhook;

use super::pacing::Pacing;
use super::signing::Signer;
use crate::{AllowList, AllowListCache, Roots, Sender, Tally, Target};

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
    pub(super) tally: Tally,
    allowed: AllowListCache,
}

impl Route {
    pub(super) fn new(duty: &Duty, webhook: &SignedWebhook) -> Result<Self, Refusal> {
        let (target, roots) = check_settings(&webhook.settings)?;
        Ok(Self {
            duty: duty.clone(),
            signer: Signer::new(webhook.secrets())?,
            pacing: Pacing::new(&webhook.settings),
            tally: Tally::new(duty, &target),
            sender: Sender::new(target, roots, Duration::from_millis(webhook.settings.timeout_ms)),
            allowed: AllowListCache::default(),
        })
    }

    /// As it is now.
    pub(super) fn allow_list(&self) -> Arc<AllowList> {
        self.allowed.of(self.duty.destinations())
    }
}
