//! What one message between the ends holds, and its encryption.
//!
//! ```text
//! packet = version: u8 | session: u64 | number: u64 | sealed | tag: 16
//! sealed = kind: u8 | sequence: u64 | expected: u64 | gap: u64 | load
//! ```

use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, Nonce, UnboundKey};
use tidings_wire::Fields;

use super::Side;
use crate::VERSION;

/// The bytes that brokers can read.
const CLEAR: usize = 17;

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

/// One session's id, and its key for each direction.
pub(crate) struct Keys {
    pub(super) session: u64,
    sealing: LessSafeKey,
    opening: LessSafeKey,
}

impl Keys {
    pub(crate) const MATERIAL: usize = 72;

    pub(crate) fn new(material: &[u8; Self::MATERIAL], side: Side) -> Self {
        let key = |at: usize| {
            LessSafeKey::new(UnboundKey::new(&CHACHA20_POLY1305, &material[at..at + 32]).expect("a key has 32 bytes"))
        };
        let (sealing, opening) = if side == Side::Listening { (key(8), key(40)) } else { (key(40), key(8)) };
        Self { session: u64::from_le_bytes(material.as_chunks().0[0]), sealing, opening }
    }

    pub(super) fn seal(&self, head: Head, load: &[u8]) -> Vec<u8> {
        let mut packet = Vec::with_capacity(load.len() + 64);
        packet.push(VERSION);
        packet.extend([self.session, head.number].map(u64::to_le_bytes).as_flattened());
        packet.push(head.kind as u8);
        packet.extend([head.sequence, head.expected, head.gap].map(u64::to_le_bytes).as_flattened());
        packet.extend_from_slice(load);
        let (clear, sealed) = packet.split_at_mut(CLEAR);
        let tag = self.sealing.seal_in_place_separate_tag(nonce(head.number), Aad::from(clear), sealed);
        packet.extend(tag.expect("a packet is far shorter than the cipher allows").as_ref());
        packet
    }

    /// `None` unless the far end made it.
    pub(super) fn open<'a>(&self, packet: &'a mut [u8]) -> Option<(Head, &'a [u8])> {
        let (clear, sealed) = packet.split_at_mut_checked(CLEAR)?;
        let number = u64::from_le_bytes(*clear.last_chunk()?);
        let mut fields = Fields(self.opening.open_in_place(nonce(number), Aad::from(clear), sealed).ok()?);
        let kind = *[Kind::Plain, Kind::Probe, Kind::Last].get(usize::from(fields.u8().ok()?))?;
        let (sequence, expected, gap) = (fields.u64().ok()?, fields.u64().ok()?, fields.u64().ok()?);
        Some((Head { number, kind, sequence, expected, gap }, fields.0))
    }
}

/// The session that a packet claims to belong to.
pub(crate) fn session_of(packet: &[u8]) -> Option<u64> {
    Fields(packet.strip_prefix(&[VERSION])?).u64().ok()
}

fn nonce(number: u64) -> Nonce {
    let mut nonce = [0; 12];
    nonce[4..].copy_from_slice(&number.to_le_bytes());
    Nonce::assume_unique_for_key(nonce)
}
