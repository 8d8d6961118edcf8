//! URLs such as `tcp://127.0.0.1:7450`.

use std::fmt;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::str::FromStr;
use std::sync::Arc;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use url::{Position, Url};

use crate::{Port, Scheme, Transport, transport};

/// A URL that cannot be used, and why.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct BadUrl(String);

/// Where to listen or connect, and with which protocol.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Endpoint {
    url: Url,
    scheme: Scheme,
}

impl Endpoint {
    /// The transport or gateway.
    pub fn scheme(&self) -> &'static str {
        self.scheme.name
    }

    /// Whether the scheme carries the native protocol, and is not a gateway's.
    pub fn is_native(&self) -> bool {
        self.transport().is_ok()
    }

    /// Whether the scheme demands TLS. With an identity, every native one has it.
    pub fn is_tls(&self) -> bool {
        self.scheme.is_tls
    }

    /// See [`Scheme::with_overhead`].
    pub fn overhead(&self) -> u8 {
        self.scheme.overhead
    }

    /// The host's name or address, without brackets.
    pub fn host(&self) -> &str {
        self.url.host_str().unwrap_or_default().trim_matches(['[', ']'])
    }

    /// The URL's port, or else the scheme's.
    pub fn port(&self) -> u16 {
        self.url.port_or_known_default().unwrap_or(self.scheme.port)
    }

    /// `HOST:PORT`, with brackets around an IPv6 address.
    pub fn authority(&self) -> String {
        format!("{}:{}", self.url.host_str().unwrap_or_default(), self.port())
    }

    /// The path, without a final slash, and so mostly empty.
    pub fn path(&self) -> &str {
        self.url.path().trim_end_matches('/')
    }

    /// The `name=value` pairs after `?`.
    pub fn options(&self) -> impl Iterator<Item = (String, String)> {
        self.url.query_pairs().into_owned()
    }

    /// The value of one of them.
    pub fn option(&self, name: &str) -> Option<String> {
        self.options().find(|(it, _)| it == name).map(|(_, value)| value)
    }

    /// The addresses that the host and port stand for.
    pub async fn resolve(&self) -> io::Result<Vec<SocketAddr>> {
        Ok(tokio::net::lookup_host(self.authority()).await?.collect())
    }

    /// The one of them to listen on.
    pub async fn resolve_own(&self) -> io::Result<SocketAddr> {
        let addresses = self.resolve().await?;
        let address = addresses.iter().find(|address| address.is_ipv4()).or(addresses.first());
        address.copied().ok_or_else(|| io::Error::other("the host has no address"))
    }

    /// The address and port, unless the host is a name.
    pub fn address(&self) -> Option<SocketAddr> {
        Some(SocketAddr::new(self.host().parse().ok()?, self.port()))
    }

    /// The same endpoint with only the options that a listener takes, none of which names a file or a proxy.
    pub fn without_call_options(self) -> Self {
        let kept: Vec<_> = self.options().filter(|(name, _)| self.scheme.listen_options.contains(&&**name)).collect();
        let mut bare = self;
        bare.url.set_query(None);
        kept.iter().fold(bare, |endpoint, (name, value)| endpoint.with_option(name, value))
    }

    /// The same endpoint with one more option, if its scheme has that and it is not set.
    pub fn with_option(mut self, name: &str, value: &str) -> Self {
        if self.takes(name) && self.option(name).is_none() {
            // Paths and addresses stay legible.
            const ESCAPED: &AsciiSet =
                &NON_ALPHANUMERIC.remove(b'/').remove(b':').remove(b'.').remove(b'-').remove(b'_');
            let pair = format!("{name}={}", utf8_percent_encode(value, ESCAPED));
            let query = self.url.query().map_or_else(|| pair.clone(), |earlier| format!("{earlier}&{pair}"));
            self.url.set_query(Some(&query));
        }
        self
    }

    /// The same endpoint with another port.
    pub fn with_port(mut self, port: u16) -> Self {
        // Only a URL without a host has no port to set, and parsing refused those.
        let _ = self.url.set_port(Some(port));
        self
    }

    /// The same endpoint at another address.
    pub fn with_ip(mut self, ip: IpAddr) -> Self {
        // As above.
        let _ = self.url.set_ip_host(ip);
        self
    }

    /// Refuses an option that only a caller can use.
    pub fn check_for_listening(&self) -> Result<(), BadUrl> {
        match self.options().find(|(name, _)| self.is_native() && !self.scheme.listen_options.contains(&&**name)) {
            Some((name, _)) => Err(BadUrl(format!("the option `{name}` is for callers, not for a listener"))),
            None => Ok(()),
        }
    }

    /// Takes hold of `address` with the scheme's transport.
    pub fn bind(&self, address: SocketAddr) -> io::Result<Box<dyn Port>> {
        self.transport()?.bind(self, address)
    }

    pub(crate) fn transport(&self) -> io::Result<Arc<dyn Transport>> {
        transport::find(self.scheme()).ok().and_then(|(_, transport)| transport).ok_or_else(|| {
            let cause = format!("{}:// is a gateway for other clients; give the broker's tcp:// URL", self.scheme());
            io::Error::new(io::ErrorKind::Unsupported, cause)
        })
    }

    fn takes(&self, option: &str) -> bool {
        self.scheme.call_options.contains(&option) || self.scheme.listen_options.contains(&option)
    }

    /// A gateway checks its own.
    fn check_options(&self) -> Result<(), BadUrl> {
        let Some((name, _)) = self.options().find(|(name, _)| self.is_native() && !self.takes(name)) else {
            return Ok(());
        };
        let known = match [self.scheme.listen_options, self.scheme.call_options].concat().join(", ") {
            known if known.is_empty() => "none".to_owned(),
            known => known,
        };
        Err(BadUrl(format!("{}:// has no option `{name}`; it has {known}", self.scheme())))
    }
}

impl FromStr for Endpoint {
    type Err = BadUrl;

    fn from_str(text: &str) -> Result<Self, BadUrl> {
        // The text is not repeated in this message, since it holds a secret.
        let mut parts = text.split(['?', '&']);
        if parts.next().is_some_and(|authority| authority.contains('@')) {
            return Err(BadUrl("a URL must not hold a user name or password".to_owned()));
        } else if parts.any(|option| !option.starts_with("ca=") && (option.contains('@') || option.contains("%40"))) {
            let cause = "a URL must not hold a user name or password; a proxy's goes in HTTPS_PROXY or ALL_PROXY";
            return Err(BadUrl(cause.to_owned()));
        }
        let no_url = || BadUrl(format!("`{text}` is not a URL such as tcp://127.0.0.1:7450"));
        let url = Url::parse(text.trim()).ok().filter(Url::has_host).ok_or_else(no_url)?;
        let (scheme, transport) = transport::find(url.scheme()).map_err(|known| {
            BadUrl(format!("this version has no scheme {}://; it has {}://", url.scheme(), known.join("://, ")))
        })?;
        let endpoint = Self { url, scheme };
        if !scheme.has_path && !endpoint.path().is_empty() {
            return Err(no_url());
        }
        endpoint.check_options()?;
        transport.map_or(Ok(()), |it| it.check(&endpoint)).map_err(|cause| BadUrl(cause.to_string()))?;
        let port = endpoint.port();
        Ok(endpoint.with_port(port))
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let options = &self.url[Position::AfterPath..Position::AfterQuery];
        write!(f, "{}://{}{}{options}", self.scheme(), self.authority(), self.path())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parsed(text: &str) -> Result<String, String> {
        text.parse::<Endpoint>().map(|endpoint| endpoint.to_string()).map_err(|error| error.to_string())
    }

    #[test]
    fn a_missing_port_is_the_schemes_own() {
        assert_eq!(parsed("tcp://localhost").unwrap(), "tcp://localhost:7450");
        assert_eq!(parsed("stomp://[::1]?separator=.").unwrap(), "stomp://[::1]:61613?separator=.");
        assert_eq!(parsed("tcp://127.0.0.1:0").unwrap(), "tcp://127.0.0.1:0");
    }

    #[test]
    fn a_bad_url_is_refused_with_its_cause() {
        assert!(parsed("localhost:7450").unwrap_err().contains("tcp://127.0.0.1:7450"));
        assert!(parsed("ftp://localhost").unwrap_err().contains("no scheme ftp://"));
        assert!(parsed("ptcp://localhost?streams=99").unwrap_err().contains("from 1 to 32"));
        assert!(!parsed("tcp://me:hunter2@localhost").unwrap_err().contains("hunter2"));
        assert!(!parsed("ws://localhost?proxy=http://me:hunter2@proxy").unwrap_err().contains("hunter2"));
    }
}
