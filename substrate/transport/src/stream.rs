//! What every protocol on a byte stream needs: reading in large gulps, a clock for heartbeats, and a clean end.

use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, ReadHalf, WriteHalf};
use tokio::time::{Instant, Interval, MissedTickBehavior};

use crate::{FrameSink, FrameSource, Link, Peer};

const SMALLEST_READ: usize = 4 << 10;
const LARGEST_READ: usize = 256 << 10;

const LONGEST_LINGER: Duration = Duration::from_secs(1);

/// Bytes received and not yet consumed. Whoever consumes them bounds how many it leaves. While the stream is idle,
/// it holds no memory.
#[derive(Debug, Default)]
pub struct ReadBuffer {
    bytes: Vec<u8>,
    consumed: usize,
    /// Follows the size of the reads, so that a busy stream gets few system calls and a quiet one little memory.
    next_read: usize,
}

impl ReadBuffer {
    /// The bytes not yet consumed.
    pub fn unread(&self) -> &[u8] {
        &self.bytes[self.consumed..]
    }

    /// Consumes all but the last `length` bytes.
    pub fn keep_last(&mut self, length: usize) {
        self.consumed = self.bytes.len() - length.min(self.unread().len());
    }

    /// Appends bytes that were received some other way.
    pub fn extend(&mut self, bytes: &[u8]) {
        self.compact();
        self.bytes.extend_from_slice(bytes);
    }

    /// Reads once. `false` means that the stream has ended.
    pub fn poll_fill(&mut self, cx: &mut Context<'_>, stream: &mut (impl AsyncRead + Unpin)) -> Poll<io::Result<bool>> {
        self.compact();
        self.bytes.reserve(self.next_read.max(SMALLEST_READ));
        let polled = tokio_util::io::poll_read_buf(Pin::new(stream), cx, &mut self.bytes);
        match polled {
            Poll::Ready(Ok(read)) => self.next_read = (read * 4).max(self.next_read / 2).min(LARGEST_READ),
            // A large message on its way keeps its buffer, or it would be copied again after every read.
            Poll::Pending if self.bytes.len() <= SMALLEST_READ => self.bytes = self.bytes.as_slice().into(),
            _ => {}
        }
        polled.map_ok(|read| read > 0)
    }

    /// Waits for [`ReadBuffer::poll_fill`]. Nothing is lost if the wait is cancelled.
    pub fn fill(&mut self, stream: &mut (impl AsyncRead + Unpin)) -> impl Future<Output = io::Result<bool>> {
        poll_fn(|cx| self.poll_fill(cx, stream))
    }

    fn compact(&mut self) {
        self.bytes.drain(..std::mem::take(&mut self.consumed));
        if self.bytes.capacity() > 4 * LARGEST_READ.max(self.bytes.len()) {
            self.bytes.shrink_to(LARGEST_READ);
        }
    }
}

/// A tick every `period`. After a pause of the whole process it ticks once, so that no peer is blamed for the pause.
pub fn ticks(period: Duration) -> Interval {
    let mut interval = tokio::time::interval_at(Instant::now() + period, period);
    interval.set_missed_tick_behavior(MissedTickBehavior::Delay);
    interval
}

/// Discards input until the peer closes, for a moment at most. Closing a socket with unread input resets it, and the
/// peer may then lose the error that it was just sent.
pub async fn linger(mut poll_fill: impl FnMut(&mut Context<'_>, &mut ReadBuffer) -> Poll<io::Result<bool>>) {
    let mut buffer = ReadBuffer::default();
    let discard = async {
        while let Ok(true) = poll_fn(|cx| poll_fill(cx, &mut buffer)).await {
            buffer.keep_last(0);
        }
    };
    let _ = tokio::time::timeout(LONGEST_LINGER, discard).await;
}

/// Bytes in both directions, reliably and in order.
pub trait ByteStream: AsyncRead + AsyncWrite + Send + Unpin + 'static {}

impl<S: AsyncRead + AsyncWrite + Send + Unpin + 'static> ByteStream for S {}

/// A link that adds nothing to its stream, whose order serves every channel.
pub fn link(stream: impl ByteStream, peer: Peer) -> Box<dyn Link> {
    Box::new(StreamLink { stream, peer })
}

struct StreamLink<S> {
    stream: S,
    peer: Peer,
}

impl<S: ByteStream> Link for StreamLink<S> {
    fn peer(&self) -> Peer {
        self.peer.clone()
    }

    fn split(self: Box<Self>) -> (Box<dyn FrameSource>, Box<dyn FrameSink>) {
        let (source, sink) = tokio::io::split(self.stream);
        (Box::new(source), Box::new(sink))
    }
}

impl<S: ByteStream> FrameSource for ReadHalf<S> {
    fn poll_receive(&mut self, cx: &mut Context<'_>, buffer: &mut ReadBuffer) -> Poll<io::Result<bool>> {
        Poll::Ready(match ready!(buffer.poll_fill(cx, self)) {
            // Frames say where they end, so a peer that leaves without TLS's own farewell cuts nothing short unseen.
            Err(cause) if cause.kind() == io::ErrorKind::UnexpectedEof => Ok(false),
            outcome => outcome,
        })
    }
}

impl<S: ByteStream> FrameSink for WriteHalf<S> {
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
