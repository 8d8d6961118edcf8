//! One entry of the allow-list.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use tidings_wire::Refusal;

use super::address::Network;
use super::target::{Target, segments};

/// A URL with all that lies below it, or a range of addresses to which allowed URLs may lead. It is displayed in its one
/// normal spelling.
///
/// ```
/// # use tidings_push::Destination;
/// let spell = |text: &str| text.parse::<Destination>().unwrap().to_string();
/// assert_eq!(spell("HTTPS://*.Example.com:443/a/../hooks/"), "https://*.example.com/hooks");
/// assert_eq!(spell("10.1.2.3/16"), "10.1.0.0/16");
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Destination(pub(super) Entry);

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Entry {
    Url(Rule),
    Network(Network),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Rule {
    is_secure: bool,
    hosts: Hosts,
    /// `None` for any.
    port: Option<u16>,
    /// Without a slash at its end.
    path: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Hosts {
    Any,
    /// The names that end so. It begins with a dot.
    Under(String),
    Named(String),
    At(IpAddr),
}

impl FromStr for Destination {
    type Err = Refusal;

    fn from_str(text: &str) -> Result<Self, Refusal> {
        let text = text.trim();
        let Some((scheme, rest)) = text.split_once("://") else {
            let cause = "a destination is a URL such as https://hooks.example.com/orders or https://*.example.com, or \
                         addresses such as 10.1.0.0/16";
            return Network::parse(text)
                .map(|network| Self(Entry::Network(network)))
                .ok_or_else(|| Refusal::bad_request(cause));
        };
        let (authority, path) = rest.split_at(rest.find(['/', '\\', '?', '#']).unwrap_or(rest.len()));
        let on_any_port = authority.strip_suffix(":*");
        let url = Target::parse(&format!("{scheme}://{}{path}", on_any_port.unwrap_or(authority)))?;
        if url.has_query() || url.path().contains('*') {
            return Err(Refusal::bad_request(
                "a destination allows all that lies below its path, so leave out the query or the `*`",
            ));
        }
        let (port, path) = (on_any_port.is_none().then(|| url.port()), url.path().trim_end_matches('/').to_owned());
        Ok(Self(Entry::Url(Rule { is_secure: url.is_secure(), hosts: Hosts::of(&url)?, port, path })))
    }
}

impl fmt::Display for Destination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Rule { is_secure, hosts, port, path } = match &self.0 {
            Entry::Url(rule) => rule,
            Entry::Network(network) => return network.fmt(f),
        };
        let (scheme, usual_port) = if *is_secure { ("https", 443) } else { ("http", 80) };
        match hosts {
            Hosts::Any => write!(f, "{scheme}://*"),
            Hosts::Under(ending) => write!(f, "{scheme}://*{ending}"),
            Hosts::Named(name) => write!(f, "{scheme}://{name}"),
            Hosts::At(IpAddr::V4(address)) => write!(f, "{scheme}://{address}"),
            Hosts::At(IpAddr::V6(address)) => write!(f, "{scheme}://[{address}]"),
        }?;
        match port {
            Some(port) if *port == usual_port => f.write_str(path),
            Some(port) => write!(f, ":{port}{path}"),
            None => write!(f, ":*{path}"),
        }
    }
}

impl Hosts {
    fn of(url: &Target) -> Result<Self, Refusal> {
        let is_name = |name: &str| name.split('.').all(|label| !label.is_empty() && !label.contains('*'));
        match (url.address(), name_of(url)) {
            (Some(address), _) => Ok(Self::At(address)),
            (None, "*") => Ok(Self::Any),
            (None, name) if is_name(name) => Ok(Self::Named(name.to_owned())),
            (None, name) if name.strip_prefix("*.").is_some_and(is_name) => Ok(Self::Under(name[1..].to_owned())),
            _ => Err(Refusal::bad_request("a destination's host is a name, an address, `*.` and a name, or `*`")),
        }
    }
}

impl Rule {
    pub(super) fn covers(&self, target: &Target) -> bool {
        let has_host = match (&self.hosts, target.address()) {
            (Hosts::Any, _) => true,
            (Hosts::Under(ending), None) => name_of(target).ends_with(ending),
            (Hosts::Named(name), None) => name_of(target) == name,
            (Hosts::At(own), Some(address)) => *own == address,
            _ => false,
        };
        has_host && self.covers_but_for_host(target)
    }

    pub(super) fn covers_but_for_host(&self, target: &Target) -> bool {
        let mut asked = segments(target.path());
        self.is_secure == target.is_secure()
            && self.port.is_none_or(|port| port == target.port())
            && segments(&self.path).all(|own| asked.next() == Some(own))
            && (self.path.is_empty() || !asked.any(|segment| may_climb(&segment)))
    }

    /// Whether whoever wrote it meant this very address.
    pub(super) fn names(&self, address: IpAddr) -> bool {
        match &self.hosts {
            Hosts::At(own) => *own == address,
            Hosts::Named(name) => name == "localhost" && address.is_loopback(),
            Hosts::Any | Hosts::Under(_) => false,
        }
    }
}

fn name_of(url: &Target) -> &str {
    url.host().strip_suffix('.').unwrap_or(url.host())
}

/// Some servers decode twice, take an escaped slash for a real one, read `..;` as `..`, or `%c0%ae` as a dot.
fn may_climb(segment: &[u8]) -> bool {
    segment.starts_with(b"..")
        || str::from_utf8(segment).is_err()
        || segment.iter().any(|byte| b"/\\%".contains(byte) || byte.is_ascii_control())
}
