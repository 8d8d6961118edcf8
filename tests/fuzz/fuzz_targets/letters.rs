//! What one broker's core sends another's: no bytes panic, and none pass for two kinds of letter.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    assert!(tidings_core::reread_letters(bytes) <= 1);
});
