//! The caller's side: makes the requests, and repeats those that fail.

use std::convert::Infallible;
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{Method, StatusCode};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use tokio::time::{Instant, sleep, timeout};

use super::ledger::{Ledger, OutOfStep};
use super::message::{Flaw, HEAD, Head, Kind, LONGEST_HOLD, MOST_BYTES, SessionId};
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
    let caller = Arc::new(caller);
    let mut lane = Lane { caller: caller.clone(), connection: None };
    let opened = lane.insist(TRIES_TO_OPEN, |_| Head::new(Kind::Open, [0; 16], 0).encode(&[])).await?;
    let shared = Arc::new(Shared::default());
    let session = Session { id: opened.head.session, shared: shared.clone() };
    tokio::spawn(session.run(lane, Lane { caller, connection: None }));
    Ok((Stream(shared), opened.address))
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
            let answer = lane.insist(TRIES, |hold| self.shared.look(|ledger| ledger.news(self.id, hold))).await?;
            self.enter(&answer)?;
        }
    }

    async fn receive(&self, lane: &mut Lane) -> io::Result<Infallible> {
        let wants_more = |ledger: &Ledger| ledger.has_room() && !ledger.has_received_end();
        let request =
            |kind, hold| Head { hold, ..Head::new(kind, self.id, self.shared.look(Ledger::received)) }.encode(&[]);
        loop {
            // Breaking off a `Watch` costs a connection, so a reader that is only a little behind is waited for.
            let _ = timeout(MOMENT, self.shared.until(|ledger| ledger.has_room() || ledger.has_received_end())).await;
            let answer = if self.shared.look(wants_more) {
                lane.insist(TRIES, |hold| request(Kind::Poll, hold)).await?
            } else {
                tokio::select! {
                    answer = lane.insist(TRIES, |hold| request(Kind::Watch, hold)) => answer?,
                    () = self.shared.until(wants_more) => continue,
                }
            };
            self.enter(&answer)?;
        }
    }

    fn enter(&self, Answer { head, bytes, .. }: &Answer) -> io::Result<()> {
        let entered = self.shared.enter(|ledger| match head.kind {
            _ if head.session != self.id => Err(OutOfStep),
            Kind::Taken => ledger.confirm(head.offset),
            Kind::Bytes | Kind::Last if ledger.has_room() => ledger.accept(head.offset, bytes, head.kind == Kind::Last),
            _ => Err(OutOfStep),
        });
        let cause = "an answer does not fit its request; something on the way may be caching them";
        entered.map_err(|OutOfStep| io::Error::new(ErrorKind::InvalidData, cause))
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.shared.fail(&ErrorKind::ConnectionAborted.into());
    }
}

/// One request after another, on the same connection while that lasts.
struct Lane {
    caller: Arc<Caller>,
    connection: Option<Connection>,
}

struct Answer {
    head: Head,
    bytes: Bytes,
    address: SocketAddr,
}

impl Lane {
    /// `message` makes the request, given the seconds that it may be held.
    async fn insist(&mut self, mut tries: u32, message: impl Fn(u8) -> Bytes) -> io::Result<Answer> {
        let (mut hold, mut pause) = (LONGEST_HOLD, Duration::ZERO);
        loop {
            let began = Instant::now();
            let cause = match timeout(LONGEST_REQUEST, self.ask(message(hold)))
                .await
                .unwrap_or_else(|it| Err(it.into()))
            {
                Ok(answer) if answer.head.kind == Kind::Gone => {
                    return Err(io::Error::new(ErrorKind::ConnectionReset, "the broker has ended the HTTP session"));
                }
                Ok(answer) => return Ok(answer),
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

    async fn ask(&mut self, message: Bytes) -> io::Result<Answer> {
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
        let body = caller.ask(&mut connection, request, message, StatusCode::OK).await?.into_body();
        let cut_short =
            || io::Error::new(ErrorKind::ConnectionAborted, "the answer to a request was empty or cut short");
        let body = match Limited::new(body, HEAD + MOST_BYTES).collect().await {
            Ok(body) => body.to_bytes(),
            Err(cause) if cause.is::<LengthLimitError>() => return Err(caller.stranger(StatusCode::OK)),
            Err(_) => return Err(cut_short()),
        };
        match Head::decode(&body) {
            Ok(head) if body.len() == HEAD + head.length => {
                let address = self.connection.insert(connection).address;
                Ok(Answer { head, bytes: body.slice(HEAD..), address })
            }
            Ok(_) | Err(Flaw::CutShort) => Err(cut_short()),
            Err(Flaw::Foreign) => Err(caller.stranger(StatusCode::OK)),
        }
    }
}

fn is_final(error: &io::Error) -> bool {
    use ErrorKind::{ConnectionRefused, InvalidData, InvalidInput, PermissionDenied};
    matches!(error.kind(), ConnectionRefused | InvalidData | InvalidInput | PermissionDenied)
}
