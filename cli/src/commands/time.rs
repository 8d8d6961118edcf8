//! `tidings time`

use std::time::Duration;

use serde::Serialize;
use tidings_client::Timestamp;
use tidings_services::time::Source;

use crate::args::Connection;
use crate::listing::{Format, Listed, or_dash};

const EXAMPLES: &str = "\
Examples:
  tidings time
  tidings time --ntp ntp1.example.org,ntp2.example.org --json

OFFSET is how far the source is ahead of this machine's clock. ERROR is how far TIME may be from the source's own
reference; a broker without NTP servers is its own.";

/// Show the time that events would get here, where it comes from, and its error
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Serialize)]
struct Report {
    time: Timestamp,
    offset_us: i64,
    error_us: Option<u64>,
    source: String,
    /// The NTP server's address, or the broker's name.
    server: Option<String>,
}

pub(crate) async fn run(args: Args) -> anyhow::Result<()> {
    let client = args.connection.open("time").await?;
    let clock = client.clock();
    let server = match clock.source {
        Source::Ntp(address) => Some(address.to_string()),
        Source::Broker => Some(client.broker()),
        _ => None,
    };
    let (error_us, source) = (clock.error.map(|error| error.as_micros() as u64), clock.source.to_string());
    Ok(args.format.show(&Report { time: clock.time, offset_us: clock.offset_micros, error_us, source, server })?)
}

impl Listed for Report {
    const COLUMNS: &[&str] = &["time", "offset", "error", "source", "server"];

    fn fields(&self) -> Vec<(&'static str, String)> {
        let seconds = |micros: u64| format!("{:.6}s", Duration::from_micros(micros).as_secs_f64());
        let sign = if self.offset_us < 0 { '-' } else { '+' };
        vec![
            ("time", self.time.to_string()),
            ("offset", format!("{sign}{}", seconds(self.offset_us.unsigned_abs()))),
            ("error", or_dash(self.error_us.map(seconds))),
            ("source", self.source.clone()),
            ("server", or_dash(self.server.as_ref())),
        ]
    }
}
