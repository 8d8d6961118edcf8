//! `replay`: reading a disk topic from its start, again and again.

use std::cell::Cell;
use std::ops::Range;
use std::time::Instant;

use anyhow::ensure;
use futures_util::StreamExt;
use tidings_client::Selection;

use super::meter::Meter;
use super::{Bench, Report, check};

pub(super) async fn run(bench: &Bench, report: &mut Report) -> anyhow::Result<()> {
    let stored = u64::from(bench.args.messages);
    bench.fill(1).await?;
    let (meter, began, mut messages) = (Meter::start(bench.args.pid)?, Instant::now(), 0);
    while messages == 0 || began.elapsed() < bench.args.time {
        read(bench, 0..stored).await?;
        messages += stored;
    }
    meter.stop(messages, report)
}

/// Replays the topic, which must hold exactly these alarms.
pub(super) async fn read(bench: &Bench, numbers: Range<u64>) -> anyhow::Result<()> {
    let mut replay = bench.publisher.subscribe(Selection::replay(bench.path.as_str())).await?;
    let deliveries = Cell::new(0);
    check::while_delivering(&deliveries, async {
        for number in numbers {
            check::expect(&mut replay, number).await?;
            deliveries.update(|count| count + 1);
        }
        ensure!(replay.next().await.is_none(), "more was stored than was published");
        Ok(())
    })
    .await
}
