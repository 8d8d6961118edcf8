//! Any flushes are refused, or give bulletins whose messages lie in order within their spans.

#![no_main]

use libfuzzer_sys::fuzz_target;
use tidings_wire::cast::BulletinReader;

fuzz_target!(|flushes: Vec<Vec<u8>>| {
    let mut reader = BulletinReader::new(4096);
    for bulletin in flushes.into_iter().filter_map(|flush| reader.take(flush.into()).ok()?) {
        let positions = bulletin.messages().map(|(position, ..)| position);
        let last = positions.fold(bulletin.after(), |last, position| {
            assert!(last < position);
            position
        });
        assert!(last <= bulletin.through());
    }
});
