//! A source between a durable and a sink, with requests lost, repeated and delayed, and runs that end at any step.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use tidings_wire::Timestamp;

use super::lot::{Arrival, History, Mark};
use super::note::{Ledger, Sequence};
use super::source::Source;
use super::step::{Outcome, Report, Step};
use crate::envelope::Soap;

const TOPICS: u64 = 3;
const EACH: u64 = 30;
const BATCH: usize = 4;
const IN_FLIGHT: usize = 24;

/// A topic and a position.
type Id = (u64, u64);

#[derive(Clone, Copy, Default)]
struct Weather {
    /// The sink ignores a bare request for an acknowledgement.
    is_mute: bool,
    /// It keeps back what comes after a gap, and says nothing of it.
    waits_for_gaps: bool,
    /// Its protocol can close a sequence.
    closes: bool,
    /// It acknowledges only then.
    is_silent: bool,
    /// The durable may give nothing for long.
    stalls: bool,
    /// Messages expire between runs.
    expires: bool,
    /// The sink forgets its sequences.
    forgets: bool,
}

#[derive(Default)]
struct Durable {
    backlog: BTreeSet<Id>,
    ever_given: BTreeSet<Id>,
    held: BTreeSet<Id>,
    /// Verdicts that are not stored yet.
    done: BTreeSet<Id>,
    left: BTreeSet<u64>,
}

impl Durable {
    /// It favours one topic, and another in each run.
    fn give(&mut self, favourite: u64, random: &mut Rng) -> Option<Arrival<Id>> {
        let is_free = |id: &&Id| !self.held.contains(id) && !self.done.contains(id) && !self.left.contains(&id.0);
        let first = if random.u8(..8) == 0 { random.u64(..TOPICS) } else { favourite };
        let id = *self.backlog.range((first, 0)..).chain(&self.backlog).find(is_free)?;
        (self.held.len() < IN_FLIGHT).then(|| {
            self.held.insert(id);
            let history = if self.ever_given.insert(id) { History::New } else { History::Redelivered };
            Arrival { mark: Mark { topic: id.0, position: id.1, check: 0 }, history, message: id }
        })
    }

    fn store_verdicts(&mut self) {
        let done = std::mem::take(&mut self.done);
        self.backlog.retain(|id| !done.contains(id));
    }

    fn detach(&mut self) {
        (self.held, self.done, self.left) = Default::default();
    }
}

#[derive(Clone)]
struct Request {
    sequence: String,
    /// `None` if it only asks.
    lot: Option<(u64, Vec<Id>)>,
    closes: bool,
}

#[derive(Default)]
struct World {
    weather: Weather,
    random: Rng,
    durable: Durable,
    favourite: u64,
    note: Ledger,
    sequences: BTreeMap<String, BTreeSet<u64>>,
    closed: BTreeSet<String>,
    delayed: Vec<Request>,
    arrived: Vec<Id>,
    expired: BTreeSet<Id>,
}

impl World {
    /// The sink drops repeats, and passes on the rest as it comes.
    fn receive(&mut self, request: &Request) -> Report {
        let Some(numbers) = self.sequences.get_mut(&request.sequence) else {
            return Report { outcome: Outcome::Forgotten, received: None };
        };
        if request.closes || self.closed.contains(&request.sequence) {
            self.closed.insert(request.sequence.clone());
            return Report { outcome: Outcome::Forgotten, received: Some(numbers.iter().map(|&it| it..=it).collect()) };
        } else if let Some((number, lot)) = &request.lot {
            if self.weather.waits_for_gaps && *number > numbers.len() as u64 + 1 {
                return Report { outcome: Outcome::Overdue, received: None };
            } else if numbers.insert(*number) {
                self.arrived.extend(lot);
            }
        }
        let says = if request.lot.is_some() { self.random.u8(..8) > 0 } else { !self.weather.is_mute };
        let says = says && !self.weather.is_silent;
        Report { outcome: Outcome::Answered, received: says.then(|| numbers.iter().map(|&it| it..=it).collect()) }
    }

    fn send(&mut self, request: Request) -> Report {
        let lost = Report { outcome: Outcome::Failed, received: None };
        if !self.delayed.is_empty() && self.random.bool() {
            let late = self.delayed.swap_remove(self.random.usize(..self.delayed.len()));
            self.receive(&late);
        }
        match self.random.u8(..20) {
            0 => return lost,
            1 => self.delayed.push(request),
            2 => drop(self.receive(&request)),
            3 => {
                self.delayed.push(request.clone());
                return self.receive(&request);
            }
            _ => return self.receive(&request),
        }
        lost
    }

    /// Says whether there was anything.
    fn feed(&mut self, source: &mut Source<Id>) -> bool {
        let size = self.random.usize(1..4);
        let arrivals: Vec<_> = (0..size).map_while(|_| self.durable.give(self.favourite, &mut self.random)).collect();
        let has_any = !arrivals.is_empty();
        for id in source.take(arrivals) {
            self.durable.held.remove(&id);
            self.durable.left.insert(id.0);
        }
        has_any
    }

    fn store(&mut self, source: &mut Source<Id>) {
        self.durable.store_verdicts();
        self.note = source.ledger();
        for id in source.stored() {
            self.durable.held.remove(&id);
            self.durable.done.insert(id);
        }
    }

    /// Says whether there is more to do.
    fn step(&mut self, source: &mut Source<Id>) -> bool {
        while source.wants_messages() && self.random.u8(..8) > 0 && self.feed(source) {}
        match source.poll(Timestamp::default()) {
            Step::Store => self.store(source),
            Step::Create => {
                let id = self.random.u64(..).to_string();
                self.sequences.insert(id.clone(), BTreeSet::new());
                let (to, term, offer) = Default::default();
                source.created(Sequence { id, first: 1, next: 1, has_gap: false, soap: Soap::V12, to, term, offer });
            }
            step @ (Step::Transmit | Step::Ask | Step::Close) => {
                let sequence = source.sequence().expect("there is a sequence");
                let lot = (step == Step::Transmit).then(|| (sequence.next, source.front().copied().collect()));
                let closes = step == Step::Close && self.weather.closes;
                let report = self.send(Request { sequence: sequence.id.clone(), lot, closes });
                source.handle(report);
            }
            Step::End(sequence) => drop(self.sequences.remove(&sequence.id)),
            Step::Rest(_) => {}
            Step::Gather if self.weather.stalls && self.random.u8(..4) == 0 => source.stop_waiting(),
            Step::Gather if self.feed(source) => {}
            Step::Gather => source.stop_waiting(),
            Step::Reattach => {
                assert!(self.durable.held.is_empty(), "messages are held whose tags will be void");
                self.durable.store_verdicts();
                self.durable.detach();
            }
            Step::Idle => return self.feed(source),
        }
        true
    }

    fn end_run(&mut self, mut source: Source<Id>) {
        if self.random.u8(..4) == 0 && source.finish() {
            self.store(&mut source);
        }
        if self.random.bool() {
            self.durable.store_verdicts();
        }
        self.durable.detach();
        self.favourite = self.random.u64(..TOPICS);
        if self.weather.expires {
            let expired: Vec<_> = self.durable.backlog.iter().copied().filter(|_| self.random.u8(..12) == 0).collect();
            self.durable.backlog.retain(|id| !expired.contains(id));
            self.expired.extend(expired);
        }
        if self.weather.forgets && self.random.bool() {
            self.sequences.clear();
        }
    }

    fn after(seed: u64, weather: Weather) -> Self {
        let mut world = Self { weather, random: Rng::with_seed(seed), ..Self::default() };
        world.durable.backlog = all().collect();
        let mut source = Source::resume(Ledger::default(), BATCH);
        for _ in 0..10_000 {
            if !world.step(&mut source) {
                world.durable.store_verdicts();
                assert_eq!(world.durable.backlog, BTreeSet::new(), "seed {seed}");
                return world;
            } else if world.random.u8(..15) == 0 {
                world.end_run(source);
                source = Source::resume(world.note.clone(), BATCH);
            }
        }
        panic!("seed {seed}: the sequence is blocked");
    }

    /// Each topic's in the order in which they came.
    fn arrived_by_topic(&self) -> Vec<Id> {
        let mut arrived = self.arrived.clone();
        arrived.sort_by_key(|&(topic, _)| topic);
        arrived
    }
}

fn all() -> impl Iterator<Item = Id> {
    (0..TOPICS).flat_map(|topic| (1..=EACH).map(move |position| (topic, position)))
}

fn sink_of(seed: u64) -> Weather {
    Weather { is_mute: seed & 1 != 0, waits_for_gaps: seed & 2 != 0, closes: seed & 4 != 0, ..Weather::default() }
}

#[test]
fn each_message_arrives_once_and_in_order_through_losses_and_crashes() {
    for seed in 0..200 {
        assert_eq!(World::after(seed, sink_of(seed)).arrived_by_topic(), Vec::from_iter(all()), "seed {seed}");
    }
}

#[test]
fn closing_gets_an_answer_from_a_silent_sink_and_keeps_a_stalled_durable_from_repeating() {
    for seed in 0..200 {
        let weather = Weather { closes: true, is_silent: seed & 4 != 0, stalls: seed & 8 != 0, ..sink_of(seed) };
        assert_eq!(World::after(seed, weather).arrived_by_topic(), Vec::from_iter(all()), "seed {seed}");
    }
}

#[test]
fn a_sink_that_never_acknowledges_gets_nothing_twice() {
    let weather = Weather { is_silent: true, ..Weather::default() };
    let mut world = World { weather, random: Rng::with_seed(1), ..World::default() };
    world.durable.backlog = all().collect();
    let mut source = Source::resume(Ledger::default(), BATCH);
    assert!((0..500).all(|_| world.step(&mut source)));
    assert_eq!(BTreeSet::from_iter(&world.arrived).len(), world.arrived.len());
    assert_eq!((world.arrived.is_empty(), world.sequences.len()), (false, 1));
}

#[test]
fn a_number_whose_messages_have_gone_blocks_and_repeats_nothing() {
    for seed in 0..200 {
        let world = World::after(seed, Weather { expires: true, ..sink_of(seed) });
        let mut arrived = world.arrived_by_topic();
        assert_eq!(BTreeSet::from_iter(&arrived).len(), arrived.len(), "seed {seed}");
        arrived.retain(|id| !world.expired.contains(id));
        assert_eq!(arrived, Vec::from_iter(all().filter(|id| !world.expired.contains(id))), "seed {seed}");
    }
}

#[test]
fn a_sink_that_forgets_its_sequences_misses_nothing() {
    for seed in 0..100 {
        let mut arrived = World::after(seed, Weather { forgets: true, ..sink_of(seed) }).arrived_by_topic();
        let mut seen = BTreeSet::new();
        arrived.retain(|&id| seen.insert(id));
        assert_eq!(arrived, Vec::from_iter(all()), "seed {seed}");
    }
}
