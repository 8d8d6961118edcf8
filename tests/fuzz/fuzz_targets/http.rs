//! No query, event id, ack or body of lines panics the HTTP API, and what it reads survives being written again.

#![no_main]

use libfuzzer_sys::fuzz_target;

fuzz_target!(|bytes: &[u8]| tidings_http::fuzz(bytes));
