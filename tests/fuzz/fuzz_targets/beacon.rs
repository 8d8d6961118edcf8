//! A datagram of discovery is understood or ignored, and what is understood survives being written again.

#![no_main]

use libfuzzer_sys::fuzz_target;
use tidings_wire::admin::Beacon;

fuzz_target!(|datagram: &[u8]| {
    if let Some(beacon) = Beacon::decode(datagram)
        && let Some(written) = beacon.encode()
    {
        assert_eq!(Beacon::decode(&written), Some(beacon));
    }
});
