//! A sender and a receiver, and paths between them that are slow, lose, repeat, reorder and die, in simulated time.

use std::collections::HashSet;
use std::ops::Range;
use std::time::Duration;

use fastrand::Rng;
use proptest::prelude::*;

use super::packet::{Packet, Status};
use super::*;

const STEP: Duration = Duration::from_millis(1);

fn keys(role: Role) -> Keys {
    Keys::new(&SUITE, &std::array::from_fn(|at| at as u8), role)
}

/// Times are in steps.
#[derive(Clone, Default)]
struct Way {
    /// Bytes a step, towards the receiver.
    rate: usize,
    /// Of a hundred packets, how many are lost, how many repeated, and how many overtaken.
    mishaps: u8,
    dead: Range<usize>,
    /// When it will have carried all that it has, in bytes.
    busy_until: usize,
    bytes_sent: usize,
}

fn way(rate: usize) -> Way {
    Way { rate, ..Way::default() }
}

struct Travelling {
    arrives: usize,
    path: usize,
    packet: Vec<u8>,
}

struct World {
    outflow: Outflow,
    inflow: Inflow,
    ways: Vec<Way>,
    /// To the receiver, and back.
    travelling: [Vec<Travelling>; 2],
    random: Rng,
    began: Instant,
    step: usize,
    fragment_size: usize,
    pushed: usize,
    written: usize,
    is_disk_stalled: bool,
    nonces: HashSet<(usize, Vec<u8>)>,
}

impl World {
    fn new(seed: u64, fragment_size: usize, ways: Vec<Way>) -> Self {
        let (began, (travelling, step, pushed, written, is_disk_stalled, nonces)) =
            (Instant::now(), Default::default());
        let (outflow, random) = (Outflow::new(keys(Role::Asking), fragment_size, began), Rng::with_seed(seed));
        let mut inflow = Inflow::new(keys(Role::Answering), fragment_size, began);
        inflow.admit();
        Self {
            outflow,
            inflow,
            ways,
            travelling,
            random,
            began,
            step,
            fragment_size,
            pushed,
            written,
            is_disk_stalled,
            nonces,
        }
    }

    fn load(&self, sequence: usize) -> Bytes {
        let mut load = vec![0; self.fragment_size];
        load[..8].copy_from_slice(&(sequence as u64).to_le_bytes());
        load.into()
    }

    /// Returns how many steps it took.
    fn carry(&mut self, loads: usize) -> usize {
        while self.written < loads {
            assert!(self.step < 600_000, "stuck after {} loads", self.written);
            self.advance(loads);
        }
        self.step
    }

    fn advance(&mut self, loads: usize) {
        self.step += 1;
        let now = self.began + STEP * self.step as u32;
        for Travelling { path, packet, .. } in self.arrivals(0) {
            self.inflow.handle_packet(packet, now);
            while !self.is_disk_stalled
                && let Some(load) = self.inflow.poll_load()
            {
                assert!(load == self.load(self.written), "load {} is not the one that was sent", self.written);
                self.written += 1;
            }
            self.inflow.poll_status().into_iter().for_each(|status| self.launch(1, path, status));
        }
        self.arrivals(1).into_iter().for_each(|it| self.outflow.handle_packet(it.packet, now));
        for path in (0..self.ways.len()).cycle().skip(self.step % self.ways.len()).take(16) {
            while self.pushed < loads && self.outflow.wants_load() {
                self.outflow.push(self.load(self.pushed));
                self.pushed += 1;
            }
            self.outflow.poll_packet(path, &[], now).into_iter().for_each(|packet| self.launch(0, path, packet));
        }
    }

    fn arrivals(&mut self, direction: usize) -> Vec<Travelling> {
        self.travelling[direction].extract_if(.., |it| it.arrives <= self.step).collect()
    }

    fn launch(&mut self, direction: usize, path: usize, packet: Vec<u8>) {
        assert!(self.nonces.insert((direction, packet[9..17].to_vec())), "a nonce is used twice");
        let (way, mut arrives) = (&mut self.ways[path], self.step + 2);
        if direction == 0 {
            way.bytes_sent += packet.len();
            way.busy_until = way.busy_until.max(self.step * way.rate) + packet.len();
            arrives = way.busy_until / way.rate + 2;
        }
        let [is_lost, is_repeated, is_overtaken] = [(); 3].map(|()| self.random.u8(..100) < way.mishaps);
        if is_lost || way.dead.contains(&arrives) {
            return;
        } else if is_repeated {
            self.travelling[direction].push(Travelling { arrives: arrives + 40, path, packet: packet.clone() });
        }
        self.travelling[direction].push(Travelling { arrives: arrives + 9 * usize::from(is_overtaken), path, packet });
    }
}

#[test]
fn every_load_arrives_once_and_in_order_whatever_the_paths_do() {
    for seed in 0..24 {
        println!("seed {seed}");
        let mut random = Rng::with_seed(seed);
        let mut ways = vec![Way::default(); random.usize(1..=4)];
        for (path, way) in ways.iter_mut().enumerate() {
            let dies = random.usize(..200);
            let returns = if path > 0 && random.bool() { usize::MAX } else { dies + random.usize(..2000) };
            *way = Way { rate: random.usize(200..5000), mishaps: random.u8(..25), dead: dies..returns, ..way.clone() };
        }
        let mut world = World::new(seed, 1024, ways);
        world.carry(300);

        world.inflow.set_stage(Stage::Confirmed);
        while *world.outflow.stage() != Stage::Confirmed {
            assert!(world.step < 600_000, "the confirmation never came");
            world.advance(300);
        }
        assert_eq!(world.written, 300);
    }
}

#[test]
fn equal_paths_add_up_and_nothing_is_sent_twice() {
    let (mut one, mut two) = (World::new(0, 8192, vec![way(8000)]), World::new(0, 8192, vec![way(8000); 2]));
    let (alone, together) = (one.carry(2000), two.carry(2000));
    assert!(alone < 2000 * 8192 / 8000 * 105 / 100, "{alone}");
    assert!(together * 19 < alone * 10, "{together} steps against {alone}");
    assert!(two.ways.iter().all(|way| way.bytes_sent < 1000 * 8192 * 105 / 100));
}

#[test]
fn a_path_that_is_slow_or_dead_does_not_hold_up_a_fast_one() {
    let alone = World::new(0, 4096, vec![way(8000)]).carry(4000);
    for other in [way(2), Way { dead: 100..usize::MAX, ..way(8000) }] {
        let together = World::new(0, 4096, vec![way(8000), other]).carry(4000);
        assert!(together < alone * 12 / 10, "{together} steps against {alone}");
    }
}

#[test]
fn a_fast_path_leaves_a_slow_one_its_share_unless_that_is_dead() {
    for (other, is_seen_whole) in [(way(5), false), (Way { dead: 0..usize::MAX, ..way(5) }, true)] {
        let mut world = World::new(0, 4096, vec![way(8000), other]);
        world.inflow.set_stage(Stage::Starts(0));
        world.carry(100);
        assert_eq!(world.outflow.is_seen_whole(), is_seen_whole);
        assert_eq!(world.ways[0].bytes_sent > 100 * (4096 + 43), is_seen_whole);
    }
}

#[test]
fn a_sender_holds_one_window_whatever_credit_it_is_given() {
    let now = Instant::now();
    let (mut outflow, mut pushed) = (Outflow::new(keys(Role::Asking), 1 << 20, now), 0);
    for number in 1..100 {
        let status = Status { seen: [u64::MAX; _], credit: u64::MAX, ..Status::default() };
        outflow.handle_packet(keys(Role::Answering).seal(number, &status.encode(), &[]), now);
        while outflow.poll_packet(0, &[], now).is_some() || outflow.wants_load() {
            if outflow.wants_load() {
                outflow.push(Bytes::from_static(b"load"));
                pushed += 1;
            }
        }
    }
    assert_eq!(pushed << 20, CREDIT_BYTES);
}

#[test]
fn a_lone_path_that_is_very_slow_is_sent_nothing_twice() {
    let mut world = World::new(0, 65_536, vec![way(20)]);
    world.carry(4);
    assert!(world.ways[0].bytes_sent < 5 * 65_536);
}

#[test]
fn a_receiver_that_does_not_write_stops_the_sender_at_its_credit() {
    let mut world = World::new(0, 65_536, vec![way(1 << 20); 3]);
    world.is_disk_stalled = true;
    (0..2000).for_each(|_| world.advance(300));
    assert_eq!(world.pushed * 65_536, CREDIT_BYTES);

    world.is_disk_stalled = false;
    world.carry(300);
}

#[test]
fn a_piece_that_is_altered_too_large_or_beyond_the_credit_is_not_kept() {
    let (now, sender) = (Instant::now(), keys(Role::Asking));
    let mut inflow = Inflow::new(keys(Role::Answering), 1024, now);
    let piece = |number, load: &[u8]| Packet::Piece { path: 0, sequence: 0, load }.seal(&sender, number);
    inflow.handle_packet(piece(1, b"early"), now);
    inflow.admit();
    inflow.poll_status().unwrap();
    inflow.handle_packet(piece(2, &[0; 1026]), now);
    let genuine = piece(3, b"load");
    for at in 0..genuine.len() {
        inflow.handle_packet([&genuine[..at], &[!genuine[at]], &genuine[at + 1..]].concat(), now);
    }
    assert_eq!(inflow.poll_load(), None);

    inflow.handle_packet(genuine, now);
    assert_eq!(inflow.poll_load().as_deref(), Some(&b"load"[..]));
}

fn stages() -> impl Strategy<Value = Stage> {
    prop_oneof![
        prop::sample::select(vec![Stage::Listening, Stage::Confirmed, Stage::Left]),
        any::<(u8, u64)>().prop_map(|(round, bytes)| Stage::Holds { round, bytes }),
        any::<u64>().prop_map(Stage::Starts),
        any::<u32>().prop_map(|code| Stage::Refused(format!("because of {code}"))),
    ]
}

proptest! {
    #[test]
    fn a_status_comes_back_whole(seen: [u64; 16], next: u64, credit: u64, done: u64, beyond: Vec<u8>, stage in stages()) {
        let status = Status { seen, next, credit, done, beyond, stage };
        prop_assert_eq!(Status::decode(&status.encode()), Ok(status));
    }

    #[test]
    fn a_packet_comes_back_whole(path in 0..crate::MOST_PATHS, sequence: u64, load: Vec<u8>) {
        let brokers = vec![format!("broker {sequence}"); path];
        for packet in [Packet::Piece { path, sequence, load: &load }, Packet::Probe { path, brokers }, Packet::Bye(&load)] {
            let mut sealed = packet.seal(&keys(Role::Asking), 9);
            let (number, opened) = keys(Role::Answering).open(&mut sealed).unwrap();
            prop_assert_eq!((number, Packet::decode(opened)), (9, Ok(packet)));
        }
    }

    #[test]
    fn nothing_that_a_far_end_sends_panics(bytes in prop::collection::vec(prop_oneof![0..3_u8, any::<u8>()], 0..400)) {
        crate::reread(&bytes);
    }
}
