//! What an operator decides about a broker's part in a cloud.

use std::net::SocketAddr;
use std::time::Duration;

use serde::Deserialize;
use tidings_routing::Gate;
use tidings_wire::{Limits, units};

use crate::Trust;

/// The name of a broker that is given none. In a cloud that has one of this name already, it gets a suffix.
pub const DEFAULT_NAME: &str = "tidings";

/// The `[cloud]` table of the configuration.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct CloudSettings {
    /// Brokers of the cloud to join. The list may name this broker too.
    pub join: Vec<String>,
    /// The URLs at which others reach this broker. Without any, they follow from those that it listens on.
    pub advertise: Vec<String>,
    /// Whether it only tells clients of the other brokers.
    pub discovery_only: bool,
    /// A link that has been silent for this long is down.
    #[serde(deserialize_with = "units::duration")]
    pub link_timeout: Duration,
    /// A voter on the catalog that has been out of reach for this long gives its seat to another broker.
    #[serde(deserialize_with = "units::duration")]
    pub replace_voter_after: Duration,
    /// The bytes a second that this broker sends to replicas that are catching up.
    #[serde(deserialize_with = "units::size")]
    pub heal_rate: u64,
}

impl Default for CloudSettings {
    fn default() -> Self {
        Self {
            join: Vec::new(),
            advertise: Vec::new(),
            discovery_only: false,
            link_timeout: Duration::from_millis(700),
            replace_voter_after: Duration::from_secs(30),
            heal_rate: 64 << 20,
        }
    }
}

/// All that a [`Node`](crate::Node) is told of its broker.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Setup {
    /// The name that the operator gave, or [`DEFAULT_NAME`].
    pub name: String,
    /// The URL and the bound address of each native listener.
    pub listeners: Vec<(String, SocketAddr)>,
    /// The operator's settings.
    pub cloud: CloudSettings,
    /// The bounds on what the broker accepts.
    pub limits: Limits,
    /// Without it any caller may be a broker.
    pub trust: Option<Trust>,
}

impl Setup {
    /// The defaults, for a broker of that name that listens nowhere.
    pub fn new(name: impl Into<String>) -> Self {
        let (cloud, limits) = Default::default();
        Self { name: name.into(), listeners: Vec::new(), cloud, limits, trust: None }
    }

    pub(crate) fn gate(&self) -> Gate {
        self.trust.as_ref().map(|trust| trust.gate.clone()).unwrap_or_default()
    }
}
