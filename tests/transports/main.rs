//! The transports, driven as users drive them, through the command and the SDK.

#![allow(clippy::unwrap_used, reason = "the helpers of a test fail it by panicking")]

mod casting;
mod choosing;
mod domains;
#[allow(dead_code, unused_imports, unused_macros, reason = "the end-to-end tests use the rest")]
#[path = "../end-to-end/harness/mod.rs"]
mod harness;
mod lossy;
mod migration;
mod overtaking;
mod proxies;
#[allow(dead_code, unused_imports, reason = "the end-to-end tests use the rest")]
#[path = "../end-to-end/secure.rs"]
mod secure;
mod services;
#[path = "../skip.rs"]
mod skip;
mod tunnel;
