//! Which topics, durables and duties exist. Every change is proposed, committed, and then applied.

mod duties;
mod local;
mod placement;

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use serde::{Deserialize, Serialize};
use tidings_store::LogId;
use tidings_wire::admin::{ArchiveOptions, BrokerId, DurableSettings, SchemaFile, Storage, WhenFull};
use tidings_wire::{Filters, Refusal, Signed};
use tokio::sync::watch;

pub use self::duties::DutyChange;
pub(crate) use self::duties::{Amendment, DutyBook, DutyDefinition, Post};
pub use self::local::LocalCatalog;
pub use self::placement::{Member, Placed, Placement};

/// The authority on a cloud's topics and durables.
pub trait Catalog: Send + Sync {
    /// The state after the last committed change. While it is held, the next change has to copy it. It never
    /// goes back, not even across a power loss.
    fn current(&self) -> Arc<CatalogState>;

    /// Follows the revision of [`Catalog::current`].
    fn revisions(&self) -> watch::Receiver<u64>;

    /// Waits, for a bounded time, until [`Catalog::current`] has every change that was committed before the call.
    fn refresh(&self) -> BoxFuture<'_, Result<(), Refusal>>;

    /// Commits a change as the revision after `seen`, and says whether it did: `false` if another came first. Either way
    /// [`Catalog::current`] has that revision on return.
    fn propose(&self, seen: u64, change: Change) -> BoxFuture<'_, Result<bool, Refusal>>;
}

/// What is created gets the revision that the change makes as its id.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[expect(missing_docs, reason = "each is named for what it does")]
pub enum Change {
    CreateTopic(String, TopicDefinition),
    UpdateTopic(String, TopicDefinition),
    DeleteTopic(String),
    CreateDurable(String, DurableDefinition),
    UpdateDurables(Vec<(String, DurableDefinition)>),
    DeleteDurable(String),
    SetMember(BrokerId, Member),
    RemoveMember(BrokerId),
    Place(Vec<(u64, Placement)>),
    SetPolicy(PolicyCopy),
    /// With the change to the durable that feeds the duty.
    Duties(DutyChange, Option<Box<Change>>),
}

impl Change {
    /// Whether it only takes up what a broker was started with, which it would bring to any cloud that it joined.
    pub fn is_configuration(&self) -> bool {
        matches!(self, Self::SetPolicy(_) | Self::Duties(DutyChange(Amendment::Seed(_)), _))
    }
}

/// The KMC's policy. Brokers verify it, and take no word but the KMC's for its version.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PolicyCopy {
    /// That which it has.
    pub version: u64,
    /// As the KMC signed it.
    pub signed: Arc<Signed>,
}

/// A topic's settings.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TopicDefinition {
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
    #[serde(default)]
    pub(crate) hidden: bool,
    #[serde(default)]
    pub(crate) placement: Placement,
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

/// A durable's settings.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DurableDefinition {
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
    /// Of a shared one, the identity against whose quota it counts.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) opener: Option<String>,
}

/// Without what the broker and the SDK add.
pub(crate) fn as_written(filters: &Filters) -> Filters {
    let mut written = filters.clone();
    written.scope = None;
    written.blind.iter_mut().for_each(|blind| (blind.keys, blind.tokens) = Default::default());
    written
}

pub(crate) fn is_file(archive: &ArchiveOptions) -> bool {
    archive.url.starts_with("sqlite")
}

impl DurableDefinition {
    /// Whether it has this pattern and these filters as a user writes them: scopes and routing tokens aside.
    pub(crate) fn asks_for(&self, pattern: &str, filters: &Filters) -> bool {
        self.pattern == pattern && as_written(&self.filters) == as_written(filters)
    }

    /// Whether it matches the same messages, and serves them in the same way.
    pub(crate) fn has_shape_of(&self, other: &Self) -> bool {
        (&self.pattern, &self.filters, self.settings.group, &self.settings.key)
            == (&other.pattern, &other.filters, other.settings.group, &other.settings.key)
    }
}

/// A cloud's brokers, topics and durables at one revision.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CatalogState {
    format: u32,
    /// Tells this catalog's ids and positions from those of any other.
    pub cloud: String,
    /// How many changes have been made.
    pub revision: u64,
    /// Empty while the broker is on its own.
    #[serde(default)]
    pub members: BTreeMap<BrokerId, Member>,
    /// Of the broker's own topic of transactions.
    #[serde(default)]
    pub(crate) transactions: Placement,
    pub(crate) topics: BTreeMap<String, TopicDefinition>,
    #[serde(default)]
    pub(crate) durables: BTreeMap<String, Arc<DurableDefinition>>,
    #[serde(default)]
    pub(crate) duties: DutyBook,
    /// The latest that a broker has had from the KMC.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub policy: Option<PolicyCopy>,
}

impl CatalogState {
    /// Where each log is to be kept: that of transactions, and then the topics' by name.
    pub fn placements(&self) -> impl Iterator<Item = Placed<'_>> {
        let own = Placed {
            name: "$transactions",
            log: LogId::TRANSACTIONS,
            storage: Storage::Disk,
            has_archive_file: false,
            placement: &self.transactions,
        };
        let topics = self.topics.iter().map(|(name, topic)| Placed {
            name,
            log: LogId { topic: topic.id, shard: 0 },
            storage: topic.storage,
            has_archive_file: topic.archive.as_ref().is_some_and(is_file),
            placement: &topic.placement,
        });
        std::iter::once(own).chain(topics)
    }

    /// Makes the next revision.
    pub fn apply(&mut self, change: Change) {
        self.revision += 1;
        self.make(change);
    }

    fn make(&mut self, change: Change) {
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
            Change::SetMember(id, member) => drop(self.members.insert(id, member)),
            Change::RemoveMember(id) => drop(self.members.remove(&id)),
            Change::SetPolicy(new) if self.policy.as_ref().is_none_or(|old| old.version < new.version) => {
                self.policy = Some(new);
            }
            Change::SetPolicy(_) => {}
            Change::Duties(change, feeding) => {
                self.duties.apply(id, change);
                feeding.into_iter().for_each(|change| self.make(*change));
            }
            Change::Place(placements) => {
                let mut placements = BTreeMap::from_iter(placements);
                let topics = self.topics.values_mut().map(|topic| (topic.id, &mut topic.placement));
                for (topic, placement) in topics.chain([(LogId::TRANSACTIONS.topic, &mut self.transactions)]) {
                    placements.remove(&topic).into_iter().for_each(|new| *placement = new);
                }
            }
        }
    }
}
