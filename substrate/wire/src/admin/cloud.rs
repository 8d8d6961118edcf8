//! The brokers of a cloud, as operators see them.

use std::fmt;

use serde::{Deserialize, Serialize};

/// A broker's number in its cloud, which is never given to another.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct BrokerId(pub u64);

impl BrokerId {
    /// A broker on its own, and so the first of any cloud.
    pub const FIRST: Self = Self(1);
}

impl fmt::Display for BrokerId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// A cloud, as one of its brokers sees it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct CloudInfo {
    /// The cloud's id.
    pub cloud: String,
}

/// What a recovery did, or would do, to one log.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Recovery {
    /// The topic's name.
    pub topic: String,
}

/// One replica of a topic, as its leader sees it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct ReplicaInfo {
    /// The name of its broker.
    pub broker: String,
    /// `leader`, `follower`, `healing` or `unreachable`.
    pub state: String,
    /// How many committed messages it is not known to have.
    pub lag: u64,
}
