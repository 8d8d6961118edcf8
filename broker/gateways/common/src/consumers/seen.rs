//! What a client had been sent when its consumer came loose, and the next leader may deliver once more.

use hashbrown::HashMap;
use parking_lot::Mutex;
use rangemap::RangeSet;
use tidings_wire::{Grasp, Input};

use super::verdicts::Run;

/// By grasp, so that all is delivered after a seek. It is shared with the consumer's services, if it has any.
#[derive(Debug)]
pub(super) struct Seen(Mutex<HashMap<Grasp, RangeSet<u64>>>);

impl Seen {
    pub(super) fn of<'a>(runs: impl Iterator<Item = &'a Run>) -> Self {
        let mut seen = HashMap::<_, RangeSet<u64>>::new();
        runs.for_each(|run| seen.entry(run.grasp).or_default().extend(run.positions.iter().cloned()));
        Self(Mutex::new(seen))
    }

    /// Whether the client has had this message. It says so only once.
    pub(super) fn take(&self, Input { grasp, position }: Input) -> bool {
        let mut all = self.0.lock();
        let seen = all.get_mut(&grasp).filter(|seen| seen.contains(&position));
        seen.map(|seen| seen.remove(position..position + 1)).is_some()
    }

    /// Says whether none of these had been taken.
    pub(super) fn forget(&self, run: &Run) -> bool {
        let mut all = self.0.lock();
        let Some(seen) = all.get_mut(&run.grasp) else { return false };
        let had_all = run.positions.iter().all(|range| seen.gaps(range).next().is_none());
        run.positions.iter().for_each(|range| seen.remove(range.clone()));
        had_all
    }
}
