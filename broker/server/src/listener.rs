//! Accepts connections and hands each to its protocol.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use tidings_cloud::Node;
use tidings_core::Broker;
use tidings_transport::tls::Acceptor;
use tidings_transport::{Endpoint, Foyer, tcp};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::arrival::{Arrival, secure_stream};
use crate::{Config, ConfigError, StartError, native};

/// A failed accept usually means no free descriptors, which trying again at once would not cure.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(250);
/// For the evicted connection to give its descriptor back.
const PAUSE_AFTER_EVICTION: Duration = Duration::from_millis(1);

/// What all listeners and connections share.
pub(crate) struct Host {
    pub(crate) broker: Broker,
    pub(crate) node: Node,
    pub(crate) config: Config,
    pub(crate) entrance: Entrance,
    /// Bounds the open sockets, those that have not finished their handshake included.
    pub(crate) room: Arc<Semaphore>,
    pub(crate) tasks: TaskTracker,
    pub(crate) stopping: CancellationToken,
}

impl Host {
    /// Runs a chore until the broker stops.
    pub(crate) fn spawn(&self, chore: impl Future<Output = ()> + Send + 'static) {
        self.tasks.spawn(self.stopping.clone().run_until_cancelled_owned(chore));
    }
}

/// What every new connection passes through.
pub(crate) struct Entrance {
    pub(crate) foyer: Foyer,
    pub(crate) acceptor: Option<Acceptor>,
}

pub(crate) struct Listener {
    pub(crate) endpoint: Endpoint,
    pub(crate) address: SocketAddr,
    protocol: Protocol,
    has_tls: bool,
}

enum Protocol {
    Native,
    Stomp(Arc<tidings_stomp::Options>),
}

impl Listener {
    /// Checks a URL, before anything is opened.
    pub(crate) async fn plan(url: &str, config: &Config, has_kmc: bool) -> Result<Self, StartError> {
        let endpoint: Endpoint = url.parse().map_err(|cause| ConfigError(format!("{cause}")))?;
        let wrong = |cause: &dyn std::fmt::Display| ConfigError(format!("{endpoint}: {cause}"));
        let protocol = match (endpoint.is_native(), endpoint.options().next()) {
            (false, _) => Protocol::Stomp(Arc::new(
                tidings_stomp::Options::from_url(endpoint.options()).map_err(|cause| wrong(&cause))?,
            )),
            (_, Some((name, _))) => return Err(wrong(&format_args!("only a gateway takes the option `{name}`")).into()),
            (_, None) => Protocol::Native,
        };
        let addresses = endpoint.resolve().await.map_err(|cause| StartError::Listen { url: url.to_owned(), cause })?;
        let address = addresses.iter().find(|address| address.is_ipv4()).or(addresses.first());
        let address = *address.ok_or_else(|| wrong(&"the host has no address"))?;

        let has_tls = endpoint.is_tls() || (has_kmc && endpoint.is_native());
        let is_exposed = !config.insecure && !address.ip().to_canonical().is_loopback();
        let cause = match (has_kmc, has_tls) {
            (false, true) if config.tls.certificate.is_none() => {
                "TLS needs a certificate; give --kmc embedded, or set tls.certificate and tls.key"
            }
            (true, false) if is_exposed => {
                "other machines could reach this address, and tokens would travel unencrypted; listen on stomps:// or \
                 on 127.0.0.1, or accept that with --insecure"
            }
            (false, _) if is_exposed => {
                "other machines could reach this address, and nobody is authenticated; listen on 127.0.0.1, give --kmc \
                 embedded, or accept that with --insecure"
            }
            _ => return Ok(Self { endpoint, address, protocol, has_tls }),
        };
        Err(wrong(&cause).into())
    }

    pub(crate) fn bind(self) -> Result<(Self, TcpListener), StartError> {
        let bound = tcp::listen(self.address).and_then(|socket| Ok((socket.local_addr()?, socket)));
        let (address, socket) = bound.map_err(|cause| StartError::Listen { url: self.url(), cause })?;
        Ok((Self { endpoint: self.endpoint.with_port(address.port()), address, ..self }, socket))
    }

    pub(crate) fn url(&self) -> String {
        self.endpoint.to_string()
    }

    /// Its URL and address, if other brokers can call it.
    pub(crate) fn for_brokers(&self) -> Option<(String, SocketAddr)> {
        matches!(self.protocol, Protocol::Native).then(|| (self.url(), self.address))
    }

    /// Answers other brokers, and nobody else, while this one looks for its cloud. It never ends.
    pub(crate) async fn accept_brokers(
        &self,
        socket: &TcpListener,
        entrance: &Entrance,
        node: &Node,
        allowed: Duration,
    ) {
        if self.for_brokers().is_none() {
            return std::future::pending().await;
        }
        let arrivals = futures_util::stream::unfold((), async |()| Some((self.next(socket, entrance).await, ())));
        // The foyer bounds them.
        arrivals.for_each_concurrent(None, |arrival| native::serve_early(arrival, node, allowed)).await;
    }

    pub(crate) async fn accept(self, socket: TcpListener, host: Arc<Host>) {
        let accepting = async {
            while let Ok(room) = host.room.clone().acquire_owned().await {
                self.serve(self.next(&socket, &host.entrance).await, room, &host);
            }
        };
        host.stopping.run_until_cancelled(accepting).await;
    }

    async fn next(&self, socket: &TcpListener, entrance: &Entrance) -> Arrival {
        loop {
            match socket.accept().await {
                Ok((stream, address)) => return self.arrive(stream, address, entrance),
                Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
                Err(_) if entrance.foyer.evict() => tokio::time::sleep(PAUSE_AFTER_EVICTION).await,
                Err(error) => {
                    tracing::warn!(url = self.url(), %error, "cannot accept a connection");
                    tokio::time::sleep(PAUSE_AFTER_FAILURE).await;
                }
            }
        }
    }

    fn arrive(&self, stream: TcpStream, address: SocketAddr, Entrance { foyer, acceptor }: &Entrance) -> Arrival {
        let acceptor = self.has_tls.then(|| acceptor.clone().expect("a plan with TLS has a certificate"));
        Arrival { stream, ticket: Box::new(foyer.enter(address)), acceptor }
    }

    /// Each kind of connection is a task of its own type, so that none carries room for another.
    fn serve(&self, arrival: Arrival, room: OwnedSemaphorePermit, host: &Arc<Host>) {
        let shared = host.clone();
        let Protocol::Stomp(options) = &self.protocol else {
            let arrival = Box::new(arrival);
            host.tasks.spawn(async move {
                native::serve(arrival, &shared).await;
                drop(room);
            });
            return;
        };
        let (Arrival { mut stream, ticket, acceptor }, options) = (arrival, options.clone());
        match acceptor {
            None => host.tasks.spawn(async move {
                // Writes are batched by the gateway, and never wait on a timer.
                if stream.set_nodelay(true).is_ok() {
                    let (source, sink) = stream.split();
                    tidings_stomp::serve(source, sink, ticket, &shared.broker, &options, &shared.stopping).await;
                }
                drop(room);
            }),
            Some(acceptor) => host.tasks.spawn(async move {
                let securing = async {
                    let allowed = shared.broker.limits().handshake_time;
                    secure_stream(&acceptor, stream, &ticket, allowed).await.map(tokio::io::split)
                };
                if let Some(Some((source, sink))) = Box::pin(shared.stopping.run_until_cancelled(securing)).await {
                    tidings_stomp::serve(source, sink, ticket, &shared.broker, &options, &shared.stopping).await;
                }
                drop(room);
            }),
        };
    }
}
