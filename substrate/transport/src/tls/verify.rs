//! Who is at the other end.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use rustls::client::danger::HandshakeSignatureValid;
use rustls::crypto::{verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::server::{ParsedCertificate, WebPkiClientVerifier};
use rustls::{CertificateError, DigitallySignedStruct, DistinguishedName, Error, RootCertStore, SignatureScheme};
use tidings_trust::Anchor;
use tidings_wire::{Octets, PublicKey};

use super::certificate::invalid;
use super::{explain, provider};
use crate::{Peer, Standing};

/// What comes before an Ed25519 key in a certificate (RFC 8410).
const ED25519_KEY_INFO: &[u8] = &[0x30, 0x2a, 0x30, 0x05, 0x06, 0x03, 0x2b, 0x65, 0x70, 0x03, 0x21, 0x00];

/// A cloud's certificate authority.
pub(super) struct Authority {
    pub(super) roots: Arc<RootCertStore>,
    callers: Arc<dyn ClientCertVerifier>,
}

impl Authority {
    pub(super) fn new(anchor: &Anchor) -> io::Result<Self> {
        let unusable = |cause: &dyn std::fmt::Display| {
            invalid(format_args!("the anchor's certificate authority cannot be used: {cause}"))
        };
        let mut roots = RootCertStore::empty();
        let root = CertificateDer::from_pem_slice(anchor.authority.as_bytes()).map_err(|cause| unusable(&cause))?;
        roots.add(root).map_err(|cause| unusable(&cause))?;
        let roots = Arc::new(roots);
        let callers = WebPkiClientVerifier::builder_with_provider(roots.clone(), provider()).build();
        Ok(Self { roots, callers: callers.map_err(|cause| unusable(&cause))? })
    }

    /// The peer that has proven the key of the first of `chain`.
    pub(super) fn judge(&self, address: SocketAddr, chain: Option<&[CertificateDer<'_>]>) -> Peer {
        let Some(own) = chain.and_then(<[_]>::first) else { return Peer::at(address) };
        let standing = match self.callers.verify_client_cert(own, &[], UnixTime::now()) {
            Ok(_) => Standing::Certified,
            Err(Error::InvalidCertificate(cause)) => {
                explain::untimely(&cause).map_or(Standing::None, Standing::Untimely)
            }
            Err(_) => Standing::None,
        };
        Peer { key: key_of(own), standing, ..Peer::at(address) }
    }
}

fn key_of(certificate: &CertificateDer<'_>) -> Option<PublicKey> {
    let info = ParsedCertificate::try_from(certificate).ok()?.subject_public_key_info();
    Some(Octets(info.strip_prefix(ED25519_KEY_INFO)?.try_into().ok()?))
}

/// Lets in whoever proves an Ed25519 key. What the key may do is for the policy to say.
#[derive(Debug)]
pub(super) struct AnyKey;

impl ClientCertVerifier for AnyKey {
    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        own: &CertificateDer<'_>,
        rest: &[CertificateDer<'_>],
        _: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        // A connection keeps what it was shown.
        let is_plain = rest.is_empty() && own.len() <= 16 << 10 && key_of(own).is_some();
        is_plain.then(ClientCertVerified::assertion).ok_or(CertificateError::ApplicationVerificationFailure.into())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        own: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, own, signature, &provider().signature_verification_algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        own: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, own, signature, &provider().signature_verification_algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        vec![SignatureScheme::ED25519]
    }
}
