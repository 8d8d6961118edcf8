//! The caller's side: makes the requests, and repeats those that fail.

use std::convert::Infallible;
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{Method, StatusCode};
use tokio::time::{Instant, sleep, timeout};

use super::body::Body;
use super::ledger::Ledger;
use super::message::{Flaw, Head, Kind, LONGEST_HOLD, SessionId};
use super::stream::{Shared, Stream};
use crate::web::caller::{Caller, Connection};
use crate::web::reply::BINARY;

const LONGEST_REQUEST: Duration = Duration::from_secs(60);
/// With the pauses between them, these take about five seconds. After that a new link is the better hope.
const TRIES: u32 = 11;
const TRIES_TO_OPEN: u32 = 4;
const FIRST_PAUSE: Duration = Duration::from_millis(10);
/// A wait that is longer than this is no accident of timing.
const MOMENT: Duration = Duration::from_secs(1);

pub(in crate::web) async fn connect(caller: Caller) -> io::Result<(Stream, SocketAddr)> {
    let (caller, shared) = (Arc::new(caller), Arc::new(Shared::default()));
    let mut up = Lane { caller: caller.clone(), shared: shared.clone(), session: None, connection: None };
    let (id, address) = up.insist(TRIES_TO_OPEN, |_| Head::new(Kind::Open, [0; 16], 0).encode(&[])).await?;
    up.session = Some(id);
    let down = Lane { caller, shared: shared.clone(), session: Some(id), connection: None };
    tokio::spawn(Session { id, shared: shared.clone() }.run(up, down));
    Ok((Stream(shared), address))
}

struct Session {
    id: SessionId,
    shared: Arc<Shared>,
}

impl Session {
    async fn run(self, mut up: Lane, mut down: Lane) {
        let finished = async {
            self.shared.until(Ledger::is_dropped).await;
            self.shared.last_writes().await;
        };
        let Err(cause) = tokio::select! {
            failed = self.send(&mut up) => failed,
            failed = self.receive(&mut down) => failed,
            () = finished => {
                // If this is lost, the session expires.
                let _ = timeout(MOMENT, up.insist(2, |_| Head::new(Kind::Gone, self.id, 0).encode(&[]))).await;
                return;
            }
        };
        self.shared.fail(&cause);
    }

    async fn send(&self, lane: &mut Lane) -> io::Result<Infallible> {
        loop {
            self.shared.until(Ledger::has_news).await;
            lane.insist(TRIES, |hold| self.shared.look(|ledger| ledger.news(self.id, hold))).await?;
        }
    }

    async fn receive(&self, lane: &mut Lane) -> io::Result<Infallible> {
        let wants_more = |ledger: &Ledger| ledger.has_room() && !ledger.has_received_end();
        let request =
            |kind, hold| Head { hold, ..Head::new(kind, self.id, self.shared.look(Ledger::received)) }.encode(&[]);
        loop {
            // Breaking off a `Watch` costs a connection, so a reader that is only a little behind is waited for.
            let _ = timeout(MOMENT, self.shared.until(|ledger| ledger.has_room() || ledger.has_received_end())).await;
            if self.shared.look(wants_more) {
                lane.insist(TRIES, |hold| request(Kind::Poll, hold)).await?;
            } else {
                tokio::select! {
                    answered = lane.insist(TRIES, |hold| request(Kind::Watch, hold)) => answered.map(drop)?,
                    () = self.shared.until(wants_more) => {}
                }
            }
        }
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.shared.fail(&ErrorKind::ConnectionAborted.into());
    }
}

/// One request after another, on the same connection while that lasts. It enters their answers in the ledger.
struct Lane {
    caller: Arc<Caller>,
    shared: Arc<Shared>,
    session: Option<SessionId>,
    connection: Option<Connection>,
}

impl Lane {
    /// `message` makes the request, given the seconds that it may be held. Returns who has answered, and from where.
    async fn insist(&mut self, mut tries: u32, message: impl Fn(u8) -> Bytes) -> io::Result<(SessionId, SocketAddr)> {
        let (mut hold, mut pause) = (LONGEST_HOLD, Duration::ZERO);
        loop {
            let began = Instant::now();
            let cause = match timeout(LONGEST_REQUEST, self.ask(message(hold)))
                .await
                .unwrap_or_else(|it| Err(it.into()))
            {
                Ok((Head { kind: Kind::Gone, .. }, _)) => {
                    return Err(io::Error::new(ErrorKind::ConnectionReset, "the broker has ended the HTTP session"));
                }
                Ok((head, address)) => return Ok((head.session, address)),
                Err(cause) => cause,
            };
            tries -= 1;
            if tries == 0 || is_final(&cause) {
                return Err(cause);
            }
            // A proxy may be less patient than the listener. A prompt answer shows that the way is still open.
            if began.elapsed() > MOMENT {
                hold = 0;
            }
            if !pause.is_zero() {
                sleep(pause).await;
            }
            pause = FIRST_PAUSE.max(2 * pause);
        }
    }

    async fn ask(&mut self, message: Bytes) -> io::Result<(Head, SocketAddr)> {
        let (caller, mut kept) = (&self.caller, self.connection.take());
        let is_usable = match &mut kept {
            Some(connection) => connection.requests.ready().await.is_ok(),
            None => false,
        };
        let mut connection = match kept.filter(|_| is_usable) {
            Some(connection) => connection,
            None => Box::pin(caller.connect()).await?,
        };
        let request = caller.request(Method::POST).header(CONTENT_TYPE, BINARY);
        let mut body = Body::new(caller.ask(&mut connection, request, message, StatusCode::OK).await?.into_body());
        let head = self.enter(&mut body).await.map_err(|flaw| self.explain(&flaw))?;
        let address = connection.address;
        self.connection = body.is_over().await.then_some(connection);
        Ok((head, address))
    }

    async fn enter(&self, body: &mut Body) -> Result<Head, Flaw> {
        let head = body.head().await?;
        match head.kind {
            Kind::Gone => {}
            _ if self.session.is_some_and(|id| id != head.session) => return Err(Flaw::OutOfStep),
            Kind::Taken => self.shared.enter(|ledger| ledger.confirm(head.offset))?,
            Kind::Bytes | Kind::Last => body.enter(&head, &self.shared).await?,
            Kind::Open | Kind::Poll | Kind::Watch => return Err(Flaw::OutOfStep),
        }
        Ok(head)
    }

    fn explain(&self, flaw: &Flaw) -> io::Error {
        let (kind, cause) = match flaw {
            Flaw::Foreign => return self.caller.stranger(StatusCode::OK),
            Flaw::CutShort => (ErrorKind::ConnectionAborted, "the answer to a request was empty or cut short"),
            Flaw::OutOfStep => {
                (ErrorKind::InvalidData, "an answer does not fit its request; something on the way may be caching them")
            }
        };
        io::Error::new(kind, cause)
    }
}

fn is_final(error: &io::Error) -> bool {
    use ErrorKind::{ConnectionRefused, InvalidData, InvalidInput, PermissionDenied};
    matches!(error.kind(), ConnectionRefused | InvalidData | InvalidInput | PermissionDenied)
}
