//! The catalog of a cloud: a replicated log of proposals, which every broker applies to its own copy.

mod formats;
mod proposing;
mod scribe;

use std::sync::Arc;

use parking_lot::Mutex;
use tidings_core::cloud::CatalogState;
use tidings_replication::{Replica, Status};
use tidings_store::LogId;
use tidings_wire::Refusal;
use tidings_wire::admin::BrokerId;
use tokio::sync::{mpsc, oneshot, watch};

use self::formats::Authors;
pub use self::formats::reread_catalog;
pub(crate) use self::formats::{Proposal, decode, encode};
use self::proposing::Refreshes;
use self::scribe::{Receipt, Scribe, not_leader};
use crate::files::Files;

/// The catalog's group.
pub(crate) const LOG: LogId = LogId::CLOUD_CATALOG;

/// A recovery takes the revision to the next multiple of this. So the revision tells the group's generation, and stays
/// above any that the lost voters gave, as the ids of topics and brokers must.
const REVISIONS_A_GENERATION: u64 = 1_000_000_000_000;

/// So many members, by their ranks, have generations that are theirs alone.
const FOUNDERS: u64 = 64;

const WAITING_SUBMISSIONS: usize = 256;

pub(crate) fn generation(revision: u64) -> u64 {
    revision / REVISIONS_A_GENERATION
}

/// The first generation after `latest` that the member of that rank may found. So two recoveries that know nothing of
/// each other make different ones, and the greater wins when they meet.
pub(crate) fn next_generation(latest: u64, rank: u64) -> u64 {
    latest + 1 + (rank + FOUNDERS - latest % FOUNDERS) % FOUNDERS
}

/// This broker's part in the catalog's group.
pub(crate) struct Ledger {
    me: BrokerId,
    files: Arc<Files>,
    authors: Mutex<Authors>,
    refreshes: Refreshes,
    /// The latest generation that this broker was told to found, in this run.
    pub(crate) revived: watch::Sender<u64>,
    pub(crate) status: watch::Receiver<Status>,
    pub(crate) leader: watch::Sender<Option<BrokerId>>,
    submissions: mpsc::Sender<(Proposal, Receipt)>,
}

impl Ledger {
    /// Nothing happens until the scribe runs.
    pub(crate) fn new(
        me: BrokerId,
        files: Arc<Files>,
        replica: Replica,
        status: watch::Receiver<Status>,
    ) -> (Arc<Self>, Scribe) {
        let (submissions, submitted) = mpsc::channel(WAITING_SUBMISSIONS);
        let ledger = Arc::new(Self {
            me,
            files,
            authors: Mutex::default(),
            refreshes: Refreshes::default(),
            revived: watch::Sender::new(0),
            status,
            leader: watch::Sender::new(None),
            submissions,
        });
        (ledger.clone(), Scribe::new(ledger, replica, submitted))
    }

    pub(crate) fn leads(&self) -> bool {
        *self.leader.borrow() == Some(self.me)
    }

    /// As the leader, commits a proposal and returns the revision after it.
    pub(crate) async fn append(&self, proposal: Proposal) -> Result<u64, Refusal> {
        let (receipt, received) = oneshot::channel();
        self.submissions.send((proposal, receipt)).await.map_err(|_| not_leader())?;
        received.await.unwrap_or_else(|_| Err(not_leader()))
    }

    /// The catalog with which this broker's generation of the group must begin, unless it has begun.
    fn recovered(&self) -> Option<CatalogState> {
        let (state, due) = (self.files.current(), self.status.borrow().generation.max(*self.revived.borrow()));
        (due > generation(state.revision)).then(|| {
            let mut state = CatalogState::clone(&state);
            state.revision = due * REVISIONS_A_GENERATION;
            state.members.iter_mut().for_each(|(&id, member)| member.votes = id == self.me);
            state
        })
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn no_two_members_found_the_same_generation() {
        let mut founders = BTreeMap::new();
        for (latest, rank) in (0..200).flat_map(|latest| (0..FOUNDERS).map(move |rank| (latest, rank))) {
            let next = next_generation(latest, rank);
            assert!(next > latest);
            assert_eq!(*founders.entry(next).or_insert(rank), rank);
        }
    }
}
