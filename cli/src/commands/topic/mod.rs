//! `tidings topic`

mod schema;
mod settings;

use std::path::PathBuf;
use std::time::Duration;

use regex::Regex;
use tidings_client::admin::{ArchiveOptions, TopicSearch};
use tidings_client::{Admin, Error, TopicInfo};
use tidings_wire::units::{show_duration, show_size};

use self::settings::Settings;
pub(super) use self::settings::{Full, Kept, Quorum, Replication, read_schema};
use crate::args::Connection;
use crate::console::say;
use crate::listing::{Format, Listed, collect, word};

const EXAMPLES: &str = "\
Examples:
  tidings topic create ticks --storage memory --max-size 256MiB
  tidings topic set alarms --keep 30d --schema alarm.xsd
  tidings topic list";

const CREATE_EXAMPLES: &str = "\
Examples:
  tidings topic create payments --keep 90d --about 'ISO 20022 credits' --schema xsd/
  tidings topic create orders --replicas 3
  tidings topic create ticks --storage memory --when-full drop
  tidings topic create alarms --archive sqlite:alarms.db --column severity=/Alarm/severity";

const SET_EXAMPLES: &str = "\
Examples:
  tidings topic set alarms --keep 30d --max-size 50GiB
  tidings topic set alarms --replicas 3 --acks all
  tidings topic set alarms --schema alarm-v2.xsd
  tidings topic set alarms --archive env:DATABASE_URL
  tidings topic set alarms --no-archive";

const LIST_EXAMPLES: &str = "\
Examples:
  tidings topic list
  tidings topic list --search 'ISO 20022'
  tidings topic list --regex '^alarm' --all --json";

/// Create, inspect, change and delete topics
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
    /// Make a topic. A first publish also makes one, with the defaults
    #[command(after_help = CREATE_EXAMPLES)]
    Create {
        /// The first segment of its paths
        name: String,
        /// Where it keeps messages
        #[arg(long, value_enum, default_value = "disk")]
        storage: Kept,
        #[command(flatten)]
        settings: Settings,
    },
    /// List the topics of the whole cloud, or search them
    #[command(after_help = LIST_EXAMPLES)]
    List {
        /// Only those with this text, in any case, in their name, description or schema
        #[arg(long, value_name = "TEXT")]
        search: Option<String>,
        /// Only those whose name or description this finds
        #[arg(long, value_name = "RE")]
        regex: Option<Regex>,
        /// Hidden topics too
        #[arg(long)]
        all: bool,
    },
    /// Show a topic's settings and counts
    #[command(after_help = "Examples:\n  tidings topic show alarms\n  tidings topic show alarms --json")]
    Show {
        /// The topic
        name: String,
    },
    /// Change a topic's settings. Less age or size removes messages at once
    #[command(after_help = SET_EXAMPLES)]
    #[command(group = clap::ArgGroup::new("change").multiple(true).required(true).args([
        "keep", "max_size", "about", "when_full", "id_count", "id_keep", "schema", "no_schema", "archive", "no_archive",
        "replicas", "acks", "hidden", "no_hidden",
    ]))]
    Set {
        /// The topic
        name: String,
        #[command(flatten)]
        settings: Settings,
        /// Require no schema any more. Earlier versions stay on record
        #[arg(long, conflicts_with = "schema")]
        no_schema: bool,
        /// Stop archiving. The database keeps what it has
        #[arg(long, conflicts_with = "archive")]
        no_archive: bool,
        /// List it again
        #[arg(long, conflicts_with = "hidden")]
        no_hidden: bool,
    },
    /// Give back the XSDs of a topic's schema
    #[command(
        after_help = "Examples:\n  tidings topic schema alarms\n  tidings topic schema alarms --version 1 --out old/"
    )]
    Schema {
        /// The topic
        name: String,
        /// Which version, from 1 [default: the one in force]
        #[arg(long, value_name = "N")]
        version: Option<u32>,
        /// Write the files into this folder rather than print them
        #[arg(long, value_name = "DIR")]
        out: Option<PathBuf>,
    },
    /// Delete a topic and all its messages
    #[command(after_help = "Examples:\n  tidings topic delete ticks")]
    Delete {
        /// The topic
        name: String,
    },
}

pub(crate) async fn run(args: Args) -> anyhow::Result<()> {
    let (admin, format) = (args.connection.open("topic").await?.admin(), args.format);
    let changed = |verb: &str, topic: TopicInfo| {
        say(format_args!("{verb} {}", topic.name));
        if format.json { format.show(&topic) } else { Ok(()) }
    };
    match args.action {
        Action::Create { name, storage, settings } => {
            changed("created", admin.create_topic(&name, settings.read()?.storage(storage.into())).await?)?;
        }
        Action::List { search, regex, all } => {
            let regex = regex.as_ref().map_or("", Regex::as_str);
            let search = TopicSearch::new().text(search.unwrap_or_default()).regex(regex);
            format.list(&topics(&admin, if all { search.with_hidden() } else { search }).await?)?;
        }
        Action::Show { name } => format.show(&admin.topic(&name).await?)?,
        Action::Set { name, settings, no_schema, no_archive, no_hidden } => {
            let mut options = settings.read()?;
            options.schema = options.schema.or(no_schema.then(Vec::new));
            options.archive = options.archive.or(no_archive.then(ArchiveOptions::default));
            options.hidden = options.hidden.or(no_hidden.then_some(false));
            changed("changed", admin.set_topic(&name, options).await?)?;
        }
        Action::Schema { name, version, out } => schema::give(&admin.schema(&name, version).await?, out, format)?,
        Action::Delete { name } => {
            admin.delete_topic(&name).await?;
            say(format_args!("deleted {name}"));
        }
    }
    Ok(())
}

pub(super) async fn topics(admin: &Admin, search: TopicSearch) -> Result<Vec<TopicInfo>, Error> {
    let page = async |last: Option<&TopicInfo>| admin.search_topics(search.clone(), last.map(|it| &*it.name)).await;
    collect(page, |_| true).await
}

/// An archive on one line, without its secrets, and with its columns in the order of their names.
pub(super) fn show_archive(archive: Option<&ArchiveOptions>) -> String {
    let Some(archive) = archive.map(ArchiveOptions::without_secrets) else { return "none".to_owned() };
    let mut parts: Vec<_> = archive.columns.iter().map(|it| format!("column {}={}", it.name, it.xpath)).collect();
    parts.sort();
    parts.extend(archive.namespaces.iter().map(|(prefix, uri)| format!("ns {prefix}={uri}")));
    parts.insert(0, archive.url);
    parts.join("; ")
}

impl Listed for TopicInfo {
    const COLUMNS: &[&str] = &[
        "name",
        "storage",
        "replicas",
        "leader",
        "messages",
        "size",
        "keep",
        "max-size",
        "subscriptions",
        "durables",
        "about",
    ];

    fn fields(&self) -> Vec<(&'static str, String)> {
        let positions = if self.messages == 0 { "none".to_owned() } else { format!("{} to {}", self.first, self.last) };
        let mut fields = vec![
            ("name", self.name.clone()),
            ("id", self.id.to_string()),
            ("about", self.about.clone()),
            ("storage", word(self.storage)),
            ("hidden", self.hidden.to_string()),
            ("replicas", self.replicas.to_string()),
            ("acks", word(self.acks)),
            ("keep", show_duration(Duration::from_millis(self.keep_ms))),
            ("max-size", show_size(self.max_size)),
            ("when-full", word(self.when_full)),
            ("id-count", self.id_count.to_string()),
            ("id-keep", show_duration(Duration::from_millis(self.id_keep_ms))),
            ("schema", self.schema_version.map_or_else(|| "none".to_owned(), |version| format!("version {version}"))),
            ("archive", show_archive(self.archive.as_ref())),
        ];
        fields.extend(self.archive_error.clone().map(|cause| ("archive-error", cause)));
        fields.push(("leader", self.leader.clone().unwrap_or_else(|| "none".to_owned())));
        fields.extend(self.copies.iter().map(|it| ("copy", format!("{}: {}, lag {}", it.broker, it.state, it.lag))));
        let counts = [
            ("size", show_size(self.bytes)),
            ("messages", self.messages.to_string()),
            ("positions", positions),
            ("subscriptions", self.subscriptions.to_string()),
            ("durables", self.durables.to_string()),
            ("duplicates", self.duplicates.to_string()),
            ("refused", self.refused.to_string()),
            ("not-xml", self.not_xml.to_string()),
        ];
        let known = |count| if self.leader.is_some() { count } else { "unknown".to_owned() };
        fields.extend(counts.map(|(name, count)| (name, known(count))));
        fields
    }
}
