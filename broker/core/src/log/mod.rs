//! A topic's log as a broker that has it sees it: entries are proposed, and come back committed.

mod local;
mod replicated;
mod retention;
mod spans;

use std::fmt::Display;
use std::task::{Context, Poll};

use tidings_store::Extent;
use tidings_wire::admin::ReplicaInfo;
use tidings_wire::{Code, Entry, Refusal};

pub(crate) use self::local::LocalLog;
pub(crate) use self::replicated::ReplicatedLog;
pub(crate) use self::retention::{Holds, Retention};
pub(crate) use self::spans::{Spans, Spared};
use crate::cloud::{News, Replica};

pub(crate) fn storage_failure(cause: impl Display) -> Refusal {
    Refusal::new(Code::Storage, cause)
}

/// Orders a topic's entries and makes them durable, on one broker or on several.
pub(crate) trait Log: Send {
    /// Gives the entry its place. The answer may be that another broker leads.
    fn propose(&mut self, entry: Entry) -> Result<Slot, Refusal>;

    /// Drives the log, and gives the outcome of the oldest proposals.
    fn poll_turn(&mut self, cx: &mut Context<'_>) -> Poll<Turn>;

    /// Whether every proposal has had its outcome.
    fn is_idle(&self) -> bool;

    /// Proposes a trim if anything has passed `retention`, and again whenever the log outgrows it.
    fn retain(&mut self, retention: Retention);

    /// Says what trims must spare from now on.
    fn hold(&mut self, holds: Holds);

    /// Whether what [`Log::retain`] asked for is still under way.
    fn is_trimming(&self) -> bool;

    /// The durable whose backlog kept the last trim from bringing the log down to its size.
    fn held_by(&self) -> Option<&str>;

    /// What the last trim left for the sake of large messages.
    fn spared(&self) -> Spared;

    /// Whether a trim waits for a checkpoint, since none may pass the last.
    fn awaits_checkpoint(&self) -> bool;

    /// Saves the state that the entries before `next_index` lead to.
    fn save_checkpoint(&mut self, next_index: u64, state: Vec<u8>);

    /// What is committed.
    fn extent(&self) -> Extent;

    /// What will be, if every proposal is.
    fn proposed(&self) -> Extent;

    /// Whether any proposal has yet to be committed.
    fn has_open_proposals(&self) -> bool {
        !self.is_idle()
    }

    fn is_replicated(&self) -> bool {
        false
    }

    /// Answers [`News::Yield`].
    fn yielded(&mut self) {}

    /// Its replicas, if it has several.
    fn copies(&self) -> Vec<ReplicaInfo> {
        Vec::new()
    }

    /// Closes it, which may block, but for this broker's part among the replicas.
    fn into_replica(self: Box<Self>) -> Option<Box<dyn Replica>> {
        None
    }
}

pub(crate) enum Turn {
    Commit(Commit),
    /// Of who leads.
    News(News),
}

/// Names a proposal among the committed entries, which may include those of an earlier leader.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Slot {
    /// The term of the leader that proposed it.
    pub term: u64,
    /// Its place in the log.
    pub index: u64,
}

impl Slot {
    /// That of an entry that has its place.
    pub fn of(entry: &Entry) -> Self {
        Self { term: entry.term, index: entry.index }
    }
}

/// Entries that are now committed, in order, or the reason that every open proposal has failed.
pub(crate) type Commit = Result<Vec<Entry>, Refusal>;
