//! The key epoch below which a sealed topic takes no message.

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use tidings_wire::{Fields, Malformed};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct KeyFence {
    /// Epochs count within one charter.
    pub(crate) charter: u64,
    pub(crate) epoch: u32,
}

impl KeyFence {
    pub(crate) fn is_after(self, other: Self) -> bool {
        self.charter == other.charter && self.epoch > other.epoch
    }

    /// The fence that stands once this one is raised where `earlier` stood.
    pub(crate) fn over(self, earlier: Option<Self>) -> Self {
        earlier.filter(|earlier| earlier.is_after(self)).unwrap_or(self)
    }

    pub(crate) fn encode(self) -> Bytes {
        [&self.epoch.to_le_bytes()[..], &self.charter.to_le_bytes()].concat().into()
    }

    pub(super) fn decode(mut fields: Fields<'_>) -> Result<Self, Malformed> {
        Ok(Self { epoch: fields.u32()?, charter: fields.u64()? })
    }
}
