//! Nobody can pose as the sender, or steer it without a pass. Every host checks each flush that it yields.

use super::*;
use crate::mcast::format::{Heartbeat, Mark, Report};
use crate::mcast::keys::{self, Opener, Sealer, Subject};
use crate::mcast::pass::Secret;

/// A receiver that has turned against the others, with the group's key and a signing key of its own.
struct Forger {
    stream: u64,
    group: Opener,
    own: Sealer,
}

impl Forger {
    fn among(world: &World) -> Self {
        let pass = &world.hosts[0].pass;
        Self {
            stream: pass.stream(),
            group: Opener::new(pass.seal.as_ref().unwrap()).unwrap(),
            own: Sealer::generate(),
        }
    }

    /// It arrives before anything that the sender has sent in this tick.
    fn send(&self, world: &mut World, kind: Kind, number: u64, body: &[u8]) {
        let mut datagram = Vec::new();
        Header { kind, stream: self.stream, number }.write(&mut datagram);
        datagram.extend_from_slice(body);
        self.group.cipher.seal(&mut datagram, 0);
        world.post(world.now, Some(1), datagram);
    }

    fn send_flush(&self, world: &mut World, start: Mark) {
        let signature = self.own.sign(self.stream, Subject::Flush(start), b"sell");
        self.send(world, Kind::Piece, start.offset, &[&4u32.to_le_bytes(), &b"sell"[..], &signature].concat());
    }
}

fn sealed_world(seed: u64) -> (World, Forger) {
    let mut world = World::new(seed, Options::default().sealed(true), 2, Path::CLEAN);
    world.flush_size = 4000;
    world.send(2, 0);
    let forger = Forger::among(&world);
    (world, forger)
}

#[test]
fn a_sealed_stream_does_not_show_its_flushes() {
    for is_sealed in [false, true] {
        let mut world = World::new(1, Options::default().sealed(is_sealed), 1, Path::CLEAN);
        (world.flush_size, world.goal) = (1000, 1);
        world.run_until(|world| world.latest.iter().any(|datagram| datagram.len() > 500));
        let is_shown = world.latest.concat().windows(16).any(|bytes| bytes == &flush(1, 1000)[..16]);
        assert_eq!(is_shown, !is_sealed);
    }
}

#[test]
fn forged_flushes_and_pieces_cost_a_repair_and_nothing_else() {
    for seed in 0..12 {
        let (mut world, forger) = sealed_world(seed);
        let next = world.sender.next();
        match seed % 4 {
            0 => forger.send_flush(&mut world, next),
            1 => forger.send(&mut world, Kind::Piece, next.offset, &900_000u32.to_le_bytes()),
            2 => forger.send(&mut world, Kind::Piece, next.offset, &u32::MAX.to_le_bytes()),
            _ => forger.send(&mut world, Kind::Piece, next.offset + 500 * seed, &[7; 1000]),
        }
        assert!(world.send(5, 0) < PATIENCE);
        assert_eq!(world.losses(), [0, 0]);
    }
}

#[test]
fn a_piece_from_the_future_does_not_leave_a_receiver_asking_for_ever() {
    let (mut world, forger) = sealed_world(1);
    let offset = world.sender.next().offset + 100_000;
    forger.send(&mut world, Kind::Piece, offset, b"x");
    world.run_for(Duration::from_secs(1));
    let before = world.sender.statistics();
    world.run_for(Duration::from_secs(1));
    assert!(before.requests > 0);
    assert_eq!((world.sender.statistics().requests, before.repairs), (before.requests, 0));
}

#[test]
fn a_forged_heartbeat_brings_no_loss_and_hides_no_silence() {
    let (mut world, forger) = sealed_world(2);
    let (head, round_trip) = (Mark { flush: 1000, offset: 1 << 40 }, Duration::ZERO);
    let beat =
        Heartbeat { oldest: 1 << 39, head, sent: 1 << 40, round_trip, receivers: 1, stride: 1, is_waiting: true };
    world.uplink.loss = 1.0;
    for time in (1 << 50..).take(25) {
        let mut body = Vec::new();
        beat.write(&mut body);
        body.extend(forger.own.sign(forger.stream, Subject::Heartbeat { time }, &body));
        forger.send(&mut world, Kind::Heartbeat, time, &body);
        world.run_for(Duration::from_millis(100));
    }
    world.uplink.loss = 0.0;
    world.send(5, 0);
    assert_eq!((world.losses(), world.hosts[1].silences), (vec![0, 0], 1));
}

#[test]
fn a_forger_who_never_stops_causes_a_loss_that_is_told() {
    let (mut world, forger) = sealed_world(3);
    let (start, began) = (world.sender.next(), world.now);
    world.goal += 3;
    while world.hosts[1].next <= world.goal {
        assert!(world.now - began < Duration::from_secs(4));
        if world.latest.iter().any(|datagram| Header::read(datagram).unwrap().kind == Kind::Piece) {
            forger.send(&mut world, Kind::Piece, start.offset + 4, &[7; 1400]);
            forger.send(&mut world, Kind::Piece, start.offset, &[0; 1400]);
            forger.send(&mut world, Kind::Piece, start.offset, &900_000u32.to_le_bytes());
        }
        world.tick();
    }
    world.send(5, 0);
    assert_eq!(world.losses(), [0, 3]);
}

#[test]
fn only_a_fresh_report_under_its_own_pass_is_answered() {
    let mut world = World::new(4, Options::default(), 2, Path::CLEAN);
    let pass = world.sender.pass(world.now);
    world.send(2, 0);
    let repairs_after = |world: &mut World, key: &Secret, seat| {
        let (before, mut datagram) = (world.sender.statistics().repairs, Vec::new());
        let report = Report { seat, echo: pass.issued, requests: vec![0..1000, 2000..3000], ..Report::default() };
        keys::write_report(key, pass.stream(), 1, &report, &mut datagram);
        world.post(world.now, None, datagram);
        world.run_for(Duration::from_millis(50));
        world.sender.statistics().repairs - before
    };
    assert_eq!(repairs_after(&mut world, &Secret::new([0; 32]), pass.seat), 0, "no key");
    assert_eq!(repairs_after(&mut world, &pass.report_key, pass.seat - 1), 0, "the seat of another");
    assert_eq!(repairs_after(&mut world, &pass.report_key, pass.seat), 2);
    assert_eq!(repairs_after(&mut world, &pass.report_key, pass.seat), 0, "a replay");

    world.run_until(|world| world.sender.statistics().receivers == 2);
    repairs_after(&mut world, &pass.report_key, pass.seat);
    assert_eq!(world.sender.statistics().receivers, 2, "a replay once its author is forgotten");
}

#[test]
fn an_endless_round_trip_does_not_stop_the_sender_once_its_author_has_left() {
    let mut world = World::new(5, Options::default(), 2, Path::CLEAN);
    let (mut pass, mut serial) = (world.sender.pass(world.now), 0);
    let mut report = |world: &mut World, seen, is_leaving| {
        // A new pass tells the sender's time, as a heartbeat would.
        pass.issued = world.sender.pass(world.now).issued;
        let (seat, echo, delay, mut datagram) = (pass.seat, pass.issued, Some(Duration::ZERO), Vec::new());
        let report = Report { seat, echo, seen, delay, burst: u32::MAX, is_leaving, ..Report::default() };
        serial += 1;
        keys::write_report(&pass.report_key, pass.stream(), serial, &report, &mut datagram);
        world.post(world.now, None, datagram);
    };
    report(&mut world, 0, false);
    world.flush_size = 100;
    world.send(1, 0);
    for _ in 0..100 {
        report(&mut world, 0, false);
        world.run_for(Duration::from_secs(1));
    }
    report(&mut world, 1, false);
    world.goal += 400;
    world.run_for(Duration::from_millis(100));
    report(&mut world, 1, true);
    let time = world.send(0, 0);
    assert!(time < PATIENCE, "{time:?}");
}
