//! Accepts connections and hands each to its protocol.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use tidings_cloud::Node;
use tidings_core::Broker;
use tidings_transport::Endpoint;
use tidings_transport::tcp::{self, TcpLink};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::{Config, ConfigError, StartError, native};

/// A failed accept usually means no free descriptors, which trying again at once would not cure.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(250);

/// Connections that are served at once while the broker starts.
const EARLY_CALLERS: usize = 256;

/// What all listeners and connections share.
pub(crate) struct Host {
    pub(crate) broker: Broker,
    pub(crate) node: Node,
    pub(crate) config: Config,
    /// Bounds the open sockets, those that have not finished their handshake included.
    pub(crate) room: Arc<Semaphore>,
    pub(crate) tasks: TaskTracker,
    pub(crate) stopping: CancellationToken,
}

pub(crate) struct Listener {
    endpoint: Endpoint,
    address: SocketAddr,
    protocol: Protocol,
}

enum Protocol {
    Native,
    Stomp(Arc<tidings_stomp::Options>),
}

impl Listener {
    /// Checks a URL, before anything is opened.
    pub(crate) async fn plan(url: &str, insecure: bool) -> Result<Self, StartError> {
        let endpoint: Endpoint = url.parse().map_err(|cause| ConfigError(format!("{cause}")))?;
        let wrong = |cause: &dyn std::fmt::Display| ConfigError(format!("{endpoint}: {cause}"));
        let protocol = match (endpoint.scheme(), endpoint.options().next()) {
            ("stomp", _) => Protocol::Stomp(Arc::new(
                tidings_stomp::Options::from_url(endpoint.options()).map_err(|cause| wrong(&cause))?,
            )),
            (_, Some((name, _))) => return Err(wrong(&format_args!("only a gateway takes the option `{name}`")).into()),
            (_, None) => Protocol::Native,
        };
        let addresses = endpoint.resolve().await.map_err(|cause| StartError::Listen { url: url.to_owned(), cause })?;
        let address = addresses.iter().find(|address| address.is_ipv4()).or(addresses.first());
        let address = *address.ok_or_else(|| wrong(&"the host has no address"))?;
        if !insecure && !address.ip().to_canonical().is_loopback() {
            let cause = "other machines could reach this address, and nothing is authenticated or encrypted; \
                         listen on 127.0.0.1, or accept that with --insecure";
            return Err(wrong(&cause).into());
        }
        Ok(Self { endpoint, address, protocol })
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
    pub(crate) async fn accept_brokers(&self, socket: &TcpListener, node: &Node, allowed: Duration) {
        if self.for_brokers().is_none() {
            return std::future::pending().await;
        }
        let callers = futures_util::stream::poll_fn(|cx| socket.poll_accept(cx).map(Some));
        let answer = async |accepted: std::io::Result<_>| match accepted.and_then(|(stream, _)| TcpLink::new(stream)) {
            Ok(link) => drop(tokio::time::timeout(allowed, native::serve_early(Box::new(link), node)).await),
            Err(_) => tokio::time::sleep(PAUSE_AFTER_FAILURE).await,
        };
        callers.for_each_concurrent(EARLY_CALLERS, answer).await;
    }

    pub(crate) async fn accept(self, socket: TcpListener, host: Arc<Host>) {
        let accepting = async {
            while let Ok(room) = host.room.clone().acquire_owned().await {
                match socket.accept().await {
                    Ok((stream, _)) => self.serve(stream, room, &host),
                    Err(error) => {
                        tracing::warn!(url = self.url(), %error, "cannot accept a connection");
                        tokio::time::sleep(PAUSE_AFTER_FAILURE).await;
                    }
                }
            }
        };
        host.stopping.run_until_cancelled(accepting).await;
    }

    fn serve(&self, stream: TcpStream, room: OwnedSemaphorePermit, host: &Arc<Host>) {
        let shared = host.clone();
        match &self.protocol {
            Protocol::Native => host.tasks.spawn(async move {
                if let Ok(link) = TcpLink::new(stream) {
                    native::serve(Box::new(link), &shared).await;
                }
                drop(room);
            }),
            Protocol::Stomp(options) => {
                let options = options.clone();
                host.tasks.spawn(async move {
                    tidings_stomp::serve(stream, &shared.broker, &options, &shared.stopping).await;
                    drop(room);
                })
            }
        };
    }
}
