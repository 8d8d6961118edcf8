//! Whatever comes on the streams of a parallel TCP link, and whenever they break, no more is read than has come.

#![no_main]

use libfuzzer_sys::fuzz_target;
use tidings_transport::ptcp::bundle::Bundle;
use tidings_transport::ptcp::greeting::Greeting;

const SLOTS: usize = 3;

fuzz_target!(|steps: Vec<(u8, u8, Vec<u8>)>| {
    let (mut bundle, mut read, mut fed) = (Bundle::new(SLOTS), Vec::new(), 0);
    (0..SLOTS).for_each(|slot| bundle.handle_open(slot));
    for (step, slot, bytes) in steps {
        if let Ok(Some(greeting)) = Greeting::decode(&bytes) {
            assert!(Greeting::decode(&greeting.encode()).unwrap() == Some(greeting));
        }
        let slot = usize::from(slot) % SLOTS;
        match step {
            0 => bundle.handle_open(slot),
            1 => bundle.handle_break(slot),
            2 => bundle.handle_tick(),
            3 => bundle.abandon(),
            4 => drop(bundle.finish()),
            5..64 => drop(bundle.write(&bytes)),
            64..128 => drop(bundle.poll_transmit(slot)),
            _ => {
                bundle.handle_bytes(slot, &bytes);
                fed += bytes.len();
            }
        }
        let _ = bundle.read(&mut read);
        assert!(read.len() <= fed);
    }
});
