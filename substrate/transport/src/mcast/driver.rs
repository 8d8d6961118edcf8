//! Connects state machines to sockets and timers. Each machine has a task that sends, and each socket one that reads.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Mutex, RwLock};
use tokio::sync::Notify;
use tokio_util::task::AbortOnDropHandle;

use super::format::Header;
use crate::datagram::{Batch, Socket};

const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(10);

/// One end of a stream.
pub(super) trait Machine: Send + 'static {
    fn stream(&self) -> u64;

    /// So many streams now share its socket, its own among them.
    fn handle_sharing(&mut self, _streams: usize) {}

    /// Takes a datagram of its stream, whose header has been read.
    fn handle_datagram(&mut self, now: Instant, header: Header, datagram: &mut [u8]);

    /// Puts what is due into the empty `batch`.
    fn poll_transmit(&mut self, now: Instant, batch: &mut Batch);

    /// When something is next due, after [`Machine::poll_transmit`] has had nothing.
    fn poll_timeout(&self, now: Instant) -> Option<Instant>;
}

/// A machine, as its user and its tasks share it.
pub(super) struct Cell<M> {
    pub(super) machine: Mutex<M>,
    /// Wakes its task.
    pub(super) work: Notify,
    /// Wakes its users.
    news: Notify,
}

/// The machines that share a socket, by stream.
type Cells<M> = RwLock<BTreeMap<u64, Vec<Arc<Cell<M>>>>>;

/// Hands what a socket receives to the machines that it is meant for.
pub(super) struct Switchboard<M> {
    cells: Arc<Cells<M>>,
    _reader: AbortOnDropHandle<()>,
}

/// A machine that runs until this is dropped.
pub(super) struct Running<M: Machine> {
    pub(super) cell: Arc<Cell<M>>,
    switchboard: Arc<Switchboard<M>>,
    stream: u64,
    _driver: AbortOnDropHandle<()>,
}

impl<M: Machine> Cell<M> {
    /// Waits until `check` finds what it looks for. Nothing is lost if the wait is cancelled.
    pub(super) async fn until<T>(&self, mut check: impl FnMut(&mut M) -> Option<T>) -> T {
        // A user who never has to wait would keep the tasks on its thread from running.
        tokio::task::coop::consume_budget().await;
        loop {
            let news = self.news.notified();
            if let Some(found) = check(&mut self.machine.lock()) {
                return found;
            }
            news.await;
        }
    }

    async fn drive(self: Arc<Self>, socket: Arc<Socket>, to: SocketAddr) {
        let (mut batch, mut timer) = (Batch::default(), pin!(tokio::time::sleep(Duration::ZERO)));
        loop {
            let due = {
                let mut machine = self.machine.lock();
                let now = Instant::now();
                machine.poll_transmit(now, &mut batch);
                batch.is_empty().then(|| machine.poll_timeout(now)).flatten()
            };
            self.news.notify_waiters();
            if !batch.is_empty() {
                if let Err(error) = socket.send(to.into(), &batch).await {
                    tracing::debug!(%to, %error, "cannot send a datagram of a multicast stream");
                }
                batch.clear();
                continue;
            }
            // Waking too early now and then is cheaper than setting the timer each time.
            if let Some(due) = due.filter(|&due| timer.is_elapsed() || due < timer.deadline().into_std()) {
                timer.as_mut().reset(due.into());
            }
            tokio::select! {
                biased;
                () = self.work.notified() => {}
                () = &mut timer, if due.is_some() => {}
            }
        }
    }
}

impl<M: Machine> Switchboard<M> {
    pub(super) fn new(socket: Arc<Socket>) -> Arc<Self> {
        let cells = Arc::<Cells<M>>::default();
        Arc::new(Self { _reader: AbortOnDropHandle::new(tokio::spawn(read(socket, cells.clone()))), cells })
    }

    /// Starts a machine that sends to `to` through `socket`.
    pub(super) fn run(self: Arc<Self>, machine: M, socket: Arc<Socket>, to: SocketAddr) -> Running<M> {
        let stream = machine.stream();
        let cell = Arc::new(Cell { machine: Mutex::new(machine), work: Notify::new(), news: Notify::new() });
        self.cells.write().entry(stream).or_default().push(cell.clone());
        self.tell_of_sharing();
        let driver = AbortOnDropHandle::new(tokio::spawn(cell.clone().drive(socket, to)));
        Running { cell, switchboard: self, stream, _driver: driver }
    }

    fn tell_of_sharing(&self) {
        let cells = self.cells.read();
        cells.values().flatten().for_each(|cell| cell.machine.lock().handle_sharing(cells.len()));
    }
}

impl<M: Machine> Drop for Running<M> {
    fn drop(&mut self) {
        let mut cells = self.switchboard.cells.write();
        let siblings = cells.entry(self.stream).or_default();
        siblings.retain(|cell| !Arc::ptr_eq(cell, &self.cell));
        if siblings.is_empty() {
            cells.remove(&self.stream);
        }
        drop(cells);
        self.switchboard.tell_of_sharing();
    }
}

async fn read<M: Machine>(socket: Arc<Socket>, cells: Arc<Cells<M>>) {
    let (mut touched, mut copy) = (Vec::<Arc<Cell<M>>>::new(), Vec::new());
    loop {
        let mut arrival = None;
        let received = socket.receive(|_, run| {
            let (cells, now) = (cells.read(), *arrival.get_or_insert_with(Instant::now));
            for datagram in run {
                let Ok(header) = Header::read(datagram) else { continue };
                let Some(siblings @ [first, others @ ..]) = cells.get(&header.stream).map(Vec::as_slice) else {
                    continue;
                };
                // A machine decrypts in place.
                for cell in others {
                    datagram[..].clone_into(&mut copy);
                    cell.machine.lock().handle_datagram(now, header, &mut copy);
                }
                first.machine.lock().handle_datagram(now, header, datagram);
                if !touched.iter().any(|cell| Arc::ptr_eq(cell, first)) {
                    touched.extend_from_slice(siblings);
                }
            }
        });
        if let Err(error) = received.await {
            tracing::debug!(%error, "cannot receive a datagram of a multicast stream");
            tokio::time::sleep(PAUSE_AFTER_FAILURE).await;
        }
        if !touched.is_empty() {
            touched.drain(..).for_each(|cell| cell.work.notify_one());
            // Reports and users must not wait until the socket is empty.
            tokio::task::yield_now().await;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::net::UdpSocket;

    use super::*;

    /// A stream, and how many it believes to share its socket.
    struct Sharer(u64, usize);

    impl Machine for Sharer {
        fn stream(&self) -> u64 {
            self.0
        }

        fn handle_sharing(&mut self, streams: usize) {
            self.1 = streams;
        }

        fn handle_datagram(&mut self, _: Instant, _: Header, _: &mut [u8]) {}

        fn poll_transmit(&mut self, _: Instant, _: &mut Batch) {}

        fn poll_timeout(&self, _: Instant) -> Option<Instant> {
            None
        }
    }

    #[tokio::test]
    async fn a_stream_gets_its_share_of_the_socket_back_when_the_others_end() {
        let socket = Arc::new(Socket::new(UdpSocket::bind("127.0.0.1:0").unwrap()).unwrap());
        let (switchboard, to) = (Switchboard::new(socket.clone()), socket.address().unwrap());
        let [first, others @ ..] = [1, 2, 2, 3].map(|it| switchboard.clone().run(Sharer(it, 0), socket.clone(), to));
        assert_eq!(first.cell.machine.lock().1, 3);
        drop(others);
        assert_eq!(first.cell.machine.lock().1, 1);
    }
}
