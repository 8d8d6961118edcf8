//! A stream is judged as the whole document is, wherever its reads end, and every record of it is well-formed.

#![no_main]

use std::io::Read;

use libfuzzer_sys::fuzz_target;
use tidings_filter::{Content, Splitter, check_xml_stream};
use tidings_wire::{Filters, Limits};

fuzz_target!(|input: (u16, &[u8])| {
    let (cut, body) = input;
    let (head, tail) = body.split_at(usize::from(cut).min(body.len()));
    let mut limits = Limits::default();
    (limits.message_size, limits.entity_expansion, limits.xml_depth) = (1 << 15, 1 << 14, 16);
    let streamed = check_xml_stream(head.chain(tail), limits.message_size as u64, &limits);
    if body.len() <= limits.message_size {
        assert_eq!(streamed.is_ok(), Content::default().xml(body, &limits).is_ok());
    }

    let splitter = Splitter::compile("/*/*[2] | //*[@a][text()]", &Filters::new(), &limits).unwrap();
    for record in splitter.records(head.chain(tail), &limits).into_iter().flatten().flatten() {
        assert!(Content::default().xml(record.as_bytes(), &limits).is_ok(), "{record}");
    }
});
