//! The brokers of a cloud, and which of them keep a log.

use serde::{Deserialize, Serialize};
use tidings_store::LogId;
use tidings_wire::admin::{Acks, BrokerId, Storage};

/// A broker of the cloud.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Member {
    /// What operators call it. No other member has the same.
    pub name: String,
    /// Where it can be reached, if anywhere.
    pub urls: Vec<String>,
}

/// Where a log is to be kept.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Placement {
    /// How many replicas were asked for.
    pub replicas: u8,
    /// Which of them must have an entry before it counts.
    pub acks: Acks,
    /// The brokers that are to have one. Others may have one still.
    pub brokers: Vec<BrokerId>,
    /// Whether the log is a consensus group's. Until then it is its one broker's own, and afterwards never again.
    pub is_replicated: bool,
}

impl Default for Placement {
    fn default() -> Self {
        Self { replicas: 1, acks: Acks::Majority, brokers: vec![BrokerId::FIRST], is_replicated: false }
    }
}

/// A log, with where it is to be kept.
#[derive(Clone, Copy, Debug)]
#[expect(missing_docs, reason = "each field is the topic's")]
pub struct Placed<'a> {
    pub name: &'a str,
    pub log: LogId,
    pub storage: Storage,
    pub placement: &'a Placement,
}
