//! Clouds of real `tidings serve` processes, driven as their users drive them.
//!
//! Tests that need hosts give each a network namespace, and the rest run on loopback. Tests that strike faults print
//! their seed. `TIDINGS_FAULTS_SEED` sets it, and `TIDINGS_FAULTS_ROUNDS` how many faults strike.

#![allow(clippy::unwrap_used, reason = "the helpers of a test fail it by panicking")]

mod anywhere;
#[allow(dead_code, unused_imports, unused_macros, reason = "the tests of the archive use the rest")]
#[path = "../databases.rs"]
mod databases;
mod failover;
mod files;
#[allow(dead_code, unused_imports, reason = "the end-to-end tests use the rest")]
#[path = "../end-to-end/harness/mod.rs"]
mod harness;
mod healing;
#[allow(dead_code, unused_imports, reason = "the fault suite uses the rest")]
#[path = "../faults/history/mod.rs"]
mod history;
#[allow(dead_code, unused_imports, reason = "the end-to-end tests use the rest")]
#[path = "../insider/mod.rs"]
mod insider;
mod large;
mod links;
mod membership;
mod partitions;
mod recovery;
mod rig;
mod security_plaintext;
mod security_policy;
mod security_revocation;
#[path = "../skip.rs"]
mod skip;
mod slips;
#[allow(dead_code, reason = "the fault suite uses the rest")]
#[path = "../faults/stage.rs"]
mod stage;
mod tls;
mod topologies;
mod walkthrough;
mod wildcards;
#[allow(dead_code, unused_imports, reason = "the fault suite uses the rest")]
#[path = "../faults/workload/mod.rs"]
mod workload;
