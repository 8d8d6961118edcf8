//! Frames, which links carry, and the packets that they add up to.
//!
//! ```text
//! frame = length of payload: u16 | channel: u8 | flags: u8 | payload
//! ```
//!
//! A packet is the payloads of one channel's frames, up to the first without the `MORE` flag.

use crate::units::show_size;
use crate::{Code, Refusal};

const HEADER: usize = 4;
const MORE: u8 = 1;

/// The most that a frame's payload holds, so that a whole frame is at most 64 KiB.
pub const MAX_PAYLOAD: usize = (64 << 10) - HEADER;

/// Frames keep their order within a channel. Between channels they need not.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Channel {
    /// Everything whose order matters.
    Main = 0,
    /// Packets that may come between the frames of one on the main channel.
    Urgent = 1,
}

/// One frame, borrowed from a buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Frame<'a> {
    /// Its channel.
    pub channel: Channel,
    /// Whether its packet goes on in the channel's next frame.
    pub more: bool,
    /// Its part of the packet.
    pub payload: &'a [u8],
}

impl<'a> Frame<'a> {
    /// Takes the first frame off `input`, or returns `None` if it has not all arrived.
    pub fn take(input: &mut &'a [u8]) -> Result<Option<Self>, Refusal> {
        let Some((&header, rest)) = input.split_first_chunk::<HEADER>() else { return Ok(None) };
        let length = u16::from_le_bytes([header[0], header[1]]).into();
        let (channel, more) = match (length, header[2], header[3]) {
            (1..=MAX_PAYLOAD, 0, flags @ (0 | MORE)) => (Channel::Main, flags == MORE),
            (1..=MAX_PAYLOAD, 1, flags @ (0 | MORE)) => (Channel::Urgent, flags == MORE),
            (0..=MAX_PAYLOAD, ..) | (_, 2.., _) => {
                let cause = format_args!(
                    "the bytes `{}` do not begin a frame of the Tidings protocol; check the URL's scheme and port",
                    header.escape_ascii()
                );
                return Err(Refusal::new(Code::Protocol, cause));
            }
            _ => return Err(Refusal::new(Code::Protocol, "a frame is longer than 64KiB; split the packet")),
        };
        let Some((payload, rest)) = rest.split_at_checked(length) else { return Ok(None) };
        *input = rest;
        Ok(Some(Self { channel, more, payload }))
    }
}

/// The length of the whole frames that begin `frames`: as many as `most` bytes hold, and at least one. Urgent frames may
/// be sent after them.
pub fn whole_frames(frames: &[u8], most: usize) -> usize {
    let mut end = 0;
    while let Some(&[low, high, ..]) = frames.get(end..) {
        let next = end + HEADER + usize::from(u16::from_le_bytes([low, high]));
        if end > 0 && next > most {
            break;
        }
        end = next;
    }
    end.min(frames.len())
}

/// Joins frames into packets.
#[derive(Debug)]
pub struct Assembler {
    /// For each channel.
    partial: [Vec<u8>; 2],
    complete: Option<Channel>,
    largest: usize,
}

impl Assembler {
    /// One that refuses packets of more than `largest` bytes.
    pub fn new(largest: usize) -> Self {
        Self { partial: Default::default(), complete: None, largest }
    }

    /// Takes frames off `input` until a packet is whole. `None` means that more input is needed.
    pub fn next<'s, 'i: 's>(&'s mut self, input: &mut &'i [u8]) -> Result<Option<&'s [u8]>, Refusal> {
        if let Some(channel) = self.complete.take() {
            self.partial[channel as usize] = Vec::new();
        }
        while let Some(frame) = Frame::take(input)? {
            let partial = &mut self.partial[frame.channel as usize];
            if !frame.more && partial.is_empty() {
                return Ok(Some(frame.payload));
            }
            if partial.len() + frame.payload.len() > self.largest {
                return Err(Refusal::limit("a packet", show_size(self.largest as u64), "limits.message_size"));
            }
            partial.extend_from_slice(frame.payload);
            if !frame.more {
                self.complete = Some(frame.channel);
                return Ok(Some(&self.partial[frame.channel as usize]));
            }
        }
        Ok(None)
    }
}

/// Frames waiting to be sent. The last packet stays open, so that what follows can share it.
#[derive(Debug, Default)]
pub struct FrameBuffer {
    bytes: Vec<u8>,
    /// Where the open packet's header is.
    open: Option<usize>,
    is_urgent: bool,
    /// The number that a publish must have to join the open packet.
    pub(crate) next_number: u64,
}

impl FrameBuffer {
    /// One whose packets all take the urgent channel.
    pub fn urgent() -> Self {
        Self { is_urgent: true, ..Self::default() }
    }

    /// How many bytes are waiting.
    pub fn len(&self) -> usize {
        self.bytes.len()
    }

    /// Whether nothing is waiting.
    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    /// Makes room for that many more bytes at once.
    pub fn reserve(&mut self, bytes: usize) {
        self.bytes.reserve(bytes);
    }

    /// Appends whole frames.
    pub fn extend(&mut self, frames: &[u8]) {
        self.close();
        self.bytes.extend_from_slice(frames);
    }

    /// Takes out all that is waiting, as whole frames.
    pub fn take(&mut self) -> Vec<u8> {
        self.close();
        std::mem::take(&mut self.bytes)
    }

    /// Opens a packet, to be appended to the buffer returned.
    #[inline]
    pub(crate) fn begin(&mut self, channel: Channel) -> &mut Vec<u8> {
        self.close();
        self.open = Some(self.bytes.len());
        self.bytes.extend_from_slice(&[0, 0, if self.is_urgent { Channel::Urgent } else { channel } as u8, 0]);
        &mut self.bytes
    }

    /// The open packet, if `extra` more bytes would still fit in its frame.
    #[inline]
    pub(crate) fn open_with_room(&mut self, extra: usize) -> Option<&mut [u8]> {
        let packet = &mut self.bytes[self.open? + HEADER..];
        (packet.len() + extra <= MAX_PAYLOAD).then_some(packet)
    }

    /// Where the open packet goes on.
    #[inline]
    pub(crate) fn tail(&mut self) -> &mut Vec<u8> {
        &mut self.bytes
    }

    #[inline]
    fn close(&mut self) {
        let Some(start) = self.open.take() else { return };
        let length = self.bytes.len() - start - HEADER;
        self.bytes[start..start + 2].copy_from_slice(&(length.min(MAX_PAYLOAD) as u16).to_le_bytes());
        if length > MAX_PAYLOAD {
            self.spill(start);
        }
    }

    #[cold]
    fn spill(&mut self, start: usize) {
        self.bytes[start + 3] = MORE;
        let rest = self.bytes.split_off(start + HEADER + MAX_PAYLOAD);
        let mut pieces = rest.chunks(MAX_PAYLOAD).peekable();
        while let Some(piece) = pieces.next() {
            self.bytes.extend_from_slice(&(piece.len() as u16).to_le_bytes());
            self.bytes.extend_from_slice(&[self.bytes[start + 2], if pieces.peek().is_some() { MORE } else { 0 }]);
            self.bytes.extend_from_slice(piece);
        }
    }
}
