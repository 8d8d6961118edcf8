//! What gateways' sessions get from the core, on one broker and on three: retained messages, notes, claims, and consumers
//! that outlast a leader.

#![allow(clippy::unwrap_used, reason = "the rig is test code too")]

mod claims;
mod notes;
mod receiver;
mod retained;
mod rig;
