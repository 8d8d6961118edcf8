//! The port, and the HTTP connections to it.

use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Semaphore, watch};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::guard::Guard;
use super::polling::Sessions;
use super::{Guest, Speaker, routes, websocket};
use crate::stream::ByteStream;
use crate::tls::Acceptor;
use crate::{Door, Endpoint, Foyer, Port, Ticket, tcp};

/// What a connection buffers each way, and so the most that a request's headers may have.
pub(super) const BUFFER_BYTES: usize = 64 << 10;
/// For a connection that has been admitted to take its answer, and to bring another request.
const KEEP_ALIVE: Duration = Duration::from_secs(60);

pub(super) struct WebPort {
    socket: TcpListener,
    address: SocketAddr,
    endpoint: Endpoint,
}

/// What the connections of one listener share.
pub(super) struct Site {
    pub(super) endpoint: Endpoint,
    pub(super) door: Door,
    pub(super) guard: Guard,
    pub(super) sessions: Sessions,
    /// Bounds the dropped links whose last bytes are on their way. In the door's foyer, each caller that lost its place
    /// would take that of the next, and so one newcomer would drive all out.
    pub(super) leaving: Foyer,
    tls: Option<Acceptor>,
    /// Bounds the links that wait for the listener to have room.
    queue: Semaphore,
    deserted: CancellationToken,
}

/// One HTTP connection.
pub(super) struct Visit {
    pub(super) site: Arc<Site>,
    pub(super) guest: Arc<Guest>,
    /// Set by the request that makes it a WebSocket. Without a speaker, that is a link.
    pub(super) upgrade: Mutex<Option<(OnUpgrade, Option<Speaker>)>>,
}

impl WebPort {
    pub(super) fn bind(endpoint: &Endpoint, address: SocketAddr) -> io::Result<Self> {
        let socket = tcp::listen(address)?;
        Ok(Self { address: socket.local_addr()?, socket, endpoint: endpoint.clone() })
    }
}

impl Port for WebPort {
    fn address(&self) -> SocketAddr {
        self.address
    }

    fn open(self: Box<Self>, door: Door) -> io::Result<()> {
        let Self { socket, address, endpoint } = *self;
        let is_private = address.ip().to_canonical().is_loopback() && !door.demands_identity();
        let site = Site {
            guard: Guard::new(&endpoint, is_private)?,
            tls: endpoint.is_tls().then(|| door.acceptor().cloned()).transpose()?,
            endpoint,
            door: door.clone(),
            sessions: Sessions::default(),
            leaving: Foyer::default(),
            queue: Semaphore::new(Foyer::MOST),
            deserted: CancellationToken::new(),
        };
        door.spawn(Arc::new(site).listen(socket));
        Ok(())
    }
}

impl Site {
    /// Sessions need new connections as long as they last, so the port outlives the door.
    async fn listen(self: Arc<Self>, socket: TcpListener) {
        let mut deserted = pin!(self.door.closed().then(|()| self.sessions.emptied()));
        loop {
            let (stream, ticket) = tokio::select! {
                accepted = tcp::accept(&socket, self.door.foyer()) => accepted,
                () = &mut deserted => return self.deserted.cancel(),
            };
            let guest = Arc::new(Guest::new(ticket.address()));
            let visit = Visit { site: self.clone(), guest, upgrade: Mutex::default() };
            self.door.spawn(visit.begin(stream, ticket).map(drop));
        }
    }

    /// Hands a caller's stream to the door. `false` means that the door has closed, or has had no room for too long.
    pub(super) async fn admit(&self, ticket: Ticket, stream: impl ByteStream) -> bool {
        let Ok(_place) = self.queue.try_acquire() else { return false };
        let opening = self.door.link(stream, ticket.address());
        tokio::select! {
            biased;
            () = self.door.closed() => false,
            admitted = timeout(self.door.handshake_time(), self.door.admit(ticket, opening)) => admitted.is_ok(),
        }
    }
}

impl Visit {
    async fn begin(self, stream: TcpStream, ticket: Ticket) -> Option<()> {
        let site = &self.site;
        let Some(tls) = &site.tls else {
            tcp::tune(&stream).ok()?;
            return Box::pin(self.serve(stream, ticket)).await;
        };
        let securing = ticket.shake_hands(site.door.handshake_time(), tls.accept_stream(stream));
        let stream = Box::pin(site.deserted.run_until_cancelled(securing)).await??;
        Box::pin(self.serve(stream, ticket)).await
    }

    async fn serve(&self, stream: impl ByteStream, ticket: Ticket) -> Option<()> {
        // Watched from before the first request, which may be admitted before the wait has begun.
        let (mut ticket, is_admitted) = (Some(ticket), self.guest.is_admitted.subscribe());
        tokio::select! {
            () = self.answer_requests(stream) => {}
            _ = self.wait_in_foyer(&mut ticket, is_admitted) => return None,
        }
        let (upgrade, speaker) = self.upgrade.lock().take()?;
        let stream = websocket::accepted(upgrade.await.ok()?, self, speaker.as_ref()).await;
        let Some(speaker) = speaker else { return self.site.admit(ticket?, stream).await.then_some(()) };
        (speaker.take)(Box::new(stream), ticket?);
        Some(())
    }

    async fn answer_requests(&self, stream: impl ByteStream) {
        let service = service_fn(|request| routes::answer(request, self).map(Ok::<_, Infallible>));
        let connection = http1::Builder::new()
            .header_read_timeout(None)
            .max_buf_size(BUFFER_BYTES)
            .serve_connection(TokioIo::new(stream), service);
        // A connection that fails is for its caller to repeat or report.
        let mut connection = pin!(connection.with_upgrades());
        if self.site.deserted.run_until_cancelled(connection.as_mut()).await.is_none() {
            connection.as_mut().graceful_shutdown();
            let _ = connection.await;
        }
    }

    /// Keeps a place whenever the connection is not admitted. Ends when it loses that place, or has had it too long.
    async fn wait_in_foyer(
        &self,
        ticket: &mut Option<Ticket>,
        mut is_admitted: watch::Receiver<bool>,
    ) -> Option<Infallible> {
        let door = &self.site.door;
        let mut allowed = door.handshake_time();
        loop {
            ticket.as_ref()?.hold(timeout(allowed, is_admitted.changed())).await?.ok()?.ok()?;
            *ticket = None;
            is_admitted.wait_for(|is| !is).await.ok()?;
            (*ticket, allowed) = (Some(door.foyer().enter(self.guest.address())), KEEP_ALIVE);
        }
    }
}
