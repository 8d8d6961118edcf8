//! Catches a broker that delivers one signed message at two positions.

use std::collections::VecDeque;
use std::mem::take;

use hashbrown::HashMap;
use tidings_wire::{PublicKey, Refusal};

use super::open::forged;
use crate::Opened;

/// Of one source.
const MOST_RUNS: usize = 1024;
/// What a source weighs beside its runs, which weigh one each.
const SOURCE_WEIGHT: usize = 8;
/// Of one generation: about 2 MiB.
const MOST_WEIGHT: usize = 1 << 16;

/// That within which a signed sequence is unique.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Source {
    pub(super) charter: u64,
    pub(super) signer: PublicKey,
    pub(super) producer: u64,
    pub(super) in_transaction: bool,
}

/// Remembers at which position each signed message came. One serves a subscription, whatever its topics.
///
/// Messages may come in any order, with holes, and again at their own position. Memory is bounded: of each publisher it
/// keeps the latest 1,024 unbroken runs and the edge of the older ones, and it forgets the publishers that have been
/// silent longest.
#[derive(Debug, Default)]
pub struct RepeatGuard {
    young: HashMap<Source, History>,
    old: HashMap<Source, History>,
    /// That of `young`.
    weight: usize,
    /// How often it has been told to [`excuse`](Self::excuse).
    era: u64,
}

impl RepeatGuard {
    /// For when a broker says that it has lost messages, which their publishers may then send again. That is only its
    /// word, so nothing is forgotten: what has come so far may come at any position, and is known for a repeat.
    pub fn excuse(&mut self) {
        self.era += 1;
    }

    /// Refuses a message that has come before at another position. One that is not signed always passes.
    ///
    /// `true` means that it is a repeat which has been [excused](Self::excuse), and must not be taken for new.
    pub fn check(&mut self, opened: &Opened<'_>, position: u64) -> Result<bool, Refusal> {
        let Some(source) = opened.source else { return Ok(false) };
        if self.weight >= MOST_WEIGHT {
            (self.old, self.weight) = (take(&mut self.young), 0);
        }
        let history = self.young.entry(source).or_insert_with(|| {
            let history = self.old.remove(&source).unwrap_or_default();
            self.weight += SOURCE_WEIGHT + history.runs.len();
            history
        });
        if history.era != self.era {
            (history.era, history.excused) = (self.era, history.runs.back().map(|run| run.last));
        }
        let (runs, sequence) = (history.runs.len(), opened.record.sequence());
        let was_in_place = history.note(sequence, position);
        if source.in_transaction {
            // Only where sequences rise with positions does the edge tell a repeat from a message that is late.
            history.edge = None;
        }
        self.weight += history.runs.len() - runs;
        let cause = format_args!("at position {position} repeats one that came at another position");
        match was_in_place {
            Some(_) if Some(sequence) <= history.excused => Ok(true),
            Some(false) => Err(forged(&opened.record, cause)),
            Some(true) | None => Ok(false),
        }
    }
}

/// Consecutive sequences at consecutive positions.
#[derive(Clone, Copy, Debug)]
struct Run {
    first: u64,
    last: u64,
    /// From sequence to position, wrapping.
    offset: u64,
}

#[derive(Debug, Default)]
struct History {
    /// By sequence.
    runs: VecDeque<Run>,
    /// The highest sequence and the highest position of the runs that were dropped.
    edge: Option<(u64, u64)>,
    /// The highest sequence from before `era`.
    excused: Option<u64>,
    era: u64,
}

impl History {
    /// Whether the sequence is at the position that it had, or `None` if it is new.
    fn note(&mut self, sequence: u64, position: u64) -> Option<bool> {
        let offset = position.wrapping_sub(sequence);
        if let Some((_, highest)) = self.edge.filter(|&(forgotten, _)| sequence <= forgotten) {
            return Some(position <= highest);
        }
        let after = match self.runs.back() {
            Some(latest) if sequence <= latest.last => self.runs.partition_point(|run| run.first <= sequence),
            _ => self.runs.len(),
        };
        match after.checked_sub(1).map(|nth| &mut self.runs[nth]) {
            Some(run) if sequence <= run.last => return Some(run.offset == offset),
            Some(run) if sequence - 1 == run.last && run.offset == offset => run.last = sequence,
            _ => self.runs.insert(after, Run { first: sequence, last: sequence, offset }),
        }
        if self.runs.len() > MOST_RUNS
            && let Some(run) = self.runs.pop_front()
        {
            let highest = self.edge.map_or(0, |(_, position)| position).max(run.last.wrapping_add(run.offset));
            self.edge = Some((run.last, highest));
        }
        None
    }
}
