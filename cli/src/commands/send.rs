//! `tidings send`

use std::path::PathBuf;
use std::time::Duration;

use tidings_client::Client;
use tidings_transfer::{Error, Event, FRAGMENT_SIZES, MOST_PATHS, Sending};
use tidings_wire::check_path;
use tidings_wire::units::{parse_duration, parse_size, show_size};

use crate::args::Connection;
use crate::console::{Progress, counted, printable, say};
use crate::failure::WrongCall;
use crate::stop::Stop;

/// However short the wait for a receiver, a broker has this long to come back.
const LEAST_PATIENCE: Duration = Duration::from_secs(10);

const EXAMPLES: &str = "\
Examples:
  tidings receive 'files/**' --out incoming        where it is wanted
  tidings send survey.tiff --to files/london
  tidings send reports/ --to files/london --compress
  tidings send disk.img --to files/london --paths 3

Either end may start first. It ends with 0 once a receiver has verified and synced the whole, and no other is still at
work. After any interruption, the same command goes on from where it was. Brokers store none of it, and cannot read it.";

/// Send a file or a folder to whoever receives at a path
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// What to send. Links and devices within a folder are skipped
    #[arg(value_name = "FILE|DIR")]
    source: PathBuf,
    /// Where to offer it, such as files/london
    #[arg(long, value_name = "PATH")]
    to: String,
    /// Scatter the fragments over this many brokers of the cloud
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u8).range(1..=MOST_PATHS as i64))]
    paths: u8,
    /// Deflate each fragment that gains by it
    #[arg(long)]
    compress: bool,
    /// From 1KiB to 1MiB
    #[arg(long, value_name = "S", value_parser = fragment_size, default_value = "60KiB")]
    fragment_size: usize,
    /// Give up when no receiver has come, or come back, for this long
    #[arg(long, value_name = "D", value_parser = parse_duration, default_value = "10m")]
    wait: Duration,
    #[command(flatten)]
    connection: Connection,
}

fn fragment_size(text: &str) -> Result<usize, String> {
    let size = usize::try_from(parse_size(text)?).ok().filter(|size| FRAGMENT_SIZES.contains(size));
    size.ok_or_else(|| "a fragment has from 1KiB to 1MiB".to_owned())
}

pub(crate) async fn run(args: Args) -> anyhow::Result<()> {
    check_path(&args.to)?;
    let options = Client::builder().give_up_after(args.wait.max(LEAST_PATIENCE));
    let (client, stop) = (args.connection.open_with("send", options).await?, Stop::listen()?);
    let sending = Sending::new(&args.source, &args.to).paths(args.paths.into()).fragment_size(args.fragment_size);

    let mut progress = Progress::new("bytes");
    let tell = |event: Event<'_>| match event {
        Event::Waiting => progress.say(format_args!("waiting for a receiver at {}", args.to)),
        Event::Resumed(bytes) => progress.say(format_args!("resuming: the receiver has {} already", show_size(bytes))),
        Event::Progress { done, total, .. } => progress.set(done, Some(total)),
        _ => {}
    };
    let report = sending.compress(args.compress).wait(args.wait).run(client, stop.asked(), tell).await;
    drop(progress);

    let report = report.map_err(classify)?;
    for (broker, bytes) in &report.sent {
        say(format_args!("sent {bytes} bytes through {}", printable(broker)));
    }
    let (files, receivers) = (counted(report.files, "file"), counted(report.receivers, "receiver"));
    say(format_args!("confirmed by {receivers}: {files}, {}", show_size(report.bytes)));
    Ok(())
}

/// So that the exit status is right.
pub(super) fn classify(error: Error) -> anyhow::Error {
    match error {
        Error::BadArgument(cause) => WrongCall(cause).into(),
        Error::Client(error) => error.into(),
        other => other.into(),
    }
}
