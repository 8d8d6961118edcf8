//! A topic: the handle that everyone shares, and the task that alone orders its changes.

mod attach;
mod custodian;
mod fence;
mod gate;
mod head;
mod proposal;
mod retained;
mod rules;
mod scribe;
mod standing;
mod steward;
mod transfers;

use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Weak};

use parking_lot::{Mutex, RwLock};
use tidings_store::{DataFolder, Extent, LogId};
use tidings_wire::admin::{ReplicaInfo, Storage};
use tidings_wire::{Code, LogName, Refusal, build};
use tokio::sync::{Notify, Semaphore, mpsc, oneshot};

pub(crate) use self::attach::{Attach, Origin};
use self::custodian::Custodian;
use self::fence::Fences;
pub(crate) use self::proposal::{Outcome, Placed, Proposal, Ticket, reject_all};
use self::retained::Inventory;
pub(crate) use self::retained::Query;
pub(crate) use self::rules::Rules;
pub(crate) use self::scribe::Report;
use self::scribe::Scribe;
use self::standing::Standing;
use self::steward::{Command, Home, Joining, Steward};
pub(crate) use self::transfers::Opening;
use crate::cloud::Placement;
use crate::directory::Directory;
use crate::durable::Desk;
use crate::lane::Reader;
use crate::lane::catch_up::Arrivals;
use crate::log::{LocalLog, Retention, storage_failure};
use crate::remote::Envoy;
use crate::resources::Resources;
use crate::state::{KeyFence, Memory, TopicState};
use crate::subscription::Subscription;
use crate::workers::blocking;

/// Commands that may wait for a topic's task. Publishes are bounded by their bytes too.
const QUEUED_COMMANDS: usize = 1024;

const UNCOMMITTED_BYTES: usize = 32 << 20;

pub(crate) struct Topic {
    pub(crate) name: String,
    pub(crate) log: LogName,
    pub(crate) storage: Storage,
    this: Weak<Self>,
    standing: Mutex<Standing>,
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
    /// For this broker's own clients, whoever leads. A leader's own last only as long as its tenure.
    fences: Mutex<Fences>,
    /// The highest end of the log that a leader has told of.
    heard_end: AtomicU64,
    /// How many of the positions kept have no message.
    pub(crate) skipped: AtomicU64,
    extent: Mutex<Extent>,
    inventory: Inventory,
    /// The bytes that its open transfers have yet to bring, as the broker's budget counts them.
    reserved: AtomicU64,
    /// Transfers are opened one at a time, so that no room is promised twice.
    opening: tokio::sync::Mutex<()>,
    /// Signals a commit, a change of role, and stopping.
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
    pub(crate) placement: Placement,
}

/// A topic whose task has not started, so that waiting subscriptions and durables can go before any publish or trim.
pub(crate) struct NewTopic(Steward, Home);

impl NewTopic {
    /// If the log is this broker's own, opens it and recovers the topic's state from it.
    pub(crate) async fn open(plan: Plan, folder: Arc<DataFolder>, directory: &Arc<Directory>) -> Result<Self, Refusal> {
        let (Plan { name, log, storage, retention, memory, placement }, resources) =
            (plan.clone(), directory.resources.clone());
        let is_own = !placement.is_replicated && placement.brokers.contains(&resources.peers.me);
        let own = if is_own { Some(blocking(move || open_own(&plan, &folder)).await) } else { None };
        let own = own.transpose().map_err(|cause| storage_failure(format_args!("topic `{name}`: {cause}")))?;
        let (commands, command_queue) = mpsc::channel(QUEUED_COMMANDS);
        let (joining, joining_queue) = mpsc::channel(16);
        let topic = Arc::new_cyclic(|this| Topic {
            name,
            log: LogName { topic: log.topic, shard: log.shard },
            storage,
            this: this.clone(),
            standing: Mutex::new(Standing::new(placement)),
            uncommitted: Arc::new(Semaphore::new(UNCOMMITTED_BYTES)),
            resources,
            arrivals: Arrivals::default(),
            desk: Desk::default(),
            rules: RwLock::default(),
            archive_error: Mutex::default(),
            passed: AtomicU64::new(0),
            duplicates: AtomicU64::new(0),
            wants_xml: AtomicBool::new(false),
            not_xml: AtomicU64::new(0),
            refusals: Mutex::default(),
            fences: Mutex::default(),
            heard_end: AtomicU64::new(0),
            skipped: AtomicU64::new(0),
            extent: Mutex::new(build!(Extent { first_position: 1, next_position: 1, epoch_start: 1 })),
            inventory: Inventory::default(),
            reserved: AtomicU64::new(0),
            opening: tokio::sync::Mutex::new(()),
            moved: Notify::new(),
            commands,
            joining,
            deleted: AtomicBool::new(false),
            stopped: AtomicBool::new(false),
        });
        let home = own.map_or(Home::Away(None), |(scribe, reader)| {
            topic.set_reader(Some(reader));
            topic.publish_extent(scribe.log.extent());
            topic.passed.store(scribe.log.extent().next_position, Release);
            // At once, so that nobody who finds the topic looks for it elsewhere.
            topic.set_role(standing::Role::Following(None));
            Home::Here(Custodian::new(topic.clone(), scribe, retention))
        });
        let steward = Steward {
            envoy: Envoy::new(topic.clone()),
            topic,
            directory: Arc::downgrade(directory),
            commands: command_queue,
            joining: joining_queue,
            retention,
            memory,
            is_stopping: false,
        };
        Ok(Self(steward, home))
    }

    pub(crate) fn topic(&self) -> &Arc<Topic> {
        &self.0.topic
    }

    /// The topic must be in the directory by now.
    pub(crate) fn start(self, directory: &Directory, waiting: Vec<Arc<Subscription>>) {
        let Self(steward, mut home) = self;
        if let Home::Here(custodian) = &mut home {
            custodian.lead(directory);
        }
        tokio::spawn(steward.run(home, waiting));
    }
}

/// Blocks.
fn open_own(plan: &Plan, folder: &DataFolder) -> Result<(Scribe, Arc<dyn tidings_store::Reader>), Refusal> {
    let is_in_memory = plan.storage == Storage::Memory;
    let store = if is_in_memory {
        folder.open_memory_log(plan.log)
    } else {
        folder.open_disk_log(plan.log, plan.retention.segment_size())
    };
    let mut store = store.map_err(storage_failure)?;
    if store.vote().term > 0 {
        return Err(storage_failure("its log is a replica, and the catalog beside it is older; restore them together"));
    }
    let ((state, checkpointed), reader) =
        (TopicState::recover(store.as_mut(), &plan.name, plan.memory)?, store.reader());
    // A memory log's state goes with it, so no trim need wait for a checkpoint.
    let log = LocalLog::new(store, plan.retention, if is_in_memory { u64::MAX } else { checkpointed });
    Ok((Scribe::new(Box::new(log), state, !is_in_memory, checkpointed), reader))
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

    /// Once this returns, no leader of the topic takes a message under an older key.
    pub(crate) async fn fence_keys(&self, fence: KeyFence) -> Result<(), Refusal> {
        let (answer, outcome) = oneshot::channel();
        self.send(Command::Fence(fence, answer)).await;
        outcome.await.unwrap_or_else(|_| if self.is_deleted() { Ok(()) } else { Err(self.why_stopped()) })
    }

    /// Waits until all that its durables have done so far is in its log.
    pub(crate) async fn acknowledgements_saved(&self) -> Result<(), Refusal> {
        let Some(saved) = self.desk.when_saved() else { return Ok(()) };
        saved.await.unwrap_or_else(|_| match (self.is_deleted(), self.is_replicated() && !self.desk.is_closed()) {
            (true, _) => Ok(()),
            (_, true) => Err(self.leader_changed()),
            _ => Err(stopping()),
        })
    }

    /// Returns the first position that the durable needed. With an epoch, it needs `to` and on from now.
    pub(crate) async fn seek_here(self: &Arc<Self>, durable: u64, to: u64, epoch: Option<u64>) -> Result<u64, Refusal> {
        let tenure = self.tenure_as_leader();
        let from = self.desk.tally(self, durable).ok_or_else(|| self.not_leader())?.floor;
        if let Some(epoch) = epoch {
            self.desk.seek(self, durable, to, epoch);
            self.acknowledgements_saved().await?;
        }
        (tenure == self.tenure_as_leader()).then_some(from).ok_or_else(|| self.not_leader())
    }

    /// The position of the message with this id of its publisher's, if the id is remembered.
    pub(crate) async fn position_of(&self, id: &str) -> Option<u64> {
        let (answer, position) = oneshot::channel();
        self.send(Command::Locate(id.to_owned(), answer)).await;
        position.await.ok().flatten()
    }

    /// Of a replicated log that is led here.
    pub(crate) async fn copies(&self) -> Vec<ReplicaInfo> {
        let (answer, copies) = oneshot::channel();
        self.send(Command::Copies(answer)).await;
        copies.await.unwrap_or_default()
    }

    pub(crate) async fn mark(&self, ticket: Ticket, tenure: u64) {
        self.send(Command::Mark(Box::new(ticket), tenure)).await;
    }

    /// Has its relay, if it has one, look for the way anew.
    pub(crate) async fn reroute(&self) {
        self.send(Command::Reroute).await;
    }

    pub(crate) async fn place(&self, placement: Placement) {
        self.send(Command::Place(placement)).await;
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
        self.stopped().await;
    }

    pub(crate) async fn stopped(&self) {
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
        self.publish_reserved(0);
        self.publish_retained(0, 0);
        self.stopped.store(true, Release);
        drop(self.set_reader(None));
        self.moved.notify_waiters();
    }
}
