//! The KMC through its public API and its listener, on SQLite and on a real PostgreSQL.

#![expect(clippy::unwrap_used, reason = "helpers fail a test by panicking")]

mod backups;
#[path = "../../../tests/databases.rs"]
mod databases;
mod listener;
mod petitions;
#[path = "../../../tests/skip.rs"]
mod skip;
mod storage;
mod support;
