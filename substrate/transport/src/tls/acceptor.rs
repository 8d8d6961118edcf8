//! The side that is called.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use rustls::ServerConfig;
use rustls::pki_types::CertificateDer;
use rustls::server::NoServerSessionStorage;
use rustls::version::TLS13;
use tidings_trust::{Anchor, BROKER_NAME};
use tidings_wire::frame::FrameBuffer;
use tidings_wire::{Code, Refusal};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio_rustls::LazyConfigAcceptor;
use tokio_rustls::server::TlsStream;

use super::certificate::{Shown, invalid};
use super::explain::{Attempt, failure};
use super::stream::Socket;
use super::verify::{AnyKey, Authority};
use super::{Certificate, is_client_hello, provider};
use crate::stream::{self, ByteStream, linger};
use crate::{Link, Peer, tcp};

/// The fatal alert `unrecognized_name`.
const NO_SUCH_NAME: &[u8] = &[0x15, 3, 3, 0, 2, 2, 112];

const NO_IDENTITY: &str = "this cloud has a key management center, and lets nobody in without an identity; give \
                           --identity FILE or, to a broker that is to join, --invite FILE";
const NO_TLS: &str = "this port speaks only TLS; give its tls:// URL";

/// Answers TLS handshakes. It is cheap to clone.
///
/// The caller bounds each wait, and the number of them with a [`Foyer`](crate::Foyer).
#[derive(Clone)]
pub struct Acceptor {
    /// For callers that ask for the fixed name.
    mutual: Option<(Arc<ServerConfig>, Arc<Authority>)>,
    public: Arc<ServerConfig>,
}

impl Acceptor {
    /// For a broker or a key management center of the anchor's cloud, with the certificate that it was issued. Callers
    /// without an identity are shown `public` instead, if there is one.
    pub fn new(anchor: &Anchor, issued: &Certificate, public: Option<&Certificate>) -> io::Result<Self> {
        let mutual = ServerConfig::builder_with_provider(provider())
            .with_protocol_versions(&[&TLS13])
            .map_err(invalid)?
            .with_client_cert_verifier(Arc::new(AnyKey))
            .with_cert_resolver(Arc::new(Shown(issued.clone())));
        let mutual = Some((without_resumption(mutual), Arc::new(Authority::new(anchor)?)));
        Ok(Self { mutual, ..Self::anonymous(public.unwrap_or(issued))? })
    }

    /// For a broker without a key management center, which asks nobody for a key.
    pub fn anonymous(certificate: &Certificate) -> io::Result<Self> {
        let public = ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .map_err(invalid)?
            .with_no_client_auth()
            .with_cert_resolver(Arc::new(Shown(certificate.clone())));
        Ok(Self { mutual: None, public: without_resumption(public) })
    }

    /// Accepts a caller of the native protocol. Unless this acceptor is anonymous, the link's [`Peer`] has a key.
    ///
    /// A caller that lacks TLS or a key is sent a `close` that says so. The error is for [`Ticket::report`]; one of the
    /// kind `UnexpectedEof` means only that the caller left.
    ///
    /// [`Ticket::report`]: crate::Ticket::report
    pub async fn accept(&self, stream: TcpStream) -> io::Result<Box<dyn Link>> {
        let address = stream.peer_addr()?;
        tcp::tune(&stream)?;
        self.accept_over(stream, address).await
    }

    /// Whether it is not anonymous.
    pub fn demands_identity(&self) -> bool {
        self.mutual.is_some()
    }

    /// What to answer the native protocol with, for a transport that has a handshake of its own.
    pub(crate) fn terms(&self) -> &ServerConfig {
        self.mutual.as_ref().map_or(&self.public, |(mutual, _)| mutual)
    }

    /// As [`Acceptor::accept`], over any stream.
    pub(crate) async fn accept_over(&self, stream: impl ByteStream, address: SocketAddr) -> io::Result<Box<dyn Link>> {
        let (stream, peer) = self.authenticate(stream, address).await?;
        Ok(stream::link(stream, peer))
    }

    pub(crate) async fn authenticate<S: ByteStream>(
        &self,
        stream: S,
        address: SocketAddr,
    ) -> io::Result<(TlsStream<Socket<S>>, Peer)> {
        let mut socket = Socket::new(stream);
        while socket.input.unread().len() < 3 {
            if !socket.input.fill(&mut socket.stream).await? {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
        if !is_client_hello(socket.input.unread()) {
            return Err(turn_away(socket, if self.mutual.is_some() { NO_IDENTITY } else { NO_TLS }).await);
        }
        let stream = self.shake_hands(socket).await?;
        let peer = self.judge(address, stream.get_ref().1.peer_certificates());
        if self.mutual.is_some() && peer.key.is_none() {
            return Err(turn_away(stream, NO_IDENTITY).await);
        }
        Ok((stream, peer))
    }

    /// The caller that has shown `chain`.
    pub(crate) fn judge(&self, address: SocketAddr, chain: Option<&[CertificateDer<'_>]>) -> Peer {
        self.mutual.as_ref().map_or_else(|| Peer::at(address), |(_, authority)| authority.judge(address, chain))
    }

    /// Accepts a caller of a gateway's protocol. Whoever writes to the stream must flush it.
    pub async fn accept_stream(
        &self,
        stream: TcpStream,
    ) -> io::Result<impl AsyncRead + AsyncWrite + Send + Unpin + use<>> {
        tcp::tune(&stream)?;
        self.shake_hands(Socket::new(stream)).await
    }

    async fn shake_hands<S: ByteStream>(&self, socket: Socket<S>) -> io::Result<TlsStream<Socket<S>>> {
        let explained = |cause| failure(Attempt::Accepting, cause);
        let mut begun = LazyConfigAcceptor::new(Default::default(), socket).await.map_err(explained)?;
        let config = match (begun.client_hello().server_name() == Some(BROKER_NAME), &self.mutual) {
            (false, _) => self.public.clone(),
            (true, Some((mutual, _))) => mutual.clone(),
            (true, None) => {
                say_last(&mut begun.io, NO_SUCH_NAME).await;
                return Err(denied("the caller has an identity, and this broker has no key management center"));
            }
        };
        begun.into_stream(config).await.map_err(explained)
    }
}

fn without_resumption(mut config: ServerConfig) -> Arc<ServerConfig> {
    (config.session_storage, config.send_tls13_tickets) = (Arc::new(NoServerSessionStorage {}), 0);
    Arc::new(config)
}

fn denied(cause: &str) -> io::Error {
    io::Error::new(io::ErrorKind::PermissionDenied, cause)
}

async fn turn_away(mut stream: impl AsyncRead + AsyncWrite + Unpin, cause: &str) -> io::Error {
    let mut frames = FrameBuffer::default();
    frames.close_with(&Refusal::new(Code::Denied, cause));
    say_last(&mut stream, &frames.take()).await;
    denied(cause)
}

async fn say_last(stream: &mut (impl AsyncRead + AsyncWrite + Unpin), bytes: &[u8]) {
    if stream.write_all(bytes).await.is_ok() && stream.shutdown().await.is_ok() {
        linger(|cx, buffer| buffer.poll_fill(cx, stream)).await;
    }
}
