//! `tidings durable`

mod backlog;
mod settings;

use std::cmp::Ordering;
use std::time::Duration;

use anyhow::bail;
use tidings_client::admin::{DurableInfo, DurableOptions, Key, Move};
use tidings_client::{Admin, Filters, Selection};
use tidings_filter::{Field, FilterError};
use tidings_wire::units::show_duration;
use tidings_wire::{Limits, Pattern};

pub(super) use self::backlog::{backlog_warning, in_order};
use self::settings::Settings;
pub(super) use self::settings::{duration_or_never, needs_group, show_settings};
use crate::args::{Connection, FilterArgs, Pos, compile};
use crate::console::{counted, printable, say};
use crate::failure::WrongCall;
use crate::listing::{Format, Listed};

const EXAMPLES: &str = "\
Examples:
  tidings durable create billing 'orders/**' --from start
  tidings durable list
  tidings durable seek billing --to -1h --dry-run

A durable is a subscription whose cursor the broker keeps, and a group is one that several consumers share. Read from
them with `tidings sub --durable NAME` and `tidings sub --group NAME`. With a KMC a name is within its
identity, and admins see and name another's as @OWNER/NAME.";

const CREATE_EXAMPLES: &str = "\
Examples:
  tidings durable create billing 'orders/**' --xpath '/order[total > 100]' --from start --max-lag 3d
  tidings durable create workers 'jobs/**' --group --ack-deadline 2m --max-attempts 3 --key-header customer

A setting that only groups have makes it a group.";

const LIST_EXAMPLES: &str = "\
Examples:
  tidings durable list
  tidings durable list --json

LAG counts the messages that match and are not acknowledged. UNSCANNED counts those that the broker has yet to hold
against the filters, any of which may add to it.";

const SET_EXAMPLES: &str = "\
Examples:
  tidings durable set billing --max-lag 7d
  tidings durable set billing --xpath '/order[total > 500]'

Filters given here replace all the old ones. The cursor stays where it is, and then passes the waiting messages that
the new pattern or filters do not match. A new pattern or new filters end the consumers that are attached.";

const SEEK_EXAMPLES: &str = "\
Examples:
  tidings durable seek billing --to start
  tidings durable seek billing --to 2026-03-01T09:30:00Z --dry-run

A consumer that is attached goes on from the new place.";

/// Create, inspect, change, move and delete durables and groups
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
    /// Make a durable or a group, which collects messages from then on
    #[command(after_help = CREATE_EXAMPLES)]
    Create {
        /// Its name, which is not a number
        name: String,
        /// A path in which `*` stands for one segment, and a final `**` for any number
        pattern: Pattern,
        /// Where to begin: start, now, a position, an RFC 3339 time, or an age such as -10m
        #[arg(long, value_name = "POS", default_value = "now", allow_hyphen_values = true)]
        from: Pos,
        #[command(flatten)]
        filters: FilterArgs,
        #[command(flatten)]
        settings: Settings,
    },
    /// List the durables and groups, with their lag
    #[command(after_help = LIST_EXAMPLES)]
    List,
    /// Show a durable's settings, counts and place in each topic
    #[command(after_help = "Examples:\n  tidings durable show billing\n  tidings durable show billing --json")]
    Show {
        /// The durable
        name: String,
    },
    /// Change a durable's pattern, filters or settings
    #[command(after_help = SET_EXAMPLES)]
    Set(Change),
    /// Move a durable's cursor, to get messages again or to skip them
    #[command(after_help = SEEK_EXAMPLES)]
    Seek {
        /// The durable
        name: String,
        /// The next message that it gets: start, now, a position, an RFC 3339 time, or an age such as -10m
        #[arg(long, value_name = "POS", allow_hyphen_values = true)]
        to: Pos,
        /// Only say what would move
        #[arg(long)]
        dry_run: bool,
    },
    /// Delete a durable. Its messages stay in their topics
    #[command(after_help = "Examples:\n  tidings durable delete billing")]
    Delete {
        /// The durable
        name: String,
    },
}

#[derive(clap::Args)]
struct Change {
    /// The durable
    name: String,
    /// A new pattern
    #[arg(long)]
    pattern: Option<Pattern>,
    /// Remove its filters
    #[arg(long, conflicts_with_all = ["xpath", "regex", "path_regex", "selector", "tag"])]
    no_filters: bool,
    /// Stop serving a group in order by key
    #[arg(long, conflicts_with_all = ["key_header", "key_xpath"])]
    no_key: bool,
    #[command(flatten)]
    filters: FilterArgs,
    #[command(flatten)]
    settings: Settings,
}

pub(crate) async fn run(args: Args) -> anyhow::Result<()> {
    let (client, format) = (args.connection.open("durable").await?, args.format);
    let admin = client.admin();
    let changed = |verb: &str, durable: DurableInfo| {
        say(format_args!("{verb} {}", printable(&durable.name)));
        if format.json { format.show(&durable) } else { Ok(()) }
    };
    match args.action {
        Action::Create { name, pattern, from, filters, settings } => {
            let (filters, mut options) = read(filters, settings)?;
            options.group = options.group.or(needs_group(&options).then_some(true));
            let selection = Selection::new(pattern.as_str()).filtered(filters).starting(from.at(client.broker_time()));
            changed("created", admin.create_durable(&name, selection, options).await?)?;
        }
        Action::List => format.list(&admin.durables().await?)?,
        Action::Show { name } => format.show(&admin.durable(&name).await?)?,
        Action::Set(change) => changed("changed", change.make(&admin).await?)?,
        Action::Seek { name, to, dry_run } => {
            format.list(&admin.seek_durable(&name, to.at(client.broker_time()), dry_run).await?)?;
            say(format_args!("{} {}", if dry_run { "would move" } else { "moved" }, printable(&name)));
        }
        Action::Delete { name } => {
            admin.delete_durable(&name).await?;
            say(format_args!("deleted {}", printable(&name)));
        }
    }
    Ok(())
}

fn read(filters: FilterArgs, settings: Settings) -> anyhow::Result<(Filters, DurableOptions)> {
    let mut filters = Filters::from(filters);
    let options = settings.into_options(&filters.namespaces);
    prepare(&mut filters, &options)?;
    Ok((filters, options))
}

/// Refuses expressions that do not compile. Prefixes that serve only the key are taken out of the filters, which each
/// consumer must repeat.
pub(super) fn prepare(filters: &mut Filters, options: &DurableOptions) -> Result<(), FilterError> {
    if filters.xpath.is_empty() {
        filters.namespaces.clear();
    }
    if let Some(Key::Xpath { expression, ns }) = &options.key {
        Field::compile(expression, ns, &Limits::highest())?;
    }
    compile(Pattern::everything(), filters).map(drop)
}

impl Change {
    async fn make(self, admin: &Admin) -> anyhow::Result<DurableInfo> {
        let (filters, mut options) = read(self.filters, self.settings)?;
        let filters = (self.no_filters || !filters.is_empty()).then_some(filters);
        options.key = options.key.or(self.no_key.then_some(Key::None));
        if self.pattern.is_none() && filters.is_none() && options == DurableOptions::new() {
            bail!(WrongCall("nothing to change; `tidings durable set --help` lists the settings".to_owned()));
        }
        let before = admin.durable(&self.name).await?;
        if needs_group(&options) && options.group.is_none() && !before.settings.group {
            let name = printable(&self.name);
            bail!("only a group has a deadline, a key or aging, and `{name}` is none; --group makes it one for good");
        }
        let after = admin.set_durable(&self.name, self.pattern.as_ref().map(Pattern::as_str), filters, options).await?;
        backlog_warning(&before, &after.pattern, &after.filters).into_iter().for_each(say);
        Ok(after)
    }
}

impl Listed for DurableInfo {
    const COLUMNS: &[&str] =
        &["name", "kind", "pattern", "consumers", "lag", "unscanned", "in-flight", "dead-letters", "filters"];

    fn fields(&self) -> Vec<(&'static str, String)> {
        let mut fields = vec![
            ("name", self.name.clone()),
            ("id", self.id.to_string()),
            ("pattern", self.pattern.clone()),
            ("filters", self.filters.to_string()),
        ];
        fields.extend(show_settings(&self.settings));
        fields.push(("consumers", self.consumers.len().to_string()));
        fields.push(if self.consumers.is_empty() {
            ("idle", show_duration(Duration::from_secs((self.idle_ms / 1000).max(1))))
        } else {
            ("subscriptions", self.consumers.iter().map(u64::to_string).collect::<Vec<_>>().join(" "))
        });
        let counts = [
            ("lag", self.lag),
            ("unscanned", self.unscanned),
            ("in-flight", self.in_flight),
            ("retrying", self.retrying),
            ("delivered", self.delivered),
            ("redelivered", self.redelivered),
            ("dead-letters", self.dead_letters),
            ("expired", self.expired),
            ("missed", self.missed),
        ];
        let at_least = if self.unknown.is_empty() { "" } else { "+" };
        fields.extend(counts.map(|(name, count)| (name, format!("{count}{at_least}"))));
        fields.extend(self.unknown.iter().map(|topic| ("topic", format!("{topic}: unknown, since it has no leader"))));
        let standings = self.topics.iter();
        fields.extend(
            standings
                .map(|it| ("topic", format!("{}: through {} of {}, lag {}", it.topic, it.through, it.last, it.lag))),
        );
        fields
    }
}

impl Listed for Move {
    const COLUMNS: &[&str] = &["topic", "from", "to", "effect"];

    fn fields(&self) -> Vec<(&'static str, String)> {
        let distance = counted(self.from.abs_diff(self.to), "position");
        let effect = match self.to.cmp(&self.from) {
            Ordering::Less => format!("goes back {distance}"),
            Ordering::Equal => "stays".to_owned(),
            Ordering::Greater => format!("skips {distance}"),
        };
        vec![
            ("topic", self.topic.clone()),
            ("from", self.from.to_string()),
            ("to", self.to.to_string()),
            ("effect", effect),
        ]
    }
}
