//! `tidings topic`

mod protection;
mod schema;
mod settings;

use std::path::PathBuf;
use std::time::Duration;

use regex::Regex;
use serde::Serialize;
use tidings_client::admin::{ArchiveOptions, Mode, TopicSearch};
use tidings_client::{Admin, Error, TopicInfo};
use tidings_wire::units::{show_duration, show_size};

use self::protection::show_charter;
pub(super) use self::protection::{Guard, millis, routed, show_period, show_routing};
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
  tidings topic create alarms --archive sqlite:alarms.db --column severity=/Alarm/severity
  tidings topic create payments --mode sealed --key-depth 2 --route-on /Payment/Currency --rotate-every 30d

A mode other than open, and a session, take a broker that has a KMC.";

const SET_EXAMPLES: &str = "\
Examples:
  tidings topic set alarms --keep 30d --max-size 50GiB
  tidings topic set alarms --replicas 3 --acks all
  tidings topic set alarms --schema alarm-v2.xsd
  tidings topic set alarms --archive env:DATABASE_URL
  tidings topic set alarms --no-archive
  tidings topic set payments --session trading --rotate-every 7d";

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
        /// Take the name of a signed or sealed topic that the KMC does not know to be deleted. Its keys are destroyed
        #[arg(long)]
        replace: bool,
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
        "replicas", "acks", "hidden", "no_hidden", "mode", "key_depth", "route_on", "session", "no_session",
        "rotate_every", "vouch", "no_vouch",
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
        /// Take it out of its session
        #[arg(long, conflicts_with = "session")]
        no_session: bool,
        /// Let brokers sign for others no more
        #[arg(long, conflicts_with = "vouch")]
        no_vouch: bool,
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
        if format.json { format.show(&Shown::from(topic)) } else { Ok(()) }
    };
    match args.action {
        Action::Create { name, storage, replace, settings } => {
            let options = settings.read()?.storage(storage.into()).replace(replace);
            changed("created", admin.create_topic(&name, options).await?)?;
        }
        Action::List { search, regex, all } => {
            let regex = regex.as_ref().map_or("", Regex::as_str);
            let search = TopicSearch::new().text(search.unwrap_or_default()).regex(regex);
            let found = topics(&admin, if all { search.with_hidden() } else { search }).await?;
            format.list(&found.into_iter().map(Shown::from).collect::<Vec<_>>())?;
        }
        Action::Show { name } => format.show(&Shown::from(admin.topic(&name).await?))?,
        Action::Set { name, settings, no_schema, no_archive, no_hidden, no_session, no_vouch } => {
            let mut options = settings.read()?;
            options.schema = options.schema.or(no_schema.then(Vec::new));
            options.archive = options.archive.or(no_archive.then(ArchiveOptions::default));
            options.hidden = options.hidden.or(no_hidden.then_some(false));
            options.protection.session = options.protection.session.or(no_session.then(String::new));
            options.protection.vouch = options.protection.vouch.or(no_vouch.then_some(false));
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

/// A topic with its mode, which one without a charter has too.
#[derive(Serialize)]
struct Shown {
    #[serde(flatten)]
    topic: TopicInfo,
    mode: Mode,
}

impl From<TopicInfo> for Shown {
    fn from(topic: TopicInfo) -> Self {
        Self { mode: topic.charter.as_ref().map_or(Mode::Open, |charter| charter.mode), topic }
    }
}

impl Listed for Shown {
    const COLUMNS: &[&str] = &[
        "name",
        "mode",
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
        let Self { topic, mode } = self;
        let positions =
            if topic.messages == 0 { "none".to_owned() } else { format!("{} to {}", topic.first, topic.last) };
        let mut fields = vec![
            ("name", topic.name.clone()),
            ("id", topic.id.to_string()),
            ("about", topic.about.clone()),
            ("mode", mode.to_string()),
            ("storage", word(topic.storage)),
            ("hidden", topic.hidden.to_string()),
            ("replicas", topic.replicas.to_string()),
            ("acks", word(topic.acks)),
            ("keep", show_duration(Duration::from_millis(topic.keep_ms))),
            ("max-size", show_size(topic.max_size)),
            ("when-full", word(topic.when_full)),
            ("id-count", topic.id_count.to_string()),
            ("id-keep", show_duration(Duration::from_millis(topic.id_keep_ms))),
            ("schema", topic.schema_version.map_or_else(|| "none".to_owned(), |version| format!("version {version}"))),
            ("archive", show_archive(topic.archive.as_ref())),
        ];
        fields.extend(topic.archive_error.clone().map(|cause| ("archive-error", cause)));
        fields.extend(topic.charter.as_deref().into_iter().flat_map(show_charter));
        fields.push(("leader", topic.leader.clone().unwrap_or_else(|| "none".to_owned())));
        fields.extend(topic.copies.iter().map(|it| ("copy", format!("{}: {}, lag {}", it.broker, it.state, it.lag))));
        let counts = [
            ("size", show_size(topic.bytes)),
            ("messages", topic.messages.to_string()),
            ("positions", positions),
            ("retained", topic.retained.to_string()),
            ("subscriptions", topic.subscriptions.to_string()),
            ("durables", topic.durables.to_string()),
            ("duplicates", topic.duplicates.to_string()),
            ("refused", topic.refused.to_string()),
            ("not-xml", topic.not_xml.to_string()),
        ];
        let known = |count| if topic.leader.is_some() { count } else { "unknown".to_owned() };
        fields.extend(counts.map(|(name, count)| (name, known(count))));
        fields
    }
}
