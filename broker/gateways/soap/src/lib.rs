//! Web services: SOAP and the WS-* specifications, translated onto the core's door. `docs/soap.md` is the manual.
//!
//! A request comes in at the `gateway`. Its `exchange` reads the `envelope`, applies the rules of `addressing`, and has
//! the `service` at its URL act on it. What must outlast the request is a `resource` in the cloud's catalog, and an
//! `outlet` on one broker `post`s each one's messages.
//!
//! The services are `publish`, `eventing`, `notification` with its `pull` points, and `proxy`. `security` and `reliable`
//! messaging wrap them all, and whatever an outlet sends.

mod addressing;
mod envelope;
mod eventing;
mod exchange;
mod fuzzing;
mod gateway;
mod notification;
mod outlet;
mod post;
mod proxy;
mod publish;
mod pull;
mod reliable;
mod request;
mod resource;
mod security;
mod service;
mod settings;
mod wishes;
mod wsdl;
mod xml;

pub use fuzzing::fuzz;
pub use gateway::{Endpoints, Gateway, WebServices};
pub use security::{Certificate, PeerSettings};
pub use settings::SoapSettings;

/// Makes every run of a property test try the same cases.
#[cfg(test)]
fn seeded(cases: u32) -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
