//! The questions that one broker asks another.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use tidings_wire::admin::{Inquiry, Subscriber};
use tidings_wire::{Grasp, Refusal, Selection};

use crate::claims::Bid;
use crate::state::{KeyFence, Provenance};
use crate::topic::{Opening, Query};
use crate::transaction::Sender;

/// Topics and durables go by their ids, and times are microseconds. The comments give the answers.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Call {
    // Of a topic's replicas.
    /// Its leader, if known.
    Leader(u64),
    /// What the replica has.
    Read { topic: u64, position: u64, max_bytes: usize },
    /// Likewise, of a large message's fragments.
    Fragments { topic: u64, transfer: u64, from: u64, max_bytes: usize },

    // Of a topic's leader. Any other answers `NotLeader`.
    /// The first position stored then or later.
    PositionAt(u64, i64),
    /// The oldest position that only its archive has.
    OldestArchived(u64),
    /// Nothing, once its durables' progress is stored.
    Saved(u64),
    /// The first position that the durable needed. Without an epoch it stays there.
    Seek { topic: u64, durable: u64, to: u64, epoch: Option<u64> },
    /// The positions that the durable has not dealt with.
    Waiting { topic: u64, durable: u64 },
    /// The durables that have a backlog in it and no consumer.
    Bereft(u64),
    /// The first of these inputs that its durable no longer needs.
    Spent(u64, Vec<(Grasp, u64)>),
    /// Nothing, once these inputs are acknowledged and that is stored.
    Consume(u64, Vec<(Grasp, u64)>),
    /// Nothing, once these parts of transactions are stored. Each has the length of its records in the tail.
    Carry(u64, Vec<(Provenance, usize)>),
    /// Where the transaction in the tail is stored. It may have failed its checks already.
    Commit(Sender, Option<Refusal>),
    /// Nothing, once this key fence is committed.
    Fence(u64, KeyFence),
    /// The transfer's status.
    OpenTransfer(u64, Opening),
    /// Nothing, once it is given up.
    GiveUpTransfer { topic: u64, transfer: u64, uploader: u64 },
    /// The path after which there may be more retained messages than the tail has.
    Retained(u64, Query),
    /// Nothing, if these paths could retain messages of these costs.
    RoomToRetain(u64, Vec<(String, u64)>),
    /// Nothing, and in the tail some due notes of this protocol.
    DueNotes(String),

    // Of every broker, for what it leads or has.
    /// Its part of these topics' descriptions.
    Topics(Vec<String>),
    /// Its part of these durables' descriptions.
    Durables(Vec<String>),
    /// How the duties with these ids fare there.
    Duties(Vec<u64>),
    /// The bridges that its clients run.
    Foreground,
    /// How long these durables have had no consumer there.
    Idle(Vec<String>),
    /// Its part of a durable's diagnosis, as far as that identity may know it.
    Why(String, Inquiry, Option<String>),
    /// Where a message is that the viewer may read.
    Find { id: String, topic: Option<String>, is_thorough: bool, viewer: Option<String> },
    /// The answer to such a request.
    Resend(Subscriber, Box<Selection>),
    /// The patterns that are listened to in the topic with this name.
    Listeners(String),
    /// Whether it has the inbox with this path.
    Inbox(String),
    /// Nothing, once the reply in the tail is on its way to its inbox's owner.
    Reply,
    /// Nothing, once it acts on this version of the policy.
    Heed(u64),
    /// Whether it has a way of its own to the KMC.
    HasKmc,
    /// The KMC's reply to the petition in the tail.
    Kmc,
    /// The number of its present run.
    Run,
    /// The title that stands against this claim, or nothing once its holder there has given way.
    Claim(Bid),
    /// Nothing. Its earlier claims of the same names give way.
    Claims(Vec<Bid>),
}

impl Call {
    /// Whether its answer may be wrong if the host's catalog is behind the caller's.
    pub(super) fn needs_catalog(&self) -> bool {
        !matches!(
            self,
            Self::Leader(_)
                | Self::Read { .. }
                | Self::Fragments { .. }
                | Self::Listeners(_)
                | Self::Inbox(_)
                | Self::Reply
                | Self::HasKmc
                | Self::Kmc
                | Self::Run
                | Self::Claim(_)
                | Self::Claims(_)
        )
    }

    /// A broker that dies breaks the line much sooner.
    pub(super) fn time_allowed(&self) -> Duration {
        Duration::from_secs(match self {
            Self::Leader(_) | Self::Listeners(_) | Self::Inbox(_) | Self::Reply | Self::HasKmc | Self::Run => 2,
            Self::Claim(_) | Self::Claims(_) => 4,
            Self::Retained(..) | Self::RoomToRetain(..) | Self::DueNotes(_) => 10,
            Self::Duties(_) | Self::Foreground => 2,
            Self::Topics(_) | Self::Idle(_) | Self::Durables(_) | Self::Read { .. } | Self::Heed(_) => 10,
            Self::Resend(..) => 24 * 3600,
            _ => 30,
        })
    }
}
