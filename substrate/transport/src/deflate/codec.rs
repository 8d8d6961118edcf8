//! Turns runs of frames into deflated frames, and back. It does no I/O.
//!
//! ```text
//! deflated frame = length: u16 | channel: u8 | flags: 2 | a deflate stream (RFC 1951) of one piece
//! piece          = whole, plain frames of that channel: at most 64 KiB
//! ```
//!
//! No piece refers to another, so the tables of deflate belong to a thread and not to a link.

use std::cell::RefCell;

use flate2::{Compress, Compression, Decompress, FlushCompress, FlushDecompress, Status};
use tidings_wire::frame::{Channel, Frame};
use tidings_wire::{Code, Refusal};

const HEADER: usize = 4;
const DEFLATED: u8 = 2;
const LARGEST_PIECE: usize = 64 << 10;
/// Receipts, credits and heartbeats are not worth trying.
const SMALLEST_PIECE: usize = 160;
const LEVEL: u32 = 3;
/// Of traffic that never shrinks, one part in so many is still tried.
const MOST_SKIPPED: usize = 64;

thread_local! {
    static DEFLATER: RefCell<Compress> = RefCell::new(Compress::new(Compression::new(LEVEL), false));
    /// With room for a byte too many.
    static INFLATER: RefCell<(Decompress, Vec<u8>)> = RefCell::new((Decompress::new(false), vec![0; LARGEST_PIECE + 1]));
}

/// The sender's side.
#[derive(Debug, Default)]
pub struct Packer {
    /// The bytes to let pass before the next try, and how many times its length the next failure adds.
    skip: usize,
    penalty: usize,
}

impl Packer {
    /// Takes a piece off `frames` and appends it to `out`, deflated if that is shorter. `None` unless they begin with a
    /// whole frame.
    pub fn pack(&mut self, frames: &mut &[u8], out: &mut Vec<u8>) -> Option<Channel> {
        let (channel, piece) = first_piece(frames)?;
        *frames = &frames[piece.len()..];
        if piece.len() < SMALLEST_PIECE || piece.len() <= self.skip {
            self.skip = self.skip.saturating_sub(piece.len());
            out.extend_from_slice(piece);
            return Some(channel);
        }
        let start = out.len();
        if !deflate(piece, channel, out) {
            out.truncate(start);
            out.extend_from_slice(piece);
        }
        let has_paid = out.len() - start < piece.len() - piece.len() / 16;
        *self = match has_paid {
            true => Self::default(),
            false => Self { skip: self.penalty * piece.len(), penalty: (2 * self.penalty).clamp(1, MOST_SKIPPED) },
        };
        Some(channel)
    }
}

/// As many frames of one channel as a piece holds.
fn first_piece(frames: &[u8]) -> Option<(Channel, &[u8])> {
    let within = &frames[..frames.len().min(LARGEST_PIECE)];
    let mut rest = within;
    let channel = Frame::take(&mut rest).ok()??.channel;
    while rest.get(2) == Some(&(channel as u8)) && matches!(Frame::take(&mut rest), Ok(Some(_))) {}
    Some((channel, &within[..within.len() - rest.len()]))
}

/// `false` if the frame would be no shorter than the piece.
fn deflate(piece: &[u8], channel: Channel, out: &mut Vec<u8>) -> bool {
    let start = out.len();
    // Room for the worst, so that every stream is finished.
    out.resize(start + HEADER + piece.len() + piece.len() / 8 + 64, 0);
    let (status, length) = DEFLATER.with_borrow_mut(|deflater| {
        deflater.reset();
        (deflater.compress(piece, &mut out[start + HEADER..], FlushCompress::Finish), deflater.total_out() as usize)
    });
    let [low, high] = (length as u16).to_le_bytes();
    out[start..start + HEADER].copy_from_slice(&[low, high, channel as u8, DEFLATED]);
    out.truncate(start + HEADER + length);
    matches!(status, Ok(Status::StreamEnd)) && HEADER + length < piece.len()
}

/// Takes a frame off `input`, gives `emit` the plain frames that it stands for, and says how long those are. `None` if it
/// has not all arrived. After an error nothing is taken.
pub fn unpack(input: &mut &[u8], emit: impl FnOnce(&[u8])) -> Result<Option<usize>, Refusal> {
    let all = *input;
    let &[low, high, channel @ 0..=1, DEFLATED, ref rest @ ..] = all else {
        let Some(frame) = Frame::take(input)? else { return Ok(None) };
        emit(&all[..HEADER + frame.payload.len()]);
        return Ok(Some(HEADER + frame.payload.len()));
    };
    let Some((stream, rest)) = rest.split_at_checked(u16::from_le_bytes([low, high]).into()) else { return Ok(None) };
    INFLATER.with_borrow_mut(|(inflater, room)| {
        inflater.reset(false);
        let status = inflater.decompress(stream, room, FlushDecompress::Finish);
        let piece = &room[..inflater.total_out() as usize];
        let fault = if piece.len() > LARGEST_PIECE {
            "inflates to more than 64KiB; deflate less at a time"
        } else if !matches!(status, Ok(Status::StreamEnd)) || inflater.total_in() != stream.len() as u64 {
            "is damaged"
        } else if first_piece(piece).is_none_or(|(its, whole)| its as u8 != channel || whole.len() < piece.len()) {
            "holds something else than whole, plain frames of its own channel"
        } else {
            emit(piece);
            *input = rest;
            return Ok(Some(piece.len()));
        };
        Err(Refusal::new(Code::Protocol, format_args!("a deflated frame {fault}")))
    })
}

#[cfg(test)]
pub(super) mod tests {
    use std::io::Write;

    use flate2::write::DeflateEncoder;
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    pub(crate) fn frame(channel: u8, flags: u8, payload: &[u8]) -> Vec<u8> {
        [&(payload.len() as u16).to_le_bytes()[..], &[channel, flags], payload].concat()
    }

    fn deflated(channel: u8, piece: &[u8]) -> Vec<u8> {
        let mut encoder = DeflateEncoder::new(Vec::new(), Compression::best());
        encoder.write_all(piece).unwrap();
        frame(channel, DEFLATED, &encoder.finish().unwrap())
    }

    fn noise(seed: u64, length: usize) -> Vec<u8> {
        let mut bytes = vec![0; length];
        fastrand::Rng::with_seed(seed).fill(&mut bytes);
        bytes
    }

    fn packed(packer: &mut Packer, mut frames: &[u8]) -> Vec<u8> {
        let mut out = Vec::new();
        while packer.pack(&mut frames, &mut out).is_some() {}
        assert!(frames.is_empty());
        out
    }

    fn unpacked(mut input: &[u8]) -> Result<Vec<u8>, Refusal> {
        let mut frames = Vec::new();
        while unpack(&mut input, |piece| frames.extend_from_slice(piece))?.is_some() {}
        Ok(frames)
    }

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(64))]

        #[test]
        fn frames_come_back_and_never_grow(
            shapes in vec((0..2_u8, 0..2_u8, prop_oneof![1..600_usize, 65_500..=65_532_usize], any::<Option<u64>>()), 0..12),
            cut: prop::sample::Index,
        ) {
            let payload = |length, seed: Option<u64>| seed.map_or_else(|| vec![7; length], |seed| noise(seed, length));
            let frames = shapes.into_iter().map(|(channel, more, length, seed)| frame(channel, more, &payload(length, seed)));
            let frames = frames.collect::<Vec<_>>().concat();
            let wire = packed(&mut Packer::default(), &frames);
            prop_assert!(wire.len() <= frames.len());
            prop_assert!(frames.starts_with(&unpacked(&wire[..cut.index(wire.len() + 1)]).unwrap()));
            prop_assert!(unpacked(&wire).unwrap() == frames);
        }

        #[test]
        fn damage_gives_an_error_or_whole_frames(place: prop::sample::Index, byte: u8) {
            let mut wire = deflated(0, &frame(0, 0, b"<a>tick</a>").repeat(50));
            *place.get_mut(&mut wire) = byte;
            let frames = unpacked(&wire).unwrap_or_default();
            let mut rest = frames.as_slice();
            while Frame::take(&mut rest).unwrap().is_some() {}
            prop_assert!(rest.is_empty());
        }
    }

    #[test]
    fn a_piece_is_bounded_whole_plain_and_of_one_channel() {
        let (full, small) = (frame(0, 0, &[0; LARGEST_PIECE - HEADER]), frame(0, 0, b"a"));
        assert_eq!(unpacked(&deflated(0, &full)).as_ref(), Ok(&full));
        let faults = [
            (deflated(0, &[&full[..], &small].concat()), "more than 64KiB"),
            (deflated(0, &full.repeat(256)), "more than 64KiB"),
            (deflated(0, &deflated(0, &full)), "plain frames"),
            (deflated(1, &small), "own channel"),
            (deflated(0, &full[..99]), "whole"),
            (deflated(0, b""), "whole"),
            (frame(0, DEFLATED, b""), "damaged"),
        ];
        for (wire, fault) in faults {
            assert!(unpacked(&wire).unwrap_err().message.contains(fault), "{fault}");
        }
    }

    #[test]
    fn noise_is_seldom_tried_and_text_is_soon_found_again() {
        let (mut packer, text) = (Packer::default(), frame(0, 0, &[b'a'; 1000]));
        let mut is_tried = |seed| {
            let was_due = packer.skip < text.len();
            packed(&mut packer, &frame(0, 0, &noise(seed, 1000)));
            was_due
        };
        assert!((0..1000).filter(|&seed| is_tried(seed)).count() < 25);
        let missed = (0..1000).filter(|_| packed(&mut packer, &text) == text).count();
        assert!(missed <= MOST_SKIPPED);
    }
}
