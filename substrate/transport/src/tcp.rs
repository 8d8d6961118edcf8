//! Frames over one TCP connection, whose order serves every channel.

use std::io;
use std::net::SocketAddr;
use std::pin::Pin;
use std::task::{Context, Poll};

use tokio::io::AsyncWrite;
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::net::{TcpListener, TcpSocket, TcpStream};

use crate::stream::ReadBuffer;
use crate::{FrameSink, FrameSource, Link, Peer};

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
