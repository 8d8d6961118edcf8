//! `tidings key`

use tidings_client::keys::KeyInfo;

use super::topic::show_period;
use crate::args::Connection;
use crate::console::{heed, say};
use crate::listing::{Format, Listed, joined, show_time};

const EXAMPLES: &str = "\
Examples:
  tidings key list
  tidings key rotate payments
  tidings key forget payments --before 3

No command prints a key.";

const ROTATE_EXAMPLES: &str = "\
Examples:
  tidings key rotate payments

Publishers and subscribers go on by themselves, and history stays readable to those who are granted it.";

const FORGET_EXAMPLES: &str = "\
Examples:
  tidings key forget payments --before 3

Nobody is given those keys again, so what was published under them cannot be read any more, in the archive either.";

/// Inspect, rotate and destroy the keys of sealed topics
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    connection: Connection,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List the sealed topics' key epochs, and who holds keys to which paths
    #[command(after_help = "Examples:\n  tidings key list\n  tidings key list payments --json")]
    List {
        /// Only this topic
        topic: Option<String>,
    },
    /// Begin a new epoch, with new keys
    #[command(after_help = ROTATE_EXAMPLES)]
    Rotate {
        /// The topic
        topic: String,
    },
    /// Destroy the keys of earlier epochs, for good
    #[command(after_help = FORGET_EXAMPLES)]
    Forget {
        /// The topic
        topic: String,
        /// The oldest epoch to keep
        #[arg(long, value_name = "EPOCH")]
        before: u32,
    },
}

pub(crate) async fn run(args: Args) -> anyhow::Result<()> {
    let keys = args.connection.open("key").await?.keys();
    match args.action {
        Action::List { topic } => args.format.list(&keys.topic_keys(topic.as_deref()).await?)?,
        Action::Rotate { topic } => {
            let epoch = heed(keys.rotate(&topic).await?);
            say(format_args!("rotated {topic}, which is now in epoch {epoch}"));
        }
        Action::Forget { topic, before } => {
            heed(keys.forget(&topic, before).await?);
            say(format_args!("destroyed the keys of {topic} before epoch {before}"));
        }
    }
    Ok(())
}

impl Listed for KeyInfo {
    const COLUMNS: &[&str] = &["topic", "epoch", "first-epoch", "since", "key-depth", "rotate-every", "holders"];

    fn fields(&self) -> Vec<(&'static str, String)> {
        vec![
            ("topic", self.topic.clone()),
            ("epoch", self.epoch.to_string()),
            ("first-epoch", self.first_epoch.to_string()),
            ("since", show_time(self.since)),
            ("key-depth", self.key_depth.to_string()),
            ("rotate-every", show_period(self.rotate_ms)),
            ("holders", joined(self.holders.iter().map(|(name, prefix)| format!("{name} ({prefix})")))),
        ]
    }
}
