//! No frame of a compressed link stands for more than 64 KiB, or for anything but whole, plain frames; and those come back
//! unchanged when they are packed and unpacked again.

#![no_main]

use libfuzzer_sys::fuzz_target;
use tidings_transport::deflate::{Packer, unpack};

fuzz_target!(|input: &[u8]| {
    let frames = unpack_all(input);
    let (mut packer, mut rest, mut packed) = (Packer::default(), frames.as_slice(), Vec::new());
    while packer.pack(&mut rest, &mut packed).is_some() {}
    assert!(rest.is_empty() && packed.len() <= frames.len());
    assert!(unpack_all(&packed) == frames);
});

/// Up to the first fault.
fn unpack_all(mut input: &[u8]) -> Vec<u8> {
    let mut frames = Vec::new();
    while let Ok(Some(length)) = unpack(&mut input, |piece| frames.extend_from_slice(piece)) {
        assert!(length <= 64 << 10);
    }
    frames
}
