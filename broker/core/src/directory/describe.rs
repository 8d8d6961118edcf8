//! Descriptions of topics and durables, put together from each broker's part.

use std::collections::BTreeSet;
use std::ops::Bound::{Excluded, Unbounded};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use regex::{Regex, RegexBuilder};
use serde::{Deserialize, Serialize};
use tidings_wire::admin::{ArchiveOptions, DurableInfo, ReplicaInfo, Standing, TopicInfo, TopicSearch};
use tidings_wire::{Refusal, build};

use super::{Directory, consumers};
use crate::access;
use crate::catalog::{TopicDefinition, as_written};
use crate::durable::Durable;
use crate::remote::Call;
use crate::topic::Topic;

/// How long the description of a durable waits for its scans to reach the end, so that its lag is whole.
const LONGEST_COUNTING: Duration = Duration::from_secs(1);
const GLANCE: Duration = Duration::from_millis(2);

/// The most topics for which a description gives the durable's standing.
const MOST_STANDINGS: usize = 100;

const REGEX_BYTES: usize = 1 << 20;

#[derive(Serialize, Deserialize)]
pub(crate) struct DurablePart {
    info: DurableInfo,
    /// The ids of the topics that it has counted.
    counted: Vec<u64>,
}

impl Directory {
    /// The names of the next topics, of all or of those that a search finds.
    pub(crate) async fn topic_names(
        &self,
        after: &str,
        search: Option<TopicSearch>,
        most: usize,
        viewer: Option<Arc<access::Standing>>,
    ) -> Result<Vec<String>, Refusal> {
        let (catalog, after) = (self.resources.peers.cloud()?.current(), after.to_owned());
        let find = move || {
            let finder = search.map(Finder::new).transpose()?;
            let is_visible = |name: &str| viewer.as_ref().is_none_or(|viewer| viewer.reaches(name));
            let topics = catalog
                .topics
                .range::<str, _>((Excluded(&*after), Unbounded))
                .filter(|(name, topic)| !topic.hidden || is_visible(name));
            let found = topics.filter(|(name, topic)| finder.as_ref().is_none_or(|finder| finder.finds(name, topic)));
            Ok(found.take(most).map(|(name, _)| name.clone()).collect())
        };
        self.resources.workers.run(find).await
    }

    /// Leaves out those that do not exist.
    pub(crate) async fn describe_topics(&self, names: Vec<String>) -> Vec<TopicInfo> {
        let call = Call::Topics(names.clone());
        let (mut topics, parts) =
            tokio::join!(self.topics_here(&names), self.resources.peers.call_all::<Vec<TopicInfo>>(&call));
        for part in parts.into_iter().flat_map(|(_, parts)| parts) {
            if let Some(info) = topics.iter_mut().find(|info| info.id == part.id) {
                add_topic_part(info, part);
            }
        }
        topics
    }

    pub(crate) async fn topics_here(&self, names: &[String]) -> Vec<TopicInfo> {
        let describe = async |name: &String| {
            let (topic, definition, subscriptions) = {
                let registry = self.registry.read();
                let (topic, definition) = registry.topics.get(name)?.clone();
                (topic, definition, registry.naming.get(name).map_or(0, BTreeSet::len) + registry.covering_all.len())
            };
            let mut info = describe_topic(&topic, &definition);
            (info.subscriptions, info.copies) = (subscriptions as u64, self.copies(&topic).await);
            Some(info)
        };
        join_all(names.iter().map(describe)).await.into_iter().flatten().collect()
    }

    async fn copies(&self, topic: &Topic) -> Vec<ReplicaInfo> {
        let (peers, is_leading) = (&self.resources.peers, topic.is_leading());
        if is_leading && topic.is_replicated() {
            return topic.copies().await;
        }
        let describe = |broker| {
            let state = match broker == peers.me || peers.way_to(broker).is_some() {
                _ if is_leading => "leader",
                true => "follower",
                false => "unreachable",
            };
            build!(ReplicaInfo { broker: peers.name_of(broker), state: state.to_owned() })
        };
        topic.placement().brokers.into_iter().map(describe).collect()
    }

    /// Leaves out those that do not exist.
    pub(crate) async fn describe_durables(&self, names: Vec<String>) -> Vec<DurableInfo> {
        let call = Call::Durables(names.clone());
        let (mut durables, parts) =
            tokio::join!(self.durables_here(&names), self.resources.peers.call_all::<Vec<DurablePart>>(&call));
        for part in parts.into_iter().flat_map(|(_, parts)| parts) {
            if let Some(whole) = durables.iter_mut().find(|whole| whole.info.id == part.info.id) {
                whole.add(part);
            }
        }
        let complete = |DurablePart { mut info, mut counted }| {
            counted.sort_unstable();
            let covered = self.durable(&info.name).map(|durable| self.covered_by(&durable)).unwrap_or_default();
            let unknown = covered.iter().filter(|topic| counted.binary_search(&topic.log.topic).is_err());
            info.unknown = unknown.take(MOST_STANDINGS).map(|topic| topic.name.clone()).collect();
            info.topics.truncate(MOST_STANDINGS);
            info
        };
        durables.into_iter().map(complete).collect()
    }

    pub(crate) async fn durables_here(&self, names: &[String]) -> Vec<DurablePart> {
        let give_up = Instant::now() + LONGEST_COUNTING;
        let durables: Vec<Arc<Durable>> = names.iter().filter_map(|name| self.durable(name).ok()).collect();
        join_all(durables.iter().map(|durable| self.durable_here(durable, give_up))).await
    }

    /// Until `give_up`, it waits for the durable's scans to reach the end.
    async fn durable_here(&self, durable: &Durable, give_up: Instant) -> DurablePart {
        let (definition, life, mut counted) = (&durable.definition, &durable.life, Vec::new());
        let mut info = build!(DurableInfo {
            name: durable.name.to_string(),
            id: definition.id,
            pattern: definition.pattern.clone(),
            filters: as_written(&definition.filters),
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
            counted.push(topic.log.topic);
            let unscanned = end.saturating_sub(tally.scanned.max(topic.first_readable()));
            // What takes everything has no need to look first.
            let taken = if durable.takes_all_of(&topic.name) { unscanned } else { 0 };
            let lag = tally.lag + taken;
            (info.lag, info.unscanned) = (info.lag + lag, info.unscanned + unscanned - taken);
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
        info.consumers = attendance.consumers.iter().filter(|it| !consumers::is_stand_in(it)).map(|it| it.id).collect();
        info.idle_ms = attendance.idle().as_millis() as u64;
        [info.delivered, info.redelivered, info.dead_letters, info.expired, info.missed] =
            [&life.delivered, &life.redelivered, &life.dead_letters, &life.expired, &life.missed]
                .map(|it| it.load(Relaxed));
        DurablePart { info, counted }
    }
}

fn describe_topic(topic: &Topic, definition: &TopicDefinition) -> TopicInfo {
    let (extent, peers) = (topic.extent(), &topic.resources.peers);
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
        replicas: definition.placement.replicas,
        acks: definition.placement.acks,
        hidden: definition.hidden,
        leader: topic.is_leading().then(|| peers.name_of(peers.me)),
        messages: (extent.next_position - extent.first_position).saturating_sub(topic.skipped.load(Relaxed)),
        bytes: extent.bytes,
        retained: topic.retained_count(),
        first: extent.first_position,
        last: extent.next_position - 1,
        durables: topic.desk.len() as u64,
        duplicates: topic.duplicates.load(Relaxed),
        refused: topic.refusals().count,
        not_xml: topic.not_xml.load(Relaxed),
    })
}

/// The log is described by its leader or, without one, by whoever knows the most of it.
fn add_topic_part(info: &mut TopicInfo, mut part: TopicInfo) {
    if (part.leader.is_some(), part.last, part.bytes) > (info.leader.is_some(), info.last, info.bytes) {
        std::mem::swap(info, &mut part);
    }
    info.subscriptions += part.subscriptions;
    info.duplicates += part.duplicates;
    info.refused += part.refused;
    info.not_xml = info.not_xml.max(part.not_xml);
}

impl DurablePart {
    fn add(&mut self, Self { info: part, counted }: Self) {
        let info = &mut self.info;
        self.counted.extend(counted);
        info.consumers.extend(part.consumers);
        info.topics.extend(part.topics);
        info.idle_ms = info.idle_ms.min(part.idle_ms);
        let sums = [
            (&mut info.lag, part.lag),
            (&mut info.unscanned, part.unscanned),
            (&mut info.in_flight, part.in_flight),
            (&mut info.retrying, part.retrying),
            (&mut info.delivered, part.delivered),
            (&mut info.redelivered, part.redelivered),
            (&mut info.dead_letters, part.dead_letters),
            (&mut info.expired, part.expired),
            (&mut info.missed, part.missed),
        ];
        sums.into_iter().for_each(|(sum, more)| *sum += more);
    }
}

struct Finder {
    text: Regex,
    regex: Regex,
    hidden: bool,
}

impl Finder {
    fn new(TopicSearch { text, regex, hidden, .. }: TopicSearch) -> Result<Self, Refusal> {
        let compile = |pattern: &str, any_case| {
            let built = RegexBuilder::new(pattern).case_insensitive(any_case).size_limit(REGEX_BYTES).build();
            built.map_err(|cause| Refusal::bad_request(format_args!("the search does not compile: {cause}")))
        };
        Ok(Self { text: compile(&regex::escape(&text), true)?, regex: compile(&regex, false)?, hidden })
    }

    fn finds(&self, name: &str, topic: &TopicDefinition) -> bool {
        let mut schema = topic.schema().into_iter().flat_map(|schema| schema.files.iter());
        let is_in_words = |regex: &Regex| regex.is_match(name) || regex.is_match(&topic.about);
        (self.hidden || !topic.hidden)
            && is_in_words(&self.regex)
            && (is_in_words(&self.text) || schema.any(|file| self.text.is_match(&file.text)))
    }
}
