//! What Tidings does to messages besides routing them, for clients and gateways alike.
//!
//! A [`Service`] is a state machine: events and the time go in, and events come out. [`Services`] says which of them a
//! subscription wants, and a [`Pipeline`] runs those in a row. `docs/services.md` describes each.

mod buffer;
pub mod compression;
mod event;
pub mod fragments;
mod held;
mod latest;
mod options;
mod pipeline;
mod service;
mod spacing;
pub mod time;

pub use buffer::Buffering;
pub use event::Event;
pub use options::Services;
pub use pipeline::{Circumstances, Output, Pipeline};
pub use service::Service;
pub use spacing::Spacing;
