//! Two sessions, the programs at their ends, and a path between them that breaks, all in simulated time.

use std::collections::{BTreeMap, VecDeque};

use bytes::Bytes;
use fastrand::Rng;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tidings_rendezvous::Secret;

use super::frame::Frame;
use super::sequencer::MOST_WINDOW;
use super::streams::FIRST_WINDOW;
use super::*;

const PATIENCE: Duration = Duration::from_secs(30);
const STEP: Duration = Duration::from_millis(5);
const LARGEST_PACKET: usize = 48 << 10;

/// What a program at one end has done with a connection.
#[derive(Default)]
struct Program {
    to_write: Bytes,
    has_finished: bool,
    read: Vec<u8>,
    has_read_all: bool,
    is_stalled: bool,
    is_gone: bool,
}

struct End {
    session: Session,
    programs: BTreeMap<u64, Program>,
    /// Packets on their way here, with the times at which they arrive.
    path: VecDeque<(Instant, Vec<u8>)>,
    bytes_sent: usize,
}

struct World {
    ends: [End; 2],
    now: Instant,
    random: Rng,
    delay: Duration,
    /// Of a hundred packets, how many are lost, how many repeated, and how many overtake.
    mishaps: u8,
    down_until: Instant,
}

impl World {
    fn new(seed: u64) -> Self {
        let now = Instant::now();
        let ends = [Side::Listening, Side::Offering].map(|side| End {
            session: Session::new(side, keys(side), LARGEST_PACKET, PATIENCE, now),
            programs: BTreeMap::new(),
            path: VecDeque::new(),
            bytes_sent: 0,
        });
        Self { ends, now, random: Rng::with_seed(seed), delay: STEP, mishaps: 0, down_until: now }
    }

    /// Returns its id, and what each end is going to write.
    fn connect(&mut self, lengths: [usize; 2]) -> (u64, [Bytes; 2]) {
        let id = self.ends[0].session.open(0).unwrap();
        let written = lengths.map(|length| {
            let mut bytes = vec![0; length];
            self.random.fill(&mut bytes);
            Bytes::from(bytes)
        });
        for (end, bytes) in self.ends.iter_mut().zip(&written) {
            end.programs.insert(id, Program { to_write: bytes.clone(), ..Program::default() });
        }
        (id, written)
    }

    fn cut(&mut self, time: Duration) {
        self.ends.iter_mut().for_each(|end| end.path.clear());
        self.down_until = self.now + time;
    }

    fn step(&mut self) {
        self.now += STEP;
        for at in 0..2 {
            let end = &mut self.ends[at];
            while let Some((_, mut packet)) = end.path.pop_front_if(|(due, _)| *due <= self.now) {
                end.session.handle_packet(&mut packet, self.now);
            }
            end.session.handle_timeout(self.now);
            end.run_programs(&mut self.random);
            while let Some(packet) = self.ends[at].session.poll_packet(self.now) {
                assert!(packet.len() <= LARGEST_PACKET);
                self.ends[at].bytes_sent += packet.len();
                let (path, sent) = (&mut self.ends[1 - at].path, (self.now + self.delay, packet));
                match self.random.u8(..100).checked_div(self.mishaps) {
                    _ if self.now < self.down_until => {}
                    Some(0) => {}
                    Some(1) => path.extend([sent.clone(), sent]),
                    Some(2) => path.insert(path.len().saturating_sub(1), sent),
                    _ => path.push_back(sent),
                }
            }
        }
    }

    fn run(&mut self, time: Duration) {
        (0..time.as_millis() / STEP.as_millis()).for_each(|_| self.step());
    }

    fn run_until(&mut self, mut is_done: impl FnMut(&mut Self) -> bool) {
        let began = self.now;
        while !is_done(self) {
            assert!(self.now - began < Duration::from_secs(600), "it is stuck");
            self.step();
        }
    }

    fn is_over(&self, id: u64) -> bool {
        self.ends.iter().all(|end| end.programs[&id].is_gone)
    }

    fn has_delivered(&self, (id, written): &(u64, [Bytes; 2])) -> bool {
        (0..2)
            .all(|at| self.ends[1 - at].programs[id].has_read_all && self.ends[1 - at].programs[id].read == written[at])
    }
}

impl End {
    fn run_programs(&mut self, random: &mut Rng) {
        let streams = &mut self.session.streams;
        while let Some(event) = streams.poll_event() {
            if let Event::Opened(id, _) = event {
                streams.accept(id);
            }
        }
        for (&id, program) in self.programs.iter_mut().filter(|(_, program)| !program.is_gone) {
            let room = streams.room(id);
            if room > 0 && !program.to_write.is_empty() {
                streams.write(id, &program.to_write.split_to(random.usize(1..=room).min(program.to_write.len())));
            } else if room > 0 && !std::mem::replace(&mut program.has_finished, true) {
                streams.finish(id);
            }
            match (!program.is_stalled).then(|| streams.read(id)).flatten() {
                Some(Input::Bytes(bytes)) => {
                    streams.passed_on(id, bytes.len());
                    program.read.extend_from_slice(&bytes);
                }
                Some(Input::End) => program.has_read_all = true,
                None => {}
            }
            if program.has_finished && program.has_read_all {
                streams.release(id, None);
                program.is_gone = true;
            }
        }
    }
}

fn keys(side: Side) -> Keys {
    Keys::new(&SUITE, &std::array::from_fn(|at| at as u8), side)
}

#[test]
fn every_byte_arrives_once_and_in_order_whatever_the_path_does() {
    for seed in 0..40 {
        let mut world = World::new(seed);
        (world.mishaps, world.delay) = (world.random.u8(..12), STEP * world.random.u32(1..20));
        let lengths =
            |random: &mut Rng| [(); 2].map(|()| [0, 1, FIRST_WINDOW, random.usize(..600_000)][random.usize(..4)]);
        let mut connections = Vec::new();
        for _ in 0..6 {
            let (lengths, [up, down]) = (lengths(&mut world.random), [300, 1500].map(|it| world.random.u64(..it)));
            connections.push(world.connect(lengths));
            world.run(Duration::from_millis(up));
            world.cut(Duration::from_millis(down));
        }
        world.run_until(|world| connections.iter().all(|(id, _)| world.is_over(*id)));
        assert!(connections.iter().all(|it| world.has_delivered(it)), "seed {seed}");
        world.run_until(|world| world.ends.iter().all(|it| it.session.sequencer.is_acknowledged()));
        assert!(
            world.ends.iter().all(|it| it.session.streams.is_empty() && it.session.ending().is_none()),
            "seed {seed}"
        );
    }
}

#[test]
fn a_slow_path_carries_nothing_twice() {
    let mut world = World::new(1);
    world.delay = Duration::from_secs(2);
    let connection = world.connect([2 << 20, 0]);
    world.run_until(|world| world.is_over(connection.0));
    assert!(world.has_delivered(&connection));
    assert!(world.ends[0].bytes_sent < (2 << 20) + (32 << 10), "{}", world.ends[0].bytes_sent);
}

#[test]
fn a_stalled_connection_takes_one_window_and_holds_up_no_other() {
    let mut world = World::new(2);
    let (stalled, other) = (world.connect([1 << 20, 0]), world.connect([1 << 20, 1 << 20]));
    world.ends[1].programs.get_mut(&stalled.0).unwrap().is_stalled = true;
    world.run(PATIENCE * 3);
    assert!(world.has_delivered(&other));
    assert_eq!(world.ends[0].programs[&stalled.0].to_write.len(), (1 << 20) - FIRST_WINDOW);

    world.ends[1].programs.get_mut(&stalled.0).unwrap().is_stalled = false;
    world.run_until(|world| world.is_over(stalled.0));
    assert!(world.has_delivered(&stalled));
}

#[test]
fn an_end_that_stays_away_is_sent_one_window_and_then_given_up() {
    let mut world = World::new(3);
    let ids = [(); 3].map(|()| world.connect([8 << 20, 0]).0);
    world.run(STEP * 10);
    let before = world.ends[0].bytes_sent;
    world.cut(PATIENCE * 2);
    world.run(PATIENCE - Duration::from_secs(1));
    assert!(world.ends[0].session.is_overdue(world.now) && world.ends[0].session.ending().is_none());
    assert!(world.ends[0].bytes_sent - before < MOST_WINDOW);

    world.run(Duration::from_secs(2));
    for (end, id) in world.ends.iter().flat_map(|end| ids.map(|id| (end, id))) {
        assert!(end.session.streams.broken(id).unwrap().contains("out of reach for 30s"));
    }
    assert!(ids.iter().all(|id| !world.ends[1].programs[id].has_read_all));
}

#[test]
fn a_retired_session_ends_after_its_connections() {
    let mut world = World::new(4);
    let connection = world.connect([1 << 20, 10]);
    world.ends[0].session.retire();
    world.run_until(|world| world.ends[1].session.ending().is_some() && world.is_over(connection.0));
    assert!(world.has_delivered(&connection));
}

#[test]
fn only_the_end_that_was_met_is_heeded() {
    let [listener, offer, stranger] = [(); 3].map(|()| Secret::new("$inbox/a/tunnel").unwrap());
    let (listeners, offers, now) = (listener.card.clone(), offer.card.clone(), Instant::now());
    let session = |side, keys: Result<Keys, Fault>| Session::new(side, keys.unwrap(), LARGEST_PACKET, PATIENCE, now);
    let mut offering = session(Side::Offering, offer.agree(&SUITE, Side::Offering, &listeners));
    let [genuine, foreign] = [listener, stranger].map(|secret| {
        let mut listening = session(Side::Listening, secret.agree(&SUITE, Side::Listening, &offers));
        listening.keys.session = offering.id();
        listening.open(3);
        listening.poll_packet(now).unwrap()
    });

    let altered = (0..genuine.len()).map(|at| [&genuine[..at], &[!genuine[at]], &genuine[at + 1..]].concat());
    altered.chain([foreign]).for_each(|mut packet| offering.handle_packet(&mut packet, now));
    assert_eq!((offering.streams.poll_event(), offering.poll_packet(now)), (None, None));

    (0..2).for_each(|_| offering.handle_packet(&mut genuine.clone(), now));
    assert_eq!([(); 2].map(|()| offering.streams.poll_event()), [Some(Event::Opened(1, 3)), None]);
}

#[test]
fn an_end_that_sends_beyond_its_credit_ends_the_session() {
    let (mut world, mut load) = (World::new(5), Vec::new());
    [Frame::Open(0), Frame::Data(&vec![0; FIRST_WINDOW + 1])].iter().for_each(|frame| frame.put(1, &mut load));
    let head = Head { number: 1, kind: Kind::Plain, sequence: 0, expected: 0, gap: 0 };
    world.ends[1].session.handle_packet(&mut head.seal(&keys(Side::Listening), &load), world.now);
    world.run(STEP * 4);
    assert!(world.ends.iter().all(|end| end.session.ending().unwrap().contains("more than it may")));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Default::default() })]

    #[test]
    fn frames_come_back_whole_and_no_damage_panics(
        parts in prop::collection::vec((0..6_usize, 1..4_u64, any::<u16>(), prop::collection::vec(any::<u8>(), 0..20)), 1..9),
        (at, flip) in (any::<prop::sample::Index>(), any::<u8>()),
    ) {
        let frames = parts.iter().map(|(kind, id, number, bytes)| {
            let (open, credit) = (Frame::Open(*number), Frame::Credit((*number).into()));
            (*id, [open, Frame::Connected, Frame::Data(bytes), credit, Frame::Finish, Frame::Reset(bytes)][*kind])
        });
        let mut input = vec![0; 3];
        frames.clone().for_each(|(id, frame)| frame.put(id, &mut input));
        let mut fields = tidings_wire::Fields(&input[3..]);
        for frame in frames {
            prop_assert_eq!(Frame::read(&mut fields), Ok(frame));
        }
        *at.get_mut(&mut input) ^= flip;
        reread(&input);
        reread(&[&[crate::VERSION], &input[..]].concat());
    }
}
