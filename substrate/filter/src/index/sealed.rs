//! The groups of one scope that select sealed messages by their tokens.

use foldhash::HashMap;
use tidings_wire::Seal;

use super::probe::Keys;
use super::runs::Runs;
use super::tables::Buckets;
use crate::sieve::Sieve;

/// A sealed message meets the groups that have one of its tokens, and those that do not know its key.
#[derive(Debug, Default)]
pub(super) struct Sieves {
    /// By slot, without holes.
    groups: Vec<u32>,
    slot_of: HashMap<u32, u32>,
    known_keys: Runs,
    by_token: Buckets,
}

impl Sieves {
    pub(super) fn insert(&mut self, group: u32, sieve: &Sieve, keys: &Keys) {
        let slot = self.groups.len() as u32;
        self.groups.push(group);
        self.slot_of.insert(group, slot);
        sieve.keys().iter().for_each(|&key| self.known_keys.insert(key, slot));
        sieve.tokens().iter().for_each(|token| _ = self.by_token.insert(keys.of(token), group));
    }

    pub(super) fn remove<'s>(&mut self, group: u32, sieve_of: impl Fn(u32) -> Option<&'s Sieve>, keys: &Keys) {
        let (Some(slot), Some(sieve)) = (self.slot_of.remove(&group), sieve_of(group)) else { return };
        sieve.keys().iter().for_each(|&key| self.known_keys.remove(key, slot));
        sieve.tokens().iter().for_each(|token| _ = self.by_token.remove(keys.of(token), group));
        self.groups.swap_remove(slot as usize);
        if let Some(&moved) = self.groups.get(slot as usize) {
            self.slot_of.insert(moved, slot);
            for &key in sieve_of(moved).map(Sieve::keys).unwrap_or_default() {
                self.known_keys.remove(key, self.groups.len() as u32);
                self.known_keys.insert(key, slot);
            }
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.groups.is_empty()
    }

    /// Appends, perhaps more than once, each group whose sieve passes a message with this seal.
    pub(super) fn gather(&self, seal: Option<&Seal<'_>>, keys: &Keys, candidates: &mut Vec<u32>) {
        let Some(seal) = seal.filter(|seal| !seal.untagged) else { return candidates.extend(&self.groups) };
        let (count, start) = (self.groups.len(), candidates.len());
        self.known_keys.each_without(seal.key, count as u32, |slot| candidates.push(self.groups[slot as usize]));
        for token in seal.tokens() {
            self.by_token.for_each(keys.of(token), |group| candidates.push(group));
            if candidates.len() - start > 2 * count {
                // Many groups have many of the tokens, so it is quicker to try each group once.
                candidates.truncate(start);
                return candidates.extend(&self.groups);
            }
        }
    }
}
