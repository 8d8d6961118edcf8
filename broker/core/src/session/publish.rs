//! Publishing: records gather in a batch for each topic, and a flush sends the batches on.

use std::convert::identity;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use hashbrown::HashMap;
use tidings_services::time::HOST_CLOCK;
use tidings_wire::admin::Storage;
use tidings_wire::packet::{PublishHead, Receipt};
use tidings_wire::{Draft, INBOX, LogName, MessageId, Record, Records, Refusal, Timestamp, Transaction, topic_of};
use tokio::sync::Semaphore;
use tokio::task::JoinHandle;

use super::Session;
use super::batch::{Batch, Traits, is_quick_to_read};
use super::vouched::reject_in_private;
use crate::Event;
use crate::access::Principal;
use crate::client::Client;
use crate::inspector::{Inspector, needs_responder, no_responder};
use crate::resources::Tapes;
use crate::state::Provenance;
use crate::topic::{Placed, Proposal, Ticket, Topic, reject_all};
use crate::transaction::Sender;
use crate::workers::joined;

/// A batch of at least this size is worth the trip to another core, if this one has a batch of its own.
const WORTH_A_THREAD: usize = 64 << 10;

/// What remains to be done with a batch when its turn comes.
enum Started {
    Ready(Batch, Arc<Topic>),
    ParseHere(Batch, Arc<Topic>, Inspector),
    ParsingElsewhere(JoinHandle<Batch>, Arc<Topic>),
    ToVouchFor(Batch, Arc<Topic>, Arc<Principal>),
    Replies(Batch),
    Transaction(Batch),
}

pub(super) struct Publisher {
    producer: u64,
    last_sequence: u64,
    next_number: u64,
    /// Of the records of earlier flushes.
    bytes_before: usize,
    batches: Vec<Batch>,
    /// Each topic's newest batch, once there is more than one.
    open: HashMap<String, usize>,
    /// The time of the records in hand, read once a flush; until then, zero.
    now: Timestamp,
    pub(super) credit: Arc<Semaphore>,
}

impl Publisher {
    pub(super) fn new(producer: u64) -> Self {
        let credit = Arc::new(Semaphore::new(Session::PUBLISH_CREDIT));
        Self {
            producer,
            last_sequence: 0,
            next_number: 0,
            bytes_before: 0,
            batches: Vec::new(),
            open: HashMap::new(),
            now: Timestamp::default(),
            credit,
        }
    }

    #[inline]
    fn batch_for(&mut self, topic: &str, traits: Traits, length: usize) -> &mut Batch {
        let (producer, is_alone) = (traits.producer, traits.uploader.is_some());
        let newest = self.batches.last().filter(|batch| batch.topic == topic).map(|_| self.batches.len() - 1);
        let found = newest.or_else(|| self.open.get(topic).copied());
        let is_transaction = topic == Transaction::PATH;
        let at = found
            .filter(|&at| self.batches[at].has_room(producer, length) && !is_transaction && !is_alone)
            .unwrap_or_else(|| {
                if let Some(left) = self.batches.last().filter(|batch| batch.topic != topic) {
                    self.open.entry_ref(&left.topic).insert(self.batches.len() - 1);
                }
                // The newest batch is found without the map, and an entry for an older one must not outlive it.
                self.open.remove(topic);
                if is_transaction {
                    // What is published after it must not join a batch before it.
                    self.open.clear();
                }
                self.batches.push(Batch::new(topic, producer, found.is_some() && !is_transaction && !is_alone));
                self.batches.len() - 1
            });
        &mut self.batches[at]
    }
}

impl Session {
    /// Bytes of one session's publishes that may await their outcome. A larger message goes alone.
    pub const PUBLISH_CREDIT: usize = 4 << 20;

    /// Takes a message from a gateway, giving it a producer, a sequence and, if it has none, the time.
    ///
    /// Returns its number, by which an [`Event`](crate::Event) will answer it. Nothing is sent until the next flush.
    #[inline]
    pub fn publish(&mut self, mut draft: Draft<'_>) -> u64 {
        self.stamp(&mut draft);
        let (producer, settled) = if self.directory.resources.peers.exist() { self.provenance(&draft) } else { (0, 0) };
        let traits = Traits {
            producer,
            settled,
            declares_xml: draft.content_type.is_some_and(tidings_wire::is_xml_type),
            has_id: draft.id.is_some(),
            is_request: draft.reply_to.is_some() && draft.amqp.is_none() && draft.mqtt.is_none(),
            retains: draft.retain,
            is_protected: false,
            uploader: draft.part.map(|_| self.uploader(draft.path)),
        };
        self.stage(draft.path, draft.check(self.limits()), traits, |out| draft.encode(out))
    }

    /// The id of the message that was published or stamped last, unless that has one of its own.
    pub fn last_id(&self) -> MessageId<'static> {
        MessageId::Generated { producer: self.publisher.producer, sequence: self.publisher.last_sequence }
    }

    /// In a cloud the broker itself may have to send a message again, to the next leader.
    fn provenance(&self, draft: &Draft<'_>) -> (u64, u64) {
        if self.publisher.batches.is_empty() && self.publisher.credit.available_permits() == Self::PUBLISH_CREDIT {
            self.client.settled.store(draft.sequence, Relaxed);
        }
        (draft.producer, self.client.settled.load(Relaxed))
    }

    /// Gives a message what [`Session::publish`] would, for one that is to be part of a transaction.
    #[inline]
    pub fn stamp(&mut self, draft: &mut Draft<'_>) {
        self.publisher.last_sequence += 1;
        (draft.producer, draft.sequence) = (self.publisher.producer, self.publisher.last_sequence);
        if draft.time == Timestamp::default() {
            if self.publisher.now == Timestamp::default() {
                self.publisher.now = HOST_CLOCK.now();
            }
            draft.time = self.publisher.now;
        }
    }

    /// As [`Session::publish`], for a record that its publisher encoded and numbered.
    #[inline]
    pub fn publish_record(&mut self, head: PublishHead, record: Record<'_>) {
        self.publisher.next_number = head.number;
        let length = record.check(self.limits()).map(|()| record.as_bytes().len());
        let traits = Traits {
            producer: record.producer(),
            settled: head.settled,
            declares_xml: record.declares_xml(),
            has_id: matches!(record.id(), MessageId::Given(_)),
            is_request: needs_responder(&record),
            retains: record.retains(),
            is_protected: record.is_opaque() || (self.client.principal.is_some() && record.proof().is_some()),
            uploader: record.is_large().then(|| self.uploader(record.path())),
        };
        self.stage(record.path(), length, traits, |out| out.extend_from_slice(record.as_bytes()));
    }

    #[inline]
    fn stage(
        &mut self,
        path: &str,
        length: Result<usize, Refusal>,
        traits: Traits,
        encode: impl FnOnce(&mut Vec<u8>),
    ) -> u64 {
        let number = self.publisher.next_number;
        self.publisher.next_number = number.wrapping_add(1);
        match length {
            Ok(length) => self.publisher.batch_for(topic_of(path), traits, length).push(number, traits, encode),
            Err(refusal) => {
                let is_welcome = self.client.standing().is_none_or(|it| it.rights.may_publish(path).is_some());
                if let Some(topic) = self.directory.topic(topic_of(path)).filter(|_| is_welcome) {
                    topic.note_refusal(1, &refusal);
                }
                self.client.reject(number, 1, refusal);
            }
        }
        number
    }

    /// Sends on what has been published. Call it after each read from the client: it is what bounds the session's
    /// memory, by waiting while too much awaits an outcome or too many answers are unread.
    pub async fn flush(&mut self) {
        if !self.publisher.batches.is_empty() {
            // Boxed, so that an idle connection does not carry room for it.
            Box::pin(self.propose_batches()).await;
        }
        self.client.outbox.room_for_answers().await;
    }

    /// Flushes, and waits until the outcome of every publish and sync has been queued.
    pub async fn settle(&mut self) {
        self.flush().await;
        drop(Box::pin(self.publisher.credit.acquire_many(Self::PUBLISH_CREDIT as u32)).await);
    }

    async fn propose_batches(&mut self) {
        let mut batches = std::mem::take(&mut self.publisher.batches).into_iter();
        (self.publisher.open, self.publisher.now) = Default::default();
        let bytes: usize = batches.as_slice().iter().map(|batch| batch.records.len()).sum();
        self.client.outbox.meter.iter().for_each(|meter| _ = meter.received_bytes.fetch_add(bytes as u64, Relaxed));
        // A batch a core at a time, since each may inflate to many times its size.
        while batches.len() > 0 {
            self.propose_together(batches.by_ref().take(self.directory.resources.workers.cores)).await;
        }
        self.publisher.bytes_before = self.publisher.bytes_before.saturating_add(bytes);
    }

    async fn propose_together(&self, batches: impl ExactSizeIterator<Item = Batch>) {
        // Other cores get their share before this one begins on its own.
        let mut started = Vec::with_capacity(batches.len());
        for mut batch in batches {
            if let Some(principal) = &self.client.principal {
                batch.provenance.producer = principal.producer(batch.provenance.producer);
                if batch.topic != Transaction::PATH
                    && let Some(excess) = batch.screen(principal, &self.client)
                {
                    started.extend(self.turn_away(excess));
                }
                if batch.numbers.is_empty() {
                    continue;
                }
            }
            if batch.requests > 0 && batch.topic != INBOX && self.directory.resources.peers.exist() {
                Box::pin(self.directory.ask_for_listeners(&batch.topic, &batch.records)).await;
            }
            match batch.topic.as_str() {
                INBOX => started.push(Started::Replies(batch)),
                Transaction::PATH => started.push(Started::Transaction(batch)),
                // A request that goes astray must not leave a topic behind.
                name if batch.requests == batch.numbers.len() && self.directory.is_unheard_of(name) => {
                    let requests = Records::new(&batch.records).zip(&batch.numbers);
                    requests.for_each(|(request, &number)| self.client.reject(number, 1, no_responder(request.path())));
                }
                name => match self.directory.topic_for(&self.client, name).await {
                    Ok(topic) => started.push(self.start_parsing(batch, topic, started.is_empty())),
                    Err(refusal) => reject_all(&self.client, &batch.numbers, &refusal),
                },
            }
        }
        for started in started {
            match started {
                Started::Ready(batch, topic) => self.propose(batch, &topic, &self.client).await,
                Started::ParseHere(batch, topic, inspector) => {
                    self.propose(batch.parse(&topic, inspector, &self.client), &topic, &self.client).await
                }
                Started::ParsingElsewhere(job, topic) => {
                    self.propose(joined(job.await).await, &topic, &self.client).await
                }
                Started::ToVouchFor(batch, topic, user) => Box::pin(self.propose_vouched(batch, &topic, user)).await,
                Started::Replies(batch) => self.send_replies(batch).await,
                Started::Transaction(batch) => Box::pin(self.commit_batch(batch)).await,
            }
        }
    }

    /// What a new connection sends first may have been stored through an earlier one, and only its topic knows.
    fn turn_away(&self, mut excess: Batch) -> Option<Started> {
        let may_be_resent = excess.provenance.producer != 0 && self.publisher.bytes_before < Self::PUBLISH_CREDIT;
        match self.directory.topic(&excess.topic).filter(|_| may_be_resent) {
            Some(topic) => return Some(Started::Ready(excess, topic)),
            None => excess.doubtful.drain(..).for_each(|(_, number, refusal)| self.client.reject(number, 1, refusal)),
        }
        None
    }

    fn start_parsing(&self, batch: Batch, topic: Arc<Topic>, is_first: bool) -> Started {
        if let Some(user) = self.to_vouch_for(&topic.name) {
            return Started::ToVouchFor(batch, topic, user);
        }
        let inspector =
            Inspector::new(&self.directory, Some(&topic), batch.requests > 0).of_client(&self.client, &topic, identity);
        if !batch.must_parse(&topic, &inspector) {
            return Started::Ready(batch, topic);
        }
        if (is_first || batch.records.len() < WORTH_A_THREAD)
            && !inspector.is_slow()
            && is_quick_to_read(&batch.records)
        {
            return Started::ParseHere(batch, topic, inspector);
        }
        let (of, client) = (topic.clone(), self.client.clone());
        Started::ParsingElsewhere(topic.resources.workers.start(move || batch.parse(&of, inspector, &client)), topic)
    }

    /// `asker` gets the outcomes.
    pub(super) async fn propose(&self, batch: Batch, topic: &Arc<Topic>, asker: &Arc<Client>) {
        let Batch { mut records, numbers, provenance, tapes, doubtful, .. } = batch;
        for (record, number, refusal) in doubtful {
            let (ticket, provenance) = (
                self.ticket(asker, topic, vec![number], record.len()).await,
                Provenance { has_ids: false, ..provenance },
            );
            let (tapes, unless_stored) = (Tapes::default(), Some(refusal));
            topic
                .propose(Proposal { records: record, count: 1, provenance, tapes, ticket, unless_stored, tenure: None })
                .await;
        }
        if numbers.is_empty() {
            return;
        }
        // A log counts an entry by its length, so it must not hold much more.
        let length = records.len() + Provenance::LONGEST;
        if records.capacity() > length + length / 8 {
            let mut exact = Vec::with_capacity(length);
            exact.extend_from_slice(&records);
            records = exact;
        }
        let (count, mut ticket) = (numbers.len() as u32, self.ticket(asker, topic, numbers, records.len()).await);
        if topic.resources.peers.exist() {
            ticket.keep_order(provenance.producer, &records);
        }
        topic.propose(Proposal { records, count, provenance, tapes, ticket, unless_stored: None, tenure: None }).await;
    }

    /// Waits for room for that many more uncommitted bytes.
    async fn ticket(&self, asker: &Arc<Client>, topic: &Arc<Topic>, numbers: Vec<u64>, bytes: usize) -> Ticket {
        let bytes = bytes.min(Self::PUBLISH_CREDIT) as u32;
        let own = self.publisher.credit.clone().acquire_many_owned(bytes).await.ok();
        let topics = topic.uncommitted.clone().acquire_many_owned(bytes).await.ok();
        let shared = topic.resources.uncommitted.clone().acquire_many_owned(bytes).await.ok();
        Ticket::new(asker.clone(), topic.clone(), numbers, [own, topics, shared])
    }

    /// For a transaction that is committed at once, after a flush. In a cloud the broker may have to send it again.
    pub(super) fn next_sender(&mut self) -> Sender {
        let publisher = &mut self.publisher;
        (publisher.last_sequence, publisher.now) = (publisher.last_sequence + 1, Timestamp::default());
        let (own, sequence) = (publisher.producer, publisher.last_sequence);
        let producer = self.client.principal.as_ref().map_or(own, |principal| principal.producer(own));
        let repeatable = Provenance { producer, settled: sequence, ..Provenance::default() };
        Sender {
            provenance: if self.directory.resources.peers.exist() { repeatable } else { Provenance::default() },
            sequence,
        }
    }

    pub(super) async fn commit_body(&self, body: &[u8], notes: &[u8], sender: Sender) -> Result<Placed, Refusal> {
        match self.client.gateway() {
            Some(_) => Box::pin(self.commit_vouched(body, notes, sender)).await,
            None => self.directory.commit_transaction(&self.client, body, notes, sender).await,
        }
    }

    /// Waits for the outcome, so that what is published next comes after the transaction's messages.
    async fn commit_batch(&self, batch: Batch) {
        let (Ok(record), &[number]) = (Record::read(&batch.records), batch.numbers.as_slice()) else { return };
        let sender =
            Sender { provenance: Provenance { has_ids: false, ..batch.provenance }, sequence: record.sequence() };
        match self.commit_body(record.body(), &[], sender).await {
            Ok(Placed { position, is_duplicate: duplicate }) => {
                let (log, storage) = (LogName::default(), Storage::Disk);
                self.client.outbox.push(Event::Stored(Receipt { number, count: 1, log, position, storage, duplicate }));
            }
            Err(refusal) if self.client.gateway().is_some() => reject_in_private(&self.client, number, refusal),
            Err(refusal) => self.client.reject(number, 1, refusal),
        }
    }
}
