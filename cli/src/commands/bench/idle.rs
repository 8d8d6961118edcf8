//! `idle`: what N silent subscribers add to the broker's memory. One message to them all shows that they were alive.

use anyhow::Context;

use super::alarm::Alarms;
use super::meter::resident_bytes;
use super::{Bench, PATIENCE, Report, check};
use crate::console::Progress;

pub(super) async fn run(bench: &Bench, report: &mut Report) -> anyhow::Result<()> {
    let pid = bench.args.pid.context("idle needs --pid")?;
    let subscribe = async || anyhow::Ok(bench.connect().await?.subscribe(bench.path.as_str()).await?);
    // What the first subscriber costs only once is no cost of a connection.
    drop(subscribe().await?);
    tokio::time::sleep(bench.warm_up()).await;
    let before = resident_bytes(pid)?;

    let (mut subscriptions, mut progress) = (Vec::new(), Progress::new("connections"));
    for made in 0..bench.n {
        subscriptions.push(subscribe().await.with_context(|| format!("connection {} (see ulimit -n)", made + 1))?);
        progress.set(made as u64, Some(bench.n as u64));
    }
    tokio::time::sleep(bench.args.time).await;
    report.add("broker_rss_before_bytes", before);
    report.add("bytes_per_connection", (resident_bytes(pid)? - before).max(0.0) / bench.n as f64);

    bench.publisher.publish(bench.publication(&bench.path, Alarms::new(bench.args.size).write(0, 0))).await?.await?;
    for subscription in &mut subscriptions {
        tokio::time::timeout(PATIENCE, check::expect(subscription, 0)).await.context("a message was lost")??;
    }
    Ok(())
}
