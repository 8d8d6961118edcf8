//! The side that is called, and sorts the streams that come by their links.

use std::collections::HashMap;
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::sync::Arc;

use parking_lot::Mutex;
use ring::rand::SystemRandom;
use tidings_wire::frame::FrameBuffer;
use tidings_wire::{Code, Refusal};
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc;
use tokio::time::{Instant, timeout, timeout_at};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::driver::{self, Supply};
use super::greeting::{Greeting, Token};
use crate::overstay::overstay;
use crate::stream::linger;
use crate::{Door, Port, Ticket, tcp};

pub(super) struct ParallelPort {
    socket: TcpListener,
    address: SocketAddr,
}

struct Listener {
    door: Door,
    /// By a hash of their token, so that the time of a search tells nothing of it.
    links: Mutex<HashMap<blake3::Hash, Entry>>,
    /// Counts the links. It is closed with the door.
    living: TaskTracker,
}

#[derive(Clone)]
struct Entry {
    slots: u8,
    supplier: mpsc::Sender<Supply>,
    /// By then its caller has logged in, or been turned away.
    settled: Instant,
}

impl ParallelPort {
    pub(super) fn bind(address: SocketAddr) -> io::Result<Self> {
        let socket = tcp::listen(address)?;
        Ok(Self { address: socket.local_addr()?, socket })
    }
}

impl Port for ParallelPort {
    fn address(&self) -> SocketAddr {
        self.address
    }

    fn open(self: Box<Self>, door: Door) -> io::Result<()> {
        let listener = Arc::new(Listener { door: door.clone(), links: Mutex::default(), living: TaskTracker::new() });
        door.spawn(async move {
            tokio::select! {
                () = listener.accept(&self.socket) => {}
                () = listener.outlive_links() => {}
            }
        });
        Ok(())
    }
}

impl Listener {
    async fn accept(self: &Arc<Self>, port: &TcpListener) {
        loop {
            let (socket, ticket) = tcp::accept(port, self.door.foyer()).await;
            self.door.spawn(self.clone().answer(socket, ticket));
        }
    }

    /// Links replace their streams after the door has closed, too.
    async fn outlive_links(&self) {
        self.door.closed().await;
        self.living.close();
        self.living.wait().await;
    }

    async fn answer(self: Arc<Self>, mut socket: TcpStream, ticket: Ticket) {
        let allowed = self.door.handshake_time();
        let Some(greeting) = ticket.shake_hands(allowed, hear(&mut socket)).await else { return };
        match greeting {
            Greeting::Begin(slots) if !self.living.is_closed() => return self.begin(slots, socket, ticket).await,
            Greeting::Join(slot, token) if let Some(link) = self.find(&token, slot) => {
                return join(link, slot, token, socket, ticket).await;
            }
            _ => {}
        }
        ticket.shake_hands(allowed, Greeting::Refusal.send(&mut socket)).await;
    }

    fn find(&self, token: &Token, slot: u8) -> Option<Entry> {
        self.links.lock().get(&blake3::hash(token)).filter(|link| slot < link.slots).cloned()
    }

    async fn begin(self: Arc<Self>, slots: u8, mut socket: TcpStream, ticket: Ticket) {
        let Ok(token) = ring::rand::generate::<Token>(&SystemRandom::new()).map(|random| random.expose()) else {
            return ticket.report("the system has no random numbers");
        };
        // Nothing is answered before the listener runs this, so a caller that has to wait has only one stream.
        let (address, door) = (ticket.address(), self.door.clone());
        let opening = async move {
            let ((stream, driver, supplier), key) = (driver::new(slots), blake3::hash(&token));
            let link =
                Entry { slots, supplier: supplier.clone(), settled: Instant::now() + self.door.handshake_time() };
            self.links.lock().insert(key, link);
            let listener = self.clone();
            self.door.spawn(self.living.track_future(async move {
                let dropped = driver.dropped();
                tokio::select! {
                    () = driver.run() => {}
                    () = overstay(&dropped, listener.door.foyer(), address) => {}
                }
                listener.links.lock().remove(&key);
            }));
            Greeting::Welcome(token).send(&mut socket).await?;
            let first = Supply::Stream(0, socket, CancellationToken::new());
            supplier.send(first).await.map_err(|_| ErrorKind::ConnectionAborted)?;
            self.door.link(stream, address).await
        };
        // A caller for whom no room comes in time is dropped.
        let _ = timeout(door.handshake_time(), door.admit(ticket, Box::pin(opening))).await;
    }
}

/// A stream keeps its place in the foyer while its link may be that of a caller who has not logged in.
async fn join(link: Entry, slot: u8, token: Token, mut socket: TcpStream, ticket: Ticket) {
    let lease = CancellationToken::new();
    let joining = async {
        // A new socket has room for it.
        if Greeting::Welcome(token).send(&mut socket).await.is_ok()
            && link.supplier.send(Supply::Stream(slot, socket, lease.clone())).await.is_ok()
        {
            let _ = timeout_at(link.settled, lease.cancelled()).await;
        }
    };
    if ticket.hold(joining).await.is_none() {
        lease.cancel();
    }
}

/// Tells a caller that speaks something else so, in a way that it may understand.
async fn hear(socket: &mut TcpStream) -> io::Result<Greeting> {
    tcp::tune(socket)?;
    let outcome = Greeting::receive(socket).await;
    let answer = match outcome.as_ref().map_err(io::Error::kind) {
        Err(ErrorKind::Unsupported) => Greeting::Refusal.encode(),
        Err(ErrorKind::InvalidData) => {
            let mut frames = FrameBuffer::default();
            frames.close_with(&Refusal::new(Code::Protocol, "this port speaks parallel TCP; give its ptcp:// URL"));
            frames.take()
        }
        _ => return outcome,
    };
    if socket.write_all(&answer).await.is_ok() && socket.shutdown().await.is_ok() {
        linger(|cx, buffer| buffer.poll_fill(cx, socket)).await;
    }
    outcome
}
