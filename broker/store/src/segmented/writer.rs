//! The writer of a disk log.
//!
//! Every change to the set of segments is decided by one write of the state file. Files are made before that write
//! and removed after it, and recovery removes those that the state does not cover.

use std::io::{self, IoSlice};
use std::mem;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use tidings_wire::{Entry, EntryKind, Timestamp};

use super::checkpoint;
use super::files::{Files, SegmentFile};
use super::frame::{self, HEAD_LENGTH};
use super::index;
use super::record;
use super::recovery::{Recovered, recover};
use super::state::State;
use super::view::{Indexed, OpenSegments, Sealed, View};
use crate::document::Document;
use crate::error::{Result, StoreError, unless_full};
use crate::point::{Goal, Point, Span, check_truncate};
use crate::reserve::LogDisk;
use crate::{Condition, Extent, Reader, ReplicaStore, Store, Vote};

/// Bounds the scan at opening, and the memory of an index.
const LARGEST_SEGMENT: u64 = 1 << 30;
/// Only whole segments are freed, so one that is over this size takes at most a quarter of its log. Otherwise a log
/// could fill a small disk with one segment, and a trim would free nothing.
const SMALL_SEGMENT: u64 = 1 << 20;
/// A sync that makes a file longer must write its metadata too, so space ahead of the log is filled with zeros: as
/// much as the log holds, up to this.
const MOST_ZEROED: u64 = 2 << 20;
/// A longer group costs more to write twice than to sync with the metadata.
const LONGEST_ZEROED_GROUP: u64 = 96 << 10;
/// Zeros are written this many at a time, which measures faster than one large write.
const ZEROS_LENGTH: usize = 256 << 10;
/// A replica's fence is put ahead of the log by half of what that holds, within these bounds.
const FENCE_STEP: Range<u64> = 16 << 10..16 << 20;
/// The least room between the last entry and the fence: for a sync mark, and then zeros.
const FENCE_MARGIN: u64 = 512;

pub(crate) struct DiskLog {
    view: Arc<View>,
    disk: LogDisk,
    state_file: Document,
    /// As last saved, but for the commit mark.
    state: State,
    segment_size: u64,
    /// The address up to which the active segment has been written, with entries or with zeros.
    filled: u64,
    unsynced: bool,
    written_commit_mark: u64,
    halted: bool,
}

impl DiskLog {
    pub(crate) fn open(
        disk: LogDisk,
        folder: PathBuf,
        segment_size: u64,
        open_segments: Arc<OpenSegments>,
    ) -> Result<Self> {
        let files = Files { disk: Arc::new(disk.clone()), folder };
        let state_file = State::document(&files);
        let Recovered { state, layout, unsynced } = recover(&files, &state_file)?;
        let span = layout.span;
        // The room before a fence may be a hole in the file.
        let active = layout.active.as_ref().filter(|_| state.fence == 0);
        let filled = active.map_or(Ok(span.end.address), |active| active.file.end())?;
        let view = View { files, salt: state.salt, layout: Mutex::new(layout), open_segments, reported: 0.into() };
        let (view, written_commit_mark) = (Arc::new(view), state.commit_mark);
        let mut log =
            Self { view, disk, state_file, state, segment_size, filled, unsynced, written_commit_mark, halted: false };
        if state.newest.is_some() && span.end.index <= span.start.index {
            log.clear(span.start)?;
        }
        log.sync()?;
        log.mend_fence()?;
        Ok(log)
    }

    fn folder(&self) -> &Path {
        &self.view.files.folder
    }

    fn active(&self) -> Option<Arc<SegmentFile>> {
        self.view.layout.lock().active.as_ref().map(|active| active.file.clone())
    }

    fn check_writable(&self) -> Result<()> {
        if self.halted { Err(StoreError::Halted { folder: self.folder().into() }) } else { Ok(()) }
    }

    /// For steps whose failure leaves it unknown what the disk holds.
    fn or_halt(&mut self, outcome: Result<()>) -> Result<()> {
        outcome.map_err(|error| {
            tracing::error!(%error, "a log takes no more writes until it is opened again");
            self.halted = true;
            let (action, file, cause) = match error {
                // Room would not help.
                StoreError::Full { file, cause } => ("sync", file, cause),
                StoreError::Io { action, file, cause } => (action, file, cause),
                other => return other,
            };
            let doubt = "whether the latest entries or changes are stored is unknown until the broker restarts";
            StoreError::Io { action, file, cause: io::Error::new(cause.kind(), format!("{cause}; {doubt}")) }
        })
    }

    /// Does some work that may, or may not, draw on the reserve.
    fn drawing<T>(&mut self, is_allowed: bool, work: impl FnOnce(&mut Self) -> T) -> T {
        let was_allowed = self.disk.allow_drawing(is_allowed);
        let outcome = work(self);
        self.disk.allow_drawing(was_allowed);
        outcome
    }

    fn save(&mut self, state: State) -> Result<()> {
        let file = self.state_file.open_or_make(&self.state.encode())?;
        self.or_halt(self.state_file.overwrite(&*file, &state.encode()))?;
        (self.state, self.written_commit_mark) = (state, state.commit_mark);
        Ok(())
    }

    /// Makes a replica's newest file durably longer than its entries will be, so that a cut can be told from a write
    /// that never finished.
    fn fence_beyond(&mut self, file: &SegmentFile, address: u64) -> Result<()> {
        if !self.state.condition.is_replica || address + FENCE_MARGIN <= self.state.fence {
            return Ok(());
        }
        let fence = address + (self.view.span().bytes() / 2).clamp(FENCE_STEP.start, FENCE_STEP.end);
        if file.end()? < fence {
            file.write(fence - 1, &mut [IoSlice::new(&[0])])?;
        }
        self.or_halt(file.sync())?;
        self.save(State { fence, ..self.state })
    }

    /// After the file was shortened on purpose. On a full disk it is left to the next append.
    fn mend_fence(&mut self) -> Result<()> {
        let Some(file) = self.active().filter(|_| self.state.fence == 0) else { return Ok(()) };
        unless_full(self.fence_beyond(&file, self.view.span().end.address))
    }

    /// The segment to which `length` more bytes should go.
    fn segment_for(&mut self, length: u64) -> Result<Arc<SegmentFile>> {
        let end = self.view.span().end.address;
        match self.active() {
            Some(file) if end == file.base || end - file.base + length <= self.segment_limit() => Ok(file),
            _ => self.begin_segment(),
        }
    }

    fn segment_limit(&self) -> u64 {
        self.segment_size.min((self.view.span().bytes() / 4).clamp(SMALL_SEGMENT, LARGEST_SEGMENT))
    }

    fn begin_segment(&mut self) -> Result<Arc<SegmentFile>> {
        self.sync()?;
        let start = self.view.span().end;
        // A fenced file is cut only once it has ceased to be the newest.
        let (fenced, unfenced) = if self.state.fence > 0 { (self.active(), None) } else { (None, self.active()) };
        unfenced.map_or(Ok(()), |full| full.cut(start.address))?;
        // A segment without a state file would pass for damage.
        self.state_file.open_or_make(&self.state.encode())?;
        self.filled = start.address;
        let created = self.view.files.create_segment(&start);
        let file = match created
            .and_then(|file| self.save(State { newest: Some(start), fence: 0, ..self.state }).map(|()| file))
        {
            Ok(file) => Arc::new(file),
            Err(error) if self.halted => return Err(error),
            Err(error) => return self.or_halt(self.view.files.remove_segment(start.address)).and(Err(error)),
        };
        let points = self.view.layout.lock().active.as_ref().map(|full| full.points.clone());
        if let Some(points) = points {
            self.drawing(false, |log| log.view.files.write_index(points[0].address, &points));
        }
        let mut layout = self.view.layout.lock();
        let full = layout.active.replace(Indexed { file: file.clone(), points: vec![start] });
        layout.sealed.extend(full.as_ref().map(|full| Sealed::new(full.points[0])));
        drop(layout);
        fenced.map_or(Ok(()), |full| full.cut(start.address))?;
        Ok(file)
    }

    /// Best effort: without the zeros a sync is only slower.
    fn zero_ahead(&mut self, file: &SegmentFile, span: Span) {
        let from = span.end.address;
        let to = (from + span.bytes().min(MOST_ZEROED)).min(file.base + self.segment_limit());
        let zeros = vec![0; to.saturating_sub(from).min(ZEROS_LENGTH as u64) as usize];
        for address in (from..to).step_by(ZEROS_LENGTH) {
            let zeros = &zeros[..zeros.len().min((to - address) as usize)];
            if file.write(address, &mut [IoSlice::new(zeros)]).is_err() {
                return;
            }
            self.filled = address + zeros.len() as u64;
        }
    }

    /// Best effort: without the mark, damage to the last group would pass for a torn tail until the next sync.
    fn write_mark(&mut self, file: &SegmentFile) {
        let end = self.view.span().end;
        let mark = frame::mark(self.view.salt, &end, self.state.commit_mark);
        if file.write(end.address, &mut [IoSlice::new(&mark)]).is_ok() {
            self.view.layout.lock().span.end.address += mark.len() as u64;
            self.written_commit_mark = self.state.commit_mark;
        }
    }

    /// Removes every entry and every segment, leaving the log at `point`.
    fn clear(&mut self, point: Point) -> Result<()> {
        // Addresses go on rising, so that no new segment takes the name of one that outlives this.
        let start = Point { address: point.address.max(self.view.span().end.address), ..point };
        self.save(State { start, newest: None, fence: 0, commit_mark: start.index - 1, ..self.state })?;
        self.unsynced = false;
        let mut layout = self.view.layout.lock();
        let (sealed, active) = (mem::take(&mut layout.sealed), layout.active.take());
        layout.span = Span::empty_at(start);
        layout.removals += 1;
        drop(layout);
        let sealed = sealed.into_iter().map(|segment| segment.start.address);
        self.remove_segments(sealed.chain(active.map(|active| active.file.base)))
    }

    fn remove_segments(&self, bases: impl IntoIterator<Item = u64>) -> Result<()> {
        bases.into_iter().try_for_each(|base| self.view.files.remove_segment(base))
    }

    /// Makes the `n`th sealed segment the active one again, ending at `end`, and returns the addresses of those after it.
    fn unseal(&mut self, n: usize, segment: &Indexed, end: Point) -> Vec<u64> {
        let mut layout = self.view.layout.lock();
        let later = layout.sealed.split_off(n);
        let active = layout.active.replace(Indexed { file: segment.file.clone(), points: segment.points.clone() });
        layout.end_at(end);
        drop(layout);
        later.iter().skip(1).map(|later| later.start.address).chain(active.map(|active| active.file.base)).collect()
    }
}

impl Store for DiskLog {
    fn append(&mut self, entries: &[Entry]) -> Result<()> {
        self.check_writable()?;
        self.view.span().check_append(entries, self.folder())?;
        if entries.is_empty() {
            return Ok(());
        }
        // Such entries are how a full disk gets drained. The leave holds for their sync mark too.
        self.disk.allow_drawing(
            entries.iter().all(|entry| ![EntryKind::MESSAGES, EntryKind::FRAGMENT].contains(&entry.kind)),
        );
        let frame_length = |entry: &Entry| (HEAD_LENGTH + entry.payload.len()) as u64;
        let length = entries.iter().map(frame_length).sum();
        let file = self.segment_for(length)?;
        let from = self.view.span().end.address;
        self.fence_beyond(&file, from + length)?;
        let mut address = from;
        let mut heads = Vec::with_capacity(entries.len());
        for entry in entries {
            heads.push(frame::head(self.view.salt, address, entry));
            address += frame_length(entry);
        }
        let parts = heads.iter().zip(entries).flat_map(|(head, entry)| [&head[..], &entry.payload[..]]);
        if let Err(error) = file.write(from, &mut parts.map(IoSlice::new).collect::<Vec<_>>()) {
            // Whole entries of the group may have been written, and must not come back after a restart.
            self.filled = from;
            let unfenced = if self.state.fence > 0 { self.save(State { fence: 0, ..self.state }) } else { Ok(()) };
            self.or_halt(unfenced.and_then(|()| file.cut(from)).and_then(|()| file.sync()))?;
            return self.mend_fence().and(Err(error));
        }
        self.unsynced = true;
        let mut layout = self.view.layout.lock();
        for entry in entries {
            let start = layout.span.end;
            let end = Point::after(entry, start.address + frame_length(entry));
            layout.span.end = end;
            if let Some(active) = &mut layout.active {
                index::extend(&mut active.points, Span { start, end });
            }
        }
        let span = layout.span;
        drop(layout);
        if address > self.filled && length <= LONGEST_ZEROED_GROUP {
            self.drawing(false, |log| log.zero_ahead(&file, span));
        }
        Ok(())
    }

    fn sync(&mut self) -> Result<()> {
        self.check_writable()?;
        let Some(file) = self.active() else { return Ok(()) };
        if self.unsynced {
            self.or_halt(file.sync())?;
        }
        if mem::take(&mut self.unsynced) || self.state.commit_mark > self.written_commit_mark {
            self.write_mark(&file);
        }
        Ok(())
    }

    fn may_block(&self) -> bool {
        true
    }

    fn truncate_from(&mut self, index: u64) -> Result<()> {
        self.check_writable()?;
        check_truncate(index, self.state.commit_mark, self.folder())?;
        let span = self.view.span();
        if index >= span.end.index {
            return Ok(());
        } else if index == span.start.index {
            return self.clear(span.start);
        }
        let end = self.view.seek(Goal::Index(index))?.before;
        if end.index != index {
            return Err(self.view.lost(index - 1));
        }
        let layout = self.view.layout.lock();
        let sealed = layout.sealed_with(Goal::Index(index)).map(|n| (n, layout.sealed[n].clone()));
        drop(layout);
        let mut later = Vec::new();
        if let Some((n, sealed)) = sealed {
            let segment = self.view.load(&sealed)?.ok_or_else(|| self.view.lost(index))?;
            self.save(State { newest: Some(sealed.start), fence: 0, ..self.state })?;
            later = self.unseal(n, &segment, end);
        } else {
            // The sync marks that are about to go may be the only record of the commit mark.
            self.save(State { fence: 0, ..self.state })?;
            self.view.layout.lock().end_at(end);
        }
        self.filled = end.address;
        self.unsynced = true;
        if let Some(file) = self.active() {
            let removed = self.remove_segments(later).and_then(|()| self.view.files.remove_index(file.base));
            self.or_halt(removed.and_then(|()| self.view.files.sync_folder()).and_then(|()| file.cut(end.address)))?;
        }
        self.sync()?;
        self.mend_fence()
    }

    fn trim_before(&mut self, index: u64) -> Result<()> {
        self.check_writable()?;
        let span = self.view.span();
        span.check_holds(&(span.start.index..index), self.folder())?;
        if index <= span.start.index {
            return Ok(());
        }
        let start = if index == span.end.index { span.end } else { self.view.seek(Goal::Index(index))?.at };
        if start.index == span.end.index {
            return self.clear(span.end);
        }
        // The start must never be durable before the entries that lead up to it.
        self.sync()?;
        self.save(State { start, commit_mark: self.state.commit_mark.max(start.index - 1), ..self.state })?;
        let mut layout = self.view.layout.lock();
        let wholly = (0..layout.sealed.len()).take_while(|&n| layout.end_of(n).address <= start.address).count();
        let trimmed: Vec<_> = layout.sealed.drain(..wholly).collect();
        layout.span.start = start;
        layout.removals += 1;
        drop(layout);
        self.remove_segments(trimmed.into_iter().map(|segment| segment.start.address))
    }

    fn reset(&mut self, last: &Entry) -> Result<()> {
        self.check_writable()?;
        checkpoint::remove(&self.view.files)?;
        self.clear(Point::after(last, 0))
    }

    fn retention_point(&self, max_bytes: u64, oldest: Timestamp) -> Result<Option<u64>> {
        self.view.span().retention_point(max_bytes, oldest, |goal| Ok(self.view.seek(goal)?.at))
    }

    fn set_segment_size(&mut self, bytes: u64) {
        self.segment_size = bytes;
    }

    fn extent(&self) -> Extent {
        self.view.span().extent(Point::ORIGIN.position)
    }

    fn reader(&self) -> Arc<dyn Reader> {
        self.view.clone()
    }

    fn entries(&self, indexes: Range<u64>, max_bytes: usize) -> Result<Vec<Entry>> {
        self.view.span().check_holds(&indexes, self.folder())?;
        self.view.entries(indexes, max_bytes)
    }

    fn intact_entries(&self, from_index: u64, max_bytes: usize) -> Result<Vec<Entry>> {
        self.view.intact_entries(from_index, max_bytes)
    }

    fn save_checkpoint(&mut self, bytes: &[u8]) -> Result<()> {
        if u32::try_from(bytes.len()).is_err() {
            return Err(StoreError::misuse(self.folder(), "a checkpoint is over 4 GiB".into()));
        }
        // A checkpoint must never be durable before the entries that it sums up.
        self.sync()?;
        // A trim waits for it, and the one that it replaces gives most of the space back.
        self.drawing(true, |log| {
            log.state_file.open_or_make(&log.state.encode())?;
            checkpoint::document(&log.view.files).replace(bytes)
        })
    }

    fn checkpoint(&self) -> Result<Option<Vec<u8>>> {
        checkpoint::read(&self.view.files)
    }

    fn term_at(&self, index: u64) -> Result<Option<u64>> {
        let Span { start, end } = self.view.span();
        if index < start.index - 1 || index >= end.index {
            Ok(None)
        } else if index == start.index - 1 || start.term == end.term {
            Ok(Some(start.term))
        } else if index == end.index - 1 {
            Ok(Some(end.term))
        } else {
            let found = self.view.seek(Goal::Index(index))?;
            found.term.filter(|_| found.at.index == index).map(Some).ok_or_else(|| self.view.lost(index))
        }
    }

    fn vote(&self) -> Vote {
        self.state.vote
    }

    fn set_vote(&mut self, vote: Vote) -> Result<()> {
        self.check_writable()?;
        if vote == self.state.vote { Ok(()) } else { self.save(State { vote, ..self.state }) }
    }

    fn commit_mark(&self) -> u64 {
        self.state.commit_mark
    }

    fn set_commit_mark(&mut self, index: u64) -> Result<()> {
        self.check_writable()?;
        self.view.span().check_holds(&(self.state.commit_mark + 1..index.saturating_add(1)), self.folder())?;
        self.state.commit_mark = self.state.commit_mark.max(index);
        Ok(())
    }
}

impl ReplicaStore for DiskLog {
    fn condition(&self) -> Condition {
        self.state.condition
    }

    fn vouch(&mut self) -> Result<()> {
        self.check_writable()?;
        let condition = Condition { is_replica: true, was_torn: false, has_lost: false, ..self.state.condition };
        if condition != self.state.condition {
            self.sync()?;
            self.save(State { condition, ..self.state })?;
        }
        self.mend_fence()
    }

    fn record(&self) -> Result<Option<Vec<u8>>> {
        record::document(&self.view.files).read()
    }

    fn save_record(&mut self, bytes: &[u8]) -> Result<()> {
        self.sync()?;
        self.drawing(true, |log| {
            log.state_file.open_or_make(&log.state.encode())?;
            record::document(&log.view.files).replace(bytes)
        })
    }

    fn restart_after(&mut self, last: &Entry) -> Result<()> {
        self.check_writable()?;
        self.state.condition.is_damaged = false;
        self.clear(Point::after(last, 0))
    }

    fn extent_before(&self, index: u64) -> Result<Extent> {
        let Span { start, end } = self.view.span();
        let end = match index {
            index if index >= end.index => end,
            index if index <= start.index => start,
            index => self.view.seek(Goal::Index(index))?.before,
        };
        Ok(Span { start, end }.extent(Point::ORIGIN.position))
    }
}
