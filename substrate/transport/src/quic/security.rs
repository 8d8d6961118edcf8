//! The terms of the handshake, and why one failed.

use std::io;
use std::sync::Arc;

use quinn::crypto::rustls::{QuicClientConfig, QuicServerConfig};
use quinn::{Connection, ConnectionError, TransportErrorCode};
use rustls::client::Resumption;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer, ServerName, UnixTime};
use rustls::version::TLS13;
use rustls::{
    AlertDescription, CertificateError, ClientConfig, DigitallySignedStruct, Error, ServerConfig, SignatureScheme,
};

use crate::tls::{self, Attempt, provider};
use crate::{Connector, Door, Endpoint};

/// The name of the protocol (ALPN) has its version. With two names, sides that disagree on identities part at once.
fn protocol(has_identities: bool) -> Vec<Vec<u8>> {
    vec![if has_identities { "tidings-mutual/1" } else { "tidings/1" }.into()]
}

/// What to call with, and the name to ask for.
pub(super) async fn for_caller(
    endpoint: &Endpoint,
    connector: &Connector,
) -> io::Result<(Arc<QuicClientConfig>, String, Attempt)> {
    let authority = endpoint.option("ca");
    let (mut config, name, attempt) = if connector.has_identity() || authority.is_some() {
        // Those terms have the system's roots where the URL names no file.
        let is_system = authority.as_deref() == Some("system");
        let endpoint = if is_system { endpoint.clone().without_call_options() } else { endpoint.clone() };
        let (config, name, attempt) = connector.terms(&endpoint).await?;
        (Arc::unwrap_or_clone(config), name.to_owned(), attempt)
    } else {
        (trusting_anybody().map_err(io::Error::other)?, endpoint.host().to_owned(), Attempt::ByHostName)
    };
    config.alpn_protocols = protocol(connector.has_identity());
    Ok((Arc::new(config.try_into().map_err(io::Error::other)?), name, attempt))
}

pub(super) fn for_listener(door: &Door) -> io::Result<Arc<QuicServerConfig>> {
    let mut config = match door.acceptor() {
        Ok(acceptor) => acceptor.terms().clone(),
        Err(_) => self_signed().map_err(io::Error::other)?,
    };
    config.alpn_protocols = protocol(door.demands_identity());
    Ok(Arc::new(config.try_into().map_err(io::Error::other)?))
}

/// The certificates that the other side has shown.
pub(super) fn chain(connection: &Connection) -> Option<Vec<CertificateDer<'static>>> {
    Some(*connection.peer_identity()?.downcast().ok()?)
}

/// What trying again would not cure becomes `PermissionDenied`.
pub(super) fn failure(attempt: Attempt, error: ConnectionError) -> io::Error {
    use AlertDescription::{DecryptError, NoApplicationProtocol, UnknownCA};

    let denied = |cause: &str| io::Error::new(io::ErrorKind::PermissionDenied, cause);
    let as_over_tcp = |cause: Error| tls::failure(attempt, io::Error::other(cause));
    match &error {
        ConnectionError::ConnectionClosed(close) => match (alert(close.error_code), attempt) {
            (Some(NoApplicationProtocol), Attempt::WithIdentity) => {
                as_over_tcp(Error::AlertReceived(AlertDescription::UnrecognisedName))
            }
            (Some(NoApplicationProtocol), _) => denied(
                "what answers there has a key management center and lets nobody in without an identity, or is no \
                 broker of this version; give --identity FILE or, to a broker that is to join, --invite FILE",
            ),
            (Some(alert), _) => as_over_tcp(Error::AlertReceived(alert)),
            (None, _) if close.error_code == TransportErrorCode::CONNECTION_REFUSED => {
                io::Error::new(io::ErrorKind::ConnectionRefused, "the listener takes no more callers")
            }
            (None, Attempt::Accepting) => io::ErrorKind::UnexpectedEof.into(),
            (None, _) => super::lost(error),
        },
        // Of this side's own objection, quinn keeps only the alert and the text.
        ConnectionError::TransportError(own) => match (alert(own.code), attempt) {
            (None, _) => super::lost(error),
            (Some(NoApplicationProtocol), Attempt::Accepting) => denied(
                "only one of the caller and this side has a key management center, or the caller speaks another \
                 protocol",
            ),
            (Some(UnknownCA | DecryptError), Attempt::WithIdentity | Attempt::ByHostName) => {
                as_over_tcp(CertificateError::UnknownIssuer.into())
            }
            (Some(_), _) => denied(&format!("the TLS handshake failed: {}", own.reason)),
        },
        ConnectionError::ApplicationClosed(_) => io::ErrorKind::UnexpectedEof.into(),
        _ => super::lost(error),
    }
}

/// RFC 9001, section 4.8.
fn alert(code: TransportErrorCode) -> Option<AlertDescription> {
    u8::try_from(u64::from(code).checked_sub(0x100)?).ok().map(AlertDescription::from)
}

fn self_signed() -> Result<ServerConfig, Box<dyn std::error::Error + Send + Sync>> {
    let key = rcgen::KeyPair::generate_for(&rcgen::PKCS_ED25519)?;
    let certificate = rcgen::CertificateParams::default().self_signed(&key)?;
    let mut config = ServerConfig::builder_with_provider(provider())
        .with_protocol_versions(&[&TLS13])?
        .with_no_client_auth()
        .with_single_cert(vec![certificate.into()], PrivatePkcs8KeyDer::from(key.serialize_der()).into())?;
    config.send_tls13_tickets = 0;
    Ok(config)
}

fn trusting_anybody() -> Result<ClientConfig, Error> {
    let mut config = ClientConfig::builder_with_provider(provider())
        .with_protocol_versions(&[&TLS13])?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(Anybody))
        .with_no_client_auth();
    config.resumption = Resumption::disabled();
    Ok(config)
}

/// Takes any certificate. QUIC cannot do without one, and a caller of `tcp://` does not know who answers either.
#[derive(Debug)]
struct Anybody;

impl ServerCertVerifier for Anybody {
    fn verify_server_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        Ok(ServerCertVerified::assertion())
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
        provider().signature_verification_algorithms.supported_schemes()
    }
}
