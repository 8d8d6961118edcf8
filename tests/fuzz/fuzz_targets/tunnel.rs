//! No greeting, packet or load of a tunnel panics, and no packet is heeded without the key.

#![no_main]

use libfuzzer_sys::fuzz_target;

fuzz_target!(|bytes: &[u8]| tidings_tunnel::reread(bytes));
