//! Carries TCP connections through a Tidings cloud, so that they cross firewalls and outlive links and brokers.
//!
//! ```no_run
//! use std::future::pending;
//!
//! use tidings_client::Client;
//! use tidings_tunnel::Tunnel;
//!
//! # async fn run(inside: Client, outside: Client) -> Result<(), tidings_tunnel::Error> {
//! let offer = Tunnel::named("db")?.offer(inside, "db.internal:5432".parse()?).await?;
//! let listener = Tunnel::named("db")?.listen(outside, "15432".parse()?).await?;
//! tokio::try_join!(offer.run(pending()), listener.run(pending()))?;
//! # Ok(())
//! # }
//! ```
//!
//! The ends meet by a request and its reply (`greeting`), which make a session (`machine`). Its packets go from inbox to
//! inbox (`exchange`, `carrier`), and it carries any number of connections (`connection`). `docs/tunnel.md` specifies
//! the bytes.

mod carrier;
mod connection;
mod exchange;
mod greeting;
mod listener;
mod machine;
mod offer;
mod ports;

use std::time::Duration;

use tidings_client::Client;
use tidings_rendezvous::is_final;

pub use self::listener::Listener;
#[doc(hidden)]
pub use self::machine::reread;
pub use self::offer::Offer;
pub use self::ports::Ports;

/// The topic in which ends meet.
const TOPIC: &str = "tunnels";
/// Of greetings and of packets.
const VERSION: u8 = 1;

/// Why an end cannot start, or cannot go on.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A name or a list of ports makes no sense.
    #[error("{0}")]
    BadArgument(String),
    /// A port cannot be listened on.
    #[error("cannot listen on {0}: {1}")]
    Listen(String, std::io::Error),
    /// The far end does not fit this one.
    #[error("{0}")]
    Mismatch(String),
    /// The client has failed for good, or lacks a grant.
    #[error(transparent)]
    Client(#[from] tidings_client::Error),
}

/// What both ends of a tunnel are made from.
#[derive(Clone, Debug)]
#[must_use = "it does nothing until `offer` or `listen` is called"]
pub struct Tunnel {
    name: String,
    patience: Duration,
}

impl Tunnel {
    /// The tunnel whose ends meet at the path `tunnels/NAME`.
    pub fn named(name: &str) -> Result<Self, Error> {
        let is_plain = name.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c));
        if !is_plain || !(1..=64).contains(&name.len()) {
            let cause = format!("{name:?} is no name for a tunnel; use up to 64 letters, digits, `.`, `_` and `-`");
            return Err(Error::BadArgument(cause));
        }
        Ok(Self { name: name.to_owned(), patience: Duration::from_secs(120) })
    }

    /// How long the far end may be out of reach before its connections are reset: from a second to a year, and two
    /// minutes by default. The client should go on reconnecting for at least as long.
    pub fn patience(self, time: Duration) -> Self {
        Self { patience: time.clamp(Duration::from_secs(1), Duration::from_secs(365 * 86_400)), ..self }
    }

    /// The end that connects to `target`, and to nothing else. When this returns, listeners can find it.
    pub async fn offer(self, client: Client, target: Ports) -> Result<Offer, Error> {
        Offer::start(self, client, target).await
    }

    /// The end that takes connections. Its first port leads to the target's first, and so on. The offer may come later.
    pub async fn listen(self, client: Client, ports: Ports) -> Result<Listener, Error> {
        Listener::start(self, client, ports).await
    }

    fn path(&self) -> String {
        format!("{TOPIC}/{}", self.name)
    }
}
