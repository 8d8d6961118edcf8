//! `tidings audit`

use tidings_client::keys::AuditRecord;

use crate::args::Connection;
use crate::listing::{Format, Listed, or_dash, show_time};

const EXAMPLES: &str = "\
Examples:
  tidings audit
  tidings audit --topic payments --name acme
  tidings audit --after 1041 --json

The oldest record comes first. A top admin sees all, and an admin of some topics sees theirs.";

/// List what the KMC has changed, released and refused
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// Only the records after the one with this id
    #[arg(long, value_name = "ID")]
    after: Option<u64>,
    /// Only those about this topic
    #[arg(long)]
    topic: Option<String>,
    /// Only those by or about this identity or team
    #[arg(long)]
    name: Option<String>,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    connection: Connection,
}

impl Args {
    fn wants(&self, record: &AuditRecord) -> bool {
        (self.topic.is_none() || self.topic == record.topic)
            && self.name.as_ref().is_none_or(|name| *name == record.actor || self.name == record.subject)
    }
}

/// A page at a time, since the log only grows.
pub(crate) async fn run(args: Args) -> anyhow::Result<()> {
    let keys = args.connection.open("audit").await?.keys();
    let (mut after, mut is_first) = (args.after, true);
    loop {
        let mut page = keys.audit(after).await?;
        after = page.last().map(|record| record.id);
        page.retain(|record| args.wants(record));
        if !page.is_empty() || after.is_none() {
            args.format.list_part(&page, std::mem::take(&mut is_first))?;
        }
        if after.is_none() {
            return Ok(());
        }
    }
}

impl Listed for AuditRecord {
    const COLUMNS: &[&str] = &["id", "time", "actor", "action", "subject", "topic", "detail"];

    fn fields(&self) -> Vec<(&'static str, String)> {
        vec![
            ("id", self.id.to_string()),
            ("time", show_time(self.time)),
            ("actor", self.actor.clone()),
            ("action", if self.refused { format!("{} (refused)", self.action) } else { self.action.clone() }),
            ("subject", or_dash(self.subject.as_ref())),
            ("topic", or_dash(self.topic.as_ref())),
            ("detail", self.detail.clone()),
        ]
    }
}
