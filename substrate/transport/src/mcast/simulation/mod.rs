//! One sender and its receivers, on a seeded network in simulated time.

mod forgery;
mod loss;
mod pace;

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use super::driver::Machine;
use super::format::{Header, Kind, LARGEST_DATAGRAM};
use super::fuzzing::{deliver, drain};
use super::inflow::Inflow;
use super::outflow::{Origin, Outflow};
use super::{Event, Options, Pass};

const TICK: Duration = Duration::from_micros(250);
/// One way.
const DELAY: Duration = Duration::from_micros(250);
/// What a link's queue holds.
const QUEUE: Duration = Duration::from_millis(10);
const PATIENCE: Duration = Duration::from_millis(250);

/// The way to a receiver or out of the sender. Shares are from 0 to 1, and strike reports too.
#[derive(Clone, Copy)]
struct Path {
    loss: f64,
    /// The share that is repeated, and the share that is late.
    disorder: f64,
    bytes_a_second: f64,
    busy_until: Option<Instant>,
    overflows: u64,
}

impl Path {
    const CLEAN: Self = Self { loss: 0.0, disorder: 0.0, bytes_a_second: 50e6, busy_until: None, overflows: 0 };

    fn rough(share: f64) -> Self {
        Self { loss: share, disorder: share, ..Self::CLEAN }
    }

    /// When a datagram has got through its queue, if it does.
    fn queue(&mut self, now: Instant, size: usize) -> Option<Instant> {
        let start = self.busy_until.map_or(now, |until| until.max(now));
        if start - now > QUEUE {
            self.overflows += 1;
            return None;
        }
        self.busy_until = Some(start + Duration::from_secs_f64(size as f64 / self.bytes_a_second));
        self.busy_until
    }

    fn arrivals(&self, at: Instant, random: &mut fastrand::Rng) -> Vec<Instant> {
        let copies = if random.f64() < self.loss { 0 } else { 1 + usize::from(random.f64() < self.disorder) };
        let mut detour =
            || Duration::from_micros(if random.f64() < self.disorder { random.u64(1000..4000) } else { 0 });
        (0..copies).map(|_| at + DELAY + detour()).collect()
    }
}

struct Host {
    machine: Inflow,
    pass: Pass,
    path: Path,
    /// The time that its user needs for a flush.
    work: Duration,
    busy_until: Instant,
    /// Its process does not run at all.
    is_frozen: bool,
    /// Its reports are all lost.
    is_mute: bool,
    next: u64,
    lost: u64,
    silences: u32,
}

impl Host {
    fn take_events(&mut self, now: Instant, flush_size: usize) {
        while self.busy_until <= now {
            match self.machine.poll_event() {
                None => break,
                Some(Event::Silent) => self.silences += 1,
                Some(Event::Lost(numbers)) => {
                    assert_eq!(numbers.start, self.next);
                    (self.next, self.lost) = (numbers.end, self.lost + numbers.end - numbers.start);
                }
                Some(Event::Flush(number, bytes)) => {
                    assert!(number == self.next && bytes == flush(number, flush_size), "flush {number} is wrong");
                    (self.next, self.busy_until) = (number + 1, now + self.work);
                }
            }
        }
    }
}

/// Sizes vary from half to the whole of `size`.
fn flush(number: u64, size: usize) -> Vec<u8> {
    let pattern = number.wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let mut bytes = pattern.to_le_bytes().repeat(size / 8 + 1);
    bytes.truncate(size - (pattern >> 20) as usize % (size / 2 + 1));
    bytes
}

struct World {
    now: Instant,
    random: fastrand::Rng,
    sender: Outflow,
    uplink: Path,
    hosts: Vec<Host>,
    /// By arrival and count. Those for no host are for the sender.
    in_flight: BTreeMap<(Instant, u64), (Option<usize>, Vec<u8>)>,
    posted: u64,
    flush_size: usize,
    /// The sender's user sends as fast as it can, until it has sent so many.
    goal: u64,
    payload: u64,
    /// The datagrams that the sender has sent in the last tick, and the pieces that none of its receivers got.
    latest: Vec<Vec<u8>>,
    shared_losses: u64,
}

impl World {
    fn new(seed: u64, options: Options, receivers: usize, path: Path) -> Self {
        println!("seed {seed}");
        let (now, address) = (Instant::now(), SocketAddr::from(([127, 0, 0, 1], 0)));
        let origin = Origin { group: address, address, datagram_size: LARGEST_DATAGRAM };
        let mut world = Self {
            now,
            random: fastrand::Rng::with_seed(seed),
            sender: Outflow::new(now, origin, options),
            uplink: Path::CLEAN,
            hosts: Vec::new(),
            in_flight: BTreeMap::new(),
            posted: 0,
            flush_size: 64 << 10,
            goal: 0,
            payload: 0,
            latest: Vec::new(),
            shared_losses: 0,
        };
        for _ in 0..receivers {
            let pass = world.sender.pass(now);
            world.join(pass, path);
        }
        world.run_until(|world| {
            let statistics = world.sender.statistics();
            (statistics.receivers, statistics.lagging) == (receivers, 0)
        });
        world
    }

    fn join(&mut self, pass: Pass, path: Path) {
        self.hosts.push(Host {
            machine: Inflow::new(self.now, &pass, self.random.fork()).unwrap(),
            next: pass.next_flush(),
            pass,
            path,
            work: Duration::ZERO,
            busy_until: self.now,
            is_frozen: false,
            is_mute: false,
            lost: 0,
            silences: 0,
        });
    }

    /// Sends so many more flushes, and says how long it took until the hosts from `first` on had accounted for them.
    fn send(&mut self, flushes: u64, first: usize) -> Duration {
        self.goal += flushes;
        self.run_until(|world| world.hosts[first..].iter().all(|host| host.next > world.goal))
    }

    fn run_for(&mut self, time: Duration) {
        let end = self.now + time;
        self.run_until(|world| world.now >= end);
    }

    fn run_until(&mut self, is_done: impl Fn(&Self) -> bool) -> Duration {
        let start = self.now;
        while !is_done(self) {
            assert!(self.now - start < Duration::from_secs(60), "no end: {:?}", self.sender.statistics());
            self.tick();
        }
        self.now - start
    }

    fn losses(&self) -> Vec<u64> {
        self.hosts.iter().map(|host| host.lost).collect()
    }

    /// As a driver would, it leaves a machine alone that has had no input and whose timer has not run out.
    fn tick(&mut self) {
        let is_due = |due: Option<Instant>| due.is_some_and(|due| due <= self.now + TICK);
        let mut is_woken: Vec<_> = self.hosts.iter().map(|host| is_due(host.machine.poll_timeout(self.now))).collect();
        let mut is_sender_woken = is_due(self.sender.poll_timeout(self.now));
        self.now += TICK;
        let now = self.now;
        while let Some(entry) = self.in_flight.first_entry().filter(|entry| entry.key().0 <= now) {
            match entry.remove() {
                (Some(index), _) if self.hosts[index].is_frozen => {}
                (Some(index), mut datagram) => {
                    deliver(&mut self.hosts[index].machine, now, &mut datagram);
                    is_woken[index] = true;
                }
                (None, mut datagram) => {
                    deliver(&mut self.sender, now, &mut datagram);
                    is_sender_woken = true;
                }
            }
        }
        while self.sender.next().flush <= self.goal && self.sender.has_room() {
            let flush = flush(self.sender.next().flush, self.flush_size);
            self.sender.push(&flush);
            (self.payload, is_sender_woken) = (self.payload + flush.len() as u64, true);
        }
        let datagrams = if is_sender_woken { drain(&mut self.sender, now) } else { Vec::new() };
        datagrams.iter().for_each(|datagram| self.multicast(datagram));
        self.latest = datagrams;
        for (index, is_woken) in is_woken.into_iter().enumerate() {
            self.run_host(index, is_woken);
        }
    }

    fn run_host(&mut self, index: usize, is_woken: bool) {
        let (now, host) = (self.now, &mut self.hosts[index]);
        if host.is_frozen {
            return;
        }
        host.take_events(now, self.flush_size);
        if is_woken || host.machine.is_report_urgent() {
            let (path, is_mute) = (host.path, host.is_mute);
            for report in drain(&mut host.machine, now).into_iter().filter(|_| !is_mute) {
                path.arrivals(now, &mut self.random).into_iter().for_each(|at| self.post(at, None, report.clone()));
            }
        }
    }

    fn multicast(&mut self, datagram: &[u8]) {
        assert!(datagram.len() <= LARGEST_DATAGRAM);
        let Some(left) = self.uplink.queue(self.now, datagram.len()) else { return };
        if self.random.f64() < self.uplink.loss {
            self.shared_losses += u64::from(Header::read(datagram).unwrap().kind == Kind::Piece);
            return;
        }
        for index in 0..self.hosts.len() {
            let path = &mut self.hosts[index].path;
            let arrivals = path.queue(left, datagram.len()).map(|at| path.arrivals(at, &mut self.random));
            arrivals.into_iter().flatten().for_each(|at| self.post(at, Some(index), datagram.to_vec()));
        }
    }

    fn post(&mut self, at: Instant, host: Option<usize>, datagram: Vec<u8>) {
        self.posted += 1;
        self.in_flight.insert((at, self.posted), (host, datagram));
    }
}
