//! What gateways' sessions get from the core, on one broker and on three: retained messages, notes and claims.

#![allow(clippy::unwrap_used, reason = "the rig is test code too")]

mod claims;
mod notes;
mod retained;
mod rig;
