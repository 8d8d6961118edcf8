//! `tidings request`

use std::io::{self, Write};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, anyhow};
use tidings_client::Error;
use tidings_wire::units::{parse_duration, show_duration};

use crate::args::{Connection, MessageArgs};
use crate::console::printable;
use crate::inputs::Input;
use crate::listing::write_json;

const EXAMPLES: &str = "\
Examples:
  tidings request prices/quote question.xml
  echo '<ping/>' | tidings request health --deadline 2s

It prints the reply, with a newline if that ends without one. The status is 1 if nobody would get the request, if no
answer comes in time, or if the provider fails.";

/// Send a request, and print its reply
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// Where to publish the request
    path: String,
    /// Its body
    #[arg(value_name = "FILE", default_value = "-")]
    file: PathBuf,
    /// How long to wait for the reply. Of requests with one priority, the nearest deadline is served first
    #[arg(long, value_name = "D", value_parser = parse_duration, default_value = "30s")]
    deadline: Duration,
    /// Print the reply as a line of JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    message: MessageArgs,
    #[command(flatten)]
    connection: Connection,
}

pub(crate) async fn run(args: Args) -> anyhow::Result<()> {
    tidings_wire::check_path(&args.path)?;
    let client = args.connection.open("request").await?;
    let (input, largest) = (Input::new(args.file), client.max_message_size());
    let envelope = args.message.read(largest)?;
    let body = input.read(largest).with_context(|| input.to_string())?;

    let reply = client.call(envelope.around(&args.path, &body), args.deadline).await.map_err(|error| match error {
        Error::NoAnswer => anyhow!(
            "no answer within {}: the provider is slow or offline, or does not reply; try a longer --deadline",
            show_duration(args.deadline)
        ),
        Error::Failed(reason) => anyhow!("the provider failed: {}", printable(&reason)),
        other => other.into(),
    })?;

    let mut out = io::stdout().lock();
    if args.json {
        write_json(&mut out, &reply.json())?;
    } else {
        out.write_all(reply.body())?;
        if !reply.body().ends_with(b"\n") {
            out.write_all(b"\n")?;
        }
    }
    Ok(out.flush()?)
}
