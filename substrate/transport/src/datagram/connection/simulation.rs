//! Links in simulated time, which share one seeded path.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::{Connection, Keys};
use crate::datagram::Batch;

/// A prime, so that no misplaced piece of a stream looks right.
const PERIOD: usize = 251;

/// Both directions are alike, and each has its own queue.
#[derive(Clone, Copy)]
pub(super) struct Path {
    pub(super) bytes_per_second: u64,
    pub(super) delay: Duration,
    pub(super) queue_bytes: u64,
    pub(super) largest: usize,
    pub(super) loss: f64,
    /// The share that is repeated, and the share that is held back for up to twice the delay.
    pub(super) disorder: f64,
}

/// One that holds 50 KB on its way, and as much again in its queue.
pub(super) const CLEAN: Path = Path {
    bytes_per_second: 5_000_000,
    delay: Duration::from_millis(5),
    queue_bytes: 50_000,
    largest: 1472,
    loss: 0.0,
    disorder: 0.0,
};

/// A connection and its user.
pub(super) struct End {
    pub(super) connection: Connection,
    /// The user writes until it has written so much.
    pub(super) to_write: usize,
    pub(super) written: usize,
    pub(super) is_reading: bool,
    pub(super) read: usize,
    pub(super) has_read_all: bool,
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Counts {
    pub(super) datagrams: usize,
    pub(super) overflowed: usize,
}

pub(super) struct Sim {
    pub(super) now: Instant,
    pub(super) path: Path,
    /// Each even one is linked to the next.
    pub(super) ends: Vec<End>,
    /// Of what the even ends have sent.
    pub(super) counts: Counts,
    random: fastrand::Rng,
    queue_empty_at: [Instant; 2],
    /// By time of arrival and order of sending, with the end that each is for.
    on_the_way: BTreeMap<(Instant, usize), (usize, Vec<u8>)>,
    posted: usize,
    pattern: Vec<u8>,
}

impl Sim {
    /// With one link.
    pub(super) fn new(seed: u64, path: Path) -> Self {
        println!("seed {seed}");
        let now = Instant::now();
        let mut sim = Self {
            now,
            path,
            ends: Vec::new(),
            counts: Counts::default(),
            random: fastrand::Rng::with_seed(seed),
            queue_empty_at: [now; 2],
            on_the_way: BTreeMap::new(),
            posted: 0,
            pattern: (0..64 * PERIOD).map(|at| (at % PERIOD) as u8).collect(),
        };
        sim.add_link();
        sim
    }

    pub(super) fn add_link(&mut self) {
        let link = self.ends.len() as u64;
        self.ends.extend([(); 2].map(|()| End {
            connection: Connection::new(self.now, link),
            to_write: 0,
            written: 0,
            is_reading: true,
            read: 0,
            has_read_all: false,
        }));
    }

    pub(super) fn sealed(mut self) -> Self {
        for (index, end) in self.ends.iter_mut().enumerate() {
            let keys = Keys::new(&std::array::from_fn(|at| at as u8), index % 2 == 0);
            end.connection = end.connection.successor(self.now, keys);
        }
        self
    }

    pub(super) fn run(&mut self, time: Duration) {
        self.run_until(time, |_| false);
    }

    /// Returns whether `is_done` came true within `time`.
    pub(super) fn run_until(&mut self, time: Duration, mut is_done: impl FnMut(&mut Self) -> bool) -> bool {
        let deadline = self.now + time;
        loop {
            let timers = (0..self.ends.len()).filter_map(|index| self.serve(index)).min();
            if is_done(self) {
                return true;
            } else if self.now == deadline {
                return false;
            }
            let arrival = self.on_the_way.first_key_value().map(|(&(at, _), _)| at);
            self.now = [timers, arrival].into_iter().flatten().fold(deadline, Instant::min);
            while let Some(entry) = self.on_the_way.first_entry().filter(|entry| entry.key().0 <= self.now) {
                let (index, mut datagram) = entry.remove();
                self.ends[index].connection.handle_datagram(self.now, &mut datagram);
            }
        }
    }

    /// The share of the path's rate that each link delivers from its even end during `time`.
    pub(super) fn measure(&mut self, time: Duration) -> Vec<f64> {
        let read = |sim: &Self| sim.ends.iter().skip(1).step_by(2).map(|end| end.read).collect::<Vec<_>>();
        let (before, capacity) = (read(self), self.path.bytes_per_second as f64 * time.as_secs_f64());
        self.counts = Counts::default();
        self.run(time);
        read(self).iter().zip(before).map(|(after, before)| (after - before) as f64 / capacity).collect()
    }

    /// Does all that is due at one end, and returns its timer.
    fn serve(&mut self, index: usize) -> Option<Instant> {
        let (now, mut batch) = (self.now, Batch::default());
        self.ends[index].connection.handle_timeout(now);
        self.ends[index].act(now, &self.pattern);
        while self.ends[index].connection.poll_transmit(now, &mut batch) {
            batch.bytes().chunks(batch.stride()).for_each(|datagram| self.post(index, datagram));
        }
        self.ends[index].connection.poll_timeout(now).inspect(|&at| assert!(at > now, "a timer spins"))
    }

    fn post(&mut self, from: usize, datagram: &[u8]) {
        let path = self.path;
        let time_for = |bytes: u64| Duration::from_nanos(bytes * 1_000_000_000 / path.bytes_per_second);
        let leaves_at = self.queue_empty_at[from % 2].max(self.now) + time_for(datagram.len() as u64);
        let overflows = leaves_at - self.now > time_for(path.queue_bytes);
        if from.is_multiple_of(2) {
            self.counts.datagrams += 1;
            self.counts.overflowed += usize::from(overflows);
        }
        if overflows || datagram.len() > path.largest || self.random.f64() < path.loss {
            return;
        }
        self.queue_empty_at[from % 2] = leaves_at;
        for _ in 0..1 + usize::from(self.random.f64() < path.disorder) {
            let lateness = if self.random.f64() < path.disorder { 2.0 * self.random.f64() } else { 0.0 };
            self.posted += 1;
            let arrives_at = leaves_at + path.delay + path.delay.mul_f64(lateness);
            self.on_the_way.insert((arrives_at, self.posted), (from ^ 1, datagram.to_vec()));
        }
    }
}

impl End {
    fn act(&mut self, now: Instant, pattern: &[u8]) {
        while self.written < self.to_write {
            let next = &pattern[self.written % PERIOD..];
            let Ok(taken @ 1..) = self.connection.write(&next[..next.len().min(self.to_write - self.written)]) else {
                break;
            };
            self.written += taken;
        }
        while self.is_reading && !self.has_read_all {
            match self.connection.readable() {
                Ok(None) => self.has_read_all = true,
                Ok(Some([])) | Err(_) => break,
                Ok(Some(bytes)) => {
                    let expected = &pattern[self.read % PERIOD..];
                    let count = bytes.len().min(expected.len());
                    assert!(bytes[..count] == expected[..count], "wrong bytes after {}", self.read);
                    self.connection.consume(now, count);
                    self.read += count;
                }
            }
        }
    }
}
