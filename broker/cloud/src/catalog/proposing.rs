//! Changing and reading the catalog from any broker, through whichever leads it.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use tidings_core::cloud::{CatalogState, Change};
use tidings_wire::admin::BrokerId;
use tidings_wire::{Code, Refusal};
use tokio::time::timeout;

use super::Proposal;
use crate::files::random;
use crate::member::{Call, Membership};

/// Long enough for an election, and for the links of a broker that has just started.
const PATIENCE: Duration = Duration::from_secs(5);
const PAUSE: Duration = Duration::from_millis(50);
/// How often other changes may come first.
const ATTEMPTS: usize = 100;

#[derive(Default)]
pub(super) struct Refreshes {
    begun: AtomicU64,
    /// The number and the outcome of the last that ended. It is held during the next.
    last: tokio::sync::Mutex<Option<(u64, Result<(), Refusal>)>>,
}

impl Membership {
    /// As [`Catalog::propose`](tidings_core::cloud::Catalog::propose), for changes that are made together.
    pub(crate) async fn propose(&self, seen: u64, changes: Vec<Change>) -> Result<bool, Refusal> {
        if self.files.current().revision != seen {
            return Ok(false);
        }
        let proposal = Proposal { seen, nonce: random()?, changes, recovered: None };
        let decided = async {
            tokio::select! {
                () = self.reach(seen + 1) => Ok(()),
                committed = self.commit(&proposal, true) => committed,
            }
        };
        timeout(PATIENCE, decided).await.unwrap_or_else(|_| Err(self.no_majority()))?;
        let unknown =
            || Refusal::new(Code::Unavailable, "the catalog was replaced meanwhile; see if the change was made");
        Ok(self.ledger.authors.lock().of(seen).ok_or_else(unknown)? == proposal.nonce)
    }

    /// Commits what `decide` makes of the catalog, again whenever another change comes first.
    pub(crate) async fn change(
        &self,
        mut decide: impl FnMut(&CatalogState) -> Result<Vec<Change>, Refusal>,
    ) -> Result<(), Refusal> {
        for _ in 0..ATTEMPTS {
            let (seen, changes) = {
                let state = self.files.current();
                (state.revision, decide(&state)?)
            };
            if changes.is_empty() || self.propose(seen, changes).await? {
                return Ok(());
            }
        }
        Err(Refusal::new(Code::Unavailable, "the catalog is changing too quickly; try again"))
    }

    /// Commits a proposal without changes, as a leader that has been replaced unawares cannot. Callers that come while
    /// one is under way share the next.
    pub(crate) async fn refresh(&self) -> Result<(), Refusal> {
        let Refreshes { begun, last } = &self.ledger.refreshes;
        let too_early = begun.load(Ordering::SeqCst);
        let refreshed = async {
            let mut last = last.lock().await;
            if last.as_ref().is_none_or(|(number, _)| *number <= too_early) {
                let number = begun.fetch_add(1, Ordering::SeqCst) + 1;
                *last = Some((number, self.commit(&Proposal::default(), false).await));
            }
            last.iter().try_for_each(|(_, outcome)| outcome.clone())
        };
        timeout(PATIENCE, refreshed).await.unwrap_or_else(|_| Err(self.no_majority()))
    }

    /// The catalog's leader, if it can be reached.
    pub(crate) fn warden(&self) -> Option<BrokerId> {
        let leader = *self.ledger.leader.borrow();
        leader.filter(|&leader| self.reaches(leader))
    }

    /// Whether waiting for a leader makes sense.
    pub(crate) fn can_have_warden(&self) -> bool {
        self.warden().is_some() || self.with_roster(&self.files.current(), |it| it.has_majority(&it.voters()))
    }

    /// Ends when a leader has committed the proposal and this broker's copy has it.
    async fn commit(&self, proposal: &Proposal, awaits_voters: bool) -> Result<(), Refusal> {
        let mut leaders = self.ledger.leader.subscribe();
        loop {
            leaders.mark_unchanged();
            if let Some(leader) = self.warden() {
                tokio::select! {
                    biased;
                    revision = self.call::<u64>(leader, Call::Append(proposal.clone())) => match revision {
                        Ok(revision) => {
                            self.reach(revision).await;
                            break Ok(());
                        }
                        Err(refusal) if refusal.code == Code::Storage => break Err(refusal),
                        Err(_) => {}
                    },
                    _ = leaders.changed() => continue,
                }
            } else if !awaits_voters && !self.can_have_warden() {
                break Err(self.no_majority());
            }
            let _ = timeout(PAUSE, leaders.changed()).await;
        }
    }

    async fn reach(&self, revision: u64) {
        let _ = self.files.revisions().wait_for(|&reached| reached >= revision).await;
    }

    fn no_majority(&self) -> Refusal {
        let missing = self.with_roster(&self.files.current(), |roster| {
            let missing = roster.voters().into_iter().filter(|id| !roster.present.contains_key(id));
            missing.map(|id| format!("`{}`", roster.name(id))).collect::<Vec<_>>()
        });
        let remedy = match missing.as_slice() {
            [] => "try again, and see `tidings cloud status`".to_owned(),
            names => format!("start {}, or if gone for good, run `tidings cloud recover`", names.join(", ")),
        };
        Refusal::new(Code::NoMajority, format_args!("no majority of the catalog's voters answers; {remedy}"))
    }
}
