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
    /// Drawn at random by the broker, so that asking to join twice makes one member.
    pub token: u64,
    /// Whether it is to vote on the catalog.
    pub votes: bool,
    /// Whether its topics are to move to others, after which it is removed.
    pub is_leaving: bool,
    /// Whether it only tells clients of the other brokers.
    pub is_discovery_only: bool,
}

/// Where a log is to be kept.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Placement {
    /// How many replicas were asked for.
    pub replicas: u8,
    /// Which of them must have an entry before it counts.
    pub acks: Acks,
    /// The brokers that are to have one, in the order in which they are to lead. Others may have one still.
    pub brokers: Vec<BrokerId>,
    /// Whether the log is a consensus group's. Until then it is its one broker's own, and afterwards never again.
    pub is_replicated: bool,
    /// The broker from whose log this generation of the group begins.
    pub founder: BrokerId,
    /// How often the group has been recovered.
    pub generation: u64,
}

impl Default for Placement {
    fn default() -> Self {
        Self::alone_on(BrokerId::FIRST)
    }
}

impl Placement {
    /// That of a log that is one broker's own.
    pub fn alone_on(broker: BrokerId) -> Self {
        let brokers = vec![broker];
        Self { replicas: 1, acks: Acks::Majority, brokers, is_replicated: false, founder: broker, generation: 0 }
    }
}

/// A log, with where it is to be kept.
#[derive(Clone, Copy, Debug)]
#[expect(missing_docs, reason = "each field is the topic's")]
pub struct Placed<'a> {
    pub name: &'a str,
    pub log: LogId,
    pub storage: Storage,
    /// Whether its archive is a file on its broker.
    pub has_archive_file: bool,
    pub placement: &'a Placement,
}
