//! Whatever comes on the two streams of a QUIC link, no more comes out than went in, and less than a frame is kept of a
//! stream that is read on.

#![no_main]

use libfuzzer_sys::fuzz_target;
use tidings_transport::quic::order::Merger;
use tidings_transport::stream::ReadBuffer;

fuzz_target!(|pieces: Vec<(bool, Vec<u8>)>| {
    let (mut merger, mut output, mut fed) = (Merger::default(), ReadBuffer::default(), 0);
    for (is_urgent, bytes) in pieces {
        match merger.input(is_urgent.into()) {
            Some(_) if bytes.is_empty() => merger.end(is_urgent.into()),
            Some(input) => {
                assert!(input.unread().len() < 4 + usize::from(u16::MAX));
                input.extend(&bytes);
                fed += bytes.len();
            }
            None => {}
        }
        merger.merge(&mut output);
        assert!(output.unread().len() <= fed && output.unread().len() as u64 == merger.delivered());
    }
});
