//! What routing is told by its owner.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use tidings_wire::admin::BrokerId;

/// Who this broker is, and its settings.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Config {
    /// The cloud's id. Brokers with another are refused.
    pub cloud: String,
    /// This broker.
    pub me: BrokerId,
    /// A link that is silent or one-way for this long, and two round trips, is down. Seven heartbeats are sent in it.
    pub link_timeout: Duration,
    /// The largest message on a line.
    pub message_size: usize,
    /// Members come and go without being [removed](Directory::removed), so those long out of reach are forgotten.
    pub has_passing_members: bool,
}

impl Config {
    /// The default settings: 700 ms and 64 MiB.
    pub fn new(cloud: impl Into<String>, me: BrokerId) -> Self {
        let link_timeout = Duration::from_millis(700);
        Self { cloud: cloud.into(), me, link_timeout, message_size: 64 << 20, has_passing_members: false }
    }

    pub(crate) fn heartbeat(&self) -> Duration {
        (self.link_timeout / 7).max(Duration::from_millis(1))
    }
}

/// The brokers to link to.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Directory {
    /// Each member's URLs; none if it can only dial out. A broker that is not listed yet may link and be routed to.
    pub members: BTreeMap<BrokerId, Vec<String>>,
    /// Former members, which are refused.
    pub removed: BTreeSet<BrokerId>,
    /// More URLs at which some member may be found.
    pub seeds: Vec<String>,
    /// Members to have a link to, however large the cloud.
    pub preferred: BTreeSet<BrokerId>,
}

/// What a broker tells all others of itself.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Status {
    /// From 0 to 100. Changes of less than 10 are not told.
    pub load: u8,
    /// It is about to stop. Routes avoid it where they can.
    pub is_draining: bool,
    /// It takes clients.
    pub is_open: bool,
}

/// What a line is for. The numbers are the owner's to give.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Service(pub u8);

/// Whether a line's messages overtake others.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Class {
    /// For few and small messages, which never wait for bulk.
    Urgent,
    /// For everything else.
    Bulk,
}
