//! `tidings cloud`

use std::time::Duration;

use anyhow::{Context, ensure};
use tidings_client::admin::{BrokerInfo, LinkInfo, Recovery};
use tidings_client::{Admin, Code, Error};

use crate::args::Connection;
use crate::console::{counted, printable, say};
use crate::listing::{Format, Listed, or_dash, word};

/// The wait before asking again after a leave that is under way.
const PAUSE: Duration = Duration::from_millis(250);

const EXAMPLES: &str = "\
Examples:
  tidings cloud status
  tidings cloud leave paris
  tidings cloud recover --dry-run

A broker joins a cloud with `tidings serve --join URL`.";

/// Inspect a cloud of brokers, take one out, or recover from the loss of several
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
    /// List the brokers, as the one asked sees them
    #[command(after_help = "Examples:\n  tidings cloud status\n  tidings cloud status --json")]
    Status,
    /// Move a broker's topics to the others and take it out of the cloud, after which it exits
    #[command(after_help = "Examples:\n  tidings cloud leave paris\n  tidings cloud leave paris --force")]
    Leave {
        /// The broker [default: the one asked]
        name: Option<String>,
        /// Take out a broker that is gone for good, with whatever only it holds
        #[arg(long, requires = "name")]
        force: bool,
    },
    /// Bring back what has lost its majority, from the best replica that is left. Later messages may be lost
    #[command(after_help = "Examples:\n  tidings cloud recover --dry-run\n  tidings cloud recover orders")]
    Recover {
        /// One topic [default: the catalog and every topic that has lost its majority]
        topic: Option<String>,
        /// Only say what would be done
        #[arg(long)]
        dry_run: bool,
    },
}

pub(crate) async fn run(args: Args) -> anyhow::Result<()> {
    let client = args.connection.open("cloud").await?;
    let admin = client.admin();
    match args.action {
        Action::Status => {
            let cloud = admin.cloud().await?;
            args.format.list(&cloud.brokers)?;
            if cloud.warden.is_none() {
                say("the catalog has no leader, so topics and durables cannot be made or changed");
            }
        }
        Action::Leave { name, force } => leave(&admin, name, force).await?,
        Action::Recover { topic, dry_run } => {
            let recoveries = admin.recover_cloud(topic.as_deref(), dry_run).await?;
            ensure!(dry_run || !recoveries.is_empty(), "nothing has lost its majority, so nothing is recovered");
            args.format.list(&recoveries)?;
            let failed = recoveries.iter().filter(|recovery| recovery.obstacle.is_some()).count();
            ensure!(dry_run || failed < recoveries.len(), "nothing could be recovered");
            if dry_run {
                say("nothing was changed");
            }
            ensure!(dry_run || failed == 0, "{} could not be recovered", counted(failed as u64, "topic"));
        }
    }
    Ok(())
}

async fn leave(admin: &Admin, name: Option<String>, force: bool) -> anyhow::Result<()> {
    // The connection moves to another broker when its own has left, so "the one asked" is settled first.
    let cloud = admin.cloud().await?;
    let is_meant = |broker: &&BrokerInfo| name.as_ref().map_or(broker.id == cloud.asked, |name| broker.name == *name);
    let missing =
        || format!("no broker is named `{}`; see `tidings cloud status`", name.as_deref().unwrap_or_default());
    let name = &cloud.brokers.iter().find(is_meant).with_context(missing)?.name;
    loop {
        match admin.leave_cloud(name, force).await {
            Err(Error::Refused(refusal)) if refusal.code == Code::Unavailable => say(printable(&refusal.message)),
            Err(Error::Refused(refusal)) if refusal.code == Code::NotFound => break,
            Err(Error::Interrupted(_)) => {}
            outcome => break outcome?,
        }
        tokio::time::sleep(PAUSE).await;
    }
    say(format_args!("`{}` has left the cloud", printable(name)));
    if force {
        say("`tidings cloud recover --dry-run` lists any topics that lost their majority with it");
    }
    Ok(())
}

impl Listed for BrokerInfo {
    const COLUMNS: &[&str] = &["id", "name", "state", "role", "leads", "replicas", "load", "via", "urls", "links"];

    fn fields(&self) -> Vec<(&'static str, String)> {
        let role = match (self.voter, self.discovery_only) {
            (true, _) => "voter",
            (_, true) => "discovery",
            _ => "member",
        };
        let link = |link: &LinkInfo| format!("{} {} {:.1}ms", link.to, link.transport, link.rtt_us as f64 / 1000.0);
        vec![
            ("id", self.id.to_string()),
            ("name", self.name.clone()),
            ("state", word(self.state)),
            ("role", role.to_owned()),
            ("leads", self.leads.to_string()),
            ("replicas", self.replicas.to_string()),
            ("load", self.load.to_string()),
            ("via", or_dash(self.via.as_deref())),
            ("urls", or_dash(Some(&self.urls.join(",")))),
            ("links", self.links.iter().map(link).collect::<Vec<_>>().join(", ")),
        ]
    }
}

impl Listed for Recovery {
    const COLUMNS: &[&str] = &["topic", "from", "last", "outcome"];

    fn fields(&self) -> Vec<(&'static str, String)> {
        let outcome = match (&self.obstacle, &self.from, self.complete) {
            (Some(obstacle), ..) => obstacle,
            (_, None, _) => "no replica is left, so it begins again empty",
            (.., true) => "nothing that was acknowledged is lost",
            (.., false) => "anything later is lost",
        };
        vec![
            ("topic", self.topic.clone()),
            ("from", or_dash(self.from.as_deref())),
            ("last", self.last.to_string()),
            ("outcome", outcome.to_owned()),
        ]
    }
}
