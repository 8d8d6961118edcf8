//! Records from publisher to subscriber, with a broker between them that cannot be trusted.
#![allow(clippy::unwrap_used)]

mod blind;
mod format;
mod identities;
mod keys;
mod protecting;
mod repeats;
mod tampering;
mod wallets;
mod world;

use proptest::test_runner::{Config, RngSeed};

fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() }
}
