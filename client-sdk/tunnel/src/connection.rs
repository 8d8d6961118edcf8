//! One connection of a session, and the copying between it and its socket.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::BufMut;
use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncWriteExt, Interest};
use tokio::net::TcpStream;
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::sync::Notify;

use crate::carrier::Carrier;
use crate::machine::{Input, Streams};

const LONGEST_READ: usize = 256 << 10;
const PROBE_AFTER: Duration = Duration::from_secs(60);

/// Dropping it resets the connection at the far end, unless it was carried to its end.
pub(crate) struct Connection {
    pub(crate) carrier: Arc<Carrier>,
    id: u64,
    bell: Arc<Notify>,
    reset: Option<String>,
}

/// From now on the socket is reset when it is closed, even by the death of this process. Its peer must never take a
/// part for the whole.
pub(crate) fn arm(socket: &TcpStream) -> io::Result<()> {
    SockRef::from(socket).set_linger(Some(Duration::ZERO))?;
    // A program's own probes end at the tunnel, so nothing else would notice that an idle peer has vanished.
    SockRef::from(socket).set_tcp_keepalive(&TcpKeepalive::new().with_time(PROBE_AFTER))?;
    socket.set_nodelay(true)
}

impl Connection {
    pub(crate) fn new(carrier: Arc<Carrier>, id: u64) -> Self {
        Self { bell: carrier.hang_bell(id), carrier, id, reset: Some("the connection was given up".to_owned()) }
    }

    pub(crate) fn accept(&self) {
        self.carrier.change(|session| session.streams.accept(self.id));
    }

    pub(crate) fn refuse(mut self, reason: &str) {
        self.reset = Some(reason.to_owned());
    }

    /// Waits until the target has taken it.
    pub(crate) async fn connected(&self) -> Result<(), String> {
        tokio::select! {
            biased;
            () = self.until(|streams| streams.is_connected(self.id).then_some(())) => Ok(()),
            reason = self.broken() => Err(reason),
        }
    }

    pub(crate) async fn broken(&self) -> String {
        self.until(|streams| streams.broken(self.id).map(str::to_owned)).await
    }

    /// Copies both ways between it and an [armed](arm) socket, until both ways have ended or either side breaks.
    pub(crate) async fn carry(mut self, mut socket: TcpStream) -> Result<(), String> {
        let (reader, writer) = socket.split();
        let copied = tokio::select! {
            // What came before a reset is passed on first, as far as that takes no waiting.
            biased;
            copied = async { tokio::try_join!(self.send(&reader), self.deliver(writer)) } => copied.map(drop),
            // Nothing else notices a reset while the connection is stalled or half closed.
            _ = reader.ready(Interest::ERROR) => Err(io::ErrorKind::ConnectionReset.into()),
            reason = self.broken() => return Err(reason),
        };
        let closed = copied.and_then(|()| SockRef::from(&socket).set_linger(None));
        self.reset = closed.err().map(|error| format!("the socket broke: {error}"));
        self.reset.clone().map_or(Ok(()), Err)
    }

    async fn send(&self, socket: &ReadHalf<'_>) -> io::Result<()> {
        loop {
            let room = self.until(|streams| Some(streams.room(self.id)).filter(|&room| room > 0)).await;
            // An idle connection holds no buffer.
            socket.readable().await?;
            let mut bytes = Vec::with_capacity(room.min(LONGEST_READ));
            match socket.try_read_buf(&mut (&mut bytes).limit(room)) {
                Ok(0) => break,
                Ok(_) => self.carrier.change(|session| session.streams.write(self.id, &bytes)),
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                Err(error) => return Err(error),
            }
        }
        self.carrier.change(|session| session.streams.finish(self.id));
        Ok(())
    }

    async fn deliver(&self, mut socket: WriteHalf<'_>) -> io::Result<()> {
        while let Input::Bytes(bytes) = self.until(|streams| streams.read(self.id)).await {
            for piece in bytes.chunks(LONGEST_READ) {
                socket.write_all(piece).await?;
                self.carrier.change(|session| session.streams.passed_on(self.id, piece.len()));
            }
        }
        socket.shutdown().await
    }

    async fn until<T>(&self, mut attempt: impl FnMut(&mut Streams) -> Option<T>) -> T {
        loop {
            let rung = self.bell.notified();
            if let Some(outcome) = self.carrier.ring_after(|session| attempt(&mut session.streams)) {
                return outcome;
            }
            rung.await;
        }
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.carrier.take_down_bell(self.id);
        self.carrier.change(|session| session.streams.release(self.id, self.reset.as_deref()));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn an_armed_socket_probes_an_idle_peer() {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let socket = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
        arm(&socket).unwrap();
        assert!(SockRef::from(&socket).keepalive().unwrap());
    }
}
