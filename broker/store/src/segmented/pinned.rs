//! A disk log as it was at one moment, seen from another process while its writer may go on.
//!
//! What is in a segment never changes, and an open file outlives its name. So it is enough to open the files between
//! two trims, and to note where the newest one ends.

use std::io::IoSlice;
use std::path::PathBuf;
use std::sync::Arc;

use super::checkpoint;
use super::files::{Files, SegmentFile};
use super::frame::Scanner;
use super::index::{self, SCAN_WINDOW};
use super::record;
use super::recovery::has_documents;
use super::state::State;
use crate::Condition;
use crate::disk::{Disk, DiskFile};
use crate::document::{Copies, ensure_folder};
use crate::error::{Result, StoreError};
use crate::point::Point;

/// How often a trim may spoil an attempt to open the files.
const ATTEMPTS: usize = 1000;
/// How far before a file's end the search for its last frame begins. It doubles until there is one.
const FIRST_REACH: u64 = 256 << 10;

pub(crate) struct Pinned {
    pub(super) files: Files,
    pub(super) state: State,
    pub(super) state_is_intact: bool,
    pub(super) checkpoint: Option<Arc<dyn DiskFile>>,
    pub(super) record: Option<Copies>,
    /// Oldest first.
    pub(super) segments: Vec<Segment>,
}

pub(super) struct Segment {
    pub(super) file: SegmentFile,
    /// `None` if neither its header nor anything else tells.
    pub(super) start: Option<Point>,
    pub(super) header_is_intact: bool,
    /// The address after its last byte that counts.
    pub(super) limit: u64,
}

impl Pinned {
    /// `None` if the folder holds no disk log, or is gone.
    pub(crate) fn open(disk: Arc<dyn Disk>, folder: PathBuf) -> Result<Option<Self>> {
        let files = Files { disk, folder };
        for _ in 0..ATTEMPTS {
            let Some((before, _)) = read_state(&files)? else { return Ok(None) };
            // Before the segments, so that they are not ahead of them.
            let record = record::document(&files).examine()?;
            let checkpoint = checkpoint::document(&files).open_to_read()?;
            let Some((state, state_is_intact)) = read_state(&files)? else { return Ok(None) };
            let opened = open_segments(&files, &state)?;
            if read_state(&files)?.is_some_and(|(after, _)| after.start == before.start) {
                let segments = measure(&files, &state, opened)?;
                return Ok(Some(Self { files, state, state_is_intact, checkpoint, record, segments }));
            }
        }
        Err(StoreError::unsuitable(&files.folder, "is trimmed faster than its files can be opened; try again"))
    }

    /// The first position of the log in `folder`.
    pub(crate) fn first_position_in(disk: Arc<dyn Disk>, folder: PathBuf) -> Result<u64> {
        Ok(read_state(&Files { disk, folder })?.map_or(Point::ORIGIN, |(state, _)| state.start).position)
    }

    pub(crate) fn first_position(&self) -> u64 {
        self.state.start.position
    }

    /// Durably makes a log in `folder` that has no unfinished tail. Each file is let go as soon as it is copied.
    pub(crate) fn copy_to(self, folder: PathBuf) -> Result<()> {
        let copy = Files { disk: self.files.disk.clone(), folder };
        ensure_folder(&*copy.disk, &copy.folder)?;
        if let Some(file) = self.checkpoint {
            checkpoint::document(&copy).replace_with(&checkpoint::document(&self.files).examine_opened(&*file)?)?;
        }
        if let Some(copies) = &self.record {
            record::document(&copy).replace_with(copies)?;
        }
        for segment in self.segments {
            let file = copy_segment(&segment, &copy)?;
            match segment.start {
                Some(start) if segment.start == self.state.newest => {
                    let scan = index::scan(&file, self.state.salt, start)?;
                    file.cut(scan.torn.unwrap_or(scan.end).address)?;
                }
                Some(start) => {
                    let rebuilt = || index::scan(&file, self.state.salt, start).map(|scan| scan.points);
                    copy.write_index(file.base, &self.files.read_index(file.base).map_or_else(rebuilt, Ok)?);
                }
                None => {}
            }
            file.sync()?;
        }
        // The original goes on to promise things that the copy will not know of.
        let state = State { fence: 0, condition: Condition { has_lost: true, ..self.state.condition }, ..self.state };
        // This syncs the folder too.
        State::document(&copy).replace(&state.encode())
    }
}

/// The state, and whether both its copies are intact.
fn read_state(files: &Files) -> Result<Option<(State, bool)>> {
    let document = State::document(files);
    let is_used = || Ok(!files.list()?.is_empty() || has_documents(files)?);
    // The state is made before any other file, and goes with all the others at once.
    let used_before: bool = is_used()?;
    match document.examine()? {
        Some(copies) => {
            let body = copies.body.ok_or_else(|| document.beyond_repair())?;
            let state = State::decode(&body).ok_or_else(|| StoreError::damaged(&document.path, "it is short"))?;
            Ok(Some((state, copies.both_intact)))
        }
        None if used_before && is_used()? => Err(StoreError::damaged(&document.path, "it is missing")),
        None => Ok(None),
    }
}

fn open_segments(files: &Files, state: &State) -> Result<Vec<SegmentFile>> {
    let Some(newest) = state.newest else { return Ok(Vec::new()) };
    let bases = files.list()?;
    let first = bases.partition_point(|&base| base <= state.start.address).saturating_sub(1);
    let kept = bases[first..].iter().take_while(|&&base| base <= newest.address);
    kept.filter_map(|&base| files.open_segment_to_read(base).transpose()).collect()
}

fn measure(files: &Files, state: &State, opened: Vec<SegmentFile>) -> Result<Vec<Segment>> {
    let Some(newest) = state.newest else { return Ok(Vec::new()) };
    if opened.last().is_none_or(|file| file.base != newest.address) {
        return Err(StoreError::damaged(&files.segment_path(newest.address), "the newest segment is missing"));
    }
    let measure = |file: SegmentFile| {
        let header = file.read_header()?;
        let (start, limit) = if file.base == newest.address {
            (Some(newest), end_of_frames(&file, state.salt)?)
        } else {
            (header.or_else(|| files.read_index(file.base)?.first().copied()), file.end()?)
        };
        Ok(Segment { file, start, header_is_intact: header.is_some(), limit })
    };
    opened.into_iter().map(measure).collect()
}

/// The file's own end does not tell, since zeros are written ahead of the log.
fn end_of_frames(file: &SegmentFile, salt: u64) -> Result<u64> {
    let (mut reach, file_end) = (FIRST_REACH, file.end()?);
    loop {
        let from = file_end.saturating_sub(reach).max(file.base);
        let (mut scanner, mut end) = (Scanner::new(file, salt, from..file_end, SCAN_WINDOW), file.base);
        while let Some(frame) = scanner.next_frame()? {
            end = frame.end().address;
        }
        if end > file.base || from == file.base {
            return Ok(end);
        }
        reach = reach.saturating_mul(2);
    }
}

fn copy_segment(segment: &Segment, to: &Files) -> Result<SegmentFile> {
    let copy = to.create_segment_file(segment.file.base)?;
    for address in (copy.base..segment.limit).step_by(SCAN_WINDOW) {
        let bytes = segment.file.read(address, (segment.limit - address).min(SCAN_WINDOW as u64) as usize)?;
        copy.write(address, &mut [IoSlice::new(&bytes)])?;
    }
    segment.start.map_or(Ok(()), |start| copy.write_header(&start))?;
    Ok(copy)
}
