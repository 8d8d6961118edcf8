//! The side that calls. Each of its links has a socket to itself.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::slice::ChunksMut;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::time::{timeout, timeout_at};

use super::driver::Driver;
use super::greeting::{self, Reply};
use super::link::Stream;
use super::secure;
use crate::datagram::{Ending, Header, Route, Socket};
use crate::{Connector, Endpoint, Link, Peer};

const FIRST_RETRY: Duration = Duration::from_millis(50);
const LONGEST_RETRY: Duration = Duration::from_secs(1);
/// How long an address may be silent if the host has another, and if not.
const SHORT_PATIENCE: Duration = Duration::from_secs(2);
const LONG_PATIENCE: Duration = Duration::from_secs(60);

const NO_IDENTITIES: &str = "what answers there has no key management center, and so knows no identities; check the \
                             URL's port, leave out the identity, or start that broker with --kmc";

pub(super) async fn connect(endpoint: &Endpoint, connector: &Connector) -> io::Result<Box<dyn Link>> {
    let stream = reach(endpoint, connector.has_identity()).await?;
    if connector.has_identity() {
        return secure::call(stream, endpoint, connector).await;
    }
    let peer = Peer::at(stream.driver().route.remote);
    Ok(stream.into_link(peer))
}

async fn reach(endpoint: &Endpoint, has_identity: bool) -> io::Result<Stream> {
    let mut addresses = endpoint.resolve().await?;
    // A listener that is given a name prefers IPv4.
    addresses.sort_by_key(SocketAddr::is_ipv6);
    let mut failure = io::Error::other("the host has no address");
    for (index, &address) in addresses.iter().enumerate() {
        let patience = if index + 1 < addresses.len() { SHORT_PATIENCE } else { LONG_PATIENCE };
        failure = match timeout(patience, call(address, has_identity)).await {
            Ok(Err(cause)) if cause.kind() != ErrorKind::PermissionDenied => cause,
            Ok(outcome) => return outcome,
            Err(_) => io::Error::new(ErrorKind::TimedOut, "nothing answers; check that UDP may pass, or use tcp://"),
        };
    }
    Err(failure)
}

async fn call(address: SocketAddr, has_identity: bool) -> io::Result<Stream> {
    let (socket, address) = open_socket(address)?;
    let driver = Driver::new(socket.clone(), address.into(), u64::from_le_bytes(tidings_trust::random()));
    greet(&socket, &driver, has_identity).await?;
    let (stream, running) = (Stream::new(driver.clone()), driver.clone().run());
    tokio::spawn(async move {
        tokio::select! {
            () = running => {}
            () = listen(&socket, &driver) => {}
        }
    });
    Ok(stream)
}

/// Also returns the address that answers will come from, which differs if a wildcard was called.
fn open_socket(address: SocketAddr) -> io::Result<(Arc<Socket>, SocketAddr)> {
    let any: IpAddr = if address.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    let mut socket = UdpSocket::bind((any, 0))?;
    // Only a connected socket is told that nobody listens.
    socket.connect(address)?;
    let address = socket.peer_addr()?;
    if cfg!(not(target_os = "linux")) {
        // Other systems refuse to be given an address to send to once they have one.
        socket = UdpSocket::bind((any, 0))?;
    }
    Ok((Arc::new(Socket::new(socket)?), address))
}

async fn greet(socket: &Socket, driver: &Driver, has_identity: bool) -> io::Result<()> {
    let (mut cookie, mut wait, mut hello_at) = (greeting::Cookie::default(), FIRST_RETRY, Instant::now());
    loop {
        if hello_at <= Instant::now() {
            socket.send_one(driver.route, &greeting::hello(driver.link, &cookie));
            (hello_at, wait) = (Instant::now() + wait, LONGEST_RETRY.min(wait * 3 / 2));
        }
        let mut reply = None;
        let receiving = receive(socket, driver, |it| reply = reply.filter(|&it| it == Reply::Welcome).or(Some(it)));
        timeout_at(hello_at.into(), receiving).await.unwrap_or(Ok(()))?;
        match reply {
            Some(Reply::Welcome) => return Ok(()),
            // The listener turns away a caller that lacks an identity, as with any other transport.
            Some(Reply::Cookie { demands_identity: false, .. }) if has_identity => {
                return Err(io::Error::new(ErrorKind::PermissionDenied, NO_IDENTITIES));
            }
            Some(Reply::Cookie { cookie: fresh, .. }) if fresh != cookie => {
                (cookie, wait, hello_at) = (fresh, FIRST_RETRY, Instant::now());
            }
            Some(Reply::RESET) => {
                return Err(io::Error::new(ErrorKind::ConnectionRefused, "the other side takes no more callers"));
            }
            Some(Reply::Reset { version }) => {
                let ours = Header::VERSION;
                let cause = format!("the other side has version {version} of udp:// and this has {ours}; use tcp://");
                return Err(io::Error::new(ErrorKind::Unsupported, cause));
            }
            Some(Reply::Cookie { .. }) | None => {}
        }
    }
}

async fn listen(socket: &Socket, driver: &Driver) {
    loop {
        let mut is_reset = false;
        match receive(socket, driver, |reply| is_reset |= matches!(reply, Reply::Reset { .. })).await {
            Err(cause) if cause.kind() == ErrorKind::ConnectionRefused => {
                // The system reports that before the datagrams that came earlier, which may be the peer's last.
                while socket.try_receive(|route, run| deliver(driver, route, run, &mut drop)).is_ok() {}
                driver.end(Ending::Refused);
            }
            _ if is_reset => driver.end(Ending::Forgotten),
            // A network that is unreachable now may be back in a moment.
            _ => {}
        }
        tokio::task::yield_now().await;
    }
}

async fn receive(socket: &Socket, driver: &Driver, mut replied: impl FnMut(Reply)) -> io::Result<()> {
    socket.receive(|route, run| deliver(driver, route, run, &mut replied)).await
}

/// Hands the link its datagrams, and `replied` the others.
fn deliver(driver: &Driver, route: Route, run: ChunksMut<'_, u8>, replied: &mut impl FnMut(Reply)) {
    let expected = driver.route.remote;
    if (route.remote.ip(), route.remote.port()) == (expected.ip(), expected.port()) {
        driver.change(|state, now| {
            for datagram in run {
                match Reply::parse(driver.link, datagram) {
                    Some(reply) => replied(reply),
                    None => state.handle_datagram(now, datagram),
                }
            }
        });
    }
}
