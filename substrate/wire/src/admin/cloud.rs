//! The brokers of a cloud, as operators see them.

use std::fmt;

use serde::{Deserialize, Serialize};

/// A broker's number in its cloud, which is never given to another.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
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
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(default)]
#[non_exhaustive]
pub struct CloudInfo {
    /// The cloud's id.
    pub cloud: String,
    /// The broker that answers.
    pub asked: BrokerId,
    /// The broker that orders changes to the catalog. Without one, topics and durables cannot be made or changed.
    pub warden: Option<BrokerId>,
    /// Every member, by id.
    pub brokers: Vec<BrokerInfo>,
}

/// A member of a cloud.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(default)]
#[non_exhaustive]
pub struct BrokerInfo {
    /// Its number.
    pub id: BrokerId,
    /// Its name.
    pub name: String,
    /// Where it can be reached.
    pub urls: Vec<String>,
    /// What it is doing.
    pub state: BrokerState,
    /// Whether it votes on the catalog.
    pub voter: bool,
    /// Whether it only tells clients of the other brokers.
    pub discovery_only: bool,
    /// How many topics it leads.
    pub leads: u64,
    /// How many topics it is to keep.
    pub replicas: u64,
    /// How busy it is, from 0 to 100.
    pub load: u8,
    /// The neighbour through which the broker that answers reaches it.
    pub via: Option<String>,
    /// Its links, if it is the broker that answers.
    pub links: Vec<LinkInfo>,
}

/// What a member is doing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum BrokerState {
    /// It serves.
    #[default]
    Up,
    /// It is about to stop, and hands over what it leads.
    Draining,
    /// Its topics are moving to other brokers.
    Leaving,
    /// No route leads to it.
    Unreachable,
    /// A state from a later version.
    #[serde(other)]
    Other,
}

/// A link between two brokers, as one of them measures it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(default)]
#[non_exhaustive]
pub struct LinkInfo {
    /// The name of the other.
    pub to: String,
    /// The scheme of the URL by which it was made.
    pub transport: String,
    /// The round trip, in microseconds.
    pub rtt_us: u64,
    /// The share of probes that are lost, from 0 to 1.
    pub loss: f64,
    /// Bytes a second; 0 until it has been measured.
    pub bandwidth: u64,
    /// Bytes sent.
    pub sent: u64,
    /// Bytes received.
    pub received: u64,
}

// JSON cannot carry the one number that is unequal to itself.
impl Eq for LinkInfo {}

/// What a recovery did, or would do, to one log.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(default)]
#[non_exhaustive]
pub struct Recovery {
    /// The topic's name, or `$catalog`.
    pub topic: String,
    /// The name of the broker whose replica goes on. Without one, none survives.
    pub from: Option<String>,
    /// The last position of that replica; of the catalog, its revision.
    pub last: u64,
    /// Whether that replica is certain to hold all that was acknowledged.
    pub complete: bool,
    /// Why the log cannot be recovered, if it cannot.
    pub obstacle: Option<String>,
}

/// One replica of a topic, as its leader sees it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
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
