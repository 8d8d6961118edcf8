//! Takes committed transactions to their topics, in order, and acknowledges their inputs.
//!
//! Doing so twice changes nothing, since each topic remembers the last transaction that it has. So how far the carrier
//! has got is saved only now and then, and after a crash it goes on from there.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::join_all;
use hashbrown::{HashMap, HashSet};
use serde::{Deserialize, Serialize};
use tidings_store::{DataFolder, Read};
use tidings_wire::admin::Storage;
use tidings_wire::{Input, LogName, MessageId, Refusal, Transaction, Value, topic_of};
use tokio::sync::{Mutex, Notify, watch};
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, sleep_until};

use super::inputs::{self, Part};
use super::{REVISION, messages};
use crate::directory::Directory;
use crate::log::{Holds, storage_failure};
use crate::state::{Provenance, Step, Steps, TransactionMark};
use crate::topic::{Report, Topic};
use crate::workers::blocking;

pub(super) const NAME: &str = "$transactions";
const DOCUMENT: &str = "carried";

/// The durable as whose progress a replicated log holds how far they have been carried.
pub(super) const BOOKMARK: u64 = 0;

const READ_BYTES: usize = 1 << 20;
const SAVE_AFTER: Duration = Duration::from_secs(1);
pub(super) const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(500);

/// It serves one tenure of the log's.
pub(crate) struct Carrier {
    pub(super) tenure: u64,
    /// The inputs of transactions that are being checked, or are committed and not yet carried.
    pub(super) claimed: parking_lot::Mutex<HashSet<Input>>,
    /// Every transaction before this position has reached its topics.
    pub(super) carried: watch::Sender<u64>,
    /// A transaction that is sent again waits here for the first attempt, whose claims it would take for a rival's.
    pub(super) turns: [Mutex<()>; 64],
    stopping: Notify,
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

struct Rounds {
    carrier: Arc<Carrier>,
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
    /// What an earlier one left unfinished is carried before this returns or, if its topics refuse it, has claimed its
    /// inputs.
    pub(super) async fn start(
        directory: &Arc<Directory>,
        log: &Arc<Topic>,
        tenure: u64,
        folder: Arc<DataFolder>,
        recorded: u64,
    ) -> Result<Arc<Self>, Refusal> {
        let (bookmark, extent) = (read_bookmark(folder.clone()).await.max(recorded), log.extent());
        let next = bookmark.clamp(extent.first_position, extent.next_position);
        let (claimed, carried, stopping, task) = Default::default();
        let carrier =
            Arc::new(Self { tenure, claimed, carried, turns: std::array::from_fn(|_| Mutex::new(())), stopping, task });
        let mut rounds = Rounds {
            carrier: carrier.clone(),
            directory: directory.clone(),
            folder,
            log: log.clone(),
            next,
            saved: next,
            first_of_this_run: extent.next_position,
            acknowledged: HashMap::new(),
        };
        log.record(Report { steps: Bytes::new(), holds: holding(next), survey: 0, tenure }).await?;
        rounds.recover().await?;
        *carrier.task.lock().await = Some(tokio::spawn(rounds.run()));
        Ok(carrier)
    }

    /// Carries what it can of what is committed.
    pub(super) async fn stop(&self) {
        self.stopping.notify_one();
        if let Some(task) = self.task.lock().await.take() {
            crate::workers::joined(task.await).await;
        }
    }

    pub(super) fn release<'a>(&self, inputs: impl IntoIterator<Item = &'a Input>) {
        let mut claimed = self.claimed.lock();
        inputs.into_iter().for_each(|input| _ = claimed.remove(input));
    }
}

/// Without one, every transaction that is kept is carried again.
async fn read_bookmark(folder: Arc<DataFolder>) -> u64 {
    let bytes = blocking(move || folder.read_document(DOCUMENT)).await;
    let bytes = bytes.inspect_err(|error| tracing::warn!(%error, "every transaction that is kept is checked again"));
    let bookmark = bytes.ok().flatten().and_then(|bytes| serde_json::from_slice::<Bookmark>(&bytes).ok());
    bookmark.filter(|bookmark| bookmark.format == 1).map_or(0, |bookmark| bookmark.next)
}

pub(super) fn holding(position: u64) -> Holds {
    let mut holds = Holds::default();
    holds.add(&NAME.into(), position, None);
    holds
}

impl Rounds {
    async fn recover(&mut self) -> Result<(), Refusal> {
        while self.has_work() && self.carry().await.is_ok() {}
        self.carrier.carried.send_replace(self.next);
        let mut unclaimed = self.next;
        while unclaimed < self.first_of_this_run {
            let stuck;
            (stuck, unclaimed) = self.read(unclaimed).await?;
            self.carrier.claimed.lock().extend(stuck.iter().flat_map(|it| it.transaction.inputs()));
        }
        Ok(())
    }

    async fn run(mut self) {
        let mut save_at = Instant::now() + SAVE_AFTER;
        loop {
            tokio::select! {
                biased;
                () = self.carrier.stopping.notified() => break,
                () = self.log.tenure_ended(self.carrier.tenure) => break,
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
        if self.log.tenure_as_leader() == Some(self.carrier.tenure) {
            if self.has_work() {
                // What is left is carried at the next start.
                let _ = self.carry().await;
            }
            self.save().await;
        }
        // Nobody is to wait for what will not be carried now.
        self.carrier.carried.send_replace(u64::MAX);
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
        let is_alone = !self.directory.resources.peers.exist();
        // A topic that this broker has yet to hear of would pass for a deleted one.
        if !is_alone && committed.iter().any(|one| one.revision > self.directory.followed()) {
            self.directory.refresh().await?;
        }
        let mut loads: BTreeMap<&str, (Arc<Topic>, Vec<Part>)> = BTreeMap::new();
        for one in &committed {
            for record in messages(&one.transaction) {
                let name = topic_of(record.path());
                if !is_alone && self.directory.topic(name).is_none() && self.is_defined(name)? {
                    return Err(storage_failure(format_args!("the topic `{name}` has not started on this broker")));
                }
                let Some(topic) = self.directory.topic(name).filter(|topic| self.is_meant(one, topic, is_alone)) else {
                    continue;
                };
                let (_, parts) = loads.entry(name).or_insert((topic, Vec::new()));
                if parts.last().is_none_or(|(provenance, _)| provenance.transaction != Some(one.mark)) {
                    parts.push((Provenance { transaction: Some(one.mark), ..Provenance::default() }, Vec::new()));
                }
                if let Some((provenance, records)) = parts.last_mut() {
                    records.extend_from_slice(record.as_bytes());
                    provenance.has_ids |= matches!(record.id(), MessageId::Given(_));
                    provenance.retains |= record.retains();
                }
            }
        }
        let unless_deleted =
            |topic: &Topic, outcome: Result<(), Refusal>| if topic.is_deleted() { Ok(()) } else { outcome };
        let deliveries = loads
            .into_values()
            .map(|(topic, parts)| async move { unless_deleted(&topic, inputs::carry(&topic, &parts).await) });
        join_all(deliveries).await.into_iter().collect::<Result<(), _>>()?;

        let consumed: Vec<_> = committed.iter().flat_map(|one| one.transaction.inputs()).collect();
        for (log, these) in inputs::by_log(consumed.iter().copied()) {
            let Some(topic) = self.directory.topic_with_log(log) else { continue };
            if is_alone {
                // Whatever loses these takes the claims with it, and the next carrier makes them again.
                these.iter().for_each(|input| topic.desk.consume(input));
                self.acknowledged.insert(log, topic);
            } else {
                unless_deleted(&topic, inputs::consume(&topic, &these).await)?;
            }
        }
        self.carrier.release(consumed);
        self.next = next;
        self.carrier.carried.send_replace(next);
        Ok(())
    }

    fn is_defined(&self, topic: &str) -> Result<bool, Refusal> {
        Ok(self.directory.resources.peers.cloud()?.current().topics.contains_key(topic))
    }

    /// A lone broker's memory topic cannot say what it had before the restart, and would have lost it by now.
    fn is_meant(&self, one: &Committed, topic: &Topic, is_alone: bool) -> bool {
        let is_lost = is_alone && topic.storage == Storage::Memory && one.mark.position < self.first_of_this_run;
        topic.log.topic <= one.revision && !is_lost
    }

    async fn save(&mut self) {
        if self.saved == self.next {
            return;
        }
        let (folder, next) = (self.folder.clone(), self.next);
        let saving = async {
            for topic in self.acknowledged.values().filter(|topic| !topic.is_replicated()) {
                topic.acknowledgements_saved().await?;
            }
            let bookmark = serde_json::to_vec(&Bookmark { format: 1, next }).map_err(storage_failure)?;
            blocking(move || folder.write_document(DOCUMENT, &bookmark)).await.map_err(storage_failure)?;
            let mut steps = Steps::default();
            steps.extend(BOOKMARK, self.log.is_replicated().then_some(Step::Done(0..next)));
            let (steps, tenure) = (steps.into_bytes().into(), self.carrier.tenure);
            self.log.record(Report { steps, holds: holding(next), survey: 0, tenure }).await
        };
        match saving.await {
            Ok(()) => (self.saved, self.acknowledged) = (next, HashMap::new()),
            Err(refusal) => tracing::warn!(%refusal, "how far transactions have been carried is not saved"),
        }
    }
}
