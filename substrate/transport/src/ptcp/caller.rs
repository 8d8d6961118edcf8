//! The side that calls, and so has to keep every slot filled.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::net::TcpStream;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::driver::{self, ParallelStream, Supply};
use super::greeting::{Greeting, Token};
use crate::{Endpoint, proxy};

const LONGEST_JOIN: Duration = Duration::from_secs(8);
/// The pause before a slot is filled again doubles while its streams fail or do not last.
const SHORTEST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

/// The link's bytes, and the address that its first stream leads to. The other streams join while it is in use.
pub(super) async fn call(endpoint: &Endpoint, slots: u8) -> io::Result<(ParallelStream, SocketAddr)> {
    let (first, token) = greet(endpoint, Greeting::Begin(slots)).await?;
    let (address, endpoint, (stream, driver, supplier)) = (first.peer_addr()?, endpoint.clone(), driver::new(slots));
    tokio::spawn(async move {
        let mut first = Some(first);
        let filling = join_all((0..slots).map(|slot| keep_filled(slot, first.take(), &endpoint, token, &supplier)));
        tokio::select! {
            biased;
            _ = filling => {}
            () = driver.run() => {}
        }
    });
    Ok((stream, address))
}

async fn keep_filled(
    slot: u8,
    mut first: Option<TcpStream>,
    endpoint: &Endpoint,
    token: Token,
    supplier: &mpsc::Sender<Supply>,
) -> Result<(), mpsc::error::SendError<Supply>> {
    let mut pause = SHORTEST_PAUSE;
    loop {
        let joined = match first.take() {
            Some(socket) => Ok(socket),
            None => Box::pin(join(endpoint, slot, token)).await,
        };
        match joined {
            Ok(socket) => {
                let (lease, since) = (CancellationToken::new(), Instant::now());
                supplier.send(Supply::Stream(slot, socket, lease.clone())).await?;
                lease.cancelled().await;
                if since.elapsed() > LONGEST_PAUSE {
                    pause = SHORTEST_PAUSE;
                }
            }
            Err(cause) if is_final(&cause) => supplier.send(Supply::Refusal(cause)).await?,
            Err(cause) => tracing::debug!(slot, %cause, "a stream of a ptcp:// link could not be opened"),
        }
        sleep(pause).await;
        pause = LONGEST_PAUSE.min(pause * 2);
    }
}

async fn join(endpoint: &Endpoint, slot: u8, token: Token) -> io::Result<TcpStream> {
    Ok(timeout(LONGEST_JOIN, greet(endpoint, Greeting::Join(slot, token))).await??.0)
}

fn is_final(cause: &io::Error) -> bool {
    use ErrorKind::{ConnectionRefused, InvalidData, PermissionDenied, Unsupported};
    matches!(cause.kind(), ConnectionRefused | InvalidData | PermissionDenied | Unsupported)
}

async fn greet(endpoint: &Endpoint, greeting: Greeting) -> io::Result<(TcpStream, Token)> {
    let mut socket = proxy::connect(endpoint).await?;
    greeting.send(&mut socket).await?;
    let cause = match (Greeting::receive(&mut socket).await?, greeting) {
        (Greeting::Welcome(token), _) => return Ok((socket, token)),
        (_, Greeting::Join(..)) => "the listener has restarted, or given the link up",
        _ => "the listener takes no more callers",
    };
    Err(io::Error::new(ErrorKind::ConnectionRefused, cause))
}
