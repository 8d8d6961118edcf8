//! The STOMP gateway of Tidings: versions 1.0, 1.1 and 1.2, translated onto the core's one door.
//!
//! [`codec`] reads and writes frames, and `session` decides what they mean; neither does I/O. `connection` drives
//! them from a socket. What is not STOMP's own is in `tidings_gateway`. `docs/stomp.md` is the manual for users.

pub mod codec;
mod connection;
mod session;

pub use connection::serve;
