//! Verdicts on their way to the core, gathered so that a run of them costs one call.

use std::ops::Range;
use std::time::Duration;

use tidings_wire::{Acknowledgement, Grasp, Input, Verdict};

/// A [`Verdict`] that owns its reason.
#[derive(Clone, Debug)]
enum Ruling {
    Done,
    Retry(Box<str>),
    Reject(Box<str>),
    Extend(Duration),
    Release,
    Leave,
}

impl Ruling {
    fn of(verdict: Verdict<'_>) -> Self {
        match verdict {
            Verdict::Done => Self::Done,
            Verdict::Retry(reason) => Self::Retry(reason.into()),
            Verdict::Reject(reason) => Self::Reject(reason.into()),
            Verdict::Extend(time) => Self::Extend(time),
            Verdict::Leave => Self::Leave,
            _ => Self::Release,
        }
    }

    #[inline]
    fn verdict(&self) -> Verdict<'_> {
        match self {
            Self::Done => Verdict::Done,
            Self::Retry(reason) => Verdict::Retry(reason),
            Self::Reject(reason) => Verdict::Reject(reason),
            Self::Extend(time) => Verdict::Extend(*time),
            Self::Release => Verdict::Release,
            Self::Leave => Verdict::Leave,
        }
    }
}

/// One consumer's verdict on some positions of one log.
#[derive(Clone, Debug)]
pub(super) struct Run {
    pub(super) key: u64,
    pub(super) grasp: Grasp,
    ruling: Ruling,
    pub(super) positions: Vec<Range<u64>>,
}

impl Run {
    #[inline]
    pub(super) fn verdict(&self) -> Verdict<'_> {
        self.ruling.verdict()
    }

    pub(super) fn is_done(&self) -> bool {
        matches!(self.ruling, Ruling::Done)
    }

    /// In the form that the core takes, from a consumer that it knows by `core_key`.
    pub(super) fn tell(&mut self, core_key: u64, to: impl FnOnce(&Acknowledgement<'_>)) {
        let positions = std::mem::take(&mut self.positions);
        let told = Acknowledgement { key: core_key, grasp: self.grasp, verdict: self.ruling.verdict(), positions };
        to(&told);
        self.positions = told.positions;
    }
}

/// Verdicts that have yet to be passed.
#[derive(Debug, Default)]
pub struct Verdicts(Vec<Run>);

impl Verdicts {
    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    #[inline]
    pub(super) fn add(&mut self, key: u64, input: Input, verdict: Verdict<'_>) {
        self.add_range(key, input.grasp, input.position..input.position + 1, verdict);
    }

    /// Says whether that took more room.
    #[inline]
    pub(super) fn add_range(&mut self, key: u64, grasp: Grasp, range: Range<u64>, verdict: Verdict<'_>) -> bool {
        match self.0.last_mut() {
            Some(run) if (run.key, run.grasp) == (key, grasp) && run.verdict() == verdict => {
                match run.positions.last_mut() {
                    Some(last) if last.end == range.start => {
                        last.end = range.end;
                        return false;
                    }
                    _ => run.positions.push(range),
                }
            }
            _ => self.0.push(Run { key, grasp, ruling: Ruling::of(verdict), positions: vec![range] }),
        }
        true
    }

    pub(super) fn append(&mut self, later: Self) {
        self.0.extend(later.0);
    }

    pub(super) fn push(&mut self, run: Run) {
        self.0.push(run);
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Run> {
        self.0.iter()
    }

    pub(super) fn take_if(&mut self, is_wanted: impl Fn(&Run) -> bool) -> Self {
        Self(self.0.extract_if(.., |run| is_wanted(run)).collect())
    }

    pub(super) fn into_runs(self) -> impl Iterator<Item = Run> {
        self.0.into_iter().map(|mut run| {
            // A group delivers out of order.
            run.positions.sort_unstable_by_key(|range| range.start);
            run
        })
    }
}
