//! The bodies of the requests that carry a link over plain HTTP.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| tidings_transport::web::fuzz(bytes));
