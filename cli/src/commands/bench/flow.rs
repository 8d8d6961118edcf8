//! `stream`, `xpath`, `selector` and `names`: one publisher, as fast as the subscribers are served.

use std::cell::Cell;
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use futures_util::{StreamExt, TryStreamExt, stream};
use tidings_client::{Client, Filters, Selection, Subscription};
use tokio::sync::Notify;
use tokio::task::{LocalSet, spawn_local};

use super::alarm::Alarms;
use super::meter::{Meter, resident_bytes};
use super::{Bench, PATIENCE, Report, Scenario, check};
use crate::console::Progress;

/// Bytes that may be published and not yet delivered.
const WINDOW_BYTES: u64 = 4 << 20;

/// Filtered subscriptions share at most this many connections.
pub(super) const CONNECTIONS: usize = 8;

const SUBSCRIBING_AT_ONCE: usize = 4096;

/// A prime above any N, so that stepping by it still takes every route once in N messages.
const SCATTERED_STRIDE: u128 = 4_294_967_311;

pub(super) async fn run(bench: &Bench, report: &mut Report) -> anyhow::Result<()> {
    // Dropped at the end, with the subscribers that it runs.
    LocalSet::new().run_until(measure(bench, report)).await
}

async fn measure(bench: &Bench, report: &mut Report) -> anyhow::Result<()> {
    let mut traffic =
        if bench.args.scenario == Scenario::Stream { fan_out(bench).await? } else { route(bench, report).await? };
    let after = |length: Duration| {
        let end = Instant::now() + length;
        move || Instant::now() >= end
    };
    traffic.publish_until(after(bench.warm_up())).await?;
    let meter = Meter::start(bench.args.pid)?;
    let messages = traffic.publish_until(after(bench.args.time)).await?;
    meter.stop(messages, report)
}

async fn fan_out(bench: &Bench) -> anyhow::Result<Traffic<'_>> {
    let traffic = Traffic::new(bench, 0, 1, bench.n as u64);
    for _ in 0..bench.n {
        traffic.listen(bench.connect().await?.subscribe(bench.path.as_str()).await?, 0);
    }
    Ok(traffic)
}

/// Makes the N subscriptions, while one more keeps the topic as busy as it can be.
async fn route<'a>(bench: &'a Bench, report: &mut Report) -> anyhow::Result<Traffic<'a>> {
    let clients: Vec<Client> =
        stream::iter(0..bench.n.min(CONNECTIONS)).then(|_| bench.connect()).try_collect().await?;
    let mut meanwhile = Traffic::new(bench, bench.n, 1, 1);
    let listener = meanwhile.listen(bench.connect().await?.subscribe(selection(bench, bench.n)).await?, 0);
    let warm = Instant::now() + bench.warm_up();
    meanwhile.publish_until(|| Instant::now() >= warm).await?;
    let resident_before = bench.args.pid.map(resident_bytes).transpose()?;

    let (traffic, began, is_subscribed) = (Traffic::new(bench, 0, bench.n, 1), Instant::now(), Cell::new(false));
    let subscribing = async {
        let subscribe = |route: usize| clients[route % clients.len()].subscribe(selection(bench, route));
        let mut subscribed = stream::iter(0..bench.n).map(subscribe).buffered(SUBSCRIBING_AT_ONCE).enumerate();
        let mut progress = Progress::new("subscriptions");
        while let Some((route, subscription)) = subscribed.next().await {
            traffic.listen(subscription?, route);
            progress.set(route as u64, Some(bench.n as u64));
        }
        is_subscribed.set(true);
        Ok(began.elapsed())
    };
    let (took, messages) = tokio::try_join!(subscribing, meanwhile.publish_until(|| is_subscribed.get()))?;
    listener.abort();
    report.add("subscribe_seconds", took.as_secs_f64());
    report.add("messages_while_subscribing", messages as f64);
    if let Some((pid, before)) = bench.args.pid.zip(resident_before) {
        report.add("bytes_per_subscription", (resident_bytes(pid)? - before).max(0.0) / bench.n as f64);
    }
    Ok(traffic)
}

/// Matches the alarms of one network element.
pub(super) fn xpath_for(element: usize) -> Filters {
    Filters::new().xpath(format!(r#"/Alarm[objName/meName="ne-{element}" and perceivedSeverity="MAJOR"]"#))
}

fn selection(bench: &Bench, element: usize) -> Selection {
    let filters = match bench.args.scenario {
        Scenario::Xpath => xpath_for(element),
        Scenario::Selector => {
            Filters::new().selector(format!("meName = 'ne-{element}' AND perceivedSeverity = 'MAJOR'"))
        }
        _ => return Selection::new(format!("{}/ne-{element}", bench.topic)),
    };
    Selection::new(bench.path.as_str()).filtered(filters)
}

/// Numbered messages over some routes, each of which is a network element.
struct Traffic<'a> {
    bench: &'a Bench,
    first_element: usize,
    routes: usize,
    /// How many subscribers get each message.
    copies: u64,
    sent: u64,
    tally: Rc<Tally>,
}

#[derive(Default)]
struct Tally {
    deliveries: Cell<u64>,
    /// The publisher sleeps until there have been this many.
    awaited: Cell<u64>,
    fault: Cell<Option<anyhow::Error>>,
    wake: Notify,
}

fn route_of(number: u64, routes: usize, scatter: bool) -> usize {
    (u128::from(number) * if scatter { SCATTERED_STRIDE } else { 1 } % routes as u128) as usize
}

impl<'a> Traffic<'a> {
    fn new(bench: &'a Bench, first_element: usize, routes: usize, copies: u64) -> Self {
        Self { bench, first_element, routes, copies, sent: 0, tally: Rc::default() }
    }

    /// Checks that the subscription gets every message of its route, in order, and no other.
    fn listen(&self, mut subscription: Subscription, route: usize) -> tokio::task::JoinHandle<()> {
        let (tally, routes, scatter) = (self.tally.clone(), self.routes, self.bench.args.scatter);
        spawn_local(async move {
            let check = async {
                let (mut number, _) = check::receive(&mut subscription).await?;
                ensure!(
                    number < routes as u64 && route_of(number, routes, scatter) == route,
                    "message {number} was misrouted"
                );
                loop {
                    tally.deliveries.update(|count| count + 1);
                    if tally.deliveries.get() == tally.awaited.get() {
                        tally.wake.notify_one();
                    }
                    number += routes as u64;
                    check::expect(&mut subscription, number).await?;
                }
            };
            let Err(fault): anyhow::Result<std::convert::Infallible> = check.await;
            tally.fault.set(Some(fault));
            tally.wake.notify_one();
        })
    }

    /// Returns how many were published, once all have been delivered.
    async fn publish_until(&mut self, is_over: impl Fn() -> bool) -> anyhow::Result<u64> {
        let (bench, first) = (self.bench, self.sent);
        let (mut alarms, mut name) = (Alarms::new(bench.args.size), String::new());
        let window = (WINDOW_BYTES / bench.args.size.max(500)).max(4);
        while self.sent == first || !is_over() {
            self.delivered(self.sent.saturating_sub(window - window / 4)).await?;
            for number in self.sent..self.sent + window / 4 {
                let element = self.first_element + route_of(number, self.routes, bench.args.scatter);
                let body = alarms.write(number, element);
                let mut named = |prefix: &str, infix| {
                    name.clear();
                    name.extend([prefix, infix, itoa::Buffer::new().format(element)]);
                };
                let message = match bench.args.scenario {
                    Scenario::Names => {
                        named(&bench.topic, "/ne-");
                        bench.publication(&name, body)
                    }
                    Scenario::Selector => {
                        named("", "ne-");
                        bench
                            .publication(&bench.path, body)
                            .header("meName", &name)
                            .header("perceivedSeverity", "MAJOR")
                    }
                    _ => bench.publication(&bench.path, body),
                };
                drop(bench.publisher.publish(message).await?);
            }
            self.sent += window / 4;
        }
        bench.publisher.flush().await?;
        self.delivered(self.sent).await?;
        Ok(self.sent - first)
    }

    async fn delivered(&self, messages: u64) -> anyhow::Result<()> {
        let tally = &self.tally;
        tally.awaited.set(messages * self.copies);
        loop {
            if let Some(fault) = tally.fault.take() {
                return Err(fault);
            } else if tally.deliveries.get() >= tally.awaited.get() {
                return Ok(());
            }
            tokio::time::timeout(PATIENCE, tally.wake.notified()).await.context("messages were lost")?;
        }
    }
}
