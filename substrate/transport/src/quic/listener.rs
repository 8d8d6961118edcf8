//! The side that is called.

use std::net::{SocketAddr, UdpSocket};
use std::pin::Pin;
use std::sync::Arc;
use std::time::Instant;
use std::{fmt, io};

use quinn::{AsyncTimer, AsyncUdpSocket, Incoming, Runtime, ServerConfig, Side, TokioRuntime};
use tokio_util::sync::CancellationToken;

use super::{link, security, settings};
use crate::overstay::overstay;
use crate::tls::Attempt;
use crate::{Door, Link, Peer, Port};

/// Callers that wait while the listener has no room, and what they may send meanwhile, each and in all.
const BACKLOG: usize = 4096;
const EARLY_BYTES: u64 = 16 << 10;
const ALL_EARLY_BYTES: u64 = 4 << 20;

pub(super) struct QuicPort {
    socket: UdpSocket,
    address: SocketAddr,
}

impl QuicPort {
    pub(super) fn bind(address: SocketAddr) -> io::Result<Self> {
        let socket = settings::socket(address)?;
        Ok(Self { address: socket.local_addr()?, socket })
    }
}

impl Port for QuicPort {
    fn address(&self) -> SocketAddr {
        self.address
    }

    fn open(self: Box<Self>, door: Door) -> io::Result<()> {
        let mut config = ServerConfig::with_crypto(security::for_listener(&door)?);
        config
            .transport_config(settings::transport(Side::Server))
            .max_incoming(BACKLOG)
            .incoming_buffer_size(EARLY_BYTES)
            .incoming_buffer_size_total(ALL_EARLY_BYTES);
        let runtime = Arc::new(BehindDoor(door.clone()));
        let endpoint = quinn::Endpoint::new(settings::endpoint(), Some(config), self.socket, runtime)?;
        door.clone().spawn(async move {
            tokio::select! {
                () = admit_callers(&endpoint, &door) => {}
                () = door.closed() => {}
            }
            tokio::select! {
                () = refuse_callers(&endpoint) => {}
                () = endpoint.wait_idle() => {}
            }
        });
        Ok(())
    }
}

async fn admit_callers(endpoint: &quinn::Endpoint, door: &Door) {
    while let Some(caller) = endpoint.accept().await {
        if caller.remote_address_validated() {
            let address = caller.remote_address();
            door.admit(door.foyer().enter(address), Box::pin(answer(caller, address, door.clone()))).await;
        } else {
            // A forged address gets a short answer, and neither a place nor a signature. Only a validated caller cannot
            // be asked to retry.
            let _ = caller.retry();
        }
    }
}

async fn refuse_callers(endpoint: &quinn::Endpoint) {
    while let Some(caller) = endpoint.accept().await {
        caller.refuse();
    }
}

async fn answer(caller: Incoming, address: SocketAddr, door: Door) -> io::Result<Box<dyn Link>> {
    let explained = |cause| security::failure(Attempt::Accepting, cause);
    let connection = caller.await.map_err(explained)?;
    let streams = [connection.accept_bi().await.map_err(explained)?, connection.accept_bi().await.map_err(explained)?];
    connection.set_max_concurrent_bi_streams(0_u8.into());
    let peer = match door.acceptor() {
        Ok(acceptor) => acceptor.judge(address, security::chain(&connection).as_deref()),
        Err(_) => Peer::at(address),
    };
    let (dropped, foyer) = (CancellationToken::new(), door.foyer().clone());
    let (link, task) = link::new(connection, streams, peer, dropped.clone());
    door.spawn(async move {
        tokio::select! {
            () = task => {}
            () = overstay(&dropped, &foyer, address) => {}
        }
    });
    Ok(link)
}

/// Runs quinn's tasks as the door's, since they hold the port.
struct BehindDoor(Door);

impl Runtime for BehindDoor {
    fn new_timer(&self, at: Instant) -> Pin<Box<dyn AsyncTimer>> {
        TokioRuntime.new_timer(at)
    }

    fn spawn(&self, task: Pin<Box<dyn Future<Output = ()> + Send>>) {
        self.0.spawn(task);
    }

    fn wrap_udp_socket(&self, socket: UdpSocket) -> io::Result<Arc<dyn AsyncUdpSocket>> {
        TokioRuntime.wrap_udp_socket(socket)
    }

    fn now(&self) -> Instant {
        TokioRuntime.now()
    }
}

impl fmt::Debug for BehindDoor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BehindDoor").finish_non_exhaustive()
    }
}
