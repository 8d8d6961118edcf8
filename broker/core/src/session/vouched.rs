//! A gateway's publishes to signed and sealed topics, which the broker protects in its user's name.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use tidings_wire::packet::Rejection;
use tidings_wire::units::show_size;
use tidings_wire::{Code, Record, Records, Refusal, Transaction, topic_of};

use super::Session;
use super::batch::Batch;
use crate::access::{Guard, Principal, Screen};
use crate::client::Client;
use crate::gateway::{Notary, await_policy_after};
use crate::inspector::Inspector;
use crate::topic::{Placed, Topic, reject_all};
use crate::transaction::Sender;
use crate::{Caller, Event, Events};

/// How long messages are sealed again and again while their topic's leader refuses the key.
const PATIENCE: Duration = Duration::from_secs(10);

impl Session {
    /// Whom the broker must vouch for, if this session is to publish to that topic.
    pub(super) fn to_vouch_for(&self, topic: &str) -> Option<Arc<Principal>> {
        let gateway = self.client.gateway()?;
        self.directory.resources.guard.as_ref()?.charter(topic).map(|_| gateway.user.clone())
    }

    /// A sealed batch is seen to its outcome before the next is begun, so that none overtakes one that a rotation of
    /// the key has turned back.
    pub(super) async fn propose_vouched(&self, mut plain: Batch, topic: &Arc<Topic>, user: Arc<Principal>) {
        let give_up = Instant::now() + PATIENCE;
        loop {
            let inspector = Inspector::new(&self.directory, Some(topic), plain.requests > 0);
            let (version, of, client, user) = (self.policy_version(), topic.clone(), self.client.clone(), user.clone());
            let vouch = move || (vouch_all(&plain, &of, inspector, &client, &user), plain);
            let vouched;
            (vouched, plain) = topic.resources.workers.run(vouch).await;
            if vouched.provenance.oldest_key.is_none() {
                return self.propose(vouched, topic, &self.client).await;
            }
            let stale = self.propose_sealed(vouched, topic, give_up).await;
            if stale.is_empty() {
                return;
            }
            let answered = (0..plain.numbers.len()).filter(|&nth| stale.binary_search(&plain.numbers[nth]).is_err());
            plain.remove(&answered.collect::<Vec<_>>());
            await_policy_after(&self.directory, version).await;
        }
    }

    /// Passes the outcomes on, but for the numbers that it returns, which are to be sealed under a later key.
    async fn propose_sealed(&self, batch: Batch, topic: &Arc<Topic>, give_up: Instant) -> Vec<u64> {
        let deputy = Arc::new(Client::new(self.client.id, Caller::new("vouching", String::new(), "")));
        let (mut outcomes, mut unanswered, mut stale) = (Events::new(deputy.clone()), batch.numbers.len(), Vec::new());
        self.propose(batch, topic, &deputy).await;
        while unanswered > 0 {
            match outcomes.next().await {
                Ok(Event::Stored(receipt)) => {
                    unanswered -= receipt.count as usize;
                    self.client.published.fetch_add(if receipt.duplicate { 0 } else { receipt.count.into() }, Relaxed);
                    self.client.outbox.push(Event::Stored(receipt));
                }
                Ok(Event::Rejected(Rejection { number, count, refusal })) => {
                    unanswered -= count as usize;
                    match refusal.code {
                        Code::StaleKey if Instant::now() < give_up => stale.extend(number..number + u64::from(count)),
                        Code::StaleKey => self.client.reject(number, count, left_behind()),
                        _ => self.client.reject(number, count, refusal),
                    }
                }
                Ok(_) => {}
                Err(_) => break,
            }
        }
        stale.sort_unstable();
        stale
    }

    /// Protects the replies that answer signed or sealed requests. Those that cannot be are refused and taken out.
    pub(super) async fn vouch_for_replies(&self, plain: Batch, user: Arc<Principal>) -> Batch {
        let (resources, client) = (self.directory.resources.clone(), self.client.clone());
        let vouch = move || {
            let mut vouched = Batch::new(&plain.topic, 0, false);
            let outcome = Notary::with(&resources, &user, &mut vouched.records, |notary| {
                for (record, &number) in Records::new(&plain.records).zip(&plain.numbers) {
                    match notary.reply(&record) {
                        Ok(()) => vouched.numbers.push(number),
                        Err(refusal) => reject_in_private(&client, number, refusal),
                    }
                }
            });
            outcome.unwrap_or_else(|refusal| reject_all(&client, &plain.numbers, &refusal));
            vouched
        };
        self.directory.resources.workers.run(vouch).await
    }

    /// Commits a gateway's transaction, with its messages protected as their topics demand.
    pub(super) async fn commit_vouched(&self, body: &[u8], notes: &[u8], sender: Sender) -> Result<Placed, Refusal> {
        let transaction = Arc::new(Transaction::decode(body).map_err(Refusal::bad_request)?);
        let give_up = Instant::now() + PATIENCE;
        loop {
            let version = self.policy_version();
            let vouched = self.vouch_for_transaction(transaction.clone()).await?;
            match self
                .directory
                .commit_transaction(&self.client, vouched.as_deref().unwrap_or(body), notes, sender)
                .await
            {
                Err(refusal) if refusal.code == Code::StaleKey && Instant::now() >= give_up => {
                    return Err(left_behind());
                }
                Err(refusal) if refusal.code == Code::StaleKey => await_policy_after(&self.directory, version).await,
                outcome => return outcome,
            }
        }
    }

    /// Its body, unless all its topics are open.
    async fn vouch_for_transaction(&self, transaction: Arc<Transaction>) -> Result<Option<Vec<u8>>, Refusal> {
        let mut inspectors = BTreeMap::new();
        for name in transaction.records().map(|record| topic_of(record.path())) {
            if !inspectors.contains_key(name) {
                let inspector = Inspector::new(&self.directory, self.directory.topic(name).as_ref(), false);
                inspectors.insert(name.to_owned(), inspector);
            }
        }
        let Some(user) = inspectors.keys().find_map(|topic| self.to_vouch_for(topic)) else { return Ok(None) };
        let resources = self.directory.resources.clone();
        let vouch = move || {
            let mut inputs = Transaction::default();
            transaction.inputs().iter().for_each(|&input| inputs.consume(input));
            let (mut body, screen, largest) = (inputs.encode(), Screen::new(&user), resources.limits.message_size);
            let mut records = transaction.records().enumerate().peekable();
            // A share at a time, since a proof can be many times the size of its message.
            while records.peek().is_some() && body.len() <= largest {
                Notary::with(&resources, &user, &mut body, |notary| {
                    notary.in_transaction();
                    records.by_ref().take(1024).try_for_each(|(nth, record)| {
                        let Some(inspector) = inspectors.get_mut(topic_of(record.path())) else { return Ok(()) };
                        let vouched = screen.check(&record).and_then(|()| notary.publish(&record, inspector));
                        vouched.map_err(|refusal| of_message(nth, &record, &refusal))
                    })
                })??;
            }
            let what = "the transaction, once its messages are signed,";
            let too_large = || Refusal::limit(what, show_size(largest as u64), "limits.message_size");
            if body.len() <= largest { Ok(Some(body)) } else { Err(too_large()) }
        };
        self.directory.resources.workers.run(vouch).await
    }

    fn policy_version(&self) -> u64 {
        self.directory.resources.guard.as_ref().map_or(0, Guard::version)
    }
}

/// The batch as it is to be stored, without what is refused.
fn vouch_all(plain: &Batch, topic: &Topic, mut inspector: Inspector, client: &Client, user: &Principal) -> Batch {
    let mut vouched = Batch::new(&plain.topic, 0, false);
    vouched.provenance = plain.provenance;
    let outcome = Notary::with(&topic.resources, user, &mut vouched.records, |notary| {
        vouched.provenance.oldest_key = notary.key_of(&topic.name);
        for (record, &number) in Records::new(&plain.records).zip(&plain.numbers) {
            match notary.publish(&record, &mut inspector) {
                Ok(()) => vouched.numbers.push(number),
                Err(refusal) if vouched.provenance.oldest_key.is_some() && refusal.code != Code::Denied => {
                    let cause = "a gateway's message was refused, and only its sender is told why: the topic is sealed";
                    topic.note_refusal(1, &Refusal::new(refusal.code, cause));
                    reject_in_private(client, number, refusal);
                }
                Err(refusal) => {
                    topic.note_refusal(1, &refusal);
                    client.reject(number, 1, refusal);
                }
            }
        }
    });
    outcome.unwrap_or_else(|refusal| reject_all(client, &plain.numbers, &refusal));
    vouched
}

/// For a refusal that may quote what was to be sealed, and so must reach no log.
pub(super) fn reject_in_private(client: &Client, number: u64, refusal: Refusal) {
    tracing::debug!(client = client.id, code = ?refusal.code, "publish refused");
    client.outbox.push(Event::Rejected(Rejection { number, count: 1, refusal }));
}

fn of_message(nth: usize, record: &Record<'_>, refusal: &Refusal) -> Refusal {
    let cause =
        format_args!("the transaction is refused for its message {} to {:?}: {refusal}", nth + 1, record.path());
    Refusal::new(refusal.code, cause)
}

fn left_behind() -> Refusal {
    let cause = "the topic has a new key, which this broker has not been able to get; send again, through another";
    Refusal::new(Code::Unavailable, cause)
}
