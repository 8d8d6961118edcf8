//! The end that takes connections, and keeps a session with an offering end for them.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::{StreamExt, stream};
use tidings_client::{Client, Code, Publication, Subscription};
use tidings_rendezvous::{Fault, Secret, tame};
use tokio::net::{TcpListener, TcpSocket, TcpStream, lookup_host};
use tokio::sync::{Notify, watch};
use tokio::task::JoinSet;
use tokio::time::{interval_at, sleep, timeout};

use crate::carrier::Carrier;
use crate::connection::{Connection, arm};
use crate::exchange::Exchange;
use crate::greeting::{Answer, Hello};
use crate::machine::{MOST_CONNECTIONS, Session, Side};
use crate::{Error, Ports, Tunnel, is_final};

/// A connection that is not open after this long has the offer asked for again, and so on.
const ASK_AFTER: Duration = Duration::from_secs(1);
/// The least pause between two requests, and the wait for an answer.
const ASK_PAUSE: Duration = Duration::from_millis(250);
const ANSWER_TIME: Duration = Duration::from_secs(3);
/// A request's deadline. The offering end judges it by its own clock, so it allows for clocks that differ.
const DEADLINE: Duration = Duration::from_secs(300);
/// How long a connection waits for a tunnel that nobody offers. The far end may be reconnecting.
const ABSENCE: Duration = Duration::from_secs(3);
/// The pause after `accept` has failed, as for want of file descriptors.
const ACCEPT_PAUSE: Duration = Duration::from_millis(250);

/// The end of a tunnel to which programs connect. Made by [`Tunnel::listen`].
#[must_use = "it does nothing until `run` is called"]
pub struct Listener {
    end: Arc<End>,
    packets: Subscription,
    sockets: Vec<TcpListener>,
}

struct End {
    exchange: Exchange,
    addresses: Vec<SocketAddr>,
    meeting: watch::Sender<Meeting>,
    ask_again: Notify,
}

/// What has come of asking for the offer.
#[derive(Clone, Default)]
struct Meeting {
    /// Where new connections go.
    carrier: Option<Arc<Carrier>>,
    /// Why the last request failed.
    setback: Option<Setback>,
}

#[derive(Clone, thiserror::Error, Debug)]
enum Setback {
    #[error("nobody offers the tunnel `{0}`; start `tidings tunnel offer {0} HOST:PORT` where the target is")]
    Absent(String),
    #[error("{0}")]
    Unfit(String),
    #[error("{0}")]
    Passing(String),
    #[error(transparent)]
    Final(tidings_client::Error),
}

impl Listener {
    pub(crate) async fn start(tunnel: Tunnel, client: Client, ports: Ports) -> Result<Self, Error> {
        let (sockets, addresses) = bind(&ports).await?.into_iter().unzip();
        let (exchange, packets) = Exchange::open(tunnel, client, Side::Listening).await?;
        let end = End { exchange, addresses, meeting: watch::Sender::default(), ask_again: Notify::new() };
        end.exchange.check_grant().await?;
        match end.ask().await {
            Ok(()) => {}
            Err(Setback::Final(error)) => return Err(error.into()),
            Err(Setback::Unfit(cause)) => return Err(Error::Mismatch(cause)),
            Err(setback) => tracing::warn!("{setback}. Each connection will ask again"),
        }
        Ok(Self { end: Arc::new(end), packets, sockets })
    }

    /// What it listens on, in the order given, with the real port where 0 was.
    pub fn addresses(&self) -> &[SocketAddr] {
        &self.end.addresses
    }

    /// Serves until `stop`, or until the client fails for good. Connections that are still open are then reset.
    pub async fn run(self, stop: impl Future<Output = ()>) -> Result<(), Error> {
        let (Self { end, packets, sockets }, mut connections) = (self, JoinSet::new());
        let outcome = tokio::select! {
            () = stop => Ok(()),
            error = end.exchange.receive(packets, |_, _| {}) => Err(error.into()),
            error = end.ask_when_wanted() => Err(error.into()),
            () = end.accept_all(sockets, &mut connections) => Ok(()),
        };
        end.exchange.close().await;
        connections.shutdown().await;
        outcome
    }
}

async fn bind(ports: &Ports) -> Result<Vec<(TcpListener, SocketAddr)>, Error> {
    let found = lookup_host((ports.host.as_str(), 0)).await;
    let host = found.and_then(|mut all| all.next().ok_or_else(|| std::io::ErrorKind::NotFound.into()));
    let host = host.map_err(|error| Error::Listen(ports.host.clone(), error))?.ip();
    let listen = |port| {
        let socket = if host.is_ipv4() { TcpSocket::new_v4()? } else { TcpSocket::new_v6()? };
        socket.set_reuseaddr(true)?;
        socket.bind((host, port).into())?;
        let address = socket.local_addr()?;
        Ok((socket.listen(MOST_CONNECTIONS as u32)?, address))
    };
    ports.numbers.iter().map(|&port| listen(port).map_err(|error| Error::Listen(ports.show(port), error))).collect()
}

impl End {
    async fn accept_all(self: &Arc<Self>, sockets: Vec<TcpListener>, connections: &mut JoinSet<()>) {
        let mut callers = stream::select_all((0..).zip(sockets).map(|(port, socket)| {
            stream::poll_fn(move |cx| socket.poll_accept(cx).map(|caller| Some((port, caller))))
        }));
        while let Some((port, caller)) = callers.next().await {
            while connections.try_join_next().is_some() {}
            match caller.and_then(|(socket, from)| arm(&socket).map(|()| (socket, from))) {
                Ok((socket, from)) if connections.len() < MOST_CONNECTIONS => {
                    connections.spawn(self.clone().serve(socket, from, port));
                }
                Ok((_, from)) => tracing::warn!("the connection from {from} is reset: {MOST_CONNECTIONS} are open"),
                Err(error) => {
                    tracing::warn!("cannot take a connection: {error}");
                    sleep(ACCEPT_PAUSE).await;
                }
            }
        }
    }

    async fn serve(self: Arc<Self>, socket: TcpStream, from: SocketAddr, port: u16) {
        if let Err(reason) = async { self.open(port).await?.carry(socket).await }.await {
            tracing::warn!("the connection from {from} to {} is reset: {reason}", self.addresses[usize::from(port)]);
        }
    }

    /// No byte is sent before the target has taken the connection, so until then it can move to another session.
    async fn open(&self, port: u16) -> Result<Connection, String> {
        let (began, mut meetings) = (Instant::now(), self.meeting.subscribe());
        let mut clock = interval_at((began + ASK_AFTER).into(), ASK_AFTER);
        let mut attempt = self.attempt(port);
        if attempt.is_none() || self.exchange.client.identity().is_some() {
            self.ask_again.notify_one();
        }
        loop {
            tokio::select! {
                biased;
                Some(outcome) = async { Some(attempt.as_ref()?.connected().await) } => match (outcome, attempt.take()) {
                    (Ok(()), Some(connection)) => return Ok(connection),
                    (Err(reason), Some(refused)) if refused.carrier.is_open() => return Err(reason),
                    _ => self.ask_again.notify_one(),
                },
                _ = meetings.changed() => {}
                _ = clock.tick() => self.ask_again.notify_one(),
            }
            let Meeting { carrier, setback } = meetings.borrow_and_update().clone();
            if attempt.as_ref().map(|it| it.carrier.id) != carrier.map(|it| it.id) {
                attempt = self.attempt(port);
            }
            let (waited, patience) = (began.elapsed(), self.exchange.tunnel.patience);
            match setback {
                Some(it @ (Setback::Absent(_) | Setback::Unfit(_))) if attempt.is_none() && waited >= ABSENCE => {
                    return Err(it.to_string());
                }
                _ if waited < patience => {}
                Some(setback) => return Err(format!("it could not be opened within {patience:?}: {setback}")),
                None => return Err(format!("it could not be opened within {patience:?}")),
            }
        }
    }

    fn attempt(&self, port: u16) -> Option<Connection> {
        let carrier = self.meeting.borrow().carrier.clone()?;
        let id = carrier.change(|session| session.open(port))?;
        Some(Connection::new(carrier, id))
    }

    async fn ask_when_wanted(&self) -> tidings_client::Error {
        loop {
            self.ask_again.notified().await;
            match self.ask().await.err() {
                Some(Setback::Final(error)) => return error,
                setback => self.meeting.send_modify(|meeting| meeting.setback = setback),
            }
            sleep(ASK_PAUSE).await;
        }
    }

    /// Asks who offers the tunnel. That begins a session, unless the one that it has still works.
    async fn ask(&self) -> Result<(), Setback> {
        let unfit = |fault: Fault| Setback::Unfit(format!("the far end's answer is of no use: {fault}"));
        let known = self.meeting.borrow().carrier.clone().filter(|it| it.is_open());
        let secret = Secret::new(&self.exchange.inbox).map_err(|fault| Setback::Passing(fault.to_string()))?;
        let hello = Hello { known: known.as_ref().map_or(0, |it| it.id), card: secret.card.clone() };
        let answer = Answer::decode(self.call(&hello).await?.body()).map_err(unfit)?;

        let works = |session: &Session| session.ending().is_none() && !session.is_overdue(Instant::now());
        let (Answer::Welcome { ports, card }, false) = (answer, known.as_ref().is_some_and(|it| it.look(works))) else {
            return Ok(());
        };
        if usize::from(ports) != self.addresses.len() {
            let own = self.addresses.len();
            return Err(Setback::Unfit(format!(
                "the ends have different numbers of ports, {own} here and {ports} at the target; give both as many"
            )));
        }
        let carrier = self.exchange.begin(secret, card).map_err(unfit)?;
        self.meeting.send_modify(|meeting| meeting.carrier = Some(carrier));
        // Its far end may only be away, and another have answered.
        known.inspect(|earlier| earlier.change(Session::retire));
        Ok(())
    }

    async fn call(&self, hello: &Hello) -> Result<tidings_client::Message, Setback> {
        use tidings_client::Error::{Failed, NoAnswer, Refused};
        let Exchange { client, tunnel, .. } = &self.exchange;
        if !client.is_connected() {
            return Err(Setback::Passing("no broker can be reached".to_owned()));
        }
        let (path, hello) = (tunnel.path(), hello.encode());
        let answer = timeout(ANSWER_TIME, client.call(Publication::raw(&path, &hello).uncompressed(), DEADLINE)).await;
        answer.unwrap_or(Err(NoAnswer)).map_err(|error| match error {
            Refused(refusal) if refusal.code == Code::NoResponder => Setback::Absent(tunnel.name.clone()),
            Failed(reason) => Setback::Unfit(format!("the far end refuses the request: {}", tame(reason.as_bytes()))),
            NoAnswer => {
                Setback::Passing(format!("nothing answers at `{path}`; see that it is offered and has a leader"))
            }
            error if is_final(&error) => Setback::Final(error),
            error => Setback::Passing(error.to_string()),
        })
    }
}
