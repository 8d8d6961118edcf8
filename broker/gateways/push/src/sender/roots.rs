//! Whom an `https://` receiver must be certified by.

use std::sync::Arc;

use rustls::crypto::ring;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::{ClientConfig, RootCertStore};
use tidings_wire::Refusal;
use tokio::net::TcpStream;
use tokio::sync::OnceCell;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use super::SendError;
use crate::Target;

const LONGEST_PEM: usize = 64 << 10;

/// The authorities that a [`Sender`](super::Sender) trusts: by default, the system's. It is cheap to clone.
#[derive(Clone, Default)]
pub struct Roots(Option<TlsConnector>);

impl Roots {
    /// Only the certificates in this text.
    pub fn from_pem(pem: &str) -> Result<Self, Refusal> {
        let wrong = |cause: &str| Refusal::bad_request(format_args!("the CA will not do: {cause}"));
        if pem.len() > LONGEST_PEM {
            return Err(wrong("it is over 64 KiB; give only the receiver's own authority"));
        } else if pem.contains("PRIVATE KEY") {
            return Err(wrong("it holds a private key, which every list would show; give the certificate alone"));
        }
        let mut store = RootCertStore::empty();
        let mut certificates = CertificateDer::pem_slice_iter(pem.as_bytes());
        if !certificates.all(|it| it.is_ok_and(|it| store.add(it).is_ok())) || store.is_empty() {
            return Err(wrong("it is not a certificate in PEM form, or is cut short"));
        }
        trusting(store).map(|connector| Self(Some(connector))).map_err(|cause| wrong(&cause.to_string()))
    }

    pub(super) async fn secure(&self, target: &Target, stream: TcpStream) -> Result<TlsStream<TcpStream>, SendError> {
        static OF_SYSTEM: OnceCell<TlsConnector> = OnceCell::const_new();
        let connector = match &self.0 {
            Some(own) => own,
            None => OF_SYSTEM.get_or_try_init(trusting_the_system).await?,
        };
        let name = target.address().map_or_else(|| ServerName::try_from(target.host().to_owned()), |it| Ok(it.into()));
        let name = name.map_err(|cause| SendError::during("begin TLS", &cause))?;
        connector.connect(name, stream).await.map_err(|cause| match SendError::during("begin TLS", &cause) {
            SendError::Failed(text) if text.contains("UnknownIssuer") => {
                SendError::Failed(format!("{text}; if the receiver has an authority of its own, give that with --ca"))
            }
            other => other,
        })
    }
}

async fn trusting_the_system() -> Result<TlsConnector, SendError> {
    let failed = |cause: &(dyn std::error::Error + 'static)| SendError::during("read the system's roots", cause);
    let found = tokio::task::spawn_blocking(rustls_native_certs::load_native_certs).await.map_err(|it| failed(&it))?;
    let mut store = RootCertStore::empty();
    store.add_parsable_certificates(found.certs);
    trusting(store).map_err(|cause| failed(&cause))
}

fn trusting(store: RootCertStore) -> Result<TlsConnector, rustls::Error> {
    #[allow(deprecated, reason = "ring has no post-quantum key exchange, but is by far the smaller build")]
    let builder = ClientConfig::builder_with_provider(Arc::new(ring::default_provider()));
    let config = builder.with_safe_default_protocol_versions()?.with_root_certificates(store).with_no_client_auth();
    Ok(Arc::new(config).into())
}
