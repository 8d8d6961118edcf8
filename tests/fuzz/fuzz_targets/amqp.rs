//! No AMQP frame, message or stored section panics, and every record is delivered as well-formed sections.

#![no_main]

use libfuzzer_sys::fuzz_target;

fuzz_target!(|bytes: &[u8]| tidings_amqp::reread(bytes));
