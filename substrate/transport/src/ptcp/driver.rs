//! Runs a [`Bundle`] over sockets, and offers it as a byte stream.

use std::future::poll_fn;
use std::io::{self, ErrorKind, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use bytes::Buf;
use parking_lot::Mutex;
use socket2::SockRef;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::sync::mpsc;
use tokio::time::Interval;
use tokio_util::io::{poll_read_buf, poll_write_buf};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::bundle::{Bundle, TICK, Transmit};
use crate::stream::ticks;

const LARGEST_READ: usize = 128 << 10;
/// A socket with so many bytes unsent has no room, and the next chunk goes to another.
#[cfg(target_os = "linux")]
const MOST_UNSENT: u32 = 32 << 10;

/// What comes of calling, or of listening, for a link's streams.
pub(super) enum Supply {
    /// The token is cancelled when the stream is closed. Cancelling it has the stream closed.
    Stream(u8, TcpStream, CancellationToken),
    Refusal(io::Error),
}

/// The bytes of a link.
pub(super) struct ParallelStream(Arc<Mutex<Shared>>);

pub(super) struct Driver {
    shared: Arc<Mutex<Shared>>,
    sockets: Vec<Option<Socket>>,
    supplies: mpsc::Receiver<Supply>,
    clock: Interval,
}

struct Shared {
    bundle: Bundle,
    reader: Option<Waker>,
    writer: Option<Waker>,
    driver: Option<Waker>,
    dropped: CancellationToken,
}

struct Socket {
    stream: TcpStream,
    unwritten: Option<Transmit>,
    lease: DropGuard,
}

/// The stream, the driver that has to be run for it, and where that gets its sockets from.
pub(super) fn new(slots: u8) -> (ParallelStream, Driver, mpsc::Sender<Supply>) {
    let (bundle, (supplier, supplies)) = (Bundle::new(slots.into()), mpsc::channel(1));
    let dropped = CancellationToken::new();
    let shared = Arc::new(Mutex::new(Shared { bundle, reader: None, writer: None, driver: None, dropped }));
    let sockets = (0..slots).map(|_| None).collect();
    (ParallelStream(shared.clone()), Driver { shared, sockets, supplies, clock: ticks(TICK) }, supplier)
}

impl Driver {
    /// Is cancelled when the link's user drops it.
    pub(super) fn dropped(&self) -> CancellationToken {
        self.shared.lock().dropped.clone()
    }

    /// Ends with the link.
    pub(super) async fn run(mut self) {
        poll_fn(|cx| self.poll(cx)).await;
    }

    /// Sockets and timers are pending once the task's budget is spent, so this yields however busy the link is.
    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let mut input = Vec::new();
        loop {
            self.shared.lock().driver = Some(cx.waker().clone());
            self.take_supplies(cx);
            let mut is_busy = false;
            // From the first slot on, so that light traffic keeps to one stream and arrives in order.
            for slot in 0..self.sockets.len() {
                is_busy |= self.exchange(slot, &mut input, cx).unwrap_or_else(|_| {
                    self.shared.lock().bundle.handle_break(slot);
                    self.sockets[slot] = None;
                    true
                });
            }
            if self.clock.poll_tick(cx).is_ready() {
                self.tick();
                is_busy = true;
            }
            let mut shared = self.shared.lock();
            shared.wake_users();
            if shared.bundle.has_ended() {
                return Poll::Ready(());
            }
            if !is_busy {
                return Poll::Pending;
            }
        }
    }

    fn take_supplies(&mut self, cx: &mut Context<'_>) {
        while let Poll::Ready(Some(supply)) = self.supplies.poll_recv(cx) {
            match supply {
                Supply::Refusal(cause) => self.shared.lock().bundle.handle_refusal(&cause),
                Supply::Stream(slot, stream, lease) => {
                    // A link works without it, so a system that refuses is no reason to fail.
                    #[cfg(target_os = "linux")]
                    let _ = SockRef::from(&stream).set_tcp_notsent_lowat(MOST_UNSENT);
                    self.reset(slot.into());
                    self.sockets[usize::from(slot)] =
                        Some(Socket { stream, unwritten: None, lease: lease.drop_guard() });
                    self.shared.lock().bundle.handle_open(slot.into());
                }
            }
        }
    }

    /// Reads once and writes once, and says whether any bytes moved.
    fn exchange(&mut self, slot: usize, input: &mut Vec<u8>, cx: &mut Context<'_>) -> io::Result<bool> {
        let Some(Socket { stream, unwritten, .. }) = &mut self.sockets[slot] else { return Ok(false) };
        let mut has_moved = false;
        if stream.poll_read_ready(cx)?.is_ready() {
            input.clear();
            input.reserve(LARGEST_READ);
            match poll_read_buf(Pin::new(stream), cx, input)? {
                Poll::Ready(0) => return Err(ErrorKind::UnexpectedEof.into()),
                Poll::Ready(_) => {
                    self.shared.lock().bundle.handle_bytes(slot, input);
                    has_moved = true;
                }
                Poll::Pending => {}
            }
        }
        if stream.poll_write_ready(cx)?.is_ready()
            && let Some(mut transmit) = unwritten.take().or_else(|| self.shared.lock().bundle.poll_transmit(slot))
        {
            has_moved |= poll_write_buf(Pin::new(stream), cx, &mut transmit)?.is_ready();
            *unwritten = transmit.has_remaining().then_some(transmit);
        }
        Ok(has_moved)
    }

    fn tick(&mut self) {
        self.shared.lock().bundle.handle_tick();
        for slot in 0..self.sockets.len() {
            if self.sockets[slot].as_ref().is_some_and(|socket| socket.lease.token().is_cancelled()) {
                self.shared.lock().bundle.handle_break(slot);
            }
            if !self.shared.lock().bundle.is_open(slot) {
                self.reset(slot);
            }
        }
    }

    /// Closes a socket so that the system does not go on sending what another stream will carry.
    fn reset(&mut self, slot: usize) {
        if let Some(socket) = self.sockets[slot].take() {
            let _ = SockRef::from(&socket.stream).set_linger(Some(Duration::ZERO));
        }
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        let mut shared = self.shared.lock();
        shared.bundle.fail(ErrorKind::ConnectionAborted, "the link has been shut down");
        shared.wake_users();
    }
}

impl Shared {
    fn wake_users(&mut self) {
        if self.bundle.is_readable() {
            wake(&mut self.reader);
        }
        if self.bundle.is_writable() {
            wake(&mut self.writer);
        }
    }
}

impl AsyncRead for ParallelStream {
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let Shared { bundle, reader, driver, .. } = &mut *self.0.lock();
        ready!(remember(reader, cx, bundle.read(buffer)))?;
        if bundle.owes_credit() {
            wake(driver);
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for ParallelStream {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let (Shared { bundle, writer, driver, .. }, mut taken) = (&mut *self.0.lock(), 0);
        // A part is taken incompletely only if no room is left for the next.
        for part in parts {
            match bundle.write(part)? {
                Poll::Ready(length) => taken += length,
                Poll::Pending if taken == 0 => return remember(writer, cx, Poll::Pending),
                Poll::Pending => break,
            }
        }
        wake(driver);
        Poll::Ready(Ok(taken))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(self.0.lock().bundle.failure())
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let Shared { bundle, writer, driver, .. } = &mut *self.0.lock();
        wake(driver);
        remember(writer, cx, bundle.finish())
    }
}

impl Drop for ParallelStream {
    fn drop(&mut self) {
        let mut shared = self.0.lock();
        shared.bundle.abandon();
        shared.dropped.cancel();
        wake(&mut shared.driver);
    }
}

fn remember<T>(waker: &mut Option<Waker>, cx: &Context<'_>, outcome: Poll<T>) -> Poll<T> {
    if outcome.is_pending() {
        *waker = Some(cx.waker().clone());
    }
    outcome
}

fn wake(waker: &mut Option<Waker>) {
    if let Some(waker) = waker.take() {
        waker.wake();
    }
}
