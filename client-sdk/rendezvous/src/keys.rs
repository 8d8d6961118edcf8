//! The encryption of what goes between the inboxes.
//!
//! ```text
//! packet = version: u8 | session: u64 | number: u64 | sealed | tag: 16
//! ```

use ring::aead::{Aad, Algorithm, LessSafeKey, Nonce, UnboundKey};
use tidings_wire::Fields;

/// The bytes that brokers can read.
const CLEAR: usize = 17;

/// What sets one protocol's keys and packets apart from another's.
pub struct Suite {
    /// The first byte of each packet.
    pub version: u8,
    /// From which BLAKE3 derives the keys.
    pub context: &'static str,
    /// One with a key of 32 bytes.
    pub cipher: &'static Algorithm,
}

impl Suite {
    /// The session that a packet claims to belong to.
    pub fn session_of(&self, packet: &[u8]) -> Option<u64> {
        Fields(packet.strip_prefix(&[self.version])?).u64().ok()
    }
}

/// An end's part in the meeting.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    /// It sent the request.
    Asking,
    /// It replied.
    Answering,
}

/// One session's id, and its key for each direction.
pub struct Keys {
    /// The same at both ends.
    pub session: u64,
    version: u8,
    sealing: LessSafeKey,
    opening: LessSafeKey,
}

impl Keys {
    /// The bytes from which they are made.
    pub const MATERIAL: usize = 72;
    /// The bytes that follow what is sealed.
    pub const TAG: usize = 16;

    /// Both ends give the same material.
    pub fn new(suite: &Suite, material: &[u8; Self::MATERIAL], role: impl Into<Role>) -> Self {
        let key = |at: usize| {
            LessSafeKey::new(UnboundKey::new(suite.cipher, &material[at..at + 32]).expect("a key has 32 bytes"))
        };
        let (sealing, opening) = if role.into() == Role::Asking { (key(8), key(40)) } else { (key(40), key(8)) };
        Self { session: u64::from_le_bytes(material.as_chunks().0[0]), version: suite.version, sealing, opening }
    }

    /// Makes a packet of a head and a load. The number is the nonce, so an end must never give one twice.
    pub fn seal(&self, number: u64, head: &[u8], load: &[u8]) -> Vec<u8> {
        let mut packet = Vec::with_capacity(CLEAR + head.len() + load.len() + Self::TAG);
        packet.push(self.version);
        for part in [[self.session, number].map(u64::to_le_bytes).as_flattened(), head, load] {
            packet.extend_from_slice(part);
        }
        let (clear, sealed) = packet.split_at_mut(CLEAR);
        let tag = self.sealing.seal_in_place_separate_tag(nonce(number), Aad::from(clear), sealed);
        packet.extend(tag.expect("a packet is far shorter than the cipher allows").as_ref());
        packet
    }

    /// Its number and what was sealed, if the far end made it.
    pub fn open<'a>(&self, packet: &'a mut [u8]) -> Option<(u64, &'a [u8])> {
        let (clear, sealed) = packet.split_at_mut_checked(CLEAR)?;
        let number = u64::from_le_bytes(*clear.last_chunk()?);
        Some((number, self.opening.open_in_place(nonce(number), Aad::from(clear), sealed).ok()?))
    }
}

fn nonce(number: u64) -> Nonce {
    let mut nonce = [0; 12];
    nonce[4..].copy_from_slice(&number.to_le_bytes());
    Nonce::assume_unique_for_key(nonce)
}
