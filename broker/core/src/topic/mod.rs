//! A topic: the handle that everyone shares, and the task that alone orders its changes.

mod attach;
mod fence;
mod gate;
mod head;
mod leader;
mod proposal;
mod rules;
mod scribe;

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};

use parking_lot::{Mutex, RwLock};
use tidings_store::{DataFolder, Extent, LogId};
use tidings_wire::admin::Storage;
use tidings_wire::{Code, LogName, Refusal};
use tokio::sync::{Notify, Semaphore, mpsc, oneshot};

pub(crate) use self::attach::{Attach, Origin};
use self::leader::{Command, Joining, Leader};
pub(crate) use self::proposal::{Outcome, Placed, Proposal, Ticket, reject_all};
pub(crate) use self::rules::Rules;
pub(crate) use self::scribe::Report;
use self::scribe::Scribe;
use crate::durable::Desk;
use crate::lane::Reader;
use crate::lane::catch_up::Arrivals;
use crate::log::{Holds, LocalLog, Log, Retention, storage_failure};
use crate::resources::Resources;
use crate::state::{Memory, TopicState};
use crate::subscription::Subscription;
use crate::workers::blocking;

/// Commands that may wait for a topic's leader. Publishes are bounded by their bytes too.
const QUEUED_COMMANDS: usize = 1024;

const UNCOMMITTED_BYTES: usize = 32 << 20;

pub(crate) struct Topic {
    pub(crate) name: String,
    pub(crate) log: LogName,
    pub(crate) storage: Storage,
    /// Let go when the topic stops, so that a parked reader does not keep a deleted log's memory or files.
    reader: Mutex<Option<Arc<dyn tidings_store::Reader>>>,
    /// Its share of the broker's room for uncommitted bytes, so that one slow topic cannot take it all.
    pub(crate) uncommitted: Arc<Semaphore>,
    pub(crate) resources: Arc<Resources>,
    pub(crate) arrivals: Arrivals,
    pub(crate) desk: Desk,
    rules: RwLock<Rules>,
    /// Why its archive is not being written.
    pub(crate) archive_error: Mutex<Option<String>>,
    /// The live lane has seen every position before this one.
    pub(crate) passed: AtomicU64,
    pub(crate) duplicates: AtomicU64,
    /// Whether a live subscription has an XPath, so that publishers' threads should parse ahead.
    pub(crate) wants_xml: AtomicBool,
    pub(crate) not_xml: AtomicU64,
    refusals: Mutex<Refusals>,
    extent: Mutex<Extent>,
    /// Signals a commit, and stopping.
    moved: Notify,
    commands: mpsc::Sender<Command>,
    /// Apart from the commands, since a reader can join only before the next commit.
    joining: mpsc::Sender<Joining>,
    deleted: AtomicBool,
    stopped: AtomicBool,
}

/// The publishes that a topic has refused.
#[derive(Clone, Default)]
pub(crate) struct Refusals {
    pub(crate) count: u64,
    pub(crate) latest: String,
}

pub(crate) fn stopping() -> Refusal {
    Refusal::new(Code::Unavailable, "the broker is stopping")
}

/// What a topic is opened from.
#[derive(Clone)]
pub(crate) struct Plan {
    pub(crate) name: String,
    pub(crate) log: LogId,
    pub(crate) storage: Storage,
    pub(crate) retention: Retention,
    pub(crate) memory: Memory,
}

/// A topic whose leader has not started, so that waiting subscriptions and durables can go before any publish or trim.
pub(crate) struct NewTopic(Leader);

impl NewTopic {
    /// Opens the log, and recovers the topic's state from it.
    pub(crate) async fn open(plan: Plan, folder: Arc<DataFolder>, resources: Arc<Resources>) -> Result<Self, Refusal> {
        let Plan { name, log: id, storage, retention, memory } = plan.clone();
        let recovered = blocking(move || {
            let store = match storage {
                Storage::Memory => folder.open_memory_log(id),
                _ => folder.open_disk_log(id, retention.segment_size()),
            };
            let mut store = store.map_err(storage_failure)?;
            TopicState::recover(store.as_mut(), &plan.name, memory).map(|recovered| (store, recovered))
        });
        let (store, (state, checkpointed)) =
            recovered.await.map_err(|cause| storage_failure(format_args!("topic `{name}`: {cause}")))?;
        // A memory log's state goes with it, so no trim need wait for a checkpoint.
        let log = LocalLog::new(store, retention, if storage == Storage::Memory { u64::MAX } else { checkpointed });
        let extent = log.extent();
        let (commands, command_queue) = mpsc::channel(QUEUED_COMMANDS);
        let (joining, joining_queue) = mpsc::channel(16);
        resources.budget(storage).change(0, extent.bytes);
        let topic = Arc::new(Topic {
            name,
            log: LogName { topic: id.topic, shard: id.shard },
            storage,
            reader: Mutex::new(Some(log.reader())),
            uncommitted: Arc::new(Semaphore::new(UNCOMMITTED_BYTES)),
            resources,
            arrivals: Arrivals::default(),
            desk: Desk::new(state.durables().clone()),
            rules: RwLock::default(),
            archive_error: Mutex::default(),
            passed: AtomicU64::new(extent.next_position),
            duplicates: AtomicU64::new(0),
            wants_xml: AtomicBool::new(false),
            not_xml: AtomicU64::new(0),
            refusals: Mutex::default(),
            extent: Mutex::new(extent),
            moved: Notify::new(),
            commands,
            joining,
            deleted: AtomicBool::new(false),
            stopped: AtomicBool::new(false),
        });
        let scribe = Scribe::new(Box::new(log), state, storage != Storage::Memory, checkpointed);
        Ok(Self(Leader::new(topic, scribe, retention, command_queue, joining_queue)))
    }

    pub(crate) fn topic(&self) -> &Arc<Topic> {
        self.0.topic()
    }

    pub(crate) fn start(mut self, waiting: Vec<Arc<Subscription>>, holds: Holds) {
        self.0.hold(holds);
        tokio::spawn(self.0.run(waiting));
    }
}

impl Topic {
    /// What is committed.
    pub(crate) fn extent(&self) -> Extent {
        *self.extent.lock()
    }

    /// Waits until `position` is committed, or the topic stops.
    pub(crate) async fn committed(&self, position: u64) {
        self.wait(|| self.extent().next_position > position).await;
    }

    pub(crate) fn reader(&self) -> Result<Arc<dyn tidings_store::Reader>, Refusal> {
        self.reader.lock().clone().ok_or_else(|| self.why_stopped())
    }

    pub(crate) fn why_stopped(&self) -> Refusal {
        if self.is_deleted() {
            Refusal::new(Code::Unavailable, format_args!("the topic {} was deleted meanwhile", self.name))
        } else {
            stopping()
        }
    }

    pub(crate) fn rules(&self) -> Rules {
        self.rules.read().clone()
    }

    pub(crate) fn set_rules(&self, rules: Rules) {
        *self.rules.write() = rules;
    }

    pub(crate) fn is_deleted(&self) -> bool {
        self.deleted.load(Acquire)
    }

    pub(crate) fn is_stopped(&self) -> bool {
        self.stopped.load(Acquire)
    }

    pub(crate) fn refusals(&self) -> Refusals {
        self.refusals.lock().clone()
    }

    pub(crate) fn note_refusal(&self, count: usize, refusal: &Refusal) {
        let mut refusals = self.refusals.lock();
        refusals.count += count as u64;
        refusals.latest.clone_from(&refusal.message);
    }

    pub(crate) async fn propose(&self, proposal: Proposal) {
        self.send(Command::Publish(Box::new(proposal))).await;
    }

    /// Stores parts of transactions, which were admitted when those committed. If one fails, so do all after it.
    pub(crate) async fn carry(&self, parts: Vec<Proposal>) {
        self.send(Command::Carry(parts)).await;
    }

    pub(crate) async fn outcome(&self, outcome: Outcome) -> Result<Placed, Refusal> {
        outcome.await.unwrap_or_else(|_| Err(self.why_stopped()))
    }

    /// Stores what durables have done, and tells retention what they still need.
    pub(crate) async fn record(&self, report: Report) -> Result<(), Refusal> {
        let (answer, outcome) = oneshot::channel();
        self.send(Command::Record(report, answer)).await;
        outcome.await.unwrap_or_else(|_| Err(self.why_stopped()))
    }

    /// Waits until all that its durables have done so far is in its log.
    pub(crate) async fn acknowledgements_saved(&self) -> Result<(), Refusal> {
        let Some(saved) = self.desk.when_saved() else { return Ok(()) };
        saved.await.unwrap_or_else(|_| if self.is_deleted() { Ok(()) } else { Err(stopping()) })
    }

    /// The position of the message with this id of its publisher's, if the id is remembered.
    pub(crate) async fn position_of(&self, id: &str) -> Option<u64> {
        let (answer, position) = oneshot::channel();
        self.send(Command::Locate(id.to_owned(), answer)).await;
        position.await.ok().flatten()
    }

    pub(crate) async fn attach(&self, attach: Attach) {
        self.send(Command::Attach(attach)).await;
    }

    pub(crate) async fn detach(&self, subscription: u64) {
        self.send(Command::Detach(subscription)).await;
    }

    pub(crate) async fn retain(&self, retention: Retention, memory: Memory) {
        self.send(Command::Retain(retention, memory)).await;
    }

    /// Returns the ids of the subscriptions that the live lane took in.
    pub(crate) async fn join_live(&self, readers: Vec<Reader>) -> Vec<u64> {
        let (answer, taken) = oneshot::channel();
        let _ = self.joining.send(Joining { readers, answer }).await;
        taken.await.unwrap_or_default()
    }

    /// Commits and delivers what is under way, then closes the log.
    pub(crate) async fn stop(&self, deleted: bool) {
        self.deleted.store(deleted, Release);
        self.desk.close(self).await;
        self.send(Command::Stop).await;
        self.wait(|| false).await;
    }

    async fn send(&self, command: Command) {
        // A command that a stopped topic drops answers for itself.
        let _ = self.commands.send(command).await;
    }

    async fn wait(&self, ready: impl Fn() -> bool) {
        loop {
            let moved = self.moved.notified();
            if self.is_stopped() || ready() {
                return;
            }
            moved.await;
        }
    }

    fn publish_extent(&self, extent: Extent) {
        let before = std::mem::replace(&mut *self.extent.lock(), extent);
        self.resources.budget(self.storage).change(before.bytes, extent.bytes);
        self.moved.notify_waiters();
    }

    fn mark_stopped(&self) {
        self.resources.budget(self.storage).change(self.extent().bytes, 0);
        self.wants_xml.store(false, Relaxed);
        self.stopped.store(true, Release);
        let reader = self.reader.lock().take();
        drop(reader);
        self.moved.notify_waiters();
    }
}
