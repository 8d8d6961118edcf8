//! The TLS of `https://` and `wss://`, which may end at a reverse proxy, and so proves no identity.

use std::io;
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};
use tidings_trust::BROKER_NAME;
use tokio_rustls::TlsConnector;

use super::certificate::invalid;
use super::connector::{roots_for, trusting};
use super::explain::{Attempt, failure};
use super::stream::Socket;
use super::{Connector, provider};
use crate::Endpoint;
use crate::stream::ByteStream;

/// Begins TLS with one web server, as often as needed.
pub(crate) struct Outer {
    config: Arc<ClientConfig>,
    name: ServerName<'static>,
    attempt: Attempt,
}

impl Outer {
    /// It trusts a certificate for the host's name and, with an identity, any broker of that identity's cloud.
    pub(crate) async fn new(endpoint: &Endpoint, connector: &Connector) -> io::Result<Self> {
        let name = ServerName::try_from(endpoint.host()).map_err(invalid)?.to_owned();
        let public = roots_for(endpoint).await?;
        let (mut config, mut attempt) = (trusting(public.clone())?, Attempt::ByHostName);
        if let Some(cloud) = connector.cloud_roots() {
            config.dangerous().set_certificate_verifier(Arc::new(HostOrBroker { public, cloud }));
            attempt = Attempt::ByHostNameOrCloud;
        }
        Ok(Self { config: Arc::new(config), name, attempt })
    }

    pub(crate) async fn secure<S: ByteStream>(&self, stream: S) -> io::Result<impl ByteStream + use<S>> {
        let connecting = TlsConnector::from(self.config.clone()).connect(self.name.clone(), Socket::new(stream));
        connecting.await.map_err(|cause| failure(self.attempt, cause))
    }
}

#[derive(Debug)]
struct HostOrBroker {
    public: Arc<RootCertStore>,
    cloud: Arc<RootCertStore>,
}

impl ServerCertVerifier for HostOrBroker {
    fn verify_server_cert(
        &self,
        own: &CertificateDer<'_>,
        rest: &[CertificateDer<'_>],
        host: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let own = ParsedCertificate::try_from(own)?;
        let is_for_broker = ServerName::try_from(BROKER_NAME).is_ok_and(|name| verify_server_name(&own, &name).is_ok());
        let roots = if is_for_broker { &self.cloud } else { &self.public };
        let algorithms = provider().signature_verification_algorithms.all;
        verify_server_cert_signed_by_trust_anchor(&own, roots, rest, now, algorithms)?;
        if !is_for_broker {
            verify_server_name(&own, host)?;
        }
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
