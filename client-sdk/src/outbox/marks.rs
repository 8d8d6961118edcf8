//! The file that says which sequences an outbox should hold.
//!
//! ```text
//! slot = header, as a segment's | first: u64 | next: u64 | CRC-32 of all those: u32       at offsets 0 and 4096
//! ```
//!
//! Writes go to the slot that was not synced last, so that a torn one spoils nothing that was relied on. They need no
//! new space, so that an outbox can empty on a full disk.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::path::Path;

use tidings_wire::Fields;

use super::segment::{HEADER, check_version, header};

const SLOTS: [usize; 2] = [0, 4096];

pub(super) struct Marks {
    file: File,
    slot: usize,
}

impl Marks {
    /// With the sequences, unless the file is new or both slots are damaged.
    pub(super) fn open(path: &Path) -> io::Result<(Self, Option<Range<u64>>)> {
        let file = File::options().read(true).write(true).create(true).truncate(false).open(path)?;
        let mut bytes = Vec::new();
        (&file).take(2 * SLOTS[1] as u64).read_to_end(&mut bytes)?;
        let slots = SLOTS.map(|offset| bytes.get(offset..).unwrap_or_default());
        slots.into_iter().try_for_each(check_version)?;
        let [one, other] = slots.map(decode);
        // What was read may never have been synced.
        file.sync_data()?;
        Ok((Self { file, slot: usize::from(one > other) }, one.max(other).map(|(first, next)| first..next)))
    }

    pub(super) fn write(&mut self, held: &Range<u64>) -> io::Result<()> {
        let mut slot = header();
        slot.extend([held.start, held.end].map(u64::to_le_bytes).as_flattened());
        slot.extend(crc32fast::hash(&slot).to_le_bytes());
        self.file.seek(SeekFrom::Start(SLOTS[self.slot] as u64))?;
        self.file.write_all(&slot)
    }

    pub(super) fn write_and_sync(&mut self, held: &Range<u64>) -> io::Result<()> {
        self.write(held)?;
        self.file.sync_data()?;
        self.slot = 1 - self.slot;
        Ok(())
    }
}

fn decode(slot: &[u8]) -> Option<(u64, u64)> {
    let mut fields = Fields(slot.get(HEADER..)?);
    let (first, next, checksum) = (fields.u64().ok()?, fields.u64().ok()?, fields.u32().ok()?);
    (checksum == crc32fast::hash(&slot[..HEADER + 16]) && first <= next).then_some((first, next))
}
