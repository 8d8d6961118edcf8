//! Machines joined by wires that can be slow, lossy or cut, in simulated time.

use std::collections::BTreeMap;
use std::time::Duration;

use tidings_routing::machine::{Event, Greeting, LineId, LinkId, Machine};
use tidings_routing::{Config, Directory};
use tidings_wire::Refusal;
use tidings_wire::admin::BrokerId;

/// What a wire with a rate holds, as a socket does, before its sender has to wait.
const SOCKET: u64 = 256 << 10;

pub(crate) const fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}

/// One direction between two brokers.
#[derive(Clone, Copy, Default)]
pub(crate) struct Wire {
    pub(crate) delay: Duration,
    /// Up to this much is added to each packet's delay, which reorders them.
    pub(crate) jitter: Duration,
    pub(crate) loss: f64,
    pub(crate) repetition: f64,
    /// Bytes a second.
    pub(crate) rate: Option<u64>,
    pub(crate) is_cut: bool,
    busy_until: Duration,
}

type End = (u64, LinkId);

enum Arrival {
    Dial(End, Greeting),
    Answer(LinkId, Result<Greeting, Refusal>),
    Packet(LinkId, Vec<u8>),
    Room(LinkId),
    Closed(LinkId),
}

pub(crate) struct Network {
    pub(crate) now: Duration,
    pub(crate) machines: BTreeMap<u64, Machine>,
    pub(crate) directory: Directory,
    /// The lines that each broker has been offered.
    pub(crate) incoming: BTreeMap<u64, Vec<LineId>>,
    /// Until when a broker does not run.
    pub(crate) paused: BTreeMap<u64, Duration>,
    /// Every packet that was delivered to broker 1, if that is wanted.
    pub(crate) recorded: Option<Vec<(LinkId, Vec<u8>)>>,
    pub(crate) random: fastrand::Rng,
    wires: BTreeMap<(u64, u64), Wire>,
    ends: BTreeMap<End, End>,
    arrivals: BTreeMap<(Duration, u64), (u64, Arrival)>,
    serial: u64,
}

impl Network {
    /// Brokers from 1 to `count`, with a wire of 1 ms each way between those that are `joined` (the lower first).
    pub(crate) fn new(seed: u64, count: u64, joined: impl Fn(u64, u64) -> bool) -> Self {
        println!("seed {seed}");
        let mut directory = Directory::default();
        directory.members = (1..=count).map(|id| (BrokerId(id), vec![id.to_string()])).collect();
        let pairs = (1..=count).flat_map(|a| (a + 1..=count).map(move |b| (a, b))).filter(|&(a, b)| joined(a, b));
        let wire = Wire { delay: ms(1), ..Wire::default() };
        let wires = pairs.flat_map(|(a, b)| [((a, b), wire), ((b, a), wire)]).collect();
        let (machines, incoming, paused, ends, arrivals) = Default::default();
        let (now, random) = (Duration::ZERO, fastrand::Rng::with_seed(seed));
        Self { now, machines, directory, incoming, paused, recorded: None, random, wires, ends, arrivals, serial: 0 }
    }

    /// Starts every member, and waits until each can reach all.
    pub(crate) fn started(mut self) -> Self {
        self.directory.members.clone().keys().for_each(|id| self.start(id.0));
        self.run_until(ms(60_000), Self::is_whole);
        self
    }

    pub(crate) fn start(&mut self, id: u64) {
        let mut machine = Machine::new(Config::new("cloud", BrokerId(id)), self.random.u64(..), self.now);
        machine.set_directory(self.now, self.directory.clone());
        self.machines.insert(id, machine);
    }

    /// Ends a broker. Its neighbours are told, as by a process's death, or not, as by a power cut.
    pub(crate) fn kill(&mut self, id: u64, is_told: bool) {
        self.machines.remove(&id);
        self.arrivals.retain(|_, (to, _)| *to != id);
        for end in self.ends.keys().copied().filter(|end| end.0 == id).collect::<Vec<_>>() {
            self.hang_up(end, is_told);
        }
    }

    /// Closes the connection between two brokers under both.
    pub(crate) fn reset(&mut self, a: u64, b: u64) {
        for (here, there) in self.ends.clone().into_iter().filter(|(here, there)| (here.0, there.0) == (a, b)) {
            self.hang_up(here, false);
            for (broker, link) in [here, there] {
                self.schedule(self.now, broker, Arrival::Closed(link));
            }
        }
    }

    pub(crate) fn at(&mut self, id: u64) -> &mut Machine {
        self.machines.get_mut(&id).unwrap()
    }

    pub(crate) fn wire(&mut self, from: u64, to: u64) -> &mut Wire {
        self.wires.get_mut(&(from, to)).unwrap()
    }

    pub(crate) fn both_ways(&mut self, a: u64, b: u64, change: impl Fn(&mut Wire)) {
        change(self.wire(a, b));
        change(self.wire(b, a));
    }

    pub(crate) fn all_wires(&mut self, change: impl Fn(&mut Wire)) {
        self.wires.values_mut().for_each(change);
    }

    pub(crate) fn via(&self, from: u64, to: u64) -> Option<u64> {
        self.machines[&from].view().reachable.get(&BrokerId(to)).map(|remote| remote.via.0)
    }

    pub(crate) fn is_whole(&self) -> bool {
        self.machines.values().all(|machine| machine.view().reachable.len() == self.machines.len() - 1)
    }

    pub(crate) fn run(&mut self, time: Duration) {
        let end = self.now + time;
        while self.now < end {
            self.step(end);
        }
    }

    /// Returns how long it took.
    #[track_caller]
    pub(crate) fn run_until(&mut self, most: Duration, mut is_done: impl FnMut(&Self) -> bool) -> Duration {
        let start = self.now;
        while !is_done(self) {
            assert!(self.now < start + most, "not done within {most:?}");
            self.step(start + most);
        }
        self.now - start
    }

    /// Goes on to the next moment at which something happens.
    pub(crate) fn step(&mut self, latest: Duration) {
        let resumes = |id: &u64| self.paused.get(id).copied().unwrap_or_default();
        let running: Vec<_> = self.machines.keys().copied().filter(|id| resumes(id) <= self.now).collect();
        running.into_iter().for_each(|id| self.drain(id));

        let resumes = |id: &u64| self.paused.get(id).copied().unwrap_or_default();
        let timeouts = self.machines.iter().map(|(id, machine)| machine.poll_timeout().max(resumes(id)));
        let next = timeouts.chain(self.arrivals.keys().next().map(|key| key.0)).fold(latest, Duration::min);
        self.now = self.now.max(next);
        for (_, machine) in self.machines.iter_mut().filter(|(id, _)| resumes(id) <= self.now) {
            machine.handle_timeout(self.now);
        }
        while let Some(first) = self.arrivals.first_entry().filter(|first| first.key().0 <= self.now) {
            let (to, arrival) = first.remove();
            match self.paused.get(&to) {
                Some(&until) if until > self.now => self.schedule(until, to, arrival),
                _ if self.machines.contains_key(&to) => self.arrive(to, arrival),
                _ => {}
            }
        }
    }

    fn arrive(&mut self, id: u64, arrival: Arrival) {
        let now = self.now;
        match arrival {
            Arrival::Dial(caller, greeting) => {
                let answer = self.at(id).accept(now, &greeting).map(|(link, greeting)| {
                    self.ends.extend([(caller, (id, link)), ((id, link), caller)]);
                    greeting
                });
                self.signal(id, caller.0, Arrival::Answer(caller.1, answer));
            }
            Arrival::Answer(link, answer) => self.at(id).handle_answer(now, link, answer),
            Arrival::Packet(link, packet) => {
                self.at(id).handle_packet(now, link, &packet);
                self.recorded.iter_mut().filter(|_| id == 1).for_each(|all| all.push((link, packet.clone())));
            }
            Arrival::Room(link) => self.transmit((id, link)),
            Arrival::Closed(link) => self.at(id).handle_closed(now, link),
        }
    }

    fn drain(&mut self, id: u64) {
        let now = self.now;
        while let Some(event) = self.at(id).poll_event(now) {
            match event {
                Event::Dial { link, url, greeting } => match url.trim_start_matches("alias ").parse() {
                    Ok(to) if self.machines.contains_key(&to) => {
                        self.signal(id, to, Arrival::Dial((id, link), greeting))
                    }
                    _ => self.at(id).handle_closed(now, link),
                },
                Event::Close(link) => self.hang_up((id, link), true),
                Event::Transmit(link) => self.transmit((id, link)),
                Event::Incoming { line, .. } => self.incoming.entry(id).or_default().push(line),
                _ => {}
            }
        }
    }

    fn transmit(&mut self, (from, link): End) {
        let now = self.now;
        loop {
            let other = self.ends.get(&(from, link)).copied();
            if let Some(Wire { rate: Some(rate), busy_until, .. }) = other.map(|(to, _)| *self.wire(from, to))
                && let room_at = busy_until.saturating_sub(Duration::from_micros(SOCKET * 1_000_000 / rate))
                && room_at > now
            {
                return self.schedule(room_at, from, Arrival::Room(link));
            }
            let mut packet = Vec::new();
            if !self.at(from).poll_packet(link, &mut packet) {
                return;
            }
            assert!(packet.len() <= tidings_wire::frame::MAX_PAYLOAD);
            let Some((to, link)) = other else { continue };
            let wire = self.wire(from, to);
            let crossing = wire.rate.map_or(0, |rate| packet.len() as u64 * 1_000_000 / rate);
            wire.busy_until = wire.busy_until.max(now) + Duration::from_micros(crossing);
            let wire = *wire;
            if !wire.is_cut && self.random.f64() >= wire.loss {
                for _ in 0..1 + u8::from(self.random.f64() < wire.repetition) {
                    let at = wire.busy_until + wire.delay + wire.jitter.mul_f64(self.random.f64());
                    self.schedule(at, to, Arrival::Packet(link, packet.clone()));
                }
            }
        }
    }

    fn hang_up(&mut self, end: End, is_told: bool) {
        if let Some(other) = self.ends.remove(&end) {
            self.ends.remove(&other);
            if is_told {
                self.signal(end.0, other.0, Arrival::Closed(other.1));
            }
        }
    }

    /// What the transport itself delivers, unless the wire is cut.
    fn signal(&mut self, from: u64, to: u64, arrival: Arrival) {
        if let Some(wire) = self.wires.get(&(from, to)).filter(|wire| !wire.is_cut) {
            self.schedule(self.now + wire.delay, to, arrival);
        }
    }

    fn schedule(&mut self, at: Duration, to: u64, arrival: Arrival) {
        self.serial += 1;
        self.arrivals.insert((at, self.serial), (to, arrival));
    }
}
