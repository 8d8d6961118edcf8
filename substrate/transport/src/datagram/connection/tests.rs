use std::time::{Duration, Instant};

use proptest::prelude::*;

use super::simulation::{CLEAN, Path, Sim};
use super::{Connection, Ending, KEEP_ALIVE};
use crate::datagram::{Batch, SAFE_SIZE};

const SECOND: Duration = Duration::from_secs(1);
const MINUTE: Duration = Duration::from_secs(60);
const ROUGH: Path = Path { loss: 0.1, disorder: 0.1, ..CLEAN };
const DEAD: Path = Path { loss: 1.0, ..CLEAN };

fn flooding(seed: u64, path: Path) -> Sim {
    let mut sim = Sim::new(seed, path);
    sim.ends[0].to_write = usize::MAX;
    sim
}

fn next_datagram(sim: &mut Sim) -> Vec<u8> {
    let mut batch = Batch::default();
    assert!(sim.ends[0].connection.poll_transmit(sim.now, &mut batch));
    batch.bytes().to_vec()
}

#[test]
fn both_streams_and_their_ends_cross_a_rough_path() {
    for seed in 0..12 {
        let mut sim = if seed % 2 == 0 { Sim::new(seed, ROUGH) } else { Sim::new(seed, ROUGH).sealed() };
        sim.ends.iter_mut().for_each(|end| end.to_write = 400_000);
        assert!(sim.run_until(10 * SECOND, |sim| {
            let written = sim.ends.iter_mut().filter(|end| end.written == end.to_write);
            written.map(|end| end.connection.finish()).filter(|&arrived| arrived == Ok(true)).count() == 2
        }));
        assert!(sim.ends.iter().all(|end| end.read == 400_000 && end.has_read_all));
    }
}

#[test]
fn a_lost_tail_is_repaired_within_a_few_round_trips() {
    let mut sim = Sim::new(0, CLEAN);
    sim.ends[0].to_write = 10_000;
    sim.run(SECOND);
    (sim.path, sim.ends[0].to_write) = (DEAD, 13_000);
    sim.run(Duration::from_millis(1));
    sim.path = CLEAN;
    assert!(sim.run_until(10 * CLEAN.delay, |sim| sim.ends[1].read == 13_000));
}

#[test]
fn a_stalled_reader_holds_the_writer_for_as_long_as_it_likes() {
    for seed in 0..8 {
        let mut sim = Sim::new(seed, Path { loss: 0.3, ..CLEAN });
        (sim.ends[0].to_write, sim.ends[1].is_reading) = (300_000, false);
        sim.run(10 * MINUTE);
        assert_eq!(sim.ends[0].written, (256 << 10) - 1);
        sim.ends[1].is_reading = true;
        assert!(sim.run_until(KEEP_ALIVE / 2, |sim| sim.ends[1].read == 300_000));
    }
}

#[test]
fn a_dropped_link_delivers_what_it_took_and_then_both_ends_are_gone() {
    for seed in 0..12 {
        let mut sim = Sim::new(seed, ROUGH);
        (sim.ends[0].to_write, sim.ends[1].is_reading) = (100_000, false);
        sim.run(Duration::ZERO);
        sim.ends[0].connection.abandon(sim.now);
        assert!(sim.run_until(5 * SECOND, |sim| sim.ends[1].connection.check() == Err(Ending::Gone)));
        sim.ends[1].is_reading = true;
        sim.run(Duration::ZERO);
        assert_eq!((sim.ends[1].read, sim.ends[1].has_read_all), (100_000, true));
    }
}

#[test]
fn a_dropped_link_keeps_nothing_that_arrives() {
    let mut sim = Sim::new(0, CLEAN);
    for is_dropped in [false, true] {
        // The first is lost, so that the second leaves a gap.
        let [_, scattered] = [(); 2].map(|()| {
            assert_eq!(sim.ends[0].connection.write(b"piece"), Ok(5));
            next_datagram(&mut sim)
        });
        sim.ends[0].connection.send_lossy(b"lossy");
        let (lossy, dropped) = (next_datagram(&mut sim), &mut sim.ends[1].connection);
        assert!([scattered, lossy].iter_mut().all(|datagram| dropped.handle_datagram(sim.now, datagram)));
        if !is_dropped {
            dropped.abandon(sim.now);
        }
        assert_eq!(dropped.incoming.window.arrived().end(), dropped.incoming.window.start());
        assert!(!dropped.has_lossy());
    }
}

#[test]
fn an_idle_link_stays_up_cheaply_until_its_peer_falls_silent() {
    let mut sim = Sim::new(0, CLEAN);
    sim.run(10 * MINUTE);
    assert!(sim.counts.datagrams <= 120, "{:?}", sim.counts);
    sim.path = DEAD;
    assert!(!sim.run_until(MINUTE * 3 / 4, |sim| sim.ends[0].connection.check().is_err()));
    assert!(sim.run_until(MINUTE / 2, |sim| sim.ends[0].connection.check() == Err(Ending::Silent)));
}

#[test]
fn datagrams_grow_to_the_path_and_shrink_with_it() {
    let mut sim = flooding(0, Path { largest: 9000, ..CLEAN });
    for (largest, found) in [(9000, 8952), (1500, 1472), (1400, 1372), (1280, SAFE_SIZE)] {
        sim.path.largest = largest;
        sim.run(SECOND);
        assert_eq!(sim.ends[0].connection.path_size.get(), found);
        assert!(sim.measure(SECOND / 4)[0] > 0.7);
    }
}

#[test]
fn a_fast_link_is_acknowledged_by_the_batch() {
    let path = Path { bytes_per_second: 500_000_000, delay: Duration::from_micros(100), queue_bytes: 500_000, ..CLEAN };
    let mut sim = flooding(0, path);
    sim.run(SECOND / 50);
    let [sent, acknowledgements] = [0, 1].map(|index| sim.ends[index].connection.next_number);
    assert!(sent > 5000 && acknowledgements * 10 < sent, "{acknowledgements} for {sent}");
}

#[test]
fn random_loss_is_not_taken_for_congestion() {
    for (seed, millis) in [(1, 1), (2, 5), (3, 25)] {
        let path = Path { delay: Duration::from_millis(millis), queue_bytes: 10_000 * millis + 20_000, ..CLEAN };
        let [clean, lossy] = [0.0, 0.01].map(|loss| {
            let mut sim = flooding(seed, Path { loss, ..path });
            sim.run(SECOND);
            sim.measure(2 * SECOND)[0]
        });
        println!("{millis} ms: {clean:.2} clean, {lossy:.2} with loss");
        assert!(clean > 0.9 && lossy > 0.8 * clean);
    }
}

#[test]
fn disorder_is_not_taken_for_loss() {
    let mut sim = flooding(4, Path { disorder: 0.05, ..CLEAN });
    sim.run(SECOND);
    let share = sim.measure(SECOND)[0];
    assert!(share > 0.8, "{share}");
}

#[test]
fn two_links_share_a_bottleneck_and_seldom_overflow_it() {
    // The shortest queue adds too little delay to be seen.
    for (queue_bytes, most_overflow) in [(150_000, 0.01), (50_000, 0.01), (8_000, 0.05)] {
        let mut sim = flooding(5, Path { queue_bytes, ..CLEAN });
        sim.run(SECOND);
        sim.add_link();
        sim.ends[2].to_write = usize::MAX;
        sim.run(4 * SECOND);
        let shares = sim.measure(3 * SECOND);
        let overflow = sim.counts.overflowed as f64 / sim.counts.datagrams as f64;
        println!("a queue of {queue_bytes}: shares {shares:.2?}, overflow {overflow:.4}");
        assert!(shares[0] + shares[1] > 0.8 && shares[0].min(shares[1]) > 0.3);
        assert!(overflow < most_overflow);
    }
}

#[test]
fn a_sender_follows_a_path_that_narrows_and_one_that_lengthens() {
    let mut sim = flooding(6, CLEAN);
    sim.run(SECOND);
    sim.path = Path { bytes_per_second: 500_000, queue_bytes: 10_000, ..CLEAN };
    sim.run(SECOND);
    assert!(sim.measure(2 * SECOND)[0] > 0.8);
    assert!(sim.counts.overflowed * 25 < sim.counts.datagrams, "{:?}", sim.counts);

    sim.path = Path { delay: 4 * CLEAN.delay, loss: 0.01, ..CLEAN };
    sim.run(20 * SECOND);
    let share = sim.measure(SECOND)[0];
    assert!(share > 0.6, "{share}");
}

#[test]
fn lossy_messages_are_sent_once_and_within_the_window() {
    let mut sim = Sim::new(7, Path { loss: 0.01, ..CLEAN }).sealed();
    let (mut sent, mut received) = (0u32, Vec::new());
    sim.run_until(2 * SECOND, |sim| {
        while sent < 4000 && sim.ends[0].connection.has_room_for_lossy() == Ok(true) {
            let mut message = sent.to_le_bytes().to_vec();
            message.resize(Connection::LARGEST_LOSSY, 0);
            sim.ends[0].connection.send_lossy(&message);
            sent += 1;
        }
        while let Ok(Some(message)) = sim.ends[1].connection.receive_lossy() {
            received.push(u32::from_le_bytes(message[..4].try_into().unwrap()));
        }
        false
    });
    assert!(received.is_sorted_by(|earlier, later| earlier < later));
    assert!((3800..3990).contains(&received.len()), "{}", received.len());
}

#[test]
fn a_sealed_link_takes_nothing_altered_replayed_or_plain() {
    let mut plain = Sim::new(0, CLEAN);
    plain.ends[0].connection.send_lossy(b"forged");
    let mut sim = Sim::new(0, CLEAN).sealed();
    sim.run(SECOND);
    sim.ends[0].connection.send_lossy(b"secret");
    let (datagram, now) = (next_datagram(&mut sim), sim.now);
    assert!(!datagram.windows(6).any(|bytes| bytes == b"secret"));

    let receiver = &mut sim.ends[1].connection;
    assert!(!receiver.handle_datagram(now, &mut next_datagram(&mut plain)));
    for at in 0..datagram.len() {
        let mut altered = datagram.clone();
        altered[at] ^= 0x10;
        assert!(
            !receiver.handle_datagram(now, &mut altered)
                && !receiver.handle_datagram(now, &mut datagram[..at].to_vec())
        );
    }
    assert!(receiver.handle_datagram(now, &mut datagram.clone()));
    assert!(!receiver.handle_datagram(now, &mut datagram.clone()));
    assert_eq!([receiver.receive_lossy(), receiver.receive_lossy()], [Ok(Some(b"secret".to_vec())), Ok(None)]);
}

proptest! {
    #[test]
    fn no_datagram_makes_a_connection_panic_or_spin(
        // Small bytes make flags, counts and offsets that mean something.
        inputs in prop::collection::vec(prop::collection::vec(prop_oneof![4 => Just(0), 4 => 0..11u8, 1 => any::<u8>()], 0..24), 0..40),
    ) {
        Connection::endure(Instant::now(), inputs.iter().map(Vec::as_slice));
    }
}
