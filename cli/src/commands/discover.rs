//! `tidings discover`

use serde::Serialize;
use tidings_client::discovery::{Availability, Candidate};
use tidings_wire::units::show_size;

use crate::args::Connection;
use crate::console::say;
use crate::failure::{FAILED, Status};
use crate::listing::{Format, Listed};

const EXAMPLES: &str = "\
Examples:
  tidings discover --url tcp://hub.example:7450
  tidings discover --url discover:// --json

It asks the broker at each URL, or with discover:// the local network, and measures every broker that they name. The
best comes first. The status is 1 if none takes clients.
Any other command picks the best by itself with --url discover://HOST:PORT or --url discover://.";

/// Find brokers, and rank them by ping, loss, bandwidth and load
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Serialize)]
struct Row {
    name: String,
    cloud: String,
    url: String,
    state: &'static str,
    load: u8,
    ping_us: Option<u64>,
    loss: Option<f64>,
    bandwidth: Option<u64>,
}

pub(crate) async fn run(args: Args) -> anyhow::Result<()> {
    let candidates = args.connection.discover().await?;
    let is_any_open = candidates.iter().any(|candidate| candidate.availability == Availability::Open);
    args.format.list(&candidates.into_iter().map(Row::from).collect::<Vec<_>>())?;
    if !is_any_open {
        say("no broker takes clients at the moment");
        return Err(Status(FAILED).into());
    }
    Ok(())
}

impl From<Candidate> for Row {
    fn from(Candidate { name, cloud, url, availability, load, path, .. }: Candidate) -> Self {
        let state = match availability {
            Availability::Open => "open",
            Availability::Busy => "busy",
            Availability::Closed => "closed",
            _ => "unreachable",
        };
        let ping_us = path.map(|path| path.ping.as_micros() as u64);
        let (loss, bandwidth) = path.map(|path| (path.loss, path.bandwidth)).unzip();
        Self { name, cloud, url, state, load, ping_us, loss, bandwidth }
    }
}

impl Listed for Row {
    const COLUMNS: &[&str] = &["name", "url", "state", "ping", "loss", "bandwidth", "load", "cloud"];

    fn fields(&self) -> Vec<(&'static str, String)> {
        let measured = |value: Option<String>| value.unwrap_or_else(|| "-".to_owned());
        vec![
            ("name", self.name.clone()),
            ("url", self.url.clone()),
            ("state", self.state.to_owned()),
            ("ping", measured(self.ping_us.map(|micros| format!("{:.2}ms", micros as f64 / 1e3)))),
            ("loss", measured(self.loss.map(|share| format!("{:.0}%", 100.0 * share)))),
            ("bandwidth", measured(self.bandwidth.map(|bytes| format!("{}/s", show_size(bytes))))),
            ("load", self.load.to_string()),
            ("cloud", self.cloud.clone()),
        ]
    }
}
