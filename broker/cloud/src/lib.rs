//! Makes several Tidings brokers act as one.
//!
//! A [`Node`] gives the core its catalog, its replicated logs and its lines to other brokers. While the broker is on its
//! own, that is a file and nothing else. Once it has joined a cloud, or another has joined it, routing and replication
//! run beneath it, and it steers them by what the catalog says. `docs/cloud.md` is the operator's manual.

mod addresses;
mod admin;
mod catalog;
mod door;
mod files;
mod join;
mod load;
mod member;
mod node;
#[doc(hidden)]
pub mod plan;
mod settings;
mod trust;

#[doc(hidden)]
pub use catalog::reread_catalog;
pub use files::Files;
#[doc(hidden)]
pub use join::reread_join;
pub use node::Node;
pub use settings::{CloudSettings, DEFAULT_NAME, Setup};
pub use trust::Trust;

#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { rng_seed: RngSeed::Fixed(4), failure_persistence: None, ..Config::default() }
}
