//! Saving a topic's state, and getting it back from that and the entries since.

use tidings_store::{Extent, Store, StoreError};
use tidings_wire::{Fields, Malformed, Refusal};

use super::{Ids, KeyFence, Memory, Producers, Retained, Steps, TopicState, TransactionMark, Transfers, put};
use crate::log::storage_failure;

const VERSION: u8 = 1;

/// A section that changes its format takes a new tag.
const PRODUCERS: u8 = 1;
const IDS: u8 = 2;
const DURABLES: u8 = 3;
const CARRIED: u8 = 4;
const SKIPPED: u8 = 5;
const KEY_FENCE: u8 = 6;
const TRANSFERS: u8 = 7;
const RETAINED: u8 = 8;

const READ_BYTES: usize = 1 << 20;

impl TopicState {
    /// What is committed.
    pub(crate) fn checkpoint(&self) -> Vec<u8> {
        let mut out = vec![VERSION];
        put(&mut out, &[self.next_index, self.next_position]);
        section(&mut out, PRODUCERS, |out| self.producers.encode(self.next_position, out));
        section(&mut out, IDS, |out| self.ids.encode(self.next_position, out));
        section(&mut out, CARRIED, |out| self.carried.encode(out));
        for skip in &self.skipped {
            section(&mut out, SKIPPED, |out| put(out, &[skip.start, skip.end]));
        }
        if let Some(fence) = self.key_fence {
            section(&mut out, KEY_FENCE, |out| out.extend(fence.encode()));
        }
        if !self.transfers.is_unused() {
            section(&mut out, TRANSFERS, |out| self.transfers.encode(out));
        }
        if self.retained.len() > 0 {
            section(&mut out, RETAINED, |out| self.retained.encode(out));
        }
        let mut steps = Steps::default();
        self.durables.iter().for_each(|(&durable, progress)| steps.extend(durable, progress.whole()));
        section(&mut out, DURABLES, |out| out.extend(steps.into_bytes()));
        out
    }

    pub(crate) fn from_checkpoint(bytes: &[u8], memory: Memory) -> Result<Self, Malformed> {
        let (mut fields, mut state) = (Fields(bytes), Self::new(memory));
        if fields.u8()? != VERSION {
            return Err(Malformed("it has a version that this program does not know"));
        }
        (state.next_index, state.next_position) = (fields.u64()?, fields.u64()?);
        while !fields.0.is_empty() {
            match (fields.u8()?, Fields(fields.counted()?)) {
                (PRODUCERS, section) => state.producers = Producers::decode(section)?,
                (IDS, section) => state.ids = Ids::decode(section)?,
                (DURABLES, section) => Steps::apply(section.0, &mut state.durables)?,
                (SKIPPED, mut section) => state.skipped.push(section.u64()?..section.u64()?),
                (KEY_FENCE, section) => state.key_fence = Some(KeyFence::decode(section)?),
                (TRANSFERS, section) => state.transfers = Transfers::decode(section)?,
                (RETAINED, section) => state.retained = Retained::decode(section)?,
                (CARRIED, mut section) => state.carried = TransactionMark::decode(&mut section)?,
                _ => return Err(Malformed("it has a section that this program does not know")),
            }
        }
        state.carried_if_committed = state.carried;
        Ok(state)
    }

    /// The state of a replica whose checkpoint `extent` ends at.
    pub(crate) fn resume(checkpoint: Option<&[u8]>, extent: Extent, memory: Memory) -> Result<Self, Malformed> {
        let mut state = checkpoint.map_or(Ok(Self::new(memory)), |bytes| Self::from_checkpoint(bytes, memory))?;
        (state.next_index, state.next_position) = (extent.next_index, extent.next_position);
        Ok(state)
    }

    /// The state at the log's end, and the first index that the saved checkpoint does not cover. Blocks.
    pub(crate) fn recover(store: &mut dyn Store, topic: &str, memory: Memory) -> Result<(Self, u64), Refusal> {
        let mut state = match store.checkpoint() {
            Ok(None) => Self::new(memory),
            Ok(Some(bytes)) => Self::from_checkpoint(&bytes, memory).map_err(|cause| {
                storage_failure(format_args!("its checkpoint cannot be read: {cause}; open it with a newer Tidings"))
            })?,
            Err(error @ StoreError::Damaged { .. }) => {
                let outcome =
                    "its state is rebuilt from the entries kept, so messages may be delivered or stored again";
                tracing::error!(?topic, %error, "a checkpoint is lost; {outcome}");
                Self::new(memory)
            }
            Err(error) => return Err(storage_failure(error)),
        };
        let (extent, checkpointed) = (store.extent(), state.next_index);
        while state.next_index < extent.next_index {
            let entries = store.intact_entries(state.next_index, READ_BYTES).map_err(storage_failure)?;
            if entries.is_empty() {
                break;
            }
            entries.iter().for_each(|entry| state.replay(entry));
        }
        state.end_at(extent.next_index, extent.next_position);
        if checkpointed > extent.next_index {
            tracing::error!(?topic, "the log ends before its checkpoint: its last entries are lost");
            store.save_checkpoint(&state.checkpoint()).map_err(storage_failure)?;
        }
        Ok((state, checkpointed.min(extent.next_index)))
    }
}

/// Reads a checkpoint and writes it again, for the fuzzer.
#[doc(hidden)]
pub fn reread_checkpoint(bytes: &[u8]) -> Option<Vec<u8>> {
    let memory = Memory { producers: usize::MAX, ids: usize::MAX, id_age: std::time::Duration::MAX };
    TopicState::from_checkpoint(bytes, memory).ok().map(|state| state.checkpoint())
}

fn section(out: &mut Vec<u8>, tag: u8, encode: impl FnOnce(&mut Vec<u8>)) {
    out.extend_from_slice(&[tag, 0, 0, 0, 0]);
    let start = out.len();
    encode(out);
    let length = (out.len() - start) as u32;
    out[start - 4..start].copy_from_slice(&length.to_le_bytes());
}
