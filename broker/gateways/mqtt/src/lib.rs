//! The MQTT gateway of Tidings: versions 3.1, 3.1.1 and 5, translated onto the core's one door.
//!
//! [`codec`] reads and writes packets, `names` and `message` translate what they carry, and `session` decides what they
//! mean; none of those does I/O. `connection` drives them from a socket, and `upkeep` acts for clients that have gone.
//! `docs/mqtt.md` is the manual for users.

pub mod codec;
mod connection;
mod message;
mod names;
mod notes;
mod session;
mod upkeep;
mod will;

pub use connection::serve;
#[doc(hidden)]
pub use session::reread_session;
pub use upkeep::keep_up;

/// What operators see, and within which the core keeps this gateway's claims and notes.
const PROTOCOL: &str = "mqtt";
