//! The datagrams of `udp://`, for a listener, a caller and a link. The input holds several, between bytes of 0xfe.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| tidings_transport::udp::fuzz(bytes.split(|&byte| byte == 0xfe)));
