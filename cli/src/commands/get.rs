//! `tidings get`

use anyhow::bail;
use futures_util::StreamExt;
use tidings_client::admin::Found;
use tidings_client::{Client, End, Item, Message, Selection, Start};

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
    output.write(match &args.topic {
        Some(topic) => get_from(&client, topic, &args.id).await?,
        None => client.get(&args.id).await?,
    })?;
    output.flush()
}

async fn get_from(client: &Client, topic: &str, id: &str) -> anyhow::Result<Message> {
    let Found { topic, position, .. } = client.admin().find(id, Some(topic)).await?;
    let only =
        Selection::new(format!("{topic}/**")).starting(Start::Position(position)).ending(End::Position(position));
    match client.subscribe(only).await?.next().await.transpose()? {
        Some(Item::Message(message)) if message.id() == id => Ok(message),
        _ => bail!("the message was at position {position} of `{topic}`, and has just been removed"),
    }
}
