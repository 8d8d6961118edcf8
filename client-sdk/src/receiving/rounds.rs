//! Learning that verdicts are stored. One sync at a time covers all that were written before it.

use std::sync::Arc;

use hashbrown::HashSet;
use tidings_wire::LogName;
use tokio::sync::SetOnce;

use crate::Error;

/// The number of every sync, which no admin request has.
pub(crate) const SYNC: u64 = 0;
/// Ranges and verdicts that are remembered before a sync is sent for their sake alone.
const WORTH_A_SYNC: usize = 1024;

type Outcome = Arc<SetOnce<Result<(), Error>>>;

/// Comes when the verdicts before it are stored.
pub(crate) struct Confirmation(Option<Outcome>);

impl Confirmation {
    pub(crate) async fn wait(self) -> Result<(), Error> {
        let Some(outcome) = self.0 else { return Ok(()) };
        outcome.wait().await.clone()
    }
}

#[derive(Default)]
struct Round {
    /// The subscriptions and logs that it covers.
    holdings: HashSet<(u64, LogName)>,
    verdicts: usize,
    /// It covers acknowledgements of a subscription that is gone, which cannot be sent again.
    has_orphans: bool,
    awaited: Vec<Outcome>,
}

impl Round {
    fn confirmation(&mut self) -> Confirmation {
        if self.awaited.is_empty() {
            self.awaited.push(Outcome::default());
        }
        Confirmation(self.awaited.last().cloned())
    }

    fn conclude(&mut self, outcome: &Result<(), Error>) {
        self.awaited.drain(..).for_each(|awaited| drop(awaited.set(outcome.clone())));
    }
}

#[derive(Default)]
pub(super) struct Rounds {
    running: Option<Round>,
    next: Round,
    /// The first loss of acknowledgements since the last flush.
    pub(super) failure: Option<Error>,
}

impl Rounds {
    pub(super) fn wrote(&mut self, key: u64, log: LogName, verdicts: usize) {
        self.next.holdings.insert((key, log));
        self.next.verdicts += verdicts;
    }

    pub(super) fn adopt_orphans(&mut self) {
        self.next.has_orphans = true;
    }

    /// `has_unwritten` says that some verdicts wait for their consumers to be attached again.
    pub(super) fn confirmation(&mut self, has_unwritten: bool) -> Confirmation {
        match &mut self.running {
            _ if has_unwritten || !self.next.holdings.is_empty() => self.next.confirmation(),
            Some(running) => running.confirmation(),
            None => Confirmation(None),
        }
    }

    /// If a round is due, starts it and returns what it covers.
    pub(super) fn begin(&mut self) -> Option<&HashSet<(u64, LogName)>> {
        if self.running.is_some() || (self.next.awaited.is_empty() && self.next.verdicts < WORTH_A_SYNC) {
            return None;
        }
        Some(&self.running.insert(std::mem::take(&mut self.next)).holdings)
    }

    pub(super) fn is_running(&self) -> bool {
        self.running.is_some()
    }

    /// A sync has failed, which may be about any acknowledgement so far. Returns the subscriptions that have made some.
    pub(super) fn fail_for_now(&mut self, error: Error) -> HashSet<u64> {
        self.doubt();
        self.failure = self.failure.take().or(self.next.has_orphans.then(|| error.clone()));
        self.finish(&Err(error));
        self.next.holdings.iter().map(|&(key, _)| key).collect()
    }

    /// The round under way cannot vouch for all that it covers, so the next must. Those who wait go on waiting.
    pub(super) fn doubt(&mut self) {
        if let Some(round) = &mut self.running {
            self.next.holdings.extend(&round.holdings);
            self.next.awaited.extend(round.awaited.drain(..).filter(|awaited| Arc::strong_count(awaited) > 1));
        }
    }

    /// Answers those who wait for the next round, which is still to cover the same.
    pub(super) fn disappoint(&mut self, error: Error) {
        self.next.conclude(&Err(error));
    }

    /// What the round under way covers.
    pub(super) fn covered(&self) -> impl Iterator<Item = &(u64, LogName)> {
        self.running.iter().flat_map(|round| &round.holdings)
    }

    /// If it failed, the next covers the same.
    pub(super) fn finish(&mut self, outcome: &Result<(), Error>) {
        let mut round = self.running.take().unwrap_or_default();
        round.conclude(outcome);
        if let Err(error) = outcome {
            self.next.holdings.extend(round.holdings);
            self.failure = self.failure.take().or(round.has_orphans.then(|| error.clone()));
        }
    }

    /// Nothing that was written counts any more. Those who wait go on waiting.
    pub(super) fn link_broke(&mut self, cause: &str) {
        for round in self.running.take().into_iter().chain([std::mem::take(&mut self.next)]) {
            self.next.awaited.extend(round.awaited.into_iter().filter(|awaited| Arc::strong_count(awaited) > 1));
            if round.has_orphans {
                self.failure.get_or_insert_with(|| Error::Interrupted(cause.to_owned()));
            }
        }
    }

    /// Answers all who wait.
    pub(super) fn conclude(&mut self, outcome: &Result<(), Error>) {
        for mut round in self.running.take().into_iter().chain([std::mem::take(&mut self.next)]) {
            round.conclude(outcome);
            self.failure = self.failure.take().or(outcome.clone().err().filter(|_| round.has_orphans));
        }
    }
}
