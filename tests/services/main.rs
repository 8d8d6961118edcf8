//! Large payloads, compression, time and the services that shape a subscription, through the command and the SDK.

#![allow(clippy::unwrap_used, reason = "the helpers of a test fail it by panicking")]

mod compression;
#[path = "../faketime.rs"]
mod faketime;
#[allow(dead_code, unused_imports, unused_macros, reason = "the end-to-end tests use the rest")]
#[path = "../end-to-end/harness/mod.rs"]
mod harness;
mod large;
#[allow(dead_code, unused_imports, reason = "the end-to-end tests use the rest")]
#[path = "../end-to-end/secure.rs"]
mod secure;
mod shaping;
#[allow(dead_code, unused_imports, unused_macros, reason = "other tests use the rest")]
#[path = "../skip.rs"]
mod skip;
mod splitting;
mod time;
mod transfer;
