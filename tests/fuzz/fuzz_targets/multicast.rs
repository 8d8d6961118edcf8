//! No datagram makes either end of a multicast stream panic or spin, or a receiver skip a number.

#![no_main]

use libfuzzer_sys::fuzz_target;

fuzz_target!(|datagrams: Vec<(u8, u64, &[u8])>| tidings_transport::mcast::fuzzing::intrude(datagrams));
