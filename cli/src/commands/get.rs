//! `tidings get`

use tidings_client::Item;

use crate::args::Connection;
use crate::receiving::OutputArgs;

const EXAMPLES: &str = "\
Examples:
  tidings get order-1042
  tidings get order-1042 --topic orders --json
  tidings get 9c41d0a7e2b35f18-1 --out found/

It looks in the topics' logs and in their archives. The status is 1 if there is no such message.";

/// Print the message that has an id
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// Its publisher's own id for it, or the generated one that --json shows
    id: String,
    /// Look only in this topic
    #[arg(long, value_name = "NAME")]
    topic: Option<String>,
    #[command(flatten)]
    output: OutputArgs,
    #[command(flatten)]
    connection: Connection,
}

pub(crate) async fn run(args: Args) -> anyhow::Result<()> {
    let mut output = args.output.open()?;
    let client = args.connection.open("get").await?;
    match client.get_item(args.topic.as_deref(), &args.id).await? {
        Item::Message(message) => output.write(message)?,
        Item::Large(large) => output.write_large(&large).await?,
        other => anyhow::bail!("{other}"),
    }
    output.flush()
}
