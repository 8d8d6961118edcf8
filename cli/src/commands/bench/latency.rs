//! `latency`: one message in flight, from the call that publishes it to its arrival on a second connection.

use std::time::{Duration, Instant};

use anyhow::Context;

use super::alarm::Alarms;
use super::meter::Meter;
use super::{Bench, PATIENCE, Report, check};

pub(super) async fn run(bench: &Bench, report: &mut Report) -> anyhow::Result<()> {
    let mut subscription = bench.connect().await?.subscribe(bench.path.as_str()).await?;
    let (mut alarms, mut number) = (Alarms::new(bench.args.size), 0);
    let mut measure = async |length: Duration| {
        let (began, mut trips) = (Instant::now(), Vec::new());
        while trips.is_empty() || began.elapsed() < length {
            let message = bench.publication(&bench.path, alarms.write(number, 0));
            let left = Instant::now();
            drop(bench.publisher.publish(message).await?);
            check::expect(&mut subscription, number).await?;
            trips.push(left.elapsed());
            number += 1;
        }
        anyhow::Ok(trips)
    };
    let allowed = bench.args.time.saturating_add(PATIENCE);
    tokio::time::timeout(allowed, measure(bench.warm_up())).await.context("a message was lost")??;
    let meter = Meter::start(bench.args.pid)?;
    let mut trips = tokio::time::timeout(allowed, measure(bench.args.time)).await.context("a message was lost")??;
    meter.stop(trips.len() as u64, report)?;

    trips.sort_unstable();
    for (name, percent) in [("p50_us", 50), ("p99_us", 99), ("max_us", 100)] {
        report.add(name, trips[(trips.len() * percent).div_ceil(100) - 1].as_secs_f64() * 1e6);
    }
    Ok(())
}
