//! The format of the files that hold messages.
//!
//! ```text
//! file  = "TIDINGSO" | version, 1: u32 | CRC-32 of those: u32 | entries
//! entry = length of payload: u32 | CRC-32 of payload: u32 | CRC-32 of its offset as a u64 and those two: u32 | payload
//! ```
//!
//! A payload is a record, and in a file of refused messages the reason after it. Since an entry is valid only at its own
//! offset, a reader can search past damage without taking part of a message's body for an entry.

use std::io;
use std::ops::Range;

use tidings_wire::{Fields, Record};

const MAGIC: &[u8; 8] = b"TIDINGSO";
const VERSION: u32 = 1;
pub(super) const HEADER: usize = 16;
pub(super) const ENTRY_HEAD: usize = 12;

/// What begins each of an outbox's files.
pub(super) fn header() -> Vec<u8> {
    let mut header = [MAGIC.as_slice(), &VERSION.to_le_bytes()].concat();
    header.extend(crc32fast::hash(&header).to_le_bytes());
    header
}

/// Refuses a sound header of another version. A damaged one passes, since entries have checksums of their own.
pub(super) fn check_version(file: &[u8]) -> io::Result<()> {
    let mut fields = Fields(file);
    match (fields.array(), fields.u32(), fields.u32()) {
        (Ok(magic), Ok(version), Ok(checksum))
            if magic == *MAGIC && version != VERSION && checksum == crc32fast::hash(&file[..HEADER - 4]) =>
        {
            Err(io::Error::other(format!("it has version {version} of the format; use the program that wrote it")))
        }
        _ => Ok(()),
    }
}

/// Appends an entry to `out`, which will be written at `offset` of its file.
pub(super) fn put(out: &mut Vec<u8>, offset: u64, payload: &[u8]) {
    let (length, checksum) = (payload.len() as u32, crc32fast::hash(payload));
    let head = [length, checksum, seal(offset + out.len() as u64, length, checksum)];
    out.extend_from_slice(head.map(u32::to_le_bytes).as_flattened());
    out.extend_from_slice(payload);
}

fn seal(offset: u64, length: u32, checksum: u32) -> u32 {
    crc32fast::hash([offset, u64::from(length) | u64::from(checksum) << 32].map(u64::to_le_bytes).as_flattened())
}

/// The sound entries in `bytes`, which were read from `offset` of their file: each one's record, and where its payload
/// is in `bytes`.
pub(super) fn entries(bytes: &[u8], offset: u64) -> impl Iterator<Item = (Record<'_>, Range<usize>)> {
    let mut at = 0;
    std::iter::from_fn(move || {
        loop {
            let mut fields = Fields(bytes.get(at..)?);
            let (length, checksum, sealed) = (fields.u32().ok()?, fields.u32().ok()?, fields.u32().ok()?);
            let is_head = length as usize <= fields.0.len() && sealed == seal(offset + at as u64, length, checksum);
            if !is_head {
                at += 1;
                continue;
            }
            let place = at + ENTRY_HEAD..at + ENTRY_HEAD + length as usize;
            at = place.end;
            if crc32fast::hash(&bytes[place.clone()]) == checksum
                && let Ok(record) = Record::read(&bytes[place.clone()])
            {
                return Some((record, place));
            }
        }
    })
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::sample::Index;
    use proptest::test_runner::{Config, RngSeed};
    use tidings_wire::Draft;

    use super::*;

    /// A file, and where each of its entries is.
    fn file(bodies: &[Vec<u8>]) -> (Vec<u8>, Vec<Range<usize>>) {
        let (mut file, mut places) = (header(), Vec::new());
        for body in bodies {
            let (start, mut record) = (file.len(), Vec::new());
            Draft::new("a", body).encode(&mut record);
            put(&mut file, 0, &record);
            places.push(start..file.len());
        }
        (file, places)
    }

    fn bodies(file: &[u8]) -> Vec<Vec<u8>> {
        entries(file, 0).map(|(record, _)| record.body().to_vec()).collect()
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn exactly_the_entries_that_are_whole_and_untouched_are_read(
            written in vec(vec(any::<u8>(), 0..40), 1..8),
            edits in vec(any::<(Index, u8)>(), 0..4),
            zeroed in any::<Option<(Index, Index)>>(),
            cut in any::<Option<Index>>(),
        ) {
            let (sound, places) = file(&written);
            let mut damaged = sound.clone();
            edits.iter().for_each(|(at, byte)| *at.get_mut(&mut damaged) = *byte);
            if let Some((from, length)) = zeroed {
                let rest = &mut damaged[from.index(sound.len())..];
                let length = length.index(rest.len());
                rest[..length].fill(0);
            }
            damaged.truncate(cut.map_or(sound.len(), |at| at.index(sound.len())));

            let is_whole = |place: &Range<usize>| damaged.get(place.clone()) == sound.get(place.clone());
            let expected: Vec<_> = written.into_iter().zip(places).filter(|it| is_whole(&it.1)).map(|it| it.0).collect();
            prop_assert_eq!(bodies(&damaged), expected);
            prop_assert!(check_version(&damaged).is_ok());
        }
    }

    #[test]
    fn a_file_inside_a_damaged_message_is_not_taken_for_messages() {
        let (mut outer, places) = file(&[file(&[b"inner".to_vec()]).0, b"next".to_vec()]);
        outer[places[0].start] ^= 1;
        assert_eq!(bodies(&outer), [b"next"]);
    }

    #[test]
    fn a_later_version_is_refused() {
        let mut later = [MAGIC.as_slice(), &2u32.to_le_bytes()].concat();
        later.extend(crc32fast::hash(&later).to_le_bytes());
        assert!(check_version(&later).unwrap_err().to_string().contains("version 2"));
    }
}
