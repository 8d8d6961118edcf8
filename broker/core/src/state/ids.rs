//! The window of ids that publishers gave, each with its message's position.

use std::collections::VecDeque;

use hashbrown::HashMap;
use tidings_wire::{Fields, Malformed, Timestamp};

use super::{Memory, put};

/// An id may be 64 KiB long. Nobody can make two with one digest, and so make another's message vanish.
pub(super) type Digest = [u8; 16];

pub(super) fn digest(id: &str) -> Digest {
    let mut digest = Digest::default();
    blake3::Hasher::new().update(id.as_bytes()).finalize_xof().fill(&mut digest);
    digest
}

#[derive(Default)]
pub(super) struct Ids {
    latest: HashMap<Digest, (u64, Timestamp)>,
    /// In the order of their positions.
    window: VecDeque<(Digest, u64, Timestamp)>,
}

impl Ids {
    /// The position of the message with this id, if it was stored at `oldest` or later.
    pub(super) fn find(&self, id: &Digest, oldest: Timestamp) -> Option<u64> {
        self.latest.get(id).filter(|(_, time)| *time >= oldest).map(|(position, _)| *position)
    }

    pub(super) fn remember(&mut self, id: Digest, position: u64, time: Timestamp) {
        self.latest.insert(id, (position, time));
        self.window.push_back((id, position, time));
    }

    /// Lets go of the committed ids that have left the window.
    pub(super) fn shed(&mut self, committed: u64, now: Timestamp, memory: &Memory) {
        let excess = self.window.partition_point(|&(_, position, _)| position < committed).saturating_sub(memory.ids);
        let (oldest, mut shed) = (now.before(memory.id_age), 0);
        while let Some((id, position, _)) =
            self.window.pop_front_if(|(_, position, time)| *position < committed && (shed < excess || *time < oldest))
        {
            self.forget(id, position);
            shed += 1;
        }
    }

    pub(super) fn forget_from(&mut self, first: u64) {
        while let Some((id, position, _)) = self.window.pop_back_if(|(_, position, _)| *position >= first) {
            self.forget(id, position);
        }
    }

    fn forget(&mut self, id: Digest, position: u64) {
        if self.latest.get(&id).is_some_and(|(latest, _)| *latest == position) {
            self.latest.remove(&id);
        }
    }

    pub(super) fn encode(&self, committed: u64, out: &mut Vec<u8>) {
        for (id, position, time) in self.window.iter().take_while(|(_, position, _)| *position < committed) {
            out.extend_from_slice(id);
            put(out, &[*position, time.as_micros().cast_unsigned()]);
        }
    }

    pub(super) fn decode(mut fields: Fields<'_>) -> Result<Self, Malformed> {
        let mut ids = Self::default();
        while !fields.0.is_empty() {
            ids.remember(fields.array()?, fields.u64()?, Timestamp::from_micros(fields.i64()?));
        }
        Ok(ids)
    }
}
