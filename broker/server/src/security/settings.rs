//! The `[security]` and `[tls]` tables.

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Deserializer};
use tidings_kmc::Database;
use tidings_transport::Endpoint;
use tidings_trust::Quota;
use tidings_wire::{build, units};

use crate::ConfigError;

pub(super) const EMBEDDED: &str = "embedded";

/// The `[security]` table: a broker's key management center, and what it allows identities.
#[derive(Clone, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct SecuritySettings {
    /// `embedded`, or the URLs of the center or of brokers that reach it. The data folder remembers the last that were given.
    #[serde(deserialize_with = "one_or_several")]
    pub kmc: Vec<String>,
    /// The invitation with which a new broker enrols. It is not read once the broker has.
    pub invite: Option<PathBuf>,
    /// The SQL URL of an embedded center, in place of `kmc.db` in the data folder.
    pub database: Option<String>,
    /// The master key of an embedded center, in place of `kmc.key` in the data folder.
    pub master_key: Option<PathBuf>,
    /// How long the broker serves while it hears from neither the center nor a majority of its cloud.
    #[serde(deserialize_with = "units::duration")]
    pub lease: Duration,
    /// The connections of one identity, unless it has a limit of its own. 0 is any number.
    pub max_connections: u32,
    /// Its subscriptions, likewise.
    pub max_subscriptions: u32,
    /// The messages that it publishes in a second, likewise.
    pub max_rate: u32,
}

/// The `[tls]` table.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct TlsSettings {
    /// A chain in PEM, shown to callers that have no identity. It is read again whenever it changes.
    pub certificate: Option<PathBuf>,
    /// Its key, in PEM.
    pub key: Option<PathBuf>,
    /// More names and addresses for the certificate that the key management center issues.
    #[serde(deserialize_with = "one_or_several")]
    pub hosts: Vec<String>,
}

impl Default for SecuritySettings {
    fn default() -> Self {
        Self {
            kmc: Vec::new(),
            invite: None,
            database: None,
            master_key: None,
            lease: Duration::from_secs(3600),
            max_connections: 0,
            max_subscriptions: 0,
            max_rate: 0,
        }
    }
}

impl fmt::Debug for SecuritySettings {
    /// Without the database, whose URL may hold a password.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut shown = f.debug_struct("SecuritySettings");
        shown.field("kmc", &self.kmc).field("invite", &self.invite).field("lease", &self.lease).finish_non_exhaustive()
    }
}

impl SecuritySettings {
    pub(crate) fn check(&self) -> Result<(), ConfigError> {
        if self.kmc != [EMBEDDED] {
            let is_native = |url: &String| url.parse::<Endpoint>().is_ok_and(|endpoint| endpoint.is_native());
            if !self.kmc.iter().all(is_native) {
                let cause = "--kmc takes either `embedded`, or URLs of a key management center or of its brokers";
                return Err(ConfigError(cause.to_owned()));
            }
        }
        if self.lease < Duration::from_secs(1) {
            return Err(ConfigError("security.lease must be at least 1s".to_owned()));
        }
        self.parsed_database().map(drop)
    }

    pub(super) fn parsed_database(&self) -> Result<Option<Database>, ConfigError> {
        let parsed = self.database.as_deref().map(str::parse).transpose();
        parsed.map_err(|cause| ConfigError(format!("security.database: {cause}")))
    }

    pub(super) fn quota(&self) -> Quota {
        let limit = |most| (most > 0).then_some(most);
        build!(Quota {
            connections: limit(self.max_connections),
            subscriptions: limit(self.max_subscriptions),
            rate: limit(self.max_rate)
        })
    }
}

/// A list, or text with commas between its items.
fn one_or_several<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<String>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "give a string, or a list of strings")]
    enum Given {
        One(String),
        Several(Vec<String>),
    }
    Ok(match Given::deserialize(input)? {
        Given::One(text) => text.split(',').map(str::trim).filter(|it| !it.is_empty()).map(str::to_owned).collect(),
        Given::Several(items) => items,
    })
}
