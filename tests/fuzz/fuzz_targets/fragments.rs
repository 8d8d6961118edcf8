//! Whatever bodies a manifest and its fragments have, no more is joined than the manifest says.

#![no_main]

use libfuzzer_sys::fuzz_target;
use tidings_services::fragments::{Joiner, Summary};
use tidings_wire::{Fragment, Manifest};

fuzz_target!(|bytes: &[u8]| {
    let hash = Summary::read(bytes).inspect(|summary| assert_eq!(summary.encode(), bytes)).map(|it| it.hash);
    let manifest = Manifest { transfer: 1, size: 100, fragment_size: 58 };
    let (mut joiner, mut joined) = (Joiner::new(manifest, hash.unwrap_or_default()), 0);
    for body in bytes.chunks(64) {
        let fragment = Fragment { transfer: 1, number: joiner.next_number() as u32 };
        joined += joiner.join(fragment, body.to_vec().into()).map_or(0, |piece| piece.len() as u64);
    }
    assert!(joined <= manifest.size);
});
