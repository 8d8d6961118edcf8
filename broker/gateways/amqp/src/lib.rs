//! The AMQP 1.0 gateway of Tidings, with the mapping of JMS that Apache Qpid JMS uses.
//!
//! `codec` reads and writes frames, `message` turns messages into records and back, and `conversation` decides what
//! frames mean; none of them does I/O. `connection` drives them from a socket. `docs/amqp.md` is the manual for users.

mod address;
mod codec;
mod connection;
mod conversation;
mod fault;
mod message;
mod reread;

pub use connection::serve;
#[doc(hidden)]
pub use reread::reread;
