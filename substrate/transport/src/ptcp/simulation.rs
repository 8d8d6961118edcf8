//! Two bundles, joined by streams that are slow, break and fall silent as a seed has it.

use std::collections::VecDeque;
use std::io::ErrorKind;
use std::task::Poll;

use bytes::{Buf, BufMut};
use fastrand::Rng;

use super::bundle::Bundle;
use super::record::{CHUNK, FIRST_CREDIT, Record};

/// Bytes that a stream holds each way before it has no room.
const CAPACITY: usize = 50_000;

#[derive(Default)]
struct Pipe {
    /// By the side that has sent them.
    bytes: [VecDeque<Vec<u8>>; 2],
    is_silent: bool,
}

struct World {
    random: Rng,
    sides: [Bundle; 2],
    pipes: Vec<Pipe>,
}

impl World {
    fn new(seed: u64, slots: usize) -> Self {
        let pipes = (0..slots).map(|_| Pipe::default()).collect();
        let mut world = Self { random: Rng::with_seed(seed), sides: [Bundle::new(slots), Bundle::new(slots)], pipes };
        world.refill();
        world
    }

    /// As the caller does. The listener may still have the old stream.
    fn refill(&mut self) {
        for slot in 0..self.pipes.len() {
            if !self.sides[0].is_open(slot) {
                self.pipes[slot] = Pipe::default();
                self.sides.iter_mut().for_each(|side| side.handle_open(slot));
            }
        }
    }

    /// Moves some bytes on one stream, in one direction.
    fn step(&mut self) {
        let (from, slot) = (self.random.usize(..2), self.random.usize(..self.pipes.len()));
        let Pipe { bytes, is_silent } = &mut self.pipes[slot];
        if bytes[from].iter().map(Vec::len).sum::<usize>() < CAPACITY
            && let Some(mut transmit) = self.sides[from].poll_transmit(slot)
        {
            while transmit.has_remaining() {
                let most = if self.random.bool() { 20 } else { CHUNK };
                bytes[from]
                    .push_back(transmit.copy_to_bytes(self.random.usize(1..most).min(transmit.remaining())).into());
            }
        }
        for _ in 0..if *is_silent { 0 } else { self.random.usize(..6) } {
            bytes[from].pop_front().inspect(|piece| self.sides[1 - from].handle_bytes(slot, piece));
        }
    }

    fn tick(&mut self) {
        self.sides.iter_mut().for_each(Bundle::handle_tick);
    }

    fn settle(&mut self) {
        (0..200 * self.pipes.len()).for_each(|_| self.step());
    }

    /// Either side may learn of it, both, or neither.
    fn kill_stream(&mut self) {
        let slot = self.random.usize(..self.pipes.len());
        self.pipes[slot].is_silent = true;
        // A listener does not wait for long for a caller that has not seen its only stream break.
        let knowing = [[false, false], [true, false], [true, true], [false, self.pipes.len() > 3]];
        for (side, knows) in self.sides.iter_mut().zip(knowing[self.random.usize(..4)]) {
            if knows {
                side.handle_break(slot);
            }
        }
    }
}

/// Says how many streams were killed.
fn exchange(seed: u64, pattern: &[u8]) -> usize {
    let mut world = World::new(seed, 1 + seed as usize % 8);
    let sent = [(); 2].map(|()| &pattern[world.random.usize(..pattern.len())..]);
    let (mut unsent, mut received, mut has_read_all, mut kills) = (sent, [Vec::new(), Vec::new()], [false; 2], 0);
    for step in 1..2_000_000 {
        let (side, size) = (world.random.usize(..2), 1 << world.random.usize(..17));
        let (bundle, before) = (&mut world.sides[side], received[side].len());
        bundle.failure().unwrap_or_else(|cause| panic!("seed {seed}: {cause}"));
        if unsent[side].is_empty() {
            let _ = bundle.finish();
        } else if let Poll::Ready(taken) = bundle.write(&unsent[side][..size.min(unsent[side].len())]) {
            unsent[side] = &unsent[side][taken.unwrap()..];
        }
        if bundle.read(&mut (&mut received[side]).limit(size)).is_ready() {
            has_read_all[side] = received[side].len() == before;
        }
        world.step();
        if kills < 6 && world.random.usize(..150) == 0 {
            world.kill_stream();
            kills += 1;
        }
        if step % 100 == 0 {
            world.tick();
            world.refill();
        }
        if has_read_all == [true; 2] && world.sides.iter_mut().all(|side| side.finish().is_ready()) {
            assert!(received[0] == sent[1] && received[1] == sent[0], "seed {seed}: other bytes came");
            return kills;
        }
    }
    panic!("seed {seed}: the link is stuck");
}

#[test]
fn bytes_arrive_once_and_in_order_while_streams_die() {
    let mut pattern = vec![0; 2 << 20];
    Rng::with_seed(0).fill(&mut pattern);
    let kills: usize = (0..160).map(|seed| exchange(seed, &pattern)).sum();
    assert!(kills > 500, "only {kills} streams were killed");
}

#[test]
fn a_stalled_reader_bounds_the_writer_and_costs_no_stream() {
    let (mut world, mut written) = (World::new(1, 3), 0);
    for _ in 0..200 {
        while let Poll::Ready(taken) = world.sides[0].write(&[7; CHUNK]) {
            written += taken.unwrap();
        }
        world.settle();
        world.tick();
    }
    assert_eq!(written, (FIRST_CREDIT as usize + 8) * CHUNK);
    assert!(world.sides.iter().all(|side| (0..3).all(|slot| side.is_open(slot))));
}

#[test]
fn two_sides_that_drop_the_link_with_bytes_unsent_both_end() {
    let mut world = World::new(2, 2);
    for _ in 0..5 {
        world.sides.iter_mut().for_each(|side| while side.write(&[7; CHUNK]).is_ready() {});
        world.settle();
    }
    world.sides.iter_mut().for_each(Bundle::abandon);
    world.settle();
    assert!(world.sides.iter().any(Bundle::has_ended));
    assert!(world.sides.iter().all(|side| side.failure().is_ok()));
}

#[test]
fn a_link_without_streams_fails_after_what_had_arrived_is_read() {
    let (mut world, mut read) = (World::new(3, 2), Vec::new());
    assert!(world.sides[0].write(b"last").is_ready());
    world.settle();
    let side = &mut world.sides[1];
    side.handle_break(0);
    side.handle_refusal(&ErrorKind::ConnectionRefused.into());
    assert!(!side.has_ended());
    side.handle_break(1);
    (0..6).for_each(|_| side.handle_tick());
    assert!(matches!(side.read(&mut read), Poll::Ready(Ok(()))) && read == b"last");
    assert!(matches!(side.read(&mut read), Poll::Ready(Err(cause)) if cause.kind() == ErrorKind::TimedOut));
}

#[test]
fn a_chunk_without_credit_and_a_receipt_for_nothing_fail_the_link() {
    for record in [Record::Chunk(FIRST_CREDIT, Default::default()), Record::Receipt(1)] {
        let (mut world, mut bytes) = (World::new(4, 1), Vec::new());
        record.put_header(&mut bytes);
        world.sides[0].handle_bytes(0, &bytes);
        assert_eq!(world.sides[0].failure().unwrap_err().kind(), ErrorKind::InvalidData);
    }
}
