//! Frames over reliable UDP.

use std::io;
use std::net::SocketAddr;

use crate::{Connector, Endpoint, Opening, Port, Scheme, Transport};

pub(crate) struct Udp;

impl Transport for Udp {
    fn schemes(&self) -> Vec<Scheme> {
        Vec::new()
    }

    fn connect<'a>(&'a self, _: &'a Endpoint, _: &'a Connector) -> Opening<'a> {
        Box::pin(async { Err(io::ErrorKind::Unsupported.into()) })
    }

    fn bind(&self, _: &Endpoint, _: SocketAddr) -> io::Result<Box<dyn Port>> {
        Err(io::ErrorKind::Unsupported.into())
    }
}
