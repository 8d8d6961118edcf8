//! The driver: connects a byte stream, a [`Conversation`] and the core.

mod handshake;
mod incoming;
mod outgoing;

use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;

use parking_lot::Mutex;
use tidings_core::{Broker, Handle};
use tidings_transport::stream::linger;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::Notify;
use tokio::time::Interval;
use tokio_util::sync::CancellationToken;

use self::incoming::Incoming;
use self::outgoing::Outgoing;
use crate::Options;
use crate::session::Conversation;

/// What a connection's two halves share. They run in one task, so the lock is never contended.
struct Shared<'o> {
    conversation: Mutex<Conversation<'o>>,
    /// Signals that the writing half has taken an answer or finished a write.
    answered: Notify,
    handle: Handle,
}

/// Serves one client until it leaves, breaks the protocol or is closed by the broker.
///
/// `stopping` ends a handshake in progress. A client that is past it is closed by [`Broker::stop`].
pub async fn serve(mut stream: TcpStream, broker: &Broker, options: &Options, stopping: &CancellationToken) {
    // Writes are batched here, and never wait on a timer.
    let Ok(address) = stream.set_nodelay(true).and_then(|()| stream.peer_addr()).map(|peer| peer.to_string()) else {
        return;
    };
    let (source, sink) = stream.split();
    converse(source, sink, address, broker, options, stopping).await;
}

async fn converse(
    mut source: impl AsyncRead + Unpin,
    mut sink: impl AsyncWrite + Unpin,
    address: String,
    broker: &Broker,
    options: &Options,
    stopping: &CancellationToken,
) {
    // An idle connection costs what this future does. So what is rare or brief is boxed, here and in both halves, and
    // what the handshake returns is moved without being borrowed first, which would keep room for two copies.
    'connected: {
        let Some(((session, events, handle, terms, client_id), input)) =
            Box::pin(handshake::run(&mut source, &mut sink, address, broker, stopping)).await
        else {
            break 'connected;
        };
        let conversation = Mutex::new(Conversation::new(options, terms.version, client_id));
        let shared = Shared { conversation, answered: Notify::new(), handle };
        let mut incoming = Incoming::new(session, input, broker.limits(), terms, &shared);
        let mut outgoing = Outgoing::new(events, &mut sink, terms, &shared);
        shared.handle.drive(pin!(incoming.run(&mut source)), pin!(outgoing.run())).await;
    }
    Box::pin(async {
        let _ = sink.shutdown().await;
        linger(|cx, buffer| buffer.poll_fill(cx, &mut source)).await;
    })
    .await;
}

/// Without a clock, it waits for ever.
fn tick(clock: &mut Option<Interval>) -> impl Future<Output = ()> {
    poll_fn(|cx| clock.as_mut().map_or(Poll::Pending, |clock| clock.poll_tick(cx).map(drop)))
}
