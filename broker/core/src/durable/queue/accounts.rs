//! What a queue tells the log, retention and operators.

use tidings_wire::{GapCause, Notice};

use super::{Opening, Queue, Whereabouts};
use crate::durable::span;
use crate::log::Holds;
use crate::state::{Step, Steps};

/// With more steps than this waiting for the log, it is given the whole progress instead.
const MOST_UNSAVED: usize = 1 << 17;

/// Acknowledged runs that are tolerated beyond twice as many as the last compaction left.
const LOOSE_RUNS: usize = 1024;

/// How a durable stands in one topic.
pub(crate) struct Tally {
    /// The first position that it needs.
    pub(crate) floor: u64,
    pub(crate) lag: u64,
    pub(crate) in_flight: u64,
    pub(crate) retrying: u64,
    /// Its filters have been applied to the positions before this.
    pub(crate) scanned: u64,
    /// It has too much to remember, and scans no further until it has less.
    pub(crate) is_paused: bool,
}

impl Queue {
    pub(super) fn step(&mut self, step: Step) {
        self.progress.take(step.clone());
        let Some(unsaved) = &mut self.unsaved else { return };
        match (unsaved.len(), unsaved.last_mut(), step) {
            (_, Some(Step::Done(last)), Step::Done(next)) if last.end == next.start => last.end = next.end,
            (MOST_UNSAVED.., ..) => self.unsaved = None,
            (_, _, step) => unsaved.push(step),
        }
    }

    pub(in crate::durable) fn awaits_saving(&self) -> bool {
        self.opening == Opening::Unsaved
    }

    pub(in crate::durable) fn has_unsaved(&self) -> bool {
        self.unsaved.as_ref().is_none_or(|steps| !steps.is_empty())
    }

    /// The log may lack any of what it was given.
    pub(in crate::durable) fn save_whole(&mut self) {
        self.unsaved = None;
    }

    /// The first message that retention must spare for it.
    fn needed(&self) -> u64 {
        self.first_waiting().unwrap_or(u64::MAX).min(self.scan.reached())
    }

    fn floor(&self) -> u64 {
        self.notices.values().next().map_or(u64::MAX, |untold| untold.first).min(self.needed())
    }

    pub(in crate::durable) fn hold(&self, holds: &mut Holds) {
        holds.add(&self.durable.name, self.needed(), span(self.durable.settings().max_lag_ms));
    }

    /// Takes note of what retention has removed, and says whether it needed any of that.
    pub(in crate::durable) fn trimmed(&mut self, first_kept: u64) -> bool {
        let has_lost = self.first_waiting().is_some_and(|waiting| waiting < first_kept);
        if has_lost {
            self.lose(0..first_kept, GapCause::Retention);
        }
        has_lost
    }

    /// Moves the cursor over what did not match.
    pub(in crate::durable) fn advance(&mut self) {
        let floor = self.floor();
        if floor > self.progress.floor() {
            if let Some(unsaved) = &mut self.unsaved {
                unsaved.retain(|step| !matches!(step, Step::Done(range) if range.end <= floor));
            }
            self.step(Step::Done(0..floor));
        }
        if self.progress.done.len() > self.compact_at + LOOSE_RUNS {
            self.compact();
        }
    }

    /// While one message holds the cursor back, each later acknowledgement of a filtered durable is a run of its own.
    /// Marking what lies between them as done too joins them up.
    fn compact(&mut self) {
        let notices = self.notices.iter().map(|(last, untold)| untold.first..last + 1);
        let out = self.out.keys().map(|&position| position..position + 1);
        let mut open: Vec<_> = self.backlog.ranges().chain(out).chain(notices).collect();
        open.sort_unstable_by_key(|range| range.start);
        let mut from = 0;
        for range in open.into_iter().chain(std::iter::once(self.scan.reached()..u64::MAX)) {
            // Only stretches with something acknowledged in them, or a long backlog would double in size.
            if from < range.start && self.progress.done.overlaps(&(from..range.start)) {
                self.progress.take(Step::Done(from..range.start));
            }
            from = from.max(range.end);
        }
        (self.unsaved, self.compact_at) = (None, 2 * self.progress.done.len());
    }

    pub(in crate::durable) fn save_into(&mut self, steps: &mut Steps) {
        self.advance();
        match self.unsaved.replace(Vec::new()) {
            Some(unsaved) => steps.extend(self.durable.id(), unsaved),
            None => steps.extend(self.durable.id(), self.progress.whole()),
        }
        if self.opening == Opening::Unsaved {
            self.opening = Opening::Saving;
        }
    }

    /// The log has answered, and says whether the queue was waiting for that. Even a refusal will do: a failing disk
    /// must not stop consumers from reading.
    pub(in crate::durable) fn saved(&mut self) -> bool {
        let was_waiting = self.opening == Opening::Saving;
        if was_waiting {
            self.opening = Opening::Done;
        }
        was_waiting
    }

    pub(in crate::durable) fn tally(&self) -> Tally {
        Tally {
            floor: self.floor(),
            lag: self.backlog.len() + self.out.len() as u64,
            in_flight: self.leases,
            retrying: self.delayed.len() as u64,
            scanned: self.scan.reached(),
            is_paused: self.scan.is_paused(),
        }
    }

    /// What has become of a message that matches, as a word and a sentence.
    pub(in crate::durable) fn fate(&self, position: u64) -> (&'static str, String) {
        let (tries, path) = (self.tries(position), &self.durable.settings().dead_letter);
        let (reason, detail) = match self.out.get(&position).map(|out| &out.place) {
            Some(Whereabouts::Leased(lease)) => {
                return (
                    "in-flight",
                    format!("was delivered to subscription {}, which has not acknowledged it", lease.holder),
                );
            }
            Some(Whereabouts::Delayed(_)) => {
                return (
                    "retrying",
                    format!("has failed {} times, and comes again after its back-off", tries.failures),
                );
            }
            Some(Whereabouts::Dying(death)) => {
                return ("dead-letter", format!("was given up ({}), and is on its way to `{path}`", death.reason));
            }
            None if self.progress.done.contains(&position) => {
                match self.given_up.iter().find(|(given_up, _)| *given_up == position) {
                    Some((_, reason)) => {
                        return ("dead-letter", format!("was given up ({reason}), and moved to `{path}`"));
                    }
                    None => (
                        "acknowledged",
                        "matched, and was acknowledged, given up as a dead letter, or passed by a seek or an earlier filter",
                    ),
                }
            }
            None if self
                .notices
                .range(position..)
                .next()
                .is_some_and(|(_, it)| it.first <= position && matches!(it.notice, Notice::Gap { .. })) =>
            {
                ("missed", "was gone when the durable came to read it, which its next consumer will be told")
            }
            _ if self.holders.is_empty() => ("no-consumer", "matches, and waits because the durable has no consumer"),
            Some(Whereabouts::Waiting) if self.keyed.as_ref().is_some_and(|it| it.fronts.get(position).is_none()) => {
                ("key", "matches, and waits for an earlier message with the same key")
            }
            _ if !self.durable.settings().group && !self.delayed.is_empty() => {
                ("blocked", "matches, and waits for an earlier message that is in back-off")
            }
            _ if !self.holders.iter().any(|holder| holder.can_take()) => (
                "stalled",
                "matches, and waits because the consumers hold all that they may, and are not acknowledging",
            ),
            _ if self
                .holders
                .iter()
                .all(|it| it.view.as_ref().is_some_and(|view| !view.matches.contains(&position))) =>
            {
                ("selector", "matches, and waits because no consumer's own selector takes it")
            }
            _ => ("queued", "matches, and waits behind earlier or more urgent messages"),
        };
        (reason, detail.to_owned())
    }
}
