//! The archive, through the core's traits, on SQLite and on a real PostgreSQL.

#![expect(clippy::unwrap_used, reason = "helpers fail a test by panicking")]

mod awkward;
#[path = "../../../../tests/databases.rs"]
mod databases;
mod options;
mod outages;
mod reading;
mod sharing;
#[path = "../../../../tests/skip.rs"]
mod skip;
mod support;
mod tables;
