//! Links between Tidings brokers, the routes over them, and lines from any broker to any other.

mod config;
mod view;

pub use config::{Class, Config, Directory, Service, Status};
pub use view::{LinkFigures, Quality, Remote, Routes, Traffic, View};
