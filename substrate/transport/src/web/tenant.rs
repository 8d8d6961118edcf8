//! What a web port serves besides links.

use std::io;
use std::net::SocketAddr;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::{Extensions, Request, Response};
use http_body_util::BodyExt;
use http_body_util::combinators::UnsyncBoxBody;
use hyper::body::Incoming;
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::watch;

use crate::Ticket;
use crate::stream::ByteStream;

/// The body of a tenant's answer.
pub type Body = UnsyncBoxBody<Bytes, io::Error>;

/// Takes the requests that have passed a web port's guard and are not for a link.
pub trait Tenant: Send + Sync {
    /// Answers a request, whose URI lacks the listener's own path, and whose extensions have an `Arc<Guest>`.
    fn answer(&self, request: Request<Incoming>) -> BoxFuture<'_, Response<Body>>;

    /// Who speaks this subprotocol of WebSocket, if anybody does.
    fn speaker(&self, subprotocol: &str) -> Option<Speaker>;
}

/// Takes over a WebSocket as a byte stream.
pub struct Speaker {
    pub(super) largest_message: usize,
    pub(super) take: Box<dyn FnOnce(Box<dyn ByteStream>, Ticket) + Send + Sync>,
}

impl Speaker {
    /// A caller may send messages of `largest_message` bytes once it has been answered, and only small ones before.
    pub fn new(largest_message: usize, take: impl FnOnce(Box<dyn ByteStream>, Ticket) + Send + Sync + 'static) -> Self {
        Self { largest_message, take: Box::new(take) }
    }
}

/// One HTTP connection.
pub struct Guest {
    address: SocketAddr,
    belongings: Mutex<Extensions>,
    /// While it serves a link's session or a request that was let in, it counts against that and not against the foyer.
    pub(super) is_admitted: watch::Sender<bool>,
}

impl Guest {
    /// A connection from that address, which has yet to be let in.
    pub fn new(address: SocketAddr) -> Self {
        Self { address, belongings: Mutex::default(), is_admitted: watch::Sender::new(false) }
    }

    /// The caller's address.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Frees the request in hand from the foyer's bounds until its answer ends. An answer that is no error does so too.
    pub fn admit(&self) {
        self.is_admitted.send_if_modified(|is| !std::mem::replace(is, true));
    }

    /// Puts the connection back under those bounds, which close it unless it soon brings another request.
    pub fn dismiss(&self) {
        self.is_admitted.send_if_modified(std::mem::take);
    }

    /// What the tenant keeps from one request to the next.
    pub fn belongings(&self) -> MutexGuard<'_, Extensions> {
        self.belongings.lock()
    }
}

/// A body that is all there.
pub fn whole(bytes: impl Into<Bytes>) -> Body {
    http_body_util::Full::new(bytes.into()).map_err(|never| match never {}).boxed_unsync()
}
