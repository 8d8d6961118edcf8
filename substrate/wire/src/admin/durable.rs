//! A durable's settings and state.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::millis;
use crate::Filters;

/// What a group keeps in order.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Key {
    /// Nothing.
    #[default]
    None,
    /// Messages with the same value of this header.
    Header(String),
    /// Messages with the same string value of an XPath expression.
    Xpath {
        /// The expression.
        expression: String,
        /// Its prefixes. The empty prefix sets the default element namespace.
        #[serde(default)]
        ns: BTreeMap<String, String>,
    },
}

/// A durable's settings. Times are in milliseconds.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(default)]
#[non_exhaustive]
pub struct DurableSettings {
    /// Whether several consumers may share it.
    pub group: bool,
    /// Retention spares its backlog only up to this age; 0 for any age.
    pub max_lag_ms: u64,
    /// It is deleted after this long without a consumer; 0 for never.
    pub expires_ms: u64,
    /// How long a member of a group has to acknowledge a message; 0 for ever.
    pub ack_deadline_ms: u64,
    /// How often a message may fail before it is a dead letter; 0 for any number of times.
    pub max_attempts: u16,
    /// The wait after a message's first failure. It doubles with each further one.
    pub backoff_ms: u64,
    /// The longest wait after a failure.
    pub max_backoff_ms: u64,
    /// The path to which its dead letters go.
    pub dead_letter: String,
    /// A group has at most one message with the same key out at a time, and serves those in order.
    pub key: Key,
    /// A message that waits in a group gains one priority each time this passes; 0 for never.
    pub aging_ms: u64,
}

impl DurableSettings {
    /// These settings, with those that `options` gives in their place.
    pub fn with(self, options: DurableOptions) -> Self {
        Self {
            group: options.group.unwrap_or(self.group),
            max_lag_ms: options.max_lag_ms.unwrap_or(self.max_lag_ms),
            expires_ms: options.expires_ms.unwrap_or(self.expires_ms),
            ack_deadline_ms: options.ack_deadline_ms.unwrap_or(self.ack_deadline_ms),
            max_attempts: options.max_attempts.unwrap_or(self.max_attempts),
            backoff_ms: options.backoff_ms.unwrap_or(self.backoff_ms),
            max_backoff_ms: options.max_backoff_ms.unwrap_or(self.max_backoff_ms),
            dead_letter: options.dead_letter.unwrap_or(self.dead_letter),
            key: options.key.unwrap_or(self.key),
            aging_ms: options.aging_ms.unwrap_or(self.aging_ms),
        }
    }
}

/// Changes to [`DurableSettings`]. Those left out take the broker's defaults, or stay as they are.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each field is the setting of its name")]
pub struct DurableOptions {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub group: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_lag_ms: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expires_ms: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ack_deadline_ms: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_attempts: Option<u16>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub backoff_ms: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_backoff_ms: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dead_letter: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key: Option<Key>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub aging_ms: Option<u64>,
}

impl DurableOptions {
    /// Nothing set.
    pub fn new() -> Self {
        Self::default()
    }

    /// Lets several consumers share it.
    pub fn group(self) -> Self {
        Self { group: Some(true), ..self }
    }

    /// Retention spares its backlog only up to this age; zero for any age.
    pub fn max_lag(self, time: Duration) -> Self {
        Self { max_lag_ms: Some(millis(time)), ..self }
    }

    /// It is deleted after this long without a consumer; zero for never.
    pub fn expires(self, time: Duration) -> Self {
        Self { expires_ms: Some(millis(time)), ..self }
    }

    /// How long a member of a group has to acknowledge a message; zero for ever.
    pub fn ack_deadline(self, time: Duration) -> Self {
        Self { ack_deadline_ms: Some(millis(time)), ..self }
    }

    /// How often a message may fail before it is a dead letter; 0 for any number of times.
    pub fn max_attempts(self, max_attempts: u16) -> Self {
        Self { max_attempts: Some(max_attempts), ..self }
    }

    /// The wait after a message's first failure. It doubles with each further one.
    pub fn backoff(self, time: Duration) -> Self {
        Self { backoff_ms: Some(millis(time)), ..self }
    }

    /// The longest wait after a failure.
    pub fn max_backoff(self, time: Duration) -> Self {
        Self { max_backoff_ms: Some(millis(time)), ..self }
    }

    /// The path to which its dead letters go.
    pub fn dead_letter(self, path: impl Into<String>) -> Self {
        Self { dead_letter: Some(path.into()), ..self }
    }

    /// A group has at most one message with the same key out at a time, and serves those in order.
    pub fn key(self, key: Key) -> Self {
        Self { key: Some(key), ..self }
    }

    /// A message that waits in a group gains one priority each time this passes; zero for never.
    pub fn aging(self, time: Duration) -> Self {
        Self { aging_ms: Some(millis(time)), ..self }
    }
}

/// A durable's settings and state. Counters run from the broker's start.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(default)]
#[non_exhaustive]
pub struct DurableInfo {
    /// Its name.
    pub name: String,
    /// Its id. One made again under an old name has a new id.
    pub id: u64,
    /// Its path pattern.
    pub pattern: String,
    /// Its filters, as written.
    pub filters: Filters,
    /// Its settings.
    #[serde(flatten)]
    pub settings: DurableSettings,
    /// The subscriptions that consume from it.
    pub consumers: Vec<u64>,
    /// How long it has had no consumer while the broker ran, in milliseconds.
    pub idle_ms: u64,
    /// Messages that match and are not acknowledged.
    pub lag: u64,
    /// Messages that have yet to be matched against its filters, and may add to `lag`.
    pub unscanned: u64,
    /// Of `lag`, those that consumers hold.
    pub in_flight: u64,
    /// Of `lag`, those that wait to be delivered again.
    pub retrying: u64,
    /// Deliveries, first and later ones.
    pub delivered: u64,
    /// Of those, the later ones.
    pub redelivered: u64,
    /// Messages moved to its dead-letter path.
    pub dead_letters: u64,
    /// Messages that expired before they were delivered.
    pub expired: u64,
    /// Positions that were gone before it read them.
    pub missed: u64,
    /// Where it stands in each topic.
    pub topics: Vec<Standing>,
    /// Topics that have no leader to say where it stands, so that its lag may be higher than shown.
    pub unknown: Vec<String>,
}

/// Where a durable stands in one topic.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(default)]
#[non_exhaustive]
pub struct Standing {
    /// The topic's name.
    pub topic: String,
    /// Its cursor: it needs nothing up to this position.
    pub through: u64,
    /// The topic's newest position.
    pub last: u64,
    /// Messages that match and are not acknowledged.
    pub lag: u64,
}

/// What a seek does in one topic.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(default)]
#[non_exhaustive]
pub struct Move {
    /// The topic's name.
    pub topic: String,
    /// The first position that the durable needed before.
    pub from: u64,
    /// The first that it needs afterwards.
    pub to: u64,
}
