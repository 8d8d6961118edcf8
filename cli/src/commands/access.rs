//! `tidings access`

use std::io::{self, Write};

use serde_json::json;
use tidings_client::keys::AccessRequest;

use super::grant::{bare_topic_warning, describe};
use crate::args::{Connection, Reach, Terms};
use crate::console::{heed, say};
use crate::listing::{Format, Listed, show_time, write_json};

const EXAMPLES: &str = "\
Examples:
  tidings access ask 'alarms/**' --subscribe --why 'night shift'
  tidings access list
  tidings access approve 3";

const ASK_EXAMPLES: &str = "\
Examples:
  tidings access ask 'alarms/**' --subscribe --why 'night shift'
  tidings access ask --session trading --subscribe --until 14d";

/// Ask for access, and approve or reject those who ask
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
    /// Ask the admins for a grant, and print the request's id
    #[command(after_help = ASK_EXAMPLES, group = Terms::group())]
    Ask {
        #[command(flatten)]
        reach: Reach,
        #[command(flatten)]
        terms: Terms,
        /// The reason, for the admins
        #[arg(long, value_name = "TEXT")]
        why: Option<String>,
    },
    /// List your open requests, and those that you could approve
    #[command(after_help = "Examples:\n  tidings access list\n  tidings access list --json")]
    List,
    /// Grant what a request asks for
    #[command(after_help = "Examples:\n  tidings access approve 3")]
    Approve {
        /// The request
        id: u64,
    },
    /// Turn a request down, or withdraw your own
    #[command(after_help = "Examples:\n  tidings access reject 3 --why 'ask for alarms/london only'")]
    Reject {
        /// The request
        id: u64,
        /// The reason, for the audit log
        #[arg(long, value_name = "TEXT")]
        why: Option<String>,
    },
}

pub(crate) async fn run(args: Args) -> anyhow::Result<()> {
    let keys = args.connection.open("access").await?.keys();
    match args.action {
        Action::Ask { reach, terms, why } => {
            let grant = terms.grant(&keys.whoami().await?.name, &reach);
            let id = heed(keys.ask_access(grant.clone(), &why.unwrap_or_default()).await?);
            bare_topic_warning(&grant).into_iter().for_each(say);
            say(format_args!("asked for {}; an admin runs `tidings access approve {id}`", describe(&grant)));
            let out = &mut io::stdout();
            if args.format.json { write_json(out, &json!({ "id": id })) } else { writeln!(out, "{id}") }?;
        }
        Action::List => args.format.list(&keys.requests().await?)?,
        Action::Approve { id } => {
            heed(keys.approve(id).await?);
            say(format_args!("approved request {id}"));
        }
        Action::Reject { id, why } => {
            heed(keys.reject(id, &why.unwrap_or_default()).await?);
            say(format_args!("rejected request {id}"));
        }
    }
    Ok(())
}

impl Listed for AccessRequest {
    const COLUMNS: &[&str] = &["id", "time", "identity", "wants", "why"];

    fn fields(&self) -> Vec<(&'static str, String)> {
        vec![
            ("id", self.id.to_string()),
            ("time", show_time(self.time)),
            ("identity", self.grant.holder.clone()),
            ("wants", describe(&self.grant)),
            ("why", self.why.clone()),
        ]
    }
}
