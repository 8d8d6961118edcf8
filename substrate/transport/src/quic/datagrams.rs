//! QUIC's unreliable datagrams (RFC 9221).

use std::io;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use futures_util::future::join;
use parking_lot::Mutex;
use quinn::Connection;
use tokio::sync::mpsc;
use tokio_util::sync::PollSender;

use crate::Datagrams;

/// It fits into the smallest packet, since the path's MTU can fall at any time.
const LARGEST: usize = 1150;
/// Datagrams between a handle and the connection, each way.
const QUEUED: usize = 32;

#[derive(Clone)]
pub(super) struct QuicDatagrams {
    largest: usize,
    outgoing: PollSender<Bytes>,
    incoming: Arc<Mutex<mpsc::Receiver<Bytes>>>,
}

/// The handle, unless the peer takes no datagrams, and the task that has to be run for it.
pub(super) fn new(connection: Connection) -> (Option<QuicDatagrams>, impl Future<Output = ()> + Send) {
    let ((outgoing, mut unsent), (received, incoming)) = (mpsc::channel(QUEUED), mpsc::channel(QUEUED));
    let handle = connection.max_datagram_size().map(|largest| QuicDatagrams {
        largest: largest.min(LARGEST),
        outgoing: PollSender::new(outgoing),
        incoming: Arc::new(Mutex::new(incoming)),
    });
    let task = async move {
        let connection = &connection;
        let sending = async move {
            while let Some(datagram) = unsent.recv().await
                && connection.send_datagram_wait(datagram).await.is_ok()
            {}
        };
        // While nobody reads, quinn drops the oldest.
        let receiving = async move {
            while let Ok(datagram) = connection.read_datagram().await
                && received.send(datagram).await.is_ok()
            {}
        };
        join(sending, receiving).await;
    };
    (handle, task)
}

impl Datagrams for QuicDatagrams {
    fn max_size(&self) -> usize {
        self.largest
    }

    fn poll_send(&mut self, cx: &mut Context<'_>, datagram: &[u8]) -> Poll<io::Result<()>> {
        if datagram.len() > self.largest {
            let cause = format!("a datagram has {} bytes, and this link carries {}", datagram.len(), self.largest);
            return Poll::Ready(Err(io::Error::new(io::ErrorKind::InvalidInput, cause)));
        }
        ready!(self.outgoing.poll_reserve(cx)).map_err(|_| ended())?;
        Poll::Ready(self.outgoing.send_item(Bytes::copy_from_slice(datagram)).map_err(|_| ended()))
    }

    fn poll_receive(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<Vec<u8>>> {
        self.incoming.lock().poll_recv(cx).map(|datagram| datagram.map(Vec::from).ok_or_else(ended))
    }
}

fn ended() -> io::Error {
    io::Error::new(io::ErrorKind::BrokenPipe, "the link has ended")
}
