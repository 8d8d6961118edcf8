//! Holds publishes back while a topic at its size finds out whether durables leave it room.
//!
//! What the log knows of the durables' cursors is a little old, and nobody should be refused for that.

use std::collections::VecDeque;

use super::Proposal;

#[derive(Default)]
pub(super) struct Gate {
    pub(super) phase: Phase,
    /// Bounded by the room for uncommitted bytes, which they hold.
    pub(super) waiting: VecDeque<Proposal>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Phase {
    #[default]
    Open,
    /// Until what was admitted has been shown to the durables.
    Draining,
    /// Until they have answered the survey with this number.
    Surveying(u64),
    /// Until retention has freed what it can.
    Trimming,
}

impl Gate {
    pub(super) fn is_open(&self) -> bool {
        self.phase == Phase::Open
    }

    pub(super) fn hold(&mut self, proposal: Proposal) {
        self.waiting.push_back(proposal);
        if self.is_open() {
            self.phase = Phase::Draining;
        }
    }
}
