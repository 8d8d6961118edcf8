//! `tidings receive`

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use tidings_transfer::{Event, Receiving, client_options};
use tidings_wire::Pattern;
use tidings_wire::units::parse_size;
use tokio::sync::Notify;

use super::send::classify;
use crate::args::Connection;
use crate::console::{Progress, printable, say};
use crate::stop::Stop;

const EXAMPLES: &str = "\
Examples:
  tidings receive 'files/**' --out incoming
  tidings receive files/london --out incoming --count 1

It says `subscribed` on standard error when senders can find it, and prints the path of each file or folder once that
is whole, verified and synced. Until then it is in DIR/.tidings-partial, from where an interrupted transfer goes on.
SIGINT and SIGTERM end it with 0.";

/// Take the files and folders that are sent to a pattern
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// The paths at which to take them: * is one segment, and a final ** any number
    pattern: String,
    /// The folder to put them in
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// End after this many. A folder counts as one
    #[arg(long, value_name = "N")]
    count: Option<u64>,
    /// Refuse whatever has a larger file
    #[arg(long, value_name = "S", value_parser = parse_size, default_value = "16GiB")]
    max_size: u64,
    /// Delete a different file or folder of the same name, rather than refuse the new one
    #[arg(long)]
    replace: bool,
    #[command(flatten)]
    connection: Connection,
}

pub(crate) async fn run(args: Args) -> anyhow::Result<()> {
    args.pattern.parse::<Pattern>()?;
    let client = args.connection.open_with("receive", client_options().give_up_after(Duration::MAX)).await?;
    let receiving = Receiving::new(args.pattern, args.out).max_size(args.max_size).replace(args.replace);
    let receiver = args.count.into_iter().fold(receiving, Receiving::count).start(client).await.map_err(classify)?;
    let stop = Stop::listen()?;
    stop.enforce_saying("error: stopped while waiting for the disk or the output; what has come is kept");
    say("subscribed");

    let (mut progress, mut printed, unheard) = (None, Ok(()), Notify::new());
    let tell = |event: Event<'_>| match event {
        Event::Progress { done, total, .. } => {
            progress.get_or_insert_with(|| Progress::new("bytes")).set(done, Some(total));
        }
        Event::Arrived(path) => {
            progress = None;
            if let Err(error) = print(path) {
                printed = Err(error);
                unheard.notify_one();
            }
        }
        _ => {}
    };
    // It must not go on confirming items that nobody is told of.
    let end = async {
        tokio::select! {
            () = stop.asked() => {}
            () = unheard.notified() => {}
        }
    };
    receiver.run(end, tell).await.map_err(classify)?;
    Ok(printed?)
}

/// Byte for byte, so that a script can open it, unless the sender's name for it would break the line.
fn print(path: &Path) -> io::Result<()> {
    let (text, mut out) = (path.to_string_lossy(), io::stdout().lock());
    match text.contains(char::is_control) {
        true => writeln!(out, "{}", printable(&text)),
        false => out.write_all(&[path.as_os_str().as_encoded_bytes(), b"\n"].concat()),
    }
}
