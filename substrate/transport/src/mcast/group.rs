//! Where multicast datagrams go, and through which interface.

use std::fmt;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};

use crate::Endpoint;
use crate::multicast::Interface;

/// Both are scoped to a site, so that no border router passes them on.
const USUAL_V4: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::new(239, 255, 74, 53)), 7455);
const USUAL_V6: SocketAddr = SocketAddr::new(IpAddr::V6(Ipv6Addr::new(0xff15, 0, 0, 0, 0, 0, 0, 0x7453)), 7455);

/// A multicast address, on one interface of this host.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Group {
    address: SocketAddr,
    pub(super) interface: Interface,
    ttl: u8,
}

impl Group {
    /// `address` on the interface that has the address `interface`. A wildcard leaves the choice to the routing table.
    pub fn new(address: SocketAddr, interface: IpAddr) -> io::Result<Self> {
        if !address.ip().is_multicast() || address.port() == 0 {
            return Err(invalid(format!("{address} is not a multicast address and port such as {USUAL_V4}")));
        }
        let interface = match interface.to_canonical() {
            wildcard if wildcard.is_unspecified() => usual_interface(address)?,
            own => own,
        };
        let all = if_addrs::get_if_addrs()?;
        // The loopback interface answers to a whole network, of which it lists one address.
        let owner = all.iter().find(|it| it.ip() == interface || interface.is_loopback() && it.is_loopback());
        let Some(owner) = owner else {
            return Err(invalid(format!("no interface of this host has the address {interface}")));
        };
        if address.is_ipv6() && owner.is_loopback() {
            return Err(invalid(format!("loopback carries no IPv6 multicast; give a group such as {USUAL_V4}")));
        }
        let siblings = all.iter().filter(|it| it.name == owner.name).map(if_addrs::Interface::ip);
        let Some(own) = [interface].into_iter().chain(siblings).find(|it| it.is_ipv4() == address.is_ipv4()) else {
            let name = &owner.name;
            return Err(invalid(format!(
                "the interface {name} has no address of the IP version of the group {address}"
            )));
        };
        Ok(Self { address, interface: Interface { address: own, index: owner.index.unwrap_or(0) }, ttl: 1 })
    }

    /// What the options of an `mcast://` listener say, which is bound to the address `bound`.
    pub fn of(endpoint: &Endpoint, bound: IpAddr) -> io::Result<Self> {
        check_host(endpoint)?;
        let address = endpoint.option("group").map(|text| {
            text.parse().map_err(|_| invalid(format!("group={text} is not an address and port such as {USUAL_V4}")))
        });
        let address = address.transpose()?;
        let interface = endpoint.option("interface").map_or(Ok(bound), |text| named_interface(&text))?.to_canonical();
        let is_v6 = interface.is_ipv6() && !interface.is_loopback();
        let group = match address {
            Some(address) => Self::new(address, interface)?,
            // A listener on `[::]` has to start on a host that has IPv4 alone.
            None if is_v6 => Self::new(USUAL_V6, interface).or_else(|_| Self::new(USUAL_V4, interface))?,
            None => Self::new(USUAL_V4, interface)?,
        };
        let Some(text) = endpoint.option("ttl") else { return Ok(group) };
        let ttl = text.parse().map_err(|_| invalid(format!("ttl={text} is not a number from 0 to 255")))?;
        Ok(group.with_ttl(ttl))
    }

    /// `address` on the interface through which this host reaches `sender`.
    pub(super) fn facing(address: SocketAddr, sender: SocketAddr) -> io::Result<Self> {
        let own = own_address_towards(sender).map_err(|error| {
            io::Error::new(error.kind(), format!("no interface faces the multicast sender {sender}: {error}"))
        })?;
        Self::new(address, own)
    }

    /// Datagrams cross one router fewer than `ttl`, which is 1 unless it is set. With 0 they stay on this host.
    #[must_use]
    pub fn with_ttl(self, ttl: u8) -> Self {
        Self { ttl, ..self }
    }

    /// The group's address and port.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// This host's address on the interface.
    pub fn interface(&self) -> IpAddr {
        self.interface.address
    }

    /// See [`Group::with_ttl`].
    pub fn ttl(&self) -> u8 {
        self.ttl
    }
}

impl fmt::Display for Group {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} on {}", self.address, self.interface())
    }
}

/// Refuses the likeliest mistake, which is to put the group where the broker belongs.
pub(super) fn check_host(endpoint: &Endpoint) -> io::Result<()> {
    match endpoint.address().filter(|address| address.ip().is_multicast()) {
        None => Ok(()),
        Some(group) => Err(invalid(format!(
            "{} is a multicast group, and the URL's host must be the broker's own address; \
             a listener chooses its group with mcast://HOST:PORT?group={group}",
            group.ip()
        ))),
    }
}

/// The interface that the routing table has for `group`, or else the first there is, with loopback last.
fn usual_interface(group: SocketAddr) -> io::Result<IpAddr> {
    if let Some(routed) = own_address_towards(group).ok().filter(|it| !it.is_unspecified()) {
        return Ok(routed);
    }
    let all = if_addrs::get_if_addrs()?.into_iter().filter(|it| it.ip().is_ipv4() == group.is_ipv4());
    let first = all.min_by_key(if_addrs::Interface::is_loopback).map(|it| it.ip());
    first.ok_or_else(|| invalid(format!("no interface has an address of the IP version of the group {group}")))
}

fn named_interface(text: &str) -> io::Result<IpAddr> {
    if let Ok(address) = text.trim_matches(['[', ']']).parse() {
        return Ok(address);
    }
    let addresses = if_addrs::get_if_addrs()?.into_iter().filter(|it| it.name == text).map(|it| it.ip());
    let first = addresses.min_by_key(IpAddr::is_ipv6);
    first.ok_or_else(|| invalid(format!("interface={text} is neither an address nor an interface that has one")))
}

/// Asks the routing table. Nothing is sent.
fn own_address_towards(peer: SocketAddr) -> io::Result<IpAddr> {
    let any: IpAddr = if peer.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    let socket = UdpSocket::bind((any, 0))?;
    socket.connect(peer)?;
    Ok(socket.local_addr()?.ip())
}

fn invalid(cause: String) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidInput, cause)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn group_of(url: &str) -> Result<Group, String> {
        let endpoint: Endpoint = url.parse().unwrap();
        Group::of(&endpoint, endpoint.address().unwrap().ip()).map_err(|error| error.to_string())
    }

    #[test]
    fn a_listener_needs_no_options() {
        for url in ["mcast://127.0.0.1", "mcast://[::1]", "mcast://0.0.0.0?interface=127.0.0.1"] {
            let group = group_of(url).unwrap();
            assert_eq!((group.to_string().as_str(), group.ttl()), ("239.255.74.53:7455 on 127.0.0.1", 1));
        }
    }

    #[test]
    fn options_choose_the_group() {
        let group = group_of("mcast://127.0.0.1?group=239.1.2.3:9000&ttl=4").unwrap();
        assert_eq!((group.address(), group.ttl()), ("239.1.2.3:9000".parse().unwrap(), 4));
    }

    #[test]
    fn bad_options_are_refused_with_their_cause() {
        for (url, cause) in [
            ("mcast://239.1.2.3:9000", "mcast://HOST:PORT?group=239.1.2.3:9000"),
            ("mcast://127.0.0.1?group=239.1.2.3", "not an address and port"),
            ("mcast://127.0.0.1?group=10.0.0.1:9000", "not a multicast address"),
            ("mcast://127.0.0.1?group=[ff15::1]:9000", "no IPv6 multicast"),
            ("mcast://127.0.0.1?interface=nowhere0", "neither an address nor an interface"),
            ("mcast://127.0.0.1?interface=203.0.113.77", "no interface of this host"),
            ("mcast://127.0.0.1?ttl=256", "from 0 to 255"),
        ] {
            let error = group_of(url).unwrap_err();
            assert!(error.contains(cause), "{url}: {error}");
        }
    }
}
