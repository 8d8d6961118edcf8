//! The log of a memory topic: a ring of entries, and a file that keeps positions from being given twice.

use std::collections::VecDeque;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::RwLock;
use tidings_wire::{Entry, Timestamp};

use crate::disk::Disk;
use crate::document::Document;
use crate::envelope::decode_numbers;
use crate::error::{Result, StoreError};
use crate::point::{Batch, Goal, Point, Span, check_truncate};
use crate::{Cut, Extent, Read, Reader, Store, Tail, Vote};

/// Positions are reserved this many at a time.
const BLOCK: u64 = 1_000_000_000;
/// The next block is reserved when fewer positions than this are left.
const MARGIN: u64 = BLOCK / 4;
/// What an entry costs beside its payload: its slot, the ring's spare room and the payload's bookkeeping.
const ENTRY_OVERHEAD: u64 = 160;
/// A ring with no more slots than this is not worth shrinking.
const SMALL_RING: usize = 64;

pub(crate) struct MemoryLog {
    ring: Arc<RwLock<Ring>>,
    folder: PathBuf,
    reservation: Document,
    /// The highest position that may be given.
    reserved: u64,
    /// Set by one `sync` and acted on by the next, so that `may_block` can give warning in between.
    runs_low: bool,
    epoch_start: u64,
    vote: Vote,
    commit_mark: u64,
}

struct Ring {
    span: Span,
    /// Each entry, with the address at which it begins.
    slots: VecDeque<(Entry, u64)>,
}

impl Ring {
    fn slot_of(&self, goal: Goal) -> usize {
        match (goal, self.slots.front()) {
            (Goal::Index(index), _) => {
                index.saturating_sub(self.span.start.index).min(self.slots.len() as u64) as usize
            }
            // Retention asks after every batch, and mostly nothing has expired.
            (_, Some((first, address))) if goal.is_reached_by(first, *address) => 0,
            _ => self.slots.partition_point(|(entry, address)| !goal.is_reached_by(entry, *address)),
        }
    }

    fn seek(&self, goal: Goal) -> Point {
        let slot = self.slot_of(goal);
        match self.slots.get(slot) {
            None => self.span.end,
            Some(_) if slot == 0 => self.span.start,
            Some(&(_, address)) => Point::after(&self.slots[slot - 1].0, address),
        }
    }

    fn entries_from(&self, goal: Goal) -> impl Iterator<Item = &Entry> {
        self.slots.range(self.slot_of(goal)..).map(|(entry, _)| entry)
    }
}

fn gather<'a>(entries: impl Iterator<Item = &'a Entry>, max_bytes: usize) -> Vec<Entry> {
    let mut batch = Batch::new(max_bytes);
    for entry in entries {
        if !batch.admits(entry.encoded_length()) {
            break;
        }
        batch.push(entry.clone());
    }
    batch.entries
}

/// The file that holds the highest position that may have been given.
pub(crate) fn reservation(disk: Arc<dyn Disk>, folder: &Path) -> Document {
    Document { disk, path: folder.join("reserved"), magic: b"TIDRESRV" }
}

impl MemoryLog {
    pub(crate) fn open(disk: Arc<dyn Disk>, folder: PathBuf) -> Result<Self> {
        let reservation = reservation(disk, &folder);
        let [reserved] = match reservation.read()? {
            Some(body) => decode_numbers(&body).ok_or_else(|| StoreError::damaged(&reservation.path, "it is short"))?,
            None => {
                reservation.make_if_room(&0u64.to_le_bytes())?;
                [0]
            }
        };
        let epoch_start = reserved.saturating_add(1);
        let ring = Ring { span: Span::empty_at(Point { position: epoch_start, ..Point::ORIGIN }), slots: [].into() };
        let ring = Arc::new(RwLock::new(ring));
        Ok(Self {
            ring,
            folder,
            reservation,
            reserved,
            runs_low: true,
            epoch_start,
            vote: Vote::default(),
            commit_mark: 0,
        })
    }

    fn span(&self) -> Span {
        self.ring.read().span
    }

    fn reserve_through(&mut self, position: u64) -> Result<()> {
        if position > self.reserved {
            let reserved = position.checked_next_multiple_of(BLOCK).unwrap_or(u64::MAX);
            let file = self.reservation.open_or_make(&self.reserved.to_le_bytes())?;
            self.reservation.overwrite(&*file, &reserved.to_le_bytes())?;
            self.reserved = reserved;
        }
        Ok(())
    }
}

impl Store for MemoryLog {
    fn append(&mut self, entries: &[Entry]) -> Result<()> {
        let Some(last) = entries.last() else { return Ok(()) };
        self.span().check_append(entries, &self.folder)?;
        self.reserve_through(last.next_position() - 1)?;
        let mut ring = self.ring.write();
        for entry in entries {
            let address = ring.span.end.address;
            ring.span.end = Point::after(entry, address + ENTRY_OVERHEAD + entry.payload.len() as u64);
            ring.slots.push_back((entry.clone(), address));
        }
        Ok(())
    }

    fn sync(&mut self) -> Result<()> {
        // Before the first message nothing is reserved, so that a run that gives no position ends no epoch.
        let next = self.span().end.position;
        if self.runs_low && next > self.epoch_start {
            self.reserve_through(next.saturating_add(MARGIN))?;
        }
        self.runs_low = next.saturating_add(MARGIN) > self.reserved;
        Ok(())
    }

    fn may_block(&self) -> bool {
        self.runs_low
    }

    fn truncate_from(&mut self, index: u64) -> Result<()> {
        check_truncate(index, self.commit_mark, &self.folder)?;
        let mut ring = self.ring.write();
        let kept = ring.slot_of(Goal::Index(index));
        ring.span.end = ring.seek(Goal::Index(index));
        ring.slots.truncate(kept);
        Ok(())
    }

    fn trim_before(&mut self, index: u64) -> Result<()> {
        let mut ring = self.ring.write();
        ring.span.check_holds(&(ring.span.start.index..index), &self.folder)?;
        let trimmed = ring.slot_of(Goal::Index(index));
        ring.span.start = ring.seek(Goal::Index(index));
        ring.slots.drain(..trimmed);
        let ample = (ring.slots.len() * 2).max(SMALL_RING);
        if ring.slots.capacity() > ample * 2 {
            ring.slots.shrink_to(ample);
        }
        self.commit_mark = self.commit_mark.max(ring.span.start.index - 1);
        Ok(())
    }

    fn reset(&mut self, last: &Entry) -> Result<()> {
        self.reserve_through(last.next_position().saturating_sub(1))?;
        *self.ring.write() = Ring { span: Span::empty_at(Point::after(last, 0)), slots: [].into() };
        self.commit_mark = last.index;
        self.runs_low = true;
        Ok(())
    }

    fn retention_point(&self, max_bytes: u64, oldest: Timestamp) -> Result<Option<u64>> {
        let ring = self.ring.read();
        ring.span.retention_point(max_bytes, oldest, |goal| Ok(ring.seek(goal)))
    }

    fn set_segment_size(&mut self, _bytes: u64) {}

    fn extent(&self) -> Extent {
        self.span().extent(self.epoch_start)
    }

    fn reader(&self) -> Arc<dyn Reader> {
        self.ring.clone()
    }

    fn entries(&self, indexes: Range<u64>, max_bytes: usize) -> Result<Vec<Entry>> {
        let ring = self.ring.read();
        ring.span.check_holds(&indexes, &self.folder)?;
        let wanted = ring.entries_from(Goal::Index(indexes.start)).take_while(|entry| indexes.contains(&entry.index));
        Ok(gather(wanted, max_bytes))
    }

    fn intact_entries(&self, from_index: u64, max_bytes: usize) -> Result<Vec<Entry>> {
        Ok(gather(self.ring.read().entries_from(Goal::Index(from_index)), max_bytes))
    }

    fn save_checkpoint(&mut self, _bytes: &[u8]) -> Result<()> {
        Ok(())
    }

    fn checkpoint(&self) -> Result<Option<Vec<u8>>> {
        Ok(None)
    }

    fn term_at(&self, index: u64) -> Result<Option<u64>> {
        let next = index.saturating_add(1);
        let point = self.ring.read().seek(Goal::Index(next));
        Ok((point.index == next).then_some(point.term))
    }

    fn vote(&self) -> Vote {
        self.vote
    }

    fn set_vote(&mut self, vote: Vote) -> Result<()> {
        self.vote = vote;
        Ok(())
    }

    fn commit_mark(&self) -> u64 {
        self.commit_mark
    }

    fn set_commit_mark(&mut self, index: u64) -> Result<()> {
        self.span().check_holds(&(self.commit_mark + 1..index.saturating_add(1)), &self.folder)?;
        self.commit_mark = self.commit_mark.max(index);
        Ok(())
    }
}

impl Reader for RwLock<Ring> {
    fn read(&self, position: u64, max_bytes: usize) -> Result<Read> {
        let ring = RwLock::read(self);
        if position < ring.span.start.position {
            return Ok(Read::Trimmed { first: ring.span.start.position });
        }
        let wanted = ring.entries_from(Goal::Position(position)).filter(|entry| entry.count > 0);
        Ok(Read::Entries(gather(wanted, max_bytes)))
    }

    fn position_at(&self, time: Timestamp) -> Result<u64> {
        Ok(RwLock::read(self).seek(Goal::Time(time)).position)
    }

    fn entry(&self, index: u64) -> Result<Option<Entry>> {
        Ok(RwLock::read(self).entries_from(Goal::Index(index)).next().filter(|entry| entry.index == index).cloned())
    }

    fn tail(&self, cut: Cut) -> Result<Tail> {
        let ring = RwLock::read(self);
        ring.span.tail(cut, |goal| Ok(ring.seek(goal)))
    }
}
