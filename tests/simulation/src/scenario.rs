//! The cloud that a seed describes.

use std::time::Duration;

use fastrand::Rng;
use tidings_replication::Settings;
use tidings_wire::admin::Acks;
use tidings_wire::build;

use crate::agenda::{between, ms};
use crate::network::Shape;
use crate::storm::{FAULTS, Fault};

#[derive(Debug)]
pub(crate) struct Scenario {
    pub(crate) brokers: u64,
    pub(crate) shape: Shape,
    /// The least and the most that a packet takes.
    pub(crate) delays: (Duration, Duration),
    /// The longest that a piece of a group's work takes on a healthy disk.
    pub(crate) disk_time: Duration,
    /// The replicas and acks of each.
    pub(crate) topics: Vec<(u8, Acks)>,
    pub(crate) replication: Settings,
    /// A replica saves a checkpoint after one entry in so many.
    pub(crate) checkpoint_period: u32,
    /// A leader proposes a trim after one request in so many.
    pub(crate) trim_period: u32,
    /// Each run has only some kinds, so that one kind does not always hide what another would find.
    pub(crate) faults: Vec<Fault>,
    /// How long they go on, and the longest time between two.
    pub(crate) storm: Duration,
    pub(crate) lull: Duration,
}

impl Scenario {
    pub(crate) fn draw(random: &mut Rng) -> Self {
        let brokers = pick(random, &[2, 3, 3, 3, 3, 4, 4, 5, 5, 5, 6]);
        let topic = |random: &mut Rng| {
            let replicas = pick(random, &[2, 3, 3, 3, 3, 3, 4, 5, 5]).min(brokers as u8);
            (replicas, pick(random, &[Acks::Majority, Acks::Majority, Acks::All]))
        };
        let share = random.u8(20..80);
        let mut faults: Vec<_> = FAULTS.into_iter().filter(|_| random.u8(..100) < share).collect();
        faults.push(pick(random, &FAULTS));
        let storm = between(random, ms(2000), ms(6000));
        // Damage to the last write looks like a torn one, and is only safe while the replica doubts itself.
        let doubt = if faults.iter().any(|fault| fault.destroys()) { storm + ms(5000) } else { ms(2000) };
        Self {
            brokers,
            shape: pick(random, &[Shape::Mesh, Shape::Mesh, Shape::Mesh, Shape::Chain, Shape::Ring, Shape::Hubs]),
            delays: (Duration::from_micros(50), ms(pick(random, &[1, 1, 5, 40]))),
            disk_time: Duration::from_micros(pick(random, &[200, 2000, 10_000])),
            topics: (0..pick(random, &[1, 1, 2])).map(|_| topic(random)).collect(),
            replication: build!(Settings {
                heal_rate: pick(random, &[64 << 10, 64 << 20]),
                doubt: doubt,
                segment_size: pick(random, &[1 << 10, 4 << 10, 64 << 20]),
            }),
            checkpoint_period: pick(random, &[8, 50, 1000]),
            trim_period: pick(random, &[5, 25, 1000]),
            faults,
            storm,
            lull: ms(pick(random, &[200, 600, 1200])),
        }
    }

    /// A sound local network, the default settings, and as many topics of three replicas as there are brokers.
    pub(crate) fn calm(brokers: u64) -> Self {
        Self {
            brokers,
            shape: Shape::Mesh,
            delays: (Duration::from_micros(100), ms(1)),
            disk_time: ms(1),
            topics: vec![(3, Acks::Majority); brokers as usize],
            replication: Settings::default(),
            checkpoint_period: u32::MAX,
            trim_period: u32::MAX,
            faults: Vec::new(),
            storm: Duration::ZERO,
            lull: Duration::ZERO,
        }
    }
}

pub(crate) fn pick<T: Copy>(random: &mut Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())]
}
