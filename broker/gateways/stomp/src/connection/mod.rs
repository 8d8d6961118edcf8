//! The driver: connects a byte stream, a [`Conversation`] and the core.

mod handshake;
mod incoming;
mod outgoing;

use std::pin::pin;

use parking_lot::Mutex;
use tidings_core::{Broker, Handle};
use tidings_gateway::{Naming, hang_up};
use tidings_transport::Ticket;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use self::incoming::Incoming;
use self::outgoing::Outgoing;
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
/// The ticket is given back at the login. `stopping` ends a handshake in progress. A client that is past it is closed by
/// [`Broker::stop`].
pub async fn serve(
    mut source: impl AsyncRead + Unpin,
    mut sink: impl AsyncWrite + Unpin,
    ticket: Box<Ticket>,
    broker: &Broker,
    naming: &Naming,
    stopping: &CancellationToken,
) {
    // An idle connection costs what this future does. So what is rare or brief is boxed, here and in both halves, and
    // what the handshake returns is moved without being borrowed first, which would keep room for two copies.
    {
        let Some(((session, events, handle, terms, names), input)) =
            Box::pin(handshake::run(&mut source, &mut sink, ticket, broker, stopping)).await
        else {
            return;
        };
        let conversation = Mutex::new(Conversation::new(naming, terms.version, names));
        let shared = Shared { conversation, answered: Notify::new(), handle };
        let mut incoming = Incoming::new(session, input, broker.limits(), terms, &shared);
        let mut outgoing = Outgoing::new(events, &mut sink, terms, &shared);
        shared.handle.drive(pin!(incoming.run(&mut source)), pin!(outgoing.run())).await;
    }
    Box::pin(hang_up(&mut source, &mut sink)).await;
}
