//! A UDP socket that moves many datagrams in each system call.

use std::cell::RefCell;
use std::io::{self, IoSliceMut};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::slice::ChunksMut;

use quinn_udp::{RecvMeta, Transmit, UdpSocketState};
use tokio::io::Interest;
use tokio::net::UdpSocket;

use super::Batch;

/// What is asked of the system for each direction. Linux grants no more than `net.core.rmem_max` and `wmem_max`.
const SYSTEM_BUFFER: usize = 4 << 20;
/// Runs of datagrams that one call receives, and the room for each.
const RUNS: usize = 16;
const RUN_SIZE: usize = 64 << 10;

thread_local! {
    /// One for each thread, so that an idle socket holds no buffer.
    static INBOX: RefCell<Vec<u8>> = RefCell::new(vec![0; RUNS * RUN_SIZE]);
}

/// The two ends of a datagram.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Route {
    pub(crate) remote: SocketAddr,
    /// Our address that was called. A socket on a wildcard address has to answer from it.
    pub(crate) local: Option<IpAddr>,
}

impl From<SocketAddr> for Route {
    fn from(remote: SocketAddr) -> Self {
        Self { remote, local: None }
    }
}

/// Its datagrams are never fragmented: one that is too large for the path is lost.
#[derive(Debug)]
pub(crate) struct Socket {
    io: UdpSocket,
    state: UdpSocketState,
}

impl Socket {
    /// Takes over a bound socket. Call it within a runtime.
    pub(crate) fn new(socket: std::net::UdpSocket) -> io::Result<Self> {
        let state = UdpSocketState::new((&socket).into())?;
        // Smaller buffers only cost speed.
        let _ = state.set_recv_buffer_size((&socket).into(), SYSTEM_BUFFER);
        let _ = state.set_send_buffer_size((&socket).into(), SYSTEM_BUFFER);
        socket.set_nonblocking(true)?;
        Ok(Self { io: UdpSocket::from_std(socket)?, state })
    }

    pub(crate) fn address(&self) -> io::Result<SocketAddr> {
        self.io.local_addr()
    }

    /// Sends a batch, unless the error is `WouldBlock`. Take most other errors for loss: a firewall causes them, and so
    /// does a datagram that is too large.
    pub(crate) fn try_send(&self, route: Route, batch: &Batch) -> io::Result<()> {
        // Where the system cannot split a batch, it takes several calls. If one would block, the caller repeats those
        // before it too, and receivers drop the copies.
        let mut calls = batch.bytes().chunks(batch.stride() * self.state.max_gso_segments());
        calls.try_for_each(|contents| self.transmit(route, contents, batch.stride()))
    }

    /// As [`Socket::try_send`], but waits for room.
    pub(crate) async fn send(&self, route: Route, batch: &Batch) -> io::Result<()> {
        for contents in batch.bytes().chunks(batch.stride() * self.state.max_gso_segments()) {
            self.io.async_io(Interest::WRITABLE, || self.transmit(route, contents, batch.stride())).await?;
        }
        Ok(())
    }

    /// Sends one datagram, or loses it.
    pub(crate) fn send_one(&self, route: Route, datagram: &[u8]) {
        let _ = self.transmit(route, datagram, datagram.len());
    }

    fn transmit(&self, route: Route, contents: &[u8], stride: usize) -> io::Result<()> {
        let segment_size = (contents.len() > stride).then_some(stride);
        let transmit = Transmit { destination: route.remote, src_ip: route.local, ecn: None, contents, segment_size };
        self.state.try_send((&self.io).into(), &transmit)
    }

    /// Waits for datagrams, and shows `handle` each run of them that came by one route. It may change them in place.
    /// Nothing is lost if the wait is cancelled.
    pub(crate) async fn receive(&self, mut handle: impl FnMut(Route, ChunksMut<'_, u8>)) -> io::Result<()> {
        self.io.async_io(Interest::READABLE | Interest::ERROR, || self.try_receive(&mut handle)).await
    }

    /// As [`Socket::receive`], but fails with `WouldBlock` and does not wait.
    pub(crate) fn try_receive(&self, mut handle: impl FnMut(Route, ChunksMut<'_, u8>)) -> io::Result<()> {
        INBOX.with_borrow_mut(|inbox| self.receive_into(inbox, &mut handle))
    }

    fn receive_into(&self, inbox: &mut [u8], handle: &mut impl FnMut(Route, ChunksMut<'_, u8>)) -> io::Result<()> {
        let mut rooms = inbox.chunks_mut(RUN_SIZE);
        let mut runs: [_; RUNS] = std::array::from_fn(|_| IoSliceMut::new(rooms.next().unwrap_or_default()));
        let mut notes = [RecvMeta::default(); RUNS];
        let count = self.state.recv((&self.io).into(), &mut runs, &mut notes)?;
        // An answer to port 0, or from a group's address, would fail in a way that turns batching off for good.
        for (run, note) in runs.iter_mut().zip(notes).take(count).filter(|(_, note)| note.addr.port() != 0) {
            let is_own = |ip: &IpAddr| !ip.to_canonical().is_multicast() && ip.to_canonical() != Ipv4Addr::BROADCAST;
            let route = Route { remote: note.addr, local: note.dst_ip.filter(is_own) };
            handle(route, run[..note.len.min(RUN_SIZE)].chunks_mut(note.stride.max(1)));
        }
        Ok(())
    }
}
