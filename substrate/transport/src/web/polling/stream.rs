//! A [`Ledger`] as a byte stream on one hand, and as something for requests to wait on on the other.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::sync::Notify;

use super::ledger::Ledger;

/// For the peer to take the rest of a stream that has been dropped.
const LAST_WRITES: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(super) struct Shared {
    state: Mutex<State>,
    changed: Notify,
}

#[derive(Default)]
struct State {
    ledger: Ledger,
    failure: Option<(io::ErrorKind, String)>,
    reader: Option<Waker>,
    writer: Option<Waker>,
}

impl Shared {
    pub(super) fn look<T>(&self, look: impl FnOnce(&Ledger) -> T) -> T {
        look(&self.state.lock().ledger)
    }

    /// Enters what the peer has said.
    pub(super) fn enter<T>(&self, entry: impl FnOnce(&mut Ledger) -> T) -> T {
        self.change(|state| entry(&mut state.ledger))
    }

    /// Ends the session. What has arrived can still be read.
    pub(super) fn fail(&self, cause: &io::Error) {
        self.change(|state| _ = state.failure.get_or_insert_with(|| (cause.kind(), cause.to_string())));
    }

    pub(super) fn has_failed(&self) -> bool {
        self.state.lock().failure.is_some()
    }

    /// Waits until the ledger is so, or the session has ended.
    pub(super) async fn until(&self, holds: impl Fn(&Ledger) -> bool) {
        loop {
            let changed = self.changed.notified();
            if self.has_failed() || self.look(&holds) {
                return;
            }
            changed.await;
        }
    }

    /// Waits, for a while, until the peer has all of a stream that has been dropped.
    pub(super) async fn last_writes(&self) {
        let _ = tokio::time::timeout(LAST_WRITES, self.until(Ledger::is_delivered)).await;
    }

    fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.state.lock();
        let (outcome, wakers) = (change(&mut state), [state.reader.take(), state.writer.take()]);
        drop(state);
        wakers.into_iter().flatten().for_each(Waker::wake);
        self.changed.notify_waiters();
        outcome
    }
}

impl State {
    fn check(&self) -> io::Result<()> {
        self.failure.as_ref().map_or(Ok(()), |(kind, cause)| Err(io::Error::new(*kind, cause.clone())))
    }
}

pub(in crate::web) struct Stream(pub(super) Arc<Shared>);

impl AsyncRead for Stream {
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let mut state = self.0.state.lock();
        if state.ledger.unread().is_empty() && !state.ledger.has_received_end() {
            state.check()?;
            state.reader = Some(cx.waker().clone());
            return Poll::Pending;
        }
        let (had_room, taken) = (state.ledger.has_room(), buffer.remaining().min(state.ledger.unread().len()));
        buffer.put_slice(&state.ledger.unread()[..taken]);
        state.ledger.consume(taken);
        if !had_room {
            self.0.changed.notify_waiters();
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Stream {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let mut state = self.0.state.lock();
        state.check()?;
        if state.ledger.is_ended() {
            return Poll::Ready(Err(io::ErrorKind::BrokenPipe.into()));
        }
        let had_news = state.ledger.has_news();
        let taken = parts.iter().map(|part| state.ledger.write(part)).sum();
        if taken == 0 && parts.iter().any(|part| !part.is_empty()) {
            state.writer = Some(cx.waker().clone());
            return Poll::Pending;
        }
        drop(state);
        if !had_news {
            self.0.changed.notify_waiters();
        }
        Poll::Ready(Ok(taken))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    /// Nothing is held back: the next request takes all that there is.
    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let mut state = self.0.state.lock();
        // A peer that has closed and left may have done so before its confirmation came.
        if state.ledger.is_delivered() || (state.failure.is_some() && state.ledger.has_received_end()) {
            return Poll::Ready(Ok(()));
        }
        state.check()?;
        state.ledger.end();
        state.writer = Some(cx.waker().clone());
        self.0.changed.notify_waiters();
        Poll::Pending
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        self.0.enter(Ledger::drop_stream);
    }
}
