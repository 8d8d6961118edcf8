//! The receiving end of a stream.

use std::fmt;
use std::net::SocketAddr;
use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;

use super::driver::Running;
use super::inflow::Inflow;
use crate::datagram::{Batch, Socket};

/// What a [`Receiver`] yields. Each number from that of its pass on comes once and in order, as a flush or in a loss.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Event {
    /// A flush, with its number.
    Flush(u64, Bytes),
    /// These flushes will not come. The stream goes on behind them.
    Lost(Range<u64>),
    /// Nothing has come from the sender for two seconds. The stream goes on if that changes.
    Silent,
}

/// Yields the flushes of one sender. Dropping it tells the sender.
pub struct Receiver {
    running: Running<Inflow>,
    socket: Arc<Socket>,
    sender: SocketAddr,
}

impl Receiver {
    /// It reports through `socket`.
    pub(super) fn new(running: Running<Inflow>, socket: Arc<Socket>, sender: SocketAddr) -> Self {
        Self { running, socket, sender }
    }

    /// Waits for the next event. Nothing is lost if the wait is cancelled.
    ///
    /// While 4 MiB are not taken the sender waits, for as long as it has [patience](super::Options::with_patience).
    pub async fn recv(&mut self) -> Event {
        self.running.cell.until(|machine| self.take(machine)).await
    }

    /// The next event, if there is one.
    pub fn try_recv(&mut self) -> Option<Event> {
        self.take(&mut self.running.cell.machine.lock())
    }

    /// Waits until it is known whether the sender's datagrams arrive: about a round trip if so, and else two seconds.
    pub async fn heard(&self) -> bool {
        self.running.cell.until(|machine| machine.is_hearing()).await
    }

    fn take(&self, machine: &mut Inflow) -> Option<Event> {
        let had_news = machine.has_news();
        let event = machine.poll_event()?;
        if !had_news || machine.is_report_urgent() {
            self.running.cell.work.notify_one();
        }
        Some(event)
    }
}

impl Drop for Receiver {
    fn drop(&mut self) {
        let mut batch = Batch::default();
        self.running.cell.machine.lock().leave(Instant::now(), &mut batch);
        self.socket.send_one(self.sender.into(), batch.bytes());
    }
}

impl fmt::Debug for Receiver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Receiver").field("sender", &self.sender).finish_non_exhaustive()
    }
}
