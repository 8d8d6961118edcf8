//! Verifying every checksum of a disk log, and foretelling what its recovery will make of each fault.

use std::path::Path;

use super::checkpoint;
use super::frame::Scanner;
use super::index::SCAN_WINDOW;
use super::pinned::{Pinned, Segment};
use super::record;
use super::recovery::is_blank;
use super::state::State;
use crate::error::{Context, Result, if_found};
use crate::maintenance::{Effect, Fault, ONE_BAD_COPY, Report};
use crate::point::Point;

const BAD_BYTES: &str = "some of its bytes fail their checksum";

impl Pinned {
    /// Adds to `report`. Only a log that `is_finished`, as in a backup, is at fault for an unfinished tail.
    pub(crate) fn audit(&self, is_finished: bool, report: &mut Report) -> Result<()> {
        if !self.state_is_intact {
            report.faults.push(Fault::new(&State::document(&self.files).path, ONE_BAD_COPY, Effect::Repaired));
        }
        if let Some(file) = &self.checkpoint {
            let document = checkpoint::document(&self.files);
            report.note_copies(&document.path, &document.examine_opened(&**file)?, Effect::Lost);
        }
        if let Some(copies) = &self.record {
            report.note_copies(&record::document(&self.files).path, copies, Effect::Lost);
        }
        let mut walk = Walk { start: self.state.start, salt: self.state.salt, next: self.state.start, report };
        let mut previous = None;
        for segment in &self.segments {
            let (file, is_newest) = (&segment.file, segment.start == self.state.newest);
            let Some(start) = segment.start else {
                walk.report.faults.push(Fault::new(&file.path, "its header and its index are bad", Effect::Lost));
                continue;
            };
            if !segment.header_is_intact {
                let effect = if is_newest { Effect::Repaired } else { Effect::Harmless };
                walk.report.faults.push(Fault::new(&file.path, "its header fails its checksum", effect));
            }
            self.audit_seam(&mut walk, previous, start)?;
            let unmarked = walk.segment(segment, start)?;
            if !is_newest || is_finished {
                walk.report.faults.extend(unmarked);
            }
            if !is_newest {
                self.audit_index(file.base, walk.report)?;
            } else if is_finished && walk.next.address < file.end()? {
                walk.report.faults.push(Fault::new(&file.path, "its last entry fails its checksum", Effect::Lost));
            }
            previous = Some(segment);
        }
        Ok(())
    }

    /// What lies between the last intact frame and a segment that begins at `start`.
    fn audit_seam(&self, walk: &mut Walk<'_>, previous: Option<&Segment>, start: Point) -> Result<()> {
        let end = walk.next.address;
        let fault = match previous {
            Some(Segment { file, limit, .. }) if !is_blank(file, end, *limit)? => {
                walk.hole(&file.path, start, BAD_BYTES)
            }
            // A power loss may take a full segment's last sync mark.
            _ if start.index <= walk.next.index => None,
            Some(Segment { file, .. }) => walk.hole(&file.path, start, "it ends early, or the next segment is lost"),
            None => walk.hole(&self.files.folder, start, "its first segment is lost"),
        };
        walk.report.faults.extend(fault);
        Ok(())
    }

    /// One that is missing or empty may be about to be written.
    fn audit_index(&self, base: u64, report: &mut Report) -> Result<()> {
        let path = self.files.index_path(base);
        let length = || if_found(self.files.disk.open_to_read(&path))?.map_or(Ok(0), |file| file.length());
        let before = length().during("read", &path)?;
        if before > 0 && self.files.read_index(base).is_none() && length().during("read", &path)? == before {
            report.faults.push(Fault::new(&path, "it fails its checksum", Effect::Repaired));
        }
        Ok(())
    }
}

struct Walk<'a> {
    /// The log's start. What was trimmed cannot be lost.
    start: Point,
    salt: u64,
    /// The end of the last intact frame.
    next: Point,
    report: &'a mut Report,
}

impl Walk<'_> {
    /// Reports the faults that lie before a sync mark, and returns the others.
    fn segment(&mut self, segment: &Segment, start: Point) -> Result<Vec<Fault>> {
        let (file, mut unmarked) = (&segment.file, Vec::new());
        let mut scanner = Scanner::new(file, self.salt, file.base..segment.limit, SCAN_WINDOW);
        self.next = start;
        while let Some(frame) = scanner.next_frame()? {
            let Some(entry) = scanner.entry(&frame)? else { continue };
            let index = if frame.is_mark { frame.end().index } else { entry.index };
            let at = Point { index, position: entry.first_position, address: frame.address, ..self.next };
            unmarked.extend(self.hole(&file.path, at, BAD_BYTES));
            if frame.is_mark {
                self.report.faults.append(&mut unmarked);
            } else if index >= self.start.index {
                self.report.entries += 1;
            }
            self.next = frame.end();
        }
        self.report.bytes += segment.limit - file.base;
        Ok(unmarked)
    }

    /// The fault, if the log does not go straight on at `resume`.
    fn hole(&self, file: &Path, resume: Point, cause: &str) -> Option<Fault> {
        let lost_entries = resume.index.saturating_sub(self.next.index.max(self.start.index));
        let positions = self.next.position.max(self.start.position)..resume.position;
        let effect = if lost_entries > 0 { Effect::Lost } else { Effect::Harmless };
        (lost_entries > 0 || resume.address > self.next.address).then(|| Fault {
            lost_entries,
            lost_positions: (!positions.is_empty()).then_some(positions),
            ..Fault::new(file, cause, effect)
        })
    }
}
