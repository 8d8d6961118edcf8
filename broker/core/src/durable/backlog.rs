//! The positions that wait for a consumer, as runs, and the order in which they are served.

use std::collections::{BTreeSet, VecDeque};
use std::ops::Range;
use std::time::Duration;

use tidings_wire::{Priority, Timestamp};

pub(super) const NEVER: Timestamp = Timestamp::from_micros(i64::MAX);

/// Neighbours whose times are this close share a run, and more loosely as runs grow many.
const GRAIN_MICROS: u64 = 50_000;
const RUNS_PER_GRAIN: usize = 256;

/// What is known of a message without its bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Item {
    pub(super) position: u64,
    pub(super) priority: Priority,
    /// A request with a deadline, which is then `expires` exactly.
    pub(super) is_request: bool,
    /// About when it began to wait.
    pub(super) since: Timestamp,
    /// It has expired by then, if not a little before.
    pub(super) expires: Timestamp,
}

#[derive(Default)]
pub(super) struct Backlog {
    /// The highest priority first.
    lines: Vec<Line>,
    len: u64,
}

struct Line {
    priority: Priority,
    runs: VecDeque<Run>,
    deadlines: BTreeSet<(Timestamp, u64)>,
}

#[derive(Clone, Copy)]
struct Run {
    first: u64,
    count: u32,
    is_request: bool,
    since: Timestamp,
    expires: Timestamp,
}

impl Run {
    fn end(&self) -> u64 {
        self.first + u64::from(self.count)
    }

    fn within(&self, range: Range<u64>) -> Option<Self> {
        let (first, end) = (self.first.max(range.start), self.end().min(range.end));
        (first < end).then(|| Self { first, count: (end - first) as u32, ..*self })
    }
}

impl Line {
    /// Where the first run is that ends after `position`.
    fn find(&self, position: u64) -> usize {
        if self.runs.front().is_none_or(|run| position < run.end()) {
            return 0;
        }
        self.runs.partition_point(|run| run.end() <= position)
    }

    fn get(&self, position: u64) -> Option<Item> {
        let run = self.runs.get(self.find(position)).filter(|run| run.first <= position)?;
        Some(Item {
            position,
            priority: self.priority,
            is_request: run.is_request,
            since: run.since,
            expires: run.expires,
        })
    }

    fn front(&self) -> Option<Item> {
        self.get(self.runs.front()?.first)
    }

    fn insert(&mut self, item: Item) -> bool {
        let is_last = self.runs.back().is_none_or(|run| run.end() <= item.position);
        let at = if is_last { self.runs.len() } else { self.find(item.position) };
        if self.runs.get(at).is_some_and(|run| run.first <= item.position) {
            return false;
        }
        let grain = GRAIN_MICROS * (1 + self.runs.len() / RUNS_PER_GRAIN) as u64;
        let is_close = |a: Timestamp, b: Timestamp| a.as_micros().abs_diff(b.as_micros()) <= grain;
        match at.checked_sub(1).map(|before| &mut self.runs[before]) {
            Some(run)
                if run.end() == item.position
                    && run.count < u32::MAX
                    && !(run.is_request || item.is_request)
                    && is_close(run.since, item.since)
                    && is_close(run.expires, item.expires) =>
            {
                (run.count, run.expires) = (run.count + 1, run.expires.max(item.expires));
            }
            _ => {
                let Item { position, is_request, since, expires, .. } = item;
                self.runs.insert(at, Run { first: position, count: 1, is_request, since, expires });
                if is_request {
                    self.deadlines.insert((expires, position));
                }
            }
        }
        true
    }

    fn remove(&mut self, range: &Range<u64>, removed: &mut Removed) {
        let mut at = self.find(range.start);
        while let Some(run) = self.runs.get(at).copied()
            && let Some(gone) = run.within(range.clone())
        {
            removed.add(gone.first..gone.end());
            if run.is_request {
                self.deadlines.remove(&(run.expires, run.first));
            }
            match (run.within(0..gone.first), run.within(gone.end()..u64::MAX)) {
                (None, None) => drop(self.runs.remove(at)),
                (Some(kept), None) | (None, Some(kept)) => (self.runs[at], at) = (kept, at + 1),
                (Some(before), Some(after)) => {
                    self.runs[at] = before;
                    return self.runs.insert(at + 1, after);
                }
            }
        }
        if self.runs.capacity() > 4 * self.runs.len() + 16 {
            self.runs.shrink_to(2 * self.runs.len());
        }
    }
}

/// What a removal took.
#[derive(Default)]
pub(super) struct Removed {
    pub(super) count: u64,
    /// From the first to the last.
    pub(super) span: Option<Range<u64>>,
}

impl Removed {
    pub(super) fn add(&mut self, range: Range<u64>) {
        self.count += range.end - range.start;
        self.span =
            Some(self.span.take().map_or(range.clone(), |span| span.start.min(range.start)..span.end.max(range.end)));
    }
}

impl Backlog {
    pub(super) fn len(&self) -> u64 {
        self.len
    }

    pub(super) fn runs(&self) -> usize {
        self.lines.iter().map(|line| line.runs.len()).sum()
    }

    pub(super) fn ranges(&self) -> impl Iterator<Item = Range<u64>> {
        self.lines.iter().flat_map(|line| &line.runs).map(|run| run.first..run.end())
    }

    /// The lowest position.
    pub(super) fn first(&self) -> Option<u64> {
        self.lines.iter().filter_map(|line| line.runs.front()).map(|run| run.first).min()
    }

    pub(super) fn get(&self, position: u64) -> Option<Item> {
        self.lines.iter().find_map(|line| line.get(position))
    }

    /// Adds the item, unless it is there.
    pub(super) fn insert(&mut self, item: Item) {
        let at = self.lines.partition_point(|line| line.priority > item.priority);
        if self.lines.get(at).is_none_or(|line| line.priority != item.priority) {
            self.lines.reserve_exact(1);
            self.lines.insert(at, Line { priority: item.priority, runs: VecDeque::new(), deadlines: BTreeSet::new() });
        }
        self.len += u64::from(self.lines[at].insert(item));
    }

    pub(super) fn remove(&mut self, range: Range<u64>) -> Removed {
        let mut removed = Removed::default();
        self.lines.iter_mut().for_each(|line| line.remove(&range, &mut removed));
        self.len -= removed.count;
        removed
    }

    /// Which to serve next: the highest priority, counting one more for each `aging` that a message has waited.
    pub(super) fn next(&self, now: Timestamp, aging: Option<Duration>) -> Option<Item> {
        let gained =
            |item: &Item| aging.map_or(0, |aging| (now.since(item.since).as_micros() / aging.as_micros()) as u64);
        let fronts = self.lines.iter().filter_map(|line| Some((line, line.front()?)));
        let (line, front) = match self.lines.as_slice() {
            [line] => (line, line.front()?),
            _ => fronts.max_by_key(|(_, item)| {
                (u64::from(item.priority.level()) + gained(item), std::cmp::Reverse(item.position))
            })?,
        };
        // Requests go first within a priority, but not for ever.
        match line.deadlines.first() {
            Some(&(_, position)) if front.is_request || gained(&front) == 0 => line.get(position),
            _ => Some(front),
        }
    }

    /// Of those at the front of their lines and the requests, the one that expires first, and the end of its run.
    pub(super) fn next_to_expire(&self) -> Option<(Item, u64)> {
        let candidates = self.lines.iter().flat_map(|line| {
            let request = line.deadlines.first().and_then(|&(_, position)| Some((line.get(position)?, position + 1)));
            line.front().zip(line.runs.front().map(Run::end)).into_iter().chain(request)
        });
        candidates.filter(|(item, _)| item.expires != NEVER).min_by_key(|(item, _)| item.expires)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    fn at(seconds: i64) -> Timestamp {
        Timestamp::from_micros(seconds * 1_000_000)
    }

    fn item(position: u64, priority: u8, since: i64) -> Item {
        Item {
            position,
            priority: Priority::new(priority).unwrap(),
            is_request: false,
            since: at(since),
            expires: NEVER,
        }
    }

    fn drain(mut backlog: Backlog, now: i64, aging: Option<u64>) -> Vec<u64> {
        let next = || {
            let position = backlog.next(at(now), aging.map(Duration::from_secs))?.position;
            backlog.remove(position..position + 1).span.map(|span| span.start)
        };
        std::iter::from_fn(next).collect()
    }

    fn backlog_of(items: impl IntoIterator<Item = Item>) -> Backlog {
        let mut backlog = Backlog::default();
        items.into_iter().for_each(|item| backlog.insert(item));
        backlog
    }

    #[test]
    fn waiting_lifts_a_low_priority_over_newer_high_ones() {
        let items = [item(1, 0, 0), item(2, 5, 50), item(3, 9, 60), item(4, 5, 60)];
        assert_eq!(drain(backlog_of(items), 60, None), [3, 2, 4, 1]);
        assert_eq!(drain(backlog_of(items), 60, Some(10)), [3, 1, 2, 4]);
    }

    #[test]
    fn requests_go_by_deadline_and_do_not_starve_other_messages() {
        let request = |position, deadline| Item { is_request: true, expires: at(deadline), ..item(position, 4, 0) };
        let items = [item(1, 4, 0), request(2, 90), request(3, 30), request(4, 60)];
        assert_eq!(drain(backlog_of(items), 1, Some(10)), [3, 4, 2, 1]);
        assert_eq!(drain(backlog_of(items), 11, Some(10)), [1, 3, 4, 2]);
    }

    #[test]
    fn a_uniform_backlog_is_one_run() {
        let backlog = backlog_of((1..=100_000).map(|position| item(position, 4, 0)));
        assert_eq!((backlog.len(), backlog.runs()), (100_000, 1));
    }

    #[test]
    fn it_holds_what_a_plain_map_would() {
        let mut random = fastrand::Rng::with_seed(3);
        let (mut backlog, mut model) = (Backlog::default(), BTreeMap::new());
        for _ in 0..20_000 {
            let position = random.u64(1..300);
            if random.u8(..4) > 0 {
                let item =
                    Item { is_request: position.is_multiple_of(11), ..item(position, (position / 7 % 3) as u8, 0) };
                backlog.insert(item);
                model.insert(position, item);
            } else {
                let range = position..position + random.u64(..9);
                let gone: Vec<_> = model.extract_if(range.clone(), |_, _| true).map(|(position, _)| position).collect();
                let removed = backlog.remove(range);
                assert_eq!(removed.count, gone.len() as u64);
                assert_eq!(removed.span, gone.first().zip(gone.last()).map(|(first, last)| *first..last + 1));
            }
            assert_eq!((backlog.len(), backlog.first()), (model.len() as u64, model.keys().next().copied()));
            assert_eq!(backlog.get(position), model.get(&position).copied());
        }
    }
}
