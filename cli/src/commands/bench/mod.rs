//! `tidings bench`

mod alarm;
mod catch_up;
mod check;
mod durable;
mod flow;
mod idle;
mod latency;
mod meter;
mod priority;
mod queue;
mod replay;
mod report;

use std::io::{self, Write};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use futures_util::{StreamExt, TryStreamExt, stream};
use serde_json::Value as Json;
use tidings_client::admin::{DurableInfo, Mode};
use tidings_client::{Client, Publication, Storage, TopicOptions};
use tidings_wire::units::{parse_duration, parse_size};
use tokio::runtime::Runtime;

use self::report::Report;
use crate::args::Connection;
use crate::commands::topic::{Guard, Replication};
use crate::console::{Progress, allow_many_files};
use crate::failure::WrongCall;
use crate::listing::{Format, write_json, write_table};

/// How long a message may take before it counts as lost.
const PATIENCE: Duration = Duration::from_secs(20);

/// How many durables are being made or deleted at a time.
const REQUESTS_AT_ONCE: usize = 256;

/// The topic that one phase leaves for the next.
const KEPT_TOPIC: &str = "bench-kept";

const EXAMPLES: &str = "\
Examples:
  tidings bench stream -n 16
  tidings bench xpath -n 10000 --pid $(pgrep -f 'tidings serve') --json
  tidings bench durable -n 256 --time 10s
  tidings bench durable --replicas 3 --acks all
  tidings bench stream --mode sealed --identity admin.identity
  tidings bench queue --group
  tidings bench durables -n 10000
  tidings bench priority

It loads a running broker through a topic of its own, which it deletes afterwards. Every delivery is checked; a lost,
repeated or misrouted one ends it with status 1.";

/// Measure a broker through the native protocol
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// What to measure
    #[arg(value_enum)]
    scenario: Scenario,
    /// The scenario's N [default: 1; 256 for durable and queue; 1000 for idle; 10000 for durables and priority]
    #[arg(short, value_parser = clap::value_parser!(u32).range(1..))]
    n: Option<u32>,
    /// The size of each alarm
    #[arg(long, value_name = "S", default_value = "500", value_parser = parse_size)]
    size: u64,
    /// Declare the bodies to be XML, so that the broker checks each
    #[arg(long)]
    declare_xml: bool,
    /// Match the subscriptions in an order that no cache foresees, rather than in turn
    #[arg(long)]
    scatter: bool,
    /// How long to measure, after a third as long untimed
    #[arg(long, value_name = "D", default_value = "3s", value_parser = parse_duration)]
    time: Duration,
    #[command(flatten)]
    replication: Replication,
    /// What is done to the topic's messages. With a KMC the identity must be a top admin that may publish and subscribe
    #[arg(long, value_enum)]
    mode: Option<Guard>,
    /// queue: consume as a member of a group, rather than from a plain durable
    #[arg(long)]
    group: bool,
    /// replay, durables: how many messages to store
    #[arg(long, value_name = "M", default_value = "1000000", value_parser = clap::value_parser!(u32).range(1..))]
    messages: u32,
    /// replay, durables: give each message an id, which the broker must remember
    #[arg(long)]
    ids: bool,
    /// durables: do one part only, in the topic bench-kept, so that the broker can be restarted in between
    #[arg(long, value_enum)]
    phase: Option<Phase>,
    /// priority: the mean service time
    #[arg(long, value_name = "D", default_value = "3ms", value_parser = parse_duration)]
    service: Duration,
    /// priority: what the arrivals, service times and classes are drawn from
    #[arg(long, default_value = "1")]
    seed: u64,
    /// The broker's process, to report its CPU time and memory too (Linux)
    #[arg(long, required_if_eq("scenario", "idle"))]
    pid: Option<u32>,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum, serde::Serialize)]
#[serde(rename_all = "snake_case")]
enum Scenario {
    /// Every message goes to N subscribers, each on its own connection
    Stream,
    /// N XPath subscriptions, made while traffic flows; each message matches one
    Xpath,
    /// The same with SQL selectors on headers
    Selector,
    /// The same with a path for each subscription
    Names,
    /// A disk topic, with N publishes awaiting their receipts
    Durable,
    /// The same, while a durable's consumer acknowledges each message; timed until that is stored
    Queue,
    /// Reading a disk topic from its start
    Replay,
    /// N XPath durables catch up together, beside one that takes the same messages in all
    Durables,
    /// N Poisson requests to one provider, first come first served and by priority, beside queueing theory
    Priority,
    /// One message in flight, from the publisher to a subscriber
    Latency,
    /// The memory that N silent subscribers take; needs --pid and a fresh broker
    Idle,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Phase {
    /// Make the durables and publish their backlog
    Fill,
    /// Consume it, given the same -n and --messages
    Drain,
    /// Delete the durables and the topic
    Clean,
}

/// What a scenario has to work with.
struct Bench {
    args: Arc<Args>,
    n: usize,
    topic: String,
    /// Where messages go, unless each subscription has its own path.
    path: String,
    publisher: Client,
}

impl Bench {
    async fn connect(&self) -> anyhow::Result<Client> {
        Ok(connect(&self.args.connection).await?)
    }

    fn durable_name(&self, suffix: impl std::fmt::Display) -> String {
        format!("{}-{suffix}", self.topic)
    }

    /// The durables that this run has made.
    async fn durables(&self) -> anyhow::Result<Vec<DurableInfo>> {
        let (mut durables, prefix) = (self.publisher.admin().durables().await?, self.durable_name(""));
        durables.retain(|durable| durable.name.starts_with(&prefix) && durable.pattern == self.path);
        Ok(durables)
    }

    async fn delete_durables(&self) -> anyhow::Result<()> {
        let (admin, durables) = (self.publisher.admin(), self.durables().await?);
        let deletions = stream::iter(&durables).map(|durable| admin.delete_durable(&durable.name));
        Ok(deletions.buffer_unordered(REQUESTS_AT_ONCE).try_collect().await?)
    }

    /// A charter outlives its topic, until an open one takes the name.
    async fn delete_topic(&self) -> anyhow::Result<()> {
        let admin = self.publisher.admin();
        let has_charter = admin.topic(&self.topic).await.is_ok_and(|topic| topic.charter.is_some());
        admin.delete_topic(&self.topic).await?;
        if has_charter {
            admin.create_topic(&self.topic, TopicOptions::new().storage(Storage::Memory)).await?;
            admin.delete_topic(&self.topic).await?;
        }
        Ok(())
    }

    /// Publishes the alarms of `--messages` as fast as they are stored, from that many network elements in turn.
    async fn fill(&self, elements: usize) -> anyhow::Result<()> {
        let (mut alarms, mut progress) = (alarm::Alarms::new(self.args.size), Progress::new("messages"));
        for number in 0..self.args.messages {
            let id = self.args.ids.then(|| format!("alarm-{elements}-{number:016}"));
            let message = self.publication(&self.path, alarms.write(number.into(), number as usize % elements));
            drop(self.publisher.publish(id.as_deref().into_iter().fold(message, Publication::id)).await?);
            if number % 4096 == 0 {
                progress.set(number.into(), Some(self.args.messages.into()));
            }
        }
        Ok(self.publisher.flush().await?)
    }

    fn warm_up(&self) -> Duration {
        self.args.time / 3
    }

    fn publication<'a>(&self, path: &'a str, body: &'a [u8]) -> Publication<'a> {
        if self.args.declare_xml { Publication::xml(path, body) } else { Publication::raw(path, body) }
    }
}

/// A broken connection must end the run, not be mended during it.
async fn connect(connection: &Connection) -> Result<Client, tidings_client::Error> {
    connection.open_with("bench", Client::builder().give_up_after(Duration::ZERO)).await
}

pub(crate) fn run(args: Args) -> anyhow::Result<()> {
    allow_many_files();
    let json = args.format.json;
    let report = runtime()?.block_on(measure(args))?;
    let out = &mut io::stdout();
    if json {
        return Ok(write_json(out, &report.to_json())?);
    }
    let text = |figure: &Json| figure.to_string().replace('"', "");
    let figures = report.figures.iter().map(|(name, figure)| vec![name.to_string(), text(figure)]);
    write_table(out, &figures.collect::<Vec<_>>())?;
    for table in &report.tables {
        let heading = table.columns.iter().map(|name| name.to_uppercase()).collect();
        let rows = table.rows.iter().map(|row| row.iter().map(text).collect());
        writeln!(out)?;
        write_table(out, &[heading].into_iter().chain(rows).collect::<Vec<_>>())?;
        writeln!(out, "\n{}", table.legend)?;
    }
    Ok(())
}

/// One thread, to leave the other cores to the broker.
fn runtime() -> io::Result<Runtime> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()
}

async fn measure(args: Args) -> anyhow::Result<Report> {
    let (scenario, phase) = (args.scenario, args.phase);
    ensure!(phase.is_none() || scenario == Scenario::Durables, "--phase is only for the scenario `durables`");
    let (n, storage) = match scenario {
        Scenario::Durable | Scenario::Queue => (256, Storage::Disk),
        Scenario::Replay => (1, Storage::Disk),
        Scenario::Durables => (10_000, Storage::Disk),
        Scenario::Priority => (10_000, Storage::Memory),
        Scenario::Idle => (1000, Storage::Memory),
        _ => (1, Storage::Memory),
    };
    let Replication { replicas, acks } = args.replication;
    if storage != Storage::Disk && (replicas.is_some() || acks.is_some()) {
        let cause = "--replicas and --acks are only for the scenarios durable, queue, replay and durables";
        bail!(WrongCall(cause.to_owned()));
    }
    let topic = if phase.is_some() { KEPT_TOPIC.to_owned() } else { format!("bench-{}", std::process::id()) };
    let (publisher, args) = (connect(&args.connection).await?, Arc::new(args));
    let bench = Bench { n: args.n.unwrap_or(n) as usize, args, path: format!("{topic}/all"), topic, publisher };
    let mut report = Report::default();
    report.figures.push(("scenario", serde_json::to_value(scenario)?));
    report.add("n", bench.n as f64);
    report.add("size", alarm::Alarms::new(bench.args.size).write(0, 0).len() as f64);

    let admin = bench.publisher.admin();
    if matches!(phase, Some(Phase::Drain | Phase::Clean)) {
        admin.topic(&bench.topic).await.context("run with `--phase fill` first")?;
    } else {
        let mut options = TopicOptions::new().storage(storage).about("made by tidings bench");
        bench.args.replication.set(&mut options);
        options.protection.mode = bench.args.mode.map(Into::into);
        if options.protection.mode == Some(Mode::Sealed) && matches!(scenario, Scenario::Xpath | Scenario::Durables) {
            options = options.route_on("/Alarm/objName/meName");
        }
        if matches!(scenario, Scenario::Replay | Scenario::Durables) {
            // These read back all that they publish.
            options = options.max_size(u64::MAX);
        }
        let made = admin.create_topic(&bench.topic, options).await?;
        if let Some(charter) = &made.charter {
            report.figures.push(("mode", serde_json::to_value(charter.mode)?));
        }
        if made.replicas > 1 {
            report.add("replicas", made.replicas.into());
            report.figures.push(("acks", serde_json::to_value(made.acks)?));
        }
    }
    let measuring = async {
        match scenario {
            Scenario::Durable => durable::run(&bench, &mut report).await,
            Scenario::Queue => queue::run(&bench, &mut report).await,
            Scenario::Replay => replay::run(&bench, &mut report).await,
            Scenario::Durables => catch_up::run(&bench, &mut report).await,
            Scenario::Priority => priority::run(&bench, &mut report).await,
            Scenario::Latency => latency::run(&bench, &mut report).await,
            Scenario::Idle => idle::run(&bench, &mut report).await,
            _ => flow::run(&bench, &mut report).await,
        }
    };
    let measured = tokio::select! {
        measured = measuring => measured,
        _ = tokio::signal::ctrl_c() => Err(anyhow::anyhow!("interrupted")),
    };
    if measured.is_ok() && matches!(phase, Some(Phase::Fill | Phase::Drain)) {
        return Ok(report);
    }
    let durables_deleted = bench.delete_durables().await;
    let topic_deleted = bench.delete_topic().await;
    measured?;
    durables_deleted?;
    topic_deleted?;
    Ok(report)
}
