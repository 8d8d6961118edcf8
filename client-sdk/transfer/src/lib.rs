//! Sends files and folders through a Tidings cloud: encrypted, over one broker or several, and from where an earlier
//! attempt stopped.
//!
//! ```no_run
//! use std::future::pending;
//!
//! use tidings_client::Client;
//! use tidings_transfer::{Event, Receiving, Sending, client_options};
//!
//! # async fn run() -> Result<(), tidings_transfer::Error> {
//! let there = client_options().connect("tcp://paris:7450").await?;
//! let receiver = Receiving::new("scans/**", "incoming").count(1).start(there).await?;
//! let receiving = receiver.run(pending(), |event| {
//!     if let Event::Arrived(path) = event {
//!         println!("{}", path.display());
//!     }
//! });
//!
//! let here = Client::connect("tcp://london:7450").await?;
//! let sending = Sending::new("survey.tiff", "scans/london").paths(2).run(here, pending(), |_| {});
//! let (report, ()) = tokio::try_join!(sending, receiving)?;
//! println!("{} bytes are confirmed", report.bytes);
//! # Ok(())
//! # }
//! ```
//!
//! The ends meet by an offer and its answer (`greeting`). A thread at each end turns the item into loads and back
//! (`item`, `send::reader`, `receive::writer`), and a session carries those in order over any paths (`machine`,
//! `links`). `docs/files.md` specifies the bytes.

mod greeting;
mod item;
mod links;
mod machine;
mod receive;
mod send;

use std::ops::RangeInclusive;
use std::path::Path;
use std::time::Duration;

use tidings_client::{Builder, Client};
use tokio::task::JoinError;
use tokio::time::{Interval, MissedTickBehavior};

pub use self::receive::{Receiver, Receiving};
pub use self::send::{Report, Sending};

/// The most brokers that one transfer is scattered over.
pub const MOST_PATHS: usize = 16;
/// The sizes that a fragment may be given, in bytes.
pub const FRAGMENT_SIZES: RangeInclusive<usize> = 1 << 10..=1 << 20;

/// How often an end that is at work looks at the time.
const TICK: Duration = Duration::from_millis(20);

/// Options for a receiver's client. With the default window, brokers would turn some fragments away.
pub fn client_options() -> Builder {
    Client::builder().window(32 << 20)
}

/// What a user may want to be shown. Warnings go to `tracing`.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Event<'a> {
    /// Nobody receives for now, and the sender goes on offering.
    Waiting,
    /// A receiver has so many bytes from before, which are not sent again.
    Resumed(u64),
    /// Of all that is on its way, in bytes.
    #[non_exhaustive]
    Progress {
        /// What has been written at the receiving end.
        done: u64,
        /// What is to be.
        total: u64,
    },
    /// An item is whole, verified and synced at this path.
    Arrived(&'a Path),
}

/// Why an item was not sent, or a receiver cannot go on.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A path or an option makes no sense.
    #[error("{0}")]
    BadArgument(String),
    /// The item cannot be read or has changed, or the receiver's folder cannot be used.
    #[error("{0}")]
    Files(String),
    /// No receiver took the item, and one gave this reason.
    #[error("the receiver refuses it: {0}")]
    Refused(String),
    /// No receiver came, or came back, within the wait.
    #[error("{0}")]
    NoReceiver(String),
    /// The sender was told to stop before any receiver had confirmed.
    #[error("stopped before it was confirmed; the same command goes on from where it was")]
    Stopped,
    /// The client has failed for good, or lacks a grant.
    #[error(transparent)]
    Client(#[from] tidings_client::Error),
}

/// How many loads may wait between a session and its thread: enough that neither wakes the other for each.
fn handover(fragment_size: usize) -> usize {
    ((1 << 20) / fragment_size).clamp(4, 64)
}

fn ticks() -> Interval {
    let mut ticks = tokio::time::interval(TICK);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    ticks
}

/// What a thread has returned. Its panic goes on here.
fn joined<T>(outcome: Result<T, JoinError>) -> Result<T, Error> {
    outcome.map_err(|error| error.try_into_panic().map_or(Error::Stopped, |panic| std::panic::resume_unwind(panic)))
}

/// For fuzzing: reads the bytes as each thing that a far end may send.
#[doc(hidden)]
pub fn reread(bytes: &[u8]) {
    greeting::reread(bytes);
    item::reread(bytes);
    machine::reread(bytes);
}
