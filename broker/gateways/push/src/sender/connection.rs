//! One connection, to an address that has been checked.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Incoming;
use hyper::client::conn::http1::{Builder, SendRequest};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::time::{Instant, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::resolver::Resolver;
use super::{Roots, SendError};
use crate::{AllowList, Target};

/// Of an answer's head, and of its body.
const MOST_BYTES: usize = 64 << 10;
const TIME_FOR_A_BODY: Duration = Duration::from_secs(1);
/// Firewalls forget a silent connection without telling either end.
const LONGEST_IDLE: Duration = Duration::from_secs(60);
/// Unless it is the host's last, which has whatever time is left.
const TIME_FOR_AN_ADDRESS: Duration = Duration::from_secs(2);

pub(super) struct Connection {
    pub(super) address: IpAddr,
    requests: SendRequest<Full<Bytes>>,
    last_used: Instant,
    _driver: AbortOnDropHandle<hyper::Result<()>>,
}

impl Connection {
    pub(super) async fn open(
        target: &Target,
        allowed: &AllowList,
        resolver: &Resolver,
        roots: &Roots,
    ) -> Result<Self, SendError> {
        let (stream, address) = dial(&resolve(target, allowed, resolver).await?).await?;
        if target.is_secure() {
            Self::over(roots.secure(target, stream).await?, address).await
        } else {
            Self::over(stream, address).await
        }
    }

    async fn over(
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        address: IpAddr,
    ) -> Result<Self, SendError> {
        let handshake = Builder::new().max_buf_size(MOST_BYTES).handshake(TokioIo::new(stream));
        let (requests, driver) = handshake.await.map_err(|cause| SendError::during("begin HTTP", &cause))?;
        Ok(Self { address, requests, last_used: Instant::now(), _driver: AbortOnDropHandle::new(tokio::spawn(driver)) })
    }

    pub(super) fn is_fresh(&self) -> bool {
        self.last_used.elapsed() < LONGEST_IDLE
    }

    pub(super) async fn send(&mut self, request: Request<Full<Bytes>>) -> hyper::Result<Response<Incoming>> {
        self.requests.ready().await?;
        self.requests.send_request(request).await
    }

    /// Skips an answer's body. One that is long or slow costs the connection instead.
    pub(super) async fn after(self, body: Incoming) -> Option<Self> {
        timeout(TIME_FOR_A_BODY, Limited::new(body, MOST_BYTES).collect()).await.ok()?.ok()?;
        Some(self.used())
    }

    pub(super) fn used(self) -> Self {
        Self { last_used: Instant::now(), ..self }
    }
}

/// The host's addresses that may be dialled. They are dialled as they are, so a second lookup cannot give others.
async fn resolve(target: &Target, allowed: &AllowList, resolver: &Resolver) -> Result<Vec<SocketAddr>, SendError> {
    let mut addresses: Vec<_> = match target.address() {
        Some(address) => vec![SocketAddr::new(address, target.port())],
        None => {
            let found = resolver.look_up(target.host(), target.port()).await;
            found.map_err(|cause| SendError::during(&format!("resolve {}", target.host()), &cause))?
        }
    };
    let mut refusal = None;
    addresses.retain(|address| allowed.permit_address(target, address.ip()).map_err(|it| refusal = Some(it)).is_ok());
    match refusal {
        Some(refusal) if addresses.is_empty() => Err(SendError::NotAllowed(refusal)),
        _ => Ok(addresses),
    }
}

async fn dial(addresses: &[SocketAddr]) -> Result<(TcpStream, IpAddr), SendError> {
    let connect = |address: SocketAddr| async move {
        let connected = TcpStream::connect(address).await.and_then(|stream| stream.set_nodelay(true).map(|()| stream));
        let stream = connected.map_err(|cause| SendError::during(&format!("connect to {address}"), &cause))?;
        Ok((stream, address.ip()))
    };
    let (last, earlier) = addresses.split_last().ok_or_else(|| SendError::Failed("the host has no address".into()))?;
    for &address in earlier {
        if let Ok(Ok(connected)) = timeout(TIME_FOR_AN_ADDRESS, connect(address)).await {
            return Ok(connected);
        }
    }
    connect(*last).await
}
