//! One connection: the native handshake, and then requests and their answers.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tidings_transport::stream::{ReadBuffer, linger, ticks};
use tidings_transport::tls::Acceptor;
use tidings_transport::{FrameSink, FrameSource, Ticket};
use tidings_trust::random;
use tidings_wire::admin::{Answer, Request};
use tidings_wire::frame::{Assembler, FrameBuffer, MAX_PAYLOAD};
use tidings_wire::packet::{MISSED_HEARTBEATS, Packet, Unreadable, VERSION, Welcome};
use tidings_wire::units::show_duration;
use tidings_wire::{Code, Limits, Octets, PublicKey, Refusal, Timestamp};
use tokio::net::TcpStream;
use tokio::time::{Instant, timeout};

use super::{Seat, Seats};
use crate::center::{Center, Route, View};
use crate::error::{Error, off_thread, stopping};
use crate::machine::Role;

const HANDSHAKE_TIME: Duration = Duration::from_secs(10);
const HEARTBEAT: Duration = Duration::from_secs(10);
const SHORTEST_HEARTBEAT: Duration = Duration::from_millis(100);
/// How long the peer may take to read what it is sent.
const WRITE_TIME: Duration = Duration::from_secs(30);
const FAREWELL_TIME: Duration = Duration::from_secs(2);
/// How long a connection may go without a request.
const IDLE_TIME: Duration = Duration::from_secs(600);
/// How long a caller that is not enrolled may stay at all.
const VISIT_TIME: Duration = Duration::from_secs(30);
/// While so many are under way, nothing more is read.
const REQUESTS_AT_ONCE: usize = 16;
const LARGEST_PACKET: usize = 256 << 10;
/// A broker may bring a whole policy.
const LARGEST_BROKERS_PACKET: usize = 32 << 20;

struct Connection {
    center: Arc<Center>,
    key: PublicKey,
    source: Box<dyn FrameSource>,
    sink: Box<dyn FrameSink>,
    input: ReadBuffer,
    assembler: Assembler,
}

/// What the handshake has settled.
struct Terms {
    role: Role,
    heartbeat: Duration,
    /// Requests share it, or those who ask and hang up could queue any number.
    seat: Arc<Seat>,
}

/// A packet that takes an answer, or that is only a sign of life.
enum Heard {
    Hello { versions: Vec<u16>, heartbeat_ms: u64 },
    Request(u64, Result<Box<Request>, Refusal>),
    Heartbeat,
}

/// `None` if the peer has gone, and else what it is told last.
type End = Option<Refusal>;

pub(super) async fn serve(center: Arc<Center>, acceptor: Acceptor, stream: TcpStream, ticket: Ticket, seats: Seats) {
    let stop = center.stopping.clone();
    let handshake = ticket.hold(timeout(HANDSHAKE_TIME, handshake(center, &acceptor, stream, &ticket, &seats)));
    let (mut connection, terms) = match stop.run_until_cancelled(Box::pin(handshake)).await.flatten() {
        Some(Ok(Some(admitted))) => admitted,
        Some(Err(_)) => return ticket.report(format_args!("it took over {}", show_duration(HANDSHAKE_TIME))),
        _ => return,
    };
    drop(ticket);
    if let Some(reason) = stop.run_until_cancelled(connection.converse(&terms)).await.unwrap_or(Some(stopping())) {
        connection.close(&reason).await;
    }
}

async fn handshake(
    center: Arc<Center>,
    acceptor: &Acceptor,
    stream: TcpStream,
    ticket: &Ticket,
    seats: &Seats,
) -> Option<(Connection, Terms)> {
    let failed = |cause: io::Error| (cause.kind() != io::ErrorKind::UnexpectedEof).then(|| ticket.report(cause));
    let link = acceptor.accept(stream).await.map_err(failed).ok()?;
    let (key, (source, sink)) = (link.peer().key?, link.split());
    let (input, assembler) = (ReadBuffer::default(), Assembler::new(MAX_PAYLOAD));
    let mut connection = Connection { center, key, source, sink, input, assembler };
    match connection.greet(ticket, seats).await {
        Ok(terms) => Some((connection, terms)),
        Err(end) => {
            let refusal = end?;
            ticket.report(&refusal);
            connection.close(&refusal).await;
            None
        }
    }
}

impl Connection {
    async fn greet(&mut self, ticket: &Ticket, seats: &Seats) -> Result<Terms, End> {
        let Heard::Hello { versions, heartbeat_ms } =
            hear(&mut *self.source, &mut self.input, &mut self.assembler).await?
        else {
            return Err(Some(Refusal::new(Code::Protocol, "the first packet must be a hello")));
        };
        if !versions.contains(&VERSION) {
            return Err(Some(Refusal::new(Code::Protocol, format_args!("this KMC speaks only version {VERSION}"))));
        }
        // Another process may have enrolled the key a moment ago.
        let mut view = self.center.view();
        if self.admit(&view).is_err() {
            view = self.center.fresh_view().await.map_err(Error::into_refusal)?;
        }
        let (name, role) = self.admit(&view)?;
        let seat = seats.take(role, ticket.address(), self.key)?;
        let is_broker = matches!(role, Role::Broker | Role::Stranger);
        self.assembler = Assembler::new(if is_broker { LARGEST_BROKERS_PACKET } else { LARGEST_PACKET });

        let wished = Some(Duration::from_millis(heartbeat_ms)).filter(|wished| !wished.is_zero());
        let (heartbeat, limits) = (wished.unwrap_or(HEARTBEAT).clamp(SHORTEST_HEARTBEAT, HEARTBEAT), Limits::default());
        let welcome = Welcome {
            version: VERSION,
            broker: self.center.machine.keys.signer.name().to_owned(),
            cloud: format!("kmc-{}", self.center.machine.key()),
            heartbeat_ms: heartbeat.as_millis() as u64,
            publish_credit: LARGEST_PACKET,
            message_size: limits.message_size,
            headers_size: limits.headers_size,
            path_size: limits.path_size,
            identity: (role != Role::Stranger).then_some(name),
            challenge: Some(Octets(random())),
            ..Welcome::default()
        };
        self.send(|out| out.welcome(&welcome)).await?;
        Ok(Terms { role, heartbeat, seat: Arc::new(seat) })
    }

    fn admit(&self, view: &View) -> Result<(String, Role), Refusal> {
        let (name, role) = view.state.identify(self.key, Timestamp::now());
        // A KMC that was just restored may know none of the brokers that could bring it its later policy.
        if role != Role::Invited && !(role == Role::Stranger && view.head.is_unconfirmed) {
            role.must_be_enrolled()?;
        }
        Ok((name.to_owned(), role))
    }

    async fn converse(&mut self, terms: &Terms) -> End {
        let (mut answers, mut beats) = (FuturesUnordered::new(), ticks(terms.heartbeat));
        let (mut silent_beats, mut last_request, began) = (0, Instant::now(), Instant::now());
        let is_visitor = matches!(terms.role, Role::Invited | Role::Stranger);
        loop {
            let has_room = answers.len() < if is_visitor { 1 } else { REQUESTS_AT_ONCE };
            tokio::select! {
                heard = hear(&mut *self.source, &mut self.input, &mut self.assembler), if has_room => {
                    silent_beats = 0;
                    match heard {
                        Ok(Heard::Request(number, request)) => {
                            last_request = Instant::now();
                            answers.push(respond(self.center.clone(), self.key, terms.seat.clone(), number, request));
                        }
                        Ok(Heard::Heartbeat) => {}
                        Ok(Heard::Hello { .. }) => return Some(Refusal::new(Code::Protocol, "a second hello")),
                        Err(end) => return end,
                    }
                }
                Some(frames) = answers.next() => self.send(|out| out.extend(&frames)).await.ok()?,
                _ = beats.tick() => {
                    silent_beats += u32::from(has_room && self.input.unread().is_empty());
                    if silent_beats > MISSED_HEARTBEATS {
                        return Some(Refusal::new(Code::Unavailable, "the KMC has heard no heartbeat"));
                    } else if last_request.elapsed() > IDLE_TIME || (is_visitor && began.elapsed() > VISIT_TIME) {
                        return Some(Refusal::new(Code::Unavailable, "the connection's time is up; connect again"));
                    } else if let Some(refusal) = self.admit(&self.center.view()).err().filter(|_| answers.is_empty()) {
                        return Some(refusal);
                    }
                    self.send(FrameBuffer::heartbeat).await.ok()?;
                }
            }
        }
    }

    async fn send(&mut self, write: impl FnOnce(&mut FrameBuffer)) -> Result<(), End> {
        let mut out = FrameBuffer::default();
        write(&mut out);
        timeout(WRITE_TIME, self.sink.send(&out.take())).await.ok().and_then(Result::ok).ok_or(None)
    }

    async fn close(&mut self, reason: &Refusal) {
        let farewell = async {
            if self.send(|out| out.close_with(reason)).await.is_ok() && self.sink.close().await.is_ok() {
                linger(|cx, buffer| self.source.poll_receive(cx, buffer)).await;
            }
        };
        let _ = timeout(FAREWELL_TIME, farewell).await;
    }
}

/// The next packet. Nothing is lost if the wait is cancelled.
async fn hear(
    source: &mut (dyn FrameSource + 'static),
    input: &mut ReadBuffer,
    assembler: &mut Assembler,
) -> Result<Heard, End> {
    loop {
        let mut unread = input.unread();
        let too_large = |refusal: Refusal| match refusal.code {
            Code::Limit => Refusal::new(Code::Limit, "a packet passes the KMC's limit for its size; ask in parts"),
            _ => refusal,
        };
        let heard = assembler.next(&mut unread).map_err(too_large)?.map(|packet| match Packet::decode(packet)? {
            Packet::Hello(hello) if hello.peer.is_none() => {
                Ok(Heard::Hello { versions: hello.versions, heartbeat_ms: hello.heartbeat_ms })
            }
            Packet::Heartbeat => Ok(Heard::Heartbeat),
            Packet::Request(number, request) => Ok(Heard::Request(number, Ok(request))),
            Packet::Unreadable(Unreadable::Request(number, refusal)) => Ok(Heard::Request(number, Err(refusal))),
            _ => Err(not_a_broker()),
        });
        input.keep_last(unread.len());
        match heard {
            Some(heard) => return heard.map_err(Some),
            None if source.receive(input).await.unwrap_or(false) => {}
            None => return Err(None),
        }
    }
}

/// The frames of the answer.
async fn respond(
    center: Arc<Center>,
    key: PublicKey,
    seat: Arc<Seat>,
    number: u64,
    request: Result<Box<Request>, Refusal>,
) -> Vec<u8> {
    // A task of its own goes on while the connection waits to write, and so holds the database up for nobody.
    let outcome = center.tasks.clone().spawn(async move {
        let _held = seat;
        carry_out(&center, key, *request?).await
    });
    let outcome = outcome.await.unwrap_or_else(|_| Err(stopping()));
    let encode = move || {
        let mut out = FrameBuffer::default();
        out.answer(number, &outcome);
        Ok(out.take())
    };
    off_thread(encode).await.unwrap_or_default()
}

async fn carry_out(center: &Center, key: PublicKey, request: Request) -> Result<Answer, Refusal> {
    match request {
        Request::Keys { petition } if petition.signer == key => {
            center.answer(petition, Route::Direct).await.map(Answer::Keys)
        }
        Request::Keys { petition } => match center.view().state.identify(key, Timestamp::now()).1 {
            Role::Broker => center.answer(petition, Route::Relayed).await.map(Answer::Keys),
            _ => Err(Refusal::new(Code::Denied, "only a broker may bring the petition of another")),
        },
        Request::Credentials { signers } => {
            let state = center.fresh_view().await.map_err(Error::into_refusal)?.state;
            Ok(Answer::Credentials(Box::new(state.credentials(key, &signers, Timestamp::now())?)))
        }
        _ => Err(not_a_broker()),
    }
}

fn not_a_broker() -> Refusal {
    let cause =
        "this is a KMC, not a broker: it keeps identities, grants and keys, and nothing else; give a broker's URL";
    Refusal::new(Code::Denied, cause)
}
