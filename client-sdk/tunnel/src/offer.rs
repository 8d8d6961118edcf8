//! The end that answers listeners, and connects to its target for them.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tidings_client::{Client, Provider, Publication, Request, Subscription};
use tidings_rendezvous::{Fault, Secret, next_request, replicate};
use tokio::net::TcpStream;
use tokio::task::JoinSet;
use tokio::time::timeout;

use crate::connection::{Connection, arm};
use crate::exchange::Exchange;
use crate::greeting::{Answer, Hello};
use crate::machine::{MOST_CONNECTIONS, Side};
use crate::{Error, Ports, TOPIC, Tunnel};

const CONNECT_TIME: Duration = Duration::from_secs(10);
/// Under a KMC, a listener gets new connections for this long after its last request, which a broker has judged.
const VOUCHED_FOR: Duration = Duration::from_secs(3);

/// The end of a tunnel at which its target is. Made by [`Tunnel::offer`].
#[must_use = "it does nothing until `run` is called"]
pub struct Offer {
    end: Arc<End>,
    packets: Subscription,
    hellos: Provider,
}

struct End {
    exchange: Exchange,
    target: Ports,
}

impl Offer {
    pub(crate) async fn start(tunnel: Tunnel, client: Client, target: Ports) -> Result<Self, Error> {
        if target.numbers.contains(&0) {
            return Err(Error::BadArgument("nothing can be reached at port 0; give the target's real port".to_owned()));
        }
        replicate(&client, TOPIC).await;
        let hellos = client.serve(tunnel.path().as_str()).await?;
        let (exchange, packets) = Exchange::open(tunnel, client, Side::Offering).await?;
        Ok(Self { end: Arc::new(End { exchange, target }), packets, hellos })
    }

    /// Serves until `stop`, or until the client fails for good. Connections that are still open are then reset.
    pub async fn run(self, stop: impl Future<Output = ()>) -> Result<(), Error> {
        let (Self { end, packets, hellos }, mut connections) = (self, JoinSet::new());
        let take = |connection: Connection, port| {
            while connections.try_join_next().is_some() {}
            if connections.len() < MOST_CONNECTIONS {
                connections.spawn(end.clone().serve(connection, port));
            } else {
                connection.refuse(&format!("{MOST_CONNECTIONS} connections are open, which is the limit"));
            }
        };
        let outcome = tokio::select! {
            () = stop => Ok(()),
            error = end.exchange.receive(packets, take) => Err(error.into()),
            error = end.answer_all(hellos) => Err(error.into()),
        };
        end.exchange.close().await;
        connections.shutdown().await;
        outcome
    }
}

impl End {
    /// Sessions need no topic, so they go on while this one is away.
    async fn answer_all(&self, mut hellos: Provider) -> tidings_client::Error {
        let (client, path) = (&self.exchange.client, self.exchange.tunnel.path());
        loop {
            match next_request(client, &path, &mut hellos).await {
                Ok(request) => self.answer(&request).await,
                Err(error) => return error,
            }
        }
    }

    async fn answer(&self, request: &Request) {
        // A listener that gets no answer asks again.
        let _ = match self.greet(request.message().body()) {
            Ok(answer) => request.reply(Publication::raw("", &answer.encode()).uncompressed()).await,
            Err(fault) => request.fail(fault.0).await,
        };
    }

    fn greet(&self, hello: &[u8]) -> Result<Answer, Fault> {
        let Hello { known, card } = Hello::decode(hello)?;
        if let Some(carrier) = self.exchange.carrier(known).filter(|it| it.is_open()) {
            carrier.vouched_at.send_replace(Instant::now());
            return Ok(Answer::Known);
        }
        let secret = Secret::new(&self.exchange.inbox)?;
        let welcome = Answer::Welcome { ports: self.target.numbers.len() as u16, card: secret.card.clone() };
        self.exchange.begin(secret, card)?;
        Ok(welcome)
    }

    async fn serve(self: Arc<Self>, connection: Connection, port: u16) {
        let Some(&port) = self.target.numbers.get(usize::from(port)) else {
            return connection.refuse("the target has no such port");
        };
        let connected = tokio::select! {
            biased;
            _ = connection.broken() => return,
            connected = self.connect(&connection, port) => connected,
        };
        let target = self.target.show(port);
        match connected {
            Ok(socket) => {
                connection.accept();
                if let Err(reason) = connection.carry(socket).await {
                    tracing::warn!("a connection to {target} is reset: {reason}");
                }
            }
            Err(cause) => {
                let reason = format!("the target {target} cannot be reached: {cause}");
                tracing::warn!("{reason}");
                connection.refuse(&reason);
            }
        }
    }

    async fn connect(&self, connection: &Connection, port: u16) -> Result<TcpStream, String> {
        if self.exchange.client.identity().is_some() {
            let mut vouched_at = connection.carrier.vouched_at.subscribe();
            let vouched = vouched_at.wait_for(|at| at.elapsed() < VOUCHED_FOR);
            let is_vouched = timeout(self.exchange.tunnel.patience, vouched).await.is_ok();
            if !is_vouched {
                return Err(format!("the listener has not shown its grant; see that the topic `{TOPIC}` has a leader"));
            }
        }
        let connected = timeout(CONNECT_TIME, TcpStream::connect((self.target.host.as_str(), port))).await;
        let socket = connected.map_err(|_| format!("it does not answer within {CONNECT_TIME:?}"))?;
        socket.and_then(|socket| arm(&socket).map(|()| socket)).map_err(|error| error.to_string())
    }
}
