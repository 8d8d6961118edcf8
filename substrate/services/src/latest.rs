//! Only the latest event of each key: the current state first, and then changes, conflated while the reader is slow.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Instant;

use tidings_filter::{Content, Field, Subject};
use tidings_wire::{Code, Filters, Limits, Refusal, Timestamp, topic_of};

use crate::reading::{KEPT_BYTES, fail_large};
use crate::{Event, Service};

/// Gives each event its key. One that has none is superseded by nothing.
pub(crate) enum Keying {
    Path,
    Header(String),
    XPath(Box<(Field, Content, Limits)>),
}

impl Keying {
    /// The key that stands for a message's path.
    const PATH: &str = "$path";

    /// A key that could be a header's name is one.
    pub(crate) fn new(key: &str, filters: &Filters, limits: &Limits) -> Result<Self, Refusal> {
        Ok(match key {
            "" => return Err(Refusal::new(Code::BadRequest, "the key is empty; give a header, an XPath or $path")),
            Self::PATH => Self::Path,
            name if !name.contains(['/', '@', '(', '[']) => Self::Header(name.to_owned()),
            xpath => {
                let field = Field::compile_beside(xpath, filters, limits)?;
                Self::XPath(Box::new((field, Content::default(), limits.clone())))
            }
        })
    }
}

impl Service for Keying {
    fn take(&mut self, mut event: Event, _: Instant) -> Option<Event> {
        let key = match self {
            Self::Path => Some(event.path().to_owned()),
            Self::Header(name) => event.headers().get(name).map(|value| value.to_string()),
            Self::XPath(reading) => {
                let (field, content, limits) = &mut **reading;
                content.reset();
                let key = field.value(&mut Subject::of(&event.record(), content, limits), limits.filter_fuel);
                if content.heap_size() > KEPT_BYTES {
                    *content = Content::default();
                }
                let Ok(key) = key else {
                    event.fail(
                        "its key was not found within limits.filter_fuel, limits.message_size and the XML limits",
                    );
                    return None;
                };
                key
            }
        };
        event.key = key.map(Into::into);
        Some(event)
    }

    fn take_large(&mut self, event: Event, now: Instant) -> Option<Event> {
        match self {
            Self::XPath(reading) => fail_large(event, "its key cannot be read", &reading.2),
            _ => self.take(event, now),
        }
    }

    fn is_quick(&self) -> bool {
        !matches!(self, Self::XPath(_))
    }
}

/// Keeps the latest event of each key until it is asked for.
pub(crate) struct Conflation {
    /// By their turns.
    waiting: BTreeMap<u64, Event>,
    turn_of: HashMap<Arc<str>, u64>,
    turns: u64,
    bytes: usize,
    memory: usize,
    phase: Phase,
}

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    /// It reads what is stored, of which all that had expired by this time is no part of the state.
    Gathering(Timestamp),
    Gathered(Timestamp),
    /// It serves a reader that may be slow.
    Live,
}

impl Conflation {
    /// Holds all until the subscription has caught up, and nothing once that has been released.
    pub(crate) fn of_stored(now: Timestamp, memory: usize) -> Self {
        Self { phase: Phase::Gathering(now), ..Self::live(memory) }
    }

    pub(crate) fn live(memory: usize) -> Self {
        Self { waiting: BTreeMap::new(), turn_of: HashMap::new(), turns: 0, bytes: 0, memory, phase: Phase::Live }
    }

    fn remove(&mut self, turn: u64) -> Option<Event> {
        let event = self.waiting.remove(&turn)?;
        event.key.iter().for_each(|key| _ = self.turn_of.remove(key));
        self.bytes -= cost(&event);
        Some(event)
    }
}

fn cost(event: &Event) -> usize {
    event.size() + event.key.as_ref().map_or(0, |key| key.len())
}

/// A message that is delivered again comes after newer ones, and must not supersede them.
fn is_newer(event: &Event, other: &Event) -> bool {
    event.position() > other.position() && topic_of(event.path()) == topic_of(other.path())
}

impl Service for Conflation {
    fn take(&mut self, mut event: Event, _: Instant) -> Option<Event> {
        if matches!(self.phase, Phase::Gathered(_)) {
            return Some(event);
        }
        self.turns += 1;
        let mut turn = self.turns;
        if let Some(&earlier) = event.key.as_ref().and_then(|key| self.turn_of.get(key)) {
            if self.waiting.get(&earlier).is_some_and(|waiting| is_newer(waiting, &event)) {
                return None;
            }
            self.remove(earlier);
            // A key that changes all the time must not lose its place in the queue each time, or it would never be read.
            turn = if self.phase == Phase::Live { earlier } else { turn };
        }
        event.detach();
        self.bytes += cost(&event);
        self.turn_of.extend(event.key.clone().map(|key| (key, turn)));
        self.waiting.insert(turn, event);
        None
    }

    fn take_large(&mut self, event: Event, now: Instant) -> Option<Event> {
        self.take(event, now)
    }

    fn release(&mut self, _: Instant) -> Option<Event> {
        loop {
            let (&first, _) = self.waiting.first_key_value()?;
            let began = match self.phase {
                Phase::Gathering(_) if self.bytes < self.memory => return None,
                // What has gone early may be superseded later, which leaves the reader with the right state all the same.
                Phase::Gathering(began) | Phase::Gathered(began) => began,
                Phase::Live => return self.remove(first),
            };
            if let Some(mut event) =
                self.remove(first).filter(|it| it.record().expiry().is_none_or(|time| time > began))
            {
                event.is_state = true;
                return Some(event);
            }
        }
    }

    fn has_room(&self) -> bool {
        if matches!(self.phase, Phase::Gathered(_)) { self.waiting.is_empty() } else { self.bytes < self.memory }
    }

    fn caught_up(&mut self) {
        if let Phase::Gathering(began) = self.phase {
            self.phase = Phase::Gathered(began);
        }
    }

    fn end(&mut self) {
        self.caught_up();
    }

    fn is_quick(&self) -> bool {
        true
    }
}
