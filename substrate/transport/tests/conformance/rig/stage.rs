//! One setting, with what it takes to listen and to call in it.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use tidings_network::Host;
use tidings_transport::tls::Acceptor;
use tidings_transport::{Arrivals, Connector, Door, Endpoint, Foyer, Link, Port};
use tokio::runtime::Handle;
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

use super::suite::PATIENCE;
use super::{Cloud, End, Setting};

/// Far less than it takes any transport to give up on a silent peer.
const MOMENT: Duration = Duration::from_secs(8);
const FOYER: usize = 256;

/// The check runs on the caller's host.
pub(crate) struct Stage<'a> {
    pub(crate) setting: Setting,
    pub(crate) cloud: &'a Cloud,
    /// The host that is called, unless that is this machine.
    pub(crate) host: Option<&'a Host>,
    pub(crate) runtime: Handle,
    /// That host's. The first is the usual one.
    pub(crate) addresses: Vec<IpAddr>,
    /// One that no other setting takes while it is free, or on loopback 0.
    pub(crate) own_port: u16,
}

pub(crate) struct Listener {
    pub(crate) address: SocketAddr,
    pub(crate) door: Door,
    links: mpsc::UnboundedReceiver<Box<dyn Link>>,
    answering: JoinHandle<()>,
}

impl Stage<'_> {
    /// A new link: the caller's end and the other, and the listener that has to be kept.
    pub(crate) async fn pair(&self) -> (End, End, Listener) {
        let mut listener = self.listen().await;
        let (near, far) = self.meet(&mut listener).await;
        (near, far, listener)
    }

    pub(crate) async fn meet(&self, listener: &mut Listener) -> (End, End) {
        let near = self.call(listener.address).await.expect("connecting");
        (End::new(near, false), End::new(listener.next().await, false))
    }

    pub(crate) async fn call(&self, address: SocketAddr) -> io::Result<Box<dyn Link>> {
        let connector = self.setting.has_identity.then(|| Connector::new(&self.cloud.client).unwrap());
        self.call_with(&connector.unwrap_or_default(), address).await
    }

    pub(crate) async fn call_with(&self, connector: &Connector, address: SocketAddr) -> io::Result<Box<dyn Link>> {
        let mut endpoint = self.endpoint(address);
        if endpoint.is_tls() && !connector.has_identity() {
            endpoint = endpoint.with_option("ca", self.cloud.authority_file.path().to_str().unwrap());
        }
        connector.connect(&endpoint).await
    }

    pub(crate) async fn listen(&self) -> Listener {
        self.listen_at((self.addresses[0], 0).into()).await
    }

    pub(crate) async fn listen_at(&self, address: SocketAddr) -> Listener {
        self.listen_in(&self.runtime, address, PATIENCE).await
    }

    pub(crate) async fn listen_in(&self, runtime: &Handle, address: SocketAddr, handshake_time: Duration) -> Listener {
        let (endpoint, Cloud { broker, certificate, .. }) = (self.endpoint(address), self.cloud);
        let acceptor = match self.setting.has_identity {
            true => Some(Acceptor::new(broker.anchor(), certificate, None).unwrap()),
            false => endpoint.is_tls().then(|| Acceptor::anonymous(certificate).unwrap()),
        };
        let listening = runtime.spawn(async move {
            let port = bind(&endpoint, address).await?;
            let (door, arrivals) = Door::new(Foyer::new(FOYER), acceptor, handshake_time);
            let (address, (opened, links)) = (port.address(), mpsc::unbounded_channel());
            port.open(door.clone())?;
            let answering = tokio::spawn(answer(arrivals, handshake_time, opened));
            io::Result::Ok(Listener { address, door, links, answering })
        });
        listening.await.unwrap().expect("listening")
    }

    pub(crate) fn endpoint(&self, address: SocketAddr) -> Endpoint {
        format!("{}://{address}", self.setting.scheme).parse().unwrap()
    }

    /// How many bytes make a long transfer here.
    pub(crate) fn bulk(&self) -> usize {
        if self.setting.is_rough { 100_000 } else { 1_000_000 }
    }
}

/// A process that another test is starting has a copy of every socket for an instant, even of one just closed.
async fn bind(endpoint: &Endpoint, address: SocketAddr) -> io::Result<Box<dyn Port>> {
    for _ in 0..50 {
        match endpoint.bind(address) {
            Err(cause) if cause.kind() == io::ErrorKind::AddrInUse => sleep(Duration::from_millis(10)).await,
            outcome => return outcome,
        }
    }
    endpoint.bind(address)
}

async fn answer(mut arrivals: Arrivals, allowed: Duration, opened: mpsc::UnboundedSender<Box<dyn Link>>) {
    loop {
        let (arrival, opened) = (arrivals.next().await, opened.clone());
        tokio::spawn(async move { arrival.open(allowed).await.map(|(link, _ticket)| opened.send(link).is_ok()) });
    }
}

impl Listener {
    pub(crate) async fn next(&mut self) -> Box<dyn Link> {
        self.links.recv().await.unwrap()
    }

    pub(crate) fn has_caller(&self) -> bool {
        !self.links.is_empty()
    }

    pub(crate) async fn close_door(&self) {
        self.answering.abort();
        self.door.closed().await;
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        self.answering.abort();
    }
}

/// For what must not be left to a timeout of the transport.
pub(crate) async fn promptly<T>(what: &str, work: impl Future<Output = T>) -> T {
    timeout(MOMENT, work).await.unwrap_or_else(|_| panic!("{what} took over {MOMENT:?}"))
}
