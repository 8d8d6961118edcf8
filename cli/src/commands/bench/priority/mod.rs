//! `priority`: how long requests wait for one provider, beside what queueing theory says.

mod theory;
mod trial;

use std::time::Duration;

use anyhow::ensure;
use fastrand::Rng;
use serde_json::Value as Json;

use self::theory::{CLASSES, Discipline, formula, ideal_waits, mean_wait};
use self::trial::Trial;
use super::report::{Table, rounded};
use super::{Bench, Report};

/// Each load, and by what N is divided for it: at half load, means settle much sooner.
const LOADS: [(f64, usize); 2] = [(0.5, 3), (0.9, 1)];

const WAITS: &str = "\
A wait runs from a request's sending until the provider has it. The formulas are those of M/M/1, first come first served
and with non-preemptive priority. They hold in the long run, and the mean of a short one strays from them by chance, at
90% load often by more than 15%. IDEAL is a queue without overheads on the very same arrivals and service times, which
strays with it: so TO_IDEAL is the broker's part of TO_FORMULA, and the rest is the luck of the draw.";

const CALLERS: &str = "\
The share of their time that callers work rather than wait, worked out from the measured time of each answer. A caller
of class 9 has 2 service times of other work before it needs its answer, one of class 8 has 4, and so on. BLOCKING
waits first, in the FIFO queue; the others work meanwhile.
A hand-over is the reply, the acknowledgement and the next delivery. It counts in full as waiting, and the provider
takes it out of that request's service time, since it would otherwise raise the load to LOAD_IF_ADDED.";

pub(super) async fn run(bench: &Bench, report: &mut Report) -> anyhow::Result<()> {
    let services = Duration::from_micros(1)..=Duration::from_secs(10);
    ensure!(services.contains(&bench.args.service), "--service must be above zero and at most 10s");
    ensure!((30..=10_000_000).contains(&bench.n), "-n must be from 30, for every class to occur, to 10000000");
    let service_ms = bench.args.service.as_secs_f64() * 1e3;
    report.add("service_ms", service_ms);
    report.figures.push(("seed", bench.args.seed.into()));

    let (mut rng, mut waits, mut callers) = (Rng::with_seed(bench.args.seed), Vec::new(), Vec::new());
    for (load, divisor) in LOADS {
        let jobs = theory::draw(bench.n / divisor, load, &mut rng);
        let fifo = trial::play(bench, &jobs, Discipline::Fifo).await?;
        let priority = trial::play(bench, &jobs, Discipline::Priority).await?;
        waits.extend(wait_rows(load, &fifo, Discipline::Fifo, service_ms));
        waits.extend(wait_rows(load, &priority, Discipline::Priority, service_ms));

        let hand_over = fifo.hand_over.midpoint(priority.hand_over);
        let [blocking, with_fifo, with_priority] = [
            share_working(&fifo, |work, response| work + response),
            share_working(&fifo, f64::max),
            share_working(&priority, f64::max),
        ];
        let (micros, raised) = ((hand_over * service_ms * 1e3).round(), load * (1.0 + hand_over));
        callers.push([load, jobs.len() as f64, blocking, with_fifo, with_priority, micros, raised].map(rounded).into());
    }
    report.tables.push(Table {
        name: "waits",
        columns: &["load", "order", "class", "measured_ms", "formula_ms", "to_formula", "ideal_ms", "to_ideal"],
        rows: waits,
        legend: WAITS,
    });
    report.tables.push(Table {
        name: "callers",
        columns: &["load", "requests", "blocking", "fifo", "priority", "hand_over_us", "load_if_added"],
        rows: callers,
        legend: CALLERS,
    });
    Ok(())
}

fn wait_rows(load: f64, trial: &Trial, discipline: Discipline, service_ms: f64) -> Vec<Vec<Json>> {
    let (order, classes) = match discipline {
        Discipline::Fifo => ("fifo", vec![None]),
        Discipline::Priority => ("priority", (0..CLASSES).rev().map(Some).collect()),
    };
    let ideal = ideal_waits(&trial.jobs, discipline);
    let row = |class: Option<u8>| {
        let [measured, ideal] = [&trial.waits, &ideal].map(|waits| mean_wait(&trial.jobs, waits, class) * service_ms);
        let formula = formula(load, class) * service_ms;
        let figures = [measured, formula, measured / formula, ideal, measured / ideal].map(rounded);
        [rounded(load), order.into(), class.map_or("all".into(), Json::from)].into_iter().chain(figures).collect()
    };
    classes.into_iter().map(row).collect()
}

/// `elapsed` is how long a caller takes over its other work and its call together.
fn share_working(trial: &Trial, elapsed: fn(f64, f64) -> f64) -> f64 {
    let work = || trial.jobs.iter().map(|job| 2.0 * f64::from(CLASSES - job.class));
    work().sum::<f64>() / work().zip(&trial.responses).map(|(work, &response)| elapsed(work, response)).sum::<f64>()
}
