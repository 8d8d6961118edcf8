//! Queueing theory: the draws, the formulas, and a queue without overheads. Times are in mean service times.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use fastrand::Rng;

/// Equally frequent, and numbered like priorities: the highest is served first.
pub(super) const CLASSES: u8 = 10;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Discipline {
    Fifo,
    Priority,
}

#[derive(Clone, Copy)]
pub(super) struct Job {
    pub(super) arrival: f64,
    pub(super) service: f64,
    pub(super) class: u8,
}

/// Poisson arrivals with exponential service times, in order of arrival.
pub(super) fn draw(count: usize, load: f64, rng: &mut Rng) -> Vec<Job> {
    let (gaps, services) = (exponentials(count, rng), exponentials(count, rng));
    let mut classes: Vec<u8> = (0..CLASSES).cycle().take(count).collect();
    rng.shuffle(&mut classes);
    let mut arrival = 0.0;
    let job = |index: usize| {
        arrival += gaps[index] / load;
        Job { arrival, service: services[index], class: classes[index] }
    };
    (0..count).map(job).collect()
}

/// One from each of `count` equally likely strata, shuffled. So the load of a run is the intended one, on which waits
/// depend steeply.
fn exponentials(count: usize, rng: &mut Rng) -> Vec<f64> {
    let from = |stratum| -((stratum as f64 - rng.f64()) / count as f64).ln();
    let mut draws: Vec<f64> = (1..=count).map(from).collect();
    rng.shuffle(&mut draws);
    draws
}

/// The mean wait in an M/M/1 queue: of all jobs, whatever their order, or (Cobham's formula) of one class under
/// non-preemptive priority.
pub(super) fn formula(load: f64, class: Option<u8>) -> f64 {
    let Some(class) = class else { return load / (1.0 - load) };
    let left_by = |classes: u8| 1.0 - load * f64::from(classes) / f64::from(CLASSES);
    load / (left_by(CLASSES - class - 1) * left_by(CLASSES - class))
}

/// How long each job would wait if handing it over took no time.
pub(super) fn ideal_waits(jobs: &[Job], discipline: Discipline) -> Vec<f64> {
    let (mut waits, mut waiting) = (vec![0.0; jobs.len()], BinaryHeap::new());
    let (mut arrivals, mut now) = (jobs.iter().enumerate().peekable(), 0.0);
    loop {
        while let Some((index, job)) = arrivals.next_if(|(_, job)| job.arrival <= now) {
            waiting.push((if discipline == Discipline::Priority { job.class } else { 0 }, Reverse(index)));
        }
        if let Some((_, Reverse(index))) = waiting.pop() {
            waits[index] = now - jobs[index].arrival;
            now += jobs[index].service;
        } else if let Some((_, job)) = arrivals.peek() {
            now = job.arrival;
        } else {
            return waits;
        }
    }
}

/// The mean of the waits of one class, or of all.
pub(super) fn mean_wait(jobs: &[Job], waits: &[f64], class: Option<u8>) -> f64 {
    let chosen = jobs.iter().zip(waits).filter(|(job, _)| class.is_none_or(|class| class == job.class));
    let (sum, count) = chosen.fold((0.0, 0.0), |(sum, count), (_, wait)| (sum + wait, count + 1.0));
    sum / count
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_ideal_queue_lets_a_higher_class_overtake_but_not_interrupt() {
        let jobs =
            [(0.0, 0), (1.0, 1), (2.0, 9), (20.0, 0)].map(|(arrival, class)| Job { arrival, service: 4.0, class });
        assert_eq!(ideal_waits(&jobs, Discipline::Fifo), [0.0, 3.0, 6.0, 0.0]);
        assert_eq!(ideal_waits(&jobs, Discipline::Priority), [0.0, 7.0, 2.0, 0.0]);
    }

    /// This is what allows the ideal queue to stand in for the formulas in a short run.
    #[test]
    fn the_ideal_queue_tends_to_the_formulas() {
        for load in [0.5, 0.9] {
            let jobs = draw(1_000_000, load, &mut Rng::with_seed(1));
            let [fifo, priority] = [Discipline::Fifo, Discipline::Priority].map(|it| ideal_waits(&jobs, it));
            for (waits, class) in (0..CLASSES).map(|class| (&priority, Some(class))).chain([(&fifo, None)]) {
                let ratio = mean_wait(&jobs, waits, class) / formula(load, class);
                assert!((ratio - 1.0).abs() < 0.05, "class {class:?} at {load}: {ratio}");
            }
        }
    }
}
