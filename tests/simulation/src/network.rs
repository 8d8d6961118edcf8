//! Who can reach whom, and what becomes of a packet on its way.

use std::collections::BTreeSet;
use std::time::Duration;

use fastrand::Rng;
use foldhash::HashMap;
use tidings_wire::admin::BrokerId;

use crate::agenda::{between, ms};

/// Which brokers can connect when nothing is wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Shape {
    Mesh,
    /// Each with the one before and the one after.
    Chain,
    Ring,
    /// Only the first two take connections; the rest can only dial out.
    Hubs,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Weather {
    /// Nothing arrives.
    Cut,
    /// Everything arrives when the trouble ends.
    Stall,
    /// Of 100 packets, so many are lost, as many doubled, and as many overtaken for up to this long.
    Foul(u8, Duration),
}

/// Weather on some paths, each of which is one direction between two brokers.
#[derive(Debug)]
pub(crate) struct Trouble {
    pub(crate) paths: BTreeSet<(BrokerId, BrokerId)>,
    pub(crate) weather: Weather,
    pub(crate) until: Duration,
}

pub(crate) struct Network {
    shape: Shape,
    /// The brokers, in the order that the shape refers to.
    row: Vec<BrokerId>,
    /// The range from which each path's delay is drawn.
    delays: (Duration, Duration),
    paths: HashMap<(BrokerId, BrokerId), Duration>,
    troubles: Vec<Trouble>,
    connections: u64,
    random: Rng,
}

impl Network {
    pub(crate) fn new(shape: Shape, delays: (Duration, Duration), random: Rng) -> Self {
        Self { shape, row: Vec::new(), delays, paths: HashMap::default(), troubles: Vec::new(), connections: 0, random }
    }

    pub(crate) fn url(broker: BrokerId) -> String {
        format!("tcp://{broker}")
    }

    pub(crate) fn resolve(url: &str) -> BrokerId {
        BrokerId(url.trim_start_matches("tcp://").parse().expect("routing dials only the URLs that it was given"))
    }

    pub(crate) fn plug_in(&mut self, broker: BrokerId) {
        self.row.push(broker);
    }

    /// Its neighbours close the gap.
    pub(crate) fn unplug(&mut self, broker: BrokerId) {
        self.row.retain(|&other| other != broker);
    }

    pub(crate) fn listens(&self, broker: BrokerId) -> bool {
        self.shape != Shape::Hubs || broker.0 <= 2
    }

    /// A number that no other connection has.
    pub(crate) fn new_connection(&mut self) -> u64 {
        self.connections += 1;
        self.connections
    }

    pub(crate) fn add(&mut self, trouble: Trouble) {
        tracing::info!(?trouble, "network");
        self.troubles.push(trouble);
    }

    pub(crate) fn heal(&mut self) {
        self.troubles.clear();
    }

    /// How long each copy of a packet takes that is sent now.
    pub(crate) fn carry(&mut self, now: Duration, from: BrokerId, to: BrokerId) -> [Option<Duration>; 2] {
        if !self.are_wired(from, to) {
            return [None; 2];
        }
        let (random, (least, most)) = (&mut self.random, self.delays);
        let mut delay = *self.paths.entry((from, to)).or_insert_with(|| between(random, least, most));
        let mut second = None;
        self.troubles.retain(|trouble| now < trouble.until);
        for trouble in self.troubles.iter().filter(|trouble| trouble.paths.contains(&(from, to))) {
            match trouble.weather {
                Weather::Cut => return [None; 2],
                Weather::Stall => delay += trouble.until - now,
                Weather::Foul(share, lateness) => match random.u8(..100) / share {
                    0 => return [None; 2],
                    1 => second = Some(delay + between(random, ms(0), lateness)),
                    2 => delay += between(random, ms(0), lateness),
                    _ => {}
                },
            }
        }
        [Some(delay), second]
    }

    fn are_wired(&self, one: BrokerId, other: BrokerId) -> bool {
        let place = |broker| self.row.binary_search(&broker).ok();
        let Some(apart) = place(one).zip(place(other)).map(|(one, other)| one.abs_diff(other)) else { return false };
        match self.shape {
            Shape::Mesh | Shape::Hubs => true,
            Shape::Chain => apart == 1,
            Shape::Ring => apart == 1 || apart == self.row.len() - 1,
        }
    }
}
