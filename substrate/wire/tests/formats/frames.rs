use proptest::collection::vec;
use proptest::prelude::*;
use tidings_wire::frame::{Assembler, Frame, FrameBuffer, MAX_PAYLOAD, whole_frames};
use tidings_wire::packet::PublishHead;
use tidings_wire::{Code, Draft, Refusal};

use crate::records::encode;
use crate::seeded;

/// The packets in a stream that arrives in these pieces.
pub(crate) fn assemble<'a>(
    pieces: impl IntoIterator<Item = &'a [u8]>,
    largest: usize,
) -> Result<Vec<Vec<u8>>, Refusal> {
    let (mut assembler, mut unread, mut packets) = (Assembler::new(largest), Vec::new(), Vec::new());
    for piece in pieces {
        unread.extend_from_slice(piece);
        let mut rest = unread.as_slice();
        while let Some(packet) = assembler.next(&mut rest)? {
            packets.push(packet.to_vec());
        }
        unread.drain(..unread.len() - rest.len());
    }
    Ok(packets)
}

fn frame(channel: u8, more: bool, payload: &[u8]) -> Vec<u8> {
    [&(payload.len() as u16).to_le_bytes()[..], &[channel, more.into()], payload].concat()
}

proptest! {
    #![proptest_config(seeded(200))]

    /// Each packet is in several frames, and before each of those an urgent one may overtake it.
    #[test]
    fn a_stream_that_is_split_at_any_byte_gives_the_same_packets(
        packets in vec(vec((vec(any::<u8>(), 1..8), any::<Option<u8>>()), 1..4), 1..5),
    ) {
        let (mut stream, mut expected) = (Vec::new(), Vec::new());
        for parts in &packets {
            for (number, (part, urgent)) in (1..).zip(parts) {
                stream.extend(urgent.iter().flat_map(|&byte| frame(1, false, &[byte])));
                expected.extend(urgent.map(|byte| vec![byte]));
                stream.extend(frame(0, number < parts.len(), part));
            }
            expected.push(parts.iter().flat_map(|(part, _)| part.clone()).collect());
        }

        prop_assert_eq!(&assemble(stream.chunks(1), 100).unwrap(), &expected);
        for at in 0..=stream.len() {
            prop_assert_eq!(&assemble([&stream[..at], &stream[at..]], 100).unwrap(), &expected);
        }
    }

    #[test]
    fn large_packets_of_both_channels_survive_being_sent_in_alternate_pieces(
        lengths in [0..200_000usize, 0..200_000usize],
        most in 0..150_000usize,
    ) {
        let records = [0, 1].map(|at| encode(&Draft::new("a", &vec![at as u8; lengths[at]])));
        let mut buffers = [FrameBuffer::default(), FrameBuffer::urgent()];
        let streams = [0, 1].map(|at| {
            buffers[at].publish_record(PublishHead::default(), &records[at]);
            buffers[at].take()
        });

        let (mut unsent, mut pieces) = (streams.each_ref().map(Vec::as_slice), Vec::new());
        while unsent.iter().any(|frames| !frames.is_empty()) {
            pieces.extend(unsent.iter_mut().filter_map(|frames| frames.split_off(..whole_frames(frames, most))));
        }

        prop_assert!(pieces.iter().all(|piece| piece.len() <= most.max(64 << 10)));
        let mut received: Vec<_> = assemble(pieces, usize::MAX).unwrap().iter().map(|it| it[17..].to_vec()).collect();
        received.sort_by_key(|record| *record != records[0]);
        prop_assert!(received == records);
    }

    #[test]
    fn garbage_has_one_outcome_however_it_is_split(
        stream in vec(prop_oneof![6 => Just(0u8), 3 => 1..4u8, 1 => any::<u8>()], 0..24),
    ) {
        prop_assert_eq!(assemble(stream.chunks(1), 4), assemble([&stream[..]], 4));
    }
}

#[test]
fn packets_around_the_size_of_a_frame_spill_and_are_joined_again() {
    let overhead = 17 + encode(&Draft::new("a", b"")).len();
    for length in [1, 2, 3].into_iter().flat_map(|frames| frames * MAX_PAYLOAD - 1..=frames * MAX_PAYLOAD + 1) {
        let body: Vec<_> = (0..length - overhead).map(|at| (at % 251) as u8).collect();
        let (draft, mut buffer) = (Draft::new("a", &body), FrameBuffer::default());
        buffer.publish(PublishHead::default(), &draft, length - 17);
        buffer.heartbeat();
        let stream = buffer.take();

        let mut rest = stream.as_slice();
        let frames = std::iter::from_fn(|| Frame::take(&mut rest).unwrap()).count();
        assert_eq!(frames, length.div_ceil(MAX_PAYLOAD) + 1);
        let expected = vec![[&[5][..], &[0; 16], &encode(&draft)].concat(), vec![4]];
        assert!(assemble(stream.chunks(1), length) == Ok(expected), "a packet of {length} bytes");
        if length > MAX_PAYLOAD {
            assert_eq!(assemble([&stream[..]], length - 1).unwrap_err().code, Code::Limit);
        }
    }
}

#[test]
fn a_bad_header_is_refused_before_its_payload_arrives() {
    for (header, cause) in [
        ([0, 0, 0, 0], "do not begin a frame"),
        ([1, 0, 2, 0], "do not begin a frame"),
        ([1, 0, 0, 2], "do not begin a frame"),
        ([1, 0, 1, 3], "do not begin a frame"),
        ([0xfd, 0xff, 0, 0], "longer than 64KiB"),
    ] {
        let refusal = Frame::take(&mut &header[..]).unwrap_err();
        assert!(refusal.code == Code::Protocol && refusal.message.contains(cause), "{header:?}: {refusal}");
    }
}
