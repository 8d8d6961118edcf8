//! The broker, the SDK and the command, driven together as their users drive them.
//!
//! Every broker is a `tidings serve` process with its own temporary folder and a free loopback port.

#![allow(clippy::unwrap_used, reason = "the helpers of a test fail it by panicking")]

mod archive;
mod backlogs;
mod backup;
mod bad_input;
mod benches;
mod cases;
mod churn;
mod command;
mod consumers;
mod crashes;
mod cursors;
#[path = "../databases.rs"]
mod databases;
mod deduplication;
mod discovery;
mod documents;
mod durables;
mod gaps;
mod gateway_security;
mod groups;
mod harness;
#[path = "../insider/mod.rs"]
#[allow(dead_code, unused_imports, reason = "the cloud's tests use the rest")]
mod insider;
mod isolation;
mod keys;
mod limits;
mod lying_broker;
mod moves;
mod outbox;
mod publishing;
mod reconnecting;
mod requests;
mod resending;
mod roles;
mod sealed_cases;
mod sealed_publishing;
mod sealed_receiving;
mod secure;
#[path = "../skip.rs"]
mod skip;
mod subscribing;
mod tls;
mod topic_search;
mod transactions;
mod urgency;
