//! The body of a request or an answer. Nothing is in the URL, which proxies log, or in headers, which they may strip.
//!
//! ```text
//! message = "TDL" | version: u8 | kind: u8 | hold: u8 | session: 16 bytes | offset: u64 | length: u32 | bytes
//! ```

use bytes::{Buf, BufMut, Bytes};

const MAGIC: &[u8; 4] = b"TDL\x01";

pub(super) const HEAD: usize = 34;
/// Of the stream in one message. Reverse proxies commonly refuse a body of 1 MiB.
pub(super) const MOST_BYTES: usize = 256 << 10;
/// Seconds that a request may be held. Proxies commonly give up after 30.
pub(super) const LONGEST_HOLD: u8 = 20;

pub(super) type SessionId = [u8; 16];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    /// Asks for a session.
    Open = 1,
    /// Bytes from `offset` on, in either direction.
    Bytes = 2,
    /// As `Bytes`, and then the end.
    Last = 3,
    /// Asks for the bytes from `offset` on, which confirms those before.
    Poll = 4,
    /// As `Poll`, from a caller that wants no bytes now.
    Watch = 5,
    /// Answers that all before `offset` has arrived.
    Taken = 6,
    /// The session is over, or unknown.
    Gone = 7,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Head {
    pub(super) kind: Kind,
    /// Seconds that the listener may wait for something to answer.
    pub(super) hold: u8,
    pub(super) session: SessionId,
    pub(super) offset: u64,
    pub(super) length: usize,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Flaw {
    CutShort,
    Foreign,
    /// The peer has named a byte that it cannot know of.
    OutOfStep,
}

impl Head {
    pub(super) fn new(kind: Kind, session: SessionId, offset: u64) -> Self {
        Self { kind, hold: 0, session, offset, length: 0 }
    }

    pub(super) fn decode(bytes: &[u8]) -> Result<Self, Flaw> {
        if !MAGIC.starts_with(&bytes[..bytes.len().min(MAGIC.len())]) {
            return Err(Flaw::Foreign);
        }
        let mut fields = bytes.get(MAGIC.len()..HEAD).ok_or(Flaw::CutShort)?;
        let (code, hold, session) = (fields.get_u8(), fields.get_u8(), fields.get_u128().to_be_bytes());
        let (offset, length) = (fields.get_u64(), fields.get_u32() as usize);
        let kinds = [Kind::Open, Kind::Bytes, Kind::Last, Kind::Poll, Kind::Watch, Kind::Taken, Kind::Gone];
        let kind = kinds.into_iter().find(|&kind| kind as u8 == code).ok_or(Flaw::Foreign)?;
        let most = if matches!(kind, Kind::Bytes | Kind::Last) { MOST_BYTES } else { 0 };
        if length <= most { Ok(Self { kind, hold, session, offset, length }) } else { Err(Flaw::Foreign) }
    }

    /// The head with `bytes` behind it.
    pub(super) fn encode(&self, bytes: &[u8]) -> Bytes {
        let mut message = Vec::with_capacity(HEAD + bytes.len());
        message.put_slice(MAGIC);
        message.put_slice(&[self.kind as u8, self.hold]);
        message.put_slice(&self.session);
        message.put_u64(self.offset);
        message.put_u32(self.length as u32);
        message.put_slice(bytes);
        message.into()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn a_head_is_read_as_written_and_no_part_of_it_is(
            (hold, session, offset) in any::<(u8, SessionId, u64)>(),
            length in 0..=MOST_BYTES,
            cut in 0..HEAD,
        ) {
            let head = Head { kind: Kind::Last, hold, session, offset, length };
            prop_assert_eq!(Head::decode(&head.encode(b"")), Ok(head));
            prop_assert_eq!(Head::decode(&head.encode(b"")[..cut]), Err(Flaw::CutShort));
        }

        #[test]
        fn a_changed_head_is_refused_or_is_within_bounds(at in 0..HEAD, byte: u8) {
            let mut bytes = Head::new(Kind::Bytes, [7; 16], 9).encode(b"").to_vec();
            bytes[at] = byte;
            if let Ok(head) = Head::decode(&bytes) {
                prop_assert!(head.length <= MOST_BYTES && head.encode(b"") == bytes);
            }
        }
    }
}
