//! Sees all that every replica reports and every client is told, and objects at the first broken promise.

use std::collections::BTreeMap;
use std::fmt::Display;

use tidings_store::{Extent, LogId};
use tidings_wire::admin::BrokerId;
use tidings_wire::{Entry, EntryKind, Record};

use crate::history::{Event, History, Key, Kind, Outcome, Publish, Reader, Seen, Topic};

/// What the checker calls the logs, by their topics' ids.
static NAMES: [Topic; 4] = ["catalog", "first", "second", "third"];

/// A kind of failure.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Breach {
    /// Two replicas hold or report different entries at one index.
    Diverged,
    /// A replica's reports skip or repeat an entry, or otherwise break their order.
    Misreported,
    TwoLeaders,
    /// A recovered log gives a position that a lost message had.
    PositionReused,
    /// A topic that asks for every replica gave a receipt before one had the message.
    TooFewCopies,
    /// A line lost, repeated or reordered a message.
    Line,
    /// The checker of the clients' history objects.
    History(Kind),
    /// The cloud did not get back to work after healing.
    Stuck,
    /// It did not fall silent when idle, or never stopped working.
    Restless,
    Panic,
}

#[derive(Default)]
pub(crate) struct Witness {
    pub(crate) breach: Option<(Breach, String)>,
    logs: BTreeMap<LogId, Testimony>,
}

#[derive(Default)]
struct Testimony {
    /// Every entry that any replica has reported as committed, from index 1 on.
    committed: Vec<Entry>,
    /// By generation and term.
    leaders: BTreeMap<(u64, u64), BrokerId>,
    /// Each message that was sent, with the position in each of its receipts.
    receipts: BTreeMap<Key, Vec<u64>>,
    /// What its subscriber got, and where.
    deliveries: Vec<(u64, Option<Key>)>,
    /// After a recovery that may have lost messages: the last term and the last position from before it.
    lost_term: u64,
    given: u64,
}

pub(crate) fn key_of(record: &Record<'_>) -> Option<Key> {
    let key = Key { producer: record.producer().try_into().ok()?, number: record.sequence() };
    record.body().iter().all(|&byte| byte == key.number as u8).then_some(key)
}

/// The messages of an entry, with their positions.
pub(crate) fn messages(entry: &Entry) -> impl Iterator<Item = (u64, Option<Key>)> {
    (entry.first_position..).zip(entry.records().map(|record| key_of(&record)))
}

fn brief(entry: &Entry) -> String {
    let Entry { index, term, kind, first_position, .. } = entry;
    let keys: Vec<_> = messages(entry).map(|(_, key)| key).collect();
    format!("(index {index}, term {term}, kind {}, position {first_position}, {keys:?})", kind.0)
}

impl Witness {
    pub(crate) fn object(&mut self, breach: Breach, detail: impl Display) {
        self.breach.get_or_insert_with(|| (breach, detail.to_string()));
    }

    pub(crate) fn committed(&self, log: LogId) -> &[Entry] {
        self.logs.get(&log).map_or(&[], |log| &log.committed)
    }

    /// The broker that has led in the latest term, if any has.
    pub(crate) fn last_leader(&self, log: LogId) -> Option<BrokerId> {
        self.logs.get(&log)?.leaders.values().next_back().copied()
    }

    pub(crate) fn terms_led(&self) -> usize {
        self.logs.values().map(|log| log.leaders.len()).sum()
    }

    pub(crate) fn acknowledged(&self) -> usize {
        self.logs.values().flat_map(|log| log.receipts.values()).filter(|receipts| !receipts.is_empty()).count()
    }

    pub(crate) fn sent(&mut self, log: LogId, key: Key) {
        self.of(log).receipts.entry(key).or_default();
    }

    pub(crate) fn receipt(&mut self, log: LogId, key: Key, position: u64) {
        self.of(log).receipts.entry(key).or_default().push(position);
    }

    pub(crate) fn delivered(&mut self, log: LogId, position: u64, key: Option<Key>) {
        self.of(log).deliveries.push((position, key));
    }

    pub(crate) fn leads(&mut self, log: LogId, broker: BrokerId, generation: u64, term: u64) {
        let first = *self.of(log).leaders.entry((generation, term)).or_insert(broker);
        if first != broker {
            self.object(Breach::TwoLeaders, format_args!("{first} and {broker} both lead {log:?} in term {term}"));
        }
    }

    /// A replica says that it holds the committed entries up to the end of `extent`.
    pub(crate) fn holds(&mut self, log: LogId, broker: BrokerId, extent: &Extent) {
        let last = (extent.next_index as usize).checked_sub(2).map(|last| self.committed(log).get(last));
        if last.map_or(Some(1), |last| last.map(Entry::next_position)) != Some(extent.next_position) {
            let last = last.flatten().map(brief);
            self.object(Breach::Diverged, format_args!("{broker} has {extent:?} of {log:?}, others end in {last:?}"));
        }
    }

    /// A replica reports or reads this as committed.
    pub(crate) fn commits(&mut self, log: LogId, broker: BrokerId, entry: &Entry) {
        let Testimony { committed, given, lost_term, .. } = self.of(log);
        match committed.get(entry.index as usize - 1) {
            Some(known) if known == entry => {}
            Some(known) => {
                let detail = format!("{broker} has {} in {log:?}, and another had {}", brief(entry), brief(known));
                self.object(Breach::Diverged, detail);
            }
            None if entry.index as usize > committed.len() + 1 => {
                self.object(Breach::Misreported, format_args!("{broker} skips to {} in {log:?}", brief(entry)));
            }
            None => {
                committed.push(entry.clone());
                let is_new = *lost_term < entry.term;
                if is_new && entry.kind == EntryKind::MESSAGES && entry.first_position <= *given {
                    self.object(Breach::PositionReused, format_args!("{} gives positions again", brief(entry)));
                }
            }
        }
    }

    /// A majority of a log's replicas is destroyed. The survivor has the first `kept` committed entries, so the rest
    /// may be lost. Returns the position after those kept.
    pub(crate) fn forgive(&mut self, log: LogId, kept: usize) -> u64 {
        let log = self.of(log);
        log.lost_term = log.leaders.keys().map(|&(_, term)| term).max().unwrap_or(0);
        let end = |entries: &[Entry]| entries.last().map_or(1, Entry::next_position);
        log.given = log.given.max(end(&log.committed) - 1);
        log.committed.truncate(kept);
        let end = end(&log.committed);
        log.receipts.values_mut().for_each(|receipts| receipts.retain(|&position| position < end));
        log.deliveries.retain(|&(position, _)| position < end);
        end
    }

    /// Puts each log's history to the checker that judges real processes too. Subscribers are only due everything once
    /// the run `is_over`.
    pub(crate) fn review(&mut self, is_over: bool) {
        let histories = self.logs.iter().map(|(log, testimony)| testimony.history(log.topic as usize));
        let violations = histories.flat_map(|history| history.check());
        let first = violations.into_iter().find(|violation| is_over || violation.kind != Kind::Missed);
        if let Some(violation) = first {
            self.object(Breach::History(violation.kind), format_args!("{violation:?}"));
        }
    }

    fn of(&mut self, log: LogId) -> &mut Testimony {
        self.logs.entry(log).or_default()
    }
}

impl Testimony {
    fn history(&self, number: usize) -> History {
        let (topic, topics) = (NAMES[number], &NAMES[number..=number]);
        let jumps: Vec<_> = self.committed.iter().filter(|entry| entry.kind == EntryKind::EPOCH).collect();
        // The checker wants positions without the jumps that recoveries make.
        let dense = |position: u64| {
            let before = jumps.iter().filter(|jump| jump.next_position() <= position);
            position - before.map(|jump| u64::from(jump.count)).sum::<u64>()
        };
        let seen = |(position, key)| Seen { topic, position: dense(position), key, redelivered: false };
        let mut history = History::default();
        history.logs.insert(topic, self.committed.iter().flat_map(messages).map(seen).collect());
        for (&key, receipts) in &self.receipts {
            let outcomes = receipts.iter().map(|&position| Outcome::Stored(Some(dense(position))));
            history.publishes.extend(outcomes.chain([Outcome::Unknown]).map(|outcome| Publish {
                key,
                topics,
                outcome,
            }));
        }
        let deliveries = self.deliveries.iter().map(|&delivery| Event::Delivered(0, seen(delivery)));
        let events = [Event::Arrived(0)].into_iter().chain(deliveries).collect();
        history.readers.insert("subscriber", Reader { wants: |_, _| true, is_ordered: true, events });
        history
    }
}
