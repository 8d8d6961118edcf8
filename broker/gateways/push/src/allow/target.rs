//! A URL that is to be called. It is parsed once, so that what is checked is what is sent.

use std::borrow::Cow;
use std::net::IpAddr;
use std::str::FromStr;

use percent_encoding::percent_decode_str;
use tidings_wire::Refusal;
use url::{Host, Position, Url};

const LONGEST: usize = 4096;

/// An `http://` or `https://` URL, normalised: case, dot segments, default ports, and the spellings of an address.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Target(Url);

impl FromStr for Target {
    type Err = Refusal;

    fn from_str(text: &str) -> Result<Self, Refusal> {
        let target = Self::parse(text)?;
        if target.host().contains('*') {
            return Err(Refusal::bad_request(
                "a request goes to one host; a wildcard belongs among the allowed destinations",
            ));
        }
        Ok(target)
    }
}

impl Target {
    /// No refusal quotes the text, which may hold a password.
    pub(super) fn parse(text: &str) -> Result<Self, Refusal> {
        let wrong = |cause: &dyn std::fmt::Display| {
            Refusal::bad_request(format_args!(
                "the URL will not do: {cause}; one looks like https://example.com/hooks/orders"
            ))
        };
        if text.len() > LONGEST {
            return Err(wrong(&format_args!("it is longer than {LONGEST} bytes")));
        }
        let mut url = Url::parse(text).map_err(|cause| wrong(&cause))?;
        if !matches!(url.scheme(), "http" | "https") {
            return Err(wrong(&"it begins with neither http:// nor https://"));
        } else if !url.username().is_empty() || url.password().is_some() {
            return Err(wrong(&"it holds a user's name or password, which every list would show"));
        } else if url.port() == Some(0) {
            return Err(wrong(&"its port is 0"));
        }
        url.set_fragment(None);
        Ok(Self(url))
    }

    /// The scheme, host and port, which unlike the rest are no secret.
    pub fn origin(&self) -> &str {
        &self.0[..Position::BeforePath]
    }

    /// All of it. Its path and query may be secret.
    pub fn url(&self) -> &Url {
        &self.0
    }

    pub(crate) fn is_secure(&self) -> bool {
        self.0.scheme() == "https"
    }

    /// An address of version 6 has its brackets.
    pub(crate) fn host(&self) -> &str {
        self.0.host_str().unwrap_or_default()
    }

    /// If the host is one.
    pub(crate) fn address(&self) -> Option<IpAddr> {
        match self.0.host()? {
            Host::Domain(_) => None,
            Host::Ipv4(address) => Some(address.into()),
            Host::Ipv6(address) => Some(IpAddr::V6(address).to_canonical()),
        }
    }

    pub(crate) fn port(&self) -> u16 {
        self.0.port_or_known_default().unwrap_or_default()
    }

    pub(crate) fn authority(&self) -> &str {
        &self.0[Position::BeforeHost..Position::BeforePath]
    }

    pub(crate) fn path_and_query(&self) -> &str {
        &self.0[Position::BeforePath..]
    }

    pub(super) fn path(&self) -> &str {
        self.0.path()
    }

    pub(super) fn has_query(&self) -> bool {
        self.0.query().is_some()
    }
}

/// Those of a path that is empty or begins with a slash, as its server will read them.
pub(super) fn segments(path: &str) -> impl Iterator<Item = Cow<'_, [u8]>> {
    path.split('/').skip(1).map(|segment| percent_decode_str(segment).into())
}
