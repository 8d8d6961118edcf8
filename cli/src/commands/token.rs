//! `tidings token`

use std::io::{self, Write};

use serde::Serialize;
use tidings_client::Timestamp;
use tidings_client::keys::TokenInfo;

use crate::args::{Connection, until};
use crate::console::{heed, say};
use crate::failure::WrongCall;
use crate::listing::{Format, Listed, or_dash, show_time, write_json};

const EXAMPLES: &str = "\
Examples:
  tidings token new legacy-app --until 90d > legacy-app.token
  tidings token list
  tidings token revoke 4

A token is the password of an identity in protocols that know no keys, such as STOMP.";

const NEW_EXAMPLES: &str = "\
Examples:
  tidings token new
  tidings token new legacy-app --until 90d > legacy-app.token

It is printed this once. The KMC and the brokers keep only its digest.";

/// Make, list and revoke the passwords that stand for identities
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
    /// Make a token, and print it
    #[command(after_help = NEW_EXAMPLES)]
    New {
        /// The identity that it stands for [default: your own]
        name: Option<String>,
        /// When it lapses: an RFC 3339 time, or a duration from now such as 30d [default: never]
        #[arg(long, value_name = "TIME", value_parser = until)]
        until: Option<Timestamp>,
    },
    /// List the tokens, without their secrets
    #[command(after_help = "Examples:\n  tidings token list\n  tidings token list --json")]
    List,
    /// End a token, and the connections that logged in with it
    #[command(after_help = "Examples:\n  tidings token revoke 4")]
    Revoke {
        /// Its id, from `tidings token list`
        // Read as text, since the parser's own error would repeat a token that was given in its place.
        id: String,
    },
}

#[derive(Serialize)]
struct Made<'a> {
    id: u64,
    token: &'a str,
}

pub(crate) async fn run(args: Args) -> anyhow::Result<()> {
    let keys = args.connection.open("token").await?.keys();
    match args.action {
        Action::New { name, until } => {
            let (id, token) = heed(keys.new_token(name.as_deref(), until).await?);
            say(format_args!("made token {id}"));
            let (out, token) = (&mut io::stdout(), token.reveal());
            if args.format.json { write_json(out, &Made { id, token }) } else { writeln!(out, "{token}") }?;
        }
        Action::List => args.format.list(&keys.tokens().await?)?,
        Action::Revoke { id } => {
            let cause = "a token is revoked by its id, a number that `tidings token list` shows";
            let id = id.parse().map_err(|_| WrongCall(cause.to_owned()))?;
            heed(keys.revoke_token(id).await?);
            say(format_args!("revoked token {id}"));
        }
    }
    Ok(())
}

impl Listed for TokenInfo {
    const COLUMNS: &[&str] = &["id", "identity", "since", "until"];

    fn fields(&self) -> Vec<(&'static str, String)> {
        vec![
            ("id", self.id.to_string()),
            ("identity", self.identity.clone()),
            ("since", show_time(self.since)),
            ("until", or_dash(self.until.map(show_time))),
        ]
    }
}
