//! The configuration file. `tidings.toml`, at the root of the repository, explains every setting.

use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::Deserialize;
use tidings_cloud::{CloudSettings, DEFAULT_NAME};
use tidings_core::{DurableDefaults, ServiceSettings, StorageSettings};
use tidings_services::time::Ntp;
use tidings_transport::Endpoint;
use tidings_wire::{Limits, units};
use toml::Table;

use crate::{DiscoverySettings, SecuritySettings, SoapSettings, TlsSettings, WebhookSettings};

const LEAST_HEAL_RATE: u64 = 64 << 10;

/// Everything that can be set about a broker.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Config {
    /// The name by which clients and logs know this broker.
    pub name: String,
    /// The folder that holds the catalog and the logs.
    pub data: PathBuf,
    /// The URLs to listen on.
    pub listen: Vec<String>,
    /// Allows addresses other than loopback, for listeners that do not both authenticate and encrypt.
    pub insecure: bool,
    /// The longest that a native connection stays silent, unless its client asks for less.
    #[serde(deserialize_with = "units::duration")]
    pub heartbeat: Duration,
    /// Whether a client that asks for it may have its link compressed.
    pub compress_links: bool,
    /// Where it has the time from.
    pub time: TimeSettings,
    /// What the `tidings` command logs. An embedder installs its own `tracing` subscriber.
    pub log: LogSettings,
    /// Its key management center, if it has one.
    pub security: SecuritySettings,
    /// The operators' own certificate.
    pub tls: TlsSettings,
    /// Its part in a cloud of brokers.
    pub cloud: CloudSettings,
    /// What it tells clients that are looking for a broker.
    pub discovery: DiscoverySettings,
    /// Defaults for topics, and budgets for them all.
    pub storage: StorageSettings,
    /// Defaults for durables.
    pub durables: DurableDefaults,
    /// Where webhooks may go at first.
    pub webhooks: WebhookSettings,
    /// For web services.
    pub soap: SoapSettings,
    /// What the services of gateways' subscribers may hold.
    pub services: ServiceSettings,
    /// The bounds on what is accepted.
    pub limits: Limits,
}

/// The `[time]` table.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct TimeSettings {
    /// NTP servers, each `HOST` or `HOST:PORT`. They correct the clock of every broker in the process.
    pub ntp: Vec<String>,
    /// A server that is further than this from the system clock is not believed.
    #[serde(deserialize_with = "units::duration")]
    pub max_offset: Duration,
}

impl Default for TimeSettings {
    fn default() -> Self {
        Self { ntp: Vec::new(), max_offset: Duration::from_secs(15 * 60) }
    }
}

impl TimeSettings {
    pub(crate) fn servers(&self) -> Result<Ntp, ConfigError> {
        let servers: Ntp = self.ntp.join(",").parse().map_err(|cause| ConfigError(format!("time.ntp: {cause}")))?;
        Ok(servers.within(self.max_offset))
    }
}

/// The `[log]` table.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct LogSettings {
    /// `error`, `warn`, `info` or `debug`.
    pub level: String,
    /// How each line is written.
    pub format: LogFormat,
}

/// How log lines are written.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum LogFormat {
    /// A message and `name=value` fields.
    Text,
    /// One JSON object.
    Json,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            name: DEFAULT_NAME.to_owned(),
            data: "tidings-data".into(),
            listen: vec!["tcp://127.0.0.1:7450".to_owned(), "http://127.0.0.1:7451".to_owned()],
            insecure: false,
            heartbeat: Duration::from_secs(10),
            compress_links: true,
            time: TimeSettings::default(),
            log: LogSettings::default(),
            security: SecuritySettings::default(),
            tls: TlsSettings::default(),
            cloud: CloudSettings::default(),
            discovery: DiscoverySettings::default(),
            storage: StorageSettings::default(),
            durables: DurableDefaults::default(),
            webhooks: WebhookSettings::default(),
            soap: SoapSettings::default(),
            services: ServiceSettings::default(),
            limits: Limits::default(),
        }
    }
}

impl Default for LogSettings {
    fn default() -> Self {
        Self { level: "info".to_owned(), format: LogFormat::Text }
    }
}

/// A configuration that cannot be used, and why.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct ConfigError(pub(crate) String);

impl Config {
    /// Reads a TOML file, if there is one, and then applies `overrides` such as `("limits.message_size", "32MiB")`.
    /// What both leave out keeps its default.
    pub fn load(file: Option<&Path>, overrides: &[(String, String)]) -> Result<Self, ConfigError> {
        let (mut config, mut table) = file.map(read).transpose()?.unwrap_or_default();
        for (key, text) in overrides {
            let value = text.parse().unwrap_or_else(|_| toml::Value::from(text.as_str()));
            let (within, name) = match key.split_once('.') {
                Some((section, name)) => (table.entry(section).or_insert(Table::new().into()).as_table_mut(), name),
                None => (Some(&mut table), key.as_str()),
            };
            within.ok_or_else(|| ConfigError(format!("there is no setting {key}")))?.insert(name.to_owned(), value);
            let wrong = |cause: toml::de::Error| ConfigError(format!("the setting {key}: {}", cause.message()));
            config = table.clone().try_into().map_err(wrong)?;
        }
        Ok(config)
    }

    /// Refuses the values that the formats or the stack could not hold.
    pub(crate) fn check(&self) -> Result<(), ConfigError> {
        let (limits, highest) = (&self.limits, Limits::highest());
        let ranges = [
            ("limits.message_size", limits.message_size, highest.message_size),
            ("limits.headers_size", limits.headers_size, highest.headers_size),
            ("limits.path_size", limits.path_size, highest.path_size),
            ("limits.filter_size", limits.filter_size, highest.filter_size),
            ("limits.filter_nesting", limits.filter_nesting, highest.filter_nesting),
            ("limits.subscriptions", limits.subscriptions, highest.subscriptions),
        ];
        if let Some((setting, _, most)) = ranges.iter().find(|(_, value, most)| !(1..=*most).contains(value)) {
            return Err(ConfigError(format!("{setting} must lie between 1 and {most}")));
        }
        let times = [
            ("heartbeat", self.heartbeat),
            ("limits.handshake_time", limits.handshake_time),
            ("cloud.link_timeout", self.cloud.link_timeout),
            ("cloud.replace_voter_after", self.cloud.replace_voter_after),
        ];
        for (setting, time) in times {
            if !(Duration::from_millis(100)..=Duration::from_secs(3600)).contains(&time) {
                return Err(ConfigError(format!("{setting} must lie between 100ms and 1h")));
            }
        }
        if self.services.memory == 0 {
            return Err(ConfigError(
                "services.memory must be above 0; to refuse services, set a budget to 0".to_owned(),
            ));
        }
        if self.listen.is_empty() {
            return Err(ConfigError("listen is empty; give a URL such as tcp://127.0.0.1:7450".to_owned()));
        }
        self.security.check()?;
        if self.storage.retained_size.max(self.storage.notes_size) > StorageSettings::MOST_RETAINED {
            let most = units::show_size(StorageSettings::MOST_RETAINED);
            return Err(ConfigError(format!(
                "storage.retained_size and storage.notes_size may each be {most} at most"
            )));
        }
        self.check_cloud()
    }

    fn check_cloud(&self) -> Result<(), ConfigError> {
        for (flag, urls) in [("--join", &self.cloud.join), ("--advertise", &self.cloud.advertise)] {
            for url in urls {
                if url.starts_with("discover://") {
                    let remedy = "give a broker's tcp:// URL, such as `tidings discover` lists";
                    return Err(ConfigError(format!("{flag}: discover:// is for clients; {remedy}")));
                }
                let endpoint: Endpoint = url.parse().map_err(|cause| ConfigError(format!("{flag}: {cause}")))?;
                let text = endpoint.to_string();
                if !endpoint.is_native() {
                    return Err(ConfigError(format!("{flag} {text}: that is a gateway; give a broker's tcp:// URL")));
                }
                let is_nowhere = text.contains("//0.0.0.0:") || text.contains("//[::]:") || text.ends_with(":0");
                if is_nowhere {
                    return Err(ConfigError(format!("{flag} {text}: give an address and a port that can be dialled")));
                }
            }
        }
        if self.cloud.heal_rate < LEAST_HEAL_RATE {
            return Err(ConfigError("cloud.heal_rate must be at least 64KiB".to_owned()));
        }
        Ok(())
    }
}

/// The file as a configuration, whose errors come with their lines, and as a table to override.
fn read(file: &Path) -> Result<(Config, Table), ConfigError> {
    let failed = |cause: &dyn Display| ConfigError(format!("{}: {}", file.display(), cause.to_string().trim_end()));
    let bytes = std::fs::read(file).map_err(|cause| failed(&cause))?;
    let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
    toml::from_str(&text).and_then(|config| Ok((config, toml::from_str(&text)?))).map_err(|cause| failed(&cause))
}
