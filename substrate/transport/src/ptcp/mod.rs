//! Frames over several TCP connections, which together make one byte stream. `docs/ptcp.md` has the format.

#[doc(hidden)]
pub mod bundle;
mod caller;
mod driver;
#[doc(hidden)]
pub mod greeting;
mod inbox;
mod listener;
mod outbox;
mod record;
#[cfg(test)]
mod simulation;

use std::io;
use std::net::SocketAddr;

use crate::{Connector, Endpoint, Opening, Port, Scheme, Transport};

const DEFAULT_STREAMS: u8 = 4;
const MOST_STREAMS: u8 = 32;

pub(crate) struct ParallelTcp;

impl Transport for ParallelTcp {
    fn schemes(&self) -> Vec<Scheme> {
        // The caller decides on `streams`. A listener's URL has it for those who are told to call there.
        vec![Scheme::new("ptcp", 7454).with_overhead(1).with_options(&["proxy"], &["streams"])]
    }

    fn check(&self, endpoint: &Endpoint) -> io::Result<()> {
        streams(endpoint).map(drop)
    }

    fn connect<'a>(&'a self, endpoint: &'a Endpoint, connector: &'a Connector) -> Opening<'a> {
        Box::pin(async move {
            let (stream, address) = caller::call(endpoint, streams(endpoint)?).await?;
            connector.link(stream, address, endpoint).await
        })
    }

    fn bind(&self, _: &Endpoint, address: SocketAddr) -> io::Result<Box<dyn Port>> {
        Ok(Box::new(listener::ParallelPort::bind(address)?))
    }
}

fn streams(endpoint: &Endpoint) -> io::Result<u8> {
    let Some(text) = endpoint.option("streams") else { return Ok(DEFAULT_STREAMS) };
    text.parse().ok().filter(|streams| (1..=MOST_STREAMS).contains(streams)).ok_or_else(|| {
        io::Error::new(io::ErrorKind::InvalidInput, format!("?streams={text}: give a number from 1 to {MOST_STREAMS}"))
    })
}
