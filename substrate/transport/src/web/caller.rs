//! The caller's side of HTTP: the way to a listener, and what an unwelcome answer means.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;

use bytes::Bytes;
use http::header::{CACHE_CONTROL, HOST, PROXY_AUTHORIZATION, USER_AGENT};
use http::{Method, Request, Response, StatusCode, request};
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Incoming;
use hyper::client::conn::http1::{self, SendRequest};
use hyper_util::rt::TokioIo;

use super::LINK_PATH;
use super::listener::BUFFER_BYTES;
use super::reply::MARK;
use crate::proxy::{self, Proxy};
use crate::stream::ByteStream;
use crate::tls::Outer;
use crate::{Connector, Endpoint};

/// Of a broker's words of refusal.
const LONGEST_REASON: usize = 1024;

/// Makes connections and requests to one listener.
pub(super) struct Caller {
    endpoint: Endpoint,
    proxy: Option<Proxy>,
    tls: Option<Outer>,
}

/// One HTTP connection, which ends when this is dropped.
pub(super) struct Connection {
    pub(super) requests: SendRequest<Full<Bytes>>,
    /// The proxy's, if there is one.
    pub(super) address: SocketAddr,
}

impl Caller {
    pub(super) async fn new(endpoint: &Endpoint, connector: &Connector) -> io::Result<Self> {
        let tls = if endpoint.is_tls() { Some(Outer::new(endpoint, connector).await?) } else { None };
        Ok(Self { endpoint: endpoint.clone(), proxy: Proxy::for_endpoint(endpoint)?, tls })
    }

    /// The proxy, if it is given requests to pass on, and is not asked for a tunnel.
    fn forwarder(&self) -> Option<&Proxy> {
        self.proxy.as_ref().filter(|proxy| proxy.forwards() && self.endpoint.scheme() == "http")
    }

    pub(super) async fn connect(&self) -> io::Result<Connection> {
        let stream = match (self.forwarder(), &self.proxy) {
            (Some(proxy), _) => proxy.dial().await?,
            (None, Some(proxy)) => proxy.tunnel(&self.endpoint).await?,
            (None, None) => proxy::dial(&self.endpoint.authority()).await?,
        };
        let address = stream.peer_addr()?;
        let requests = match &self.tls {
            Some(tls) => begin(tls.secure(stream).await?).await,
            None => begin(stream).await,
        };
        Ok(Connection { requests: requests.map_err(|cause| self.broken(cause))?, address })
    }

    /// The start of a request for a link.
    pub(super) fn request(&self, method: Method) -> request::Builder {
        let (authority, prefix) = (self.endpoint.authority(), self.endpoint.path());
        let request = Request::builder()
            .method(method)
            .header(HOST, &authority)
            .header(USER_AGENT, concat!("tidings/", env!("CARGO_PKG_VERSION")))
            .header(CACHE_CONTROL, "no-store, no-transform");
        let Some(proxy) = self.forwarder() else { return request.uri(format!("{prefix}{LINK_PATH}")) };
        let request = request.uri(format!("http://{authority}{prefix}{LINK_PATH}"));
        match proxy.authorization() {
            Some(login) => request.header(PROXY_AUTHORIZATION, login),
            None => request,
        }
    }

    /// Sends a request, and requires that status of the answer.
    pub(super) async fn ask(
        &self,
        connection: &mut Connection,
        request: request::Builder,
        body: Bytes,
        wanted: StatusCode,
    ) -> io::Result<Response<Incoming>> {
        let request = request.body(Full::new(body)).map_err(|cause| io::Error::new(ErrorKind::InvalidInput, cause))?;
        let response = connection.requests.send_request(request).await.map_err(|cause| self.broken(cause))?;
        if response.status() == wanted { Ok(response) } else { Err(self.refusal(response).await) }
    }

    pub(super) fn broken(&self, cause: hyper::Error) -> io::Error {
        let who = self.forwarder().map_or("what answers there".to_owned(), Proxy::to_string);
        let (kind, what) = match cause.is_parse() {
            true => (ErrorKind::InvalidData, "does not speak HTTP"),
            false => (ErrorKind::ConnectionAborted, "broke the connection off"),
        };
        io::Error::new(kind, format!("{who} {what} ({cause}); check the scheme and port"))
    }

    /// The error for a web server that has answered, but not as a broker does.
    pub(super) fn stranger(&self, status: StatusCode) -> io::Error {
        let path = self.endpoint.path();
        let cause = format!(
            "a web server that is no Tidings broker answers there ({status} for {path}{LINK_PATH}); check the URL's \
             port and path"
        );
        io::Error::new(ErrorKind::InvalidData, cause)
    }

    /// Only a broker's own words are repeated, since a proxy's page may quote the request with its password.
    async fn refusal(&self, response: Response<Incoming>) -> io::Error {
        let status = response.status();
        let is_passing =
            status.is_server_error() || matches!(status, StatusCode::REQUEST_TIMEOUT | StatusCode::TOO_MANY_REQUESTS);
        let kind = match status {
            StatusCode::FORBIDDEN | StatusCode::UNAUTHORIZED => ErrorKind::PermissionDenied,
            _ if is_passing && status != StatusCode::NOT_IMPLEMENTED => ErrorKind::Other,
            _ => ErrorKind::InvalidData,
        };
        if response.headers().contains_key(MARK) {
            let words = Limited::new(response.into_body(), LONGEST_REASON).collect().await;
            let words = words.map(|words| words.to_bytes()).unwrap_or_default();
            let words = String::from_utf8_lossy(&words).replace(char::is_control, "");
            return io::Error::new(kind, format!("the broker answers {status}: {words}"));
        }
        let cause = match (self.forwarder(), kind) {
            (Some(proxy), _) if Proxy::is_about_login(status) => return proxy.login_failure(),
            (Some(proxy), ErrorKind::Other) => format!("{proxy} cannot reach the broker ({status})"),
            (Some(proxy), ErrorKind::PermissionDenied) => format!("{proxy} refuses to pass requests on ({status})"),
            (None, ErrorKind::Other) => format!("a web server answers there, and reaches no broker ({status})"),
            _ => return self.stranger(status),
        };
        io::Error::new(kind, cause)
    }
}

async fn begin(stream: impl ByteStream) -> hyper::Result<SendRequest<Full<Bytes>>> {
    let handshake =
        http1::Builder::new().title_case_headers(true).max_buf_size(BUFFER_BYTES).handshake(TokioIo::new(stream));
    let (requests, connection) = handshake.await?;
    tokio::spawn(connection.with_upgrades());
    Ok(requests)
}
