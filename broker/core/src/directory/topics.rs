//! Making, changing and deleting topics: each is checked here and committed to the catalog.

use std::collections::BTreeSet;
use std::sync::Arc;

use tidings_schemas::Schema;
use tidings_wire::admin::{ArchiveOptions, SchemaFile, Storage, TopicOptions, WhenFull};
use tidings_wire::units::show_size;
use tidings_wire::{Code, LogName, Refusal, check_path};

use super::{Directory, Keeper};

use crate::catalog::{Change, IdWindow, Placement, TopicDefinition, is_file};
use crate::client::Client;
use crate::durable::Durable;
use crate::remote::Call;
use crate::topic::{Rules, Topic};
use crate::workers::blocking;

/// How many deleted topics a durable remembers for its next consumer.
const MOST_DELETED: usize = 16;

pub(crate) fn no_topic(name: &str) -> Refusal {
    Refusal::new(Code::NotFound, format_args!("there is no topic `{name}`; see `tidings topic list`"))
}

pub(crate) fn taken(name: &str) -> Refusal {
    Refusal::new(Code::Exists, format_args!("the topic `{name}` exists; change it with `tidings topic set`"))
}

impl Directory {
    pub(crate) fn is_hidden(&self, name: &str) -> bool {
        self.registry.read().topics.get(name).is_some_and(|(_, definition)| definition.hidden)
    }

    pub(crate) fn topic(&self, name: &str) -> Option<Arc<Topic>> {
        self.registry.read().topics.get(name).map(|(topic, _)| topic.clone())
    }

    pub(crate) fn topic_with_log(&self, log: LogName) -> Option<Arc<Topic>> {
        self.registry.read().by_log.get(&log).cloned()
    }

    /// That of transactions too.
    pub(crate) fn topic_with_id(&self, topic: u64) -> Option<Arc<Topic>> {
        let own = self.transactions.log().filter(|log| log.log.topic == topic);
        own.or_else(|| self.topic_with_log(LogName { topic, shard: 0 }))
    }

    pub(crate) fn topics(&self) -> Vec<Arc<Topic>> {
        self.registry.read().topics.values().map(|(topic, _)| topic.clone()).collect()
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
        self.topic_with_replicas(name, 1).await
    }

    /// The same for a client, whose first use makes only a topic that an admin has named and has not chartered.
    pub(crate) async fn topic_for(self: &Arc<Self>, client: &Client, name: &str) -> Result<Arc<Topic>, Refusal> {
        if let (Some(principal), None) = (&client.principal, self.topic(name)) {
            drop(Box::pin(self.refresh()).await);
            let may_create = principal.standing().may_create(name) && self.guard()?.charter(name).is_none();
            if !may_create && self.topic(name).is_none() {
                let cause =
                    format_args!("there is no topic `{name}`; a top admin makes it with `tidings topic create`");
                return Err(Refusal::new(Code::NotFound, cause));
            }
        }
        self.topic_to_publish(name).await
    }

    /// As [`Directory::topic_to_publish`]. If it is made, it has at least so many replicas, unless too few brokers are up.
    pub(crate) async fn topic_with_replicas(self: &Arc<Self>, name: &str, least: u8) -> Result<Arc<Topic>, Refusal> {
        if let Some(topic) = self.topic(name) {
            return Ok(topic);
        }
        self.change(name, move |directory, keeper, name| {
            Box::pin(async move {
                if !keeper.cloud.current().topics.contains_key(name) {
                    directory.define(keeper, name, None, least).await?;
                }
                directory.start_topic(keeper, name).await
            })
        })
        .await
    }

    /// Whether a topic of that name could be made now.
    fn check_new_topic(&self, name: &str) -> Result<(), Refusal> {
        check_path(name)?;
        let longest = self.resources.limits.path_size;
        if name.len() > longest {
            return Err(Refusal::limit("a topic's name", show_size(longest as u64), "limits.path_size"));
        } else if name.contains('/') {
            return Err(Refusal::bad_request(format_args!(
                "`{name}` is a path; a topic is a path's first segment, and paths need no creating"
            )));
        }
        self.topic(name).map_or(Ok(()), |_| Err(taken(name)))
    }

    pub(crate) async fn create_topic(self: &Arc<Self>, name: &str, options: TopicOptions) -> Result<(), Refusal> {
        self.check_new_topic(name)?;
        self.try_archive(name, &options).await?;
        let has_archive = options.archive.is_some();
        self.change(name, |directory, keeper, name| {
            Box::pin(async move {
                if keeper.cloud.current().topics.contains_key(name) {
                    return Err(taken(name));
                }
                directory.define(keeper, name, Some(options), 1).await
            })
        })
        .await?;
        self.await_leader(name).await;
        if has_archive { self.tend_feed(name).await } else { Ok(()) }
    }

    pub(crate) async fn set_topic(self: &Arc<Self>, name: &str, options: TopicOptions) -> Result<(), Refusal> {
        self.try_archive(name, &options).await?;
        let has_archive = options.archive.is_some();
        let changed = self.change(name, |directory, keeper, name| {
            Box::pin(async move {
                let earlier = keeper.cloud.current().topics.get(name).cloned().ok_or_else(|| no_topic(name))?;
                let placement = directory.placement(keeper, Some(&earlier), &options, 1)?;
                let definition =
                    TopicDefinition { placement, ..earlier.clone() }.with(options, &directory.resources.limits)?;
                directory.start_topic(keeper, name).await?;
                directory.rules(name, &definition).await?;
                let place = |it: &TopicDefinition| it.archive.as_ref().map(|it| it.without_secrets().url);
                if place(&definition) != place(&earlier) {
                    // First, so that no crash leaves the old database's cursor to the new one.
                    directory.stop_feeding(keeper, name).await?;
                }
                directory.commit(keeper, Change::UpdateTopic(name.to_owned(), definition)).await?;
                tracing::info!(topic = ?name, "topic changed");
                Ok(())
            })
        });
        let changed = changed.await;
        self.await_leader(name).await;
        if has_archive { changed.and(self.tend_feed(name).await) } else { changed }
    }

    /// So that what is said of a topic that has just been placed is whole. It is made or changed either way.
    async fn await_leader(&self, name: &str) {
        if let Some(topic) = self.topic(name) {
            // Its task has taken the new placement by the time that it answers.
            topic.copies().await;
            let _ = topic.refresh().await;
        }
    }

    pub(crate) async fn delete_topic(self: &Arc<Self>, name: &str) -> Result<(), Refusal> {
        let deleted = self.change(name, |directory, keeper, name| {
            Box::pin(async move {
                let definition = keeper.cloud.current().topics.get(name).cloned().ok_or_else(|| no_topic(name))?;
                directory.warn_absent_durables(keeper, name).await;
                directory.commit(keeper, Change::DeleteTopic(name.to_owned())).await?;
                Ok(definition.archive.is_some())
            })
        });
        if deleted.await? { self.tend_feed(name).await } else { Ok(()) }
    }

    /// Leaves word for the durables that have a backlog in the topic and no consumer to be told of its deletion.
    async fn warn_absent_durables(&self, keeper: &Keeper, name: &str) {
        let covering: Vec<_> =
            self.durables("", usize::MAX).into_iter().filter(|durable| durable.covers(name)).collect();
        let Some(topic) = self.topic(name).filter(|_| !covering.is_empty()) else { return };
        let asked =
            topic.at_leader(|| (Call::Bereft(topic.log.topic), Vec::new()), async || Ok(self.bereft_by(&topic)));
        // Without a leader to ask, any of them may have a backlog.
        let ids: Option<BTreeSet<u64>> = asked.await.ok();
        let mut bereft = Vec::new();
        for durable in covering.iter().filter(|durable| ids.as_ref().is_none_or(|ids| ids.contains(&durable.id()))) {
            let mut definition = (*durable.definition).clone();
            definition.deleted.insert(topic.log.topic, name.to_owned());
            if definition.deleted.len() > MOST_DELETED {
                definition.deleted.pop_first();
            }
            bereft.push((durable.name.to_string(), definition));
        }
        if !bereft.is_empty()
            && let Err(refusal) = self.commit(keeper, Change::UpdateDurables(bereft)).await
            && refusal.code != Code::NotLeader
        {
            tracing::error!(topic = ?name, %refusal, "durables' consumers will not be told of the deletion");
        }
    }

    /// The ids of the durables that have a backlog in a topic that is led here, and no consumer.
    pub(crate) fn bereft_by(&self, topic: &Topic) -> BTreeSet<u64> {
        let is_bereft = |durable: &Arc<Durable>| {
            let tally =
                topic.desk.tally(topic, durable.id()).filter(|tally| tally.floor < topic.extent().next_position);
            // A duty only passes the word on, which it may not manage before it is changed or stopped.
            let is_a_dutys = self.check_feeds_nothing(&durable.name).is_err();
            let Some(tally) = tally.filter(|_| is_a_dutys || durable.life.attendance.lock().consumers.is_empty())
            else {
                return false;
            };
            tracing::warn!(durable = ?durable.name, topic = ?topic.name, tally.lag, "a durable loses its backlog with its topic");
            true
        };
        self.durables("", usize::MAX).into_iter().filter(is_bereft).map(|durable| durable.id()).collect()
    }

    /// Where a topic is to be kept with these options.
    fn placement(
        &self,
        keeper: &Keeper,
        earlier: Option<&TopicDefinition>,
        options: &TopicOptions,
        least: u8,
    ) -> Result<Placement, Refusal> {
        let is_in_memory = earlier.map(|it| it.storage).or(options.storage) == Some(Storage::Memory);
        let archive = options.archive.as_ref().or(earlier.and_then(|it| it.archive.as_ref()));
        let is_in_file = archive.is_some_and(is_file);
        let earlier = earlier.map(|it| &it.placement);
        let brokers = keeper.cloud.current().members.len().clamp(1, u8::MAX.into()) as u8;
        let usual =
            if is_in_memory || is_in_file { 1 } else { self.resources.storage.replicas.max(least).clamp(1, brokers) };
        let replicas = options.replicas.or(earlier.map(|it| it.replicas)).unwrap_or(usual);
        let acks = options.acks.or(earlier.map(|it| it.acks)).unwrap_or_default();
        match earlier {
            _ if replicas == 0 => Err(Refusal::bad_request("a topic needs a replica; give --replicas 1 or more")),
            _ if replicas > 1 && is_in_memory => {
                Err(Refusal::bad_request("a memory topic has one replica; use --storage disk for more"))
            }
            _ if replicas > 1 && is_in_file => Err(Refusal::bad_request(
                "a SQLite archive is a file on one broker, so its topic has one replica; archive to PostgreSQL for more",
            )),
            Some(earlier) if (earlier.replicas, earlier.acks) == (replicas, acks) => Ok(earlier.clone()),
            // The default is only a wish, and some members hold no data.
            None if options.replicas.is_none() => {
                keeper.cloud.place(None, replicas, acks).or_else(|_| keeper.cloud.place(None, 1, acks))
            }
            _ => keeper.cloud.place(earlier, replicas, acks),
        }
    }

    /// Reaches a new archive, so that a mistake is refused. That may take seconds, for which no other change should wait.
    async fn try_archive(&self, name: &str, options: &TopicOptions) -> Result<(), Refusal> {
        // Trying a file makes it, which only the broker that is to keep it should.
        let is_elsewhere = options.replicas > Some(1)
            || self.topic(name).is_some_and(|it| it.placement().brokers != [self.resources.peers.me]);
        let is_to_try = |archive: &&ArchiveOptions| !(archive.url.is_empty() || (is_elsewhere && is_file(archive)));
        if let Some(archive) = options.archive.as_ref().filter(is_to_try) {
            self.open_archive(name, LogName::default(), archive)?.prepare().await?;
        }
        Ok(())
    }

    pub(super) async fn rules(&self, name: &str, definition: &TopicDefinition) -> Result<Rules, Refusal> {
        let log = LogName { topic: definition.id, shard: 0 };
        let archive = definition.archive.as_ref().map(|options| self.open_archive(name, log, options)).transpose()?;
        let Some(schema) = definition.schema().cloned() else { return Ok(Rules { schema: None, archive }) };
        let compiled =
            blocking(move || Schema::compile(&schema.files).map(|compiled| (schema.version, compiled))).await;
        let schema = compiled
            .map_err(|cause| Refusal::bad_request(format_args!("the schema of `{name}` does not compile: {cause}")))?;
        Ok(Rules { schema: Some(schema), archive })
    }

    /// Adds a topic to the catalog. Without options it is one that a first publish makes.
    async fn define(
        &self,
        keeper: &Keeper,
        name: &str,
        options: Option<TopicOptions>,
        least: u8,
    ) -> Result<(), Refusal> {
        let definition = self.draft(keeper, name, options, least).await?;
        let (storage, automatic) = (definition.storage, definition.automatic);
        self.commit(keeper, Change::CreateTopic(name.to_owned(), definition)).await?;
        tracing::info!(topic = ?name, ?storage, automatic, "topic created");
        Ok(())
    }

    /// Refuses what [`Directory::create_topic`] would, and makes nothing.
    pub(crate) async fn rehearse_topic(self: &Arc<Self>, name: &str, options: TopicOptions) -> Result<(), Refusal> {
        self.check_new_topic(name)?;
        self.try_archive(name, &options).await?;
        self.change(name, |directory, keeper, name| Box::pin(directory.draft(keeper, name, Some(options), 1))).await?;
        Ok(())
    }

    async fn draft(
        &self,
        keeper: &Keeper,
        name: &str,
        options: Option<TopicOptions>,
        least: u8,
    ) -> Result<TopicDefinition, Refusal> {
        let (limits, defaults) = (&self.resources.limits, &self.resources.storage);
        let (catalog, automatic) = (keeper.cloud.current(), options.is_none());
        if catalog.topics.len() >= limits.topics {
            return Err(Refusal::limit(format_args!("making the topic `{name}`"), limits.topics, "limits.topics"));
        }
        if automatic && catalog.topics.values().filter(|topic| topic.automatic).count() >= limits.auto_topics {
            let what = format_args!("making the topic `{name}` by publishing to it, without `tidings topic create`,");
            return Err(Refusal::limit(what, limits.auto_topics, "limits.auto_topics"));
        }
        drop(catalog);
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
            placement: self.placement(keeper, None, &options, least)?,
        };
        let definition = definition.with(options, limits)?;
        self.rules(name, &definition).await.map(|_| definition)
    }
}
