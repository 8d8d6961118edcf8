//! What a group should be, and what it is.

use std::collections::BTreeSet;

use tidings_wire::admin::{Acks, BrokerId};

/// What a group should be. Every broker is given it, and the leader gets there one safe step at a time.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Plan {
    /// The brokers that are to have a replica and a vote. With none, the group stays as it is.
    pub voters: BTreeSet<BrokerId>,
    /// Those that are to have a replica without a vote.
    pub learners: BTreeSet<BrokerId>,
    /// Which voters must have an entry before it is reported.
    pub acks: Acks,
    /// Who should lead, the best first. A leader hands over to a fit voter that comes before it; one that is not
    /// named comes last.
    pub leaders: Vec<BrokerId>,
    /// Begins at 0. To recover a group, raise it and name the best survivor as the founder. A plan that is older
    /// than the group changes nothing.
    pub generation: u64,
    /// The broker that begins this generation from what its log holds, unless it or one of the voters has a replica
    /// of that generation already.
    ///
    /// If the log has a checkpoint and has ever had an entry, the checkpoint begins as the core's does: one byte, then
    /// the first index that it does not cover, as a little-endian `u64`.
    pub founder: Option<BrokerId>,
    /// Whether a replica is opened with whatever committed entries it has, although it is far behind or is to be
    /// replaced. The catalog wants that.
    pub opens_early: bool,
}

impl Plan {
    pub(crate) fn wants(&self, broker: BrokerId) -> bool {
        self.voters.contains(&broker) || self.learners.contains(&broker)
    }

    /// Lower is better.
    pub(crate) fn rank(&self, broker: BrokerId) -> usize {
        self.leaders.iter().position(|&leader| leader == broker).unwrap_or(self.leaders.len())
    }
}

/// What a group is, as far as one broker knows.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Status {
    /// Who leads, which may be this broker.
    pub leader: Option<BrokerId>,
    /// Whether this broker has files of the log, sound or not.
    pub has_files: bool,
    /// The generation of this broker's replica.
    pub generation: u64,
    /// The voters, if this broker has a replica that takes part. A follower may not know the latest.
    pub voters: BTreeSet<BrokerId>,
    /// The learners likewise, lasting or not.
    pub learners: BTreeSet<BrokerId>,
}

/// One replica, as its leader sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ReplicaStatus {
    /// Where it is, or is to be.
    pub broker: BrokerId,
    /// How it does.
    pub state: ReplicaState,
    /// How many committed messages it is not known to have.
    pub lag: u64,
}

/// How a replica does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ReplicaState {
    /// It leads.
    Leader,
    /// It keeps up.
    Follower,
    /// It is new, behind or damaged.
    Healing,
    /// Its broker cannot be reached.
    Unreachable,
}

impl ReplicaState {
    /// What operators are shown.
    pub fn name(self) -> &'static str {
        match self {
            Self::Leader => "leader",
            Self::Follower => "follower",
            Self::Healing => "healing",
            Self::Unreachable => "unreachable",
        }
    }
}

/// What a broker has of a log. Of several, the greatest is the best to recover from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub struct Holding {
    /// The replica's generation.
    pub generation: u64,
    /// The term of its last entry.
    pub last_term: u64,
    /// The index of its last entry.
    pub last_index: u64,
    /// Whether no loss or damage is known.
    pub is_sound: bool,
    /// Whether it leads, in which case the group needs no recovery.
    pub leads: bool,
    /// The position after its last message.
    pub next_position: u64,
}
