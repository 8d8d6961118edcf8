//! `tidings apply`

mod access;
mod bridges;
mod file;
mod manifest;
mod plan;
mod step;
mod webhooks;

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Context, bail};

use self::manifest::Manifest;
use crate::args::Connection;
use crate::console::{counted, printable, say};
use crate::failure::WrongCall;
use crate::listing::{Format, write_json};

const EXAMPLES: &str = r#"Examples:
  tidings apply broker.toml --dry-run
  tidings apply broker.toml

The file is TOML, with the names that the flags of `topic create`, `durable create`, `webhook create`,
`bridge create` and `grant` have:

  [topics.orders]
  keep = "90d"
  schema = "xsd/order.xsd"

  [durables.billing]
  pattern = "orders/**"
  xpath = "/order[total > 100]"

  [destinations]
  allow = ["https://shipping.example.com"]

  [webhooks.shipping]
  pattern = "orders/**"
  to = "https://shipping.example.com/orders"
  secret_file = "shipping.secret"

  [bridges.sensors]
  source = "mqtt://mosquitto/sensors/#"
  to = "sensors"

  [teams.accounts]
  members = ["maria", "tom"]

  [[grants]]
  holder = "accounts"
  pattern = "orders/**"
  subscribe = true

The whole file is checked before anything is changed. It prints a line for each change. A setting that the file leaves
out stays as it is."#;

/// Make the topics, durables, webhooks, bridges, teams and grants match a file
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// The file, or `-`. The files that it names are found relative to it
    file: PathBuf,
    /// Only say what would change
    #[arg(long)]
    dry_run: bool,
    /// Also delete the durables and the topics, with their messages, that the file does not mention, and remove the
    /// schemas and archives that it leaves out. If it has webhooks, destinations, bridges, teams or grants, likewise
    /// those
    #[arg(long)]
    prune: bool,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    connection: Connection,
}

pub(crate) async fn run(args: Args) -> anyhow::Result<()> {
    let manifest = Manifest::read(args.file)?;
    if args.prune && manifest.topics.is_empty() && manifest.durables.is_empty() {
        bail!(WrongCall("the file names no topic and no durable, so --prune would delete them all".to_owned()));
    }
    let client = args.connection.open("apply").await?;
    let steps = plan::make(&client, manifest, args.prune).await?;
    let mut changes = 0;
    for step in steps {
        if !args.dry_run {
            let failed = || {
                let subject = printable(&step.subject());
                format!("{subject}; the changes printed are made, and applying the file again makes the rest")
            };
            step.take(&client).await.with_context(failed)?;
        }
        step.warning.iter().for_each(say);
        for change in &step.changes {
            let mut out = io::stdout().lock();
            let printed = if args.format.json {
                write_json(&mut out, change)
            } else {
                writeln!(out, "{}", printable(&change.to_string()))
            };
            // A reader who has had enough must not leave the file half applied.
            printed.or_else(|error| if error.kind() == io::ErrorKind::BrokenPipe { Ok(()) } else { Err(error) })?;
            changes += 1;
        }
    }
    match changes {
        0 => say("nothing to change"),
        _ => say(format_args!("{} {}", if args.dry_run { "would make" } else { "made" }, counted(changes, "change"))),
    }
    Ok(())
}
