//! The side that calls.
//!
//! Its socket is bound to no address and connected to none, so that each packet leaves from whichever address the host
//! has then. The system tells such a socket of no closed port, so a second one is opened to [ask](refusal).

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use quinn::{ClientConfig, Connection, Side, TokioRuntime};
use tokio::io::Interest;
use tokio::net::UdpSocket;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::order::IDLE_MARK;
use super::{link, security, settings};
use crate::stream::ticks;
use crate::tls::Attempt;
use crate::{Connector, Endpoint, Link};

/// How long packets go unanswered before the port is asked whether it is open, and again.
const PATIENCE: Duration = Duration::from_millis(250);

pub(super) async fn call(endpoint: &Endpoint, connector: &Connector) -> io::Result<Box<dyn Link>> {
    let (crypto, name, attempt) = security::for_caller(endpoint, connector).await?;
    let mut config = ClientConfig::new(crypto);
    config.transport_config(settings::transport(Side::Client));
    let mut failure = io::Error::other("the host has no address");
    for address in endpoint.resolve().await?.into_iter().map(this_host_if_unspecified) {
        let outcome = tokio::select! {
            biased;
            outcome = shake_hands(config.clone(), address, &name, attempt) => outcome,
            refusal = refusal(address) => Err(refusal),
        };
        match outcome {
            Ok(connection) => return open(connection, connector).await,
            Err(cause) if cause.kind() == io::ErrorKind::PermissionDenied => return Err(cause),
            Err(cause) => failure = cause,
        }
    }
    Err(failure)
}

async fn shake_hands(
    config: ClientConfig,
    address: SocketAddr,
    name: &str,
    attempt: Attempt,
) -> io::Result<Connection> {
    let socket = settings::socket(any_address(address))?;
    let own = quinn::Endpoint::new(settings::endpoint(), None, socket, Arc::new(TokioRuntime))?;
    let connecting = own.connect_with(config, address, name);
    let connecting = connecting.map_err(|cause| io::Error::new(io::ErrorKind::InvalidInput, cause))?;
    connecting.await.map_err(|cause| security::failure(attempt, cause))
}

async fn open(connection: Connection, connector: &Connector) -> io::Result<Box<dyn Link>> {
    let main = connection.open_bi().await.map_err(super::lost)?;
    let mut urgent = connection.open_bi().await.map_err(super::lost)?;
    // The listener learns of a stream, and of those before it, by its first bytes.
    urgent.0.write_all(&IDLE_MARK).await?;
    let peer = connector.judge(connection.remote_address(), security::chain(&connection).as_deref());
    let (link, task) = link::new(connection.clone(), [main, urgent], peer, CancellationToken::new());
    tokio::spawn(async move {
        tokio::select! {
            () = task => {}
            () = close_if_deserted(&connection) => {}
        }
    });
    Ok(link)
}

/// Closes a connection whose listener has died. It never ends, since what has arrived may yet be read.
async fn close_if_deserted(connection: &Connection) {
    let counts = || {
        let stats = connection.stats();
        (stats.udp_tx.datagrams, stats.udp_rx.datagrams)
    };
    let (mut clock, mut before) = (ticks(PATIENCE), counts());
    while connection.close_reason().is_none() {
        clock.tick().await;
        let now = counts();
        if now.0 > before.0 && now.1 == before.1 {
            // Other errors may pass, as when this host is between two networks.
            let refusal = timeout(PATIENCE, refusal(connection.remote_address())).await;
            if refusal.is_ok_and(|cause| cause.kind() == io::ErrorKind::ConnectionRefused) && counts().1 == now.1 {
                connection.close(link::CLOSED, b"");
            }
        }
        before = now;
    }
    std::future::pending().await
}

/// Waits until the network says that `address` cannot be reached. A listener ignores the byte that is sent for that.
async fn refusal(address: SocketAddr) -> io::Error {
    let ask = async || -> io::Result<std::convert::Infallible> {
        let socket = UdpSocket::bind(any_address(address)).await?;
        socket.connect(address).await?;
        loop {
            socket.send(&[0]).await?;
            let error =
                socket.async_io(Interest::ERROR, || socket.take_error()?.ok_or(io::ErrorKind::WouldBlock.into()));
            if let Ok(error) = timeout(PATIENCE, error).await {
                return Err(error?);
            }
        }
    };
    let Err(cause) = ask().await;
    cause
}

fn any_address(peer: SocketAddr) -> SocketAddr {
    SocketAddr::new(if peer.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() }, 0)
}

/// As for TCP, so that the URL of a listener on every address can be called.
fn this_host_if_unspecified(mut address: SocketAddr) -> SocketAddr {
    match address.ip() {
        IpAddr::V4(Ipv4Addr::UNSPECIFIED) => address.set_ip(Ipv4Addr::LOCALHOST.into()),
        IpAddr::V6(Ipv6Addr::UNSPECIFIED) => address.set_ip(Ipv6Addr::LOCALHOST.into()),
        _ => {}
    }
    address
}
