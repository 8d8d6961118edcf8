//! `queue`: publishes to a disk topic, each of which a durable's consumer takes and acknowledges meanwhile.

use std::cell::Cell;
use std::collections::VecDeque;
use std::time::{Duration, Instant};

use tidings_client::{Client, Consumer, Selection, Subscription};

use super::alarm::Alarms;
use super::meter::Meter;
use super::{Bench, Report, check};

/// What the consumer may hold unacknowledged: the default of JetStream, of ActiveMQ and of the STOMP gateway.
const PREFETCH: u32 = 1000;

pub(super) async fn run(bench: &Bench, report: &mut Report) -> anyhow::Result<()> {
    let (client, name) = (bench.connect().await?, bench.durable_name("queue"));
    let consumer = if bench.args.group { Consumer::group(name) } else { Consumer::durable(name) };
    let selection = Selection::new(bench.path.as_str()).consumed_by(consumer.in_flight(PREFETCH));
    let mut subscription = client.subscribe(selection).await?;

    let untimed = pass(bench, &client, &mut subscription, 0, bench.warm_up()).await?;
    let meter = Meter::start(bench.args.pid)?;
    let end = pass(bench, &client, &mut subscription, untimed, bench.args.time).await?;
    meter.stop(end - untimed, report)?;
    check::all_acknowledged(bench).await
}

/// Keeps N publishes in flight for `length`. Returns the next number, once the last acknowledgement is stored.
async fn pass(
    bench: &Bench,
    consumer: &Client,
    subscription: &mut Subscription,
    first: u64,
    length: Duration,
) -> anyhow::Result<u64> {
    // The end is known before the last message leaves, so the consumer never waits for one too many.
    let (end, due) = (Cell::new(u64::MAX), Cell::new(first));
    let publishing = async {
        let (mut alarms, mut in_flight, began) = (Alarms::new(bench.args.size), VecDeque::new(), Instant::now());
        let mut number = first;
        while number < end.get() {
            if began.elapsed() >= length {
                end.set(number + 1);
            }
            let message = bench.publication(&bench.path, alarms.write(number, 0));
            in_flight.push_back(bench.publisher.publish(message).await?);
            number += 1;
            if in_flight.len() == bench.n
                && let Some(oldest) = in_flight.pop_front()
            {
                oldest.await?;
            }
        }
        anyhow::Ok(bench.publisher.flush().await?)
    };
    let consuming = async {
        while due.get() < end.get() {
            check::expect(subscription, due.get()).await?.ack();
            due.update(|number| number + 1);
        }
        anyhow::Ok(consumer.flush().await?)
    };
    check::while_delivering(&due, async { tokio::try_join!(publishing, consuming) }).await?;
    Ok(end.get())
}
