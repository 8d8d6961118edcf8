//! Applies the catalog's log to this broker's copy and, while it leads, appends what brokers propose.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use tidings_core::cloud::{Catalog, CatalogState, Change};
use tidings_replication::{News, Replica, Slot};
use tidings_wire::admin::BrokerId;
use tidings_wire::{Code, Entry, Refusal};
use tokio::sync::{mpsc, oneshot};

use super::Ledger;
use super::formats::{Checkpoint, PROPOSAL, Proposal, decode, encode};

/// A checkpoint is saved when the entries since the last are longer than both that one and this.
const CHECKPOINT_AFTER_BYTES: usize = 1 << 20;
const MOST_OPEN: usize = 4096;
const PAUSE_AFTER_DISK_FAILURE: Duration = Duration::from_secs(1);

/// Told the revision once a proposal has been applied, whether or not it changed anything.
pub(super) type Receipt = oneshot::Sender<Result<u64, Refusal>>;

pub(crate) struct Scribe {
    ledger: Arc<Ledger>,
    replica: Replica,
    submissions: mpsc::Receiver<(Proposal, Receipt)>,
    open: VecDeque<(Slot, Receipt)>,
    is_yielding: bool,
    /// The index that follows the last checkpoint, and its length.
    checkpoint: (u64, usize),
    bytes_since: usize,
}

pub(super) fn not_leader() -> Refusal {
    Refusal::new(Code::NotLeader, "another broker leads the catalog")
}

impl Scribe {
    pub(super) fn new(ledger: Arc<Ledger>, replica: Replica, submissions: mpsc::Receiver<(Proposal, Receipt)>) -> Self {
        let open = VecDeque::new();
        Self { ledger, replica, submissions, open, is_yielding: false, checkpoint: (0, 0), bytes_since: 0 }
    }

    /// Ends only on an entry that it cannot read, since passing over one would set this copy apart from the others.
    pub(crate) async fn run(mut self) -> Refusal {
        loop {
            tokio::select! {
                news = self.replica.news() => {
                    if let Err(refusal) = self.hear(news).await {
                        return refusal;
                    }
                }
                Some((proposal, receipt)) = self.submissions.recv(), if self.open.len() < MOST_OPEN => {
                    self.append(&proposal, receipt);
                }
            }
            if self.open.is_empty() && std::mem::take(&mut self.is_yielding) {
                self.replica.yielded();
            }
        }
    }

    fn append(&mut self, proposal: &Proposal, receipt: Receipt) {
        match if self.ledger.leads() { self.replica.propose(entry(proposal)) } else { Err(not_leader()) } {
            Ok(slot) => self.open.push_back((slot, receipt)),
            Err(refusal) => drop(receipt.send(Err(refusal))),
        }
    }

    async fn hear(&mut self, news: News) -> Result<(), Refusal> {
        match news {
            News::Opened { checkpoint, extent, .. } => {
                (self.checkpoint, self.bytes_since) = ((extent.next_index, checkpoint.as_ref().map_or(0, Vec::len)), 0);
                if let Some(Checkpoint { state, authors }) =
                    checkpoint.as_deref().map(Checkpoint::decode).transpose()?
                {
                    if state.revision > self.ledger.files.current().revision {
                        *self.ledger.authors.lock() = authors;
                    }
                    adopt(&self.ledger, &state).await;
                }
            }
            News::Committed(entries, extent) => {
                self.apply(&entries).await?;
                self.bytes_since += entries.iter().map(Entry::encoded_length).sum::<usize>();
                if self.bytes_since > CHECKPOINT_AFTER_BYTES.max(self.checkpoint.1) {
                    self.save_checkpoint(extent.next_index).await;
                }
            }
            News::Leading(_) => {
                self.is_yielding = false;
                if let Some(state) = self.ledger.recovered() {
                    let first = Proposal { recovered: Some(Arc::new(state)), ..Proposal::default() };
                    if self.replica.propose(entry(&first)).is_err() {
                        return Ok(());
                    }
                }
                self.ledger.leader.send_replace(Some(self.ledger.me));
            }
            News::Yield => {
                self.is_yielding = true;
                self.ledger.leader.send_replace(None);
            }
            News::Following(leader) => self.follow(leader),
            News::Closed => self.follow(None),
            News::Stalled(_) => {}
        }
        Ok(())
    }

    fn follow(&mut self, leader: Option<BrokerId>) {
        self.is_yielding = false;
        self.open.clear();
        self.ledger.leader.send_replace(leader.filter(|&leader| leader != self.ledger.me));
    }

    async fn apply(&mut self, entries: &[Entry]) -> Result<(), Refusal> {
        let proposals = entries.iter().filter(|entry| entry.kind == PROPOSAL).map(|entry| decode(&entry.payload));
        let (proposals, ledger) = (proposals.collect::<Result<Vec<Proposal>, _>>()?, &*self.ledger);
        // Whatever came before a recovery is part of its catalog, and has seen a lower revision.
        if let Some(state) = proposals.iter().rev().find_map(|proposal| proposal.recovered.as_ref()) {
            adopt(ledger, state).await;
        }
        let before = ledger.files.current().revision;
        let changes = ledger.authors.lock().decide(before, proposals);
        insist(|| store(ledger, before, &changes)).await;

        let (revision, last) = (before + changes.len() as u64, entries.last().map(|entry| entry.index));
        while let Some((_, receipt)) = self.open.pop_front_if(|(slot, _)| Some(slot.index) <= last) {
            let _ = receipt.send(Ok(revision));
        }
        Ok(())
    }

    async fn save_checkpoint(&mut self, next_index: u64) {
        let (state, authors) = (self.ledger.files.current(), self.ledger.authors.lock().clone());
        let bytes = Checkpoint { state, authors }.encode(next_index);
        let length = bytes.len();
        self.bytes_since = 0;
        if self.replica.save_checkpoint(next_index, bytes).await {
            // The entries since the checkpoint before stay, for replicas that are only a little behind.
            let (earlier, _) = std::mem::replace(&mut self.checkpoint, (next_index, length));
            self.replica.trim_before(earlier).await;
        }
    }
}

fn entry(proposal: &Proposal) -> Entry {
    Entry::new(PROPOSAL, 0, encode(proposal).into())
}

/// Takes a committed state, unless this broker's copy is as far.
async fn adopt(ledger: &Ledger, state: &CatalogState) {
    if state.revision > ledger.files.current().revision {
        insist(|| ledger.files.replace(state.clone())).await;
    }
}

/// One change may go into the copy's journal. Several are stored at once, so that nobody sees only some.
async fn store(ledger: &Ledger, before: u64, changes: &[Change]) -> Result<(), Refusal> {
    match changes {
        [] => Ok(()),
        [change] => ledger.files.catalog()?.propose(before, change.clone()).await.map(drop),
        _ => {
            let mut state = CatalogState::clone(&ledger.files.current());
            changes.iter().for_each(|change| state.apply(change.clone()));
            ledger.files.replace(state).await
        }
    }
}

/// What is committed cannot be refused, so a disk that fails is waited for.
async fn insist<F: Future<Output = Result<(), Refusal>>>(mut write: impl FnMut() -> F) {
    while let Err(refusal) = write().await {
        tracing::error!(%refusal, "this broker's copy of the catalog cannot be written, and falls behind");
        tokio::time::sleep(PAUSE_AFTER_DISK_FAILURE).await;
    }
}
