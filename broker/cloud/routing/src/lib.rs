//! Links between Tidings brokers, the routes over them, and lines from any broker to any other.
//!
//! A broker uses the [`Router`]. The [`machine`] beneath it does no I/O, so that a simulation can run the same code.
//! `docs/routing.md` describes the mechanism and the packets.

mod config;
mod driver;
mod gate;
pub mod machine;
mod view;

pub use config::{Class, Config, Directory, Service, Status};
pub use driver::Router;
pub use gate::{Doorman, Gate};
pub use view::{LinkFigures, Quality, Remote, Routes, Traffic, View};
