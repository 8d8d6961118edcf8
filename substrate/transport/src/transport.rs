//! What a URL's scheme stands for, and how a program adds one.

use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, LazyLock};

use futures_util::future::BoxFuture;
use parking_lot::RwLock;

use crate::{Connector, Door, Endpoint, Link, mcast, ptcp, quic, tcp, udp, web};

/// A way to make [`Link`]s.
///
/// In a cloud with a key management center each link has to prove a key at both ends. A transport that has a byte
/// stream gets that from [`Connector::link`] and [`Door::link`].
pub trait Transport: Send + Sync {
    /// The URLs that it serves.
    fn schemes(&self) -> Vec<Scheme>;

    /// Refuses a URL whose options have values that could never work. It does no I/O.
    fn check(&self, endpoint: &Endpoint) -> io::Result<()> {
        let _ = endpoint;
        Ok(())
    }

    /// Opens a link. The caller bounds the wait.
    ///
    /// The error's kind is `InvalidInput` for a fault in the URL, and `PermissionDenied` if trying again is pointless.
    fn connect<'a>(&'a self, endpoint: &'a Endpoint, connector: &'a Connector) -> Opening<'a>;

    /// Takes hold of `address`, which is the endpoint's own, resolved. Nobody is answered yet.
    fn bind(&self, endpoint: &Endpoint, address: SocketAddr) -> io::Result<Box<dyn Port>>;
}

/// A link on its way.
pub type Opening<'a> = BoxFuture<'a, io::Result<Box<dyn Link>>>;

/// An address that a [`Transport`] holds.
pub trait Port: Send + Sync {
    /// With the real port where 0 was asked for.
    fn address(&self) -> SocketAddr;

    /// Begins to bring callers to `door`, in tasks that [`Door::spawn`] runs. Links outlive the door's closing.
    fn open(self: Box<Self>, door: Door) -> io::Result<()>;
}

/// What the URLs of one scheme look like.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Scheme {
    pub(crate) name: &'static str,
    pub(crate) port: u16,
    pub(crate) is_tls: bool,
    pub(crate) has_path: bool,
    pub(crate) overhead: u8,
    pub(crate) call_options: &'static [&'static str],
    pub(crate) listen_options: &'static [&'static str],
}

impl Scheme {
    /// `port` is for URLs that name none.
    pub const fn new(name: &'static str, port: u16) -> Self {
        Self { name, port, is_tls: false, has_path: false, overhead: 0, call_options: &[], listen_options: &[] }
    }

    /// The name, if this process has such a scheme.
    pub fn known(name: &str) -> Option<&'static str> {
        find(name).ok().map(|(scheme, _)| scheme.name)
    }

    /// It has TLS even for a caller without an identity, so its listener needs a certificate.
    pub const fn with_tls(self) -> Self {
        Self { is_tls: true, ..self }
    }

    /// Its URLs may have a path.
    pub const fn with_path(self) -> Self {
        Self { has_path: true, ..self }
    }

    /// A client that is given several URLs tries those with less overhead first. TCP's is 0.
    pub const fn with_overhead(self, overhead: u8) -> Self {
        Self { overhead, ..self }
    }

    /// The names that may follow `?`. A caller may give a listener's too, since it may copy that URL.
    pub const fn with_options(self, call: &'static [&'static str], listen: &'static [&'static str]) -> Self {
        Self { call_options: call, listen_options: listen, ..self }
    }
}

/// Other protocols' schemes, which a broker listens on and no [`Connector`] calls.
const GATEWAYS: [Scheme; 6] = [
    Scheme::new("stomp", 61613),
    Scheme::new("stomps", 61614).with_tls(),
    Scheme::new("mqtt", 1883),
    Scheme::new("mqtts", 8883).with_tls(),
    Scheme::new("amqp", 5672),
    Scheme::new("amqps", 5671).with_tls(),
];

type Known = (Scheme, Option<Arc<dyn Transport>>);

static KNOWN: LazyLock<RwLock<Vec<Known>>> = LazyLock::new(|| {
    let built_in: [Arc<dyn Transport>; 6] = [
        Arc::new(tcp::Tcp),
        Arc::new(quic::Quic),
        Arc::new(udp::Udp),
        Arc::new(ptcp::ParallelTcp),
        Arc::new(web::Web),
        Arc::new(mcast::Multicast),
    ];
    RwLock::new(built_in.into_iter().flat_map(entries).chain(GATEWAYS.map(|scheme| (scheme, None))).collect())
});

fn entries(transport: Arc<dyn Transport>) -> impl Iterator<Item = Known> {
    transport.schemes().into_iter().map(move |scheme| (scheme, Some(transport.clone())))
}

/// Makes a transport's schemes work wherever this process takes a URL. It fails if one of them is taken.
pub fn register(transport: impl Transport + 'static) -> io::Result<()> {
    let (new, mut known) = (entries(Arc::new(transport)).collect::<Vec<_>>(), KNOWN.write());
    if let Some((taken, _)) = new.iter().find(|(scheme, _)| known.iter().any(|(it, _)| it.name == scheme.name)) {
        return Err(io::Error::new(io::ErrorKind::AlreadyExists, format!("the scheme {}:// is taken", taken.name)));
    }
    known.extend(new);
    Ok(())
}

/// The scheme with its transport, unless it is a gateway's; or else the names of all schemes.
pub(crate) fn find(name: &str) -> Result<Known, Vec<&'static str>> {
    let known = KNOWN.read();
    let found = known.iter().find(|(scheme, _)| scheme.name == name);
    found.cloned().ok_or_else(|| known.iter().map(|(scheme, _)| scheme.name).collect())
}
