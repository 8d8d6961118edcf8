//! Frames over reliable UDP. `docs/udp.md` specifies the protocol.
//!
//! A link is a `Connection`, which does no I/O, behind a lock. Whoever changes it also sends what has become due: the
//! task that writes, the task that reads the socket, or the link's own task, which keeps its timers.

mod caller;
mod driver;
mod greeting;
mod link;
mod listener;
mod secure;
#[cfg(test)]
mod tests;

use std::io;
use std::net::SocketAddr;

use crate::{Connector, Endpoint, Opening, Port, Scheme, Transport};

/// It does not look at an endpoint's scheme, so another transport can make its links with it.
pub(crate) struct Udp;

impl Transport for Udp {
    fn schemes(&self) -> Vec<Scheme> {
        vec![Scheme::new("udp", 7452).with_overhead(2)]
    }

    fn connect<'a>(&'a self, endpoint: &'a Endpoint, connector: &'a Connector) -> Opening<'a> {
        Box::pin(caller::connect(endpoint, connector))
    }

    fn bind(&self, _: &Endpoint, address: SocketAddr) -> io::Result<Box<dyn Port>> {
        Ok(Box::new(listener::UdpPort::bind(address)?))
    }
}

/// For the fuzzer: shows the datagrams to all that parses any, and checks what must hold for every input.
#[doc(hidden)]
pub fn fuzz<'a>(datagrams: impl Iterator<Item = &'a [u8]> + Clone) {
    let (now, from) = (std::time::Instant::now(), SocketAddr::from(([192, 0, 2, 1], 1)));
    let porter = greeting::Porter::new(now, [0; 32], false);
    for datagram in datagrams.clone() {
        match porter.judge(now, from, datagram) {
            greeting::Verdict::Answer(answer) => assert!(answer.len() < datagram.len()),
            greeting::Verdict::Admit => panic!("a cookie was guessed"),
            greeting::Verdict::Ignore => {}
        }
        greeting::Reply::parse(0, datagram);
    }
    crate::datagram::Connection::endure(now, datagrams);
}
