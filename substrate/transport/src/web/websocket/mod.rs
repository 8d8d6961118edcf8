//! The opening of a WebSocket (RFC 6455), on both sides.

mod ration;
mod stream;

use std::io;
use std::net::SocketAddr;

use bytes::Bytes;
use http::header::{
    CONNECTION, SEC_WEBSOCKET_ACCEPT, SEC_WEBSOCKET_KEY, SEC_WEBSOCKET_PROTOCOL, SEC_WEBSOCKET_VERSION, UPGRADE,
};
use http::{HeaderValue, Method, Request, StatusCode};
use hyper::body::Incoming;
use hyper::upgrade::Upgraded;
use hyper_util::rt::TokioIo;
use tokio_tungstenite::tungstenite::handshake::client::generate_key;
use tokio_tungstenite::tungstenite::handshake::derive_accept_key;

use self::stream::{Side, WebSocket};
use super::Speaker;
use super::caller::Caller;
use super::listener::Visit;
use super::reply::{self, Reply};

const PROTOCOL: HeaderValue = HeaderValue::from_static("websocket");
const VERSION: HeaderValue = HeaderValue::from_static("13");

const NO_UPGRADE: &str = "this is where a Tidings link begins, and the request asks for no WebSocket of version 13; if \
                          something on the way removed its Upgrade header, use http:// or https:// in place of ws:// \
                          or wss://";

pub(super) async fn connect(caller: &Caller) -> io::Result<(WebSocket, SocketAddr)> {
    let (mut connection, key) = (caller.connect().await?, generate_key());
    let request = caller
        .request(Method::GET)
        .header(CONNECTION, "Upgrade")
        .header(UPGRADE, PROTOCOL)
        .header(SEC_WEBSOCKET_VERSION, VERSION)
        .header(SEC_WEBSOCKET_KEY, &key);
    let response = caller.ask(&mut connection, request, Bytes::new(), StatusCode::SWITCHING_PROTOCOLS).await?;
    if response.headers().get(SEC_WEBSOCKET_ACCEPT).is_none_or(|proof| *proof != derive_accept_key(key.as_bytes())) {
        return Err(caller.stranger(response.status()));
    }
    let upgraded = hyper::upgrade::on(response).await.map_err(|cause| caller.broken(cause))?;
    Ok((WebSocket::new(TokioIo::new(upgraded), Side::Caller, None).await, connection.address))
}

/// The subprotocols that a request asks for, the most wanted first.
pub(super) fn offers<B>(request: &Request<B>) -> impl Iterator<Item = &str> {
    let lists = request.headers().get_all(SEC_WEBSOCKET_PROTOCOL).into_iter().filter_map(|list| list.to_str().ok());
    lists.flat_map(|list| list.split(',')).map(str::trim)
}

/// Answers a request for a WebSocket, and leaves the upgrade with the visit. Without a subprotocol it is a link.
pub(super) fn accept(request: Request<Incoming>, visit: &Visit, spoken: Option<(Speaker, HeaderValue)>) -> Reply {
    let headers = request.headers();
    let has = |name, value: HeaderValue| {
        headers.get(name).is_some_and(|given: &HeaderValue| given.as_bytes().eq_ignore_ascii_case(value.as_bytes()))
    };
    let key = headers.get(SEC_WEBSOCKET_KEY).filter(|_| has(UPGRADE, PROTOCOL) && has(SEC_WEBSOCKET_VERSION, VERSION));
    let Some(proof) = key.and_then(|key| HeaderValue::try_from(derive_accept_key(key.as_bytes())).ok()) else {
        let mut reply = reply::text(StatusCode::UPGRADE_REQUIRED, NO_UPGRADE);
        reply.headers_mut().extend([(UPGRADE, PROTOCOL), (SEC_WEBSOCKET_VERSION, VERSION)]);
        return reply;
    };
    let (speaker, subprotocol) = spoken.unzip();
    *visit.upgrade.lock() = Some((hyper::upgrade::on(request), speaker));
    let mut reply = reply::empty(StatusCode::SWITCHING_PROTOCOLS);
    reply.headers_mut().extend(subprotocol.map(|name| (SEC_WEBSOCKET_PROTOCOL, name)));
    let connection = HeaderValue::from_static("Upgrade");
    reply.headers_mut().extend([(CONNECTION, connection), (UPGRADE, PROTOCOL), (SEC_WEBSOCKET_ACCEPT, proof)]);
    reply
}

/// The stream of a connection whose upgrade is done.
pub(super) async fn accepted(upgraded: Upgraded, visit: &Visit, speaker: Option<&Speaker>) -> WebSocket {
    let side = Side::Listener(visit.site.clone(), visit.guest.address());
    WebSocket::new(TokioIo::new(upgraded), side, speaker).await
}
