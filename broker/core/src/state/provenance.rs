//! Where an entry's records came from: the block by which a topic knows what to remember of them.

use serde::{Deserialize, Serialize};
use tidings_wire::{Entry, Fields, Malformed, Timestamp};

use super::{KeyFence, put};

const TAG: u8 = 1;

const HAS_IDS: u8 = 1;
const RETAINS: u8 = 2;

/// A transaction's place in the log of transactions. The time keeps marks rising even if that log loses its end.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct TransactionMark {
    pub(crate) stored_time: Timestamp,
    pub(crate) position: u64,
}

impl TransactionMark {
    pub(super) fn encode(&self, out: &mut Vec<u8>) {
        put(out, &[self.stored_time.as_micros().cast_unsigned(), self.position]);
    }

    pub(super) fn decode(fields: &mut Fields<'_>) -> Result<Self, Malformed> {
        Ok(Self { stored_time: Timestamp::from_micros(fields.i64()?), position: fields.u64()? })
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Provenance {
    /// The producer of all the records, if it may send them again; else 0.
    pub(crate) producer: u64,
    /// That producer will never send a lower sequence again.
    pub(crate) settled: u64,
    /// Whether any record has an id of its publisher's own.
    pub(crate) has_ids: bool,
    /// Whether any record may be marked to be retained. No other entry is searched for marks.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) retains: bool,
    /// The transaction whose part for this topic they are.
    pub(crate) transaction: Option<TransactionMark>,
    /// None of them is sealed under an older key. This is for the leader to judge, and is not stored.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) oldest_key: Option<KeyFence>,
    /// Set for one fragment or manifest, whose transfer must be this uploader's. It is not stored either.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) uploader: Option<u64>,
}

impl Provenance {
    /// The most that the block adds to an entry.
    pub(crate) const LONGEST: usize = 38;

    pub(super) fn can_repeat(&self) -> bool {
        self.producer != 0 || self.has_ids
    }

    pub(super) fn of(entry: &Entry) -> Self {
        entry.block(TAG).and_then(|block| Self::decode(Fields(block)).ok()).unwrap_or_default()
    }

    fn decode(mut fields: Fields<'_>) -> Result<Self, Malformed> {
        let (producer, settled, flags) = (fields.u64()?, fields.u64()?, fields.u8()?);
        Ok(Self {
            producer,
            settled,
            has_ids: flags & HAS_IDS != 0,
            retains: flags & RETAINS != 0,
            transaction: TransactionMark::decode(&mut fields).ok(),
            ..Self::default()
        })
    }

    /// Appends the block, unless there is nothing to say, and returns its length.
    pub(crate) fn append_to(&self, payload: &mut Vec<u8>) -> u32 {
        let start = payload.len();
        if *self != Self::default() {
            payload.reserve_exact(Self::LONGEST);
            payload.push(TAG);
            payload.extend_from_slice(&if self.transaction.is_some() { 33u32 } else { 17 }.to_le_bytes());
            put(payload, &[self.producer, self.settled]);
            payload.push(if self.has_ids { HAS_IDS } else { 0 } | if self.retains { RETAINS } else { 0 });
            self.transaction.iter().for_each(|mark| mark.encode(payload));
        }
        (payload.len() - start) as u32
    }
}
