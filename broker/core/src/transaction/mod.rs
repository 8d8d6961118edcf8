//! Transactions: checked, committed as one record of the broker's own topic, and then carried to their topics.
//!
//! A transaction names the messages that it consumes. From its check until they are acknowledged it has a claim on
//! them, so of two transactions that consume one message only one commits.

mod carrier;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use hashbrown::HashSet;
use parking_lot::Mutex;
use tidings_wire::{Code, Draft, HeaderBlock, INBOX, Input, Record, Refusal, Transaction, topic_of};
use tokio::sync::watch;

pub(crate) use self::carrier::Carrier;
use crate::directory::Directory;
use crate::inspector::Inspector;
use crate::state::Provenance;
use crate::topic::{Placed, Proposal, Topic};
use crate::workers::joined;

/// The header that holds the catalog's revision at the commit. A topic made later is not one that it meant.
const REVISION: &str = "revision";

/// How long a committed transaction's answer waits for its messages to reach their topics.
const LONGEST_WAIT: Duration = Duration::from_secs(5);

/// The most transactions that may be committed and not yet carried.
const MOST_PENDING: u64 = 1024;

pub(crate) struct Transactions {
    /// Started on first use.
    pub(crate) carrier: Mutex<Option<Arc<Carrier>>>,
    claimed: Mutex<HashSet<Input>>,
    /// Every transaction before this position has reached its topics.
    carried: watch::Sender<u64>,
}

impl Default for Transactions {
    fn default() -> Self {
        Self { carrier: Mutex::default(), claimed: Mutex::default(), carried: watch::Sender::new(0) }
    }
}

impl Transactions {
    fn release(&self, inputs: &[Input]) {
        let mut claimed = self.claimed.lock();
        inputs.iter().for_each(|input| _ = claimed.remove(input));
    }
}

/// Who sent a transaction, so that it is known if it is sent again.
#[derive(Clone, Copy, Default)]
pub(crate) struct Sender {
    pub(crate) provenance: Provenance,
    pub(crate) sequence: u64,
}

impl Directory {
    /// Commits a client's transaction.
    pub(crate) async fn commit(self: &Arc<Self>, body: &[u8], sender: Sender) -> Result<Placed, Refusal> {
        let transaction = Transaction::decode(body)
            .map_err(|cause| Refusal::new(Code::BadRequest, format_args!("bad transaction: {cause}")))?;
        let (directory, transaction) = (self.clone(), Arc::new(transaction));
        // In a task of its own, so that claims are given up even if the client leaves.
        let task = tokio::spawn(async move {
            let checked = directory.check_messages(&transaction).await;
            directory.commit_checked(&transaction, checked, sender).await
        });
        joined(task.await).await
    }

    /// Commits one whose messages were checked when they were first published.
    pub(crate) async fn commit_own(self: &Arc<Self>, transaction: Transaction) -> Result<(), Refusal> {
        let targets = self.targets(&transaction).await;
        self.commit_checked(&transaction, targets, Sender::default()).await.map(drop)
    }

    async fn commit_checked(
        self: &Arc<Self>,
        transaction: &Transaction,
        targets: Result<Targets, Refusal>,
        sender: Sender,
    ) -> Result<Placed, Refusal> {
        let log = self.transaction_log().await?;
        let claimed = match targets {
            Ok(targets) => self.check_room(&log, &targets).await.and_then(|()| self.claim(transaction.inputs())),
            Err(refusal) => Err(refusal),
        };
        let (mut headers, mut record, body) = (HeaderBlock::default(), Vec::new(), transaction.encode());
        headers.push(REVISION, self.revision().cast_signed());
        let mut draft = Draft::new(Transaction::PATH, &body);
        (draft.headers, draft.producer, draft.sequence) =
            (headers.headers(), sender.provenance.producer, sender.sequence);
        draft.encode(&mut record);

        let (mut proposal, outcome) = Proposal::own(&log, record, sender.provenance);
        // One that is sent again may fail a check for the very reason that it has committed.
        proposal.unless_stored = claimed.clone().err();
        log.propose(proposal).await;
        let placed = log.outcome(outcome).await;
        if claimed.is_ok() && !matches!(placed, Ok(Placed { is_duplicate: false, .. })) {
            self.transactions.release(transaction.inputs());
        }
        let (placed, mut carried) = (placed?, self.transactions.carried.subscribe());
        // It is committed, however long the rest takes.
        let _ = tokio::time::timeout(LONGEST_WAIT, carried.wait_for(|&next| next > placed.position)).await;
        Ok(placed)
    }

    async fn targets(self: &Arc<Self>, transaction: &Transaction) -> Result<Targets, Refusal> {
        let mut targets = Targets::new();
        for name in transaction.records().map(|record| topic_of(record.path())) {
            if !targets.contains_key(name) {
                targets.insert(name.to_owned(), self.topic_to_publish(name).await?);
            }
        }
        Ok(targets)
    }

    async fn check_messages(self: &Arc<Self>, transaction: &Arc<Transaction>) -> Result<Targets, Refusal> {
        for (nth, record) in transaction.records().enumerate() {
            record.check(&self.resources.limits).map_err(|refusal| of_message(nth, &record, &refusal))?;
            if [INBOX, Transaction::PATH].contains(&topic_of(record.path())) {
                let refusal = Refusal::new(Code::BadRequest, "only what goes to a topic can be part of a transaction");
                return Err(of_message(nth, &record, &refusal));
            }
        }
        let targets = self.targets(transaction).await?;
        let inspectors: BTreeMap<_, _> = targets
            .iter()
            .map(|(name, topic)| (name.clone(), (topic.clone(), Inspector::new(self, Some(topic), false))))
            .collect();
        let transaction = transaction.clone();
        let inspect = move || {
            let mut content = tidings_filter::Content::default();
            transaction.records().enumerate().try_for_each(|(nth, record)| {
                content.reset();
                let (topic, inspector) = &inspectors[topic_of(record.path())];
                inspector
                    .inspect(&record, &mut content)
                    .inspect_err(|refusal| topic.note_refusal(1, refusal))
                    .map_err(|refusal| of_message(nth, &record, &refusal))
            })
        };
        self.resources.workers.run(inspect).await.map(|()| targets)
    }

    async fn check_room(&self, log: &Topic, targets: &Targets) -> Result<(), Refusal> {
        if log.extent().next_position.saturating_sub(*self.transactions.carried.borrow()) >= MOST_PENDING {
            let cause = "earlier transactions cannot reach their topics; the broker's log says why";
            return Err(Refusal::new(Code::Full, cause));
        }
        for topic in targets.values() {
            let (probe, outcome) = Proposal::own(topic, Vec::new(), Provenance::default());
            topic.propose(probe).await;
            topic.outcome(outcome).await.inspect_err(|refusal| topic.note_refusal(1, refusal))?;
        }
        Ok(())
    }

    fn claim(&self, inputs: &[Input]) -> Result<(), Refusal> {
        // Held throughout: the carrier acknowledges an input before it lets go of it.
        let mut claimed = self.transactions.claimed.lock();
        let is_free = |input: &Input| {
            let topic = self.topic_with_log(input.grasp.log);
            !claimed.contains(input)
                && topic.is_some_and(|topic| input.position < topic.extent().next_position && topic.desk.is_owed(input))
        };
        if let Some(input) = inputs.iter().find(|input| !is_free(input)) {
            let cause = format_args!(
                "the transaction is refused, and nothing of it is published: its input at position {} has been \
                 acknowledged or consumed already, or its durable was moved or deleted",
                input.position
            );
            return Err(Refusal::new(Code::Conflict, cause));
        }
        claimed.extend(inputs);
        Ok(())
    }
}

type Targets = BTreeMap<String, Arc<Topic>>;

fn of_message(nth: usize, record: &Record<'_>, refusal: &Refusal) -> Refusal {
    let path: String = record.path().chars().take(256).collect();
    let cause = format_args!("the transaction is refused for its message {} to {path:?}: {refusal}", nth + 1);
    Refusal::new(refusal.code, cause)
}
