//! A bridge's definition and state.

use serde::{Deserialize, Serialize};

use super::DurableOptions;
use crate::{Filters, Selection, Start, Timestamp};

/// What a bridge carries: `source` and `to` to take a feed, or `from` and `target` to send one. It holds no secret.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Bridge {
    /// The URL of the destination that it reads on the other broker.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source: Option<String>,
    /// The path at which it publishes that.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub to: Option<String>,
    /// The pattern that it sends.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub from: Option<String>,
    /// What must hold of the messages under `from`.
    #[serde(skip_serializing_if = "Filters::is_empty")]
    pub filters: Filters,
    /// Where it begins under `from`, when it is new.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub start: Option<Start>,
    /// The URL of the destination that it sends them to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub target: Option<String>,
    /// The user name at the other broker.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub login: Option<String>,
    /// The file that holds the password.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub password_file: Option<String>,
    /// The environment variable that holds the password.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub password_env: Option<String>,
    /// The client id at the other broker.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub client_id: Option<String>,
    /// The name of the durable subscription at a STOMP source.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub subscription: Option<String>,
    /// A selector for a STOMP source to apply.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source_selector: Option<String>,
    /// The name by which loops through the other broker are known, in place of its address.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub peer_name: Option<String>,
    /// The header in which the source numbers its messages.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sequence_header: Option<String>,
    /// The number after which that header goes back to 0.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sequence_max: Option<u64>,
    /// Milliseconds without a message after which the source is reported silent; 0 for never.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub silence_ms: Option<u64>,
    /// Milliseconds between heart-beats.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub heartbeat_ms: Option<u64>,
    /// The path to which messages go that are refused for good.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dead_letter: Option<String>,
}

impl Bridge {
    /// The durable of one that has this name and runs in a client's process.
    pub fn foreground_durable(name: &str) -> String {
        format!("bridge-{name}")
    }

    /// What it consumes, and the settings of that durable, if it sends.
    pub fn feed(&self) -> Option<(Selection, DurableOptions)> {
        let selection = Selection::new(self.from.as_ref()?).filtered(self.filters.clone());
        // However often a target is away, that is no fault of the messages that wait for it.
        let options = DurableOptions { dead_letter: self.dead_letter.clone(), ..DurableOptions::new().max_attempts(0) };
        Some((selection.starting(self.start.unwrap_or_default()), options))
    }
}

/// What a bridge is doing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum BridgeState {
    /// It has no connection to the other broker, and keeps trying.
    #[default]
    Connecting,
    /// It is connected and subscribed.
    Running,
    /// It is running, but its source has sent nothing for too long.
    Silent,
    /// Tidings refuses it for the moment, and it keeps trying.
    Blocked,
    /// A state from a later version.
    #[serde(other)]
    Other,
}

/// A bridge's state. Counters run from when it started where it now runs.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(default)]
#[non_exhaustive]
pub struct BridgeStatus {
    /// What it is doing.
    pub state: BridgeState,
    /// What it last spoke with the other broker, such as `MQTT 5`.
    pub protocol: Option<String>,
    /// How often it has connected to the other broker.
    pub connections: u64,
    /// Messages that the receiving side has confirmed.
    pub forwarded: u64,
    /// Messages that came again, and were not stored again.
    pub duplicates: u64,
    /// Messages that were not taken back to where they had been.
    pub looped: u64,
    /// Messages that were refused for good, and went to its dead-letter path.
    pub dead_letters: u64,
    /// When it was last given a message.
    pub last_message: Option<Timestamp>,
    /// Whether its source has sent nothing for too long, connected or not.
    pub silent: bool,
    /// How often its source has fallen silent.
    pub silences: u64,
    /// The latest number in its sequence header.
    pub sequence: Option<u64>,
    /// How often numbers were skipped in that header or, for one that sends, positions were gone before it read them.
    pub gaps: u64,
    /// How many in all.
    pub missing: u64,
    /// The latest gaps, oldest first.
    pub recent_gaps: Vec<SequenceGap>,
    /// What last went wrong.
    pub last_error: Option<String>,
    /// When it did.
    pub last_error_time: Option<Timestamp>,
}

/// Numbers that a bridge never saw. If they wrap around, `from` is above `to`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(default)]
#[non_exhaustive]
pub struct SequenceGap {
    /// The first.
    pub from: u64,
    /// The last.
    pub to: u64,
    /// When that was noticed.
    pub time: Timestamp,
}
