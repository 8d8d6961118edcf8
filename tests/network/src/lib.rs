//! Test hosts in network namespaces, joined by wires that lose, repeat, reorder and delay.
//!
//! A [`Lan`] has any number of [`Host`]s on a switch, and a [`Wire`] has two with [`Faults`] between them. Each host has
//! one interface, [`INTERFACE`], with an MTU of 1,500, an IPv4 and an IPv6 address, and routes for multicast. No packet
//! is larger than the MTU, even if its sender uses segmentation offload.
//!
//! Nothing leads out of them, and nothing is added to the machine's own network. A namespace loses its name as soon as
//! it is open, so it ends with its last handle, socket and process, however the test ends.
//!
//! ```no_run
//! use tidings_network::{Faults, Wire};
//! use tokio::net::{TcpListener, TcpStream};
//!
//! # async fn test() {
//! if !tidings_network::is_available() {
//!     return;
//! }
//! let wire = Wire::new(Faults::rough(0.1));
//! let [client, server] = wire.hosts();
//! let listener = server.run(TcpListener::bind((server.v4(), 0))).await.unwrap();
//! client.run(TcpStream::connect(listener.local_addr().unwrap())).await.unwrap();
//! # }
//! ```
//!
//! Everything here fails its test by panicking.

#![allow(clippy::unwrap_used, reason = "the helpers of a test fail it by panicking")]

mod faults;
mod host;
mod lan;
mod namespace;
mod wire;

use std::io::Write;
use std::sync::LazyLock;

pub use faults::{Counts, Faults};
pub use host::{Host, INTERFACE, Traffic};
pub use lan::Lan;
pub use wire::Wire;

/// Why this machine cannot make hosts, if it cannot.
pub fn obstacle() -> Option<&'static str> {
    static OBSTACLE: LazyLock<Option<String>> = LazyLock::new(|| {
        let cause = try_everything().err()?;
        Some(format!("network namespaces need Linux, root, /dev/net/tun, ip and nft ({cause})"))
    });
    OBSTACLE.as_deref()
}

/// Whether hosts can be made. If not, it says that the test was skipped, or fails it if `TIDINGS_TEST_TOOLS` is
/// `required`.
pub fn is_available() -> bool {
    let Some(reason) = obstacle() else { return true };
    assert!(std::env::var("TIDINGS_TEST_TOOLS").as_deref() != Ok("required"), "{reason}");
    // The harness would swallow an `eprintln!` from a test that passes.
    std::io::stderr().write_all(format!("skipped: {reason}\n").as_bytes()).unwrap();
    false
}

fn try_everything() -> Result<(), String> {
    let namespace = namespace::Namespace::new()?;
    namespace.run("nft", "list ruleset", "")?;
    namespace.open_tun(INTERFACE).map(drop).map_err(|cause| cause.to_string())
}
