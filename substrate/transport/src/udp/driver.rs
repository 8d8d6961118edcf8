//! Joins a connection to its socket, its clock and the tasks that wait for it.

use std::cell::RefCell;
use std::io::ErrorKind;
use std::pin::pin;
use std::sync::Arc;
use std::task::Waker;
use std::time::Instant;

use parking_lot::{Mutex, MutexGuard};
use tokio::sync::{Notify, Semaphore, SemaphorePermit};

use crate::datagram::{Batch, Connection, Ending, Keys, Route, Socket};

/// Batches that are sent in one go, before other tasks get their turn.
const MOST_BATCHES: usize = 8;

/// Links that may go on delivering after they were dropped. Nothing else counts those, and strangers can cause them.
static LINGERING: Semaphore = Semaphore::const_new(4096);

thread_local! {
    /// One for each thread, so that an idle link holds no buffer.
    static BATCH: RefCell<Batch> = RefCell::default();
}

/// What a link's handles and tasks share.
pub(super) struct Driver {
    pub(super) route: Route,
    pub(super) link: u64,
    state: Mutex<State>,
    alarm: Notify,
}

pub(super) struct State {
    pub(super) connection: Connection,
    /// Takes over when the peer shows that it has the keys too.
    pub(super) successor: Option<Box<Connection>>,
    pub(super) waiting: Waiting,
    /// Whether the handshake is over, and somebody has been given the link.
    pub(super) is_open: bool,
    lingering: Option<SemaphorePermit<'static>>,
    /// Given up when the link ends, so that no handle holds on to the port.
    socket: Option<Arc<Socket>>,
    /// What the socket had no room for. The link's task sends it, and nothing else leaves meanwhile.
    held: Option<Arc<Batch>>,
    /// When the link's task wakes by itself.
    alarm_at: Instant,
}

#[derive(Default)]
pub(super) struct Waiting {
    pub(super) reader: Option<Waker>,
    pub(super) writer: Option<Waker>,
    pub(super) lossy_reader: Option<Waker>,
    pub(super) lossy_writers: Vec<Waker>,
}

impl Driver {
    pub(super) fn new(socket: Arc<Socket>, route: Route, link: u64) -> Arc<Self> {
        let now = Instant::now();
        let state = State {
            connection: Connection::new(now, link),
            successor: None,
            waiting: Waiting::default(),
            is_open: false,
            lingering: None,
            socket: Some(socket),
            held: None,
            alarm_at: now,
        };
        Arc::new(Self { route, link, state: Mutex::new(state), alarm: Notify::new() })
    }

    /// After a change, [settle](Driver::settle) or [hurry](Driver::hurry).
    pub(super) fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    /// Makes a change, and settles.
    pub(super) fn change<T>(&self, change: impl FnOnce(&mut State, Instant) -> T) -> T {
        let mut state = self.lock();
        let outcome = change(&mut state, Instant::now());
        self.settle(&mut state);
        outcome
    }

    pub(super) fn end(&self, ending: Ending) {
        self.change(|state, _| state.connection.end(ending));
    }

    /// Sends what is due, wakes whoever can go on, and has the link's task see to the rest.
    pub(super) fn settle(&self, state: &mut State) {
        let next = state.transmit(self.route);
        state.wake();
        if next.is_none_or(|at| at < state.alarm_at) {
            state.alarm_at = next.unwrap_or(state.alarm_at);
            self.hurry();
        }
    }

    /// Leaves the settling to the link's task, so that more can gather until then.
    pub(super) fn hurry(&self) {
        self.alarm.notify_one();
    }

    /// The link's task. It ends with the link, and to drop it ends the link.
    pub(super) fn run(self: Arc<Self>) -> impl Future<Output = ()> {
        let running = Running(self);
        async move { running.keep_time().await }
    }
}

struct Running(Arc<Driver>);

impl Running {
    async fn keep_time(&self) {
        let Self(driver) = self;
        let mut sleep = pin!(tokio::time::sleep_until(Instant::now().into()));
        loop {
            let (next, held) = {
                let (mut state, now) = (driver.lock(), Instant::now());
                state.connection.handle_timeout(now);
                let next = state.transmit(driver.route);
                state.wake();
                if state.connection.check().is_err() {
                    return;
                }
                state.alarm_at = next.unwrap_or(now);
                (next, state.held.clone().zip(state.socket.clone()))
            };
            if let Some((batch, socket)) = held {
                // A failure is a loss like any other.
                let _ = socket.send(driver.route, &batch).await;
                driver.lock().held = None;
            } else if let Some(at) = next {
                sleep.as_mut().reset(at.into());
                tokio::select! {
                    () = &mut sleep => {}
                    () = driver.alarm.notified() => {}
                }
            } else {
                tokio::task::yield_now().await;
            }
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.0.end(Ending::Closed);
        let mut state = self.0.lock();
        (state.socket, state.lingering) = (None, None);
    }
}

impl State {
    pub(super) fn handle_datagram(&mut self, now: Instant, datagram: &mut [u8]) {
        let is_alive = self.connection.check().is_ok();
        if let Some(successor) = self.successor.take_if(|it| is_alive && it.handle_datagram(now, datagram)) {
            self.connection = *successor;
            self.waiting.reader.take().into_iter().for_each(Waker::wake);
        } else {
            self.connection.handle_datagram(now, datagram);
        }
    }

    /// Starts anew with keys, unless the link has ended.
    pub(super) fn seal(&mut self, now: Instant, keys: Keys) -> Result<(), Ending> {
        self.connection.check().map(|()| self.connection = self.connection.successor(now, keys))
    }

    /// Closes the link, which first delivers what it has taken.
    pub(super) fn abandon(&mut self, now: Instant) {
        self.lingering = LINGERING.try_acquire().ok().filter(|_| self.is_open && self.socket.is_some());
        match self.lingering {
            Some(_) => self.connection.abandon(now),
            None => self.connection.end(Ending::Closed),
        }
    }

    /// Returns when there will be more to do, unless that is now.
    fn transmit(&mut self, route: Route) -> Option<Instant> {
        let socket = self.socket.as_ref().filter(|_| self.held.is_none())?;
        BATCH.with_borrow_mut(|batch| {
            for _ in 0..MOST_BATCHES {
                let now = Instant::now();
                if !self.connection.poll_transmit(now, batch) {
                    return self.connection.poll_timeout(now);
                }
                // Any other failure is a loss. If the port is closed, whoever reads the socket will hear of it again.
                if socket.try_send(route, batch).is_err_and(|cause| cause.kind() == ErrorKind::WouldBlock) {
                    self.held = Some(Arc::new(batch.clone()));
                    break;
                }
            }
            None
        })
    }

    fn wake(&mut self) {
        let Self { connection, waiting, .. } = self;
        let reader = waiting.reader.take_if(|_| connection.readable() != Ok(Some(&[])));
        let writer = waiting.writer.take_if(|_| connection.is_writable());
        let lossy_reader = waiting.lossy_reader.take_if(|_| connection.has_lossy() || connection.check().is_err());
        [reader, writer, lossy_reader].into_iter().flatten().for_each(Waker::wake);
        if connection.has_room_for_lossy() != Ok(false) {
            waiting.lossy_writers.drain(..).for_each(Waker::wake);
        }
    }
}
