//! Frames.
//!
//! ```text
//! size of the whole: u32 | offset of the body, in words: u8 | kind: u8 | channel: u16 | ignored | body
//! ```

use serde::Serialize;

use crate::fault::{FRAMING_ERROR, Fault};

pub(crate) const AMQP_HEADER: [u8; 8] = *b"AMQP\x00\x01\x00\x00";
pub(crate) const SASL_HEADER: [u8; 8] = *b"AMQP\x03\x01\x00\x00";

/// A frame without a body.
pub(crate) const HEART_BEAT: [u8; 8] = [0, 0, 0, 8, 2, 0, 0, 0];

/// The most bytes in a frame, either way.
pub(crate) const LARGEST_FRAME: usize = 256 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum FrameKind {
    Amqp = 0,
    Sasl = 1,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Frame<'a> {
    pub(crate) channel: u16,
    pub(crate) body: &'a [u8],
}

impl<'a> Frame<'a> {
    /// Takes the frame at the start of `unread`, if all of it is there.
    #[inline]
    pub(crate) fn next(unread: &mut &'a [u8], expected: FrameKind) -> Result<Option<Self>, Fault> {
        let Some(&[a, b, c, d, words, kind, high, low]) = unread.first_chunk() else { return Ok(None) };
        let (size, offset) = (u32::from_be_bytes([a, b, c, d]) as usize, 4 * usize::from(words));
        if size > LARGEST_FRAME {
            let cause = format_args!("a frame of {size} bytes passes the max-frame-size of {LARGEST_FRAME}");
            return Err(Fault::new(FRAMING_ERROR, cause));
        } else if offset < HEART_BEAT.len() || offset > size || kind != expected as u8 {
            return Err(Fault::new(FRAMING_ERROR, "this is not AMQP 1.0: a frame's header is malformed"));
        }
        let channel = u16::from_be_bytes([high, low]);
        Ok(unread.split_off(..size).map(|frame| Self { channel, body: &frame[offset..] }))
    }
}

#[inline]
pub(super) fn frame_header(size: usize, kind: FrameKind, channel: u16) -> [u8; 8] {
    let ([a, b, c, d], [high, low]) = ((size as u32).to_be_bytes(), channel.to_be_bytes());
    [a, b, c, d, 2, kind as u8, high, low]
}

/// Appends a frame whose body `write` appends.
#[inline]
pub(super) fn frame_with(kind: FrameKind, channel: u16, out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>)) {
    let start = out.len();
    out.extend_from_slice(&HEART_BEAT);
    write(out);
    let header = frame_header(out.len() - start, kind, channel);
    out[start..][..header.len()].copy_from_slice(&header);
}

/// Appends one of the rare performatives.
pub(crate) fn put_frame(kind: FrameKind, channel: u16, performative: &impl Serialize, out: &mut Vec<u8>) {
    match serde_amqp::to_vec(performative) {
        Ok(body) => frame_with(kind, channel, out, |out| out.extend_from_slice(&body)),
        Err(cause) => tracing::warn!(%cause, "an AMQP frame cannot be encoded"),
    }
}
