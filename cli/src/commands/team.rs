//! `tidings team`

use tidings_client::keys::TeamInfo;

use crate::args::{Connection, name};
use crate::console::{heed, say};
use crate::listing::{Format, Listed, joined};

const EXAMPLES: &str = "\
Examples:
  tidings team add on-call maria tom
  tidings grant on-call 'alarms/**' --subscribe
  tidings team remove on-call tom
  tidings team list";

/// Put identities in teams, which are granted as one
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
    /// Add identities to a team, which is made if it is new
    #[command(after_help = "Examples:\n  tidings team add on-call maria tom")]
    Add {
        /// The team
        #[arg(value_parser = name)]
        team: String,
        /// The identities
        #[arg(value_name = "NAME", required = true)]
        members: Vec<String>,
    },
    /// Take identities out of a team or, given none, delete the team with its grants
    #[command(after_help = "Examples:\n  tidings team remove on-call tom\n  tidings team remove on-call")]
    Remove {
        /// The team
        team: String,
        /// The identities
        #[arg(value_name = "NAME")]
        members: Vec<String>,
    },
    /// List the teams and their members
    #[command(after_help = "Examples:\n  tidings team list\n  tidings team list --json")]
    List,
}

pub(crate) async fn run(args: Args) -> anyhow::Result<()> {
    let keys = args.connection.open("team").await?.keys();
    match args.action {
        Action::Add { team, members } => {
            heed(keys.add_to_team(&team, &members).await?);
            say(format_args!("added {} to {team}", joined(&members)));
        }
        Action::Remove { team, members } if members.is_empty() => {
            heed(keys.delete_team(&team).await?);
            say(format_args!("deleted {team}, with its grants"));
        }
        Action::Remove { team, members } => {
            heed(keys.remove_from_team(&team, &members).await?);
            say(format_args!("removed {} from {team}", joined(&members)));
        }
        Action::List => args.format.list(&keys.teams().await?)?,
    }
    Ok(())
}

impl Listed for TeamInfo {
    const COLUMNS: &[&str] = &["name", "members"];

    fn fields(&self) -> Vec<(&'static str, String)> {
        vec![("name", self.name.clone()), ("members", joined(&self.members))]
    }
}
