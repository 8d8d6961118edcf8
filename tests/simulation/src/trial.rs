//! One seed's run, from the founding to the verdict, and sweeps of many.

use std::fmt;
use std::hash::Hasher;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use clap::ValueEnum;
use fastrand::Rng;
use parking_lot::Mutex;

use crate::agenda::{Event, ms};
use crate::bug::Bug;
use crate::catalog::CATALOG;
use crate::scenario::Scenario;
use crate::summary::Summary;
use crate::witness::Breach;
use crate::world::World;

/// How long a healed cloud may take to settle, beyond the time for which a replica may withhold its vote.
const SETTLING: Duration = Duration::from_secs(45);
/// How long a settled cloud must be silent, and how many such times it is given to become so.
const SILENCE: Duration = Duration::from_secs(1);
const TRIES_AT_SILENCE: u64 = SETTLING.as_secs();

#[derive(Debug)]
pub(crate) struct Failure {
    pub(crate) seed: u64,
    pub(crate) breach: Breach,
    bug: Option<Bug>,
    time: Duration,
    detail: String,
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { seed, breach, bug, time, detail } = self;
        let plant = bug.and_then(|bug| bug.to_possible_value()).map(|bug| format!(" --plant {}", bug.get_name()));
        writeln!(f, "seed {seed} failed at {time:.3?}: {breach:?}: {detail}")?;
        write!(f, "  repeat it: cargo run -p tidings-simulation -- seed {seed}{}", plant.unwrap_or_default())
    }
}

pub(crate) fn run(seed: u64, bug: Option<Bug>) -> Result<Summary, Failure> {
    let mut random = Rng::with_seed(seed);
    let scenario = Scenario::draw(&mut random);
    tracing::info!(?scenario);
    let mut world = World::new(scenario, random, bug);
    if let Err(panic) = catch_unwind(AssertUnwindSafe(|| world.undergo_trial())) {
        let text = panic.downcast_ref::<String>().map(String::as_str).or_else(|| panic.downcast_ref().copied());
        world.around.witness.object(Breach::Panic, text.unwrap_or("it has no message"));
    }
    let (time, around) = (world.now(), world.around);
    let (receipts, elections) = (around.witness.acknowledged(), around.witness.terms_led());
    match around.witness.breach {
        Some((breach, detail)) => Err(Failure { seed, breach, bug, time, detail }),
        None => Ok(Summary { digest: around.digest.finish(), time, receipts, elections, ..around.summary }),
    }
}

/// Sums up the runs that pass, and returns those that fail in order. It begins no run after `most_failures`.
pub(crate) fn sweep(
    seeds: Range<u64>,
    bug: Option<Bug>,
    threads: usize,
    most_failures: usize,
) -> (Summary, Vec<Failure>) {
    let (next, outcome) = (AtomicU64::new(seeds.start), Mutex::new((Summary::default(), Vec::new())));
    let work = || {
        while outcome.lock().1.len() < most_failures
            && let Some(seed) = Some(next.fetch_add(1, Ordering::Relaxed)).filter(|seed| seeds.contains(seed))
        {
            match run(seed, bug) {
                Ok(summary) => outcome.lock().0.add(&summary),
                Err(failure) => outcome.lock().1.push(failure),
            }
        }
    };
    std::thread::scope(|scope| (0..threads).for_each(|_| _ = scope.spawn(work)));
    let (summary, mut failures) = outcome.into_inner();
    failures.sort_by_key(|failure| failure.seed);
    (summary, failures)
}

impl World {
    fn undergo_trial(&mut self) {
        self.found(true);
        for log in self.catalog().logs() {
            self.add_clients(log, if log == CATALOG { 1 } else { 2 });
        }
        self.around.agenda.after(ms(100), Event::Operator);
        // What is read after the blackout is on the disks, and not only in their caches.
        for stage in [Self::storm, Self::heal, Self::settle, Self::fall_silent, Self::black_out, Self::settle] {
            stage(self);
            if self.has_failed() {
                return self.describe();
            }
        }
        self.around.witness.review(true);
    }

    /// Each producer publishes once more, and everything comes to rest.
    fn settle(&mut self) {
        self.around.witness.review(false);
        self.around.clients.set_quota(1);
        let limit = SETTLING + self.around.scenario.replication.doubt;
        self.run_until(ms(100), limit, |world| world.check_settled().and_then(|()| world.check_readable()));
    }

    fn describe(&self) {
        for (id, broker) in &self.brokers {
            for (log, topic) in broker.process.iter().flat_map(|process| &process.topics) {
                let (status, copies, extent) = (topic.group.status(), topic.group.copies(), topic.extent());
                tracing::info!(%id, log.topic, ?status, ?copies, ?extent, "at the end");
            }
        }
    }

    fn fall_silent(&mut self) {
        let mut complaint = String::new();
        for _ in 0..TRIES_AT_SILENCE {
            self.run_for(ms(300));
            let (packets, bytes) = (self.around.traffic.packets, self.line_bytes());
            self.run_for(SILENCE);
            let (packets, bytes) = (self.around.traffic.packets - packets, self.line_bytes().abs_diff(bytes));
            complaint = match self.check_idle() {
                Ok(()) if packets + bytes == 0 => return,
                Ok(()) => format!("idle groups sent {packets} packets in {SILENCE:?}, and idle lines {bytes} bytes"),
                Err(complaint) => complaint,
            };
        }
        self.around.witness.object(Breach::Restless, complaint);
    }
}
