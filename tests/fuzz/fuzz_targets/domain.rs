//! Whatever another member sends, or anybody sends to the group, a member of a peer domain does not panic.
//!
//! The input is a series of steps, each a byte that says what to do and a length.

#![no_main]

use std::time::Duration;

use bytes::Bytes;
use libfuzzer_sys::fuzz_target;
use tidings_domain::MemberId;
use tidings_domain::machine::{Beacon, Config, Machine};

const OTHER: MemberId = MemberId(2);
const INTRODUCTION: [&[u8]; 2] = [
    b"\0{\"report\":{\"name\":\"b\",\"urls\":[],\"holds\":[0,0],\"seats\":[],\"is_leaving\":false}}",
    b"\0{\"start\":{\"era\":1,\"origin\":0,\"at\":{\"all\":0,\"own\":0}}}",
];

fuzz_target!(|input: &[u8]| {
    Beacon::decode(input).map(|beacon| beacon.url_at([127, 0, 0, 1].into()));

    let (mut now, mut input, grace) = (Duration::ZERO, input, Duration::from_secs(1));
    let mut machine = Machine::new(Config { me: MemberId(1), name: "a".into(), urls: Vec::new(), clock: 0, grace });
    machine.allow_founding();
    machine.set_reachable(now, &[OTHER].into());
    for letter in INTRODUCTION {
        machine.handle_letter(now, OTHER, &Bytes::from_static(letter)).expect("it is well-formed");
    }
    assert_eq!(machine.members().len(), 2);
    while let [step, length, rest @ ..] = input {
        let (bytes, rest) = rest.split_at(rest.len().min((*length).into()));
        input = rest;
        match step % 8 {
            0 => now += Duration::from_millis(10 * u64::from(*length)),
            1 => machine.handle_line(OTHER),
            2 => _ = machine.send((step / 8 % 2 == 0).then_some(OTHER), bytes),
            3 => machine.handle_cast(OTHER, &Bytes::copy_from_slice(bytes)),
            _ => _ = machine.handle_letter(now, OTHER, &Bytes::copy_from_slice(bytes)),
        }
        machine.tick(now);
        while machine.poll_event().is_some() || machine.poll_letter(OTHER).is_some() || machine.poll_cast().is_some() {}
    }
});
