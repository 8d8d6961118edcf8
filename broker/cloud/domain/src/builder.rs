//! How to join.

use std::fmt;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::time::Duration;

use tidings_transport::Endpoint;
use tidings_trust::{Identity, check_name};
use zeroize::Zeroizing;

use crate::machine::{LONGEST_NAME, MOST_URLS};
use crate::{Domain, Error, Events, driver};

const GROUP: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::new(239, 255, 74, 54), 7456);
/// Whoever can reach a member can test guesses at leisure.
const SHORTEST_SECRET: usize = 12;
const MOST_SEEDS: usize = 64;

/// The settings of one member. Made by [`Domain::builder`].
#[derive(Clone)]
#[must_use]
pub struct Builder {
    pub(crate) domain: String,
    pub(crate) name: Option<String>,
    pub(crate) listen: Vec<String>,
    pub(crate) advertise: Vec<String>,
    pub(crate) seeds: Vec<String>,
    multicast: Option<bool>,
    pub(crate) group: SocketAddrV4,
    pub(crate) interface: Option<Ipv4Addr>,
    pub(crate) is_lines_only: bool,
    pub(crate) secret: Option<Zeroizing<Vec<u8>>>,
    pub(crate) identity: Option<Identity>,
    is_insecure: bool,
    pub(crate) patience: Duration,
}

impl Builder {
    pub(crate) fn new(domain: String) -> Self {
        Self {
            domain,
            name: None,
            listen: Vec::new(),
            advertise: Vec::new(),
            seeds: Vec::new(),
            multicast: None,
            group: GROUP,
            interface: None,
            is_lines_only: false,
            secret: None,
            identity: None,
            is_insecure: false,
            patience: Duration::from_secs(3),
        }
    }

    /// The name by which the others see this member. By default it is the identity's, or else the member's id.
    pub fn name(self, name: impl Into<String>) -> Self {
        Self { name: Some(name.into()), ..self }
    }

    /// Adds a URL to listen on, with any transport. By default it is TCP on a free port: of every interface with a
    /// secret, an identity or [`insecure`](Self::insecure), and otherwise of loopback.
    pub fn listen(mut self, url: impl Into<String>) -> Self {
        self.listen.push(url.into());
        self
    }

    /// Adds a URL at which the others should dial this member, in place of those that it listens on.
    pub fn advertise(mut self, url: impl Into<String>) -> Self {
        self.advertise.push(url.into());
        self
    }

    /// Adds the URL of some member. It need not be running yet, and may be this one.
    pub fn seed(mut self, url: impl Into<String>) -> Self {
        self.seeds.push(url.into());
        self
    }

    /// Whether to find members, and send to all, by multicast. By default it does unless it has a seed.
    pub fn multicast(self, is_used: bool) -> Self {
        Self { multicast: Some(is_used), ..self }
    }

    /// The multicast group, 239.255.74.54:7456 by default. Messages use the next port.
    pub fn group(self, group: SocketAddrV4) -> Self {
        Self { group, ..self }
    }

    /// The address of the interface for multicast. By default it is the one listened on, or as the system routes.
    pub fn interface(self, address: Ipv4Addr) -> Self {
        Self { interface: Some(address), ..self }
    }

    /// Uses multicast only to find members, and never for messages.
    pub fn lines_only(self) -> Self {
        Self { is_lines_only: true, ..self }
    }

    /// Links only to those who have the same secret, and encrypts. Make it long and random.
    pub fn secret(self, secret: impl AsRef<[u8]>) -> Self {
        Self { secret: Some(Zeroizing::new(secret.as_ref().to_vec())), ..self }
    }

    /// Links only to identities that are in force in the same cloud, and encrypts. The key management center is asked
    /// at the identity's URLs. With a secret too, a member needs both.
    pub fn identity(self, identity: Identity) -> Self {
        Self { identity: Some(identity), ..self }
    }

    /// Lets a member that has neither a secret nor an identity go beyond loopback. Anybody there can then join.
    pub fn insecure(self) -> Self {
        Self { is_insecure: true, ..self }
    }

    /// How long a member may be silent before it is dropped, 3 s by default. Give all members the same.
    pub fn patience(self, patience: Duration) -> Self {
        Self { patience, ..self }
    }

    /// Joins the domain, or founds it if no member is found. It runs on the current tokio runtime.
    pub async fn join(self) -> Result<(Domain, Events), Error> {
        self.check().map_err(Error::Setting)?;
        driver::join(self).await
    }

    pub(crate) fn uses_multicast(&self) -> bool {
        self.multicast.unwrap_or(self.seeds.is_empty())
    }

    pub(crate) fn is_secure(&self) -> bool {
        self.secret.is_some() || self.identity.is_some()
    }

    /// Whether it must stay on loopback.
    pub(crate) fn is_confined(&self) -> bool {
        !self.is_secure() && !self.is_insecure
    }

    /// Reads a URL that the user has given.
    pub(crate) fn endpoint(&self, url: &str) -> Result<Endpoint, Error> {
        let endpoint: Endpoint = url.parse().map_err(|cause| Error::Setting(format!("{cause}")))?;
        if !endpoint.is_native() {
            Err(Error::Setting(format!("{}:// is a broker's gateway; give a URL such as tcp://", endpoint.scheme())))
        } else if self.is_confined() && !is_loopback(&endpoint) {
            Err(Error::Setting(beyond_loopback(endpoint.authority())))
        } else {
            Ok(endpoint)
        }
    }

    fn check(&self) -> Result<(), String> {
        check_name(&self.domain).map_err(|refusal| refusal.message)?;
        let is_fit = |name: &String| (1..=LONGEST_NAME).contains(&name.len()) && !name.contains(char::is_control);
        Err(if !self.name.as_ref().is_none_or(is_fit) {
            format!("a member's name has 1 to {LONGEST_NAME} bytes, and no control character")
        } else if self.secret.as_ref().is_some_and(|secret| secret.len() < SHORTEST_SECRET) {
            format!("a secret of under {SHORTEST_SECRET} bytes is easy to guess; make one with `openssl rand -hex 16`")
        } else if self.listen.len().max(self.advertise.len()) > MOST_URLS || self.seeds.len() > MOST_SEEDS {
            format!("a member has at most {MOST_URLS} URLs of its own, and {MOST_SEEDS} seeds")
        } else if !self.group.ip().is_multicast() || !(1..u16::MAX).contains(&self.group.port()) {
            format!("the group must be a multicast address and a port below 65535, such as {GROUP}")
        } else if !(Duration::from_millis(100)..=Duration::from_secs(3600)).contains(&self.patience) {
            "the patience must be from 100 ms to 1 h".to_owned()
        } else if let Some(interface) = self.interface.filter(|it| self.is_confined() && !it.is_loopback()) {
            beyond_loopback(interface)
        } else {
            return Ok(());
        })
    }
}

pub(crate) fn is_loopback(endpoint: &Endpoint) -> bool {
    endpoint.address().map_or(endpoint.host() == "localhost", |address| address.ip().to_canonical().is_loopback())
}

fn beyond_loopback(address: impl fmt::Display) -> String {
    format!(
        "{address} is beyond loopback, and nobody is authenticated; give the domain a secret or an identity, or accept \
         that with --insecure (`Builder::insecure`)"
    )
}

impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder").field("domain", &self.domain).field("name", &self.name).finish_non_exhaustive()
    }
}
