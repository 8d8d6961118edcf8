//! Proves identities with the TLS handshake that every transport uses, and takes the datagrams' keys from it.
//!
//! TLS has no further part. Its records would protect only the stream, and not acknowledgements or lossy messages.

use std::future::poll_fn;
use std::io;
use std::task::Poll;

use rustls::ConnectionCommon;
use zeroize::Zeroizing;

use super::link::Stream;
use crate::datagram::Keys;
use crate::tls::Acceptor;
use crate::{Connector, Endpoint, Link};

const LABEL: &[u8] = b"EXPORTER-tidings-udp-1";

/// The caller's side. It speaks last in the handshake, and so repeats itself without keys until the listener uses them.
pub(super) async fn call(stream: Stream, endpoint: &Endpoint, connector: &Connector) -> io::Result<Box<dyn Link>> {
    let driver = stream.driver();
    let (tls, peer) = connector.shake_hands(stream.clone(), driver.route.remote, endpoint).await?;
    let keys = export(tls.get_ref().1, driver.link, true)?;
    drop(tls);
    driver.change(|state, now| state.successor = Some(Box::new(state.connection.successor(now, keys))));
    poll_fn(|cx| {
        let mut state = driver.lock();
        if state.successor.is_none() {
            return Poll::Ready(Ok(()));
        }
        // All that TLS could still have to say is an alert.
        if state.connection.readable()? != Some(&[]) {
            let cause = "the other side has refused this identity's certificate; its log says why";
            return Poll::Ready(Err(io::Error::new(io::ErrorKind::PermissionDenied, cause)));
        }
        state.waiting.reader = Some(cx.waker().clone());
        Poll::Pending
    })
    .await?;
    Ok(stream.into_link(peer))
}

/// The listener's side.
pub(super) async fn answer(stream: Stream, acceptor: Acceptor) -> io::Result<Box<dyn Link>> {
    let driver = stream.driver();
    let (tls, peer) = acceptor.authenticate(stream.clone(), driver.route.remote).await?;
    let keys = export(tls.get_ref().1, driver.link, false)?;
    driver.change(|state, now| state.seal(now, keys))?;
    Ok(stream.into_link(peer))
}

fn export<Side>(tls: &ConnectionCommon<Side>, link: u64, is_caller: bool) -> io::Result<Keys> {
    let mut secrets = Zeroizing::new([0; 64]);
    tls.export_keying_material(&mut secrets[..], LABEL, Some(&link.to_le_bytes())).map_err(io::Error::other)?;
    Ok(Keys::new(&secrets, is_caller))
}
