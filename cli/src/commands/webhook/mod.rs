//! `tidings webhook`

mod settings;
mod show;

use std::io::{self, Write};
use std::time::Duration;

use anyhow::bail;
use tidings_client::admin::{WebhookInfo, WebhookOptions};
use tidings_client::{Admin, Filters};
use tidings_push::{Destination, Target};
use tidings_wire::Pattern;
use tidings_wire::units::parse_duration;

use self::settings::Settings;
pub(super) use self::settings::{read_ca, read_secret};
use self::show::Allowed;
pub(super) use self::show::{show_progress, show_roots, show_settings};
use crate::args::{Connection, FilterArgs, Pos, compile};
use crate::commands::durable::backlog_warning;
use crate::commands::topic::millis;
use crate::console::{printable, say};
use crate::failure::{WrongCall, if_found};
use crate::listing::Format;

const EXAMPLES: &str = "\
Examples:
  tidings webhook allow https://billing.example.com/hooks
  tidings webhook create billing 'orders/**' --to https://billing.example.com/hooks/orders > billing.secret
  tidings webhook list

A webhook is a durable whose messages a broker posts to a URL, signed as Standard Webhooks specifies. It goes only where
a top admin has allowed.";

const CREATE_EXAMPLES: &str = "\
Examples:
  tidings webhook create billing 'orders/**' --to https://billing.example.com/hooks --xpath '/order[total > 100]'
  tidings webhook create index 'docs/**' --to https://search.example.com/in --concurrency 8 --secret-file index.secret

Without --secret-file it prints the secret that the receiver needs, this once. An answer of 2xx acknowledges a message,
422 makes it a dead letter, and anything else has it tried again.";

const SET_EXAMPLES: &str = "\
Examples:
  tidings webhook set billing --to https://billing.example.com/hooks/v2
  tidings webhook set billing --rotate-secret --overlap 1h > billing.secret
  tidings webhook set billing --retry-now

Filters given here replace all the old ones. The cursor stays where it is; `tidings durable seek webhook:NAME` moves it.";

const ALLOW_EXAMPLES: &str = "\
Examples:
  tidings webhook allow https://billing.example.com/hooks
  tidings webhook allow 'https://*.example.com'
  tidings webhook allow 'http://127.0.0.1:*'
  tidings webhook allow 10.1.0.0/16
  tidings webhook allow

A URL allows its scheme, host and port, and the paths below its own. A name or a wildcard reaches only public addresses,
and the ranges that are allowed beside it.";

/// Post messages to URLs, and choose where that may be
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
    /// Make a webhook, which posts messages from then on
    #[command(after_help = CREATE_EXAMPLES)]
    Create {
        /// Its name: letters, digits, `-`, `_` and `.`
        name: String,
        /// A path in which `*` stands for one segment, and a final `**` for any number
        pattern: Pattern,
        /// The receiver
        #[arg(long, value_name = "URL", value_parser = target)]
        to: String,
        /// Where to begin: start, now, a position, an RFC 3339 time, or an age such as -10m
        #[arg(long, value_name = "POS", default_value = "now", allow_hyphen_values = true)]
        from: Pos,
        #[command(flatten)]
        filters: FilterArgs,
        #[command(flatten)]
        settings: Settings,
    },
    /// List the webhooks, with their state and lag
    #[command(after_help = "Examples:\n  tidings webhook list\n  tidings webhook list --json")]
    List,
    /// Show a webhook's settings, counts and last error
    #[command(after_help = "Examples:\n  tidings webhook show billing\n  tidings webhook show billing --json")]
    Show {
        /// The webhook
        name: String,
    },
    /// Change a webhook's URL, pattern, filters, settings or secret
    #[command(after_help = SET_EXAMPLES)]
    Set(Change),
    /// Delete a webhook. The messages that it has not sent stay in their topics
    #[command(after_help = "Examples:\n  tidings webhook delete billing")]
    Delete {
        /// The webhook
        name: String,
    },
    /// Let webhooks go to a destination or, given none, list where they may
    #[command(after_help = ALLOW_EXAMPLES)]
    Allow {
        /// A URL, or a range of private addresses to which allowed URLs may lead
        #[arg(value_name = "URL")]
        destination: Option<Destination>,
    },
    /// Take a destination off that list. Webhooks that needed it keep their messages, and wait
    #[command(after_help = "Examples:\n  tidings webhook disallow https://billing.example.com/hooks")]
    Disallow {
        /// As it was allowed
        #[arg(value_name = "URL")]
        destination: Destination,
    },
}

#[derive(clap::Args)]
struct Change {
    /// The webhook
    name: String,
    /// A new receiver
    #[arg(long, value_name = "URL", value_parser = target)]
    to: Option<String>,
    /// A new pattern
    #[arg(long)]
    pattern: Option<Pattern>,
    /// Remove its filters
    #[arg(long, conflicts_with_all = ["xpath", "regex", "path_regex", "selector", "tag"])]
    no_filters: bool,
    /// Trust the system's roots again
    #[arg(long, conflicts_with = "ca")]
    no_ca: bool,
    /// Generate another secret, and print it
    #[arg(long, conflicts_with = "secret_file")]
    rotate_secret: bool,
    /// How long the secret that is replaced goes on signing beside the new one [default: 1d]
    #[arg(long, value_name = "D", value_parser = parse_duration)]
    overlap: Option<Duration>,
    /// End its back-off, as any change does
    #[arg(long)]
    retry_now: bool,
    #[command(flatten)]
    filters: FilterArgs,
    #[command(flatten)]
    settings: Settings,
}

pub(super) fn target(text: &str) -> Result<String, String> {
    text.parse::<Target>().map(|_| text.to_owned()).map_err(|refusal| refusal.message)
}

pub(crate) async fn run(args: Args) -> anyhow::Result<()> {
    let (client, format) = (args.connection.open("webhook").await?, args.format);
    let admin = client.admin();
    match args.action {
        Action::Create { name, pattern, to, from, filters, settings } => {
            let mut options = settings.into_options()?;
            (options.pattern, options.url) = (Some(pattern.to_string()), Some(to));
            (options.filters, options.from) = (Some(checked(filters)?), Some(from.at(client.broker_time())));
            changed("created", &admin.create_webhook(&name, options).await?, format)?;
        }
        Action::List => format.list(&admin.webhooks().await?)?,
        Action::Show { name } => format.show(&admin.webhook(&name).await?)?,
        Action::Set(change) => changed("changed", &change.make(&admin).await?, format)?,
        Action::Delete { name } => {
            admin.delete_webhook(&name).await?;
            say(format_args!("deleted {}", printable(&name)));
        }
        Action::Allow { destination: None } => format.list(&Allowed::each_of(admin.destinations().await?))?,
        Action::Allow { destination: Some(destination) } => {
            let all = admin.allow_destination(&destination.to_string()).await?;
            relisted("allowed", &destination, all, format)?;
        }
        Action::Disallow { destination } => {
            let all = admin.disallow_destination(&destination.to_string()).await?;
            relisted("disallowed", &destination, all, format)?;
        }
    }
    Ok(())
}

fn checked(filters: FilterArgs) -> anyhow::Result<Filters> {
    let filters = Filters::from(filters);
    compile(Pattern::everything(), &filters)?;
    Ok(filters)
}

/// A new secret is all that goes to standard output, so that it can be put in a file.
fn changed(verb: &str, info: &WebhookInfo, format: Format) -> io::Result<()> {
    let remark = if info.secret.is_some() { "; give the receiver this secret, which is not shown again" } else { "" };
    say(format_args!("{verb} {}{remark}", printable(&info.duty.name)));
    match &info.secret {
        _ if format.json => format.show(info),
        Some(secret) => writeln!(io::stdout(), "{}", printable(secret.reveal())),
        None => Ok(()),
    }
}

fn relisted(verb: &str, destination: &Destination, all: Vec<String>, format: Format) -> io::Result<()> {
    say(format_args!("{verb} {destination}"));
    if format.json { format.list(&Allowed::each_of(all)) } else { Ok(()) }
}

impl Change {
    async fn make(self, admin: &Admin) -> anyhow::Result<WebhookInfo> {
        let (mut options, filters) = (self.settings.into_options()?, checked(self.filters)?);
        (options.pattern, options.url) = (self.pattern.map(|pattern| pattern.to_string()), self.to);
        options.filters = (self.no_filters || !filters.is_empty()).then_some(filters);
        options.ca = options.ca.or(self.no_ca.then(String::new));
        (options.rotate_secret, options.overlap_ms) = (self.rotate_secret, self.overlap.map(millis));
        if options == WebhookOptions::default() && !self.retry_now {
            bail!(WrongCall("nothing to change; `tidings webhook set --help` lists the settings".to_owned()));
        }
        let before = match admin.webhook(&self.name).await?.duty.durable {
            Some(durable) => if_found(admin.durable(&durable).await)?,
            None => None,
        };
        let after = admin.set_webhook(&self.name, options).await?;
        let warning = before.and_then(|it| backlog_warning(&it, &after.webhook.pattern, &after.webhook.filters));
        warning.into_iter().for_each(say);
        Ok(after)
    }
}
