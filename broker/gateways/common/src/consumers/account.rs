//! What one consumer holds.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{BuildHasher, RandomState};

use hashbrown::HashMap;
use tidings_wire::{Consumer, Grasp, Input, LogName};

use super::claim::Claim;

/// How a client acknowledges.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// It does not: a message is done once it has been written.
    Auto,
    /// A verdict covers all earlier messages of its subscription too.
    Cumulative,
    /// A verdict covers one message.
    Individual,
}

/// Names one message as it was sent to a client.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Tag {
    /// The gateway's own number, which rises with each message.
    pub serial: u64,
    /// The subscription.
    pub key: u64,
}

#[derive(Debug)]
pub(super) struct Held {
    pub(super) claim: Claim,
    /// A keyed hash of its name, which may be too long to keep.
    pub(super) fingerprint: u64,
}

#[derive(Debug)]
pub(super) struct Account {
    pub(super) durable: String,
    pub(super) mode: Mode,
    pub(super) prefetch: usize,
    pub(super) grasps: HashMap<LogName, Grasp>,
    /// By serial.
    pub(super) held: BTreeMap<u64, Held>,
    /// Losses that the next message will name.
    pub(super) untold: Vec<Input>,
}

impl Account {
    pub(super) fn new(consumer: &Consumer, mode: Mode) -> Self {
        // With 0 the broker chooses, and the account must have room for its choice.
        let prefetch = if consumer.in_flight == 0 { Consumer::MOST_IN_FLIGHT } else { consumer.in_flight } as usize;
        let (grasps, held, untold) = Default::default();
        Self { durable: consumer.name.clone(), mode, prefetch, grasps, held, untold }
    }

    pub(super) fn input(&self, log: LogName, position: u64) -> Option<Input> {
        self.grasps.get(&log).map(|&grasp| Input { grasp, position })
    }
}

/// Finds held messages by their names.
#[derive(Debug, Default)]
pub(super) struct Index {
    hasher: RandomState,
    /// Made when a client first acknowledges by name.
    pub(super) entries: Option<BTreeSet<(u64, Tag)>>,
}

impl Index {
    #[inline]
    pub(super) fn fingerprint(&self, name: &[u8]) -> u64 {
        self.hasher.hash_one(name)
    }

    #[inline]
    pub(super) fn insert(&mut self, tag: Tag, fingerprint: u64) {
        if let Some(entries) = &mut self.entries {
            entries.insert((fingerprint, tag));
        }
    }

    #[inline]
    pub(super) fn remove(&mut self, tag: Tag, held: &Held) {
        if let Some(entries) = &mut self.entries {
            entries.remove(&(held.fingerprint, tag));
        }
    }

    /// Oldest first.
    pub(super) fn find(&mut self, name: &[u8], accounts: &HashMap<u64, Account>) -> impl Iterator<Item = Tag> {
        let wanted = self.fingerprint(name);
        let entries = self.entries.get_or_insert_with(|| {
            let entries = accounts.iter().flat_map(|(&key, account)| {
                account.held.iter().map(move |(&serial, held)| (held.fingerprint, Tag { serial, key }))
            });
            entries.collect()
        });
        let alike = entries.range((wanted, Tag { serial: 0, key: 0 })..).take_while(move |entry| entry.0 == wanted);
        alike.map(|entry| entry.1)
    }
}
