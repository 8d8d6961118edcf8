//! A connection as a link.
//!
//! One task owns all of the connection, and the halves only borrow. So what was taken is sent after they are dropped,
//! and the port is free once the task has been ended.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{join, pending};
use quinn::{Connection, RecvStream, SendStream, VarInt};
use tokio_util::sync::CancellationToken;

use super::datagrams::{self, QuicDatagrams};
use super::sink::{self, QuicSink};
use super::source::{self, QuicSource};
use crate::{Datagrams, FrameSink, FrameSource, Link, Peer};

/// The only code that a connection is closed with.
pub(super) const CLOSED: VarInt = VarInt::from_u32(0);

/// For the peer to take the last bytes of a link that has been dropped.
const LONGEST_LINGER: Duration = Duration::from_secs(60);

struct QuicLink {
    peer: Peer,
    source: QuicSource,
    sink: QuicSink,
    datagrams: Option<QuicDatagrams>,
}

/// The link, and the task that has to be run for it. The streams are the main one and the urgent one. `dropped` is
/// cancelled when both halves are.
pub(super) fn new(
    connection: Connection,
    [main, urgent]: [(SendStream, RecvStream); 2],
    peer: Peer,
    dropped: CancellationToken,
) -> (Box<dyn Link>, impl Future<Output = ()> + Send + 'static) {
    let in_use = Arc::new(dropped.clone().drop_guard());
    let (sink, writer) = sink::new(connection.clone(), [main.0, urgent.0], in_use.clone());
    let (source, loan) = source::new(connection.clone(), [main.1, urgent.1], in_use);
    let (datagrams, carrying) = datagrams::new(connection.clone());
    let task = async move {
        let reading = async {
            dropped.cancelled().await;
            // This stops the peer's sending, so that two sides that both linger do not wait for each other.
            drop(loan);
        };
        let lingering = async {
            dropped.cancelled().await;
            tokio::time::sleep(LONGEST_LINGER).await;
        };
        tokio::select! {
            _ = join(writer.run(), reading) => {}
            _ = join(carrying, pending::<()>()) => {}
            () = lingering => {}
        }
        connection.close(CLOSED, b"");
    };
    (Box::new(QuicLink { peer, source, sink, datagrams }), task)
}

impl Link for QuicLink {
    fn peer(&self) -> Peer {
        self.peer.clone()
    }

    fn datagrams(&self) -> Option<Box<dyn Datagrams>> {
        Some(Box::new(self.datagrams.clone()?))
    }

    fn split(self: Box<Self>) -> (Box<dyn FrameSource>, Box<dyn FrameSink>) {
        (Box::new(self.source), Box::new(self.sink))
    }
}
