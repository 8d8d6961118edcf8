//! Where each producer's latest messages are, so that one sent again is answered with its first position.
//!
//! A producer's last sequence would not do: a lower one may have been refused, and must not pass for stored.

use std::collections::VecDeque;

use hashbrown::HashMap;
use tidings_wire::{Fields, Malformed};

use super::{Memory, Novelty, Provenance, put};

/// More than the smallest records that one connection can have unanswered.
const RUNS_OF_ONE: usize = 1 << 17;
const RUNS_IN_ALL: usize = 1 << 20;

#[derive(Default)]
pub(super) struct Producers {
    known: HashMap<u64, Producer>,
    /// At least as many as there are.
    runs: usize,
}

#[derive(Default)]
pub(super) struct Producer {
    /// The highest sequence that was stored and is in no run any more.
    forgotten: u64,
    runs: VecDeque<Run>,
}

/// Consecutive sequences at consecutive positions.
#[derive(Clone, Copy)]
struct Run {
    sequence: u64,
    position: u64,
    count: u64,
}

impl Run {
    fn last_sequence(&self) -> u64 {
        self.sequence.saturating_add(self.count - 1)
    }

    /// The part of it before `end`.
    fn before(self, end: u64) -> Option<Self> {
        (self.position < end).then(|| Self { count: self.count.min(end - self.position), ..self })
    }
}

impl Producer {
    #[inline]
    pub(super) fn judge(&self, sequence: u64) -> Novelty {
        if self.runs.back().map_or(self.forgotten, Run::last_sequence) < sequence {
            return Novelty::New;
        }
        let run = self.runs.get(self.runs.partition_point(|run| run.last_sequence() < sequence));
        run.filter(|run| run.sequence <= sequence)
            .map_or(Novelty::Passed, |run| Novelty::StoredAt(run.position + (sequence - run.sequence)))
    }

    #[inline]
    pub(super) fn remember(&mut self, sequence: u64, position: u64) {
        match self.runs.back_mut() {
            Some(run) if run.position + run.count == position && sequence.wrapping_sub(run.sequence) == run.count => {
                run.count += 1;
            }
            _ => {
                if self.runs.is_empty() {
                    // Most producers never have a second.
                    self.runs.reserve_exact(1);
                }
                self.runs.push_back(Run { sequence, position, count: 1 });
            }
        }
    }

    /// Says whether anything is left to remember.
    fn forget_from(&mut self, position: u64) -> bool {
        while let Some(newest) = self.runs.pop_back() {
            if let Some(kept) = newest.before(position) {
                self.runs.push_back(kept);
                break;
            }
        }
        self.forgotten > 0 || !self.runs.is_empty()
    }

    fn latest_position(&self) -> u64 {
        self.runs.back().map_or(0, |run| run.position + run.count - 1)
    }
}

impl Producers {
    pub(super) fn get(&mut self, producer: u64, memory: &Memory) -> Option<&mut Producer> {
        (producer != 0 && memory.producers > 0).then(|| self.known.entry(producer).or_default())
    }

    /// An entry that ends before `committed` is committed.
    pub(super) fn settle(&mut self, provenance: &Provenance, committed: u64, memory: &Memory) {
        let Some(producer) = self.known.get_mut(&provenance.producer) else { return };
        while let Some(oldest) = producer.runs.front().filter(|_| producer.runs.len() > 1)
            && oldest.position + oldest.count <= committed
            && (oldest.last_sequence() < provenance.settled || producer.runs.len() > RUNS_OF_ONE)
        {
            producer.forgotten = oldest.last_sequence();
            producer.runs.pop_front();
        }
        if producer.runs.capacity() > 4 * producer.runs.len() + 16 {
            producer.runs.shrink_to(2 * producer.runs.len());
        }
        self.runs += producer.runs.len();
        // Some slack, so that the sorting is rare.
        if self.known.len() > memory.producers.saturating_add(memory.producers / 8) || self.runs > 2 * RUNS_IN_ALL {
            self.forget_longest_silent(committed, memory);
        }
    }

    fn forget_longest_silent(&mut self, committed: u64, memory: &Memory) {
        let mut latest_first: Vec<_> =
            self.known.iter().map(|(&id, it)| (it.latest_position(), id, it.runs.len())).collect();
        self.runs = latest_first.iter().map(|&(.., runs)| runs).sum();
        if self.known.len() <= memory.producers && self.runs <= RUNS_IN_ALL {
            return;
        }
        latest_first.sort_unstable_by(|a, b| b.cmp(a));
        self.runs = 0;
        for (kept, (position, id, runs)) in latest_first.into_iter().enumerate() {
            if position >= committed || (kept < memory.producers && self.runs + runs <= RUNS_IN_ALL) {
                self.runs += runs;
            } else {
                self.known.remove(&id);
            }
        }
    }

    pub(super) fn forget_from(&mut self, position: u64) {
        self.known.retain(|_, producer| producer.forget_from(position));
    }

    pub(super) fn withdraw(&mut self, producer: u64, position: u64) {
        if self.known.get_mut(&producer).is_some_and(|it| !it.forget_from(position)) {
            self.known.remove(&producer);
        }
    }

    pub(super) fn encode(&self, committed: u64, out: &mut Vec<u8>) {
        for (&id, producer) in &self.known {
            let runs = || producer.runs.iter().filter_map(|run| run.before(committed));
            put(out, &[id, producer.forgotten, runs().count() as u64]);
            runs().for_each(|run| put(out, &[run.sequence, run.position, run.count]));
        }
    }

    pub(super) fn decode(mut fields: Fields<'_>) -> Result<Self, Malformed> {
        let mut producers = Self::default();
        while !fields.0.is_empty() {
            let (id, forgotten, count) = (fields.u64()?, fields.u64()?, fields.u64()?);
            let run = |_| match (fields.u64()?, fields.u64()?, fields.u64()?) {
                (sequence, position, count @ 1..) if position.checked_add(count).is_some() => {
                    Ok(Run { sequence, position, count })
                }
                _ => Err(Malformed("a producer's run is impossible")),
            };
            let runs: VecDeque<_> = (0..count).map(run).collect::<Result<_, _>>()?;
            producers.runs += runs.len();
            producers.known.insert(id, Producer { forgotten, runs });
        }
        Ok(producers)
    }
}
