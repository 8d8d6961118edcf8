//! Which topics and durables exist. Every change is proposed, committed, and then applied.

mod local;

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use serde::{Deserialize, Serialize};
use tidings_wire::admin::{ArchiveOptions, DurableSettings, SchemaFile, Storage, WhenFull};
use tidings_wire::{Filters, Refusal};

pub(crate) use self::local::LocalCatalog;

/// The authority on a cloud's topics and durables.
pub(crate) trait Catalog: Send + Sync {
    /// The state after the last committed change. While it is held, the next change has to copy it.
    fn current(&self) -> Arc<CatalogState>;

    /// Commits a change and returns its revision, or says why not, which may be that another broker leads. Callers
    /// take turns.
    fn propose(&self, change: Change) -> BoxFuture<'_, Result<u64, Refusal>>;
}

/// What is created gets the revision that the change makes as its id.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Change {
    CreateTopic(String, TopicDefinition),
    UpdateTopic(String, TopicDefinition),
    DeleteTopic(String),
    CreateDurable(String, DurableDefinition),
    UpdateDurables(Vec<(String, DurableDefinition)>),
    DeleteDurable(String),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct TopicDefinition {
    pub(crate) id: u64,
    pub(crate) storage: Storage,
    pub(crate) keep_ms: u64,
    pub(crate) max_size: u64,
    pub(crate) about: String,
    /// Made by a first publish.
    pub(crate) automatic: bool,
    #[serde(default)]
    pub(crate) when_full: WhenFull,
    #[serde(default)]
    pub(crate) id_window: IdWindow,
    /// The latest versions, oldest first.
    #[serde(default)]
    pub(crate) schemas: Vec<SchemaVersion>,
    /// Whether the last of them is in force.
    #[serde(default)]
    pub(crate) has_schema: bool,
    #[serde(default)]
    pub(crate) archive: Option<ArchiveOptions>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct IdWindow {
    pub(crate) count: u32,
    pub(crate) keep_ms: u64,
}

impl Default for IdWindow {
    fn default() -> Self {
        Self { count: 100_000, keep_ms: 24 * 3_600_000 }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct SchemaVersion {
    pub(crate) version: u32,
    pub(crate) files: Arc<[SchemaFile]>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct DurableDefinition {
    pub(crate) id: u64,
    pub(crate) pattern: String,
    pub(crate) filters: Filters,
    pub(crate) settings: DurableSettings,
    /// Its first position in each topic, by id. One that is not here is read from its start.
    pub(crate) starts: BTreeMap<u64, u64>,
    /// How long it has had no consumer while the broker ran, roughly.
    pub(crate) idle_ms: u64,
    /// Topics that were deleted with its backlog in them, for its next consumer to be told.
    pub(crate) deleted: BTreeMap<u64, String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct CatalogState {
    format: u32,
    /// Tells this catalog's ids and positions from those of any other.
    pub(crate) cloud: String,
    pub(crate) revision: u64,
    pub(crate) topics: BTreeMap<String, TopicDefinition>,
    #[serde(default)]
    pub(crate) durables: BTreeMap<String, Arc<DurableDefinition>>,
}

impl CatalogState {
    fn apply(&mut self, change: Change) {
        self.revision += 1;
        let id = self.revision;
        match change {
            Change::CreateTopic(name, topic) => drop(self.topics.insert(name, TopicDefinition { id, ..topic })),
            Change::UpdateTopic(name, topic) => drop(self.topics.insert(name, topic)),
            Change::DeleteTopic(name) => drop(self.topics.remove(&name)),
            Change::CreateDurable(name, durable) => {
                self.durables.insert(name, Arc::new(DurableDefinition { id, ..durable }));
            }
            Change::UpdateDurables(durables) => {
                self.durables.extend(durables.into_iter().map(|(name, durable)| (name, Arc::new(durable))));
            }
            Change::DeleteDurable(name) => drop(self.durables.remove(&name)),
        }
    }
}
