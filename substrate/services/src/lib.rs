//! What Tidings does to messages besides routing them, for clients and gateways alike.
//!
//! A [`Service`] is a state machine: events and the time go in, and events come out. [`Services`] says which of them a
//! subscription wants, and a [`Pipeline`] runs those in a row. `docs/services.md` describes each.

mod buffer;
mod bundle;
pub mod compression;
mod event;
pub mod fragments;
mod held;
mod json;
mod latest;
mod meter;
mod options;
mod pipeline;
mod reading;
mod select;
mod service;
mod spacing;
pub mod time;
#[cfg(test)]
mod timing_tests;

pub use buffer::Buffering;
pub use bundle::Bundling;
pub use event::Event;
#[doc(hidden)]
pub use meter::{Deposit, Meter};
pub use options::Services;
pub use pipeline::{Circumstances, Output, Pipeline};
pub use service::Service;
pub use spacing::Spacing;
