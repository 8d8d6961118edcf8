//! Runs the work of `tidings bench durable`, `queue` and `replay` through STOMP and JetStream, against a fresh
//! broker on loopback. It speaks the protocols itself and batches its writes, so that the broker sets the pace.

// The same documents, checks and figures as `tidings bench`.
#[path = "../../../../cli/src/commands/bench/alarm.rs"]
mod alarm;
mod jetstream;
mod link;
#[path = "../../../../cli/src/commands/bench/meter.rs"]
#[expect(dead_code, reason = "memory is not measured here")]
mod meter;
#[path = "../../../../cli/src/commands/bench/report.rs"]
#[expect(dead_code, reason = "there are no tables here")]
mod report;
mod scenarios;
mod stomp;

use std::time::Duration;

use clap::Parser;

use self::jetstream::JetStream;
use self::report::Report;
use self::stomp::Stomp;

/// Prints one line of JSON, or fails if a message is lost, repeated or out of order
#[derive(Parser)]
struct Args {
    #[arg(value_enum)]
    scenario: Scenario,
    #[arg(value_enum)]
    protocol: Through,
    /// The broker's port on 127.0.0.1
    port: u16,
    /// How many publishes may await their receipts
    #[arg(short, default_value = "256", value_parser = clap::value_parser!(u64).range(1..=4096))]
    n: u64,
    /// How many messages to store for a replay
    #[arg(long, default_value = "1000000", value_parser = clap::value_parser!(u64).range(1..1 << 32))]
    messages: u64,
    /// Seconds of untimed publishing
    #[arg(long, default_value = "1")]
    warmup: u64,
    /// Have JetStream push messages, rather than pull them
    #[arg(long)]
    push: bool,
    /// The broker's process, to report its CPU time
    #[arg(long)]
    pid: Option<u32>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Scenario {
    /// Acknowledged publishes to the topic or stream `alarms`, which must exist. A replay must then find them all
    Publish,
    /// A consumer acknowledges each message while they are published; timed until the last is confirmed
    Queue,
    /// Reading what is stored from its start. Through STOMP only Tidings can
    Replay,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Through {
    Stomp,
    Nats,
}

const TIMED: Duration = Duration::from_secs(3);
const ALARM_BYTES: u64 = 500;

fn main() -> anyhow::Result<()> {
    let args = Args::parse();
    let report = match args.protocol {
        Through::Stomp => scenarios::run(&args, Stomp),
        Through::Nats => scenarios::run(&args, JetStream::new(args.push)),
    }?;
    println!("{}", serde_json::to_string(&report.to_json())?);
    Ok(())
}
