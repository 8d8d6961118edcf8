//! Making, changing, moving and deleting durables: each is checked here and committed to the catalog.

use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Unbounded};
use std::sync::Arc;

use futures_util::future::join_all;
use tidings_wire::admin::{DurableOptions, DurableSettings, Key, Move};
use tidings_wire::units::show_size;
use tidings_wire::{Code, Filters, INBOX, Pattern, Refusal, Selection, Start, build, check_path, topic_of};

use super::{Directory, Keeper, Registry};
use crate::access::{Standing, owner_of};
use crate::catalog::{Change, DurableDefinition};
use crate::durable::Durable;
use crate::log::storage_failure;
use crate::remote::Call;
use crate::session::check_position;
use crate::topic::Topic;
use crate::workers::joined;

const LONGEST_NAME: usize = 255;

pub(crate) fn check_durable_name(name: &str) -> Result<(), Refusal> {
    let fault = if name.is_empty() || name.len() > LONGEST_NAME {
        format!("a durable's name has 1 to {LONGEST_NAME} bytes")
    } else if name.chars().any(char::is_control) {
        format!("the durable's name {name:?} holds a control character; remove it")
    } else if name.starts_with('$') {
        format!("`{name}` begins with `$`, which is for the broker's own durables; those cannot be changed or consumed")
    } else if name.strip_prefix('+').unwrap_or(name).bytes().all(|byte| byte.is_ascii_digit()) {
        format!("`{name}` would pass for a subscription's id; give the durable a name that is not a number")
    } else {
        return Ok(());
    };
    Err(Refusal::bad_request(fault))
}

pub(crate) fn no_durable(name: &str) -> Refusal {
    Refusal::new(Code::NotFound, format_args!("there is no durable `{name}`; see `tidings durable list`"))
}

impl Registry {
    pub(super) fn covered_by(&self, durable: &Durable) -> Vec<Arc<Topic>> {
        self.reached(&durable.filter)
    }

    pub(super) fn durable(&self, name: &str) -> Result<&Arc<Durable>, Refusal> {
        self.durables.get(name).ok_or_else(|| no_durable(name))
    }
}

impl Directory {
    pub(crate) fn durable(&self, name: &str) -> Result<Arc<Durable>, Refusal> {
        self.registry.read().durable(name).cloned()
    }

    pub(crate) fn durable_with_id(&self, id: u64) -> Option<Arc<Durable>> {
        self.registry.read().durables.values().find(|durable| durable.id() == id).cloned()
    }

    pub(crate) fn covered_by(&self, durable: &Durable) -> Vec<Arc<Topic>> {
        self.registry.read().covered_by(durable)
    }

    pub(crate) fn durables(&self, after: &str, most: usize) -> Vec<Arc<Durable>> {
        let registry = self.registry.read();
        registry.durables.range::<str, _>((Excluded(after), Unbounded)).take(most).map(|(_, it)| it.clone()).collect()
    }

    pub(crate) async fn create_durable(
        self: &Arc<Self>,
        name: &str,
        selection: Selection,
        options: DurableOptions,
        opener: Option<String>,
    ) -> Result<(), Refusal> {
        check_durable_name(name)?;
        self.learn_ends(&selection.pattern, |topic| is_within(&selection.filters, topic)).await?;
        self.change(name, |directory, keeper, name| {
            Box::pin(directory.define_durable(keeper, name, selection, options, opener))
        })
        .await?;
        self.await_holds(name).await;
        Ok(())
    }

    /// Asks the leaders of those of the pattern's topics where they end. That may take seconds, for which no other
    /// change should wait. A faulty pattern is left for later checks.
    pub(super) async fn learn_ends(&self, pattern: &str, is_wanted: impl Fn(&Topic) -> bool) -> Result<(), Refusal> {
        let topics = pattern.parse().map(|pattern| self.registry.read().covered(&pattern)).unwrap_or_default();
        join_all(topics.iter().filter(|topic| is_wanted(topic)).map(|topic| topic.refresh()))
            .await
            .into_iter()
            .collect()
    }

    /// From then on, retention spares what the durable needs. A leader that cannot be told now learns of it by itself.
    pub(super) async fn await_holds(&self, name: &str) {
        let topics = self.durable(name).map(|durable| self.covered_by(&durable)).unwrap_or_default();
        let saved = |topic: &Arc<Topic>| {
            let topic = topic.clone();
            async move {
                topic.at_leader(|| (Call::Saved(topic.log.topic), Vec::new()), || topic.acknowledgements_saved()).await
            }
        };
        join_all(topics.iter().map(saved)).await;
    }

    pub(super) async fn define_durable(
        &self,
        keeper: &Keeper,
        name: &str,
        selection: Selection,
        options: DurableOptions,
        opener: Option<String>,
    ) -> Result<(), Refusal> {
        let definition = self.draft_durable(name, selection, options, opener).await?;
        self.commit(keeper, Change::CreateDurable(name.to_owned(), definition)).await?;
        tracing::debug!(durable = ?name, "durable created");
        Ok(())
    }

    /// Checks a new durable, and finds where it begins.
    pub(super) async fn draft_durable(
        &self,
        name: &str,
        selection: Selection,
        options: DurableOptions,
        opener: Option<String>,
    ) -> Result<DurableDefinition, Refusal> {
        let limit = self.resources.limits.durables;
        if self.durable(name).is_ok() {
            let cause = format_args!("the durable `{name}` exists; change it with `tidings durable set`");
            return Err(Refusal::new(Code::Exists, cause));
        } else if self.registry.read().durables.len() >= limit {
            return Err(Refusal::limit(format_args!("making the durable `{name}`"), limit, "limits.durables"));
        }
        let (Selection { pattern, filters, from, .. }, deleted) = (selection, BTreeMap::new());
        let owner = owner_of(name).filter(|_| self.resources.guard.is_some()).map(|(owner, _)| owner);
        let opener = opener.filter(|_| owner.is_none());
        if let Some(answerable) = owner.or(opener.as_deref()) {
            self.check_durables_of(&self.guard()?.standing_of(answerable))?;
        }
        let settings =
            self.resources.durables.settings_for(if owner.is_some() { &name[1..] } else { name }).with(options);
        let mut definition = DurableDefinition {
            id: 0,
            pattern,
            filters,
            settings,
            starts: BTreeMap::new(),
            idle_ms: 0,
            deleted,
            opener,
        };
        let durable = self.compile(name, definition.clone()).await?;
        let topics = self.covered_by(&durable);
        for (topic, start) in topics.iter().zip(positions(durable.filter.pattern(), &topics, from).await?) {
            definition.starts.insert(topic.log.topic, start);
        }
        Ok(definition)
    }

    /// Each is a subscription that outlives its connection.
    fn check_durables_of(&self, owner: &Standing) -> Result<(), Refusal> {
        let Some(limit) = owner.quota.subscriptions.filter(|&limit| limit > 0) else { return Ok(()) };
        let registry = self.registry.read();
        let is_its = |it: &&Arc<Durable>| owner.owns(&it.name) || it.definition.opener.as_ref() == Some(&owner.name);
        let own = registry.durables.values().filter(is_its);
        if own.count() < limit as usize { Ok(()) } else { Err(owner.over_quota("durables", limit, "subscriptions")) }
    }

    pub(crate) async fn set_durable(
        self: &Arc<Self>,
        name: &str,
        pattern: Option<String>,
        filters: Option<Filters>,
        options: DurableOptions,
    ) -> Result<(), Refusal> {
        check_durable_name(name)?;
        if let Some(pattern) = &pattern {
            let earlier = self.durable(name)?;
            let filters = filters.as_ref().unwrap_or(&earlier.definition.filters);
            self.learn_ends(pattern, |topic| !earlier.covers(&topic.name) && is_within(filters, topic)).await?;
        }
        self.change(name, |directory, keeper, name| {
            Box::pin(async move {
                let earlier = directory.durable(name)?;
                let was = &*earlier.definition;
                let definition = DurableDefinition {
                    pattern: pattern.unwrap_or_else(|| was.pattern.clone()),
                    filters: filters.unwrap_or_else(|| was.filters.clone()),
                    settings: was.settings.clone().with(options),
                    ..was.clone()
                };
                directory.redefine(keeper, &earlier, definition).await
            })
        })
        .await?;
        self.await_holds(name).await;
        Ok(())
    }

    pub(super) async fn redefine(
        &self,
        keeper: &Keeper,
        earlier: &Durable,
        definition: DurableDefinition,
    ) -> Result<(), Refusal> {
        let definition = self.redraft(earlier, definition).await?;
        self.commit(keeper, Change::UpdateDurables(vec![(earlier.name.to_string(), definition)])).await
    }

    /// Checks a change to a durable, and completes it.
    pub(super) async fn redraft(
        &self,
        earlier: &Durable,
        mut definition: DurableDefinition,
    ) -> Result<DurableDefinition, Refusal> {
        self.check_settings(&definition.settings)?;
        if !definition.has_shape_of(&earlier.definition) {
            // A topic that was not covered before is read from now on.
            let durable = self.compile(&earlier.name, definition.clone()).await?;
            let mut added = self.covered_by(&durable);
            added.retain(|topic| !earlier.covers(&topic.name));
            let starts = positions(durable.filter.pattern(), &added, Start::Now).await?;
            definition.starts.extend(added.iter().map(|topic| topic.log.topic).zip(starts));
        }
        Ok(definition)
    }

    pub(crate) async fn seek_durable(
        self: &Arc<Self>,
        name: &str,
        to: Start,
        dry_run: bool,
    ) -> Result<Vec<Move>, Refusal> {
        check_durable_name(name)?;
        let (durable, name) = (self.durable(name)?, name.to_owned());
        self.learn_ends(&durable.definition.pattern, |topic| durable.covers(&topic.name)).await?;
        let topics = self.covered_by(&durable);
        let epoch = (!dry_run).then_some(getrandom::u64().map_err(storage_failure)?.max(1));
        // In a task of its own, so that it is completed even if its client leaves.
        let task = tokio::spawn(async move {
            let (id, targets) = (durable.id(), positions(durable.filter.pattern(), &topics, to).await?);
            let name = &name;
            let seek = |(topic, to): (Arc<Topic>, u64)| async move {
                let call = || (Call::Seek { topic: topic.log.topic, durable: id, to, epoch }, Vec::new());
                let from = topic.at_leader(call, || topic.seek_here(id, to, epoch)).await?;
                if !dry_run {
                    tracing::info!(durable = ?name, topic = ?topic.name, from, to, "durable moved");
                }
                Ok(build!(Move { topic: topic.name.clone(), from: from, to: to }))
            };
            join_all(topics.into_iter().zip(targets).map(seek)).await.into_iter().collect()
        });
        joined(task.await).await
    }

    pub(crate) async fn delete_durable(self: &Arc<Self>, name: &str) -> Result<(), Refusal> {
        check_durable_name(name)?;
        self.change(name, |directory, keeper, name| {
            Box::pin(async move {
                directory.durable(name)?;
                directory.commit(keeper, Change::DeleteDurable(name.to_owned())).await
            })
        })
        .await
    }

    pub(super) fn enter(&self, registry: &mut Registry, durable: Arc<Durable>) {
        self.upkeep.reckon_with(&durable);
        match durable.filter.pattern().topic() {
            Some(_) => registry.durables_covering_all.remove(&durable.id()),
            None => registry.durables_covering_all.insert(durable.id()),
        };
        registry.durables.insert(durable.name.to_string(), durable);
    }

    async fn compile(&self, name: &str, definition: DurableDefinition) -> Result<Durable, Refusal> {
        let longest = self.resources.limits.path_size;
        if definition.pattern.len() > longest + "/**".len() {
            return Err(Refusal::limit("a pattern", show_size(longest as u64), "limits.path_size"));
        } else if topic_of(&definition.pattern) == INBOX {
            return Err(Refusal::bad_request("an inbox has no log, so no durable can cover it"));
        }
        if topic_of(&definition.pattern).starts_with('*') {
            let registry = self.registry.read();
            let is_added = !registry.durables_covering_all.contains(&definition.id);
            registry.check_subscriptions(0, is_added.into(), 0, self.resources.limits.subscriptions)?;
        }
        self.check_settings(&definition.settings)?;
        let (name, resources) = (name.to_owned(), self.resources.clone());
        self.resources.workers.run(move || Durable::compile(&name, definition, &resources.limits)).await
    }

    fn check_settings(&self, settings: &DurableSettings) -> Result<(), Refusal> {
        let (path, longest) = (&settings.dead_letter, self.resources.limits.path_size);
        if path.len() > longest {
            return Err(Refusal::limit("a dead-letter path", show_size(longest as u64), "limits.path_size"));
        }
        check_path(path)
            .map_err(|cause| Refusal::bad_request(format_args!("the dead-letter path is wrong: {cause}")))?;
        match &settings.key {
            _ if topic_of(path) == INBOX => {
                Err(Refusal::bad_request("dead letters must go to a topic, and an inbox is none"))
            }
            Key::Header(name) if name.is_empty() || name.len() > LONGEST_NAME => {
                Err(Refusal::bad_request(format_args!("the name of a key's header has 1 to {LONGEST_NAME} bytes")))
            }
            Key::None => Ok(()),
            _ if settings.group => Ok(()),
            _ => Err(Refusal::bad_request("only a group has a key; any other durable keeps all its messages in order")),
        }
    }
}

pub(super) fn is_within(filters: &Filters, topic: &Topic) -> bool {
    let reaches = |path: &String| path.parse().is_ok_and(|path: Pattern| path.reaches(&topic.name));
    filters.scope.as_ref().is_none_or(|scope| scope.paths.iter().any(reaches))
}

/// Where `start` lies in each of the topics that the pattern covers.
async fn positions(pattern: &Pattern, topics: &[Arc<Topic>], start: Start) -> Result<Vec<u64>, Refusal> {
    if let Start::Position(position) = start {
        check_position(pattern)?;
        let end = topics.first().map_or(1, |topic| topic.known_end());
        if position > end {
            let (topic, last) = (pattern.topic().unwrap_or_default(), end - 1);
            return Err(Refusal::bad_request(format_args!(
                "position {position} lies beyond the topic `{topic}`, which ends at {last}"
            )));
        }
    }
    let mut positions = Vec::new();
    for topic in topics {
        let end = topic.known_end();
        positions.push(match start {
            Start::Oldest => topic.oldest_archived().await?.unwrap_or(topic.extent().first_position),
            Start::Position(position) => position.max(1),
            Start::Time(time) => topic.position_at(time).await?.min(end),
            _ => end,
        });
    }
    Ok(positions)
}
