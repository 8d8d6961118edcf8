//! Making, changing and deleting topics: first in the catalog, then among those that run.

use std::collections::BTreeSet;
use std::ops::Bound::{Excluded, Unbounded};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use tidings_schemas::Schema;
use tidings_wire::admin::{ArchiveOptions, SchemaFile, Storage, TopicInfo, TopicOptions, WhenFull};
use tidings_wire::units::show_size;
use tidings_wire::{Code, LogName, Refusal, build, check_path};

use super::{Directory, Keeper, Registry, consumers};
use crate::catalog::{Change, IdWindow, TopicDefinition};
use crate::log::storage_failure;
use crate::session::bad_request;
use crate::topic::{NewTopic, Rules, Topic};
use crate::workers::blocking;

/// How many deleted topics a durable remembers for its next consumer.
const MOST_DELETED: usize = 16;

impl Registry {
    fn describe(&self, topic: &Topic, definition: &TopicDefinition) -> TopicInfo {
        let extent = topic.extent();
        build!(TopicInfo {
            name: topic.name.clone(),
            id: definition.id,
            storage: definition.storage,
            keep_ms: definition.keep_ms,
            max_size: definition.max_size,
            about: definition.about.clone(),
            when_full: definition.when_full,
            id_count: definition.id_window.count,
            id_keep_ms: definition.id_window.keep_ms,
            schema_version: definition.schema().map(|schema| schema.version),
            archive: definition.archive.as_ref().map(ArchiveOptions::without_secrets),
            archive_error: topic.archive_error.lock().clone(),
            messages: extent.next_position - extent.first_position,
            bytes: extent.bytes,
            first: extent.first_position,
            last: extent.next_position - 1,
            subscriptions: (self.naming.get(&topic.name).map_or(0, BTreeSet::len) + self.covering_all.len()) as u64,
            durables: topic.desk.len() as u64,
            duplicates: topic.duplicates.load(Relaxed),
            refused: topic.refusals().count,
            not_xml: topic.not_xml.load(Relaxed),
        })
    }
}

pub(crate) fn no_topic(name: &str) -> Refusal {
    Refusal::new(Code::NotFound, format_args!("there is no topic `{name}`; see `tidings topic list`"))
}

impl Directory {
    pub(crate) fn topic(&self, name: &str) -> Option<Arc<Topic>> {
        self.registry.read().topics.get(name).map(|(topic, _)| topic.clone())
    }

    pub(crate) fn topic_with_log(&self, log: LogName) -> Option<Arc<Topic>> {
        self.registry.read().by_log.get(&log).cloned()
    }

    pub(crate) fn topics(&self) -> Vec<Arc<Topic>> {
        self.registry.read().topics.values().map(|(topic, _)| topic.clone()).collect()
    }

    pub(crate) fn describe_topic(&self, name: &str) -> Result<TopicInfo, Refusal> {
        let registry = self.registry.read();
        let (topic, definition) = registry.topics.get(name).ok_or_else(|| no_topic(name))?;
        Ok(registry.describe(topic, definition))
    }

    pub(crate) fn describe_topics(&self, after: &str, most: usize) -> Vec<TopicInfo> {
        let registry = self.registry.read();
        let page = registry.topics.range::<str, _>((Excluded(after), Unbounded)).take(most);
        page.map(|(_, (topic, definition))| registry.describe(topic, definition)).collect()
    }

    pub(crate) fn schema(&self, name: &str, version: Option<u32>) -> Result<Vec<SchemaFile>, Refusal> {
        let registry = self.registry.read();
        let (_, definition) = registry.topics.get(name).ok_or_else(|| no_topic(name))?;
        let found =
            version.map_or(definition.schema(), |wanted| definition.schemas.iter().find(|it| it.version == wanted));
        found.map(|schema| schema.files.to_vec()).ok_or_else(|| {
            let kept: Vec<_> = definition.schemas.iter().map(|schema| schema.version).collect();
            let wanted =
                version.map_or("schema in force".to_owned(), |version| format!("version {version} of its schema"));
            Refusal::new(
                Code::NotFound,
                format_args!("the topic `{name}` has no {wanted}; the versions kept are {kept:?}"),
            )
        })
    }

    /// The topic of that name, which is made if this is its first use.
    pub(crate) async fn topic_to_publish(self: &Arc<Self>, name: &str) -> Result<Arc<Topic>, Refusal> {
        if let Some(topic) = self.topic(name) {
            return Ok(topic);
        }
        self.change(name, |directory, keeper, name| {
            Box::pin(async move {
                if !keeper.catalog.current().topics.contains_key(name) {
                    directory.define(keeper, name, None).await?;
                }
                directory.start_topic(keeper, name).await
            })
        })
        .await
    }

    pub(crate) async fn create_topic(self: &Arc<Self>, name: &str, options: TopicOptions) -> Result<(), Refusal> {
        check_path(name)?;
        let longest = self.resources.limits.path_size;
        if name.len() > longest {
            return Err(Refusal::limit("a topic's name", show_size(longest as u64), "limits.path_size"));
        } else if name.contains('/') {
            return Err(bad_request(format_args!(
                "`{name}` is a path; a topic is a path's first segment, and paths need no creating"
            )));
        }
        self.try_archive(name, &options).await?;
        self.change(name, |directory, keeper, name| {
            Box::pin(async move {
                if keeper.catalog.current().topics.contains_key(name) {
                    let cause = format_args!("the topic `{name}` exists; change it with `tidings topic set`");
                    return Err(Refusal::new(Code::Exists, cause));
                }
                directory.define(keeper, name, Some(options)).await?;
                directory.feed_archive(keeper, &directory.start_topic(keeper, name).await?).await
            })
        })
        .await
    }

    pub(crate) async fn set_topic(self: &Arc<Self>, name: &str, options: TopicOptions) -> Result<(), Refusal> {
        self.try_archive(name, &options).await?;
        self.change(name, |directory, keeper, name| {
            Box::pin(async move {
                let limits = &directory.resources.limits;
                let earlier = keeper.catalog.current().topics.get(name).cloned().ok_or_else(|| no_topic(name))?;
                let (definition, topic) =
                    (earlier.clone().with(options, limits)?, directory.start_topic(keeper, name).await?);
                let mut rules = directory.rules(name, &definition).await?;
                let place =
                    |definition: &TopicDefinition| definition.archive.as_ref().map(|it| it.without_secrets().url);
                if place(&definition) != place(&earlier) {
                    // First, so that no crash leaves the old database's cursor to the new one.
                    directory.stop_feeding(keeper, name).await?;
                }
                let proposed = keeper.commit(Change::UpdateTopic(name.to_owned(), definition.clone())).await;
                if proposed.is_ok() {
                    if definition.archive == earlier.archive {
                        rules.archive = topic.rules().archive;
                    }
                    topic.set_rules(rules);
                    topic.retain(definition.retention(), definition.memory(limits)).await;
                    directory.registry.write().topics.insert(name.to_owned(), (topic.clone(), definition.clone()));
                    tracing::info!(topic = ?name, "topic changed");
                }
                if definition.archive != earlier.archive {
                    *topic.archive_error.lock() = None;
                    directory.feed_archive(keeper, &topic).await?;
                }
                proposed.map(drop)
            })
        })
        .await
    }

    pub(crate) async fn delete_topic(self: &Arc<Self>, name: &str) -> Result<(), Refusal> {
        self.change(name, |directory, keeper, name| {
            Box::pin(async move {
                let log = keeper.catalog.current().topics.get(name).ok_or_else(|| no_topic(name))?.log();
                directory.warn_absent_durables(keeper, name).await;
                keeper.commit(Change::DeleteTopic(name.to_owned())).await?;
                let running = {
                    let registry = &mut *directory.registry.write();
                    registry.topics.remove(name).and_then(|(topic, _)| registry.by_log.remove(&topic.log))
                };
                if let Some(topic) = running {
                    topic.stop(true).await;
                }
                tracing::info!(topic = ?name, "topic deleted");
                let folder = keeper.folder.clone();
                let removed = blocking(move || folder.remove_log(log)).await.map_err(storage_failure);
                removed.and(directory.stop_feeding(keeper, name).await)
            })
        })
        .await
    }

    /// Leaves word for the durables that have a backlog in the topic and no consumer to be told of its deletion.
    async fn warn_absent_durables(&self, keeper: &Keeper, name: &str) {
        let Some(topic) = self.topic(name) else { return };
        let mut bereft = Vec::new();
        for durable in self.durables("", usize::MAX).into_iter().filter(|durable| durable.covers(name)) {
            let Some(tally) = topic.desk.tally(&topic, durable.id()) else { continue };
            if tally.floor < topic.extent().next_position && durable.life.attendance.lock().consumers.is_empty() {
                tracing::warn!(durable = ?durable.name, topic = ?name, tally.lag, "a durable loses its backlog with its topic");
                let mut definition = (*durable.definition).clone();
                definition.deleted.insert(topic.log.topic, name.to_owned());
                if definition.deleted.len() > MOST_DELETED {
                    definition.deleted.pop_first();
                }
                bereft.push(durable.amended(definition));
            }
        }
        if !bereft.is_empty()
            && let Err(refusal) = self.amend_durables(keeper, bereft).await
        {
            tracing::error!(topic = ?name, %refusal, "durables' consumers will not be told of the deletion");
        }
    }

    /// Reaches a new archive, so that a mistake is refused. That may take seconds, for which no other change should wait.
    async fn try_archive(&self, name: &str, options: &TopicOptions) -> Result<(), Refusal> {
        if let Some(archive) = options.archive.as_ref().filter(|archive| !archive.url.is_empty()) {
            self.open_archive(name, LogName::default(), archive)?.prepare().await?;
        }
        Ok(())
    }

    async fn rules(&self, name: &str, definition: &TopicDefinition) -> Result<Rules, Refusal> {
        let log = LogName { topic: definition.id, shard: 0 };
        let archive = definition.archive.as_ref().map(|options| self.open_archive(name, log, options)).transpose()?;
        let Some(schema) = definition.schema().cloned() else { return Ok(Rules { schema: None, archive }) };
        let compiled =
            blocking(move || Schema::compile(&schema.files).map(|compiled| (schema.version, compiled))).await;
        let schema =
            compiled.map_err(|cause| bad_request(format_args!("the schema of `{name}` does not compile: {cause}")))?;
        Ok(Rules { schema: Some(schema), archive })
    }

    /// Adds a topic to the catalog. Without options it is one that a first publish makes.
    async fn define(&self, keeper: &Keeper, name: &str, options: Option<TopicOptions>) -> Result<(), Refusal> {
        let (limits, defaults) = (&self.resources.limits, &self.resources.storage);
        let (catalog, automatic) = (keeper.catalog.current(), options.is_none());
        if catalog.topics.len() >= limits.topics {
            return Err(Refusal::limit(format_args!("making the topic `{name}`"), limits.topics, "limits.topics"));
        }
        if automatic && catalog.topics.values().filter(|topic| topic.automatic).count() >= limits.auto_topics {
            let what = format_args!("making the topic `{name}` by publishing to it, without `tidings topic create`,");
            return Err(Refusal::limit(what, limits.auto_topics, "limits.auto_topics"));
        }
        self.registry.read().check_subscriptions(0, 0, 1, limits.subscriptions)?;

        let options = options.unwrap_or_default();
        let storage = options.storage.unwrap_or_default();
        let definition = TopicDefinition {
            id: 0,
            storage,
            keep_ms: defaults.keep.as_millis().try_into().unwrap_or(u64::MAX),
            max_size: if storage == Storage::Memory { defaults.memory_topic_size } else { defaults.disk_topic_size },
            about: String::new(),
            automatic,
            when_full: WhenFull::default(),
            id_window: IdWindow::default(),
            schemas: Vec::new(),
            has_schema: false,
            archive: None,
            hidden: false,
            placement: Default::default(),
        };
        let definition = definition.with(options, limits)?;
        self.rules(name, &definition).await?;
        keeper.commit(Change::CreateTopic(name.to_owned(), definition)).await?;
        tracing::info!(topic = ?name, ?storage, automatic, "topic created");
        Ok(())
    }

    /// Opens the log of a topic in the catalog and starts its leader, unless it runs already.
    pub(super) async fn start_topic(&self, keeper: &Keeper, name: &str) -> Result<Arc<Topic>, Refusal> {
        if let Some(topic) = self.topic(name) {
            return Ok(topic);
        }
        let definition = keeper.catalog.current().topics.get(name).cloned().ok_or_else(|| no_topic(name))?;
        let (rules, plan) = (self.rules(name, &definition).await?, definition.plan(name, &self.resources.limits));
        let new = NewTopic::open(plan, keeper.folder.clone(), self.resources.clone()).await?;
        let topic = new.topic().clone();
        topic.set_rules(rules);

        let mut registry = self.registry.write();
        registry.revision = registry.revision.max(definition.id);
        registry.topics.insert(name.to_owned(), (topic.clone(), definition));
        registry.by_log.insert(topic.log, topic.clone());
        for durable in registry.durables.values().filter(|durable| durable.covers(name)) {
            topic.desk.open(&topic, durable.clone(), &self.this);
            durable.life.attendance.lock().consumers.iter().for_each(|consumer| consumers::seat(&topic, consumer));
        }
        new.start(registry.covering(name).filter(|it| it.is_live()).cloned().collect(), topic.desk.opened_all());
        Ok(topic)
    }
}
