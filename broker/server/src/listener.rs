//! Accepts connections and hands each to its protocol.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use tidings_cloud::Node;
use tidings_core::Broker;
use tidings_gateway::Naming;
use tidings_http::Mount;
use tidings_transport::mcast::{Group, Station};
use tidings_transport::tls::Acceptor;
use tidings_transport::{Arrivals, Door, Endpoint, Foyer, Port, tcp};
use tidings_wire::build;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::gateways::{Caller, Gateway, Layers, Stream};
use crate::web::Web;
use crate::{Config, ConfigError, StartError, native};

/// What all listeners and connections share.
pub(crate) struct Host {
    pub(crate) broker: Broker,
    pub(crate) node: Node,
    pub(crate) config: Config,
    pub(crate) entrance: Entrance,
    pub(crate) http: tidings_http::Gateway,
    pub(crate) soap: tidings_soap::Gateway,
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

/// A URL that has been checked.
pub(crate) struct Listener {
    pub(crate) endpoint: Endpoint,
    pub(crate) address: SocketAddr,
    /// Unless it is native.
    gateway: Option<Gateway>,
    naming: Arc<Naming>,
    is_safe_for_tokens: bool,
}

/// A listener's hold on its address.
pub(crate) enum Socket {
    Native(Box<dyn Port>),
    Gateway(TcpListener, Gateway),
}

/// Where a listener's callers come from.
pub(crate) enum Callers {
    /// With its place in a group, if it multicasts.
    Native(Door, Arrivals, Option<Station>),
    Gateway(TcpListener, Gateway),
}

impl Listener {
    /// Checks a URL, before anything is opened.
    pub(crate) async fn plan(url: &str, config: &Config, has_kmc: bool) -> Result<Self, StartError> {
        let endpoint: Endpoint = url.parse().map_err(|cause| ConfigError(format!("{cause}")))?;
        let wrong = |cause: &dyn std::fmt::Display| ConfigError(format!("{endpoint}: {cause}"));
        endpoint.check_for_listening().map_err(|cause| wrong(&cause))?;
        let gateway = Gateway::named(endpoint.scheme());
        if gateway.is_some() && config.cloud.discovery_only {
            return Err(wrong(&"a discovery-only broker has no gateways; leave out this URL").into());
        }
        // A web port names things too, for MQTT over WebSocket.
        let options =
            endpoint.options().filter(|(name, _)| gateway.is_some() || name == "mount" || name == "separator");
        let naming = Arc::new(Naming::from_url(options).map_err(|cause| wrong(&cause))?);
        let address =
            endpoint.resolve_own().await.map_err(|cause| StartError::Listen { url: url.to_owned(), cause })?;

        let has_tls = endpoint.is_tls() || (has_kmc && endpoint.is_native());
        let is_exposed = !config.insecure && !address.ip().to_canonical().is_loopback();
        let is_safe_for_tokens = endpoint.is_tls() || !is_exposed;
        let cause = match (has_kmc, has_tls) {
            (false, true) if config.tls.certificate.is_none() => {
                "TLS needs a certificate; give --kmc embedded, or set tls.certificate and tls.key"
            }
            (true, false) if is_exposed => &format!(
                "other machines could reach this address, and tokens would travel unencrypted; listen on {}s:// or \
                 on 127.0.0.1, or accept that with --insecure",
                endpoint.scheme()
            ),
            (false, _) if is_exposed => {
                "other machines could reach this address, and nobody is authenticated; listen on 127.0.0.1, give --kmc \
                 embedded, or accept that with --insecure"
            }
            _ => return Ok(Self { endpoint, address, gateway, naming, is_safe_for_tokens }),
        };
        Err(wrong(&cause).into())
    }

    pub(crate) fn bind(self) -> Result<(Self, Socket), StartError> {
        let bound = match self.gateway {
            None => self.endpoint.bind(self.address).map(|port| (port.address(), Socket::Native(port))),
            Some(gateway) => {
                tcp::listen(self.address).and_then(|it| Ok((it.local_addr()?, Socket::Gateway(it, gateway))))
            }
        };
        let (address, socket) = bound.map_err(|cause| self.failure(cause))?;
        Ok((Self { endpoint: self.endpoint.with_port(address.port()), address, ..self }, socket))
    }

    pub(crate) fn open(
        self,
        socket: Socket,
        entrance: &Entrance,
        allowed: Duration,
    ) -> Result<(Self, Callers), StartError> {
        let callers = match socket {
            Socket::Native(port) => {
                let (door, arrivals) = Door::new(entrance.foyer.clone(), entrance.acceptor.clone(), allowed);
                let station = self.station().transpose().map_err(|cause| self.failure(cause))?;
                port.open(door.clone()).map_err(|cause| self.failure(cause))?;
                Callers::Native(door, arrivals, station)
            }
            Socket::Gateway(socket, gateway) => Callers::Gateway(socket, gateway),
        };
        Ok((self, callers))
    }

    fn station(&self) -> Option<io::Result<Station>> {
        (self.endpoint.scheme() == "mcast").then(|| Station::open(Group::of(&self.endpoint, self.address.ip())?))
    }

    fn failure(&self, cause: io::Error) -> StartError {
        StartError::Listen { url: self.url(), cause }
    }

    pub(crate) fn url(&self) -> String {
        self.endpoint.to_string()
    }

    /// Its URL and address, if other brokers can call it.
    pub(crate) fn for_brokers(&self) -> Option<(String, SocketAddr)> {
        self.gateway.is_none().then(|| (self.url(), self.address))
    }

    /// Serves its callers from now until the broker stops.
    pub(crate) fn start(self, callers: Callers, host: &Arc<Host>) {
        if let Callers::Native(door, ..) = &callers
            && matches!(self.endpoint.scheme(), "http" | "https" | "ws" | "wss")
        {
            let (naming, is_safe_for_tokens) = (self.naming.clone(), self.is_safe_for_tokens);
            let mount = build!(Mount {
                base: self.endpoint.path().to_owned(),
                is_secure: matches!(self.endpoint.scheme(), "https" | "wss"),
                is_exposed: !is_safe_for_tokens,
                is_discovery_only: host.config.cloud.discovery_only,
            });
            let (api, soap) = (host.http.mount(mount.clone()), host.soap.mount(mount));
            door.let_to(Web { host: host.clone(), api, soap, naming, is_safe_for_tokens });
        }
        host.tasks.spawn(self.accept(callers, host.clone()));
    }

    async fn accept(self, mut callers: Callers, host: Arc<Host>) {
        let accepting = async {
            while let Ok(room) = host.room.clone().acquire_owned().await {
                match &mut callers {
                    Callers::Native(_, arrivals, station) => {
                        let (arrival, scheme, shared) = (arrivals.next().await, self.endpoint.scheme(), host.clone());
                        let station = station.clone();
                        host.tasks.spawn(async move {
                            native::serve(arrival, scheme, station, &shared).await;
                            drop(room);
                        });
                    }
                    Callers::Gateway(socket, gateway) => {
                        let (stream, ticket) = tcp::accept(socket, &host.entrance.foyer).await;
                        let stream = if self.endpoint.is_tls() {
                            Stream::Layered(Layers::Tls(stream))
                        } else {
                            Stream::Plain(stream)
                        };
                        let (ticket, naming, host) = (Box::new(ticket), self.naming.clone(), host.clone());
                        gateway.spawn(stream, Caller { ticket, naming, room, host });
                    }
                }
            }
        };
        host.stopping.run_until_cancelled(accepting).await;
    }
}

impl Callers {
    pub(crate) fn door(&self) -> Option<Door> {
        if let Self::Native(door, ..) = self { Some(door.clone()) } else { None }
    }

    /// Answers other brokers, and nobody else, while this one looks for its cloud. It never ends.
    pub(crate) async fn accept_brokers(&mut self, node: &Node, allowed: Duration) {
        let Self::Native(_, arrivals, _) = self else { return std::future::pending().await };
        let arrivals = futures_util::stream::unfold(arrivals, async |arrivals| Some((arrivals.next().await, arrivals)));
        // The foyer bounds them.
        arrivals.for_each_concurrent(None, |arrival| native::serve_early(arrival, node, allowed)).await;
    }
}
