//! The receiving direction.

use std::io;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures_util::task::AtomicWaker;
use parking_lot::Mutex;
use quinn::{Connection, ReadError, RecvStream};
use tokio_util::sync::DropGuard;

use super::order::{MAIN, Merger, URGENT};
use super::settings::FULL_WINDOW;
use crate::FrameSource;
use crate::stream::ReadBuffer;

/// A peer of whom so much has been read is past its login, and gets the full window.
const PROBATION_BYTES: u64 = 32 << 10;
const LONGEST_COPY: usize = 4 << 10;

pub(super) struct QuicSource {
    lent: Arc<Lent>,
    merger: Merger,
    _in_use: Arc<DropGuard>,
}

/// Dropping it takes the streams away from the source.
pub(super) struct Loan(Arc<Lent>);

struct Lent {
    streams: Mutex<Option<(Connection, [RecvStream; 2])>>,
    reader: AtomicWaker,
}

pub(super) fn new(connection: Connection, streams: [RecvStream; 2], in_use: Arc<DropGuard>) -> (QuicSource, Loan) {
    let lent = Arc::new(Lent { streams: Mutex::new(Some((connection, streams))), reader: AtomicWaker::new() });
    (QuicSource { lent: lent.clone(), merger: Merger::default(), _in_use: in_use }, Loan(lent))
}

impl FrameSource for QuicSource {
    fn poll_receive(&mut self, cx: &mut Context<'_>, buffer: &mut ReadBuffer) -> Poll<io::Result<bool>> {
        self.lent.reader.register(cx.waker());
        let (before, mut lent) = (self.merger.delivered(), self.lent.streams.lock());
        while self.merger.expects_more()? {
            let (connection, streams) = lent.as_mut().ok_or_else(super::stopped)?;
            let (mut has_read, mut failure) = (false, None);
            for stream in [URGENT, MAIN] {
                match self.merger.input(stream).map(|input| input.poll_fill(cx, &mut streams[stream])) {
                    None | Some(Poll::Pending) => {}
                    Some(Poll::Ready(Err(cause))) => failure = Some(cause),
                    Some(Poll::Ready(Ok(goes_on))) => {
                        has_read = true;
                        if !goes_on {
                            self.merger.end(stream);
                        }
                    }
                }
            }
            self.merger.merge(buffer);
            if self.merger.delivered() > before {
                if before < PROBATION_BYTES && self.merger.delivered() >= PROBATION_BYTES {
                    connection.set_receive_window(FULL_WINDOW.into());
                }
                return Poll::Ready(Ok(true));
            }
            // A failure is told only after all that arrived before it, and comes again until then.
            if !has_read {
                release(buffer);
                return failure.map_or(Poll::Pending, |cause| Poll::Ready(Err(explained(cause))));
            }
        }
        Poll::Ready(Ok(false))
    }
}

/// An idle link holds no memory. A large message on its way keeps its buffer, or it would be copied again and again.
fn release(buffer: &mut ReadBuffer) {
    if buffer.unread().len() <= LONGEST_COPY {
        let roomy = std::mem::take(buffer);
        buffer.extend(roomy.unread());
    }
}

fn explained(error: io::Error) -> io::Error {
    match error.get_ref().and_then(|cause| cause.downcast_ref()) {
        Some(ReadError::ConnectionLost(cause)) => super::lost(cause.clone()),
        _ => error,
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        self.0.streams.lock().take();
        self.0.reader.wake();
    }
}
