//! The store's tests, through its public API.

#![cfg(test)]

mod backup;
mod check;
mod checkpoint;
mod conformance;
mod damage;
mod faults;
mod folder;
mod full_disk;
mod model;
mod power_loss;
mod raft_log;
mod replica;
#[allow(dead_code, reason = "the broker's fault suite shares it, and uses the rest")]
mod simulated_disk;
mod support;
mod test_disk;
