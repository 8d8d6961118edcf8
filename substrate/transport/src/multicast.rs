//! Sockets for datagrams to every listener on the local network.

use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr, SocketAddrV4, SocketAddrV6};

use socket2::{Domain, Socket, Type};
use tokio::net::UdpSocket;

/// Hears what is sent to `group` on the interface with that address. Any number of processes can.
pub fn listen(group: SocketAddrV4, interface: Ipv4Addr) -> io::Result<UdpSocket> {
    UdpSocket::from_std(Interface { address: interface.into(), index: 0 }.listen(group.into())?.into())
}

/// Sends to groups through the interface with that address, no further than the first router, and hears the answers.
pub fn caller(interface: Ipv4Addr) -> io::Result<UdpSocket> {
    UdpSocket::from_std(Interface { address: interface.into(), index: 0 }.caller(1)?.into())
}

/// IPv4 knows an interface by its address, and IPv6 by its index.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Interface {
    pub(crate) address: IpAddr,
    pub(crate) index: u32,
}

impl Interface {
    pub(crate) fn listen(self, group: SocketAddr) -> io::Result<Socket> {
        let socket = self.socket()?;
        socket.set_reuse_address(true)?;
        // Or it would also hear the interfaces on which other sockets have joined.
        #[cfg(target_os = "linux")]
        match group {
            SocketAddr::V4(_) => socket.set_multicast_all_v4(false)?,
            SocketAddr::V6(_) => socket.set_multicast_all_v6(false)?,
        }
        socket.bind(&self.scoped(group).into())?;
        match (group.ip(), self.address) {
            (IpAddr::V4(group), IpAddr::V4(interface)) => socket.join_multicast_v4(&group, &interface)?,
            (IpAddr::V6(group), IpAddr::V6(_)) => socket.join_multicast_v6(&group, self.index)?,
            _ => return Err(io::ErrorKind::InvalidInput.into()),
        }
        Ok(socket)
    }

    pub(crate) fn caller(self, ttl: u8) -> io::Result<Socket> {
        let socket = self.socket()?;
        socket.bind(&self.scoped(SocketAddr::new(self.address, 0)).into())?;
        if let IpAddr::V4(interface) = self.address {
            socket.set_multicast_if_v4(&interface)?;
            socket.set_multicast_ttl_v4(ttl.into())?;
        } else {
            socket.set_multicast_if_v6(self.index)?;
            socket.set_multicast_hops_v6(ttl.into())?;
        }
        Ok(socket)
    }

    /// `address` as it is reached through this interface, which matters if it is local to a link.
    pub(crate) fn scoped(self, address: SocketAddr) -> SocketAddr {
        match address {
            SocketAddr::V4(_) => address,
            SocketAddr::V6(address) => SocketAddrV6::new(*address.ip(), address.port(), 0, self.index).into(),
        }
    }

    fn socket(self) -> io::Result<Socket> {
        let socket = Socket::new(if self.address.is_ipv4() { Domain::IPV4 } else { Domain::IPV6 }, Type::DGRAM, None)?;
        socket.set_nonblocking(true)?;
        Ok(socket)
    }
}
