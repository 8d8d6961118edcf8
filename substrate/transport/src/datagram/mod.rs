//! Reliable datagrams: the parts that UDP and multicast share, and the [`Connection`] that UDP makes of them.
//!
//! What is carried is a stream of bytes, each known by its offset. Only [`Socket`] does I/O. The other parts are told
//! the time, so that a simulation can drive them.

mod batch;
mod coding;
mod congestion;
mod connection;
mod pacer;
mod ranges;
mod receive_window;
mod round_trip;
mod send_window;
mod socket;

pub(crate) use self::batch::Batch;
pub(crate) use self::coding::{put_ranges, take_array, take_ranges};
pub(crate) use self::congestion::Congestion;
pub(crate) use self::connection::{Connection, Ending, Header, Keys};
pub(crate) use self::pacer::Pacer;
pub(crate) use self::ranges::Ranges;
pub(crate) use self::receive_window::ReceiveWindow;
pub(crate) use self::round_trip::RoundTrip;
pub(crate) use self::send_window::SendWindow;
pub(crate) use self::socket::{Route, Socket};

/// The size of datagram that every path is taken to carry. IPv6 promises 1,280 bytes with all headers.
pub(crate) const SAFE_SIZE: usize = 1200;
