//! What the task shares with the handles and with the wakers of lines.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::task::Waker;

use parking_lot::Mutex;
use tidings_transport::Line;
use tidings_wire::Refusal;
use tidings_wire::admin::BrokerId;
use tokio::sync::{mpsc, watch};
use tokio_util::sync::CancellationToken;

use super::connection::Connection;
use crate::machine::{Greeting, LineId};
use crate::{Class, Directory, LinkFigures, Routes, Service, Status, View};

/// The orders that may wait for the task, and the lines for each listener. Any more break.
const MOST_WAITING: usize = 1 << 18;

type Call = (BrokerId, Line);

pub(super) enum Order {
    Open(BrokerId, Service, Class, Line),
    Accept(Result<Greeting, Refusal>, Box<Connection>),
}

/// What has come for the task since its last turn.
#[derive(Default)]
pub(super) struct Inbox {
    pub(super) directory: Option<Directory>,
    pub(super) status: Option<Status>,
    pub(super) orders: VecDeque<Order>,
    /// Each at most once.
    pub(super) woken: VecDeque<LineId>,
    pub(super) has_barred: bool,
    pub(super) is_stopping: bool,
    task: Option<Waker>,
}

struct Listener {
    sender: mpsc::Sender<Call>,
    unclaimed: Option<mpsc::Receiver<Call>>,
}

#[derive(Default)]
pub(super) struct Shared {
    inbox: Mutex<Inbox>,
    listeners: Mutex<BTreeMap<Service, Listener>>,
    pub(super) routes: watch::Sender<Arc<Routes>>,
    pub(super) view: watch::Sender<Arc<View>>,
    pub(super) links: watch::Sender<Arc<Vec<LinkFigures>>>,
    pub(super) stopped: CancellationToken,
}

impl Shared {
    pub(super) fn post<T>(&self, change: impl FnOnce(&mut Inbox) -> T) -> T {
        let mut inbox = self.inbox.lock();
        let (outcome, task) = (change(&mut inbox), inbox.task.take());
        drop(inbox);
        task.into_iter().for_each(Waker::wake);
        outcome
    }

    /// An order that cannot be taken is dropped, which closes its line or connection.
    pub(super) fn order(&self, order: Order) {
        let _refused = self.post(|inbox| {
            if self.stopped.is_cancelled() || inbox.orders.len() >= MOST_WAITING {
                return Some(order);
            }
            inbox.orders.push_back(order);
            None
        });
    }

    /// Takes what has come, with at most `most` of the orders and of the woken lines.
    pub(super) fn take(&self, task: &Waker, most: usize) -> Inbox {
        let mut inbox = self.inbox.lock();
        let (orders, woken) = (most.min(inbox.orders.len()), most.min(inbox.woken.len()));
        inbox.task = Some(task.clone());
        Inbox {
            directory: inbox.directory.take(),
            status: inbox.status.take(),
            orders: inbox.orders.drain(..orders).collect(),
            woken: inbox.woken.drain(..woken).collect(),
            has_barred: std::mem::take(&mut inbox.has_barred),
            is_stopping: inbox.is_stopping,
            task: None,
        }
    }

    pub(super) fn hand_over(&self, service: Service, from: BrokerId, line: Line) {
        if let Some(sender) = self.with_listener(service, |listener| Some(listener.sender.clone())) {
            let _ = sender.try_send((from, line));
        }
    }

    pub(super) fn listen(&self, service: Service) -> mpsc::Receiver<Call> {
        self.with_listener(service, |listener| listener.unclaimed.take()).unwrap_or_else(|| mpsc::channel(1).1)
    }

    fn with_listener<T>(&self, service: Service, pick: impl FnOnce(&mut Listener) -> Option<T>) -> Option<T> {
        let mut listeners = self.listeners.lock();
        if self.stopped.is_cancelled() {
            return None;
        }
        pick(listeners.entry(service).or_insert_with(|| {
            let (sender, receiver) = mpsc::channel(MOST_WAITING);
            Listener { sender, unclaimed: Some(receiver) }
        }))
    }

    pub(super) fn publish(&self, view: &Arc<View>) {
        let routes = view.routes();
        self.routes.send_if_modified(|published| {
            let has_changed = **published != routes;
            *published = Arc::new(routes);
            has_changed
        });
        self.view.send_replace(view.clone());
    }

    /// Ends whatever waits for the task.
    pub(super) fn close(&self) {
        let is_removed = self.view.borrow().is_removed;
        self.publish(&Arc::new(View { is_removed, ..View::default() }));
        self.links.send_replace(Arc::default());
        self.stopped.cancel();
        // Dropped outside the locks, since closing a line runs wakers.
        let _orders = self.take(Waker::noop(), usize::MAX);
        let _listeners = std::mem::take(&mut *self.listeners.lock());
    }
}
