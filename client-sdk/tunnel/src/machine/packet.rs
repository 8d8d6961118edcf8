//! What one message between the ends holds, and its encryption.
//!
//! ```text
//! packet = version: u8 | session: u64 | number: u64 | sealed | tag: 16
//! sealed = kind: u8 | sequence: u64 | expected: u64 | gap: u64 | load
//! ```

use ring::aead::CHACHA20_POLY1305;
use tidings_rendezvous::{Keys, Suite};
use tidings_wire::Fields;

use crate::VERSION;

pub(crate) const SUITE: Suite = Suite { version: VERSION, context: "tidings tunnel 1", cipher: &CHACHA20_POLY1305 };

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Kind {
    Plain = 0,
    /// It is to be answered at once.
    Probe = 1,
    /// The session is over, and the load says why.
    Last = 2,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Head {
    /// Counts packets from 1. A load that is sent again gets a new one, so it serves as the nonce.
    pub(super) number: u64,
    pub(super) kind: Kind,
    /// Counts loads from 0. A packet without one has that of the next.
    pub(super) sequence: u64,
    /// The first load that its sender lacks.
    pub(super) expected: u64,
    /// The number of the latest packet that showed that load to be lost, or 0.
    pub(super) gap: u64,
}

impl Head {
    pub(super) fn seal(self, keys: &Keys, load: &[u8]) -> Vec<u8> {
        let counts = [self.sequence, self.expected, self.gap].map(u64::to_le_bytes);
        keys.seal(self.number, &[&[self.kind as u8], counts.as_flattened()].concat(), load)
    }

    /// `None` unless the far end made it.
    pub(super) fn open<'a>(keys: &Keys, packet: &'a mut [u8]) -> Option<(Self, &'a [u8])> {
        let (number, sealed) = keys.open(packet)?;
        let mut fields = Fields(sealed);
        let kind = *[Kind::Plain, Kind::Probe, Kind::Last].get(usize::from(fields.u8().ok()?))?;
        let (sequence, expected, gap) = (fields.u64().ok()?, fields.u64().ok()?, fields.u64().ok()?);
        Some((Self { number, kind, sequence, expected, gap }, fields.0))
    }
}
