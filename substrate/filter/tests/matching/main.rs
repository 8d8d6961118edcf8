//! Filters and the index, through the crate's public API.

#![expect(clippy::unwrap_used, reason = "helpers fail a test by panicking")]

mod bounds;
mod cases;
mod conditions;
mod explanations;
mod fields;
mod generate;
mod index_model;
mod memory;
mod oracles;
mod refusals;
mod routing;
mod scopes;
mod sealed;
mod selectivity;
mod semantics;
#[path = "../../../../tests/skip.rs"]
mod skip;
mod support;
