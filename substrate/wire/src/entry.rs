//! The unit of a topic's log, of replication and of Raft.
//!
//! ```text
//!  0  u32  CRC-32 of bytes 4..56          24  u64  term
//!  4  u8   version, 1                     32  u64  index
//!  5  u8   kind                           40  u64  first position
//!  6  u16  zero                           48  i64  stored time, microseconds
//!  8  u32  length of the payload          56  payload = records | blocks
//! 12  u32  of that, length of the blocks
//! 16  u32  CRC-32 of the payload          block = tag: u8 | length: u32 | bytes
//! 20  u32  count of positions taken
//! ```
//!
//! The header has a checksum of its own, so that a damaged length is never trusted.

use bytes::Bytes;

use crate::codec::{Fields, Malformed};
use crate::{Records, Timestamp};

const VERSION: u8 = 1;

/// What an entry holds. Readers pass over the kinds that they do not know.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct EntryKind(pub u8);

impl EntryKind {
    /// Nothing: the mark of a new leader.
    pub const EMPTY: Self = Self(0);
    /// Records, each of which takes a position.
    pub const MESSAGES: Self = Self(1);
    /// Retention: the payload is the index, a `u64`, of the first entry to keep.
    pub const TRIM: Self = Self(2);
    /// A change of replicas, in the consensus layer's encoding.
    pub const MEMBERSHIP: Self = Self(3);
    /// What durables have done: acknowledgements, attempts and seeks.
    pub const PROGRESS: Self = Self(4);
    /// Takes, without any record, the positions that replicas now lost may have given.
    pub const EPOCH: Self = Self(5);
    /// No later message is sealed under an earlier key epoch than the payload's, a `u32`.
    pub const KEY_FENCE: Self = Self(6);
    /// The transfer of a large message is opened, taken up again, or given up.
    pub const TRANSFER: Self = Self(7);
    /// One record, which is a fragment of a large message and takes no position.
    pub const FRAGMENT: Self = Self(8);
}

/// One entry of a log.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Entry {
    /// The term of the leader that appended it.
    pub term: u64,
    /// Its number in the log, from 1. Not a position: an entry holds any number of messages.
    pub index: u64,
    /// What it holds.
    pub kind: EntryKind,
    /// The position of its first message or, if it has none, of the log's next.
    pub first_position: u64,
    /// How many positions it takes.
    pub count: u32,
    /// When it was appended. Never earlier than the entry before.
    pub stored_time: Timestamp,
    /// Records, or what `kind` says, followed by any tagged blocks such as signatures.
    pub payload: Bytes,
    /// How many bytes at the payload's end are blocks.
    pub blocks_length: u32,
}

impl Entry {
    /// An entry that has no place in a log yet.
    pub fn new(kind: EntryKind, count: u32, payload: Bytes) -> Self {
        Self { kind, count, payload, ..Self::default() }
    }

    /// The position after its last message.
    pub fn next_position(&self) -> u64 {
        self.first_position + u64::from(self.count)
    }

    /// Its messages, in position order.
    pub fn records(&self) -> Records<'_> {
        let end = self.payload.len().saturating_sub(self.blocks_length as usize);
        Records::new(if self.kind == EntryKind::MESSAGES { &self.payload[..end] } else { &[] })
    }

    /// The contents of its first block with this tag.
    pub fn block(&self, wanted: u8) -> Option<&[u8]> {
        let mut blocks = Fields(&self.payload[self.payload.len().saturating_sub(self.blocks_length as usize)..]);
        loop {
            let (tag, bytes) = (blocks.u8().ok()?, blocks.counted().ok()?);
            if tag == wanted {
                return Some(bytes);
            }
        }
    }

    /// The bytes that header and payload take together.
    pub fn encoded_length(&self) -> usize {
        EntryHeader::LENGTH + self.payload.len()
    }

    /// The header that goes before the payload, with both checksums.
    pub fn encode_header(&self) -> [u8; EntryHeader::LENGTH] {
        let mut header = [0; EntryHeader::LENGTH];
        let words = [self.payload.len() as u32, self.blocks_length, crc32fast::hash(&self.payload), self.count];
        let longs = [self.term, self.index, self.first_position, self.stored_time.as_micros().cast_unsigned()];
        header[4..6].copy_from_slice(&[VERSION, self.kind.0]);
        header[8..24].copy_from_slice(words.map(u32::to_le_bytes).as_flattened());
        header[24..].copy_from_slice(longs.map(u64::to_le_bytes).as_flattened());
        let checksum = crc32fast::hash(&header[4..]);
        header[..4].copy_from_slice(&checksum.to_le_bytes());
        header
    }
}

/// A verified header, whose payload has not been read yet.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct EntryHeader {
    entry: Entry,
    payload_length: u32,
    payload_checksum: u32,
}

impl EntryHeader {
    /// The length of every header.
    pub const LENGTH: usize = 56;

    /// Reads and verifies the header at the start of `bytes`.
    pub fn read(bytes: &[u8]) -> Result<Self, Malformed> {
        let mut fields = Fields(Fields(bytes).bytes(Self::LENGTH)?);
        if fields.u32()? != crc32fast::hash(fields.0) {
            return Err(Malformed("an entry's header fails its checksum"));
        }
        let [version, kind, _, _] = fields.array()?;
        if version != VERSION {
            return Err(Malformed("an entry has a version that this program does not know"));
        }
        let (payload_length, blocks_length, payload_checksum) = (fields.u32()?, fields.u32()?, fields.u32()?);
        let entry = Entry {
            kind: EntryKind(kind),
            count: fields.u32()?,
            term: fields.u64()?,
            index: fields.u64()?,
            first_position: fields.u64()?,
            stored_time: Timestamp::from_micros(fields.i64()?),
            payload: Bytes::new(),
            blocks_length,
        };
        if blocks_length > payload_length || entry.first_position.checked_add(entry.count.into()).is_none() {
            return Err(Malformed("an entry's header contradicts itself"));
        }
        Ok(Self { entry, payload_length, payload_checksum })
    }

    /// The entry's fields, with an empty payload.
    pub fn entry(&self) -> &Entry {
        &self.entry
    }

    /// How many bytes of payload follow the header.
    pub fn payload_length(&self) -> usize {
        self.payload_length as usize
    }

    /// Verifies the payload and completes the entry.
    pub fn with_payload(self, payload: Bytes) -> Result<Entry, Malformed> {
        if payload.len() != self.payload_length() || crc32fast::hash(&payload) != self.payload_checksum {
            return Err(Malformed("an entry's payload fails its checksum"));
        }
        Ok(Entry { payload, ..self.entry })
    }
}
