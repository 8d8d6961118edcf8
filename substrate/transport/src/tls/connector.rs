//! The side that calls.

use std::net::SocketAddr;
use std::sync::Arc;
use std::{fmt, io};

use rustls::client::Resumption;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::version::TLS13;
use rustls::{ClientConfig, RootCertStore};
use tidings_trust::{Anchor, BROKER_NAME, Identity};
use tokio::sync::OnceCell;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use super::certificate::{Shown, invalid, read_chain};
use super::explain::{Attempt, failure};
use super::stream::Socket;
use super::verify::Authority;
use super::{Certificate, provider};
use crate::stream::{self, ByteStream};
use crate::{Endpoint, Link, Peer};

/// Opens links, as somebody or, by default, as nobody. It is cheap to clone.
///
/// As somebody it always begins TLS, and trusts only its own cloud. As nobody it is plain for `tcp://`, and for `tls://`
/// checks the host's name against the system's roots, or against those in the file that `?ca=FILE` names.
#[derive(Clone, Default)]
pub struct Connector(Option<Arc<Mutual>>);

struct Mutual {
    config: Arc<ClientConfig>,
    authority: Authority,
}

impl Connector {
    /// One that proves the key of an identity, or of an invitation.
    pub fn new(identity: &Identity) -> io::Result<Self> {
        Self::certified(identity.anchor(), &Certificate::self_signed(identity)?)
    }

    /// One that shows a broker's certificate.
    pub fn certified(anchor: &Anchor, certificate: &Certificate) -> io::Result<Self> {
        let authority = Authority::new(anchor)?;
        let mut config = ClientConfig::builder_with_provider(provider())
            .with_protocol_versions(&[&TLS13])
            .map_err(invalid)?
            .with_root_certificates(authority.roots.clone())
            .with_client_cert_resolver(Arc::new(Shown(certificate.clone())));
        config.resumption = Resumption::disabled();
        Ok(Self(Some(Arc::new(Mutual { config: Arc::new(config), authority }))))
    }

    /// Opens a link. The caller bounds the wait.
    ///
    /// An error of the kind `PermissionDenied` says why the other side is not trusted, or cannot take an identity.
    pub async fn connect(&self, endpoint: &Endpoint) -> io::Result<Box<dyn Link>> {
        let link = endpoint.transport()?.connect(endpoint, self).await?;
        if self.has_identity() && link.peer().key.is_none() {
            let cause = format!("the transport of {}:// does not authenticate the other side", endpoint.scheme());
            return Err(io::Error::new(io::ErrorKind::PermissionDenied, cause));
        }
        Ok(link)
    }

    /// Whether it calls as somebody.
    pub fn has_identity(&self) -> bool {
        self.0.is_some()
    }

    /// Makes a link of a byte stream that leads to `endpoint` at `address`, with TLS if it calls as somebody. The
    /// counterpart of [`Door::link`](crate::Door::link).
    pub async fn link(
        &self,
        stream: impl ByteStream,
        address: SocketAddr,
        endpoint: &Endpoint,
    ) -> io::Result<Box<dyn Link>> {
        if self.has_identity() {
            self.secure(stream, address, endpoint).await
        } else {
            Ok(stream::link(stream, Peer::at(address)))
        }
    }

    /// As [`Connector::link`], but always with TLS.
    pub(crate) async fn secure(
        &self,
        stream: impl ByteStream,
        address: SocketAddr,
        endpoint: &Endpoint,
    ) -> io::Result<Box<dyn Link>> {
        let (stream, peer) = self.shake_hands(stream, address, endpoint).await?;
        Ok(stream::link(stream, peer))
    }

    pub(crate) async fn shake_hands<S: ByteStream>(
        &self,
        stream: S,
        address: SocketAddr,
        endpoint: &Endpoint,
    ) -> io::Result<(TlsStream<Socket<S>>, Peer)> {
        let (config, name, attempt) = self.terms(endpoint).await?;
        let name = ServerName::try_from(name).map_err(invalid)?.to_owned();
        let connecting = TlsConnector::from(config).connect(name, Socket::new(stream));
        let stream = connecting.await.map_err(|cause| failure(attempt, cause))?;
        let peer = self.judge(address, stream.get_ref().1.peer_certificates());
        Ok((stream, peer))
    }

    /// What to begin TLS with, and the name to ask for.
    pub(crate) async fn terms<'a>(&self, endpoint: &'a Endpoint) -> io::Result<(Arc<ClientConfig>, &'a str, Attempt)> {
        Ok(match &self.0 {
            Some(mutual) => (mutual.config.clone(), BROKER_NAME, Attempt::WithIdentity),
            None => (Arc::new(trusting(roots_for(endpoint).await?)?), endpoint.host(), Attempt::ByHostName),
        })
    }

    /// Its cloud's authority, if it calls as somebody.
    pub(super) fn cloud_roots(&self) -> Option<Arc<RootCertStore>> {
        self.0.as_ref().map(|mutual| mutual.authority.roots.clone())
    }

    /// The peer that has shown `chain` in a handshake on those terms.
    pub(crate) fn judge(&self, address: SocketAddr, chain: Option<&[CertificateDer<'_>]>) -> Peer {
        self.0.as_ref().map_or_else(|| Peer::at(address), |mutual| mutual.authority.judge(address, chain))
    }
}

impl fmt::Debug for Connector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Connector").field("has_identity", &self.has_identity()).finish()
    }
}

/// Those in the file that `?ca=` names, or else the system's.
pub(super) async fn roots_for(endpoint: &Endpoint) -> io::Result<Arc<RootCertStore>> {
    static OF_SYSTEM: OnceCell<Arc<RootCertStore>> = OnceCell::const_new();
    match endpoint.option("ca") {
        Some(file) => load(move || read_roots(&file)).await,
        None => {
            OF_SYSTEM.get_or_try_init(|| load(|| Ok(rustls_native_certs::load_native_certs().certs))).await.cloned()
        }
    }
}

async fn load(
    read: impl FnOnce() -> io::Result<Vec<CertificateDer<'static>>> + Send + 'static,
) -> io::Result<Arc<RootCertStore>> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(tokio::task::spawn_blocking(read).await??);
    Ok(Arc::new(roots))
}

pub(super) fn trusting(roots: Arc<RootCertStore>) -> io::Result<ClientConfig> {
    let mut config = ClientConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()
        .map_err(invalid)?
        .with_root_certificates(roots)
        .with_no_client_auth();
    config.resumption = Resumption::disabled();
    Ok(config)
}

fn read_roots(file: &str) -> io::Result<Vec<CertificateDer<'static>>> {
    let roots = std::fs::read(file).and_then(|pem| read_chain(&pem));
    roots.map_err(|cause| invalid(format_args!("?ca={file}: {cause}")))
}
