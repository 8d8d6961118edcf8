//! URLs such as `tcp://127.0.0.1:7450`.

use std::fmt;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::str::FromStr;

use url::Url;

/// Each scheme, with the port that it has when the URL names none.
const SCHEMES: [(&str, u16); 4] = [("tcp", 7450), ("tls", 7450), ("stomp", 61613), ("stomps", 61614)];

/// A URL that cannot be used, and why.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct BadUrl(String);

/// Where to listen or connect, and with which protocol.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Endpoint(Url);

impl Endpoint {
    /// The transport or gateway.
    pub fn scheme(&self) -> &str {
        self.0.scheme()
    }

    /// Whether the scheme carries the native protocol, and is not a gateway's.
    pub fn is_native(&self) -> bool {
        matches!(self.scheme(), "tcp" | "tls")
    }

    /// Whether the scheme demands TLS. With an identity, `tcp://` has it too.
    pub fn is_tls(&self) -> bool {
        matches!(self.scheme(), "tls" | "stomps")
    }

    /// The host's name or address, without brackets.
    pub fn host(&self) -> &str {
        self.0.host_str().unwrap_or_default().trim_matches(['[', ']'])
    }

    /// The `name=value` pairs after `?`.
    pub fn options(&self) -> impl Iterator<Item = (String, String)> {
        self.0.query_pairs().into_owned()
    }

    /// The addresses that the host and port stand for.
    pub async fn resolve(&self) -> io::Result<Vec<SocketAddr>> {
        let address = format!("{}:{}", self.0.host_str().unwrap_or_default(), self.0.port().unwrap_or_default());
        Ok(tokio::net::lookup_host(address).await?.collect())
    }

    /// The address and port, unless the host is a name.
    pub fn address(&self) -> Option<SocketAddr> {
        let host: IpAddr = self.host().parse().ok()?;
        Some(SocketAddr::new(host, self.0.port()?))
    }

    /// The same endpoint with nothing after `?`.
    pub fn without_options(mut self) -> Self {
        self.0.set_query(None);
        self
    }

    /// The same endpoint with another port.
    pub fn with_port(mut self, port: u16) -> Self {
        // Only a URL without a host has no port to set, and parsing refused those.
        let _ = self.0.set_port(Some(port));
        self
    }
}

impl FromStr for Endpoint {
    type Err = BadUrl;

    fn from_str(text: &str) -> Result<Self, BadUrl> {
        // The text is not repeated in this message, since it holds a secret.
        if text.split('?').next().is_some_and(|authority| authority.contains('@')) {
            return Err(BadUrl("a URL must not hold a user name or password".to_owned()));
        }
        let url = Url::parse(text.trim()).ok().filter(|url| url.has_host() && matches!(url.path(), "" | "/"));
        let url = url.ok_or_else(|| BadUrl(format!("`{text}` is not a URL such as tcp://127.0.0.1:7450")))?;
        let Some(&(_, default_port)) = SCHEMES.iter().find(|(scheme, _)| *scheme == url.scheme()) else {
            let known = SCHEMES.map(|(scheme, _)| format!("{scheme}://")).join(", ");
            return Err(BadUrl(format!("this version has no scheme {}://; it has {known}", url.scheme())));
        };
        let port = url.port().unwrap_or(default_port);
        Ok(Self(url).with_port(port))
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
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
        assert!(!parsed("tcp://me:hunter2@localhost").unwrap_err().contains("hunter2"));
    }
}
