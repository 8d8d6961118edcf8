//! The listener's side: keeps the sessions, and holds each request until there is something to answer.

use std::collections::HashMap;
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::StatusCode;
use hyper::body::Incoming;
use parking_lot::Mutex;
use ring::rand::{SystemRandom, generate};
use tokio::sync::watch;
use tokio::time::{Instant, timeout, timeout_at};
use tokio_util::sync::CancellationToken;

use super::body::Body;
use super::ledger::Ledger;
use super::message::{Flaw, Head, Kind, LONGEST_HOLD, SessionId};
use super::stream::{Shared, Stream};
use crate::web::listener::{Site, Visit};
use crate::web::reply::{self, Reply};

/// How long a session lasts after its latest request began.
const LIFETIME: Duration = Duration::from_secs(75);
/// How long it lasts after the connection of a waiting poll has closed, as it does when the caller's process ends.
const GRACE: Duration = Duration::from_secs(6);

/// The sessions of one listener. Each has a place among those who come or leave, or a link that there is room for.
#[derive(Default)]
pub(in crate::web) struct Sessions(watch::Sender<HashMap<SessionId, Arc<Session>>>);

struct Session {
    id: SessionId,
    shared: Arc<Shared>,
    expiry: watch::Sender<Instant>,
    /// For the request that brings bytes, and the one that fetches them. A newer one ends the older.
    turns: Mutex<[CancellationToken; 2]>,
}

impl Sessions {
    pub(in crate::web) async fn emptied(&self) {
        let _ = self.0.subscribe().wait_for(HashMap::is_empty).await;
    }
}

pub(in crate::web) async fn answer(body: Incoming, visit: &Visit) -> Reply {
    let mut body = Body::new(body);
    let Ok(head) = body.head().await else { return malformed() };
    if head.kind == Kind::Open {
        return open(visit).await;
    }
    let Some(session) = visit.site.sessions.0.borrow().get(&head.session).cloned() else {
        let _ = body.skip(&head).await;
        return reply::binary(Head::new(Kind::Gone, head.session, 0).encode(&[]));
    };
    session.serve(head, body, visit).await.map_or_else(|_| malformed(), reply::binary)
}

fn malformed() -> Reply {
    reply::text(StatusCode::BAD_REQUEST, "the body is not a message of a Tidings link of version 1, or is out of step")
}

async fn open(visit: &Visit) -> Reply {
    let (site, shared) = (&visit.site, Arc::<Shared>::default());
    let id = match generate(&SystemRandom::new()) {
        Ok(random) if site.admit(site.door.foyer().enter(visit.guest.address()), Stream(shared.clone())).await => {
            random.expose()
        }
        _ => return reply::text(StatusCode::SERVICE_UNAVAILABLE, "it is full or stopping, and takes no new links"),
    };
    let expiry = watch::Sender::new(Instant::now() + site.door.handshake_time());
    let session = Arc::new(Session { id, shared, expiry, turns: Mutex::default() });
    site.sessions.0.send_modify(|sessions| _ = sessions.insert(id, session.clone()));
    site.door.spawn(Listing { site: site.clone(), session }.keep(visit.guest.address()));
    reply::binary(Head::new(Kind::Taken, id, 0).encode(&[]))
}

impl Session {
    async fn serve(&self, head: Head, mut body: Body, visit: &Visit) -> Result<Bytes, Flaw> {
        let (shared, is_upload) = (&self.shared, matches!(head.kind, Kind::Bytes | Kind::Last));
        let hold = Duration::from_secs(head.hold.min(LONGEST_HOLD).into());
        let mut turn = Turn::begin(self, visit, is_upload);
        let work = async {
            match head.kind {
                Kind::Bytes | Kind::Last => {
                    let _ = timeout(hold, shared.until(Ledger::has_room)).await;
                    match body.enter(&head, shared).await {
                        // The answer says how much of it has come.
                        Err(Flaw::CutShort) => {}
                        entered => entered?,
                    }
                }
                Kind::Poll | Kind::Watch => {
                    shared.enter(|ledger| ledger.confirm(head.offset))?;
                    let _ = timeout(hold, shared.until(|ledger| head.kind == Kind::Poll && ledger.has_news())).await;
                }
                Kind::Gone => shared.fail(&io::Error::new(ErrorKind::BrokenPipe, "the caller has closed the link")),
                Kind::Open | Kind::Taken => return Err(Flaw::OutOfStep),
            }
            Ok(())
        };
        let outcome = turn.superseded.run_until_cancelled(timeout(LIFETIME, work)).await;
        turn.is_waiting_poll = false;
        outcome.and_then(Result::ok).transpose()?;
        Ok(match head.kind {
            _ if shared.has_failed() => Head::new(Kind::Gone, self.id, 0).encode(&[]),
            Kind::Poll => shared.look(|ledger| ledger.news(self.id, 0)),
            _ => Head::new(Kind::Taken, self.id, shared.look(Ledger::received)).encode(&[]),
        })
    }

    async fn expired(&self) {
        let mut expiry = self.expiry.subscribe();
        loop {
            let at = *expiry.borrow_and_update();
            if timeout_at(at, expiry.changed()).await.is_err() {
                return;
            }
        }
    }
}

/// A request's time in its session.
struct Turn<'a> {
    session: &'a Session,
    visit: &'a Visit,
    superseded: CancellationToken,
    is_waiting_poll: bool,
}

impl<'a> Turn<'a> {
    fn begin(session: &'a Session, visit: &'a Visit, is_upload: bool) -> Self {
        let superseded = CancellationToken::new();
        std::mem::replace(&mut session.turns.lock()[usize::from(is_upload)], superseded.clone()).cancel();
        session.expiry.send_replace(Instant::now() + LIFETIME);
        visit.guest.admit();
        Self { session, visit, superseded, is_waiting_poll: !is_upload }
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        self.visit.guest.dismiss();
        if self.is_waiting_poll && !self.superseded.is_cancelled() {
            self.session.expiry.send_replace(Instant::now() + GRACE);
        }
    }
}

/// A session's entry among the [`Sessions`]. Dropping it ends the session.
struct Listing {
    site: Arc<Site>,
    session: Arc<Session>,
}

impl Listing {
    async fn keep(self, address: SocketAddr) {
        let shared = &self.session.shared;
        let finished = async {
            shared.until(Ledger::is_dropped).await;
            self.site.leaving.enter(address).hold(shared.last_writes()).await;
        };
        tokio::select! {
            () = finished => {}
            () = self.session.expired() => {
                shared.fail(&io::Error::new(ErrorKind::TimedOut, "the caller's HTTP requests have stopped"));
            }
        }
    }
}

impl Drop for Listing {
    fn drop(&mut self) {
        self.session.shared.fail(&ErrorKind::ConnectionAborted.into());
        self.site.sessions.0.send_modify(|sessions| _ = sessions.remove(&self.session.id));
    }
}
