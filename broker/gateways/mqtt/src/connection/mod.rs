//! The driver: connects a byte stream, a [`Conversation`] and the core.

mod farewell;
mod groups;
mod handshake;
mod incoming;
mod keeper;
mod outgoing;
mod recovery;
mod subscribing;

use std::future::pending;
use std::pin::pin;

use futures_util::future::join;
use parking_lot::Mutex;
use tidings_core::{Broker, Handle};
use tidings_gateway::{Naming, hang_up};
use tidings_transport::Ticket;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use self::handshake::Admitted;
use self::incoming::Incoming;
use self::keeper::Keeper;
use self::outgoing::Outgoing;
use crate::names::Names;
use crate::session::Conversation;

/// What a connection's two halves share. They run in one task, so the lock is never contended.
struct Shared<'b> {
    conversation: Mutex<Conversation<'b>>,
    /// For a session that is kept.
    keeper: Option<Box<Keeper>>,
    handle: Handle,
    broker: &'b Broker,
    stopping: &'b CancellationToken,
    /// Tells the writing half that the reading half has left it something.
    news: Notify,
    /// Tells the reading half that it has chores, or must end.
    summons: Notify,
    /// Signals that the writing half has taken events or finished a write.
    progress: Notify,
}

impl Shared<'_> {
    /// Wakes the reading half for whatever it may be waiting for.
    fn report(&self) {
        let conversation = self.conversation.lock();
        if conversation.is_over() || conversation.has_chores() {
            self.summons.notify_one();
        }
        self.progress.notify_waiters();
    }
}

/// Serves one client until it leaves, breaks the protocol, is taken over or is closed by the broker.
///
/// The ticket is given back at the login. `stopping` ends a handshake in progress. A client that is past it is closed by
/// [`Broker::stop`]. Of `naming`, only the mount counts.
pub async fn serve(
    mut source: impl AsyncRead + Unpin,
    mut sink: impl AsyncWrite + Unpin,
    ticket: Box<Ticket>,
    broker: &Broker,
    naming: &Naming,
    stopping: &CancellationToken,
) {
    // An idle connection costs what this future does, so what is rare or brief is boxed, here and in both halves.
    {
        let Some(Admitted { shared, events, tenancy, input }) =
            Box::pin(handshake::run(&mut source, &mut sink, ticket, broker, Names::new(naming), stopping)).await
        else {
            return;
        };
        let (mut incoming, mut outgoing) =
            (Incoming::new(tenancy, input, &shared), Outgoing::new(events, &mut sink, &shared));
        // The reading half is never cut short: it has the note and the will to see to.
        let writing = async {
            shared.handle.drive(pin!(pending()), pin!(outgoing.run())).await;
            shared.conversation.lock().end(None);
            shared.report();
        };
        join(incoming.run(&mut source), writing).await;
    }
    Box::pin(hang_up(&mut source, &mut sink)).await;
    Box::pin(stopping.run_until_cancelled(farewell::hear_out(&mut source))).await;
}
