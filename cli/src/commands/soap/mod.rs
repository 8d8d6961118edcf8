//! `tidings soap`

mod proxy;
mod show;

use crate::args::Connection;
use crate::console::{printable, say};
use crate::listing::Format;

const EXAMPLES: &str = "\
Examples:
  tidings soap list
  tidings soap proxy create billing --to https://billing.example.com/ws --reliability wsrm-1.1

Subscriptions, pull points and registrations are made by their SOAP clients, and proxies by this command.";

const DELETE_EXAMPLES: &str = "\
Examples:
  tidings soap delete billing

A subscriber that has asked to be told of its subscription's end is told.";

/// See and end SOAP subscriptions, and make SOAP proxies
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
    /// List the subscriptions, pull points, registrations and proxies, with their state and lag
    #[command(after_help = "Examples:\n  tidings soap list\n  tidings soap list --json")]
    List,
    /// Show one's settings, counts and last error
    #[command(after_help = "Examples:\n  tidings soap show billing\n  tidings soap show billing --json")]
    Show {
        /// As `tidings soap list` names it
        name: String,
    },
    /// Delete one. The messages that it has not sent stay in their topics
    #[command(after_help = DELETE_EXAMPLES)]
    Delete {
        /// As `tidings soap list` names it
        name: String,
    },
    /// Put reliable messaging in front of a SOAP service, or behind a SOAP client
    #[command(subcommand, after_help = proxy::EXAMPLES)]
    Proxy(proxy::Action),
}

pub(crate) async fn run(args: Args) -> anyhow::Result<()> {
    let (client, format) = (args.connection.open("soap").await?, args.format);
    let admin = client.admin();
    match args.action {
        Action::List => format.list(&admin.soap_resources().await?)?,
        Action::Show { name } => format.show(&admin.soap_resource(&name).await?)?,
        Action::Delete { name } => {
            admin.delete_soap(&name).await?;
            say(format_args!("deleted {}", printable(&name)));
        }
        Action::Proxy(action) => proxy::run(action, &admin, format).await?,
    }
    Ok(())
}
