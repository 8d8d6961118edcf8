//! One broker's part in one group, whether or not it has a replica.
#![allow(dead_code, unused_variables)]

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tidings_store::{Extent, LogId, Store};
use tidings_wire::admin::BrokerId;

use crate::{Holding, Host, News, Plan, Proposer, ReplicaStatus, Status};

/// What a [`Group`] asks of its caller.
pub enum Output {
    /// Hand `packet` to that broker's group of the same log. It may be lost, late, doubled or overtaken.
    Send {
        /// The broker.
        to: BrokerId,
        /// Whether it is small, and should not wait behind entries.
        is_urgent: bool,
        /// For [`Group::receive`].
        packet: Bytes,
    },
    /// For the log's owner.
    News(News),
    /// What a broker, or this one, answered to [`Group::survey`].
    Surveyed(BrokerId, Option<Holding>),
}

/// One broker's part in one group: a state machine that calls its store, and does no other I/O.
///
/// After any call, and at [`Group::deadline`], call [`Group::work`] until it returns `false`, and each time take all
/// of [`Group::poll_output`]. Times are measured from any fixed moment. To crash it, drop it.
pub struct Group {
    proposer: Proposer,
    outputs: VecDeque<Output>,
}

impl Group {
    /// Touches no file yet. `seed` must differ from that of every other group, broker and start, as replicas draw
    /// their ids from it.
    pub fn new(host: Arc<Host>, log: LogId, plan: Plan, seed: u64) -> Self {
        Self { proposer: Proposer::default(), outputs: VecDeque::new() }
    }

    /// The log whose group a packet is for.
    pub fn addressee(packet: &[u8]) -> Option<LogId> {
        None
    }

    /// Says what the group should be.
    pub fn set_plan(&mut self, now: Duration, plan: Plan) {}

    /// Says which other brokers can be reached. At first none can.
    pub fn set_reachable(&mut self, now: Duration, brokers: Arc<BTreeSet<BrokerId>>) {}

    /// Takes a packet. One that is malformed is dropped.
    pub fn receive(&mut self, now: Duration, from: BrokerId, packet: Bytes) {}

    /// Takes the owner's proposals.
    pub fn proposer(&self) -> Proposer {
        self.proposer.clone()
    }

    /// Does the next piece of work, and says whether there may be more. What it puts out should be sent before the
    /// next call, which may wait for the disk.
    pub fn work(&mut self, now: Duration) -> bool {
        false
    }

    /// The next thing to do for it.
    pub fn poll_output(&mut self) -> Option<Output> {
        self.outputs.pop_front()
    }

    /// When it next has work, if nothing happens before. An idle group has none.
    pub fn deadline(&self) -> Option<Duration> {
        None
    }

    /// Holds back [`News::Committed`] for an owner that is behind, or ceases to.
    pub fn hold_reports(&mut self, is_held: bool) {}

    /// Has `wake` called, on a reader's thread, when the reader meets damage and so the group has work.
    pub fn on_damage(&mut self, wake: Arc<dyn Fn() + Send + Sync>) {}

    /// Answers [`News::Yield`]: every proposal is committed.
    pub fn yielded(&mut self, now: Duration) {}

    /// Saves the state that the entries before `next_index` lead to, and says whether it could.
    pub fn save_checkpoint(&mut self, next_index: u64, state: &[u8]) -> bool {
        false
    }

    /// Drops the entries before `index`, as far as the checkpoint covers them, and returns what the store holds then.
    pub fn trim_before(&mut self, index: u64) -> Option<Extent> {
        None
    }

    /// The store, while the replica is open.
    pub fn store(&self) -> Option<&dyn Store> {
        None
    }

    /// Sets the size past which a new segment begins.
    pub fn set_segment_size(&mut self, bytes: u64) {}

    /// Asks every broker that can be reached what it has of the log, once. [`Output::Surveyed`] follows.
    pub fn survey(&mut self) {}

    /// What the group is.
    pub fn status(&self) -> Status {
        Status::default()
    }

    /// Every replica, if this one leads.
    pub fn copies(&self) -> Vec<ReplicaStatus> {
        Vec::new()
    }
}
