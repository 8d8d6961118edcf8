//! `tidings token`

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use serde::Serialize;
use tidings_client::Timestamp;
use tidings_client::keys::TokenInfo;
use tidings_soap::Certificate;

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
  tidings token new camera-7 --certificate camera-7.pem

It is printed this once. The KMC and the brokers keep only its digest.
With --certificate there is no password: SOAP messages that the certificate signs stand for the identity.";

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
        /// Register this X.509 certificate, in PEM or DER, for WS-Security; the token lapses with it at the latest
        #[arg(long, value_name = "FILE")]
        certificate: Option<PathBuf>,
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
    #[serde(skip_serializing_if = "Option::is_none")]
    token: Option<&'a str>,
}

pub(crate) async fn run(args: Args) -> anyhow::Result<()> {
    let keys = args.connection.open("token").await?.keys();
    match args.action {
        Action::New { name, until, certificate: Some(path) } => {
            let certificate = read_certificate(&path)?;
            let until = until.into_iter().chain([certificate.expiry()]).min();
            let id = heed(keys.register_token(name.as_deref(), certificate.token_digest(), until).await?);
            say(format_args!("made token {id} for the certificate"));
            if args.format.json {
                write_json(&mut io::stdout(), &Made { id, token: None })?;
            }
        }
        Action::New { name, until, certificate: None } => {
            let (id, token) = heed(keys.new_token(name.as_deref(), until).await?);
            say(format_args!("made token {id}"));
            let (out, token) = (&mut io::stdout(), token.reveal());
            if args.format.json {
                write_json(out, &Made { id, token: Some(token) })
            } else {
                writeln!(out, "{token}")
            }?;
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

fn read_certificate(path: &Path) -> Result<Certificate, WrongCall> {
    let wrong = |cause: &dyn std::fmt::Display| WrongCall(format!("{}: {cause}", path.display()));
    let file = std::fs::read(path).map_err(|cause| wrong(&cause))?;
    let certificate = Certificate::read(&file).map_err(|refusal| wrong(&refusal.message))?;
    match certificate.expiry() {
        end if end <= Timestamp::now() => Err(wrong(&format_args!("the certificate expired at {end}; renew it"))),
        _ => Ok(certificate),
    }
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
