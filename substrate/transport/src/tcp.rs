//! Frames over one TCP connection, whose order serves every channel.

use std::io;
use std::net::SocketAddr;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::io::AsyncWrite;
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::net::{TcpListener, TcpSocket, TcpStream};

use crate::stream::ReadBuffer;
use crate::{
    Connector, Door, Endpoint, Foyer, FrameSink, FrameSource, Link, Opening, Peer, Port, Scheme, Ticket, Transport,
    proxy,
};

/// A failed accept usually means no free descriptors, which trying again at once would not cure.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(250);
/// For the evicted connection to give its descriptor back.
const PAUSE_AFTER_EVICTION: Duration = Duration::from_millis(1);
/// Room for a fleet that reconnects all at once.
const BACKLOG: u32 = 4096;
/// Bytes that may wait in a socket unsent. Nothing urgent can overtake those, and the default is megabytes.
#[cfg(target_os = "linux")]
const MOST_UNSENT: u32 = 256 << 10;

/// Listens on `address`, also straight after an earlier broker did.
pub fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4()? } else { TcpSocket::new_v6()? };
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

/// The next connection, with its place in the foyer. Nothing is lost if the wait is cancelled.
pub async fn accept(socket: &TcpListener, foyer: &Foyer) -> (TcpStream, Ticket) {
    loop {
        match socket.accept().await {
            Ok((stream, address)) => return (stream, foyer.enter(address)),
            Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
            Err(_) if foyer.evict() => tokio::time::sleep(PAUSE_AFTER_EVICTION).await,
            Err(error) => {
                tracing::warn!(address = ?socket.local_addr().ok(), %error, "cannot accept a connection");
                tokio::time::sleep(PAUSE_AFTER_FAILURE).await;
            }
        }
    }
}

pub(crate) struct Tcp;

impl Transport for Tcp {
    fn schemes(&self) -> Vec<Scheme> {
        let tls = Scheme::new("tls", 7450).with_tls().with_options(&["ca", "proxy"], &[]);
        vec![Scheme::new("tcp", 7450).with_options(&["proxy"], &[]), tls]
    }

    fn connect<'a>(&'a self, endpoint: &'a Endpoint, connector: &'a Connector) -> Opening<'a> {
        Box::pin(async move {
            let stream = proxy::connect(endpoint).await?;
            if !connector.has_identity() && !endpoint.is_tls() {
                return Ok(Box::new(TcpLink(stream)) as Box<dyn Link>);
            }
            let address = stream.peer_addr()?;
            connector.secure(stream, address, endpoint).await
        })
    }

    fn bind(&self, endpoint: &Endpoint, address: SocketAddr) -> io::Result<Box<dyn Port>> {
        let socket = listen(address)?;
        Ok(Box::new(TcpPort { address: socket.local_addr()?, socket, is_tls: endpoint.is_tls() }))
    }
}

struct TcpPort {
    socket: TcpListener,
    address: SocketAddr,
    is_tls: bool,
}

impl Port for TcpPort {
    fn address(&self) -> SocketAddr {
        self.address
    }

    fn open(self: Box<Self>, door: Door) -> io::Result<()> {
        let acceptor = (self.is_tls || door.demands_identity()).then(|| door.acceptor().cloned()).transpose()?;
        door.clone().spawn(async move {
            loop {
                let (stream, ticket) = tokio::select! {
                    accepted = accept(&self.socket, door.foyer()) => accepted,
                    () = door.closed() => return,
                };
                let opening: Opening<'_> = match acceptor.clone() {
                    Some(acceptor) => Box::pin(async move { acceptor.accept(stream).await }),
                    None => Box::pin(async { Ok(Box::new(TcpLink::new(stream)?) as Box<dyn Link>) }),
                };
                door.admit(ticket, opening).await;
            }
        });
        Ok(())
    }
}

pub(crate) fn tune(stream: &TcpStream) -> io::Result<()> {
    // A link works without it, so a system that refuses is no reason to fail.
    #[cfg(target_os = "linux")]
    let _ = socket2::SockRef::from(stream).set_tcp_notsent_lowat(MOST_UNSENT);
    // Senders batch for themselves, and never wait on a timer.
    stream.set_nodelay(true)
}

/// A [`Link`] over TCP.
#[derive(Debug)]
pub struct TcpLink(TcpStream);

impl TcpLink {
    /// Wraps a connection that a listener accepted.
    pub fn new(stream: TcpStream) -> io::Result<Self> {
        tune(&stream)?;
        Ok(Self(stream))
    }
}

impl Link for TcpLink {
    fn peer(&self) -> Peer {
        self.0.peer_addr().map(Peer::at).unwrap_or_default()
    }

    fn split(self: Box<Self>) -> (Box<dyn FrameSource>, Box<dyn FrameSink>) {
        let (source, sink) = self.0.into_split();
        (Box::new(source), Box::new(sink))
    }
}

impl FrameSource for OwnedReadHalf {
    fn poll_receive(&mut self, cx: &mut Context<'_>, buffer: &mut ReadBuffer) -> Poll<io::Result<bool>> {
        buffer.poll_fill(cx, self)
    }
}

impl FrameSink for OwnedWriteHalf {
    fn poll_send(&mut self, cx: &mut Context<'_>, frames: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(self).poll_write(cx, frames)
    }

    fn poll_flush(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        AsyncWrite::poll_flush(Pin::new(self), cx)
    }

    fn poll_close(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(self).poll_shutdown(cx)
    }
}
