//! `durables`: N filtered durables take their backlogs together. Each message matches one of them.

use std::cell::Cell;
use std::rc::Rc;
use std::time::{Duration, Instant, SystemTime};

use futures_util::future::try_join_all;
use futures_util::{StreamExt, TryStreamExt, stream};
use tidings_client::admin::DurableOptions;
use tidings_client::{Client, Consumer, Filters, Selection};
use tokio::task::{JoinSet, LocalSet};

use super::flow::{CONNECTIONS, xpath_for};
use super::meter::Meter;
use super::{Bench, Phase, REQUESTS_AT_ONCE, Report, check};

pub(super) async fn run(bench: &Bench, report: &mut Report) -> anyhow::Result<()> {
    match bench.args.phase {
        Some(Phase::Fill) => fill(bench, bench.n, report).await?,
        Some(Phase::Drain) => drop(drain(bench, bench.n, report).await?),
        Some(Phase::Clean) => {}
        None => {
            fill(bench, 1, &mut Report::default()).await?;
            let one = drain(bench, 1, &mut Report::default()).await?;
            bench.delete_durables().await?;
            fill(bench, bench.n, report).await?;
            let many = drain(bench, bench.n, report).await?;
            report.add("seconds_for_one_durable", one.as_secs_f64());
            report.add("times_one_durable", many.div_duration_f64(one));
        }
    }
    Ok(())
}

/// A lone durable has a filter too, which every alarm matches.
fn selection(bench: &Bench, durable: usize, of: usize) -> Selection {
    let filters =
        if of == 1 { Filters::new().xpath(r#"/Alarm[perceivedSeverity="MAJOR"]"#) } else { xpath_for(durable) };
    Selection::new(bench.path.as_str()).filtered(filters)
}

async fn fill(bench: &Bench, durables: usize, report: &mut Report) -> anyhow::Result<()> {
    let (admin, began) = (bench.publisher.admin(), Instant::now());
    let create = async |durable| {
        let (name, selection) = (bench.durable_name(durable), selection(bench, durable, durables));
        admin.create_durable(&name, selection, DurableOptions::new()).await.map(drop)
    };
    stream::iter(0..durables).map(create).buffer_unordered(REQUESTS_AT_ONCE).try_collect::<()>().await?;
    report.add("create_seconds", began.elapsed().as_secs_f64());
    let began = Instant::now();
    bench.fill(durables).await?;
    report.add("publish_seconds", began.elapsed().as_secs_f64());
    Ok(())
}

/// Times them from before the first attaches until the last acknowledgement is stored.
async fn drain(bench: &Bench, durables: usize, report: &mut Report) -> anyhow::Result<Duration> {
    let clients = try_join_all((0..durables.min(CONNECTIONS)).map(|_| bench.connect())).await?;
    let (messages, deliveries) = (u64::from(bench.args.messages), Rc::new(Cell::new(0)));
    let (meter, began) = (Meter::start(bench.args.pid)?, Instant::now());
    let consuming = async {
        let mut consumers = JoinSet::new();
        for (durable, client) in (0..durables).zip(clients.iter().cycle()) {
            let consumer = Consumer::durable(bench.durable_name(durable));
            let selection = selection(bench, durable, durables).consumed_by(consumer);
            let (client, deliveries) = (client.clone(), deliveries.clone());
            consumers.spawn_local(async move {
                let mut subscription = client.subscribe(selection).await?;
                for number in (durable as u64..messages).step_by(durables) {
                    check::expect(&mut subscription, number).await?.ack();
                    deliveries.update(|count| count + 1);
                }
                anyhow::Ok(subscription)
            });
        }
        // They stay attached, since leaving is no part of catching up.
        let mut attached = Vec::new();
        while let Some(subscription) = consumers.join_next().await {
            attached.push(subscription??);
        }
        try_join_all(clients.iter().map(Client::flush)).await?;
        Ok(attached)
    };
    let attached = LocalSet::new().run_until(check::while_delivering(&deliveries, consuming)).await?;
    let took = began.elapsed();
    meter.stop(messages, report)?;
    if bench.args.phase.is_some() {
        // For counting from an earlier moment, such as the broker's start.
        report.add("finished_unix_ms", SystemTime::UNIX_EPOCH.elapsed()?.as_secs_f64() * 1e3);
    }
    check::all_acknowledged(bench).await?;
    drop(attached);
    Ok(took)
}
