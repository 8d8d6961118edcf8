//! One durable in one topic: what waits, what is out, and what is done. It does no I/O and reads no clock.
//!
//! A position that matches is in exactly one place: the backlog, `out`, a notice, or `progress.done`.

mod accounts;
mod holder;
mod serve;
mod verdicts;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use tidings_services::time::HOST_CLOCK;
use tidings_wire::admin::State;
use tidings_wire::{Gap, GapCause, Grasp, Notice, Priority, Record, Timestamp, build};

pub(crate) use self::accounts::Tally;
use self::holder::{Holder, View};
pub(super) use self::serve::{Errand, Turn};
use super::Durable;
use super::backlog::{Backlog, Item, NEVER};
use super::keys::Lines;
use super::scan::Scan;
use crate::state::{Death, Progress, Step};
use crate::topic::Topic;

/// The runs at which a queue stops scanning until it has fewer, and those at which all queues together make it stop
/// at a few. A run takes 32 bytes.
const MOST_RUNS: usize = 1 << 19;
const MOST_RUNS_IN_ALL: usize = 1_500_000;
const FEW_RUNS: usize = 64;

/// Both clocks, read once for a turn. Waits use the monotonic one.
#[derive(Clone, Copy)]
pub(super) struct Now {
    pub(super) instant: Instant,
    pub(super) time: Timestamp,
}

impl Now {
    pub(super) fn read() -> Self {
        Self { instant: Instant::now(), time: HOST_CLOCK.estimate() }
    }
}

pub(super) struct Queue {
    pub(super) durable: Arc<Durable>,
    topic: Arc<Topic>,
    pub(super) scan: Scan,
    backlog: Backlog,
    out: BTreeMap<u64, Out>,
    /// Of `out`, those in back-off by the end of it, and those that are to be dead letters.
    delayed: BTreeSet<(Instant, u64)>,
    dying: BTreeSet<u64>,
    /// Gaps and unevaluated messages, by their last positions.
    notices: BTreeMap<u64, Untold>,
    keyed: Option<Box<Keyed>>,
    holders: Vec<Holder>,
    next_holder: usize,
    last_lease: u64,
    leases: u64,
    /// No lease runs out before this.
    leases_checked_at: Option<Instant>,
    /// A group that has just begun to scan waits until then, so as not to serve before it has seen what is urgent.
    warming_until: Option<Instant>,
    /// Its errand in hand, or the pause after one that failed.
    errand: ErrandState,
    /// The latest messages that it gave up on, for `why`.
    given_up: VecDeque<(u64, Arc<str>)>,

    progress: Progress,
    /// The steps that the log has yet to be given; `None` if it must be given all of `progress`.
    unsaved: Option<Vec<Step>>,
    /// What `progress.doubt` goes back to when the last consumer leaves.
    doubt: u64,
    /// Nothing is delivered until the log has been told that something may be.
    opening: Opening,
    /// Its part of the broker's count of runs.
    counted_runs: usize,
    /// Acknowledged runs beyond those that the last compaction left.
    compact_at: usize,
}

/// A message that has left the backlog and is not done.
struct Out {
    item: Item,
    place: Whereabouts,
}

enum Whereabouts {
    Leased(Lease),
    Delayed(Instant),
    Dying(Box<Death>),
    /// With an errand, or behind another of its key.
    Waiting,
}

#[derive(Clone, Copy)]
struct Lease {
    /// The id of the subscription.
    holder: u64,
    /// Rises with each lease of the queue.
    number: u64,
    until: Option<Instant>,
}

struct Untold {
    first: u64,
    notice: Notice,
    /// The subscription that has been sent it, and has yet to acknowledge it.
    holder: Option<u64>,
}

#[derive(Default)]
struct Keyed {
    lines: Lines,
    /// Those at the front of their lines. Consumers are served from here rather than from the backlog.
    fronts: Backlog,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum ErrandState {
    None,
    Running,
    PausedUntil(Instant),
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Opening {
    Done,
    Unsaved,
    Saving,
}

impl Queue {
    /// Without `recorded` progress it begins where the durable does. `start_scan` is given the first position that the queue needs.
    pub(super) fn new(
        durable: Arc<Durable>,
        topic: &Arc<Topic>,
        recorded: Option<Progress>,
        start_scan: impl FnOnce(u64) -> Scan,
        now: Now,
    ) -> Self {
        let end = topic.extent().next_position;
        let start = durable.definition.starts.get(&topic.log.topic).filter(|_| recorded.is_none());
        let (is_new, progress) = (start.is_some_and(|&start| start > 1), recorded.unwrap_or_default());
        // A backup may hold a durable that is younger than its copy of the log.
        let start = start.map_or(1, |&start| start.min(end));
        // The broker crashed while a consumer was attached.
        let has_crashed = progress.doubt > end;
        let mut queue = Self {
            scan: start_scan(progress.floor().max(start)),
            topic: topic.clone(),
            backlog: Backlog::default(),
            out: BTreeMap::new(),
            delayed: BTreeSet::new(),
            dying: BTreeSet::new(),
            notices: BTreeMap::new(),
            keyed: durable.key.is_some().then(Box::default),
            holders: Vec::new(),
            next_holder: 0,
            last_lease: 0,
            leases: 0,
            leases_checked_at: None,
            warming_until: durable.settings().group.then(|| now.instant + serve::LONGEST_WARMING),
            errand: ErrandState::None,
            given_up: VecDeque::new(),
            doubt: progress.doubt.min(end),
            progress,
            unsaved: Some(Vec::new()),
            opening: Opening::Done,
            counted_runs: 0,
            compact_at: 0,
            durable,
        };
        if is_new {
            queue.step(Step::Done(0..start));
        }
        if has_crashed {
            queue.step(Step::Doubt(end));
        }
        queue
    }

    pub(super) fn grasp(&self) -> Grasp {
        Grasp { durable: self.durable.id(), log: self.topic.log, epoch: self.progress.epoch }
    }

    pub(super) fn progress(&self) -> &Progress {
        &self.progress
    }

    /// Whether what its scan finds will be wanted soon, and so is worth shelving.
    pub(super) fn is_keeping_up(&self) -> bool {
        !self.holders.is_empty() && self.backlog.len() < 4096
    }

    /// The scan with this key found a match.
    pub(super) fn found(&mut self, scan: u64, position: u64, stored_time: Timestamp, record: &Record<'_>) {
        let is_ordered = !self.durable.settings().group || self.keyed.is_some();
        let expires = record.expiry().filter(|_| !self.durable.is_internal()).unwrap_or(NEVER);
        let item = Item {
            position,
            priority: if is_ordered { Priority::NORMAL } else { record.priority() },
            is_request: !is_ordered && expires != NEVER && record.reply_to().is_some(),
            since: if is_ordered { Timestamp::default() } else { stored_time },
            expires,
        };
        let is_done = self.progress.done.contains(&position);
        if scan == self.scan.key() {
            self.scan.found(position);
            match self.progress.doomed.get(&position) {
                Some(death) => self.give_up(item, death.clone()),
                None if is_done => {}
                None => self.backlog.insert(item),
            }
        } else if let Some(view) = self.view(scan).filter(|_| !is_done) {
            view.found(item);
        }
    }

    /// Returns whether that may let the queue serve.
    pub(super) fn scan_moved(&mut self, scan: u64, next: u64, state: State) -> bool {
        match self.view(scan) {
            Some(view) => view.scan.moved(next, state),
            None => self.scan.moved(next, state),
        }
        self.warming_until.is_some() && self.scan.is_at_rest()
    }

    /// The scan with this key has news other than a match.
    pub(super) fn scan_noticed(&mut self, scan: u64, notice: Notice) {
        let (first, last) = match &notice {
            Notice::Gap { gap, .. } => (gap.from, gap.to),
            Notice::Unevaluated { message, .. } => (message.position, message.position),
            Notice::Refused(_) => {
                return self.view(scan).map(|view| view.scan.retry_later()).unwrap_or_else(|| self.scan.retry_later());
            }
            _ => return,
        };
        if scan == self.scan.key() {
            self.scan.found(last);
            if self.progress.done.gaps(&(first..last + 1)).next().is_some() {
                self.tell_later(first, last, notice);
            }
        }
    }

    /// These positions can no longer be read.
    pub(super) fn lose(&mut self, range: Range<u64>, cause: GapCause) {
        let mut lost = self.backlog.remove(range.clone());
        let unleased = self.out.range(range).filter(|(_, out)| !matches!(out.place, Whereabouts::Leased(_)));
        for position in unleased.map(|(&position, _)| position).collect::<Vec<_>>() {
            self.drop_out(position..position + 1);
            lost.add(position..position + 1);
        }
        let Some(span) = lost.span else { return };
        let gap = build!(Gap { topic: self.topic.name.clone(), from: span.start, to: span.end - 1, cause: cause });
        tracing::warn!(durable = ?self.durable.name, topic = ?gap.topic, gap.from, gap.to, ?cause, "a durable missed messages");
        self.tell_later(span.start, span.end - 1, Notice::Gap { log: self.topic.log, gap });
    }

    fn tell_later(&mut self, mut first: u64, last: u64, mut notice: Notice) {
        if let Notice::Gap { gap, .. } = &mut notice {
            self.durable.life.missed.fetch_add(last + 1 - first, Relaxed);
            // A dead consumer loses a little with every trim, and is told once.
            if let Some((&earlier, untold)) = self.notices.range(..first).next_back()
                && matches!(&untold.notice, Notice::Gap { gap: before, .. } if before.cause == gap.cause)
                && untold.holder.is_none()
                && self.first_waiting().is_none_or(|waiting| waiting > last)
            {
                (first, gap.from) = (untold.first, untold.first);
                self.notices.remove(&earlier);
            }
        }
        self.notices.insert(last, Untold { first, notice, holder: None });
    }

    /// The first message that matched and is not done.
    fn first_waiting(&self) -> Option<u64> {
        self.backlog.first().into_iter().chain(self.out.keys().next().copied()).min()
    }

    /// Stops or resumes its scans by how much it has to remember.
    pub(super) fn pace_scans(&mut self) {
        let own = self.backlog.runs() + 4 * self.notices.len();
        let runs = own + self.holders.iter().filter_map(|holder| holder.view.as_deref()).map(View::runs).sum::<usize>();
        let change = runs.wrapping_sub(std::mem::replace(&mut self.counted_runs, runs));
        let counter = &self.topic.resources.backlog_runs;
        let in_all =
            if change == 0 { counter.load(Relaxed) } else { counter.fetch_add(change, Relaxed).wrapping_add(change) };
        let most = if in_all > MOST_RUNS_IN_ALL { FEW_RUNS } else { MOST_RUNS };
        let pace = |scan: &mut Scan, runs| scan.pause(runs > if scan.is_paused() { most / 2 } else { most });
        pace(&mut self.scan, own);
        for view in self.holders.iter_mut().filter_map(|holder| holder.view.as_deref_mut()) {
            let runs = view.runs();
            pace(&mut view.scan, runs);
        }
    }

    fn view(&mut self, scan: u64) -> Option<&mut View> {
        if scan == self.scan.key() {
            return None;
        }
        self.holders.iter_mut().filter_map(|holder| holder.view.as_deref_mut()).find(|view| view.scan.key() == scan)
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        self.topic.resources.backlog_runs.fetch_sub(self.counted_runs, Relaxed);
    }
}
