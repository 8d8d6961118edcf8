//! What routing tells its owner.

use std::collections::BTreeMap;
use std::time::Duration;

use tidings_wire::admin::BrokerId;

use crate::Status;

/// The other brokers that can be reached, each with the neighbour through which it is.
pub type Routes = BTreeMap<BrokerId, BrokerId>;

/// The cloud as this broker sees it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct View {
    /// The other brokers that can be reached.
    pub reachable: BTreeMap<BrokerId, Remote>,
    /// Another broker has refused this one as a former member.
    pub is_removed: bool,
}

impl View {
    /// The first step to each broker.
    pub fn routes(&self) -> Routes {
        self.reachable.iter().map(|(&broker, remote)| (broker, remote.via)).collect()
    }
}

/// A broker that can be reached.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Remote {
    /// The neighbour through which it is.
    pub via: BrokerId,
    /// The links on the way.
    pub hops: u16,
    /// Differs after each of its restarts.
    pub incarnation: u64,
    /// What it says of itself.
    pub status: Status,
    /// Its neighbours, and the link to each as it was at the last real change.
    pub links: BTreeMap<BrokerId, Quality>,
}

/// What has been measured of a link.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Quality {
    /// The lower quartile of the latest round trips.
    pub round_trip: Duration,
    /// Of 1,000 heartbeats, how many were lost, or so late that the transport must have sent them again.
    pub loss_permille: u16,
    /// The most that the link has carried, in bytes a second. It is not probed, and so may carry more.
    pub bandwidth: u64,
    /// The share of the time, from 0 to 100, in which traffic had to queue.
    pub load: u8,
}

/// One of this broker's links.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LinkFigures {
    /// The neighbour.
    pub to: BrokerId,
    /// The scheme of the URL that was dialled.
    pub transport: &'static str,
    /// Each hears the other.
    pub is_up: bool,
    /// The present measurements.
    pub quality: Quality,
    /// What was sent to this neighbour since the start, on earlier links too.
    pub sent: Traffic,
    /// What was received from it.
    pub received: Traffic,
}

/// Bytes of packets.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Traffic {
    /// Those of lines, with their headers and acknowledgements, whether this broker's own or passed on.
    pub lines: u64,
    /// Heartbeats and adverts.
    pub control: u64,
}
