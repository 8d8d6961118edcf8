//! A segment's sparse index: its starting point, then enough others that no more than [`INTERVAL`] bytes, or else a
//! single entry, lie between two.

use super::files::SegmentFile;
use super::frame::Scanner;
use crate::envelope::decode_numbers;
use crate::error::Result;
use crate::point::{Goal, Point, Span};

pub(super) const INTERVAL: usize = 32 << 10;
/// How much is read at a time when a whole segment is scanned.
pub(super) const SCAN_WINDOW: usize = 1 << 20;

/// Takes note of an entry that fills `span`.
pub(super) fn extend(points: &mut Vec<Point>, span: Span) {
    let last = points.last().map_or(0, |last| last.address);
    if span.start.address > last && span.end.address - last > INTERVAL as u64 {
        points.push(span.start);
    }
}

/// The part of a segment that holds the goal and about `more` bytes after it.
pub(super) fn locate(points: &[Point], end: Point, goal: Goal, more: usize) -> Span {
    let first = points.partition_point(|point| goal.lies_after(point)).saturating_sub(1);
    let (start, later) = (points[first], &points[first + 1..]);
    let reach = start.address.saturating_add((more + INTERVAL) as u64);
    // Whoever wants messages stops before a stretch that has none, such as a fragment, and seeks past it next time.
    if let Goal::Position(_) = goal {
        let within_reach = later.iter().take_while(|point| point.address <= reach);
        let following = later.iter().skip(1).chain([&end]);
        let is_lull = |(from, to): &(&Point, &Point)| from.position == to.position;
        if let Some((&lull, _)) = within_reach.zip(following).find(is_lull) {
            return Span { start, end: lull };
        }
    }
    let last = later.partition_point(|point| point.address <= reach).saturating_sub(1);
    Span { start, end: later.get(last).copied().filter(|_| end.address > reach).unwrap_or(end) }
}

/// What reading a whole segment found.
pub(super) struct Scan {
    pub(super) points: Vec<Point>,
    /// The end of the last intact frame.
    pub(super) end: Point,
    /// The address after the last sync mark, or else the segment's first.
    pub(super) marked: u64,
    pub(super) commit_mark: u64,
    /// Where entries are first missing after the last sync mark.
    pub(super) torn: Option<Point>,
    /// Where entries are first missing before a sync mark.
    pub(super) damaged: Option<Point>,
}

pub(super) fn scan(file: &SegmentFile, salt: u64, start: Point) -> Result<Scan> {
    let mut scan =
        Scan { points: vec![start], end: start, marked: start.address, commit_mark: 0, torn: None, damaged: None };
    let mut scanner = Scanner::new(file, salt, start.address..file.end()?, SCAN_WINDOW);
    while let Some(frame) = scanner.next_frame()? {
        let Some(entry) = scanner.entry(&frame)? else { continue };
        let (end, index) = (frame.end(), if frame.is_mark { frame.end().index } else { entry.index });
        if index < scan.end.index || entry.first_position < scan.end.position {
            continue;
        }
        if index > scan.end.index {
            scan.torn.get_or_insert(scan.end);
        }
        if frame.is_mark {
            scan.damaged = scan.damaged.or(scan.torn);
            scan.torn = None;
            scan.marked = end.address;
            scan.commit_mark = decode_numbers(&entry.payload).map_or(scan.commit_mark, |[index]| index);
        } else {
            extend(&mut scan.points, Span { start: scan.end, end });
        }
        scan.end = end;
    }
    Ok(scan)
}
