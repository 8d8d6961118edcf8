//! No SOAP message panics the gateway's readers, and whatever they take out of an envelope is well-formed by itself.

#![no_main]

use libfuzzer_sys::fuzz_target;

fuzz_target!(|bytes: &[u8]| tidings_soap::fuzz(bytes));
