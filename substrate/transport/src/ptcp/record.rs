//! What a stream carries after its greeting.
//!
//! ```text
//! record = kind: u8 | 0: u8 | length of payload: u16 | number: u64 | payload
//! ```

use bytes::Bytes;

/// The most that a chunk holds. A slow stream holds the others up for as long as it takes to carry a few.
pub(super) const CHUNK: usize = 32 << 10;
/// The chunks that may be sent before any credit has come.
pub(super) const FIRST_CREDIT: u64 = 16;
/// The most chunks that are on their way or unread.
pub(super) const WIDEST_WINDOW: u64 = 512;

const HEADER: usize = 12;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Record {
    /// A piece of the link's bytes, numbered from 0. An empty one is their end.
    Chunk(u64, Bytes),
    /// So many bytes of records have arrived on this stream. It answers chunks and credits.
    Receipt(u64),
    /// Chunks with lower numbers may be sent.
    Credit(u64),
    /// All that its sender had to say has arrived, and it listens no more.
    Farewell,
}

impl Record {
    pub(super) fn put_header(&self, output: &mut Vec<u8>) {
        let (kind, length, number) = match self {
            Self::Chunk(number, payload) => (1, payload.len() as u16, *number),
            Self::Receipt(bytes) => (2, 0, *bytes),
            Self::Credit(limit) => (3, 0, *limit),
            Self::Farewell => (4, 0, 0),
        };
        output.extend([kind, 0].into_iter().chain(length.to_le_bytes()).chain(number.to_le_bytes()));
    }
}

/// Bytes that are no record.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Garbled;

/// Reads records from pieces of any size.
#[derive(Debug, Default)]
pub(super) struct Decoder {
    header: [u8; HEADER],
    filled: usize,
    payload: Vec<u8>,
}

impl Decoder {
    /// Takes bytes off `input` until a record is whole. `None` means that it has taken all, and needs more.
    pub(super) fn next(&mut self, input: &mut &[u8]) -> Result<Option<Record>, Garbled> {
        let piece = take(input, HEADER - self.filled);
        self.header[self.filled..][..piece.len()].copy_from_slice(piece);
        self.filled += piece.len();
        if self.filled < HEADER {
            return Ok(None);
        }
        let [kind, zero, low, high, number @ ..] = self.header;
        let (length, number) = (usize::from(u16::from_le_bytes([low, high])), u64::from_le_bytes(number));
        let record = match (kind, zero, length) {
            (1, 0, 0..=CHUNK) => {
                let missing = length - self.payload.len();
                self.payload.reserve_exact(missing);
                self.payload.extend_from_slice(take(input, missing));
                if self.payload.len() < length {
                    return Ok(None);
                }
                Record::Chunk(number, std::mem::take(&mut self.payload).into())
            }
            (2, 0, 0) => Record::Receipt(number),
            (3, 0, 0) => Record::Credit(number),
            (4, 0, 0) => Record::Farewell,
            _ => return Err(Garbled),
        };
        self.filled = 0;
        Ok(Some(record))
    }

    pub(super) fn is_within_chunk(&self) -> bool {
        self.filled == HEADER
    }
}

fn take<'a>(input: &mut &'a [u8], most: usize) -> &'a [u8] {
    let (taken, rest) = input.split_at(most.min(input.len()));
    *input = rest;
    taken
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn record() -> impl Strategy<Value = Record> {
        prop_oneof![
            any::<(u64, Vec<u8>)>().prop_map(|(number, payload)| Record::Chunk(number, payload.into())),
            any::<u64>().prop_map(Record::Receipt),
            any::<u64>().prop_map(Record::Credit),
            Just(Record::Farewell),
        ]
    }

    proptest! {
        #[test]
        fn records_come_back_however_they_are_cut(records in prop::collection::vec(record(), 0..9), cut in 1..50_usize) {
            let (mut bytes, mut decoder, mut read) = (Vec::new(), Decoder::default(), Vec::new());
            for record in &records {
                record.put_header(&mut bytes);
                if let Record::Chunk(_, payload) = record {
                    bytes.extend_from_slice(payload);
                }
            }
            for mut piece in bytes.chunks(cut) {
                read.extend(std::iter::from_fn(|| decoder.next(&mut piece).unwrap()));
            }
            prop_assert_eq!(read, records);
        }
    }

    #[test]
    fn an_unknown_kind_and_an_oversized_chunk_are_refused() {
        for start in [[5, 0, 0, 0], [1, 0, 1, 128], [2, 0, 1, 0], [3, 1, 0, 0]] {
            assert_eq!(Decoder::default().next(&mut &[&start[..], &[0; 8]].concat()[..]), Err(Garbled));
        }
    }
}
