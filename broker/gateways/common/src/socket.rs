//! What the drivers of protocols on a byte stream have in common.

use std::future::poll_fn;
use std::io;
use std::task::{Poll, ready};
use std::time::Duration;

use tidings_core::Delivery;
use tidings_transport::stream::{linger, ticks};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::time::{Interval, timeout};

/// How much is encoded before it is written: enough to spread a system call thin, little enough to stay in cache.
pub const WRITE_BYTES: usize = 192 << 10;

/// After a read this large, the writing half and the thread's other tasks should get a turn.
pub const LARGE_READ: usize = 32 << 10;

const LONGEST_FAREWELL: Duration = Duration::from_secs(1);

/// A clock for heart-beats.
#[derive(Debug)]
pub struct Pulse(Option<Interval>);

impl Pulse {
    /// Without a period, it never ticks.
    pub fn new(period: Option<Duration>) -> Self {
        Self(period.filter(|period| !period.is_zero()).map(ticks))
    }

    /// Zero if it has none.
    pub fn period(&self) -> Duration {
        self.0.as_ref().map_or(Duration::ZERO, Interval::period)
    }

    /// Puts the next tick a whole period away.
    pub fn reset(&mut self) {
        self.0.iter_mut().for_each(Interval::reset);
    }

    /// Waits for so many ticks, of which the first may come at once.
    pub fn ticks(&mut self, mut count: u32) -> impl Future<Output = ()> {
        poll_fn(move |cx| {
            let Some(clock) = &mut self.0 else { return Poll::Pending };
            while count > 0 {
                ready!(clock.poll_tick(cx));
                count -= 1;
            }
            Poll::Ready(())
        })
    }
}

/// A connection's way out. After a write has failed it discards, so that what was received can still be stored.
#[derive(Debug)]
pub struct Writer<W> {
    sink: W,
    pulse: Pulse,
    broken: Option<io::Error>,
}

impl<W: AsyncWrite + Unpin> Writer<W> {
    /// `longest_silence` is what the client has been promised.
    pub fn new(sink: W, longest_silence: Option<Duration>) -> Self {
        // Twice in that time, so that a beat is early rather than late.
        Self { sink, pulse: Pulse::new(longest_silence.map(|longest| longest / 2)), broken: None }
    }

    /// Waits until a heart-beat is to be written.
    pub fn beat_due(&mut self) -> impl Future<Output = ()> {
        self.pulse.ticks(1)
    }

    /// Writes and clears `output`, and says whether all so far has gone out.
    pub async fn write(&mut self, output: &mut Vec<u8>) -> bool {
        if !output.is_empty() && self.broken.is_none() {
            self.broken = match self.sink.write_all(output).await {
                Ok(()) => self.sink.flush().await.err(),
                Err(error) => Some(error),
            };
            self.pulse.reset();
        }
        output.clear();
        self.broken.is_none()
    }

    /// Whether a write has failed.
    pub fn is_broken(&self) -> bool {
        self.broken.is_some()
    }

    /// After the last write, why one failed.
    pub fn outcome(&mut self) -> io::Result<()> {
        self.broken.take().map_or(Ok(()), Err)
    }
}

/// Grows `output` once for a delivery's messages, or for as many as go in one write.
#[inline]
pub fn make_room(output: &mut Vec<u8>, delivery: &Delivery) {
    // A protocol's headers take more room than a record's.
    output.reserve((2 * delivery.bytes()).min((WRITE_BYTES + WRITE_BYTES / 4).saturating_sub(output.len())));
}

/// Ends a connection so that the client can still read the last that was written.
pub async fn hang_up(source: &mut (impl AsyncRead + Unpin), sink: &mut (impl AsyncWrite + Unpin)) {
    // TLS has a last word to write, which a client that does not read would hold up.
    let _ = timeout(LONGEST_FAREWELL, sink.shutdown()).await;
    linger(|cx, buffer| buffer.poll_fill(cx, source)).await;
}
