//! The sending end of a stream.

use std::fmt;
use std::io;
use std::time::{Duration, Instant};

use super::Pass;
use super::driver::Running;
use super::outflow::Outflow;

/// The most bytes in one flush.
pub const MAX_FLUSH: usize = 1 << 20;

const LONGEST_PATIENCE: Duration = Duration::from_secs(3600);

/// How a [`Sender`] behaves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Options {
    pub(super) is_sealed: bool,
    pub(super) patience: Duration,
}

impl Default for Options {
    fn default() -> Self {
        Self { is_sealed: false, patience: Duration::from_millis(250) }
    }
}

impl Options {
    /// Whether datagrams are encrypted and flushes signed, with keys that the sender makes and its passes carry.
    pub fn sealed(self, is_sealed: bool) -> Self {
        Self { is_sealed, ..self }
    }

    /// For how long a slow or stalled receiver may hold back the others: 250 ms unless it is set, and an hour at most.
    pub fn with_patience(self, patience: Duration) -> Self {
        Self { patience: patience.min(LONGEST_PATIENCE), ..self }
    }
}

/// What a [`Sender`] has done, and for whom.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Statistics {
    /// Flushes that it has taken.
    pub flushes: u64,
    /// Bytes in all its datagrams.
    pub bytes: u64,
    /// Datagrams that it has sent as repairs.
    pub repairs: u64,
    /// Reports that have asked for repairs.
    pub requests: u64,
    /// All reports.
    pub reports: u64,
    /// Receivers that have reported lately.
    pub receivers: usize,
    /// Those of them that it does not wait for.
    pub lagging: usize,
}

/// Sends each flush once, to all who hold a [`Pass`]. Dropping it stops the stream at once.
pub struct Sender(Running<Outflow>);

impl Sender {
    pub(super) fn new(running: Running<Outflow>) -> Self {
        Self(running)
    }

    /// Waits for [room](Sender::room), takes a flush and gives its number. If the wait is cancelled, nothing is sent.
    ///
    /// It fails only if the flush is larger than [`MAX_FLUSH`].
    pub async fn send(&self, flush: &[u8]) -> io::Result<u64> {
        if flush.len() > MAX_FLUSH {
            let cause = format!("a flush holds {MAX_FLUSH} bytes at most, and not {}; split it", flush.len());
            return Err(io::Error::new(io::ErrorKind::InvalidInput, cause));
        }
        let number = self.0.cell.until(|machine| machine.has_room().then(|| machine.push(flush))).await;
        self.0.cell.work.notify_one();
        Ok(number)
    }

    /// Waits until a flush would be taken. What has come up meanwhile is cheapest as one flush.
    pub async fn room(&self) {
        self.0.cell.until(|machine| machine.has_room().then_some(())).await;
    }

    /// Waits until the receivers that keep up have every flush. One that has died is waited for until it is forgotten.
    pub async fn settled(&self) {
        self.0.cell.until(|machine| machine.is_settled().then_some(())).await;
    }

    /// Admits a receiver from the next flush on, which is kept for it for two seconds. Those who share a pass can
    /// speak for each other.
    pub fn pass(&self) -> Pass {
        self.0.cell.machine.lock().pass(Instant::now())
    }

    /// The number that the next flush gets.
    pub fn next_flush(&self) -> u64 {
        self.0.cell.machine.lock().next().flush
    }

    /// As of now.
    pub fn statistics(&self) -> Statistics {
        self.0.cell.machine.lock().statistics()
    }
}

impl fmt::Debug for Sender {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Sender").field(&self.statistics()).finish()
    }
}
