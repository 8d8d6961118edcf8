//! Opening a disk log: finishing what a crash interrupted, and telling a torn tail from damage.

use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::sync::Arc;

use super::checkpoint;
use super::files::{Files, SegmentFile};
use super::frame::HEAD_LENGTH;
use super::index::{self, SCAN_WINDOW};
use super::record;
use super::state::State;
use super::view::{Indexed, Layout, Sealed};
use crate::document::Document;
use crate::error::{Context, Result, StoreError};
use crate::point::{Point, Span};
use crate::{Condition, Vote};

pub(super) struct Recovered {
    pub(super) state: State,
    pub(super) layout: Layout,
    /// Whether the last entries are without a sync mark.
    pub(super) unsynced: bool,
}

pub(super) fn recover(files: &Files, state_file: &Document) -> Result<Recovered> {
    let bases = files.list()?;
    let mut state = match state_file.read()? {
        Some(body) => State::decode(&body).ok_or_else(|| StoreError::damaged(&state_file.path, "it is short"))?,
        None if bases.is_empty() && !has_documents(files)? => create(state_file)?,
        None => return Err(StoreError::damaged(&state_file.path, "it is missing")),
    };
    let mut layout = Layout { span: Span::empty_at(state.start), sealed: VecDeque::new(), active: None, removals: 0 };
    let mut unsynced = false;
    let mut kept = 0..0;
    if let Some(newest) = state.newest {
        // Without it nobody knows which positions were given.
        let missing = || StoreError::damaged(&files.segment_path(newest.address), "the newest segment is missing");
        let file = files.open_segment(newest.address)?.ok_or_else(missing)?;
        if file.read_header()? != Some(newest) {
            tracing::warn!(file = ?file.path, "rewrote a segment's damaged header");
            file.write_header(&newest)?;
        }
        let scan = recover_tail(&file, &mut state, state_file, newest)?;
        unsynced = scan.marked < scan.end.address;
        kept = bases.partition_point(|&base| base <= state.start.address).saturating_sub(1)
            ..bases.partition_point(|&base| base <= newest.address);
        layout.sealed = list_sealed(files, &bases[kept.clone()], state.start, newest)?;
        state.condition.is_damaged = scan.damaged.is_some_and(|damaged| damaged.index >= state.start.index);
        layout.span.end = scan.end;
        layout.active = Some(Indexed { file: Arc::new(file), points: scan.points });
        state.commit_mark = state.commit_mark.max(scan.commit_mark).min(scan.end.index - 1);
    }
    for (_, &base) in bases.iter().enumerate().filter(|(n, _)| !kept.contains(n)) {
        files.remove_segment(base)?;
    }
    checkpoint::remove_draft(files)?;
    state.commit_mark = state.commit_mark.max(state.start.index - 1);
    Ok(Recovered { state, layout, unsynced })
}

pub(super) fn has_documents(files: &Files) -> Result<bool> {
    Ok(checkpoint::document(files).open_to_read()?.is_some() || record::document(files).open_to_read()?.is_some())
}

fn create(state_file: &Document) -> Result<State> {
    let random = getrandom::u64().map_err(|cause| io::Error::other(cause.to_string()));
    // Never zero, so that zeroed space holds no frame.
    let salt = random.during("draw a random number for", &state_file.path)? | 1;
    let state = State {
        salt,
        vote: Vote::default(),
        commit_mark: 0,
        start: Point::ORIGIN,
        newest: None,
        fence: 0,
        condition: Condition::default(),
    };
    state_file.make_if_room(&state.encode())?;
    Ok(state)
}

/// Reads only headers. A segment that is missing becomes a gap at the end of the one before.
fn list_sealed(files: &Files, bases: &[u64], start: Point, newest: Point) -> Result<VecDeque<Arc<Sealed>>> {
    let mut sealed = VecDeque::new();
    for &base in bases.iter().filter(|&&base| base < newest.address) {
        let header = files.open_segment(base)?.map(|file| file.read_header()).transpose()?.flatten();
        if header.is_none() {
            tracing::error!(file = ?files.segment_path(base), "a segment is missing, or its header is damaged");
        }
        sealed.extend(header.or_else(|| files.read_index(base)?.first().copied()).map(Sealed::new));
    }
    if sealed.front().map_or(newest, |first| first.start).address > start.address {
        tracing::error!(folder = ?files.folder, "a log's first segment is missing");
        sealed.push_front(Sealed::new(start));
    }
    Ok(sealed)
}

/// Scans the newest segment, and cuts it where entries are first missing after the last sync mark.
fn recover_tail(file: &SegmentFile, state: &mut State, state_file: &Document, start: Point) -> Result<index::Scan> {
    let mut scan = index::scan(file, state.salt, start)?;
    if let Some(damaged) = scan.damaged {
        tracing::error!(file = ?file.path, position = damaged.position, "stored entries are damaged, and will be skipped");
    }
    if let Some(torn) = scan.torn {
        scan.end = torn;
        scan.points.retain(|point| point.address <= torn.address);
    }
    let (end, file_end) = (scan.end.address, file.end()?);
    let (is_torn, is_cut) = (!is_blank(file, end, file_end)?, file_end < state.fence);
    if state.condition.is_replica && (is_torn || is_cut) {
        // A cut that leaves a frame's length of zeros took nothing else.
        state.condition.has_lost |= is_cut && (is_torn || file_end < end + HEAD_LENGTH as u64);
        state.condition.was_torn |= is_torn;
        state.fence = 0;
        // Before the evidence goes.
        state_file.overwrite(&*state_file.open_or_make(&state.encode())?, &state.encode())?;
    }
    if is_torn {
        tracing::warn!(file = ?file.path, bytes = file_end - end, next_position = scan.end.position, "trimmed a torn tail");
        file.cut(end)?;
        file.sync()?;
    } else if file_end > end {
        tracing::debug!(file = ?file.path, bytes = file_end - end, "a segment ends in zeros, which entries will replace");
    }
    // After a failed sync the system may hold these bytes in memory and believe them written, so write them again.
    for address in (scan.marked..end).step_by(SCAN_WINDOW) {
        let bytes = file.read(address, (end - address).min(SCAN_WINDOW as u64) as usize)?;
        file.write(address, &mut [IoSlice::new(&bytes)])?;
    }
    Ok(scan)
}

pub(super) fn is_blank(file: &SegmentFile, from: u64, to: u64) -> Result<bool> {
    for address in (from..to).step_by(SCAN_WINDOW) {
        let bytes = file.read(address, (to - address).min(SCAN_WINDOW as u64) as usize)?;
        if bytes != vec![0; bytes.len()] {
            return Ok(false);
        }
    }
    Ok(true)
}
