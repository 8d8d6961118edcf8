//! Whatever a linked broker sends, routing neither panics nor makes a packet that outgrows a frame.
//!
//! The input is a series of steps, each a byte that says what to do and a length. Its bytes are given as a packet, or
//! behind the header of a live session, or as the items of that session's next segment, or time passes.

#![no_main]

use std::time::Duration;

use libfuzzer_sys::fuzz_target;
use tidings_routing::machine::{Event, LinkId, Machine, Received};
use tidings_routing::{Config, Directory};
use tidings_wire::admin::BrokerId;
use tidings_wire::frame::MAX_PAYLOAD;

fuzz_target!(|input: &[u8]| {
    let mut now = Duration::from_millis(50);
    let (mut machine, link) = linked();
    let (mut input, mut sequence) = (input, 0u64);
    while let [step, length, rest @ ..] = input {
        let (bytes, rest) = rest.split_at(rest.len().min((*length).into()));
        input = rest;
        // From broker 2 in its life 2, the opener, to broker 1 in its life 1, in session 1.
        let routed = |kind| [kind, 255, 2].into_iter().chain([2u64, 2, 1, 1, 1].into_iter().flat_map(u64::to_le_bytes));
        let mut packet: Vec<u8> = match step % 8 {
            0 | 1 => Vec::new(),
            2 => routed(4 + step / 8 % 4).collect(),
            3 => {
                now += Duration::from_millis((*length).into());
                machine.handle_timeout(now);
                continue;
            }
            _ => {
                sequence += 1;
                routed(4).chain([sequence - 1, sequence].into_iter().flat_map(u64::to_le_bytes)).collect()
            }
        };
        packet.extend_from_slice(bytes);
        machine.handle_packet(now, link, &packet);
        serve(&mut machine, now);
    }
});

/// Echoes every message, and returns the packets to be sent.
fn serve(machine: &mut Machine, now: Duration) -> Vec<Vec<u8>> {
    let (mut packets, mut packet) = (Vec::new(), Vec::new());
    while let Some(event) = machine.poll_event(now) {
        match event {
            Event::Readable(line) => {
                while let Received::Message(message) = machine.receive(line) {
                    let _ = machine.send(line, message);
                }
            }
            Event::Transmit(link) => {
                while machine.poll_packet(link, &mut packet) {
                    assert!(packet.len() <= MAX_PAYLOAD);
                    packets.push(std::mem::take(&mut packet));
                }
            }
            _ => {}
        }
    }
    packets
}

/// Broker 1, with a route to broker 2.
fn linked() -> (Machine, LinkId) {
    let start = Duration::ZERO;
    let [mut first, mut second] = [1, 2].map(|id| Machine::new(Config::new("cloud", BrokerId(id)), id, start));
    let mut directory = Directory::default();
    directory.members.insert(BrokerId(1), vec![String::new()]);
    second.set_directory(start, directory);
    let Some(Event::Dial { link: dial, greeting, .. }) = second.poll_event(start) else { panic!("it does not dial") };
    let (link, answer) = first.accept(start, &greeting).expect("it is of the same cloud");
    second.handle_answer(start, dial, Ok(answer));
    serve(&mut second, start).iter().for_each(|packet| first.handle_packet(start, link, packet));
    serve(&mut first, start);
    assert_eq!(first.view().reachable.len(), 1);
    (first, link)
}
