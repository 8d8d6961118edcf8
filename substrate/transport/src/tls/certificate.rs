//! What one side shows of itself.

use std::sync::Arc;
use std::{fmt, io};

use parking_lot::RwLock;
use rustls::SignatureScheme;
use rustls::client::ResolvesClientCert;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, PrivatePkcs8KeyDer};
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use tidings_trust::Identity;
use zeroize::Zeroizing;

use super::provider;

/// A certificate with its private key. Clones share it, so that [`Certificate::replace`] reaches all that use it.
#[derive(Clone)]
pub struct Certificate(Arc<RwLock<Arc<CertifiedKey>>>);

impl Certificate {
    /// The certificate, in PEM, that a key management center has issued for the identity's key.
    pub fn issued(certificate: &str, identity: &Identity) -> io::Result<Self> {
        Self::new(read_chain(certificate.as_bytes())?, key_of(identity))
    }

    /// A chain in PEM, the server's own certificate first, and its key in PEM.
    pub fn from_pem(chain: &[u8], key: &[u8]) -> io::Result<Self> {
        // The parser's own error could quote the key.
        let unreadable = |_| invalid("the key is not in PEM form, is cut short, or has a passphrase");
        Self::new(read_chain(chain)?, PrivateKeyDer::from_pem_slice(key).map_err(unreadable)?)
    }

    /// One that only carries the identity's key.
    pub(super) fn self_signed(identity: &Identity) -> io::Result<Self> {
        let pair = Zeroizing::new(rcgen::KeyPair::try_from(&identity.pkcs8()[..]).map_err(invalid)?);
        let certificate = rcgen::CertificateParams::default().self_signed(&*pair).map_err(invalid)?;
        Self::new(vec![certificate.into()], key_of(identity))
    }

    fn new(chain: Vec<CertificateDer<'static>>, key: PrivateKeyDer<'static>) -> io::Result<Self> {
        match CertifiedKey::from_der(chain, key, &provider()) {
            Ok(certified) => Ok(Self(Arc::new(RwLock::new(Arc::new(certified))))),
            Err(rustls::Error::InconsistentKeys(_)) => Err(invalid("the key is not that of the first certificate")),
            Err(cause) => Err(invalid(format_args!("the certificate or its key cannot be used: {cause}"))),
        }
    }

    /// Shows `newer` in all later handshakes. Open connections are not touched.
    pub fn replace(&self, newer: &Self) {
        let newer = newer.current();
        *self.0.write() = newer;
    }

    fn current(&self) -> Arc<CertifiedKey> {
        self.0.read().clone()
    }
}

pub(super) fn read_chain(pem: &[u8]) -> io::Result<Vec<CertificateDer<'static>>> {
    let chain: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(pem).collect();
    let chain = chain.ok().filter(|chain| !chain.is_empty());
    chain.ok_or_else(|| invalid("the certificate is not in PEM form, or is cut short"))
}

/// The provider wipes it once it is loaded.
fn key_of(identity: &Identity) -> PrivateKeyDer<'static> {
    PrivatePkcs8KeyDer::from(identity.pkcs8().to_vec()).into()
}

pub(super) fn invalid(cause: impl ToString) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidInput, cause.to_string())
}

impl fmt::Debug for Certificate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Certificate").finish_non_exhaustive()
    }
}

/// Keeps rustls's traits off the public type.
#[derive(Debug)]
pub(super) struct Shown(pub(super) Certificate);

impl ResolvesServerCert for Shown {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        Some(self.0.current())
    }
}

impl ResolvesClientCert for Shown {
    fn resolve(&self, _: &[&[u8]], _: &[SignatureScheme]) -> Option<Arc<CertifiedKey>> {
        Some(self.0.current())
    }

    fn has_certs(&self) -> bool {
        true
    }
}
