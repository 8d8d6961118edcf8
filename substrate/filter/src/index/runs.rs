//! Which slots know which keys, kept so that those that do *not* know a key are found without meeting those that do.

use std::collections::BTreeMap;

/// For each key, its slots as runs of neighbours: `(key, first)` maps to the slot after the last.
#[derive(Debug, Default)]
pub(super) struct Runs(BTreeMap<(u64, u32), u32>);

impl Runs {
    /// The slot must not know the key yet.
    pub(super) fn insert(&mut self, key: u64, slot: u32) {
        let end = self.0.remove(&(key, slot + 1)).unwrap_or(slot + 1);
        match self.0.range_mut((key, 0)..(key, slot)).next_back() {
            Some((_, earlier)) if *earlier == slot => *earlier = end,
            _ => drop(self.0.insert((key, slot), end)),
        }
    }

    /// The slot must know the key.
    pub(super) fn remove(&mut self, key: u64, slot: u32) {
        let Some((&(_, start), end)) = self.0.range_mut((key, 0)..=(key, slot)).next_back() else { return };
        let end = std::mem::replace(end, slot);
        if start == slot {
            self.0.remove(&(key, slot));
        }
        if slot + 1 < end {
            self.0.insert((key, slot + 1), end);
        }
    }

    /// Visits the slots below `count` that do not know the key. There is at most one more run than such slots.
    pub(super) fn each_without(&self, key: u64, count: u32, mut visit: impl FnMut(u32)) {
        let mut next = 0;
        for (&(_, start), &end) in self.0.range((key, 0)..=(key, u32::MAX)) {
            (next..start).for_each(&mut visit);
            next = end;
        }
        (next..count).for_each(visit);
    }
}
