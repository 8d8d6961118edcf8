//! Transactions: checked, committed as one record of the broker's own topic, and then carried to their topics.
//!
//! A transaction names the messages that it consumes. From its check until they are acknowledged it has a claim on
//! them, so of two transactions that consume one message only one commits.
//!
//! Its last records may be notes, which go no further than that topic.

mod carrier;
mod inputs;
mod log;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tidings_wire::units::show_size;
use tidings_wire::{Code, Draft, HeaderBlock, INBOX, Input, Record, Refusal, Transaction, topic_of};

use self::carrier::Carrier;
pub(crate) use self::inputs::{carry_here, consume_here, first_spent_here};
pub(crate) use self::log::Transactions;
use crate::access::{Principal, Protection, Screen, denied};
use crate::client::Client;
use crate::directory::Directory;
use crate::inspector::Inspector;
use crate::notes::is_note;
use crate::remote::{Call, PATIENCE};
use crate::state::{KeyFence, Provenance};
use crate::topic::{Placed, Proposal, Topic};
use crate::workers::joined;

/// The header that holds the catalog's revision at the commit. A topic made later is not one that it meant.
const REVISION: &str = "revision";

/// How long a committed transaction's answer waits for its messages to reach their topics.
const LONGEST_WAIT: Duration = Duration::from_secs(5);

/// The most transactions that may be committed and not yet carried.
const MOST_PENDING: u64 = 1024;

/// How long the carrier has to get within that. A burst of notes puts it behind for a moment.
const CATCHING_UP: Duration = Duration::from_secs(1);

/// Who sent a transaction, so that it is known if it is sent again.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Sender {
    pub(crate) provenance: Provenance,
    pub(crate) sequence: u64,
}

impl Directory {
    /// Commits a client's transaction, with the records of some notes.
    pub(crate) async fn commit_transaction(
        self: &Arc<Self>,
        client: &Arc<Client>,
        body: &[u8],
        notes: &[u8],
        sender: Sender,
    ) -> Result<Placed, Refusal> {
        let (length, largest) = (body.len() + notes.len(), self.resources.limits.message_size);
        if length > largest {
            let what = format_args!("a transaction of {length} bytes");
            return Err(Refusal::limit(what, show_size(largest as u64), "limits.message_size"));
        }
        let (directory, client, transaction) = (self.clone(), client.clone(), Arc::new(decode(body)?));
        let noted = if notes.is_empty() { None } else { Some(decode(&[body, notes].concat())?) };
        // In a task of its own, so that claims are given up even if the client leaves.
        let task = tokio::spawn(async move {
            let fault = match noted.is_some() && *transaction == Transaction::default() {
                true => None,
                false => directory.check_messages(&client, &transaction).await.err(),
            };
            directory.commit_checked(noted.as_ref().unwrap_or(&transaction), fault, sender).await
        });
        joined(task.await).await
    }

    /// Commits one whose messages were checked when they were first published.
    pub(crate) async fn commit_own(self: &Arc<Self>, transaction: Transaction) -> Result<(), Refusal> {
        self.commit_checked(&transaction, None, Sender::default()).await.map(drop)
    }

    /// Commits one that another broker has checked.
    pub(crate) async fn commit_for_another(
        self: &Arc<Self>,
        body: &[u8],
        sender: Sender,
        fault: Option<Refusal>,
    ) -> Result<Placed, Refusal> {
        self.commit_here(&self.transaction_log().await?, &decode(body)?, fault, sender).await
    }

    async fn commit_checked(
        self: &Arc<Self>,
        transaction: &Transaction,
        fault: Option<Refusal>,
        sender: Sender,
    ) -> Result<Placed, Refusal> {
        let log = self.transaction_log().await?;
        let call = || (Call::Commit(sender, fault.clone()), transaction.encode());
        log.at_leader(call, || self.commit_here(&log, transaction, fault.clone(), sender)).await
    }

    async fn commit_here(
        self: &Arc<Self>,
        log: &Arc<Topic>,
        transaction: &Transaction,
        fault: Option<Refusal>,
        sender: Sender,
    ) -> Result<Placed, Refusal> {
        let (carrier, producer) = (self.carrier(log).await?, sender.provenance.producer);
        let retains = transaction.records().any(|record| is_note(&record));
        let is_only_notes = retains && transaction.inputs().is_empty() && messages(transaction).next().is_none();
        let has_room = match fault {
            Some(refusal) => Err(refusal),
            None if is_only_notes => Ok(()),
            None => self.check_room(log, &carrier, transaction).await,
        };
        let turn = carrier.turns[(producer % carrier.turns.len() as u64) as usize].lock().await;
        let claimed = match has_room {
            Ok(()) => self.claim(&carrier, transaction.inputs()).await,
            refused => refused,
        };
        let (mut headers, mut record, body) = (HeaderBlock::default(), Vec::new(), transaction.encode());
        headers.push(REVISION, self.revision().cast_signed());
        let mut draft = Draft::new(Transaction::PATH, &body);
        (draft.headers, draft.producer, draft.sequence) = (headers.headers(), producer, sender.sequence);
        draft.encode(&mut record);

        let (mut proposal, outcome) = Proposal::own(log, record, Provenance { retains, ..sender.provenance });
        // One that is sent again may fail a check for the very reason that it has committed.
        (proposal.unless_stored, proposal.tenure) = (claimed.clone().err(), Some(carrier.tenure));
        log.propose(proposal).await;
        drop(turn);
        let (of, by, inputs) = (log.clone(), carrier.clone(), claimed.map(|()| transaction.inputs().to_vec()));
        let fate = tokio::spawn(async move {
            let placed = of.outcome(outcome).await;
            if !matches!(placed, Ok(Placed { is_duplicate: false, .. })) {
                by.release(inputs.iter().flatten());
            }
            placed
        });
        let placed = match log.is_replicated() {
            true => joined(tokio::time::timeout(PATIENCE, fate).await.map_err(|_| log.no_majority())?).await,
            false => joined(fate.await).await,
        };
        if is_only_notes {
            return placed;
        }
        let (placed, mut carried) = (placed?, carrier.carried.subscribe());
        // It is committed, however long the rest takes.
        let _ = tokio::time::timeout(LONGEST_WAIT, carried.wait_for(|&next| next > placed.position)).await;
        Ok(placed)
    }

    async fn targets(self: &Arc<Self>, transaction: &Transaction) -> Result<Targets, Refusal> {
        let mut targets = Targets::new();
        for name in messages(transaction).map(|record| topic_of(record.path())) {
            if !targets.contains_key(name) {
                targets.insert(name.to_owned(), self.topic_to_publish(name).await?);
            }
        }
        Ok(targets)
    }

    async fn check_messages(self: &Arc<Self>, client: &Client, transaction: &Arc<Transaction>) -> Result<(), Refusal> {
        for (nth, record) in transaction.records().enumerate() {
            record.check(&self.resources.limits).map_err(|refusal| of_message(nth, &record, &refusal))?;
            if [INBOX, Transaction::PATH].contains(&topic_of(record.path())) {
                let refusal = Refusal::bad_request("only what goes to a topic can be part of a transaction");
                return Err(of_message(nth, &record, &refusal));
            } else if record.is_large() {
                let refusal = Refusal::bad_request("a message in fragments cannot be part of a transaction");
                return Err(of_message(nth, &record, &refusal));
            }
        }
        if let Some(principal) = &client.principal {
            self.check_rights(principal, transaction).await?;
        }
        let mut inspectors = BTreeMap::new();
        for name in transaction.records().map(|record| topic_of(record.path())).collect::<BTreeSet<_>>() {
            let topic = self.topic_for(client, name).await?;
            let inspector =
                Inspector::new(self, Some(&topic), false).of_client(client, &topic, Protection::for_transaction);
            inspectors.insert(name.to_owned(), (topic, inspector));
        }
        let transaction = transaction.clone();
        let inspect = move || {
            let mut content = tidings_filter::Content::default();
            transaction.records().enumerate().try_for_each(|(nth, record)| {
                content.reset();
                let Some((topic, inspector)) = inspectors.get_mut(topic_of(record.path())) else { return Ok(()) };
                inspector
                    .inspect(&record, &mut content)
                    .inspect_err(|refusal| topic.note_refusal(1, refusal))
                    .map_err(|refusal| of_message(nth, &record, &refusal))
            })
        };
        self.resources.workers.run(inspect).await
    }

    async fn check_rights(&self, principal: &Principal, transaction: &Transaction) -> Result<(), Refusal> {
        let (screen, standing) = (Screen::new(principal), principal.standing());
        for (nth, record) in transaction.records().enumerate() {
            screen.check(&record).map_err(|refusal| of_message(nth, &record, &refusal))?;
        }
        for input in transaction.inputs().chunk_by(|a, b| a.grasp.durable == b.grasp.durable).map(|same| &same[0]) {
            if !self.knows(input) {
                self.refresh().await?;
            }
            let durable = self.durable_with_id(input.grasp.durable).filter(|durable| !durable.is_internal());
            let granted = durable.filter(|durable| standing.consuming(&durable.name, durable.filter.pattern()).is_ok());
            granted.ok_or_else(|| spent(input.position))?;
        }
        match (transaction.records().count(), transaction.inputs()) {
            (0, []) if standing.rights.publishing().next().is_none() && standing.rights.reading().is_empty() => {
                Err(denied(format_args!("`{}` has no grant that a transaction could use", standing.name)))
            }
            (messages, _) => screen.ration_whole(messages.max(1)),
        }
    }

    async fn check_room(
        self: &Arc<Self>,
        log: &Topic,
        carrier: &Carrier,
        transaction: &Transaction,
    ) -> Result<(), Refusal> {
        let (end, mut carried) = (log.extent().next_position, carrier.carried.subscribe());
        let is_near = carried.wait_for(|&next| end.saturating_sub(next) < MOST_PENDING);
        if tokio::time::timeout(CATCHING_UP, is_near).await.is_err() {
            let cause = "earlier transactions cannot reach their topics; the broker's log says why";
            return Err(Refusal::new(Code::Full, cause));
        }
        for topic in self.targets(transaction).await?.values() {
            let own = || transaction.records().filter(|it| topic_of(it.path()) == topic.name);
            let seals = own().filter_map(|it| it.seal());
            let oldest_key =
                seals.map(|it| KeyFence { charter: it.charter, epoch: it.epoch }).min_by_key(|it| it.epoch);
            let (probe, outcome) = Proposal::own(topic, Vec::new(), Provenance { oldest_key, ..Provenance::default() });
            topic.propose(probe).await;
            let note_refusal = |refusal: &Refusal| topic.note_refusal(1, refusal);
            topic.outcome(outcome).await.inspect_err(note_refusal)?;
            let to_retain = Topic::to_retain(own());
            topic.check_room_to_retain(to_retain).await.inspect_err(note_refusal)?;
        }
        Ok(())
    }

    fn knows(&self, input: &Input) -> bool {
        input.grasp.durable.max(input.grasp.log.topic) <= self.followed()
    }

    /// The claim comes before the look at the durables, since the carrier acknowledges an input before it lets go of it.
    async fn claim(&self, carrier: &Carrier, inputs: &[Input]) -> Result<(), Refusal> {
        {
            let mut claimed = carrier.claimed.lock();
            inputs.iter().find(|input| claimed.contains(*input)).map_or(Ok(()), |input| Err(spent(input.position)))?;
            claimed.extend(inputs);
        }
        let are_owed = async {
            if let Some(newest) = inputs.iter().max_by_key(|input| input.grasp.durable.max(input.grasp.log.topic))
                && !self.knows(newest)
            {
                self.refresh().await?;
                self.knows(newest).then_some(()).ok_or_else(|| spent(newest.position))?;
            }
            for (log, these) in inputs::by_log(inputs) {
                let topic = self.topic_with_log(log).ok_or_else(|| spent(these[0].position))?;
                inputs::first_spent(&topic, &these).await?.map_or(Ok(()), |position| Err(spent(position)))?;
            }
            Ok(())
        };
        are_owed.await.inspect_err(|_| carrier.release(inputs))
    }
}

/// Its records that go to topics.
fn messages(transaction: &Transaction) -> impl Iterator<Item = Record<'_>> {
    transaction.records().filter(|record| !is_note(record))
}

fn decode(body: &[u8]) -> Result<Transaction, Refusal> {
    Transaction::decode(body).map_err(|cause| Refusal::bad_request(format_args!("bad transaction: {cause}")))
}

fn spent(position: u64) -> Refusal {
    let cause = format_args!(
        "the transaction is refused, and nothing of it is published: its input at position {position} has been \
         acknowledged or consumed already, or its durable was moved or deleted"
    );
    Refusal::new(Code::Conflict, cause)
}

type Targets = BTreeMap<String, Arc<Topic>>;

fn of_message(nth: usize, record: &Record<'_>, refusal: &Refusal) -> Refusal {
    let path: String = record.path().chars().take(256).collect();
    let cause = format_args!("the transaction is refused for its message {} to {path:?}: {refusal}", nth + 1);
    Refusal::new(refusal.code, cause)
}
