//! Where a transport hands its callers to whoever listens.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tidings_wire::Refusal;
use tidings_wire::units::show_duration;
use tokio::sync::{mpsc, watch};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::stream::{self, ByteStream};
use crate::tls::Acceptor;
use crate::web::Tenant;
use crate::{Foyer, Link, Opening, Peer, Ticket};

/// For links that have been dropped to get their last bytes across.
const LAST_WRITES: Duration = Duration::from_secs(1);

/// A transport's side of one listener. It is cheap to clone.
#[derive(Clone)]
pub struct Door {
    foyer: Foyer,
    acceptor: Option<Acceptor>,
    handshake_time: Duration,
    arrivals: mpsc::Sender<Arrival>,
    tasks: TaskTracker,
    ending: CancellationToken,
    tenant: watch::Sender<Option<Arc<dyn Tenant>>>,
}

/// The callers of one listener. Dropping it closes the [`Door`].
pub struct Arrivals(mpsc::Receiver<Arrival>);

/// A caller, whose link may yet have to be made.
pub struct Arrival {
    ticket: Box<Ticket>,
    opening: Opening<'static>,
}

impl Door {
    /// `acceptor` is needed for TLS. `handshake_time` bounds a transport's waits for callers that have no link yet.
    pub fn new(foyer: Foyer, acceptor: Option<Acceptor>, handshake_time: Duration) -> (Self, Arrivals) {
        let ((arrivals, receiver), (tasks, ending, tenant)) = (mpsc::channel(1), Default::default());
        (Self { foyer, acceptor, handshake_time, arrivals, tasks, ending, tenant }, Arrivals(receiver))
    }

    /// Whatever holds a socket or memory for a caller needs a place here.
    pub fn foyer(&self) -> &Foyer {
        &self.foyer
    }

    /// The longest to wait for a caller that has no link yet.
    pub fn handshake_time(&self) -> Duration {
        self.handshake_time
    }

    /// Whether callers have to prove a key.
    pub fn demands_identity(&self) -> bool {
        self.acceptor.as_ref().is_some_and(Acceptor::demands_identity)
    }

    /// Has a web port give `tenant` the requests that are not for links, until [`Door::finish`].
    pub fn let_to(&self, tenant: impl Tenant + 'static) {
        self.tenant.send_replace(Some(Arc::new(tenant)));
    }

    /// Waits until there is one.
    pub(crate) async fn tenant(&self) -> Option<Arc<dyn Tenant>> {
        self.tenant.subscribe().wait_for(Option::is_some).await.ok()?.clone()
    }

    /// The listener's TLS, or the reason that it has none.
    pub(crate) fn acceptor(&self) -> io::Result<&Acceptor> {
        self.acceptor.as_ref().ok_or_else(|| io::Error::new(io::ErrorKind::InvalidInput, "TLS needs a certificate"))
    }

    /// Makes a link of a caller's byte stream, with TLS if callers have to prove a key. The counterpart of
    /// [`Connector::link`](crate::Connector::link).
    pub fn link(&self, stream: impl ByteStream, address: SocketAddr) -> Opening<'static> {
        match self.acceptor.clone().filter(Acceptor::demands_identity) {
            Some(acceptor) => Box::pin(async move { acceptor.accept_over(stream, address).await }),
            None => Box::pin(std::future::ready(Ok(stream::link(stream, Peer::at(address))))),
        }
    }

    /// Hands a caller over, and waits while the listener has no room. The listener runs `opening`, and bounds it.
    pub async fn admit(&self, ticket: Ticket, opening: Opening<'static>) {
        // A closed door drops the caller.
        let _ = self.arrivals.send(Arrival { ticket: Box::new(ticket), opening }).await;
    }

    /// Waits until no more callers are wanted.
    pub async fn closed(&self) {
        self.arrivals.closed().await;
    }

    /// Runs a task of the transport until it ends, or [`Door::finish`] ends it.
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.tasks.spawn(self.ending.clone().run_until_cancelled_owned(task));
    }

    /// Gives the transport's tasks a moment and then ends them, which frees its port and breaks any link that is left.
    pub async fn finish(&self) {
        self.tasks.close();
        let _ = timeout(LAST_WRITES, self.tasks.wait()).await;
        self.ending.cancel();
        self.tenant.send_replace(None);
        self.tasks.wait().await;
    }
}

impl Arrivals {
    /// The next caller. Nothing is lost if the wait is cancelled.
    pub async fn next(&mut self) -> Arrival {
        match self.0.recv().await {
            Some(arrival) => arrival,
            None => std::future::pending().await,
        }
    }
}

impl Arrival {
    /// Makes the link, within the time allowed. `None` if the caller has left, has failed, which is logged, or has
    /// lost its place. Drop the ticket once the caller has logged in.
    pub async fn open(self, allowed: Duration) -> Option<(Box<dyn Link>, Box<Ticket>)> {
        let link = self.ticket.shake_hands(allowed, self.opening).await?;
        Some((link, self.ticket))
    }
}

impl Ticket {
    /// [Holds](Ticket::hold) the place for a handshake, bounds it, and reports its failure.
    pub async fn shake_hands<T>(&self, allowed: Duration, step: impl Future<Output = io::Result<T>>) -> Option<T> {
        match self.hold(timeout(allowed, step)).await? {
            Ok(Ok(accepted)) => return Some(accepted),
            // As a health check does.
            Ok(Err(cause)) if cause.kind() == io::ErrorKind::UnexpectedEof => {}
            Ok(Err(cause)) => self.report(cause),
            Err(_) => {
                self.report(Refusal::limit(
                    "the wait for a handshake",
                    show_duration(allowed),
                    "limits.handshake_time",
                ));
            }
        }
        None
    }
}
