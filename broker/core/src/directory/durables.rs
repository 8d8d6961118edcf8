//! Making, changing, moving and deleting durables: first in the catalog, then on the desks of their topics.

use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Unbounded};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use tidings_wire::admin::{DurableInfo, DurableOptions, DurableSettings, Key, Move, Standing};
use tidings_wire::units::show_size;
use tidings_wire::{Code, Filters, INBOX, Pattern, Refusal, Selection, Start, build, check_path, topic_of};

use super::{Directory, Keeper, Registry};
use crate::catalog::{Change, DurableDefinition};
use crate::durable::Durable;
use crate::log::storage_failure;
use crate::session::{bad_request, check_position};
use crate::topic::Topic;

const LONGEST_NAME: usize = 255;

const GLANCE: Duration = Duration::from_millis(2);

/// The most topics for which a description gives the durable's standing.
const MOST_STANDINGS: usize = 100;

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
    Err(bad_request(fault))
}

impl Registry {
    pub(super) fn covered_by(&self, durable: &Durable) -> Vec<Arc<Topic>> {
        self.covered(durable.filter.pattern())
    }

    pub(super) fn enter(&mut self, durable: Arc<Durable>) {
        match durable.filter.pattern().topic() {
            Some(_) => self.durables_covering_all.remove(&durable.id()),
            None => self.durables_covering_all.insert(durable.id()),
        };
        self.durables.insert(durable.name.to_string(), durable);
    }

    pub(super) fn durable(&self, name: &str) -> Result<&Arc<Durable>, Refusal> {
        let missing =
            || Refusal::new(Code::NotFound, format_args!("there is no durable `{name}`; see `tidings durable list`"));
        self.durables.get(name).ok_or_else(missing)
    }
}

impl Directory {
    pub(crate) fn durable(&self, name: &str) -> Result<Arc<Durable>, Refusal> {
        self.registry.read().durable(name).cloned()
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
    ) -> Result<(), Refusal> {
        check_durable_name(name)?;
        self.change(name, |directory, keeper, name| {
            Box::pin(directory.define_durable(keeper, name, selection, options))
        })
        .await
    }

    pub(super) async fn define_durable(
        &self,
        keeper: &Keeper,
        name: &str,
        selection: Selection,
        options: DurableOptions,
    ) -> Result<(), Refusal> {
        let limit = self.resources.limits.durables;
        if self.durable(name).is_ok() {
            let cause = format_args!("the durable `{name}` exists; change it with `tidings durable set`");
            return Err(Refusal::new(Code::Exists, cause));
        } else if self.registry.read().durables.len() >= limit {
            return Err(Refusal::limit(format_args!("making the durable `{name}`"), limit, "limits.durables"));
        }
        let (Selection { pattern, filters, from, .. }, deleted) = (selection, BTreeMap::new());
        let settings = self.resources.durables.settings_for(name).with(options);
        let mut definition =
            DurableDefinition { id: 0, pattern, filters, settings, starts: BTreeMap::new(), idle_ms: 0, deleted };
        let durable = self.compile(name, definition.clone()).await?;
        let topics = self.covered_by(&durable);
        for (topic, start) in topics.iter().zip(positions(durable.filter.pattern(), &topics, from).await?) {
            definition.starts.insert(topic.log.topic, start);
        }
        definition.id = keeper.commit(Change::CreateDurable(name.to_owned(), definition.clone())).await?;

        let durable = Arc::new(durable.amended(definition));
        topics.iter().for_each(|topic| topic.desk.open(topic, durable.clone(), &self.this));
        self.enter(durable);
        tracing::debug!(durable = ?name, "durable created");
        // From here on, retention spares what it needs.
        join_all(topics.iter().map(|topic| topic.acknowledgements_saved())).await;
        Ok(())
    }

    pub(crate) async fn set_durable(
        self: &Arc<Self>,
        name: &str,
        pattern: Option<String>,
        filters: Option<Filters>,
        options: DurableOptions,
    ) -> Result<(), Refusal> {
        check_durable_name(name)?;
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
                let shape = |it: &DurableDefinition| {
                    (it.pattern.clone(), it.filters.clone(), it.settings.group, it.settings.key.clone())
                };
                if shape(&definition) == shape(was) {
                    directory.check_settings(&definition.settings)?;
                    directory.amend_durables(keeper, vec![earlier.amended(definition)]).await
                } else {
                    directory.reshape(keeper, &earlier, definition).await
                }
            })
        })
        .await
    }

    /// For changes that leave what a durable matches, and how it serves it, as they are.
    pub(super) async fn amend_durables(&self, keeper: &Keeper, durables: Vec<Durable>) -> Result<(), Refusal> {
        let definitions = durables.iter().map(|durable| (durable.name.to_string(), (*durable.definition).clone()));
        keeper.commit(Change::UpdateDurables(definitions.collect())).await?;
        for durable in durables.into_iter().map(Arc::new) {
            self.covered_by(&durable).iter().for_each(|topic| topic.desk.amend(&durable));
            self.enter(durable);
        }
        Ok(())
    }

    /// The cursor stays where it is, and a topic that was not covered before is read from now on.
    async fn reshape(
        &self,
        keeper: &Keeper,
        earlier: &Durable,
        mut definition: DurableDefinition,
    ) -> Result<(), Refusal> {
        let durable = self.compile(&earlier.name, definition.clone()).await?.succeeding(earlier);
        let (before, after) = (self.covered_by(earlier), self.covered_by(&durable));
        let added = after.iter().filter(|topic| !earlier.covers(&topic.name));
        definition.starts.extend(added.map(|topic| (topic.log.topic, topic.extent().next_position)));
        keeper.commit(Change::UpdateDurables(vec![(earlier.name.to_string(), definition.clone())])).await?;

        for topic in before.iter().filter(|_| {
            (&definition.pattern, &definition.filters) != (&earlier.definition.pattern, &earlier.definition.filters)
        }) {
            if let Some(tally) = topic.desk.tally(topic, earlier.id()).filter(|tally| tally.lag > 0) {
                let outcome = "it passes over the waiting messages that the new one does not match";
                tracing::warn!(durable = ?earlier.name, topic = ?topic.name, tally.lag, from = tally.floor, "a durable has a new filter; {outcome}");
            }
        }
        let durable = Arc::new(durable.amended(definition));
        let cause =
            format!("the durable `{}` has been given another pattern, filter, key or kind; attach again", durable.name);
        {
            let registry = &mut *self.registry.write();
            self.evict_all(registry, earlier, &Refusal::new(Code::Conflict, cause));
            before
                .iter()
                .filter(|topic| !durable.covers(&topic.name))
                .for_each(|topic| topic.desk.remove(durable.id()));
            after.iter().for_each(|topic| topic.desk.open(topic, durable.clone(), &self.this));
            registry.enter(durable.clone());
        }
        self.upkeep.reckon_with(&durable);
        tracing::info!(durable = ?durable.name, "durable changed");
        join_all(after.iter().map(|topic| topic.acknowledgements_saved())).await;
        Ok(())
    }

    pub(crate) async fn seek_durable(
        self: &Arc<Self>,
        name: &str,
        to: Start,
        dry_run: bool,
    ) -> Result<Vec<Move>, Refusal> {
        check_durable_name(name)?;
        self.change(name, move |directory, _, name| {
            Box::pin(async move {
                let (durable, mut moves) = (directory.durable(name)?, Vec::new());
                let topics = directory.covered_by(&durable);
                let epoch = getrandom::u64().map_err(storage_failure)?.max(1);
                for (topic, to) in topics.iter().zip(positions(durable.filter.pattern(), &topics, to).await?) {
                    let from = topic.desk.tally(topic, durable.id()).map_or(to, |tally| tally.floor);
                    moves.push(build!(Move { topic: topic.name.clone(), from: from, to: to }));
                    if !dry_run {
                        tracing::info!(durable = ?name, topic = ?topic.name, from, to, "durable moved");
                        topic.desk.seek(topic, durable.id(), to, epoch);
                    }
                }
                join_all(topics.iter().map(|topic| topic.acknowledgements_saved()))
                    .await
                    .into_iter()
                    .collect::<Result<(), _>>()?;
                Ok(moves)
            })
        })
        .await
    }

    pub(crate) async fn delete_durable(self: &Arc<Self>, name: &str) -> Result<(), Refusal> {
        check_durable_name(name)?;
        self.change(name, |directory, keeper, name| Box::pin(directory.remove_durable(keeper, name))).await
    }

    pub(super) async fn remove_durable(&self, keeper: &Keeper, name: &str) -> Result<(), Refusal> {
        let durable = self.durable(name)?;
        keeper.commit(Change::DeleteDurable(name.to_owned())).await?;
        let registry = &mut *self.registry.write();
        registry.durables.remove(name);
        registry.durables_covering_all.remove(&durable.id());
        self.evict_all(
            registry,
            &durable,
            &Refusal::new(Code::NotFound, format_args!("the durable `{name}` was deleted")),
        );
        registry.covered_by(&durable).iter().for_each(|topic| topic.desk.remove(durable.id()));
        tracing::info!(durable = ?name, "durable deleted");
        Ok(())
    }

    pub(super) fn enter(&self, durable: Arc<Durable>) {
        self.upkeep.reckon_with(&durable);
        self.registry.write().enter(durable);
    }

    async fn compile(&self, name: &str, definition: DurableDefinition) -> Result<Durable, Refusal> {
        let longest = self.resources.limits.path_size;
        if definition.pattern.len() > longest + "/**".len() {
            return Err(Refusal::limit("a pattern", show_size(longest as u64), "limits.path_size"));
        } else if topic_of(&definition.pattern) == INBOX {
            return Err(bad_request("an inbox has no log, so no durable can cover it"));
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
        check_path(path).map_err(|cause| bad_request(format_args!("the dead-letter path is wrong: {cause}")))?;
        match &settings.key {
            _ if topic_of(path) == INBOX => Err(bad_request("dead letters must go to a topic, and an inbox is none")),
            Key::Header(name) if name.is_empty() || name.len() > LONGEST_NAME => {
                Err(bad_request(format_args!("the name of a key's header has 1 to {LONGEST_NAME} bytes")))
            }
            Key::None => Ok(()),
            _ if settings.group => Ok(()),
            _ => Err(bad_request("only a group has a key; any other durable keeps all its messages in order")),
        }
    }

    /// Until `give_up`, it waits for the durable's scans to reach the end.
    pub(crate) async fn describe_durable(&self, durable: &Durable, give_up: Instant) -> DurableInfo {
        let (definition, life) = (&durable.definition, &durable.life);
        let mut info = build!(DurableInfo {
            name: durable.name.to_string(),
            id: definition.id,
            pattern: definition.pattern.clone(),
            filters: definition.filters.clone(),
            settings: definition.settings.clone(),
        });
        for topic in self.covered_by(durable) {
            let end = topic.extent().next_position;
            let tally = loop {
                match topic.desk.tally(&topic, durable.id()) {
                    Some(tally) if tally.scanned < end && !tally.is_paused && Instant::now() < give_up => {}
                    tally => break tally,
                }
                tokio::time::sleep(GLANCE).await;
            };
            let Some(tally) = tally else { continue };
            let unscanned = end.saturating_sub(tally.scanned.max(topic.first_readable()));
            // What takes everything has no need to look first.
            let counted = if durable.takes_all_of(&topic.name) { unscanned } else { 0 };
            let lag = tally.lag + counted;
            (info.lag, info.unscanned) = (info.lag + lag, info.unscanned + unscanned - counted);
            (info.in_flight, info.retrying) = (info.in_flight + tally.in_flight, info.retrying + tally.retrying);
            if info.topics.len() < MOST_STANDINGS {
                let last = topic.extent().next_position - 1;
                info.topics.push(build!(Standing {
                    topic: topic.name.clone(),
                    through: tally.floor - 1,
                    last: last,
                    lag: lag
                }));
            }
        }
        let attendance = life.attendance.lock();
        info.consumers = attendance.consumers.iter().map(|consumer| consumer.id).collect();
        info.idle_ms = attendance.idle().as_millis() as u64;
        [info.delivered, info.redelivered, info.dead_letters, info.expired, info.missed] =
            [&life.delivered, &life.redelivered, &life.dead_letters, &life.expired, &life.missed]
                .map(|it| it.load(Relaxed));
        info
    }
}

/// Where `start` lies in each of the topics that the pattern covers.
async fn positions(pattern: &Pattern, topics: &[Arc<Topic>], start: Start) -> Result<Vec<u64>, Refusal> {
    if let Start::Position(position) = start {
        check_position(pattern)?;
        let end = topics.first().map_or(1, |topic| topic.extent().next_position);
        if position > end {
            let (topic, last) = (pattern.topic().unwrap_or_default(), end - 1);
            return Err(bad_request(format_args!(
                "position {position} lies beyond the topic `{topic}`, which ends at {last}"
            )));
        }
    }
    let mut positions = Vec::new();
    for topic in topics {
        let extent = topic.extent();
        positions.push(match start {
            Start::Oldest => topic.oldest_archived().await?.unwrap_or(extent.first_position),
            Start::Position(position) => position.max(1),
            Start::Time(time) => topic.position_at(time).await?.min(extent.next_position),
            _ => extent.next_position,
        });
    }
    Ok(positions)
}
