//! The HTTP API of Tidings: publishing, server-sent events, replay, pull and acknowledge, administration and metrics.
//!
//! Each request becomes a `call`, which has a session of the core. `publish`, `read`, `pull` and `admin` translate calls
//! onto that, and `openapi` describes them. `docs/http.md` is the manual.

mod admin;
mod call;
mod compact;
mod failure;
mod flags;
mod gateway;
mod json;
mod metrics;
mod openapi;
mod publish;
mod pull;
mod query;
mod read;
mod reply;
mod upload;

pub use gateway::{Api, Gateway};
pub use tidings_gateway::web::Mount;

/// Reads `input` as each thing that the API parses, and panics if one does not survive being written again.
#[doc(hidden)]
pub fn fuzz(input: &[u8]) {
    publish::reread_lines(input);
    let _ = json::parse::<tidings_wire::admin::WebhookOptions>(input);
    let text = compact::Writer::raw(input).finish();
    read::bookmark::reread(&text);
    pull::reread_ticket(&text);
    if let Ok(query) = query::Query::read(&String::from_utf8_lossy(input), <flags::Subscribe as flags::Flags>::GROUPS) {
        let _ = (query.filters(), query.shaping(), query.position("from"), query.duration("idle"));
    }
}

#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config { rng_seed, failure_persistence: None, ..Default::default() }
}
