//! What brokers tell clients that are looking for one.

use serde::{Deserialize, Serialize};

/// A broker that a client could use.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Offer {
    /// Its name in its cloud.
    pub name: String,
    /// Where it can be reached.
    pub urls: Vec<String>,
    /// How busy it is, from 0 to 100.
    pub load: u8,
    /// Whether it takes new clients: it is within reach, and neither draining nor only a discovery node.
    pub is_open: bool,
}
