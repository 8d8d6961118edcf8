//! The side that calls.

use std::sync::Arc;
use std::{fmt, io};

use rustls::client::Resumption;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::version::TLS13;
use rustls::{ClientConfig, RootCertStore};
use tidings_trust::{Anchor, BROKER_NAME, Identity};
use tokio::net::TcpStream;
use tokio::sync::OnceCell;
use tokio_rustls::TlsConnector;

use super::certificate::{Shown, invalid, read_chain};
use super::explain::{Attempt, failure};
use super::stream::{Socket, TlsLink};
use super::verify::Authority;
use super::{Certificate, provider};
use crate::tcp::TcpLink;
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
        if !endpoint.is_native() {
            let cause =
                format!("{}:// is a gateway for other clients; give the broker's tcp:// URL", endpoint.scheme());
            return Err(io::Error::new(io::ErrorKind::Unsupported, cause));
        }
        let stream = TcpStream::connect(endpoint.resolve().await?.as_slice()).await?;
        if self.0.is_none() && !endpoint.is_tls() {
            return Ok(Box::new(TcpLink::new(stream)?));
        }
        // Boxed, so that a plain connection's future does not carry room for TLS.
        Box::pin(self.secure(stream, endpoint)).await
    }

    async fn secure(&self, stream: TcpStream, endpoint: &Endpoint) -> io::Result<Box<dyn Link>> {
        let (config, name, attempt) = match &self.0 {
            Some(mutual) => (mutual.config.clone(), BROKER_NAME, Attempt::WithIdentity),
            None => (anonymous(endpoint).await?, endpoint.host(), Attempt::ByHostName),
        };
        let (address, name) = (stream.peer_addr()?, ServerName::try_from(name).map_err(invalid)?.to_owned());
        let connecting = TlsConnector::from(config).connect(name, Socket::new(stream)?);
        let stream = connecting.await.map_err(|cause| failure(attempt, cause))?;
        let peer = match &self.0 {
            Some(mutual) => mutual.authority.judge(address, stream.get_ref().1.peer_certificates()),
            None => Peer::at(address),
        };
        Ok(Box::new(TlsLink { stream: stream.into(), peer }))
    }
}

impl fmt::Debug for Connector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Connector").field("has_identity", &self.0.is_some()).finish()
    }
}

async fn anonymous(endpoint: &Endpoint) -> io::Result<Arc<ClientConfig>> {
    static OF_SYSTEM: OnceCell<Arc<ClientConfig>> = OnceCell::const_new();
    match endpoint.options().find(|(name, _)| name == "ca") {
        Some((_, file)) => trusting(move || read_roots(&file)).await,
        None => {
            OF_SYSTEM.get_or_try_init(|| trusting(|| Ok(rustls_native_certs::load_native_certs().certs))).await.cloned()
        }
    }
}

async fn trusting(
    read: impl FnOnce() -> io::Result<Vec<CertificateDer<'static>>> + Send + 'static,
) -> io::Result<Arc<ClientConfig>> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(tokio::task::spawn_blocking(read).await??);
    let mut config = ClientConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()
        .map_err(invalid)?
        .with_root_certificates(roots)
        .with_no_client_auth();
    config.resumption = Resumption::disabled();
    Ok(Arc::new(config))
}

fn read_roots(file: &str) -> io::Result<Vec<CertificateDer<'static>>> {
    let roots = std::fs::read(file).and_then(|pem| read_chain(&pem));
    roots.map_err(|cause| invalid(format_args!("?ca={file}: {cause}")))
}
