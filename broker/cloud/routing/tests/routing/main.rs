//! The machine in a seeded network, and the driver over loopback.

#![allow(clippy::unwrap_used)]

mod driver;
mod lines;
mod loopback;
mod network;
mod packets;
mod routes;
