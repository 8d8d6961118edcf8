//! Runs the groups of one broker under tokio.

mod cell;
mod peers;
mod replica;

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tidings_store::{LogId, StoreError};
use tidings_transport::Line;
use tidings_wire::admin::BrokerId;
use tokio::sync::{mpsc, oneshot, watch};

use self::cell::{Cell, Command, Pool};
use self::peers::Peers;
use self::replica::Inbox;
pub use self::replica::Replica;
use crate::{Group, Holding, Host, Plan, Status};

/// How long a survey waits for brokers that can be reached, and how often it asks them in that time.
const SURVEY_ROUND: Duration = Duration::from_millis(500);
const SURVEY_ROUNDS: usize = 4;

/// Opens a line to a broker, urgent or not, whose other end goes to that broker's [`Replication::accept`].
pub type Dial = Box<dyn Fn(BrokerId, bool) -> Line + Send + Sync>;

/// The groups of one broker. It has no thread and no timer while they are idle.
#[derive(Clone)]
pub struct Replication(Arc<Shared>);

struct Shared {
    host: Arc<Host>,
    pool: Arc<Pool>,
    groups: Mutex<Groups>,
}

#[derive(Default)]
struct Groups {
    cells: BTreeMap<LogId, Arc<Cell>>,
    reachable: Arc<BTreeSet<BrokerId>>,
}

impl Replication {
    /// Must be called within a tokio runtime.
    pub fn new(host: Arc<Host>, dial: Dial) -> Self {
        let pool = Pool::new(Peers::new(dial), host.settings.threads);
        Self(Arc::new(Shared { host, pool, groups: Mutex::default() }))
    }

    /// Takes a line that another broker's [`Dial`] opened.
    pub fn accept(&self, from: BrokerId, line: Line) {
        self.0.pool.runtime.spawn(listen(Arc::downgrade(&self.0), from, line));
    }

    /// Says which other brokers can be reached. At first none can.
    pub fn set_reachable(&self, mut brokers: BTreeSet<BrokerId>) {
        brokers.remove(&self.0.host.me);
        let mut groups = self.0.groups.lock();
        if *groups.reachable != brokers {
            self.0.pool.peers.keep(&brokers);
            groups.reachable = Arc::new(brokers);
            groups.cells.values().for_each(|cell| cell.post(Command::Reachable(groups.reachable.clone())));
        }
    }

    /// Takes part in a log's group, with or without a replica, until the handle is dropped or the log is started
    /// again. Nobody else may have the log open.
    pub fn start(&self, log: LogId, plan: Plan) -> Replica {
        let group = Group::new(self.0.host.clone(), log, plan, RandomState::new().hash_one(log));
        let (proposer, inbox) = (group.proposer(), Arc::new(Inbox::default()));
        let mut groups = self.0.groups.lock();
        let cell = groups.cells.entry(log).or_insert_with(|| Cell::new(self.0.pool.clone())).clone();
        cell.post(Command::Start(Box::new(group), inbox.clone()));
        cell.post(Command::Reachable(groups.reachable.clone()));
        Replica::new(cell, inbox, proposer)
    }

    /// Says what a started group should be.
    pub fn set_plan(&self, log: LogId, plan: Plan) {
        if let Some(cell) = self.0.cell(log) {
            cell.post(Command::Plan(plan));
        }
    }

    /// Follows what a started group is.
    pub fn status(&self, log: LogId) -> Option<watch::Receiver<Status>> {
        self.0.cell(log).map(|cell| cell.status.subscribe())
    }

    /// What this broker and those that answer within two seconds have of a started group's log.
    pub async fn survey(&self, log: LogId) -> BTreeMap<BrokerId, Option<Holding>> {
        let mut answers = BTreeMap::new();
        let Some(cell) = self.0.cell(log) else { return answers };
        let expected = self.0.groups.lock().reachable.len() + 1;
        let (sender, mut receiver) = mpsc::channel(expected);
        for _ in 0..SURVEY_ROUNDS {
            cell.post(Command::Survey(sender.clone()));
            let round = async {
                while answers.len() < expected {
                    answers.extend(receiver.recv().await);
                }
            };
            if tokio::time::timeout(SURVEY_ROUND, round).await.is_ok() {
                break;
            }
        }
        answers
    }

    /// Ends a log's group, if it was started, and removes this broker's files of it.
    pub async fn remove(&self, log: LogId) -> Result<(), StoreError> {
        let cell = self.0.groups.lock().cells.remove(&log).unwrap_or_else(|| Cell::new(self.0.pool.clone()));
        let (done, outcome) = oneshot::channel();
        let folder = self.0.host.folder.clone();
        cell.post(Command::End(Box::new(move || {
            drop(done.send(folder.remove_log(log).and_then(|()| folder.set_note(log, None))))
        })));
        outcome.await.unwrap_or(Ok(()))
    }

    /// Ends every group, and waits until their files are closed.
    pub async fn stop(&self) {
        let cells = std::mem::take(&mut self.0.groups.lock().cells);
        let (running, mut ended) = mpsc::channel::<()>(1);
        for cell in cells.into_values() {
            let running = running.clone();
            cell.post(Command::End(Box::new(move || drop(running))));
        }
        drop(running);
        ended.recv().await;
        self.0.pool.peers.keep(&BTreeSet::new());
    }
}

impl Shared {
    fn cell(&self, log: LogId) -> Option<Arc<Cell>> {
        self.groups.lock().cells.get(&log).cloned()
    }
}

async fn listen(shared: Weak<Shared>, from: BrokerId, line: Line) {
    // The other side takes the end of the sender for the end of the line.
    let Line { sender: _sender, mut receiver } = line;
    while let Some(packet) = receiver.recv().await {
        let Some(shared) = shared.upgrade() else { return };
        if let Some(cell) = Group::addressee(&packet).and_then(|log| shared.cell(log)) {
            cell.post(Command::Packet(from, packet));
        }
    }
}
