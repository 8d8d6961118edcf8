//! Webhooks and destinations, as they are shown.

use std::time::Duration;

use serde::Serialize;
use tidings_client::admin::{DutyInfo, DutyState, Webhook, WebhookInfo, WebhookStatus};
use tidings_wire::units::show_duration;

use crate::console::counted;
use crate::listing::{Listed, or_dash, show_time};

/// Every setting, named as its flag is.
pub(crate) fn show_settings(webhook: &Webhook) -> Vec<(&'static str, String)> {
    let time = |millis| show_duration(Duration::from_millis(millis));
    vec![
        ("pattern", webhook.pattern.clone()),
        ("filters", webhook.filters.to_string()),
        ("to", webhook.url.clone()),
        ("ca", show_roots(webhook.ca.as_deref())),
        ("concurrency", webhook.concurrency.to_string()),
        ("timeout", time(webhook.timeout_ms)),
        ("max-attempts", if webhook.max_attempts == 0 { "any".to_owned() } else { webhook.max_attempts.to_string() }),
        ("backoff", time(webhook.backoff_ms)),
        ("max-backoff", time(webhook.max_backoff_ms)),
        ("max-lag", if webhook.max_lag_ms == 0 { "never".to_owned() } else { time(webhook.max_lag_ms) }),
        ("dead-letter", webhook.dead_letter.clone().unwrap_or_else(|| "the usual".to_owned())),
    ]
}

pub(crate) fn show_roots(pem: Option<&str>) -> String {
    let certificates = |pem: &str| counted(pem.matches("BEGIN CERTIFICATE").count() as u64, "certificate");
    pem.map_or_else(|| "the system's".to_owned(), certificates)
}

/// How a duty fares that posts messages.
pub(crate) fn show_progress(duty: &DutyInfo, status: &WebhookStatus) -> Vec<(&'static str, String)> {
    let is_retrying = duty.state == DutyState::Running && status.failing_since.is_some();
    vec![
        ("durable", or_dash(duty.durable.as_ref())),
        ("state", if is_retrying { "retrying".to_owned() } else { duty.state.to_string() }),
        ("broker", or_dash(duty.broker.as_ref())),
        ("lag", duty.lag.to_string()),
        ("delivered", status.delivered.to_string()),
        ("failures", status.failures.to_string()),
        ("dead-letters", duty.dead_letters.to_string()),
        ("expired", status.expired.to_string()),
        ("gaps", status.gaps.to_string()),
        ("last-success", or_dash(status.last_success.map(show_time))),
        ("failing-since", or_dash(status.failing_since.map(show_time))),
        ("last-error", or_dash(duty.error.as_ref().or(status.last_error.as_ref()))),
    ]
}

impl Listed for WebhookInfo {
    const COLUMNS: &[&str] = &["name", "state", "broker", "pattern", "lag", "delivered", "dead-letters", "to"];

    fn fields(&self) -> Vec<(&'static str, String)> {
        let Self { duty, webhook, status, .. } = self;
        let mut fields = vec![("name", duty.name.clone())];
        fields.extend(duty.owner.clone().map(|owner| ("owner", owner)));
        fields.extend(show_settings(webhook));
        fields.push(("secret-fingerprint", self.secret_fingerprint.clone()));
        fields.extend(show_progress(duty, status));
        fields
    }
}

#[derive(Serialize)]
pub(super) struct Allowed {
    destination: String,
}

impl Allowed {
    pub(super) fn each_of(destinations: Vec<String>) -> Vec<Self> {
        destinations.into_iter().map(|destination| Self { destination }).collect()
    }
}

impl Listed for Allowed {
    const COLUMNS: &[&str] = &["destination"];

    fn fields(&self) -> Vec<(&'static str, String)> {
        vec![("destination", self.destination.clone())]
    }
}
