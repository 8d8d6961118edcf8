//! A tunnel through an HTTP proxy, by `CONNECT`.

use std::io::{self, ErrorKind};

use bytes::Bytes;
use http::header::{HOST, PROXY_AUTHORIZATION};
use http::{Request, StatusCode};
use http_body_util::Empty;
use hyper::client::conn::http1;
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;

use super::Proxy;
use crate::Endpoint;

pub(super) async fn open(proxy: &Proxy, stream: TcpStream, endpoint: &Endpoint) -> io::Result<TcpStream> {
    let target = endpoint.authority();
    let request = Request::connect(&target).header(HOST, &target).body(Empty::<Bytes>::new());
    let mut request = request.map_err(|cause| io::Error::new(ErrorKind::InvalidInput, cause))?;
    request.headers_mut().extend(proxy.authorization().map(|login| (PROXY_AUTHORIZATION, login)));

    let broken = |cause: hyper::Error| {
        let kind = if cause.is_parse() { ErrorKind::InvalidData } else { ErrorKind::ConnectionAborted };
        proxy.failure(kind, format!("did not answer as an HTTP proxy does ({cause}); check its scheme and port"))
    };
    let handshake = http1::Builder::new().title_case_headers(true).handshake(TokioIo::new(stream));
    let (mut sender, connection) = handshake.await.map_err(broken)?;
    // It ends with the upgrade, or with the sender.
    tokio::spawn(connection.with_upgrades());
    let response = sender.send_request(request).await.map_err(broken)?;
    if !response.status().is_success() {
        return Err(refusal(proxy, response.status(), &target));
    }
    match hyper::upgrade::on(response).await.map_err(broken)?.downcast::<TokioIo<TcpStream>>() {
        Ok(parts) if parts.read_buf.is_empty() => Ok(parts.io.into_inner()),
        _ => Err(proxy.failure(ErrorKind::InvalidData, "led to something that speaks first, which no broker does")),
    }
}

fn refusal(proxy: &Proxy, status: StatusCode, target: &str) -> io::Error {
    if Proxy::is_about_login(status) {
        proxy.login_failure()
    } else if status.is_server_error() && status != StatusCode::NOT_IMPLEMENTED {
        proxy.failure(ErrorKind::ConnectionRefused, format!("cannot reach {target} ({status})"))
    } else {
        let remedy = "have it allow CONNECT to that port, or give the broker's http:// URL, which needs no tunnel";
        proxy.failure(ErrorKind::PermissionDenied, format!("refuses a tunnel to {target} ({status}); {remedy}"))
    }
}
