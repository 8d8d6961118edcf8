//! `tidings identity`

mod enrolling;

use std::io::{self, Write};
use std::path::PathBuf;

use tidings_client::Timestamp;
use tidings_client::keys::{IdentityInfo, Kind, PublicHalf, Quota};
use tidings_wire::build;

use crate::args::{Connection, name, until};
use crate::console::{heed, say};
use crate::failure::WrongCall;
use crate::listing::{Format, Listed, joined, or_dash, show_time, word, write_json};

const EXAMPLES: &str = "\
Examples:
  tidings identity new billing --out billing.identity
  tidings identity invite acme --out acme.invite
  tidings identity accept acme.invite --out acme.identity
  tidings identity list

An identity's file holds its private keys, and all that it takes to trust the cloud. No command overwrites one.";

const INVITE_EXAMPLES: &str = "\
Examples:
  tidings identity invite acme --out acme.invite --url tcp://hub.example:7450
  tidings identity invite paris --broker --until 1h --out paris.invite

Whoever has the file can become NAME, once: hand it over privately. It holds the URLs that this command used.";

const ACCEPT_EXAMPLES: &str = "\
Examples:
  tidings identity accept acme.invite --out acme.identity

The keys are made here, and never leave. If the command is cut short, run it again with the same --out.";

const MAKE_EXAMPLES: &str = "\
Examples:
  tidings identity anchor > cloud.anchor                                   the admin
  tidings identity make acme --anchor cloud.anchor --out acme.identity     the owner
  tidings identity enrol acme tidings-public.…                             the admin

No secret changes hands this way.";

const SET_EXAMPLES: &str = "\
Examples:
  tidings identity set acme --max-connections 10 --max-rate 500
  tidings identity set acme --max-rate 0

The limits hold on each broker. 0 is no limit.";

/// Make, invite, list, limit and revoke identities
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
    /// Make an identity here and enrol it, for an admin's own programs
    #[command(after_help = "Examples:\n  tidings identity new billing --out billing.identity")]
    New {
        #[command(flatten)]
        newcomer: Newcomer,
        /// The identity's file, which must not exist
        #[arg(long, value_name = "FILE")]
        out: PathBuf,
    },
    /// Write a one-time invitation, with which somebody else makes an identity
    #[command(after_help = INVITE_EXAMPLES)]
    Invite {
        #[command(flatten)]
        newcomer: Newcomer,
        /// The invitation's file, which must not exist
        #[arg(long, value_name = "FILE")]
        out: PathBuf,
        /// When it lapses: an RFC 3339 time, or a duration from now
        #[arg(long, value_name = "TIME", value_parser = until, default_value = "7d")]
        until: Timestamp,
    },
    /// Make an identity of an invitation
    #[command(after_help = ACCEPT_EXAMPLES)]
    Accept {
        /// The invitation's file
        invite: PathBuf,
        /// The identity's file
        #[arg(long, value_name = "FILE")]
        out: PathBuf,
    },
    /// Print what `identity make` needs to trust this cloud. It is no secret
    #[command(after_help = MAKE_EXAMPLES)]
    Anchor,
    /// Make an identity without a connection, and print its public half for an admin to enrol
    #[command(after_help = MAKE_EXAMPLES)]
    Make {
        /// Its name
        #[arg(value_parser = name)]
        name: String,
        /// A file with what `identity anchor` printed
        #[arg(long, value_name = "FILE")]
        anchor: PathBuf,
        /// The identity's file, which must not exist
        #[arg(long, value_name = "FILE")]
        out: PathBuf,
    },
    /// Print the public half of the identity in use
    #[command(after_help = "Examples:\n  tidings identity public --identity acme.identity")]
    Public,
    /// Enrol an identity by its public half
    #[command(after_help = MAKE_EXAMPLES)]
    Enrol {
        #[command(flatten)]
        newcomer: Newcomer,
        /// What `identity make` printed
        public: PublicHalf,
    },
    /// List the identities and the open invitations
    #[command(after_help = "Examples:\n  tidings identity list\n  tidings identity list --json")]
    List,
    /// Change an identity's quotas
    #[command(after_help = SET_EXAMPLES, group = clap::ArgGroup::new("quota").multiple(true).required(true))]
    Set {
        /// The identity
        name: String,
        /// Connections at once
        #[arg(long, value_name = "N", group = "quota")]
        max_connections: Option<u32>,
        /// Subscriptions at once
        #[arg(long, value_name = "N", group = "quota")]
        max_subscriptions: Option<u32>,
        /// Messages published a second
        #[arg(long, value_name = "N", group = "quota")]
        max_rate: Option<u32>,
    },
    /// End an identity for good, with its grants, tokens and connections; or withdraw an invitation
    #[command(after_help = "Examples:\n  tidings identity revoke acme")]
    Revoke {
        /// The identity
        name: String,
    },
}

#[derive(clap::Args)]
struct Newcomer {
    /// The identity's name
    #[arg(value_parser = name)]
    name: String,
    /// It is a broker's, and may join the cloud
    #[arg(long)]
    broker: bool,
}

impl Newcomer {
    fn kind(&self) -> Kind {
        if self.broker { Kind::Broker } else { Kind::User }
    }
}

pub(crate) async fn run(Args { action, format, connection }: Args) -> anyhow::Result<()> {
    let keys = async || connection.open("identity").await.map(|client| client.keys());
    match action {
        Action::New { newcomer, out } => enrolling::new(&connection, &newcomer, &out).await?,
        Action::Invite { newcomer, out, until } => enrolling::invite(&connection, &newcomer, &out, until).await?,
        Action::Accept { invite, out } => enrolling::accept(&connection, &invite, &out).await?,
        Action::Anchor => write_json(&mut io::stdout(), in_use(&connection)?.anchor())?,
        Action::Make { name, anchor, out } => enrolling::make(&connection, &name, &anchor, &out)?,
        Action::Public => writeln!(io::stdout(), "{}", in_use(&connection)?.public_half())?,
        Action::Enrol { newcomer, public } => {
            heed(keys().await?.enrol(&newcomer.name, public, newcomer.kind()).await?);
            say(format_args!("enrolled {}", newcomer.name));
        }
        Action::List => format.list(&keys().await?.identities().await?)?,
        Action::Set { name, max_connections, max_subscriptions, max_rate } => {
            let quota =
                build!(Quota { connections: max_connections, subscriptions: max_subscriptions, rate: max_rate });
            heed(keys().await?.set_quota(&name, quota).await?);
            say(format_args!("changed {name}"));
        }
        Action::Revoke { name } => {
            heed(keys().await?.revoke_identity(&name).await?);
            say(format_args!("revoked {name}"));
        }
    }
    Ok(())
}

fn in_use(connection: &Connection) -> anyhow::Result<&tidings_client::Identity> {
    let cause = "this takes an identity: give --identity FILE, or set TIDINGS_IDENTITY";
    Ok(connection.identity()?.ok_or_else(|| WrongCall(cause.to_owned()))?)
}

/// The limits that an identity has in place of the broker's defaults.
pub(super) fn show_quota(quota: &Quota) -> String {
    let limits = [("connections", quota.connections), ("subscriptions", quota.subscriptions), ("rate", quota.rate)];
    let show = |(name, limit): (&str, Option<u32>)| match limit? {
        0 => Some(format!("{name} unlimited")),
        most => Some(format!("{name} {most}")),
    };
    joined(limits.into_iter().filter_map(show))
}

impl Listed for IdentityInfo {
    const COLUMNS: &[&str] = &["name", "kind", "state", "since", "until", "teams", "quota"];

    fn fields(&self) -> Vec<(&'static str, String)> {
        vec![
            ("name", self.name.clone()),
            ("kind", word(self.kind)),
            ("state", word(self.state)),
            ("since", or_dash(self.since.map(show_time))),
            ("until", or_dash(self.until.map(show_time))),
            ("teams", joined(&self.teams)),
            ("quota", show_quota(&self.quota)),
        ]
    }
}
