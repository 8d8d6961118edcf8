//! Requests through the router, against a real core.
#![allow(clippy::unwrap_used)]

mod administering;
mod publishing;
mod pulling;
mod streaming;
mod support;
