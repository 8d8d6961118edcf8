//! What an operator decides about the core.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use serde::Deserialize;
use tidings_store::disk::{Disk, SystemDisk};
use tidings_wire::admin::{DurableOptions, DurableSettings};
use tidings_wire::{DEAD_LETTERS, Limits, units};

use crate::Security;

use crate::archive::Archives;

/// How to run a [`Broker`](crate::Broker).
#[derive(Clone)]
#[non_exhaustive]
pub struct Settings {
    /// What the broker is called while it is on its own.
    pub name: String,
    /// The folder that holds the catalog and the logs.
    pub data: PathBuf,
    /// The bounds on what is accepted.
    pub limits: Limits,
    /// Defaults for topics, and budgets for them all.
    pub storage: StorageSettings,
    /// Defaults for durables.
    pub durables: DurableDefaults,
    /// What the services of gateways' subscribers may hold.
    pub services: ServiceSettings,
    /// The file system that holds the data folder.
    pub disk: Arc<dyn Disk>,
    /// Without it no topic can have an archive.
    pub archives: Option<Arc<dyn Archives>>,
    /// Without it anybody may do anything.
    pub security: Option<Security>,
}

impl Settings {
    /// The defaults, with data in that folder.
    pub fn new(data: impl Into<PathBuf>) -> Self {
        Self {
            name: "tidings".to_owned(),
            data: data.into(),
            limits: Limits::default(),
            storage: StorageSettings::default(),
            durables: DurableDefaults::default(),
            services: ServiceSettings::default(),
            disk: Arc::new(SystemDisk),
            archives: None,
            security: None,
        }
    }
}

/// The `[storage]` table of the configuration.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct StorageSettings {
    /// How long a topic keeps messages, unless it says otherwise.
    #[serde(deserialize_with = "units::duration")]
    pub keep: Duration,
    /// How many bytes a disk topic keeps, unless it says otherwise.
    #[serde(deserialize_with = "units::size")]
    pub disk_topic_size: u64,
    /// How many bytes a memory topic keeps, unless it says otherwise.
    #[serde(deserialize_with = "units::size")]
    pub memory_topic_size: u64,
    /// The bytes that all disk topics may hold together.
    #[serde(deserialize_with = "units::size")]
    pub disk_budget: u64,
    /// The bytes that all memory topics may hold together.
    #[serde(deserialize_with = "units::size")]
    pub memory_budget: u64,
    /// The bytes of retained messages that one topic may have.
    #[serde(deserialize_with = "units::size")]
    pub retained_size: u64,
    /// The bytes of retained messages that all topics may have together.
    #[serde(deserialize_with = "units::size")]
    pub retained_budget: u64,
    /// The bytes that gateways may store of their sessions, in the whole cloud.
    #[serde(deserialize_with = "units::size")]
    pub notes_size: u64,
    /// The part of those that one identity may have.
    #[serde(deserialize_with = "units::size")]
    pub notes_per_identity: u64,
    /// How many brokers keep a disk topic, unless it says otherwise or there are fewer.
    pub replicas: u8,
}

impl StorageSettings {
    /// The most that `retained_size` and `notes_size` allow, since a checkpoint is written and sent whole.
    pub const MOST_RETAINED: u64 = 1 << 30;
}

impl Default for StorageSettings {
    fn default() -> Self {
        Self {
            keep: Duration::from_secs(7 * 24 * 3600),
            disk_topic_size: 10 << 30,
            memory_topic_size: 64 << 20,
            disk_budget: 100 << 30,
            memory_budget: 4 << 30,
            retained_size: 128 << 20,
            retained_budget: 2 << 30,
            notes_size: 256 << 20,
            notes_per_identity: 64 << 20,
            replicas: 1,
        }
    }
}

/// The `[services]` table of the configuration: bytes for the services that the broker applies for gateways.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct ServiceSettings {
    /// What one service of one subscription may hold, and one message more.
    #[serde(deserialize_with = "units::size")]
    pub memory: usize,
    /// What may be set aside for the subscriptions of one connection.
    #[serde(deserialize_with = "units::size")]
    pub connection_budget: usize,
    /// What may be set aside for those of all connections.
    #[serde(deserialize_with = "units::size")]
    pub broker_budget: usize,
}

impl Default for ServiceSettings {
    fn default() -> Self {
        Self { memory: 4 << 20, connection_budget: 256 << 20, broker_budget: 2 << 30 }
    }
}

/// The `[durables]` table of the configuration: what a new durable gets, unless it says otherwise.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct DurableDefaults {
    /// It is deleted after this long without a consumer.
    #[serde(deserialize_with = "units::duration")]
    pub expires: Duration,
    /// How long a member of a group has to acknowledge a message.
    #[serde(deserialize_with = "units::duration")]
    pub ack_deadline: Duration,
    /// How often a message may fail before it is a dead letter.
    pub max_attempts: u16,
    /// The wait after a message's first failure. It doubles with each further one.
    #[serde(deserialize_with = "units::duration")]
    pub backoff: Duration,
    /// The longest wait after a failure.
    #[serde(deserialize_with = "units::duration")]
    pub max_backoff: Duration,
    /// A message that waits in a group gains one priority each time this passes.
    #[serde(deserialize_with = "units::duration")]
    pub aging: Duration,
}

impl Default for DurableDefaults {
    fn default() -> Self {
        Self {
            expires: Duration::from_secs(14 * 24 * 3600),
            ack_deadline: Duration::from_secs(30),
            max_attempts: 5,
            backoff: Duration::from_millis(500),
            max_backoff: Duration::from_secs(60),
            aging: Duration::from_secs(10),
        }
    }
}

impl DurableDefaults {
    pub(crate) fn settings_for(&self, name: &str) -> DurableSettings {
        let options = DurableOptions::new()
            .expires(self.expires)
            .ack_deadline(self.ack_deadline)
            .max_attempts(self.max_attempts)
            .backoff(self.backoff)
            .max_backoff(self.max_backoff)
            .aging(self.aging)
            .dead_letter(usual_dead_letter_path(name));
        DurableSettings::default().with(options)
    }
}

pub(crate) fn usual_dead_letter_path(durable: &str) -> String {
    format!("{DEAD_LETTERS}/{}", durable.replace('*', "\\*"))
}
