//! `tidings client`

use anyhow::ensure;
use tidings_client::{Admin, ClientInfo, Error};
use tidings_wire::units::show_size;

use crate::args::Connection;
use crate::console::say;
use crate::listing::{Format, Listed, collect, or_dash};

const EXAMPLES: &str = "\
Examples:
  tidings client list
  tidings client show billing
  tidings client kick 12";

/// Inspect and disconnect clients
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
    /// List the connected clients, other than this command
    #[command(after_help = "Examples:\n  tidings client list\n  tidings client list --json")]
    List,
    /// Show a client's counts
    #[command(after_help = "Examples:\n  tidings client show 12\n  tidings client show billing --json")]
    Show {
        /// Its id or its name
        client: String,
    },
    /// Close a client's connection. Tidings' own clients do not come back by themselves
    #[command(after_help = "Examples:\n  tidings client kick 12")]
    Kick {
        /// Its id or its name
        client: String,
    },
}

pub(crate) async fn run(args: Args) -> anyhow::Result<()> {
    let own = args.connection.open("client").await?;
    let admin = own.admin();
    match args.action {
        Action::List => args.format.list(&clients(&admin, |client| client.id != own.id()).await?)?,
        Action::Show { client } => args.format.show(&find(&admin, &client, own.id()).await?)?,
        Action::Kick { client } => {
            let id = find(&admin, &client, own.id()).await?.id;
            admin.kick(id).await?;
            say(format_args!("kicked client {id}"));
        }
    }
    Ok(())
}

async fn clients(admin: &Admin, keep: impl Fn(&ClientInfo) -> bool) -> Result<Vec<ClientInfo>, Error> {
    collect(async |last: Option<&ClientInfo>| admin.clients(last.map(|it| it.id)).await, keep).await
}

async fn find(admin: &Admin, id_or_name: &str, own: u64) -> anyhow::Result<ClientInfo> {
    if let Ok(id) = id_or_name.parse() {
        return Ok(admin.client(id).await?);
    }
    let mut named = clients(admin, |client| client.name == id_or_name && client.id != own).await?;
    ensure!(!named.is_empty(), "no client is named `{id_or_name}`; see `tidings client list`");
    ensure!(
        named.len() == 1,
        "{} clients are named `{id_or_name}`; give an id from `tidings client list`",
        named.len()
    );
    Ok(named.remove(0))
}

impl Listed for ClientInfo {
    const COLUMNS: &[&str] = &[
        "id",
        "name",
        "identity",
        "protocol",
        "transport",
        "address",
        "subscriptions",
        "published",
        "delivered",
        "queued",
    ];

    fn fields(&self) -> Vec<(&'static str, String)> {
        vec![
            ("id", self.id.to_string()),
            ("name", self.name.clone()),
            ("identity", or_dash(self.identity.as_ref())),
            ("protocol", self.protocol.clone()),
            ("transport", or_dash(self.transport.as_ref())),
            ("address", self.address.clone()),
            ("connected", self.connected.to_string()),
            ("subscriptions", self.subscriptions.to_string()),
            ("published", self.published.to_string()),
            ("refused", self.refused.to_string()),
            ("delivered", self.delivered.to_string()),
            ("queued", show_size(self.queued_bytes)),
        ]
    }
}
