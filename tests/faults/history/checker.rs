//! Judges a history by the promises of delivery.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Debug;

use super::{Event, History, Key, Outcome, Reader, Seen, Topic};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Kind {
    /// An acknowledged message is not where its receipt said.
    Lost,
    StoredTwice,
    /// A producer's order in a log, or a log's order in deliveries.
    OutOfOrder,
    /// A log's positions do not rise by one.
    Hole,
    /// Stored, but refused or never published; or delivered, but not stored there or not asked for.
    Invented,
    Damaged,
    /// A reader never got a message that was its due.
    Missed,
    /// To one consumer.
    DeliveredTwice,
    /// To a consumer that arrived after its acknowledgement was confirmed.
    CameBack,
    /// Delivered again without being marked so.
    Unmarked,
    /// A transaction reached only some of its topics.
    Torn,
    Surprise,
}

#[derive(Clone, Debug)]
pub(crate) struct Violation {
    pub(crate) kind: Kind,
    detail: String,
}

#[track_caller]
pub(crate) fn assert_none(violations: &[Violation]) {
    let mut by_kind = BTreeMap::<_, Vec<_>>::new();
    for violation in violations {
        by_kind.entry(violation.kind).or_default().push(violation.detail.as_str());
    }
    let lines = by_kind
        .iter()
        .map(|(kind, all)| format!("{} {kind:?}:\n  {}\n", all.len(), all[..all.len().min(5)].join("\n  ")));
    assert!(violations.is_empty(), "promises were broken\n{}", lines.collect::<String>());
}

impl History {
    /// Judges what one topic has stored. Consumers may still be at work.
    pub(crate) fn check_publishes_of(mut self, topic: Topic) -> Vec<Violation> {
        self.logs.retain(|&name, _| name == topic);
        self.publishes.retain(|publish| publish.topics == [topic]);
        let mut checker = Checker::of(&self);
        checker.publishes();
        checker.violations
    }

    pub(crate) fn check(&self) -> Vec<Violation> {
        let mut checker = Checker::of(self);
        checker.publishes();
        checker.transactions();
        for (name, reader) in &self.readers {
            checker.reader(name, reader);
        }
        for surprise in &self.surprises {
            checker.require(false, Kind::Surprise, surprise);
        }
        checker.violations
    }
}

struct Checker<'a> {
    history: &'a History,
    /// Where each message was first stored.
    positions: BTreeMap<(Topic, Key), u64>,
    violations: Vec<Violation>,
}

impl<'a> Checker<'a> {
    fn of(history: &'a History) -> Self {
        let mut checker = Self { history, positions: BTreeMap::new(), violations: Vec::new() };
        history.logs.values().for_each(|log| checker.log(log));
        checker
    }

    fn require(&mut self, holds: bool, kind: Kind, detail: impl Debug) {
        if !holds {
            self.violations.push(Violation { kind, detail: format!("{detail:?}") });
        }
    }

    fn log(&mut self, log: &[Seen]) {
        let (mut last_numbers, mut last_position) = (BTreeMap::new(), 0);
        for seen in log {
            self.require(seen.position == last_position + 1, Kind::Hole, seen);
            last_position = seen.position;
            self.require(seen.key.is_some(), Kind::Damaged, seen);
            let Some(key) = seen.key else { continue };
            let first = *self.positions.entry((seen.topic, key)).or_insert(seen.position);
            self.require(first == seen.position, Kind::StoredTwice, (seen, "first at", first));
            if first == seen.position {
                let last = last_numbers.insert(key.producer, key.number);
                self.require(last < Some(key.number), Kind::OutOfOrder, (seen, "after", last));
            }
        }
    }

    fn publishes(&mut self) {
        let mut allowed = BTreeSet::new();
        for publish in self.history.publishes.iter().filter(|publish| publish.outcome != Outcome::Refused) {
            allowed.extend(publish.topics.iter().map(|&topic| (topic, publish.key)));
            let Outcome::Stored(promised) = publish.outcome else { continue };
            let found: Vec<_> =
                publish.topics.iter().filter_map(|&it| self.positions.get(&(it, publish.key))).collect();
            let is_kept = found.first().is_some_and(|&&found| promised.is_none_or(|promised| promised == found));
            self.require(is_kept, Kind::Lost, publish);
        }
        for &(input, outputs) in &self.history.transforms {
            allowed.extend(self.keys(input).flat_map(|key| outputs.iter().map(move |&output| (output, key))));
        }
        for stored in self.positions.clone().keys() {
            self.require(allowed.contains(stored), Kind::Invented, stored);
        }
    }

    fn transactions(&mut self) {
        for publish in &self.history.publishes {
            self.all_or_none(publish.key, publish.topics);
        }
        for &(input, outputs) in &self.history.transforms {
            for key in self.keys(input) {
                let is_transformed = self.all_or_none(key, outputs);
                self.require(is_transformed, Kind::Missed, ("the transform of", input, key));
            }
        }
    }

    /// Returns whether any topic has it.
    fn all_or_none(&mut self, key: Key, topics: &[Topic]) -> bool {
        let holders: Vec<_> = topics.iter().filter(|&&topic| self.positions.contains_key(&(topic, key))).collect();
        self.require(holders.is_empty() || holders.len() == topics.len(), Kind::Torn, (key, "only in", &holders));
        !holders.is_empty()
    }

    fn keys(&self, topic: Topic) -> impl Iterator<Item = Key> + use<'a> {
        self.history.logs.get(topic).into_iter().flatten().filter_map(|seen| seen.key)
    }

    fn reader(&mut self, name: &str, reader: &Reader) {
        let stored = self.history.logs.values().flatten().filter_map(|it| Some(((it.topic, it.position), it.key?)));
        let due: BTreeMap<_, _> = stored.filter(|&((topic, _), key)| (reader.wants)(topic, key)).collect();
        let (mut arrivals, mut confirmations, mut last_positions) = (BTreeMap::new(), BTreeMap::new(), BTreeMap::new());
        let (mut handed, mut delivered, mut unmarked) = (BTreeSet::new(), BTreeSet::new(), BTreeSet::new());
        for (time, &event) in reader.events.iter().enumerate() {
            match event {
                Event::Arrived(consumer) => drop(arrivals.insert(consumer, time)),
                Event::Confirmed(seen) => drop(confirmations.entry((seen.topic, seen.position)).or_insert(time)),
                Event::Delivered(consumer, seen) => {
                    let (place, detail) = ((seen.topic, seen.position), (name, event));
                    delivered.insert(place);
                    self.require(seen.key.is_some(), Kind::Damaged, detail);
                    self.require(seen.key.is_none() || due.get(&place) == seen.key.as_ref(), Kind::Invented, detail);
                    if !handed.insert((consumer, place)) {
                        self.require(false, Kind::DeliveredTwice, detail);
                        continue;
                    }
                    let last = last_positions.insert((consumer, seen.topic), seen.position);
                    self.require(!reader.is_ordered || last < Some(seen.position), Kind::OutOfOrder, detail);
                    // One that was there before may have had its copy under way.
                    let came_back = confirmations.get(&place).is_some_and(|&time| time < arrivals[&consumer]);
                    self.require(!came_back, Kind::CameBack, detail);
                    // Two members of a group may note their deliveries in either order.
                    self.require(seen.redelivered || unmarked.insert(place), Kind::Unmarked, detail);
                }
            }
        }
        for place in due.keys() {
            self.require(delivered.contains(place), Kind::Missed, (name, place));
        }
    }
}
