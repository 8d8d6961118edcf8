//! The native half of the Python package `tidings`.
//!
//! Whatever may wait returns an [`Operation`](operation::Operation): a future that the calling Python thread polls,
//! either blocking or from an event loop. The runtime's threads only wake it, and never enter the interpreter.

mod admin;
mod bell;
mod client;
mod connecting;
mod duties;
mod failure;
mod files;
mod keys;
mod log;
mod message;
mod operation;
mod options;
mod process;
mod publishing;
mod selecting;
mod stream;
mod text;
mod values;

#[pyo3::pymodule]
mod _tidings {
    #[pymodule_export]
    use crate::{
        bell::Bell,
        client::Client,
        connecting::{connect, discover},
        log::next_log,
        message::{Large, Message, Request, refused},
        operation::{Operation, Pending},
        process::{forked, wind_up},
        publishing::{Receipt, Transaction},
        stream::Stream,
    };

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}
