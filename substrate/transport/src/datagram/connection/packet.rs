//! The datagrams of a link. `docs/udp.md` specifies them.
//!
//! ```text
//! datagram = version: u8 | kind: u8 | link: u64 | …
//! numbered = header | number: u64 | flags: u8 | [acknowledgement] | [offset: u64] | content | [tag]
//! ```

use std::ops::Range;
use std::time::Duration;

use crate::datagram::coding::{put_number, take_number};
use crate::datagram::{put_ranges, take_array, take_ranges};

/// The most ranges in an acknowledgement. Even at their longest they leave room in the smallest datagram.
pub(super) const MOST_RANGES: usize = 48;

const ACK: u8 = 1;
const LOSSY: u8 = 2;
const STREAM: u8 = 4;
const STREAM_END: u8 = 6;
const PING: u8 = 8;
const GONE: u8 = 10;
const FOLLOWED: u8 = 16;

/// How every datagram begins, in every version.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Header {
    pub(crate) version: u8,
    pub(crate) kind: u8,
    /// Chosen at random by the caller, so that nobody off the path can name the link.
    pub(crate) link: u64,
}

impl Header {
    pub(crate) const SIZE: usize = 10;
    pub(crate) const VERSION: u8 = 1;

    /// The kinds that have a number. The handshake has the others.
    pub(crate) const PLAIN: u8 = 5;
    pub(crate) const SEALED: u8 = 6;

    pub(crate) fn new(kind: u8, link: u64) -> Self {
        Self { version: Self::VERSION, kind, link }
    }

    pub(crate) fn put(self, out: &mut Vec<u8>) {
        out.extend_from_slice(&[self.version, self.kind]);
        out.extend_from_slice(&self.link.to_le_bytes());
    }

    pub(crate) fn take(input: &mut &[u8]) -> Option<Self> {
        let [version, kind, link @ ..] = take_array::<{ Self::SIZE }>(input)?;
        Some(Self { version, kind, link: u64::from_le_bytes(link) })
    }
}

/// What has arrived, and by its gaps what has not.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Ack {
    /// Numbers of datagrams, from the highest down.
    pub(super) ranges: Vec<Range<u64>>,
    /// How long ago the highest arrived.
    pub(super) delay: Duration,
    /// The first offset of the stream that there is no room for.
    pub(super) credit: u64,
}

impl Ack {
    pub(super) fn contains(&self, number: u64) -> bool {
        self.ranges.get(self.ranges.partition_point(|it| it.start > number)).is_some_and(|it| number < it.end)
    }
}

/// What a numbered datagram holds beside its acknowledgement. All but `Nothing` and `Gone` are acknowledged in turn.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Content<'a> {
    Nothing,
    Lossy(&'a [u8]),
    /// If it is the last, its final byte only stands for the end. So the end is repaired like any other byte.
    Stream {
        offset: u64,
        bytes: &'a [u8],
        is_last: bool,
    },
    /// Asks for an acknowledgement at once. Padding may follow.
    Ping,
    /// The sender has forgotten the link.
    Gone,
}

/// The part of a numbered datagram that is encrypted where there are keys.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Body<'a> {
    pub(super) ack: Option<Ack>,
    pub(super) content: Content<'a>,
    /// More comes right behind it, so that one acknowledgement can do for a whole batch.
    pub(super) is_followed: bool,
}

impl<'a> Body<'a> {
    pub(super) fn new(ack: Option<Ack>, content: Content<'a>) -> Self {
        Self { ack, content, is_followed: false }
    }

    /// Returns where the flags are, for [`Body::amend`].
    pub(super) fn put(&self, out: &mut Vec<u8>) -> usize {
        let flags_at = out.len();
        let flags = match self.content {
            Content::Nothing => 0,
            Content::Lossy(_) => LOSSY,
            Content::Stream { is_last: false, .. } => STREAM,
            Content::Stream { is_last: true, .. } => STREAM_END,
            Content::Ping => PING,
            Content::Gone => GONE,
        };
        out.push(flags | if self.ack.is_some() { ACK } else { 0 } | if self.is_followed { FOLLOWED } else { 0 });
        if let Some(ack) = &self.ack {
            put_number(out, ack.credit);
            put_number(out, ack.delay.as_micros() as u64);
            put_ranges(out, ack.ranges.iter().cloned());
        }
        match self.content {
            Content::Lossy(bytes) => out.extend_from_slice(bytes),
            Content::Stream { offset, bytes, .. } => {
                out.extend_from_slice(&offset.to_le_bytes());
                out.extend_from_slice(bytes);
            }
            Content::Nothing | Content::Ping | Content::Gone => {}
        }
        flags_at
    }

    /// Adds what is known only once a piece of the stream has been written.
    pub(super) fn amend(flags: &mut u8, is_last: bool, is_followed: bool) {
        *flags |= if is_last { STREAM_END } else { 0 } | if is_followed { FOLLOWED } else { 0 };
    }

    pub(super) fn parse(mut input: &'a [u8]) -> Option<Self> {
        let [flags] = take_array(&mut input)?;
        let ack = if flags & ACK == 0 {
            None
        } else {
            let (credit, delay) = (take_number(&mut input)?, Duration::from_micros(take_number(&mut input)?));
            Some(Ack { credit, delay, ranges: take_ranges(&mut input, MOST_RANGES)? })
        };
        let content = match flags & !(ACK | FOLLOWED) {
            0 => Content::Nothing,
            LOSSY => Content::Lossy(input),
            kind @ (STREAM | STREAM_END) => {
                let offset = u64::from_le_bytes(take_array(&mut input)?);
                Content::Stream { offset, bytes: Some(input).filter(|it| !it.is_empty())?, is_last: kind == STREAM_END }
            }
            PING => Content::Ping,
            GONE => Content::Gone,
            _ => return None,
        };
        Some(Self { ack, content, is_followed: flags & FOLLOWED != 0 })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn a_body_is_read_as_it_was_written(
            bounds in prop::collection::btree_set(any::<u64>(), 0..2 * MOST_RANGES),
            (credit, delay, offset, is_last, has_ack, is_followed) in any::<(u64, u64, u64, bool, bool, bool)>(),
            bytes in prop::collection::vec(any::<u8>(), 1..50),
        ) {
            let ranges = Vec::from_iter(bounds).rchunks_exact(2).map(|pair| pair[0]..pair[1]).collect();
            let ack = has_ack.then_some(Ack { ranges, delay: Duration::from_micros(delay), credit });
            let stream = Content::Stream { offset, bytes: &bytes, is_last };
            for content in [Content::Nothing, Content::Lossy(&bytes), stream, Content::Ping, Content::Gone] {
                let (body, mut written) = (Body { ack: ack.clone(), content, is_followed }, Vec::new());
                body.put(&mut written);
                prop_assert!(written.len() - bytes.len().min(written.len()) < 1100);
                prop_assert_eq!(Body::parse(&written), Some(body));
            }
        }
    }
}
