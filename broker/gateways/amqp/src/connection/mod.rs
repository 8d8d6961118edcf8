//! The driver: connects a byte stream, a [`Conversation`] and the core.

mod attach;
mod handshake;
mod incoming;
mod outgoing;

use std::pin::pin;

use parking_lot::Mutex;
use tidings_core::Broker;
use tidings_gateway::{Naming, Writer, hang_up};
use tidings_transport::Ticket;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use self::handshake::Admitted;
use self::incoming::Incoming;
use self::outgoing::Outgoing;
use crate::conversation::Conversation;

/// What a connection's two halves share. They run in one task, so the lock is never contended.
struct Shared<'c> {
    conversation: Mutex<Conversation<'c>>,
    /// Tells the writing half that there is something to write.
    has_output: Notify,
    /// Tells the reading half, while it listens, that events have left it something to do. That is rarer than
    /// progress, and each signal costs the task another turn.
    has_chores: Notify,
    /// Tells the reading half that events have been taken, or a write has ended.
    has_progressed: Notify,
}

/// Serves one client until it leaves, breaks the protocol or is closed by the broker.
///
/// The ticket is given back once the connection is open. `stopping` ends a handshake in progress. A client that is past
/// it is closed by [`Broker::stop`].
pub async fn serve(
    mut source: impl AsyncRead + Unpin,
    mut sink: impl AsyncWrite + Unpin,
    ticket: Box<Ticket>,
    broker: &Broker,
    naming: &Naming,
    stopping: &CancellationToken,
) {
    {
        let Some(admitted) = Box::pin(handshake::run(&mut source, &mut sink, ticket, broker, stopping)).await else {
            return;
        };
        let Admitted { session, events, claim: _claim, peer, longest_silence, input, output } = *admitted;
        let handle = session.handle();
        let conversation =
            Mutex::new(Conversation::new(naming, broker.limits(), stopping, handle.clone(), peer, output));
        let (has_output, has_chores, has_progressed) = Default::default();
        let shared = Shared { conversation, has_output, has_chores, has_progressed };
        let mut incoming = Incoming::new(session, input, &shared);
        let mut outgoing = Outgoing::new(events, Writer::new(&mut sink, longest_silence), &shared);
        handle.drive(pin!(incoming.run(&mut source)), pin!(outgoing.run())).await;
    }
    Box::pin(hang_up(&mut source, &mut sink)).await;
}
