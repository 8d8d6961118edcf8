//! Plays drawn jobs through the broker, as requests to a group with one provider that holds one at a time.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tidings_client::admin::DurableOptions;
use tidings_client::{Consumer, Priority, Publication, Selection};
use tokio::sync::oneshot;

use super::super::alarm::{self, Alarms};
use super::super::{Bench, PATIENCE, connect, runtime};
use super::theory::{Discipline, Job};
use crate::args::Connection;
use crate::console::Progress;

/// The header with the nanoseconds from the trial's start to the request's sending.
const SENT: &str = "sent";

/// A sleep overshoots by about this much, so the last stretch is spun.
const SPUN: Duration = Duration::from_micros(80);

/// The same for all, so that it leaves them in order of arrival; and so far off that none expires.
const DEADLINE: Duration = Duration::from_secs(600);

/// What happened, in mean service times.
pub(super) struct Trial {
    /// With the times at which they were in fact sent.
    pub(super) jobs: Vec<Job>,
    /// From each request's sending until the provider had it.
    pub(super) waits: Vec<f64>,
    /// From each request's sending until its caller had the answer.
    pub(super) responses: Vec<f64>,
    /// The mean time from the end of one request's work until the provider had the next, if one was waiting.
    pub(super) hand_over: f64,
}

struct Served {
    waits: Vec<Option<Duration>>,
    hand_overs: Vec<Duration>,
}

pub(super) async fn play(bench: &Bench, jobs: &[Job], discipline: Discipline) -> anyhow::Result<Trial> {
    let (unit, origin) = (bench.args.service, Instant::now());
    let options = DurableOptions::new().aging(Duration::ZERO);
    let consumer = Consumer::group(bench.durable_name("providers")).in_flight(1).options(options);
    let selection = Selection::new(bench.path.as_str()).consumed_by(consumer);
    let services: Vec<_> = jobs.iter().map(|job| unit.mul_f64(job.service)).collect();
    let (args, (ready, is_ready), (done, served)) = (bench.args.clone(), oneshot::channel(), oneshot::channel());
    thread::spawn(move || done.send(provide(&args.connection, selection, &services, origin, ready)));

    let calling = async {
        // If the provider fails first, its error is the one to report.
        if is_ready.await.is_err() {
            std::future::pending::<()>().await;
        }
        call(bench, jobs, discipline, origin).await
    };
    let (Served { waits, hand_overs }, calls) = tokio::try_join!(async { served.await? }, calling)?;
    let scaled = |time: Duration| time.div_duration_f64(unit);
    Ok(Trial {
        jobs: jobs.iter().zip(&calls).map(|(job, &(sent, _))| Job { arrival: scaled(sent), ..*job }).collect(),
        waits: waits.into_iter().flatten().map(scaled).collect(),
        responses: calls.iter().map(|&(_, response)| scaled(response)).collect(),
        hand_over: scaled(hand_overs.iter().sum()) / hand_overs.len().max(1) as f64,
    })
}

/// Sends each request when it is due. Returns when each was sent, and how long its answer took.
async fn call(
    bench: &Bench,
    jobs: &[Job],
    discipline: Discipline,
    origin: Instant,
) -> anyhow::Result<Vec<(Duration, Duration)>> {
    // A thread keeps the time, since tokio's timer moves in steps of a millisecond.
    let (tick, mut ticks) = tokio::sync::mpsc::channel(1024);
    let began = Instant::now();
    let due: Vec<_> = jobs.iter().map(|job| began + bench.args.service.mul_f64(job.arrival)).collect();
    thread::spawn(move || {
        due.into_iter().enumerate().try_for_each(|(number, due)| {
            pause_until(due);
            tick.blocking_send(number)
        })
    });

    let (mut alarms, mut answers) = (Alarms::new(bench.args.size), FuturesUnordered::new());
    let (mut calls, mut progress) = (vec![Default::default(); jobs.len()], Progress::new("requests"));
    loop {
        tokio::select! {
            Some(number) = ticks.recv() => {
                let class = Priority::new(jobs[number].class).filter(|_| discipline == Discipline::Priority);
                let request = bench.publication(&bench.path, alarms.write(number as u64, 0));
                let sent = origin.elapsed();
                let request = request.priority(class.unwrap_or_default()).header(SENT, sent.as_nanos() as i64);
                let answer = bench.publisher.request(request, DEADLINE).await?;
                answers.push(async move { (number, sent, answer.await, origin.elapsed()) });
                progress.set(number as u64, Some(jobs.len() as u64));
            }
            Some((number, sent, answer, answered)) = answers.next() => {
                ensure!(alarm::number_of(answer?.body())? == number as u64, "request {number} got another's answer");
                calls[number] = (sent, answered - sent);
            }
            else => return Ok(calls),
        }
    }
}

/// Answers each request with its own body. Runs on a thread of its own, where it can keep time precisely.
fn provide(
    connection: &Connection,
    selection: Selection,
    services: &[Duration],
    origin: Instant,
    ready: oneshot::Sender<()>,
) -> anyhow::Result<Served> {
    let runtime = runtime()?;
    let mut provider = runtime.block_on(async { connect(connection).await?.serve(selection).await })?;
    ready.send(()).ok().context("the callers have gone")?;
    let patience = PATIENCE + services.iter().max().map_or(Duration::ZERO, |longest| *longest * 10);
    let (mut waits, mut hand_overs, mut free) = (vec![None; services.len()], Vec::new(), origin);
    for _ in services {
        let next = runtime.block_on(async { tokio::time::timeout(patience, provider.next()).await });
        let (request, received) = (next.ok().flatten().context("a request was lost")??, Instant::now());
        let (message, number) = (request.message(), alarm::number_of(request.message().body())? as usize);
        let nanos = message.headers().get(SENT).context("a request arrived changed")?.to_string().parse()?;
        let sent = origin + Duration::from_nanos(nanos);
        let wait = waits.get_mut(number).context("a request arrived changed")?;
        ensure!(wait.replace(received - sent).is_none(), "request {number} arrived twice");
        if sent < free {
            hand_overs.push(received - free);
        }
        // The hand-over is taken out of the work, so that it does not add to the load. It still counts as waiting.
        pause_until(sent.max(free) + services[number]);
        free = Instant::now();
        runtime.block_on(request.reply(Publication::raw("", message.body())))?;
    }
    runtime.block_on(provider.close())?;
    Ok(Served { waits, hand_overs })
}

fn pause_until(due: Instant) {
    thread::sleep(due.saturating_duration_since(Instant::now() + SPUN));
    while Instant::now() < due {
        std::hint::spin_loop();
    }
}
