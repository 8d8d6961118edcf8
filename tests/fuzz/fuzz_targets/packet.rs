//! Frames, packets, records and patterns never panic, a stream reads alike however it is split, and a record that
//! passes its check is written and read back with the same parts.
//!
//! The input is tried as a stream of frames, as one packet, as records, as a transaction, and as a pattern and a path on two lines.

#![no_main]

use libfuzzer_sys::fuzz_target;
use tidings_wire::frame::{Assembler, FrameBuffer};
use tidings_wire::packet::{Packet, take_delivered};
use tidings_wire::{Limits, Pattern, Record, Records, Refusal, Transaction, check_path, topic_of};

fuzz_target!(|input: &[u8]| {
    let whole = assemble(input, input.len().max(1));
    assert_eq!(assemble(input, 1), whole);
    whole.0.iter().map(Vec::as_slice).chain([input]).for_each(read_packet);
    Records::new(input).for_each(rewrite);
    if let Ok(transaction) = Transaction::decode(input) {
        assert_eq!(transaction.encode(), input);
        transaction.records().for_each(rewrite);
    }
    if let Some((pattern, path)) = str::from_utf8(input).ok().and_then(|text| text.split_once('\n')) {
        match_path(pattern, path);
    }
});

/// The packets of a stream that arrives `step` bytes at a time, and the refusal that ends it, if any.
fn assemble(stream: &[u8], step: usize) -> (Vec<Vec<u8>>, Option<Refusal>) {
    let (mut assembler, mut packets, mut taken) = (Assembler::new(256), Vec::new(), 0);
    for arrived in (step..=stream.len()).step_by(step) {
        let mut unread = &stream[taken..arrived];
        while let Some(packet) = assembler.next(&mut unread).transpose() {
            match packet {
                Ok(packet) => packets.push(packet.to_vec()),
                Err(refusal) => return (packets, Some(refusal)),
            }
        }
        taken = arrived - unread.len();
    }
    (packets, None)
}

fn read_packet(bytes: &[u8]) {
    match Packet::decode(bytes) {
        Ok(Packet::Publish(_, records)) => Records::new(records).for_each(rewrite),
        Ok(Packet::Delivery(_, mut items)) => {
            while let Ok((_, _, record)) = take_delivered(&mut items) {
                rewrite(record);
            }
        }
        Ok(Packet::Acknowledge(acknowledgement)) => {
            let mut out = FrameBuffer::urgent();
            out.acknowledge(&acknowledgement);
            let (frames, mut assembler) = (out.take(), Assembler::new(usize::MAX));
            let packet = assembler.next(&mut frames.as_slice()).ok().flatten().expect("what was written is whole");
            assert_eq!(Packet::decode(packet), Ok(Packet::Acknowledge(acknowledgement)));
        }
        _ => {}
    }
}

fn rewrite(record: Record<'_>) {
    // A subscriber reads these without a check.
    let parts = |record: Record<'_>| {
        let headers: Vec<_> = record.headers().map(|(name, value)| format!("{name}={value}")).collect();
        let files: Vec<_> = record.attachments().map(|file| format!("{file:?}")).collect();
        let texts = [record.content_type(), record.parent(), record.reply_to()].map(|text| text.map(str::to_owned));
        (record.id().to_string(), record.time().to_string(), record.priority(), record.expiry(), texts, headers, files)
    };
    let (before, limits) = (parts(record), Limits::highest());
    if record.check(&limits).is_err() {
        return;
    }
    let (draft, mut bytes) = (record.to_draft(), Vec::new());
    draft.encode(&mut bytes);
    assert_eq!(draft.check(&limits), Ok(bytes.len()));
    let again = Record::read(&bytes).expect("what was written can be read");
    assert_eq!((again.path(), again.body(), parts(again)), (record.path(), record.body(), before));
}

fn match_path(pattern: &str, path: &str) {
    if check_path(path).is_err() {
        return;
    }
    for selecting in [path.to_owned(), format!("{path}/**"), format!("{}/**", topic_of(path))] {
        assert!(selecting.parse::<Pattern>().is_ok_and(|pattern| pattern.matches(path)));
    }
    if let Some(pattern) = pattern.parse::<Pattern>().ok().filter(|pattern| pattern.matches(path)) {
        assert!(pattern.topic().is_none_or(|topic| topic == topic_of(path)));
    }
}
