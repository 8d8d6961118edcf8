//! Applications that find each other and exchange messages, with no broker to run.
//!
//! ```no_run
//! use tidings_domain::{Domain, Event};
//!
//! # async fn run() -> Result<(), tidings_domain::Error> {
//! let (domain, mut events) = Domain::builder("plant").name("press-7").secret("a long, random secret").join().await?;
//! domain.send_all("<ready/>").await?;
//! while let Some(event) = events.next().await {
//!     match event {
//!         Event::Members(list) => println!("list {} has {} members", list.number(), list.len()),
//!         Event::Message(message) => println!("{} says {:?}", message.from.name(), message.body),
//!         other => println!("{other:?}"),
//!     }
//! }
//! # Ok(())
//! # }
//! ```
//!
//! Members are linked and routed as brokers are, by `tidings-routing`. `docs/domains.md` is the manual.

mod builder;
mod domain;
mod driver;
mod error;
mod event;
#[doc(hidden)]
pub mod machine;
mod security;

pub use builder::Builder;
pub use domain::{Domain, Events};
pub use error::Error;
pub use event::{Event, Member, MemberId, Members, Message, Statistics};
pub use tidings_trust::Identity;

/// The most members that a domain has.
pub const MOST_MEMBERS: usize = 128;
/// The most bytes that a message has.
pub const LARGEST_MESSAGE: usize = 16 << 20;

/// Of everything that members say to each other. It is checked as a link is made.
const VERSION: u8 = 1;
