//! Replication's tests, through its public API.

#![cfg(test)]

mod cloud;
mod driver;
mod failover;
mod healing;
mod packets;
mod recovery;
mod reshaping;
#[allow(dead_code, reason = "the store's tests use the rest")]
#[path = "../../../../store/tests/store/simulated_disk/mod.rs"]
mod simulated_disk;
