//! How the ends find out where to resume: each hashes what the receiver holds, and they compare at a few marks.
//!
//! So nothing is taken on trust. A source that has changed, and a tail that a loss of power has spoilt, both show.

use blake3::{Hasher, OUT_LEN};

use super::{Contents, FileError};

const MARKS: u128 = 16;
const READ_SIZE: u64 = 256 << 10;

/// The state of the hash at evenly spaced offsets.
pub(crate) struct Marks(Vec<Hasher>);

impl Marks {
    /// Reads the first `length` bytes, for as long as that `is_wanted`.
    pub(crate) fn measure(
        mut contents: Contents<'_>,
        length: u64,
        is_wanted: impl Fn() -> bool,
    ) -> Result<Option<Self>, FileError> {
        let (mut marks, mut hasher, mut buffer) = (Vec::new(), Hasher::new(), vec![0; READ_SIZE as usize]);
        for offset in (1..=MARKS).map(|mark| (u128::from(length) * mark / MARKS) as u64) {
            while hasher.count() < offset {
                if !is_wanted() {
                    return Ok(None);
                }
                let part = &mut buffer[..READ_SIZE.min(offset - hasher.count()) as usize];
                contents.read(part)?;
                hasher.update(part);
            }
            marks.push(hasher.clone());
        }
        Ok(Some(Self(marks)))
    }

    pub(crate) fn encode(&self) -> Vec<u8> {
        self.0.iter().flat_map(|hasher| *hasher.finalize().as_bytes()).collect()
    }

    /// The hash of the longest beginning that the far end has too.
    pub(crate) fn longest_shared(self, theirs: &[u8]) -> Hasher {
        let pairs = self.0.into_iter().zip(theirs.chunks(OUT_LEN));
        pairs.take_while(|(own, other)| own.finalize() == **other).last().map(|(own, _)| own).unwrap_or_default()
    }

    pub(crate) fn at(self, offset: u64) -> Option<Hasher> {
        self.0.into_iter().find(|hasher| hasher.count() == offset)
    }
}
