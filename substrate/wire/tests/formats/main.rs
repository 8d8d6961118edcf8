//! The formats, against their own encoders, simple models and damage.

#![allow(clippy::unwrap_used, reason = "the helpers of a test fail it by panicking")]

mod beacons;
mod casts;
mod cursors;
mod entries;
mod frames;
mod large;
mod packets;
mod parcels;
mod paths;
mod records;
mod secrets;
mod transactions;
mod units;

use proptest::test_runner::{Config, RngSeed};

fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
