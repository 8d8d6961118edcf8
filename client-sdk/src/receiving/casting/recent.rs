//! The latest bulletins of one topic, without a hole, for as long as a subscription may need them.

use std::collections::VecDeque;

use tidings_wire::cast::Bulletin;

#[derive(Default)]
pub(super) struct Recent {
    bulletins: VecDeque<Bulletin>,
    bytes: usize,
    /// Where the last one ended. `None` before the first, and after a loss.
    through: Option<u64>,
}

/// Which cursors the bulletins can go on from.
#[derive(Clone, Copy)]
pub(super) struct Reach {
    /// This and any later.
    pub(super) furthest: u64,
    /// A subscription joins only from here, or it would soon be left behind again.
    pub(super) near: u64,
    /// Where the group stands.
    pub(super) through: u64,
}

impl Recent {
    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    /// Whether one more would push out what a cursor at `through` needs.
    pub(super) fn would_leave_behind(&self, through: u64, most_bytes: usize) -> bool {
        self.bytes >= most_bytes && self.bulletins.front().is_some_and(|oldest| through < oldest.through())
    }

    pub(super) fn push(&mut self, bulletin: Bulletin) {
        if self.through != Some(bulletin.after()) {
            *self = Self::default();
        }
        self.through = Some(bulletin.through());
        if bulletin.through() > bulletin.after() {
            self.bytes += bulletin.size();
            self.bulletins.push_back(bulletin);
        }
    }

    /// Drops those that end at `floor` or before, and the oldest while the others fill `most_bytes`.
    pub(super) fn trim(&mut self, floor: u64, most_bytes: usize) {
        while let Some(oldest) = self.bulletins.front()
            && (oldest.through() <= floor || self.bytes - oldest.size() >= most_bytes)
        {
            self.bytes -= oldest.size();
            self.bulletins.pop_front();
        }
    }

    pub(super) fn reach(&self, most_bytes: usize) -> Option<Reach> {
        let (through, mut excess) = (self.through?, self.bytes.saturating_sub(most_bytes / 2));
        let near = self.bulletins.iter().find(|bulletin| {
            let is_near = excess == 0;
            excess = excess.saturating_sub(bulletin.size());
            is_near
        });
        let after = |bulletin: Option<&Bulletin>| bulletin.map_or(through, Bulletin::after);
        Some(Reach { furthest: after(self.bulletins.front()), near: after(near), through })
    }

    /// The first that go beyond `through`, until they hold about that many bytes.
    pub(super) fn after(&self, through: u64, mut bytes: usize) -> Vec<Bulletin> {
        let first = self.bulletins.partition_point(|bulletin| bulletin.through() <= through);
        let fits = |bulletin: &&Bulletin| {
            let has_room = bytes > 0;
            bytes = bytes.saturating_sub(bulletin.size());
            has_room
        };
        self.bulletins.range(first..).take_while(fits).cloned().collect()
    }
}
