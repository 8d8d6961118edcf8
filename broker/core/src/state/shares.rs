//! What each identity's notes take, so that no one of them can use up the room of all.

use hashbrown::HashMap;

use crate::notes::owner_of_note;

/// It goes by paths, and ignores those of messages and of notes that have no identity.
#[derive(Default)]
pub(crate) struct Shares {
    /// Kept or promised.
    taken: HashMap<String, u64>,
    /// What the leader allows each.
    pub(crate) ceiling: u64,
}

impl Shares {
    /// What takes no more room than it frees always fits.
    pub(super) fn has_room(&self, path: &str, growth: u64) -> bool {
        let taken = |owner: &str| self.taken.get(owner).copied().unwrap_or(0);
        growth == 0 || owner_of_note(path).is_none_or(|owner| taken(owner) + growth <= self.ceiling)
    }

    pub(super) fn take(&mut self, path: &str, bytes: u64) {
        if let Some(owner) = owner_of_note(path).filter(|_| bytes > 0) {
            *self.taken.entry_ref(owner).or_default() += bytes;
        }
    }

    pub(super) fn give_back(&mut self, path: &str, bytes: u64) {
        let Some(owner) = owner_of_note(path) else { return };
        match self.taken.get_mut(owner) {
            Some(taken) if *taken > bytes => *taken -= bytes,
            _ => _ = self.taken.remove(owner),
        }
    }
}
