//! Numbers the syncs by which the core says that verdicts are stored.

#[derive(Debug, Default)]
pub(super) struct Syncs {
    /// The numbers of the last that was wanted, asked of the core, and answered with success.
    wanted: u64,
    asked: u64,
    stored: u64,
    /// The last that the gateway waits for, as opposed to those that only keep memory small.
    promised: u64,
    /// The last whose answer counts for nothing, since a leader changed while it was under way.
    doubted: u64,
    /// One at a time: the core reports a loss only once, and a later answer could overtake that one.
    is_under_way: bool,
}

impl Syncs {
    pub(super) fn next(&self) -> u64 {
        self.asked + 1
    }

    pub(super) fn want(&mut self) {
        self.wanted = self.next();
    }

    pub(super) fn promise(&mut self) -> u64 {
        self.want();
        self.promised = self.wanted;
        self.promised
    }

    pub(super) fn is_awaited(&self) -> bool {
        !self.is_stored(self.promised)
    }

    pub(super) fn is_due(&self) -> bool {
        !self.is_under_way && self.asked < self.wanted
    }

    /// The number of the one to ask for now.
    pub(super) fn take(&mut self) -> Option<u64> {
        self.is_due().then(|| {
            (self.asked, self.is_under_way) = (self.wanted, true);
            self.asked
        })
    }

    /// Another is to stand in for the one that is under way.
    pub(super) fn doubt(&mut self) {
        if self.stored < self.asked {
            self.doubted = self.asked;
            self.want();
        }
    }

    pub(super) fn is_doubted(&self, sync: u64) -> bool {
        sync <= self.doubted
    }

    /// Whatever the answer was.
    pub(super) fn note_answer(&mut self) {
        self.is_under_way = false;
    }

    pub(super) fn note_stored(&mut self, sync: u64) {
        self.stored = self.stored.max(sync);
    }

    pub(super) fn is_stored(&self, sync: u64) -> bool {
        sync <= self.stored
    }

    pub(super) fn is_all_stored(&self) -> bool {
        self.is_stored(self.wanted)
    }
}
