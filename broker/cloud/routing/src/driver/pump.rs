//! Moves one line's messages between the machine and the channels of a [`Line`].

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, Wake, Waker, ready};

use bytes::Bytes;
use tidings_transport::Line;
use tokio::sync::mpsc;
use tokio_util::sync::PollSender;

use super::inbox::Shared;
use crate::machine::{LineId, Machine, Received, SendError};

/// Tells the task which of its many lines to look at.
struct Bell {
    line: LineId,
    has_rung: AtomicBool,
    shared: Arc<Shared>,
}

impl Wake for Bell {
    fn wake(self: Arc<Self>) {
        if !self.has_rung.swap(true, Ordering::AcqRel) {
            self.shared.post(|inbox| inbox.woken.push_back(self.line));
        }
    }
}

/// The way to a line's user.
struct Delivery {
    sender: PollSender<Bytes>,
    /// Ready when the user has dropped the receiver.
    abandoned: Pin<Box<dyn Future<Output = ()> + Send>>,
}

pub(super) struct Pump {
    bell: Arc<Bell>,
    from_user: Option<mpsc::Receiver<Bytes>>,
    /// Taken from the user, and waiting for room on the line.
    held: Option<Bytes>,
    to_user: Option<Delivery>,
}

impl Pump {
    pub(super) fn new(line: LineId, inner: Line, shared: Arc<Shared>) -> Self {
        let watched = inner.sender.clone();
        let abandoned = Box::pin(async move { watched.closed().await });
        Self {
            bell: Arc::new(Bell { line, has_rung: AtomicBool::new(false), shared }),
            from_user: Some(inner.receiver),
            held: None,
            to_user: Some(Delivery { sender: PollSender::new(inner.sender), abandoned }),
        }
    }

    pub(super) fn is_holding(&self) -> bool {
        self.held.is_some()
    }

    /// Called when the task takes the line off the list of those woken.
    pub(super) fn rearm(&self) {
        self.bell.has_rung.swap(false, Ordering::AcqRel);
    }

    /// Moves all that can be moved, and says whether the line is still in use.
    pub(super) fn run(&mut self, machine: &mut Machine) -> bool {
        let (line, waker) = (self.bell.line, Waker::from(self.bell.clone()));
        let cx = &mut Context::from_waker(&waker);
        if self.poll_send(cx, machine).is_ready() {
            (self.from_user, self.held) = (None, None);
            machine.finish(line);
        }
        if self.poll_deliver(cx, machine).is_ready() {
            self.to_user = None;
            machine.stop(line);
        }
        self.from_user.is_some() || self.to_user.is_some()
    }

    /// Ready when this direction ends.
    fn poll_send(&mut self, cx: &mut Context<'_>, machine: &mut Machine) -> Poll<()> {
        let Some(from_user) = &mut self.from_user else { return Poll::Pending };
        if machine.is_closed(self.bell.line) {
            return Poll::Ready(());
        }
        loop {
            let next = if self.held.is_some() { self.held.take() } else { ready!(from_user.poll_recv(cx)) };
            match next.map(|message| machine.send(self.bell.line, message)) {
                Some(Ok(())) => {}
                Some(Err(SendError::Full(message))) => {
                    self.held = Some(message);
                    return Poll::Pending;
                }
                Some(Err(cause @ SendError::TooLarge)) => {
                    tracing::warn!(%cause, "a line is closed");
                    return Poll::Ready(());
                }
                Some(Err(SendError::Closed)) | None => return Poll::Ready(()),
            }
        }
    }

    /// Ready when this direction ends.
    fn poll_deliver(&mut self, cx: &mut Context<'_>, machine: &mut Machine) -> Poll<()> {
        let Some(Delivery { sender, abandoned }) = &mut self.to_user else { return Poll::Pending };
        while ready!(sender.poll_reserve(cx)).is_ok() {
            match machine.receive(self.bell.line) {
                Received::Message(message) => drop(sender.send_item(message)),
                Received::Nothing => return abandoned.as_mut().poll(cx),
                Received::Ended => break,
            }
        }
        Poll::Ready(())
    }
}
