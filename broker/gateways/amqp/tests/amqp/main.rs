//! The gateway over in-memory streams, for what real clients cannot be made to do. They have tests/interop.
#![allow(clippy::unwrap_used)]

mod connecting;
mod support;
mod transferring;
