//! What a disk log's writer shares with its readers, and the reading of it. No lock is held during I/O.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};

use bytes::Bytes;
use parking_lot::Mutex;
use tidings_wire::{Entry, Timestamp};

use super::files::{Files, SegmentFile};
use super::frame::Scanner;
use super::index::{self, INTERVAL};
use crate::error::{Result, StoreError};
use crate::point::{Batch, Goal, Point, Span};
use crate::{Cut, Read, Reader, Tail};

/// How many sealed segments of a data folder keep their descriptor and their index at once.
const OPEN_SEGMENTS: usize = 64;
/// The most bytes that one read takes, unless a single entry is longer.
const LONGEST_READ: usize = 32 << 20;

/// A segment's file and its sparse index.
pub(super) struct Indexed {
    pub(super) file: Arc<SegmentFile>,
    pub(super) points: Vec<Point>,
}

/// A segment that takes no more entries. It ends where the next begins.
pub(super) struct Sealed {
    pub(super) start: Point,
    loaded: Mutex<Option<Arc<Indexed>>>,
}

impl Sealed {
    pub(super) fn new(start: Point) -> Arc<Self> {
        Arc::new(Self { start, loaded: Mutex::new(None) })
    }
}

/// The sealed segments that are open, oldest first. The links are weak, so that trimming one closes it.
#[derive(Default)]
pub(crate) struct OpenSegments(Mutex<VecDeque<Weak<Sealed>>>);

impl OpenSegments {
    fn admit(&self, segment: &Arc<Sealed>, loaded: Arc<Indexed>) {
        *segment.loaded.lock() = Some(loaded);
        let mut open = self.0.lock();
        open.push_back(Arc::downgrade(segment));
        let oldest = if open.len() > OPEN_SEGMENTS { open.pop_front() } else { None };
        drop(open);
        if let Some(oldest) = oldest.and_then(|oldest| oldest.upgrade()) {
            let closed = oldest.loaded.lock().take();
            drop(closed);
        }
    }
}

pub(super) struct Layout {
    pub(super) span: Span,
    pub(super) sealed: VecDeque<Arc<Sealed>>,
    /// `None` only while the log is empty.
    pub(super) active: Option<Indexed>,
    /// Counts trims and truncations, which to a read in progress can look like damage.
    pub(super) removals: u64,
}

impl Layout {
    /// Where the `n`th sealed segment ends.
    pub(super) fn end_of(&self, n: usize) -> Point {
        let active = self.active.as_ref().map_or(self.span.end, |active| active.points[0]);
        self.sealed.get(n + 1).map_or(active, |next| next.start)
    }

    /// Drops what the active segment holds from `end` on.
    pub(super) fn end_at(&mut self, end: Point) {
        if let Some(active) = &mut self.active {
            active.points.retain(|point| point.address <= end.address);
        }
        self.span.end = end;
        self.removals += 1;
    }

    /// The sealed segment in which to look for `goal`, or `None` for the active one.
    pub(super) fn sealed_with(&self, goal: Goal) -> Option<usize> {
        let last = self.sealed.len().checked_sub(1)?;
        let found = self.sealed.partition_point(|segment| goal.lies_after(&segment.start)).saturating_sub(1);
        (!goal.lies_after(&self.end_of(last))).then_some(found)
    }
}

/// A part of a segment. Its file is `None` if that is missing.
struct Stretch {
    file: Option<Arc<SegmentFile>>,
    span: Span,
}

/// The neighbourhood of a goal. The two points differ by more than their address only across damage.
pub(super) struct Found {
    /// The end of the last entry before the goal.
    pub(super) before: Point,
    /// The beginning of the first entry from the goal on.
    pub(super) at: Point,
    /// That entry's term.
    pub(super) term: Option<u64>,
}

pub(super) struct View {
    pub(super) files: Files,
    pub(super) salt: u64,
    pub(super) layout: Mutex<Layout>,
    pub(super) open_segments: Arc<OpenSegments>,
    /// The end of the damage last logged, so that many subscribers who meet it make one line.
    pub(super) reported: AtomicU64,
}

impl View {
    pub(super) fn span(&self) -> Span {
        self.layout.lock().span
    }

    fn removals(&self) -> u64 {
        self.layout.lock().removals
    }

    /// Opens a sealed segment, unless its file is missing.
    pub(super) fn load(&self, segment: &Arc<Sealed>) -> Result<Option<Arc<Indexed>>> {
        if let Some(loaded) = &*segment.loaded.lock() {
            return Ok(Some(loaded.clone()));
        }
        let removals = self.removals();
        let Some(file) = self.files.open_segment(segment.start.address)? else { return Ok(None) };
        let points = match self.files.read_index(file.base) {
            Some(points) => points,
            None => {
                let points = index::scan(&file, self.salt, segment.start)?.points;
                if self.removals() == removals {
                    tracing::info!(file = ?file.path, "rebuilt a segment's index");
                    self.files.write_index(file.base, &points);
                }
                points
            }
        };
        let loaded = Arc::new(Indexed { file: Arc::new(file), points });
        self.open_segments.admit(segment, loaded.clone());
        Ok(Some(loaded))
    }

    fn locate(&self, goal: Goal, more: usize) -> Result<Stretch> {
        let within = |segment: Option<&Indexed>, span: Span| Stretch {
            file: segment.map(|segment| segment.file.clone()),
            span: segment
                .map_or(span, |segment| index::locate(&segment.points, span.end, goal, more.min(LONGEST_READ))),
        };
        let layout = self.layout.lock();
        let Some(n) = layout.sealed_with(goal) else { return Ok(within(layout.active.as_ref(), layout.span)) };
        let (segment, end) = (layout.sealed[n].clone(), layout.end_of(n));
        drop(layout);
        Ok(within(self.load(&segment)?.as_deref(), Span { start: segment.start, end }))
    }

    fn scanner<'a>(&self, stretch: &'a Stretch, window: usize) -> Option<Scanner<'a>> {
        let addresses = stretch.span.start.address..stretch.span.end.address;
        Some(Scanner::new(stretch.file.as_ref()?, self.salt, addresses, window))
    }

    /// Finds a goal by the entries' headers alone.
    pub(super) fn seek(&self, goal: Goal) -> Result<Found> {
        let stretch = self.locate(goal, 0)?;
        let mut found = Found { before: stretch.span.start, at: stretch.span.end, term: None };
        if let Some(mut scanner) = self.scanner(&stretch, INTERVAL) {
            while let Some(frame) = scanner.next_frame()? {
                let entry = frame.header.entry();
                if frame.is_mark {
                    continue;
                } else if goal.is_reached_by(entry, frame.address) {
                    let (index, position, address) = (entry.index, entry.first_position, frame.address);
                    found.at = Point { index, position, address, ..found.before };
                    found.term = Some(entry.term);
                    break;
                }
                found.before = frame.end();
            }
        }
        // The first segment may begin with entries that were trimmed.
        let start = self.span().start;
        for point in [&mut found.before, &mut found.at] {
            if point.index <= start.index {
                *point = start;
            }
        }
        Ok(found)
    }

    /// Entries of every kind. They end early at damage, which is an error if it comes first.
    pub(super) fn entries(&self, mut indexes: Range<u64>, max_bytes: usize) -> Result<Vec<Entry>> {
        let (mut batch, mut read) = (Batch::new(max_bytes), 0);
        'stretches: while !indexes.is_empty() {
            // A caller who wants few entries need not bound their bytes, so read as much as such entries usually take.
            let span = self.span();
            let usual = span.bytes() / (span.end.index - span.start.index).max(1);
            let more = usual.saturating_mul(indexes.end - indexes.start).min(batch.room as u64) as usize;
            let stretch = self.locate(Goal::Index(indexes.start), more)?;
            let Some(mut scanner) = self.scanner(&stretch, LONGEST_READ) else { break };
            let first = indexes.start;
            read += stretch.span.bytes();
            while let Some(frame) = scanner.next_frame()? {
                if frame.is_mark || frame.header.entry().index != indexes.start {
                    continue;
                }
                if indexes.is_empty() || !batch.admits(frame.encoded_length()) {
                    break 'stretches;
                }
                let Some(entry) = scanner.entry(&frame)? else { break 'stretches };
                batch.push(entry);
                indexes.start += 1;
            }
            if indexes.start == first {
                break;
            }
        }
        if batch.entries.is_empty() && !indexes.is_empty() {
            return Err(self.lost(indexes.start));
        }
        detach_if_sparse(&mut batch.entries, read);
        Ok(batch.entries)
    }

    /// Entries of every kind, without those that are damaged.
    pub(super) fn intact_entries(&self, from_index: u64, max_bytes: usize) -> Result<Vec<Entry>> {
        let (span, mut batch) = (self.span(), Batch::new(max_bytes));
        let mut next = from_index.max(span.start.index);
        while next < span.end.index {
            let stretch = self.locate(Goal::Index(next), batch.room)?;
            if let Some(mut scanner) = self.scanner(&stretch, LONGEST_READ) {
                while let Some(frame) = scanner.next_frame()? {
                    if frame.is_mark || frame.header.entry().index < next {
                        continue;
                    } else if !batch.admits(frame.encoded_length()) {
                        return Ok(batch.entries);
                    } else if let Some(entry) = scanner.entry(&frame)? {
                        batch.push(entry);
                    }
                }
            }
            next = stretch.span.end.index.max(next + 1);
        }
        Ok(batch.entries)
    }

    pub(super) fn lost(&self, index: u64) -> StoreError {
        StoreError::damaged(&self.files.folder, format!("entry {index} is missing or fails its checksum"))
    }

    fn messages(&self, stretch: &Stretch, position: u64, max_bytes: usize) -> Result<Read> {
        let mut batch = Batch::new(max_bytes);
        let (mut next, mut resume_at) = (position, stretch.span.end.position);
        if let Some(mut scanner) = self.scanner(stretch, LONGEST_READ) {
            while let Some(frame) = scanner.next_frame()? {
                let header = frame.header.entry();
                if header.next_position() <= next {
                    continue;
                }
                if header.first_position > next || !batch.admits(frame.encoded_length()) {
                    resume_at = header.first_position;
                    break;
                }
                next = header.next_position();
                let Some(entry) = scanner.entry(&frame)? else {
                    resume_at = next;
                    break;
                };
                batch.push(entry);
            }
        }
        detach_if_sparse(&mut batch.entries, stretch.span.bytes());
        Ok(match batch.entries {
            none if none.is_empty() => Read::Damaged { resume_at: resume_at.max(position + 1) },
            entries => Read::Entries(entries),
        })
    }
}

/// Entries share the buffer that was read. If much of that is fragments which were not wanted, they must not keep it alive.
fn detach_if_sparse(entries: &mut [Entry], read: u64) {
    let wanted: usize = entries.iter().map(Entry::encoded_length).sum();
    if read > (wanted + wanted / 2 + 2 * INTERVAL) as u64 {
        entries.iter_mut().for_each(|entry| entry.payload = Bytes::copy_from_slice(&entry.payload));
    }
}

impl Reader for View {
    fn read(&self, position: u64, max_bytes: usize) -> Result<Read> {
        // Each further round means that the writer removed entries meanwhile.
        loop {
            let (removals, span) = (self.removals(), self.span());
            if position < span.start.position {
                return Ok(Read::Trimmed { first: span.start.position });
            } else if position >= span.end.position {
                return Ok(Read::Entries(Vec::new()));
            }
            let stretch = self.locate(Goal::Position(position), max_bytes)?;
            let read = self.messages(&stretch, position, max_bytes)?;
            let Read::Damaged { resume_at } = read else { return Ok(read) };
            if self.removals() == removals {
                if self.reported.swap(resume_at, Ordering::Relaxed) != resume_at {
                    let file = stretch.file.as_ref().map_or(&self.files.folder, |file| &file.path);
                    tracing::error!(?file, from = position, resume_at, "skipped messages that are damaged or missing");
                }
                return Ok(read);
            }
        }
    }

    fn position_at(&self, time: Timestamp) -> Result<u64> {
        // Before any damage rather than after it, so that the reader learns what it misses.
        Ok(self.seek(Goal::Time(time))?.before.position)
    }

    fn entry(&self, index: u64) -> Result<Option<Entry>> {
        let is_held = |span: Span| (span.start.index..span.end.index).contains(&index);
        let found = if is_held(self.span()) { self.entries(index..index + 1, 0) } else { return Ok(None) };
        // A trim in the meantime can look like damage.
        if is_held(self.span()) { found.map(|mut entries| entries.pop()) } else { Ok(None) }
    }

    fn tail(&self, cut: Cut) -> Result<Tail> {
        self.span().tail(cut, |goal| Ok(self.seek(goal)?.at))
    }
}
