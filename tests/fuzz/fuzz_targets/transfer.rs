//! Nothing that a sender or a receiver of files sends panics, and no listing leads out of its item.

#![no_main]

use libfuzzer_sys::fuzz_target;

fuzz_target!(|bytes: &[u8]| tidings_transfer::reread(bytes));
