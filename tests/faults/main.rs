//! The promises of delivery, held against crashes, failing disks and jumping clocks.
//!
//! A workload runs through the SDK while faults strike, and a checker judges the history of all that its clients saw.
//! Each test prints its seed. `TIDINGS_FAULTS_SEED` sets it, and `TIDINGS_FAULTS_ROUNDS` how often a crash is repeated.

#![allow(clippy::unwrap_used, reason = "the helpers of a test fail it by panicking")]

mod clock;
mod failing_disk;
#[path = "../faketime.rs"]
mod faketime;
mod flipped_bits;
#[allow(dead_code, unused_imports, reason = "the end-to-end tests use the rest")]
#[path = "../end-to-end/harness/mod.rs"]
mod harness;
mod history;
mod kill;
mod machine;
mod power_loss;
#[path = "../../broker/store/tests/store/simulated_disk/mod.rs"]
mod simulated_disk;
#[path = "../skip.rs"]
mod skip;
mod stage;
mod transform;
mod workload;
