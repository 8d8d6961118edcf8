//! `tidings subscription`

use anyhow::ensure;
use tidings_client::admin::{DurableInfo, Subscriber};
use tidings_client::{Admin, Error, SubscriptionInfo};

use crate::args::Connection;
use crate::failure::if_found;
use crate::listing::{Format, Listed, collect, word};

const EXAMPLES: &str = "\
Examples:
  tidings subscription list
  tidings subscription show 3";

/// Inspect subscriptions: their filters and counts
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
    /// List the subscriptions
    #[command(
        after_help = "Examples:\n  tidings subscription list\n  tidings subscription list --client billing --json"
    )]
    List {
        /// Only those of the client with this id or name
        #[arg(long)]
        client: Option<String>,
    },
    /// Show a subscription's filters and counts
    #[command(after_help = "Examples:\n  tidings subscription show 3\n  tidings subscription show billing --json")]
    Show {
        /// Its id, or the name of a client or a durable that has no other
        subscription: String,
    },
}

pub(crate) async fn run(args: Args) -> anyhow::Result<()> {
    let admin = args.connection.open("subscription").await?.admin();
    match args.action {
        Action::List { client } => {
            let wanted = |it: &SubscriptionInfo| {
                client.as_ref().is_none_or(|client| *client == it.client_name || client.parse() == Ok(it.client))
            };
            args.format.list(&subscriptions(&admin, wanted).await?)?;
        }
        Action::Show { subscription } => args.format.show(&find(&admin, &subscription).await?)?,
    }
    Ok(())
}

async fn subscriptions(
    admin: &Admin,
    keep: impl Fn(&SubscriptionInfo) -> bool,
) -> Result<Vec<SubscriptionInfo>, Error> {
    collect(async |last: Option<&SubscriptionInfo>| admin.subscriptions(last.map(|it| it.id)).await, keep).await
}

async fn find(admin: &Admin, id_or_name: &str) -> anyhow::Result<SubscriptionInfo> {
    if let Ok(id) = id_or_name.parse() {
        return Ok(admin.subscription(id).await?);
    }
    let is_named = |it: &SubscriptionInfo| it.client_name == id_or_name || it.durable.as_deref() == Some(id_or_name);
    let mut held = subscriptions(admin, is_named).await?;
    ensure!(
        !held.is_empty(),
        "no client or durable named `{id_or_name}` has a subscription; see `tidings subscription list` and \
         `tidings durable list`"
    );
    ensure!(
        held.len() == 1,
        "`{id_or_name}` has {} subscriptions; give an id from `tidings subscription list`",
        held.len()
    );
    Ok(held.remove(0))
}

/// Whom `why` and `replay --deliver-to` are about.
pub(super) enum Target {
    Subscription(Box<SubscriptionInfo>),
    Durable(Box<DurableInfo>),
}

impl Target {
    /// A number is a subscription's id. A name is a durable's if there is one, and else a client's.
    pub(super) async fn find(admin: &Admin, id_or_name: &str) -> anyhow::Result<Self> {
        if let Subscriber::Durable(name) = id_or_name.into()
            && let Some(durable) = if_found(admin.durable(&name).await)?
        {
            return Ok(Self::Durable(durable.into()));
        }
        Ok(Self::Subscription(find(admin, id_or_name).await?.into()))
    }

    pub(super) fn subscriber(&self) -> Subscriber {
        match self {
            Self::Subscription(it) => Subscriber::Id(it.id),
            Self::Durable(it) => Subscriber::Durable(it.name.clone()),
        }
    }
}

fn way(info: &SubscriptionInfo) -> String {
    if info.multicast.is_empty() {
        "unicast".to_owned()
    } else {
        format!("multicast for {}", info.multicast.join(", "))
    }
}

impl Listed for SubscriptionInfo {
    const COLUMNS: &[&str] = &["id", "client", "durable", "pattern", "state", "scanned", "delivered", "lag", "filters"];

    fn fields(&self) -> Vec<(&'static str, String)> {
        vec![
            ("id", self.id.to_string()),
            ("client", format!("{} {}", self.client, self.client_name)),
            ("durable", self.durable.clone().unwrap_or_else(|| "-".to_owned())),
            ("pattern", self.pattern.clone()),
            ("filters", self.filters.to_string()),
            ("indexed", if self.indexed { "yes" } else { "no: evaluated on every message" }.to_owned()),
            ("state", word(self.state)),
            ("way", way(self)),
            ("scanned", self.scanned.to_string()),
            ("delivered", self.delivered.to_string()),
            ("lag", self.lag.to_string()),
            ("missed", self.missed.to_string()),
            ("expired", self.expired.to_string()),
            ("unevaluated", self.unevaluated.to_string()),
            ("not-xml", self.not_xml.to_string()),
        ]
    }
}
