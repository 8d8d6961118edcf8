//! The gateway against a real core, over streams in memory. The statements in brackets are those of MQTT 5, or with
//! "3.1.1" before them, of that version.
#![allow(clippy::unwrap_used)]

mod codec;
mod connecting;
mod flow;
mod publishing;
mod retained;
mod sessions;
mod sharing;
mod subscribing;
mod support;
mod wills;
