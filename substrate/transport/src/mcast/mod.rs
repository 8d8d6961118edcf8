//! Reliable multicast: a [`Sender`] sends each flush once, and any number of [`Receiver`]s yield it in order.
//!
//! `docs/multicast-protocol.md` gives the formats and the reasons.
//!
//! ```
//! use tidings_transport::mcast::{Event, Group, Options, Station};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> std::io::Result<()> {
//! let group = Group::new(([239, 255, 74, 53], 7455).into(), [127, 0, 0, 1].into())?;
//! let sender = Station::open(group)?.sender(Options::default().sealed(true));
//!
//! // The pass goes to each receiver over a link.
//! let pass = sender.pass();
//! let mut receiver = Station::open(pass.group()?)?.receiver(&pass)?;
//!
//! sender.send(b"<quake/>").await?;
//! assert_eq!(receiver.recv().await, Event::Flush(1, "<quake/>".into()));
//! # Ok(())
//! # }
//! ```

mod assembly;
mod audience;
mod driver;
mod format;
#[doc(hidden)]
pub mod fuzzing;
mod group;
mod inflow;
mod keys;
mod outflow;
mod pass;
mod receiver;
mod requests;
mod sender;
#[cfg(test)]
mod simulation;
mod station;

use std::io;
use std::net::SocketAddr;

pub use self::group::Group;
pub use self::pass::Pass;
pub use self::receiver::{Event, Receiver};
pub use self::sender::{MAX_FLUSH, Options, Sender, Statistics};
pub use self::station::Station;
use crate::udp::Udp;
use crate::{Connector, Endpoint, Opening, Port, Scheme, Transport};

/// The links of `mcast://` are those of `udp://`. The name says that their users may also meet in a [`Group`].
pub(crate) struct Multicast;

impl Transport for Multicast {
    fn schemes(&self) -> Vec<Scheme> {
        vec![Scheme::new("mcast", 7453).with_overhead(2).with_options(&[], &["group", "interface", "ttl"])]
    }

    fn connect<'a>(&'a self, endpoint: &'a Endpoint, connector: &'a Connector) -> Opening<'a> {
        Box::pin(async move {
            group::check_host(endpoint)?;
            Udp.connect(endpoint, connector).await
        })
    }

    fn bind(&self, endpoint: &Endpoint, address: SocketAddr) -> io::Result<Box<dyn Port>> {
        Group::of(endpoint, address.ip())?;
        Udp.bind(endpoint, address)
    }
}
