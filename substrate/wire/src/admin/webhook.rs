//! A webhook's settings and state.

use std::fmt;
use std::ops::RangeInclusive;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, STANDARD_NO_PAD};
use serde::{Deserialize, Serialize};

use super::DutyInfo;
use crate::{Code, Filters, Refusal, Start, Timestamp};

/// What a webhook sends, where, and how patiently. Times are in milliseconds.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(default)]
#[non_exhaustive]
pub struct Webhook {
    /// Its path pattern.
    pub pattern: String,
    /// Its filters, as written.
    pub filters: Filters,
    /// Where each message is posted.
    pub url: String,
    /// The certificates, in PEM, that are trusted in place of the system's.
    pub ca: Option<String>,
    /// How many messages may be under way at once. Only 1 keeps their order.
    pub concurrency: u16,
    /// How long one attempt may take.
    pub timeout_ms: u64,
    /// How often a message may fail before it is a dead letter; 0 for any number of times.
    pub max_attempts: u16,
    /// The wait after a failure. It doubles with each further one, until something succeeds.
    pub backoff_ms: u64,
    /// The longest wait after a failure, unless the receiver asks for more.
    pub max_backoff_ms: u64,
    /// Retention spares its backlog only up to this age; 0 for any age.
    pub max_lag_ms: u64,
    /// The path to which its dead letters go, if not the usual one of its durable.
    pub dead_letter: Option<String>,
}

/// With these, a receiver can be down for an hour before a message is given up.
impl Default for Webhook {
    fn default() -> Self {
        Self {
            pattern: String::new(),
            filters: Filters::default(),
            url: String::new(),
            ca: None,
            concurrency: 1,
            timeout_ms: 30_000,
            max_attempts: 100,
            backoff_ms: 1000,
            max_backoff_ms: 60_000,
            max_lag_ms: 0,
            dead_letter: None,
        }
    }
}

impl Webhook {
    /// These settings, with those that `options` gives in their place.
    pub fn with(self, options: WebhookOptions) -> Self {
        Self {
            pattern: options.pattern.unwrap_or(self.pattern),
            filters: options.filters.unwrap_or(self.filters),
            url: options.url.unwrap_or(self.url),
            ca: options.ca.or(self.ca).filter(|pem| !pem.is_empty()),
            concurrency: options.concurrency.unwrap_or(self.concurrency),
            timeout_ms: options.timeout_ms.unwrap_or(self.timeout_ms),
            max_attempts: options.max_attempts.unwrap_or(self.max_attempts),
            backoff_ms: options.backoff_ms.unwrap_or(self.backoff_ms),
            max_backoff_ms: options.max_backoff_ms.unwrap_or(self.max_backoff_ms),
            max_lag_ms: options.max_lag_ms.unwrap_or(self.max_lag_ms),
            dead_letter: options.dead_letter.or(self.dead_letter),
        }
    }
}

/// Changes to a [`Webhook`]. Those left out take their defaults, or stay as they are.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct WebhookOptions {
    /// Its path pattern. A new webhook needs one.
    pub pattern: Option<String>,
    /// Its filters.
    pub filters: Option<Filters>,
    /// Where each message is posted. A new webhook needs one.
    pub url: Option<String>,
    /// Where a new webhook begins.
    pub from: Option<Start>,
    /// Certificates in PEM to trust; empty for the system's.
    pub ca: Option<String>,
    /// How many messages may be under way at once.
    pub concurrency: Option<u16>,
    /// How long one attempt may take.
    pub timeout_ms: Option<u64>,
    /// How often a message may fail; 0 for any number of times.
    pub max_attempts: Option<u16>,
    /// The wait after a first failure.
    pub backoff_ms: Option<u64>,
    /// The longest wait after a failure.
    pub max_backoff_ms: Option<u64>,
    /// Retention spares its backlog only up to this age; 0 for any age.
    pub max_lag_ms: Option<u64>,
    /// The path to which its dead letters go.
    pub dead_letter: Option<String>,
    /// What it signs with. A new webhook that is given none has one generated.
    pub secret: Option<Secret>,
    /// Whether another secret is to be generated.
    pub rotate_secret: bool,
    /// How long the secret that is replaced goes on signing beside the new one; a day unless given.
    pub overlap_ms: Option<u64>,
}

impl WebhookOptions {
    /// The least that a new webhook needs.
    pub fn new(pattern: impl Into<String>, url: impl Into<String>) -> Self {
        Self { pattern: Some(pattern.into()), url: Some(url.into()), ..Self::default() }
    }
}

/// The key of a webhook's signatures, as Standard Webhooks writes it: `whsec_` and base64.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Secret(String);

impl Secret {
    const PREFIX: &str = "whsec_";
    const KEY_BYTES: RangeInclusive<usize> = 16..=128;

    /// From its text, with or without the prefix.
    pub fn new(text: &str) -> Self {
        Self(text.trim().to_owned())
    }

    /// From random bytes.
    pub fn of_key(key: &[u8]) -> Self {
        Self(format!("{}{}", Self::PREFIX, STANDARD.encode(key)))
    }

    /// Its text, which the receiver needs.
    pub fn reveal(&self) -> &str {
        &self.0
    }

    /// The bytes that it stands for.
    pub fn key(&self) -> Result<Vec<u8>, Refusal> {
        let text = self.0.strip_prefix(Self::PREFIX).unwrap_or(&self.0).trim_end_matches('=');
        STANDARD_NO_PAD.decode(text).ok().filter(|key| Self::KEY_BYTES.contains(&key.len())).ok_or_else(|| {
            let cause = "a webhook's secret is `whsec_` and 16 to 128 bytes in base64; make one with `openssl rand \
                         -base64 32`, or give none and have one generated";
            Refusal::new(Code::BadRequest, cause)
        })
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret(..)")
    }
}

/// What a webhook has done since it was last changed, started or moved to another broker.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(default)]
#[non_exhaustive]
pub struct WebhookStatus {
    /// Messages that the receiver has accepted.
    pub delivered: u64,
    /// Attempts that have failed.
    pub failures: u64,
    /// Messages that expired while it held them.
    pub expired: u64,
    /// How often it had to tell of messages that it could not send.
    pub gaps: u64,
    /// When the receiver last accepted something.
    pub last_success: Option<Timestamp>,
    /// Since when nothing has succeeded, if the last attempt failed.
    pub failing_since: Option<Timestamp>,
    /// Why the latest failure was one.
    pub last_error: Option<String>,
}

/// A declared webhook.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(default)]
#[non_exhaustive]
pub struct WebhookInfo {
    /// Its name and state.
    #[serde(flatten)]
    pub duty: DutyInfo,
    /// Its settings.
    pub webhook: Webhook,
    /// What the broker that runs it has seen.
    pub status: WebhookStatus,
    /// Tells its secret from any other, and nothing else of it.
    pub secret_fingerprint: String,
    /// Only in the answer to the request that has generated it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub secret: Option<Secret>,
}
