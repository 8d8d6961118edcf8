//! The side that is called. All of its links share one socket.

use std::collections::{HashMap, VecDeque};
use std::io;
use std::net::{SocketAddr, UdpSocket};
use std::slice::ChunksMut;
use std::sync::Arc;
use std::time::Instant;

use tokio::sync::{Semaphore, mpsc};
use tokio::time::timeout;

use super::driver::Driver;
use super::greeting::{self, Porter, Reply, Verdict};
use super::link::Stream;
use super::secure;
use crate::datagram::{Header, Route, Socket};
use crate::tls::Acceptor;
use crate::{Door, Opening, Peer, Port};

/// Callers that may wait for the door. More are not answered, and try again.
const BACKLOG: usize = 1024;
/// Links that are remembered after their end, so that a late copy of a hello does not bring one back.
const MOST_REMEMBERED: usize = 1024;

/// A link's caller and number.
type Name = (SocketAddr, u64);

pub(super) struct UdpPort {
    socket: UdpSocket,
    address: SocketAddr,
}

impl UdpPort {
    pub(super) fn bind(address: SocketAddr) -> io::Result<Self> {
        let socket = UdpSocket::bind(address)?;
        Ok(Self { address: socket.local_addr()?, socket })
    }
}

impl Port for UdpPort {
    fn address(&self) -> SocketAddr {
        self.address
    }

    fn open(self: Box<Self>, door: Door) -> io::Result<()> {
        let (ends, ended) = mpsc::unbounded_channel();
        let listener = Listener {
            socket: Arc::new(Socket::new(self.socket)?),
            porter: Porter::new(Instant::now(), tidings_trust::random(), door.demands_identity()),
            acceptor: door.demands_identity().then(|| door.acceptor().cloned()).transpose()?,
            door: door.clone(),
            is_closed: false,
            backlog: Arc::new(Semaphore::new(BACKLOG)),
            links: HashMap::new(),
            ends,
            past: VecDeque::new(),
        };
        door.spawn(listener.run(ended));
        Ok(())
    }
}

struct Listener {
    socket: Arc<Socket>,
    porter: Porter,
    acceptor: Option<Acceptor>,
    door: Door,
    is_closed: bool,
    backlog: Arc<Semaphore>,
    links: HashMap<Name, Arc<Driver>>,
    /// Each of `links` sends its name once, which bounds it.
    ends: mpsc::UnboundedSender<Name>,
    past: VecDeque<Name>,
}

impl Listener {
    async fn run(mut self, mut ended: mpsc::UnboundedReceiver<Name>) {
        let (socket, door) = (self.socket.clone(), self.door.clone());
        while !self.is_closed || !self.links.is_empty() {
            let was_closed = self.is_closed;
            tokio::select! {
                biased;
                () = door.closed(), if !was_closed => self.is_closed = true,
                Some(name) = ended.recv() => self.forget(name),
                // An error concerns one datagram at most.
                _ = socket.receive(|route, run| self.handle_run(route, run)) => tokio::task::yield_now().await,
            }
        }
    }

    fn handle_run(&mut self, route: Route, run: ChunksMut<'_, u8>) {
        let mut run = run.peekable();
        while let Some(first) = run.next() {
            let Some(header) = Header::take(&mut &*first) else { continue };
            match self.links.get(&(route.remote, header.link)) {
                // The welcome was lost.
                Some(_) if greeting::is_hello(header) => {
                    self.socket.send_one(route, &Reply::Welcome.encode(header.link))
                }
                Some(driver) => driver.change(|state, now| {
                    state.handle_datagram(now, first);
                    while let Some(next) = run.next_if(|next| Header::take(&mut &**next) == Some(header)) {
                        state.handle_datagram(now, next);
                    }
                }),
                None => match self.porter.judge(Instant::now(), route.remote, first) {
                    Verdict::Ignore => {}
                    Verdict::Answer(answer) => self.socket.send_one(route, &answer),
                    Verdict::Admit => self.admit(route, header.link),
                },
            }
        }
    }

    fn admit(&mut self, route: Route, link: u64) {
        let name = (route.remote, link);
        if self.is_closed || self.past.contains(&name) {
            return self.socket.send_one(route, &Reply::RESET.encode(link));
        }
        let Ok(place) = self.backlog.clone().try_acquire_owned() else { return };
        self.socket.send_one(route, &Reply::Welcome.encode(link));

        let driver = Driver::new(self.socket.clone(), route, link);
        self.links.insert(name, driver.clone());
        let (running, ends) = (driver.clone().run(), self.ends.clone());
        self.door.spawn(async move {
            running.await;
            // If the listener has gone, so has its table.
            let _ = ends.send(name);
        });

        let (door, ticket, stream) = (self.door.clone(), self.door.foyer().enter(route.remote), Stream::new(driver));
        let opening: Opening<'_> = match self.acceptor.clone() {
            Some(acceptor) => Box::pin(secure::answer(stream, acceptor)),
            None => Box::pin(async move { Ok(stream.into_link(Peer::at(route.remote))) }),
        };
        self.door.spawn(async move {
            // To drop the opening closes the link.
            let _ = timeout(door.handshake_time(), door.admit(ticket, opening)).await;
            drop(place);
        });
    }

    fn forget(&mut self, name: Name) {
        self.links.remove(&name);
        if self.past.len() == MOST_REMEMBERED {
            self.past.pop_front();
        }
        self.past.push_back(name);
    }
}
