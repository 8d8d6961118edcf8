//! `durable`: acknowledged publishes to a disk topic. A replay afterwards must find them all.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::alarm::Alarms;
use super::meter::Meter;
use super::{Bench, Report, replay};

pub(super) async fn run(bench: &Bench, report: &mut Report) -> anyhow::Result<()> {
    let untimed = publish(bench, 0, bench.warm_up()).await?;
    let meter = Meter::start(bench.args.pid)?;
    let sent = publish(bench, untimed, bench.args.time).await?;
    meter.stop(sent - untimed, report)?;

    // A long run outgrows the topic, whose oldest messages then go.
    let kept = bench.publisher.admin().topic(&bench.topic).await?.first - 1..sent;
    let began = Instant::now();
    replay::read(bench, kept.clone()).await?;
    report.add("read_back_per_s", kept.count() as f64 / began.elapsed().as_secs_f64());
    Ok(())
}

/// Keeps N publishes in flight. Returns the next number, once all have their receipts.
async fn publish(bench: &Bench, mut number: u64, length: Duration) -> anyhow::Result<u64> {
    let (mut alarms, mut in_flight, began) = (Alarms::new(bench.args.size), VecDeque::new(), Instant::now());
    loop {
        in_flight.push_back(bench.publisher.publish(bench.publication(&bench.path, alarms.write(number, 0))).await?);
        number += 1;
        if in_flight.len() == bench.n
            && let Some(oldest) = in_flight.pop_front()
        {
            oldest.await?;
        }
        if began.elapsed() >= length {
            bench.publisher.flush().await?;
            return Ok(number);
        }
    }
}
