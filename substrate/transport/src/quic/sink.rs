//! The sending direction: a short queue for each channel, and the writer that empties them into the streams.

use std::future::poll_fn;
use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use bytes::Bytes;
use parking_lot::Mutex;
use quinn::{Connection, ConnectionError, SendStream, StoppedError, WriteError};
use tokio_util::sync::DropGuard;

use super::order::{MAIN, Splitter, URGENT};
use super::settings::STREAM_WINDOW;
use crate::FrameSink;

/// quinn holds so many congestion windows of main frames: one on its way, and the rest for the time of a repair. More
/// would only delay the urgent frames that may not overtake.
const WINDOWS_HELD: u64 = 3;
const LEAST_HELD: u64 = 256 << 10;
const MOST_HELD: u64 = STREAM_WINDOW as u64;
/// quinn has one limit for all streams. It is raised to this for urgent frames, so that main ones cannot use it up.
const MOST_HELD_WITH_URGENT: u64 = MOST_HELD + (1 << 20);

pub(super) struct QuicSink {
    outbox: Arc<Mutex<Outbox>>,
    _in_use: Arc<DropGuard>,
}

pub(super) struct Writer {
    outbox: Arc<Mutex<Outbox>>,
    connection: Connection,
    streams: [SendStream; 2],
    unwritten: [Bytes; 2],
    limit: u64,
}

#[derive(Default)]
struct Outbox {
    splitter: Splitter,
    is_closing: bool,
    end: Option<End>,
    sink: Option<Waker>,
    writer: Option<Waker>,
}

#[derive(Clone)]
enum End {
    /// The peer has everything, or wants no more.
    Closed,
    Lost(ConnectionError),
    /// The link's task was ended.
    Stopped,
}

pub(super) fn new(connection: Connection, streams: [SendStream; 2], in_use: Arc<DropGuard>) -> (QuicSink, Writer) {
    // The first write tells of a stream that is closed already.
    let _ = streams[URGENT].set_priority(1);
    let outbox = Arc::<Mutex<Outbox>>::default();
    let writer = Writer { outbox: outbox.clone(), connection, streams, unwritten: Default::default(), limit: 0 };
    (QuicSink { outbox, _in_use: in_use }, writer)
}

impl FrameSink for QuicSink {
    fn poll_send(&mut self, cx: &mut Context<'_>, frames: &[u8]) -> Poll<io::Result<usize>> {
        let mut outbox = self.outbox.lock();
        outbox.failure()?;
        if outbox.is_closing || outbox.end.is_some() {
            return Poll::Ready(Err(io::Error::new(io::ErrorKind::BrokenPipe, "the link is closed")));
        }
        let taken = outbox.splitter.take(frames)?;
        if taken == 0 && !frames.is_empty() {
            outbox.sink = Some(cx.waker().clone());
            return Poll::Pending;
        }
        wake(&mut outbox.writer);
        Poll::Ready(Ok(taken))
    }

    fn poll_flush(&mut self, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(self.outbox.lock().failure())
    }

    fn poll_close(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let mut outbox = self.outbox.lock();
        if outbox.end.is_some() {
            return Poll::Ready(outbox.failure());
        }
        outbox.close();
        outbox.sink = Some(cx.waker().clone());
        Poll::Pending
    }

    fn can_overtake(&self) -> bool {
        true
    }

    fn allow_overtaking(&mut self, bytes: u64) {
        self.outbox.lock().splitter.allow_overtaking(bytes);
    }
}

impl Drop for QuicSink {
    fn drop(&mut self) {
        self.outbox.lock().close();
    }
}

impl Outbox {
    fn close(&mut self) {
        self.is_closing = true;
        wake(&mut self.writer);
    }

    fn end(&mut self, end: End) {
        self.end.get_or_insert(end);
        wake(&mut self.sink);
    }

    fn failure(&self) -> io::Result<()> {
        match &self.end {
            None | Some(End::Closed | End::Lost(ConnectionError::ApplicationClosed(_))) => Ok(()),
            Some(End::Lost(cause)) => Err(super::lost(cause.clone())),
            Some(End::Stopped) => Err(super::stopped()),
        }
    }
}

impl Writer {
    /// Ends when the peer has all that the sink will ever take, or cannot get it.
    pub(super) async fn run(mut self) {
        let connection = self.connection.clone();
        let end = tokio::select! {
            biased;
            end = self.write_all() => end,
            cause = connection.closed() => End::Lost(cause),
        };
        self.outbox.lock().end(end);
    }

    async fn write_all(&mut self) -> End {
        match poll_fn(|cx| self.poll_write(cx)).await {
            Ok(()) => {}
            Err(WriteError::ConnectionLost(cause)) => return End::Lost(cause),
            Err(_) => return End::Closed,
        }
        for stream in &mut self.streams {
            // It fails only if it is repeated.
            let _ = stream.finish();
        }
        for stream in &self.streams {
            if let Err(StoppedError::ConnectionLost(cause)) = stream.stopped().await {
                return End::Lost(cause);
            }
        }
        End::Closed
    }

    /// The streams take turns, since what one has may wait for what the other has.
    fn poll_write(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), WriteError>> {
        loop {
            let is_closing = self.refill(cx);
            if is_closing && self.unwritten.iter().all(Bytes::is_empty) {
                return Poll::Ready(Ok(()));
            }
            if !(self.write(URGENT, cx)? | self.write(MAIN, cx)?) {
                return Poll::Pending;
            }
        }
    }

    /// Says whether the sink is closing.
    fn refill(&mut self, cx: &Context<'_>) -> bool {
        let mut outbox = self.outbox.lock();
        for (stream, unwritten) in self.unwritten.iter_mut().enumerate().filter(|(_, it)| it.is_empty()) {
            *unwritten = outbox.splitter.drain(stream).into();
            if !unwritten.is_empty() {
                wake(&mut outbox.sink);
            }
        }
        outbox.writer = Some(cx.waker().clone());
        outbox.is_closing
    }

    /// Says whether the stream took anything.
    fn write(&mut self, stream: usize, cx: &mut Context<'_>) -> Result<bool, WriteError> {
        if self.unwritten[stream].is_empty() {
            return Ok(false);
        }
        let limit = match stream {
            MAIN => self.connection.stats().path.cwnd.saturating_mul(WINDOWS_HELD).clamp(LEAST_HELD, MOST_HELD),
            _ => MOST_HELD_WITH_URGENT,
        };
        if std::mem::replace(&mut self.limit, limit) != limit {
            self.connection.set_send_window(limit);
        }
        let writing = self.streams[stream].write_chunks(std::slice::from_mut(&mut self.unwritten[stream]));
        Ok(pin!(writing).poll(cx)?.is_ready())
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        self.outbox.lock().end(End::Stopped);
    }
}

fn wake(waker: &mut Option<Waker>) {
    if let Some(waker) = waker.take() {
        waker.wake();
    }
}
