//! The links that carry the Tidings protocol, and the byte-stream helpers that gateways share with them.

mod endpoint;
mod foyer;
mod line;
mod link;
pub mod multicast;
pub mod stream;
pub mod tcp;
pub mod tls;

pub use endpoint::{BadUrl, Endpoint};
pub use foyer::{Foyer, Ticket};
pub use line::Line;
pub use link::{Datagrams, FrameSink, FrameSource, Link, Peer, Standing, connect};
pub use tls::Connector;
