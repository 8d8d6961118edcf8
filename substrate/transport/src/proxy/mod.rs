//! TCP connections, through a proxy where one is called for.

mod choice;
mod socks;
mod tunnel;

use std::time::Duration;
use std::{fmt, io};

use base64::prelude::{BASE64_STANDARD, Engine};
use http::{HeaderValue, StatusCode};
use tokio::net::TcpStream;
use tokio::time::timeout;
use zeroize::Zeroizing;

use crate::{Endpoint, tcp};

/// A little less than a client waits for its link, so that the error can name the proxy.
const ANSWER_TIME: Duration = Duration::from_secs(9);

/// A connection that leads to the endpoint.
pub(crate) async fn connect(endpoint: &Endpoint) -> io::Result<TcpStream> {
    match Proxy::for_endpoint(endpoint)? {
        Some(proxy) => proxy.tunnel(endpoint).await,
        None => dial(&endpoint.authority()).await,
    }
}

/// A connection straight to `HOST:PORT`.
pub(crate) async fn dial(authority: &str) -> io::Result<TcpStream> {
    let stream = TcpStream::connect(authority).await?;
    tcp::tune(&stream)?;
    Ok(stream)
}

/// A proxy that the user has named. It has no `Debug`, since it holds a password.
pub(crate) struct Proxy {
    protocol: Protocol,
    /// `HOST:PORT`.
    authority: String,
    is_loopback: bool,
    login: Option<Login>,
    /// The variable or option that names it.
    source: String,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Protocol {
    Http,
    Socks5,
}

struct Login {
    user: Vec<u8>,
    password: Zeroizing<Vec<u8>>,
}

impl Proxy {
    /// The one that the endpoint's options or the environment call for.
    pub(crate) fn for_endpoint(endpoint: &Endpoint) -> io::Result<Option<Self>> {
        choice::choose(endpoint, &|name| std::env::var(name).ok())
    }

    /// Whether it passes plain HTTP requests on, with no need of a tunnel.
    pub(crate) fn forwards(&self) -> bool {
        self.protocol == Protocol::Http
    }

    /// A connection to the proxy itself.
    pub(crate) async fn dial(&self) -> io::Result<TcpStream> {
        let dialled = timeout(ANSWER_TIME, dial(&self.authority)).await.unwrap_or(Err(io::ErrorKind::TimedOut.into()));
        dialled.map_err(|cause| self.failure(cause.kind(), format!("cannot be reached: {cause}")))
    }

    /// A connection through it. The proxy resolves the endpoint's name.
    pub(crate) async fn tunnel(&self, endpoint: &Endpoint) -> io::Result<TcpStream> {
        let opening = async {
            let stream = self.dial().await?;
            match self.protocol {
                Protocol::Http => tunnel::open(self, stream, endpoint).await,
                Protocol::Socks5 => socks::open(self, stream, endpoint).await,
            }
        };
        timeout(ANSWER_TIME, opening).await.map_err(|_| {
            let what = format!("has opened no tunnel to {} within {ANSWER_TIME:?}", endpoint.authority());
            self.failure(io::ErrorKind::TimedOut, what)
        })?
    }

    /// For `Proxy-Authorization`.
    pub(crate) fn authorization(&self) -> Option<HeaderValue> {
        let Login { user, password } = self.login.as_ref()?;
        let pair = Zeroizing::new([user, &b":"[..], password].concat());
        let mut value = HeaderValue::try_from(format!("Basic {}", BASE64_STANDARD.encode(&*pair))).ok()?;
        value.set_sensitive(true);
        Some(value)
    }

    /// Whether a status turns down its login. Some proxies, tinyproxy among them, say 401 to a wrong password.
    pub(crate) fn is_about_login(status: StatusCode) -> bool {
        matches!(status, StatusCode::PROXY_AUTHENTICATION_REQUIRED | StatusCode::UNAUTHORIZED)
    }

    /// The error for a login that is wrong, or missing.
    pub(crate) fn login_failure(&self) -> io::Error {
        let variable = if self.source == choice::OPTION { "ALL_PROXY" } else { &self.source };
        let what =
            if self.login.is_some() { "refused the user name or password" } else { "demands a user name and password" };
        let remedy =
            format!("give them in the proxy's URL in {variable}, as USER:PASSWORD and an at sign before the host");
        self.failure(io::ErrorKind::PermissionDenied, format!("{what}; {remedy}"))
    }

    fn failure(&self, kind: io::ErrorKind, what: impl fmt::Display) -> io::Error {
        io::Error::new(kind, format!("{self} {what}"))
    }
}

impl fmt::Display for Proxy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the proxy at {} (from {})", self.authority, self.source)
    }
}
