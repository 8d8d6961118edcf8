//! Whatever datagrams come for lossy subscriptions, no parcel grows beyond its bound.

#![no_main]

use libfuzzer_sys::fuzz_target;
use tidings_wire::lossy::{Joiner, Parcel};

fuzz_target!(|bytes: &[u8]| {
    let mut joiner = Joiner::new(256);
    for datagram in bytes.chunks(64) {
        if let Ok(Some(parcel)) = joiner.add(datagram) {
            assert!(parcel.len() <= 256);
            let _ = Parcel::decode(&parcel);
        }
    }
});
