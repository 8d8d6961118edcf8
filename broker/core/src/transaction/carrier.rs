//! Takes committed transactions to their topics, in order, and acknowledges their inputs.
//!
//! Doing so twice changes nothing, since each topic remembers the last transaction that it has. So how far the carrier
//! has got is saved only now and then, and after a crash it goes on from there.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use hashbrown::HashMap;
use serde::{Deserialize, Serialize};
use tidings_store::{DataFolder, LogId, Read};
use tidings_wire::admin::{Storage, WhenFull};
use tidings_wire::{LogName, MessageId, Refusal, Transaction, Value, topic_of};
use tokio::sync::{Mutex, Notify};
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, sleep_until};

use super::REVISION;
use crate::directory::Directory;
use crate::log::{Holds, Retention, storage_failure};
use crate::state::{Memory, Provenance, TransactionMark};
use crate::topic::{NewTopic, Plan, Proposal, Report, Topic};
use crate::workers::blocking;

const NAME: &str = "$transactions";
const DOCUMENT: &str = "carried";

/// What has been carried is kept a while, for a backup that is being taken meanwhile.
const RETENTION: Retention =
    Retention { keep: Duration::from_secs(24 * 3600), max_size: 256 << 20, when_full: WhenFull::Refuse };

const READ_BYTES: usize = 1 << 20;
const SAVE_AFTER: Duration = Duration::from_secs(1);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(500);

pub(crate) struct Carrier {
    pub(crate) log: Arc<Topic>,
    stopping: Arc<Notify>,
    task: Mutex<Option<JoinHandle<()>>>,
}

#[derive(Serialize, Deserialize)]
struct Bookmark {
    format: u32,
    /// The first transaction that may not have been carried.
    next: u64,
}

struct Committed {
    mark: TransactionMark,
    revision: u64,
    transaction: Transaction,
}

/// The records of one transaction for one topic.
struct Part<'a> {
    of: &'a Committed,
    records: Vec<u8>,
    has_ids: bool,
}

struct Rounds {
    directory: Arc<Directory>,
    folder: Arc<DataFolder>,
    log: Arc<Topic>,
    next: u64,
    saved: u64,
    /// The transactions before this were committed in an earlier run of the broker.
    first_of_this_run: u64,
    /// The topics with acknowledgements that must be in their logs before `next` is saved.
    acknowledged: HashMap<LogName, Arc<Topic>>,
}

impl Carrier {
    /// Opens the log of transactions. Those that a crash left unfinished are carried before this returns or, if their
    /// topics refuse them, have claimed their inputs.
    pub(crate) async fn start(directory: &Arc<Directory>, folder: Arc<DataFolder>) -> Result<Self, Refusal> {
        let resources = directory.resources.clone();
        let memory = Memory { producers: resources.limits.producers, ids: 0, id_age: Duration::ZERO };
        let plan = Plan {
            name: NAME.to_owned(),
            log: LogId::TRANSACTIONS,
            storage: Storage::Disk,
            retention: RETENTION,
            memory,
        };
        let bookmark = read_bookmark(folder.clone()).await;
        let new = NewTopic::open(plan, folder.clone(), resources).await?;
        let (log, extent) = (new.topic().clone(), new.topic().extent());
        let next = bookmark.clamp(extent.first_position, extent.next_position);
        new.start(Vec::new(), holding(next));

        let (directory, first_of_this_run) = (directory.clone(), extent.next_position);
        let mut rounds = Rounds {
            directory,
            folder,
            log: log.clone(),
            next,
            saved: next,
            first_of_this_run,
            acknowledged: HashMap::new(),
        };
        if let Err(refusal) = rounds.recover().await {
            log.stop(false).await;
            return Err(refusal);
        }
        let stopping = Arc::new(Notify::new());
        Ok(Self { log, task: Mutex::new(Some(tokio::spawn(rounds.run(stopping.clone())))), stopping })
    }

    /// Takes no more transactions, and carries what it can of those that are committed.
    pub(crate) async fn stop(&self) {
        self.stopping.notify_one();
        if let Some(task) = self.task.lock().await.take() {
            crate::workers::joined(task.await).await;
        }
        self.log.stop(false).await;
    }
}

/// Without one, every transaction that is kept is carried again.
async fn read_bookmark(folder: Arc<DataFolder>) -> u64 {
    let bytes = blocking(move || folder.read_document(DOCUMENT)).await;
    let bytes = bytes.inspect_err(|error| tracing::warn!(%error, "every transaction that is kept is checked again"));
    let bookmark = bytes.ok().flatten().and_then(|bytes| serde_json::from_slice::<Bookmark>(&bytes).ok());
    bookmark.filter(|bookmark| bookmark.format == 1).map_or(0, |bookmark| bookmark.next)
}

fn holding(position: u64) -> Holds {
    let mut holds = Holds::default();
    holds.add(&NAME.into(), position, None);
    holds
}

impl Rounds {
    async fn recover(&mut self) -> Result<(), Refusal> {
        while self.has_work() && self.carry().await.is_ok() {}
        self.directory.transactions.carried.send_replace(self.next);
        let mut unclaimed = self.next;
        while unclaimed < self.first_of_this_run {
            let stuck;
            (stuck, unclaimed) = self.read(unclaimed).await?;
            self.directory.transactions.claimed.lock().extend(stuck.iter().flat_map(|it| it.transaction.inputs()));
        }
        Ok(())
    }

    async fn run(mut self, stopping: Arc<Notify>) {
        let mut save_at = Instant::now() + SAVE_AFTER;
        loop {
            tokio::select! {
                biased;
                () = stopping.notified() => break,
                () = sleep_until(save_at), if self.saved < self.next => {
                    self.save().await;
                    save_at = Instant::now() + SAVE_AFTER;
                }
                () = self.log.committed(self.next) => {
                    if self.saved == self.next {
                        save_at = Instant::now() + SAVE_AFTER;
                    }
                    if let Err(refusal) = self.carry().await {
                        tracing::error!(%refusal, "a committed transaction cannot reach its topics; trying on");
                        sleep(PAUSE_AFTER_FAILURE).await;
                    }
                }
            }
        }
        if self.has_work() {
            // What is left is carried at the next start.
            let _ = self.carry().await;
        }
        self.save().await;
        // Nobody is to wait for what will not be carried now.
        self.directory.transactions.carried.send_replace(u64::MAX);
    }

    fn has_work(&self) -> bool {
        self.next < self.log.extent().next_position
    }

    /// Some transactions from `from` on, and the position after them.
    async fn read(&self, from: u64) -> Result<(Vec<Committed>, u64), Refusal> {
        let (reader, end) = (self.log.reader()?, self.log.extent().next_position);
        let entries = match blocking(move || reader.read(from, READ_BYTES)).await.map_err(storage_failure)? {
            Read::Entries(entries) if entries.is_empty() => {
                return Err(storage_failure("the log of transactions ends early"));
            }
            Read::Entries(entries) => entries,
            Read::Trimmed { first: next } | Read::Damaged { resume_at: next } => {
                tracing::error!(
                    from,
                    to = next,
                    "transactions are lost to damage; they may have reached only some topics"
                );
                return Ok((Vec::new(), next.max(from + 1)));
            }
        };
        let (mut found, mut next) = (Vec::new(), from);
        for entry in entries.iter().take_while(|entry| entry.first_position < end) {
            for (position, record) in
                (entry.first_position..).zip(entry.records()).filter(|(position, _)| *position >= from)
            {
                let revision =
                    if let Some(Value::Integer(revision)) = record.headers().get(REVISION) { revision } else { 0 };
                let transaction = Transaction::decode(record.body()).map_err(storage_failure)?;
                let mark = TransactionMark { stored_time: entry.stored_time, position };
                found.push(Committed { mark, revision: revision.cast_unsigned(), transaction });
            }
            next = entry.next_position();
        }
        Ok((found, next))
    }

    async fn carry(&mut self) -> Result<(), Refusal> {
        let (committed, next) = self.read(self.next).await?;
        let mut loads: BTreeMap<&str, Vec<Part<'_>>> = BTreeMap::new();
        for one in &committed {
            for record in one.transaction.records() {
                let parts = loads.entry(topic_of(record.path())).or_default();
                if parts.last().is_none_or(|part| part.of.mark != one.mark) {
                    parts.push(Part { of: one, records: Vec::new(), has_ids: false });
                }
                if let Some(part) = parts.last_mut() {
                    part.records.extend_from_slice(record.as_bytes());
                    part.has_ids |= matches!(record.id(), MessageId::Given(_));
                }
            }
        }
        let deliveries =
            loads.into_iter().filter_map(|(name, parts)| Some(self.deliver(self.directory.topic(name)?, parts)));
        join_all(deliveries).await.into_iter().collect::<Result<(), _>>()?;

        for inputs in committed.iter().map(|one| one.transaction.inputs()) {
            for input in inputs {
                if let Some(topic) = self.directory.topic_with_log(input.grasp.log) {
                    topic.desk.consume(input);
                    self.acknowledged.insert(topic.log, topic);
                }
            }
            self.directory.transactions.release(inputs);
        }
        self.next = next;
        self.directory.transactions.carried.send_replace(next);
        Ok(())
    }

    async fn deliver(&self, topic: Arc<Topic>, parts: Vec<Part<'_>>) -> Result<(), Refusal> {
        // A memory topic cannot say what it had before the restart, and would have lost it by now.
        let is_meant = |one: &Committed| {
            topic.log.topic <= one.revision
                && (topic.storage != Storage::Memory || one.mark.position >= self.first_of_this_run)
        };
        let propose = |Part { of, records, has_ids }: Part<'_>| {
            Proposal::own(&topic, records, Provenance { transaction: Some(of.mark), has_ids, ..Provenance::default() })
        };
        let (parts, outcomes): (Vec<_>, Vec<_>) =
            parts.into_iter().filter(|part| is_meant(part.of)).map(propose).unzip();
        topic.carry(parts).await;
        for outcome in outcomes {
            topic
                .outcome(outcome)
                .await
                .map(drop)
                .or_else(|refusal| if topic.is_deleted() { Ok(()) } else { Err(refusal) })?;
        }
        Ok(())
    }

    async fn save(&mut self) {
        if self.saved == self.next {
            return;
        }
        let (folder, next) = (self.folder.clone(), self.next);
        let saving = async {
            for topic in self.acknowledged.values() {
                topic.acknowledgements_saved().await?;
            }
            let bookmark = serde_json::to_vec(&Bookmark { format: 1, next }).map_err(storage_failure)?;
            blocking(move || folder.write_document(DOCUMENT, &bookmark)).await.map_err(storage_failure)?;
            self.log.record(Report { steps: bytes::Bytes::new(), holds: holding(next), survey: 0 }).await
        };
        match saving.await {
            Ok(()) => (self.saved, self.acknowledged) = (next, HashMap::new()),
            Err(refusal) => tracing::warn!(%refusal, "how far transactions have been carried is not saved"),
        }
    }
}
