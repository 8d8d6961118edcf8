//! Order by key: of the messages that share one, only the earliest may be out.

use std::collections::{BTreeMap, VecDeque};
use std::hash::{DefaultHasher, Hash, Hasher};

use hashbrown::HashMap;
use tidings_filter::{Content, Field, Subject};
use tidings_wire::admin::Key;
use tidings_wire::{Limits, Record, Refusal};

/// A key that takes more than this to find counts as one that all such messages share.
const FUEL: u64 = 10_000_000;

pub(super) enum KeyReader {
    Header(String),
    Field(Box<Field>),
}

impl KeyReader {
    pub(super) fn compile(key: &Key, limits: &Limits) -> Result<Option<Self>, Refusal> {
        Ok(match key {
            Key::None => None,
            Key::Header(name) => Some(Self::Header(name.clone())),
            Key::Xpath { expression, ns } => Some(Self::Field(Box::new(Field::compile(expression, ns, limits)?))),
            _ => return Err(Refusal::bad_request("this broker does not know that kind of key")),
        })
    }

    /// A hash of the message's key, if it has one. Keys that collide only wait for each other. May take long.
    pub(super) fn read(&self, record: &Record<'_>, content: &mut Content, limits: &Limits) -> Option<u64> {
        let value = match self {
            Self::Header(name) => Some(record.headers().get(name)?.to_string()),
            Self::Field(field) => {
                content.reset();
                let mut subject = Subject::of(record, content, limits);
                field.value(&mut subject, FUEL.min(limits.filter_fuel)).transpose()?.ok()
            }
        };
        let mut hasher = DefaultHasher::new();
        value.hash(&mut hasher);
        Some(hasher.finish())
    }
}

/// The unacknowledged messages whose keys have been read.
#[derive(Default)]
pub(super) struct Lines {
    key_of: BTreeMap<u64, u64>,
    by_key: HashMap<u64, VecDeque<u64>>,
}

impl Lines {
    /// Puts a message at the back of its key's line, and says whether that is the front.
    pub(super) fn join(&mut self, position: u64, key: u64) -> bool {
        self.key_of.insert(position, key);
        let line = self.by_key.entry(key).or_default();
        line.push_back(position);
        line.len() == 1
    }

    /// Takes messages out, and returns those that come to the front by that.
    pub(super) fn leave(&mut self, positions: std::ops::Range<u64>) -> Vec<u64> {
        let mut fronts = Vec::new();
        for (position, key) in self.key_of.extract_if(positions.clone(), |_, _| true) {
            let Some(line) = self.by_key.get_mut(&key) else { continue };
            let Ok(at) = line.binary_search(&position) else { continue };
            line.remove(at);
            match line.front() {
                None => drop(self.by_key.remove(&key)),
                Some(front) if at == 0 && !positions.contains(front) => fronts.push(*front),
                Some(_) => {}
            }
        }
        fronts
    }
}
