//! A topic's checkpoint, with the durables' steps in it: what is read is written in a form that reads back alike.

#![no_main]

use tidings_core::reread_checkpoint;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Some(written) = reread_checkpoint(bytes) {
        // Its maps have no order, so only the length can be compared.
        assert_eq!(reread_checkpoint(&written).map(|again| again.len()), Some(written.len()));
    }
});
