//! Verdicts on their way to the core, gathered so that a run of them costs one call.

use std::ops::Range;

use tidings_wire::{Acknowledgement, Grasp, Input, Verdict};

#[derive(Debug, Default)]
pub(super) struct Verdicts(Vec<Acknowledgement<'static>>);

impl Verdicts {
    #[inline]
    pub(super) fn add(&mut self, key: u64, input: Input, verdict: Verdict<'static>) {
        self.add_range(key, input.grasp, input.position..input.position + 1, verdict);
    }

    /// Says whether that took more room.
    #[inline]
    pub(super) fn add_range(&mut self, key: u64, grasp: Grasp, range: Range<u64>, verdict: Verdict<'static>) -> bool {
        match self.0.last_mut() {
            Some(run) if (run.key, run.grasp, run.verdict) == (key, grasp, verdict) => match run.positions.last_mut() {
                Some(last) if last.end == range.start => {
                    last.end = range.end;
                    return false;
                }
                _ => run.positions.push(range),
            },
            _ => self.0.push(Acknowledgement { key, grasp, verdict, positions: vec![range] }),
        }
        true
    }

    pub(super) fn append(&mut self, later: Self) {
        self.0.extend(later.0);
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn push(&mut self, run: Acknowledgement<'static>) {
        self.0.push(run);
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Acknowledgement<'static>> {
        self.0.iter()
    }

    pub(super) fn take_if(&mut self, is_wanted: impl Fn(&Acknowledgement<'_>) -> bool) -> Self {
        Self(self.0.extract_if(.., |run| is_wanted(run)).collect())
    }

    pub(super) fn into_runs(self) -> impl Iterator<Item = Acknowledgement<'static>> {
        self.0.into_iter().map(|mut run| {
            // A group delivers out of order.
            run.positions.sort_unstable_by_key(|range| range.start);
            run
        })
    }
}
