//! The machine in a seeded simulation, and whole members on loopback.

#![allow(clippy::unwrap_used, reason = "the helpers of a test fail it by panicking")]

mod letters;
mod loopback;
mod simulated;
#[path = "../../../../../tests/skip.rs"]
mod skip;
mod world;
