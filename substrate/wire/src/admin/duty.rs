//! What webhooks and bridges have in common: each is declared in the catalog, and run by one broker at a time.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Bridge, BridgeStatus};

/// Whose a webhook or a bridge is, and how it fares.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(default)]
#[non_exhaustive]
pub struct DutyInfo {
    /// Its name.
    pub name: String,
    /// The identity as which it runs.
    pub owner: Option<String>,
    /// The broker that runs it.
    pub broker: Option<String>,
    /// What it is doing.
    pub state: DutyState,
    /// Why it has failed.
    pub error: Option<String>,
    /// The durable that keeps the messages which it is to send.
    pub durable: Option<String>,
    /// How many of those wait.
    pub lag: u64,
    /// How many it has given up on.
    pub dead_letters: u64,
}

/// What a webhook or a bridge is doing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum DutyState {
    /// No broker runs it at the moment.
    #[default]
    Waiting,
    /// A broker runs it, whether or not the other end answers.
    Running,
    /// It cannot run, and is begun again from time to time.
    Failed,
    /// A state from a later version.
    #[serde(other)]
    Other,
}

impl fmt::Display for DutyState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Waiting => "waiting",
            Self::Running => "running",
            Self::Failed => "failed",
            Self::Other => "unknown",
        })
    }
}

/// A bridge, declared or in the foreground.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(default)]
#[non_exhaustive]
pub struct BridgeInfo {
    /// Its name and state.
    #[serde(flatten)]
    pub duty: DutyInfo,
    /// Of one in the foreground, the number of its connection to that broker.
    pub client: Option<u64>,
    /// What it carries, and where.
    pub bridge: Bridge,
    /// What it has seen.
    pub status: BridgeStatus,
}
