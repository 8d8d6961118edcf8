//! The runners of what is declared in the cloud.

use serde::Deserialize;
use tidings_bridge::Declared;
use tidings_core::duty::{Kind, Runners};
use tidings_push::{Destination, Webhooks};
use tidings_soap::WebServices;
use tidings_wire::Refusal;

use crate::{Config, ConfigError};

/// The `[webhooks]` table.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct WebhookSettings {
    /// Destinations that are allowed the first time that the cloud meets them. An admin may disallow them again.
    pub allow: Vec<String>,
}

pub(crate) fn runners(config: &Config, soap: &WebServices) -> Result<Runners, ConfigError> {
    let seeds: Result<_, _> = config.webhooks.allow.iter().map(|entry| normalise(entry)).collect();
    let seeds = seeds.map_err(|cause| ConfigError(format!("webhooks.allow: {cause}")))?;
    Ok(Runners::new()
        .destinations(normalise, seeds)
        .with(Kind::Webhook, Webhooks)
        .with(Kind::Soap, soap.runner())
        .with(Kind::Bridge, Declared::new(&config.data)))
}

fn normalise(destination: &str) -> Result<String, Refusal> {
    destination.parse::<Destination>().map(|destination| destination.to_string())
}
