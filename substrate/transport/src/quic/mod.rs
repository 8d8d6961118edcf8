//! Frames over QUIC, with a stream for each channel. `docs/quic.md` has the format.

mod caller;
mod congestion;
mod datagrams;
mod link;
mod listener;
#[doc(hidden)]
pub mod order;
mod security;
mod settings;
mod sink;
mod source;

use std::io;
use std::net::SocketAddr;

use quinn::ConnectionError;

use crate::{Connector, Endpoint, Opening, Port, Scheme, Transport};

pub(crate) struct Quic;

impl Transport for Quic {
    fn schemes(&self) -> Vec<Scheme> {
        vec![Scheme::new("quic", 7450).with_overhead(1).with_options(&["ca"], &[])]
    }

    fn connect<'a>(&'a self, endpoint: &'a Endpoint, connector: &'a Connector) -> Opening<'a> {
        Box::pin(caller::call(endpoint, connector))
    }

    fn bind(&self, _: &Endpoint, address: SocketAddr) -> io::Result<Box<dyn Port>> {
        Ok(Box::new(listener::QuicPort::bind(address)?))
    }
}

/// Why a connection has ended, in an operator's words.
fn lost(cause: ConnectionError) -> io::Error {
    use io::ErrorKind::{BrokenPipe, ConnectionAborted, ConnectionReset, TimedOut};

    match cause {
        ConnectionError::ApplicationClosed(_) => io::Error::new(BrokenPipe, "the other side has closed the link"),
        ConnectionError::Reset => io::Error::new(ConnectionReset, "the other side has restarted, or given the link up"),
        // While a link is in use, this side closes it for no other reason.
        ConnectionError::LocallyClosed => io::Error::new(ConnectionReset, "nobody listens at the other side any more"),
        ConnectionError::TimedOut => io::Error::new(TimedOut, "no QUIC packet comes from the other side"),
        cause => io::Error::new(ConnectionAborted, format!("the QUIC connection failed: {cause}")),
    }
}

/// For a link whose task was ended.
fn stopped() -> io::Error {
    io::Error::new(io::ErrorKind::ConnectionAborted, "the link has been shut down")
}
