//! The codec by itself, and sessions over loopback sockets against a real core.
#![allow(clippy::unwrap_used)]

mod acknowledging;
mod codec;
mod durables;
mod handshake;
mod headers;
mod large;
mod publishing;
mod queues;
mod refusals;
mod replies;
mod services;
mod subscribing;
mod support;
mod transactions;
