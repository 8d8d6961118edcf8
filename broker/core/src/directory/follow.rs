//! Makes what runs match the catalog, whichever broker has changed that.

use std::sync::{Arc, Weak};

use tidings_wire::{Code, Limits, Refusal};
use tokio::sync::watch;
use tokio::time::timeout;

use super::{Directory, Keeper, Registry, consumers, no_topic, stopping};
use crate::catalog::{Change, DurableDefinition, TopicDefinition};
use crate::durable::Durable;
use crate::log::storage_failure;
use crate::remote::PATIENCE;
use crate::topic::{NewTopic, Topic};
use crate::workers::blocking;

pub(super) async fn run(this: Weak<Directory>, mut revisions: watch::Receiver<u64>) {
    while revisions.changed().await.is_ok()
        && let Some(directory) = this.upgrade()
    {
        let Some(keeper) = &*directory.keeper.lock().await else { return };
        directory.follow(keeper).await;
    }
}

impl Directory {
    /// The revision of the catalog that it has caught up with.
    pub(crate) fn followed(&self) -> u64 {
        *self.resources.peers.revision.borrow()
    }

    /// Catches up with every change that was made before the call, if the catalog's leader can be reached.
    pub(crate) async fn refresh(&self) -> Result<(), Refusal> {
        if !self.resources.peers.exist() {
            return Ok(());
        }
        let cloud = self.resources.peers.cloud()?;
        let refreshed = cloud.refresh().await;
        let (revision, mut followed) = (cloud.current().revision, self.resources.peers.revision.subscribe());
        let caught_up = timeout(2 * PATIENCE, followed.wait_for(|&followed| followed >= revision)).await.map(drop);
        refreshed
            .and(caught_up.map_err(|_| Refusal::new(Code::Unavailable, "this broker is behind the catalog; try again")))
    }

    /// Commits and applies a change that rests on what the directory has now. The refusal is `NotLeader` if another
    /// change came first.
    pub(super) async fn commit(&self, keeper: &Keeper, change: Change) -> Result<(), Refusal> {
        let (mut topic, mut durables) = (None, Vec::new());
        match if let Change::Duties(_, Some(feeding)) = &change { feeding } else { &change } {
            Change::CreateTopic(name, _) | Change::UpdateTopic(name, _) | Change::DeleteTopic(name) => {
                topic = Some(name.clone())
            }
            Change::CreateDurable(name, _) | Change::DeleteDurable(name) => durables.push(name.clone()),
            Change::UpdateDurables(all) => durables.extend(all.iter().map(|(name, _)| name.clone())),
            _ => {}
        }
        let seen = self.followed();
        if !keeper.cloud.propose(seen, change).await? {
            return Err(Refusal::new(Code::NotLeader, "the catalog keeps changing meanwhile; try again"));
        }
        let mut applied = Ok(());
        if keeper.cloud.current().revision == seen + 1 {
            for name in &durables {
                applied = applied.and(self.follow_durable(keeper, name).await);
            }
            if let Some(name) = &topic {
                applied = self.follow_topic(keeper, name).await;
            }
            self.follow_policy(keeper).await;
            self.resources.peers.revision.send_replace(seen + 1);
        }
        self.follow(keeper).await;
        applied
    }

    pub(super) async fn follow(&self, keeper: &Keeper) {
        let catalog = keeper.cloud.current();
        if catalog.revision == self.followed() {
            return;
        }
        self.resources.peers.note_members(catalog.members.len());
        // First, since a topic's charter is older than the topic.
        self.follow_policy(keeper).await;
        let (mut durables, mut topics): (Vec<_>, Vec<_>);
        {
            let registry = self.registry.read();
            let is_news = |name: &String, new: &Arc<DurableDefinition>| {
                registry.durables.get(name).is_none_or(|it| it.definition != *new)
            };
            durables = registry.durables.keys().filter(|name| !catalog.durables.contains_key(*name)).cloned().collect();
            durables
                .extend(catalog.durables.iter().filter(|(name, new)| is_news(name, new)).map(|(name, _)| name.clone()));

            let is_news =
                |name: &String, new: &TopicDefinition| registry.topics.get(name).is_none_or(|(_, old)| old != new);
            topics = registry
                .topics
                .keys()
                .filter(|name| !catalog.topics.contains_key(*name))
                .map(|name| (0, name.clone()))
                .collect();
            topics.extend(
                catalog
                    .topics
                    .iter()
                    .filter(|(name, new)| is_news(name, new))
                    .map(|(name, new)| (new.id, name.clone())),
            );
        }
        // Cursors rely on topics appearing in the order of their ids.
        topics.sort_unstable();
        for name in &durables {
            if let Err(refusal) = self.follow_durable(keeper, name).await {
                tracing::error!(durable = ?name, %refusal, "a durable cannot be served by this broker");
            }
        }
        for (_, name) in &topics {
            if let Err(refusal) = self.follow_topic(keeper, name).await {
                tracing::error!(topic = ?name, %refusal, "a topic cannot be served by this broker");
            }
        }
        if self.resources.peers.exist()
            && let Err(refusal) = self.follow_transactions(keeper).await
        {
            tracing::error!(%refusal, "transactions cannot be served by this broker");
        }
        self.resources.peers.revision.send_replace(catalog.revision);
        self.topics().iter().for_each(|topic| topic.desk.forget_deleted(catalog.revision));
    }

    pub(super) async fn follow_transactions(&self, keeper: &Keeper) -> Result<Arc<Topic>, Refusal> {
        let placement = keeper.cloud.current().transactions.clone();
        self.this.upgrade().ok_or_else(stopping)?.place_transactions(&keeper.folder, placement).await
    }

    async fn follow_topic(&self, keeper: &Keeper, name: &str) -> Result<(), Refusal> {
        let wanted = keeper.cloud.current().topics.get(name).cloned();
        let running = self.registry.read().topics.get(name).cloned();
        match (running, wanted) {
            (Some((topic, earlier)), Some(wanted)) if earlier.id == wanted.id => {
                self.amend_topic(&topic, &earlier, wanted).await
            }
            (running, wanted) => {
                let mut removed = Ok(());
                if let Some((topic, earlier)) = running {
                    removed = self.remove_topic(keeper, &topic, &earlier).await;
                }
                if wanted.is_some() {
                    self.start_topic(keeper, name).await?;
                }
                removed
            }
        }
    }

    /// Starts a topic of the catalog, unless it runs already.
    pub(super) async fn start_topic(&self, keeper: &Keeper, name: &str) -> Result<Arc<Topic>, Refusal> {
        if let Some(topic) = self.topic(name) {
            return Ok(topic);
        }
        let definition = keeper.cloud.current().topics.get(name).cloned().ok_or_else(|| no_topic(name))?;
        let (rules, plan) = (self.rules(name, &definition).await?, definition.plan(name, &self.resources.limits));
        let new = NewTopic::open(plan, keeper.folder.clone(), &self.this.upgrade().ok_or_else(stopping)?).await?;
        let topic = new.topic().clone();
        topic.set_rules(rules);

        let (waiting, consumers): (_, Vec<_>) = {
            let mut registry = self.registry.write();
            registry.revision = registry.revision.max(definition.id);
            registry.topics.insert(name.to_owned(), (topic.clone(), definition));
            registry.by_log.insert(topic.log, topic.clone());
            let covering = registry.durables.values().filter(|it| it.covers(name) && !it.is_internal());
            let consumers = covering.flat_map(|durable| durable.life.attendance.lock().consumers.clone());
            (
                registry.covering(name).filter(|it| it.is_live()).cloned().collect(),
                consumers.filter(|it| !consumers::is_stand_in(it)).collect(),
            )
        };
        new.start(self, waiting);
        consumers.iter().for_each(|consumer| self.seat(&topic, consumer, false));
        Ok(topic)
    }

    async fn amend_topic(
        &self,
        topic: &Arc<Topic>,
        earlier: &TopicDefinition,
        wanted: TopicDefinition,
    ) -> Result<(), Refusal> {
        let name = &topic.name;
        if wanted.placement != earlier.placement {
            topic.place(wanted.placement.clone()).await;
        }
        let is_archive_new = wanted.archive != earlier.archive;
        if is_archive_new || wanted.schema() != earlier.schema() {
            let mut rules = self.rules(name, &wanted).await?;
            if !is_archive_new {
                rules.archive = topic.rules().archive;
            }
            topic.set_rules(rules);
        }
        topic.retain(wanted.retention(), wanted.memory(&self.resources.limits)).await;
        self.registry.write().topics.insert(name.clone(), (topic.clone(), wanted));
        if is_archive_new {
            *topic.archive_error.lock() = None;
            self.start_feeder(topic);
        }
        Ok(())
    }

    async fn remove_topic(&self, keeper: &Keeper, topic: &Topic, definition: &TopicDefinition) -> Result<(), Refusal> {
        {
            let registry = &mut *self.registry.write();
            registry.topics.remove(&topic.name);
            registry.by_log.remove(&topic.log);
        }
        topic.stop(true).await;
        tracing::info!(topic = ?topic.name, "topic deleted");
        let (folder, log) = (keeper.folder.clone(), definition.log());
        // The cloud removes a replica.
        if topic.is_replicated() {
            Ok(())
        } else {
            blocking(move || folder.remove_log(log)).await.map_err(storage_failure)
        }
    }

    async fn follow_durable(&self, keeper: &Keeper, name: &str) -> Result<(), Refusal> {
        let wanted = keeper.cloud.current().durables.get(name).cloned();
        let mut running = self.durable(name).ok();
        if let Some(gone) = running.take_if(|it| wanted.as_ref().is_none_or(|wanted| wanted.id != it.id())) {
            self.remove_durable(&gone);
        }
        let Some(wanted) = wanted.map(Arc::unwrap_or_clone) else { return Ok(()) };
        if let Some(earlier) = running.as_ref().filter(|earlier| earlier.definition.has_shape_of(&wanted)) {
            let (durable, registry) = (Arc::new(earlier.amended(wanted)), &mut *self.registry.write());
            registry.covered_by(&durable).iter().for_each(|topic| topic.desk.amend(&durable));
            self.enter(registry, durable);
            return Ok(());
        }
        // Limits that are lower here, or were lowered since, must not cost a durable its backlog.
        let name = name.to_owned();
        let durable = self.resources.workers.run(move || Durable::compile(&name, wanted, &Limits::highest())).await?;
        let durable = Arc::new(match &running {
            Some(earlier) => durable.succeeding(earlier),
            None => durable,
        });
        {
            let registry = &mut *self.registry.write();
            running.iter().for_each(|earlier| self.supersede(registry, earlier, &durable));
            registry.covered_by(&durable).iter().for_each(|topic| topic.desk.open(topic, durable.clone(), &self.this));
            self.enter(registry, durable.clone());
        }
        if durable.is_internal() {
            self.covered_by(&durable).iter().for_each(|topic| _ = self.start_feeder(topic));
        }
        Ok(())
    }

    /// The cursor stays where it is.
    fn supersede(&self, registry: &mut Registry, earlier: &Durable, durable: &Durable) {
        let (was, is) = (&earlier.definition, &durable.definition);
        let is_refiltered = !was.asks_for(&is.pattern, &is.filters);
        for topic in registry.covered_by(earlier) {
            let tally = topic.desk.tally(&topic, earlier.id()).filter(|_| is_refiltered);
            if let Some(tally) = tally.filter(|tally| tally.lag > 0) {
                let outcome = "it passes over the waiting messages that the new one does not match";
                tracing::warn!(durable = ?earlier.name, topic = ?topic.name, tally.lag, from = tally.floor, "a durable has a new filter; {outcome}");
            }
        }
        let cause =
            format!("the durable `{}` has been given another pattern, filter, key or kind; attach again", durable.name);
        // With only another scope, or more routing tokens, it is the same durable to its consumers.
        let is_same =
            !is_refiltered && (was.settings.group, &was.settings.key) == (is.settings.group, &is.settings.key);
        self.evict_all(
            registry,
            earlier,
            &Refusal::new(if is_same { Code::Unavailable } else { Code::Conflict }, cause),
        );
        let left = registry.covered_by(earlier).into_iter().filter(|topic| !durable.covers(&topic.name));
        left.for_each(|topic| topic.desk.remove(durable.id()));
        tracing::info!(durable = ?durable.name, "durable changed");
    }

    fn remove_durable(&self, durable: &Durable) {
        let (name, registry) = (&*durable.name, &mut *self.registry.write());
        registry.durables.remove(name);
        registry.durables_covering_all.remove(&durable.id());
        self.evict_all(
            registry,
            durable,
            &Refusal::new(Code::NotFound, format_args!("the durable `{name}` was deleted")),
        );
        registry.covered_by(durable).iter().for_each(|topic| topic.desk.remove(durable.id()));
        tracing::info!(durable = ?name, "durable deleted");
    }
}
