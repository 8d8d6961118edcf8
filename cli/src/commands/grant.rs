//! `tidings grant`, `revoke` and `grants`

use tidings_client::Client;
use tidings_client::keys::Grant;
use tidings_trust::SESSION;
use tidings_wire::Pattern;

use crate::args::{Connection, Reach, Terms};
use crate::console::{heed, printable, say};
use crate::failure::if_found;
use crate::listing::{Format, Listed, joined, or_dash, show_time};

const GRANT_EXAMPLES: &str = "\
Examples:
  tidings grant acme 'payments/acme/**' --subscribe
  tidings grant sensors 'alarms/**' --publish --max-priority 5 --until 90d
  tidings grant maria payments --admin
  tidings grant auditors --session trading --subscribe

To a grant with the same name and pattern it adds the rights, and gives it this --max-priority and --until.";

const REVOKE_EXAMPLES: &str = "\
Examples:
  tidings revoke acme 'payments/**'
  tidings revoke auditors --session trading

It returns once that is in force on every broker that can be reached, and the sealed topics concerned have new keys.";

/// Let an identity or a team publish, subscribe or administer
#[derive(clap::Args)]
#[command(after_help = GRANT_EXAMPLES, group = Terms::group())]
pub(crate) struct GrantArgs {
    /// The identity or the team
    name: String,
    #[command(flatten)]
    reach: Reach,
    #[command(flatten)]
    terms: Terms,
    /// The right to grant and revoke the other two there; on '**', to administer everything. Alone it reads nothing
    #[arg(long, group = "rights")]
    admin: bool,
    #[command(flatten)]
    connection: Connection,
}

/// End the grants of an identity or a team that lie within a pattern
#[derive(clap::Args)]
#[command(after_help = REVOKE_EXAMPLES)]
pub(crate) struct RevokeArgs {
    /// The identity or the team
    name: String,
    #[command(flatten)]
    reach: Reach,
    #[command(flatten)]
    connection: Connection,
}

/// List your grants, and those that you administer
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  tidings grants\n  tidings grants acme --json")]
pub(crate) struct ListArgs {
    /// Only those of this identity or team
    name: Option<String>,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    connection: Connection,
}

pub(crate) async fn grant(args: GrantArgs) -> anyhow::Result<()> {
    let mut grant = args.terms.grant(&args.name, &args.reach);
    grant.admin = args.admin;
    let client = args.connection.open("grant").await?;
    heed(client.keys().grant(grant.clone()).await?);
    absent_topic_note(&client, &grant).await.into_iter().for_each(say);
    bare_topic_warning(&grant).into_iter().for_each(say);
    say(format_args!("granted {} {}", grant.holder, describe(&grant)));
    Ok(())
}

pub(crate) async fn revoke(args: RevokeArgs) -> anyhow::Result<()> {
    let pattern = args.reach.pattern();
    heed(args.connection.open("revoke").await?.keys().revoke(&args.name, &pattern).await?);
    say(format_args!("revoked the grants of {} within {}", args.name, show_reach(&pattern)));
    Ok(())
}

pub(crate) async fn list(args: ListArgs) -> anyhow::Result<()> {
    Ok(args.format.list(&args.connection.open("grants").await?.keys().grants(args.name.as_deref()).await?)?)
}

/// A topic's mode is fixed when it is made. The grant stands, so a failure to find out is passed over.
async fn absent_topic_note(client: &Client, grant: &Grant) -> Option<String> {
    let pattern = grant.pattern.parse::<Pattern>().ok().filter(|_| !grant.pattern.starts_with('$'))?;
    let topic = pattern.topic()?;
    if_found(client.admin().topic(topic).await).ok()?.is_none().then(|| {
        printable(&format!(
            "note: there is no topic `{topic}` yet, and its first use will make it open; if it is to be signed or \
             sealed, create it first, with `tidings topic create {topic} --mode MODE`"
        ))
    })
}

/// People who name a topic mostly mean all of it.
pub(super) fn bare_topic_warning(grant: &Grant) -> Option<String> {
    let pattern = grant.pattern.parse::<Pattern>().ok()?;
    let topic = pattern.topic().filter(|topic| *topic == pattern.as_str() && (grant.publish || grant.subscribe))?;
    Some(printable(&format!("warning: `{topic}` covers only that one path; the whole topic is '{topic}/**'")))
}

/// `publish, subscribe on alarms/**, until …`
pub(super) fn describe(grant: &Grant) -> String {
    let mut parts = vec![format!("{} on {}", show_rights(grant), show_reach(&grant.pattern))];
    parts.extend(grant.max_priority.map(|level| format!("up to priority {level}")));
    parts.extend(grant.until.map(|time| format!("until {}", show_time(time))));
    parts.join(", ")
}

pub(super) fn show_rights(grant: &Grant) -> String {
    let rights = [("publish", grant.publish), ("subscribe", grant.subscribe), ("admin", grant.admin)];
    joined(rights.into_iter().filter_map(|(name, is_given)| is_given.then_some(name)))
}

pub(super) fn show_reach(pattern: &str) -> String {
    pattern.strip_prefix(SESSION).map_or_else(|| pattern.to_owned(), |session| format!("session {session}"))
}

impl Listed for Grant {
    const COLUMNS: &[&str] = &["holder", "pattern", "rights", "max-priority", "until"];

    fn fields(&self) -> Vec<(&'static str, String)> {
        vec![
            ("holder", self.holder.clone()),
            ("pattern", show_reach(&self.pattern)),
            ("rights", show_rights(self)),
            ("max-priority", or_dash(self.max_priority)),
            ("until", or_dash(self.until.map(show_time))),
        ]
    }
}
