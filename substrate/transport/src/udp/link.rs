//! The handles on a link.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::driver::Driver;
use crate::datagram::Connection;
use crate::stream::ReadBuffer;
use crate::{Datagrams, FrameSink, FrameSource, Link, Peer};

/// The most that one read hands over.
const LARGEST_READ: usize = 256 << 10;

/// The link's stream, which the TLS handshake runs over too. To drop the last clone closes the link.
#[derive(Clone)]
pub(super) struct Stream(Arc<Owner>);

struct Owner(Arc<Driver>);

impl Drop for Owner {
    fn drop(&mut self) {
        self.0.change(|state, now| state.abandon(now));
    }
}

impl Stream {
    pub(super) fn new(driver: Arc<Driver>) -> Self {
        Self(Arc::new(Owner(driver)))
    }

    pub(super) fn driver(&self) -> &Arc<Driver> {
        &self.0.0
    }

    pub(super) fn into_link(self, peer: Peer) -> Box<dyn Link> {
        self.driver().lock().is_open = true;
        Box::new(UdpLink { stream: self, peer })
    }

    /// Shows `take` up to `most` bytes. `false` means that the stream has ended.
    fn poll_take(&self, cx: &mut Context<'_>, most: usize, take: impl FnOnce(&[u8])) -> Poll<io::Result<bool>> {
        let budget = ready!(tokio::task::coop::poll_proceed(cx));
        let mut state = self.driver().lock();
        let count = match state.connection.readable()? {
            None => return Poll::Ready(Ok(false)),
            Some([]) => {
                state.waiting.reader = Some(cx.waker().clone());
                return Poll::Pending;
            }
            Some(bytes) => {
                take(&bytes[..bytes.len().min(most)]);
                bytes.len().min(most)
            }
        };
        budget.made_progress();
        state.connection.consume(std::time::Instant::now(), count);
        self.driver().settle(&mut state);
        Poll::Ready(Ok(true))
    }
}

impl FrameSource for Stream {
    fn poll_receive(&mut self, cx: &mut Context<'_>, buffer: &mut ReadBuffer) -> Poll<io::Result<bool>> {
        let polled = self.poll_take(cx, LARGEST_READ, |bytes| buffer.extend(bytes));
        if polled.is_pending() && buffer.unread().is_empty() {
            *buffer = ReadBuffer::default();
        }
        polled
    }
}

impl FrameSink for Stream {
    fn poll_send(&mut self, cx: &mut Context<'_>, frames: &[u8]) -> Poll<io::Result<usize>> {
        let budget = ready!(tokio::task::coop::poll_proceed(cx));
        let mut state = self.driver().lock();
        let taken = state.connection.write(frames)?;
        if taken == 0 && !frames.is_empty() {
            state.waiting.writer = Some(cx.waker().clone());
            return Poll::Pending;
        }
        budget.made_progress();
        self.driver().settle(&mut state);
        Poll::Ready(Ok(taken))
    }

    fn poll_flush(&mut self, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_close(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.driver().change(|state, _| {
            if state.connection.finish()? {
                return Poll::Ready(Ok(()));
            }
            state.waiting.writer = Some(cx.waker().clone());
            Poll::Pending
        })
    }
}

impl AsyncRead for Stream {
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        self.poll_take(cx, buffer.remaining(), |bytes| buffer.put_slice(bytes)).map_ok(drop)
    }
}

impl AsyncWrite for Stream {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        FrameSink::poll_send(self.get_mut(), cx, bytes)
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        FrameSink::poll_flush(self.get_mut(), cx)
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        FrameSink::poll_close(self.get_mut(), cx)
    }
}

struct UdpLink {
    stream: Stream,
    peer: Peer,
}

impl Link for UdpLink {
    fn peer(&self) -> Peer {
        self.peer.clone()
    }

    fn datagrams(&self) -> Option<Box<dyn Datagrams>> {
        Some(Box::new(Lossy(self.stream.driver().clone())))
    }

    fn split(self: Box<Self>) -> (Box<dyn FrameSource>, Box<dyn FrameSink>) {
        (Box::new(self.stream.clone()), Box::new(self.stream))
    }
}

/// It does not keep the link open.
struct Lossy(Arc<Driver>);

impl Datagrams for Lossy {
    fn max_size(&self) -> usize {
        Connection::LARGEST_LOSSY
    }

    fn poll_send(&mut self, cx: &mut Context<'_>, datagram: &[u8]) -> Poll<io::Result<()>> {
        if datagram.len() > self.max_size() {
            let cause = format!("a datagram has {} bytes; split it into parts of {}", datagram.len(), self.max_size());
            return Poll::Ready(Err(io::Error::new(io::ErrorKind::InvalidInput, cause)));
        }
        let mut state = self.0.lock();
        if !state.connection.has_room_for_lossy()? {
            let writers = &mut state.waiting.lossy_writers;
            if !writers.iter().any(|waker| waker.will_wake(cx.waker())) {
                writers.push(cx.waker().clone());
            }
            return Poll::Pending;
        }
        state.connection.send_lossy(datagram);
        self.0.hurry();
        Poll::Ready(Ok(()))
    }

    fn poll_receive(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<Vec<u8>>> {
        let mut state = self.0.lock();
        let Some(datagram) = state.connection.receive_lossy()? else {
            state.waiting.lossy_reader = Some(cx.waker().clone());
            return Poll::Pending;
        };
        Poll::Ready(Ok(datagram))
    }
}
