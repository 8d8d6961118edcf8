//! The links that carry the Tidings protocol, and the byte-stream helpers that gateways share with them.
//!
//! A URL's scheme names a [`Transport`], which makes [`Link`]s. A program adds its own with [`register`].

mod datagram;
pub mod deflate;
mod door;
mod endpoint;
mod foyer;
mod line;
mod link;
pub mod mcast;
pub mod multicast;
mod overstay;
mod proxy;
pub mod ptcp;
pub mod quic;
pub mod stream;
pub mod tcp;
pub mod tls;
mod transport;
pub mod udp;
pub mod web;

pub use door::{Arrival, Arrivals, Door};
pub use endpoint::{BadUrl, Endpoint};
pub use foyer::{Foyer, Ticket};
pub use line::Line;
pub use link::{Datagrams, FrameSink, FrameSource, Link, Peer, Standing, connect};
pub use tls::Connector;
pub use transport::{Opening, Port, Scheme, Transport, register};
