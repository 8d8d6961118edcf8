//! The flags of `topic create` and `topic set`.

use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::Deserialize;
use tidings_client::admin::{Acks, ArchiveOptions, SchemaFile, WhenFull};
use tidings_client::{Storage, TopicOptions};
use tidings_schemas::{Schema, SchemaError};
use tidings_wire::units::{parse_duration, parse_size};

use super::protection::ProtectionArgs;
use crate::args::name_and_value;
use crate::failure::WrongCall;
use crate::secrets::database_url;

#[derive(Clone, Copy, clap::ValueEnum, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Kept {
    /// Synced to disk before each receipt
    Disk,
    /// Lost when the broker stops
    Memory,
}

impl From<Kept> for Storage {
    fn from(kept: Kept) -> Self {
        if matches!(kept, Kept::Memory) { Self::Memory } else { Self::Disk }
    }
}

#[derive(Clone, Copy, clap::ValueEnum, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Full {
    /// Refuse publishes, and name the durable
    Refuse,
    /// Drop the oldest messages, and tell the durables that miss them
    Drop,
}

impl From<Full> for WhenFull {
    fn from(full: Full) -> Self {
        if matches!(full, Full::Drop) { Self::Drop } else { Self::Refuse }
    }
}

#[derive(Clone, Copy, clap::ValueEnum, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Quorum {
    /// More than half of the replicas
    Majority,
    /// Every replica, so that any survivor has everything, and one that is down stops publishing
    All,
}

impl From<Quorum> for Acks {
    fn from(quorum: Quorum) -> Self {
        if matches!(quorum, Quorum::All) { Self::All } else { Self::Majority }
    }
}

/// How a cloud keeps a topic.
#[derive(Clone, Copy, clap::Args)]
pub(crate) struct Replication {
    /// How many brokers keep a disk topic's messages [a broker's default: 1]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u8).range(1..))]
    pub(crate) replicas: Option<u8>,
    /// Which replicas must have a message before it is acknowledged [default: majority]
    #[arg(long, value_enum)]
    pub(crate) acks: Option<Quorum>,
}

impl Replication {
    pub(crate) fn set(self, options: &mut TopicOptions) {
        (options.replicas, options.acks) = (self.replicas, self.acks.map(Into::into));
    }
}

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("expressions").multiple(true))]
pub(super) struct Settings {
    /// How long messages are kept [a broker's default: 7d]
    #[arg(long, value_name = "D", value_parser = parse_duration)]
    keep: Option<Duration>,
    /// How much is kept before the oldest messages go [a broker's default: 10GiB on disk, 64MiB in memory]
    #[arg(long, value_name = "S", value_parser = parse_size)]
    max_size: Option<u64>,
    /// What to do when durables' backlogs fill the topic [default: refuse]
    #[arg(long, value_enum, value_name = "POLICY")]
    when_full: Option<Full>,
    #[command(flatten)]
    replication: Replication,
    /// What the topic is for. Searches find it by this, its name and its schema
    #[arg(long, value_name = "TEXT")]
    about: Option<String>,
    /// Leave it out of `topic list`, unless that is given --all. It can be used all the same
    #[arg(long)]
    hidden: bool,
    /// How many of the latest message ids are remembered, to store each message once [default: 100000]
    #[arg(long, value_name = "N")]
    id_count: Option<u32>,
    /// How long a message id is remembered [default: 24h]
    #[arg(long, value_name = "D", value_parser = parse_duration)]
    id_keep: Option<Duration>,
    /// Refuse messages that are not valid by this XSD and those that it imports, or by all the XSDs in this folder
    #[arg(long, value_name = "XSD|DIR")]
    schema: Option<PathBuf>,
    /// Record every message for good in this database: sqlite:FILE, postgres://…, or env:NAME for a URL in a variable
    #[arg(long, value_name = "SQL_URL")]
    archive: Option<String>,
    /// A column of the archive, filled from each body; may be repeated
    #[arg(long, value_name = "NAME=XPATH", value_parser = name_and_value, requires = "archive", group = "expressions")]
    column: Vec<(String, String)>,
    #[command(flatten)]
    protection: ProtectionArgs,
    /// A prefix for --column and --route-on; `=URI` sets the default element namespace; may be repeated
    #[arg(long, value_name = "PREFIX=URI", value_parser = name_and_value, requires = "expressions")]
    ns: Vec<(String, String)>,
}

impl Settings {
    /// With the files and the variable that they name.
    pub(super) fn read(self) -> Result<TopicOptions, WrongCall> {
        let mut options = self.keep.into_iter().fold(TopicOptions::new(), TopicOptions::keep);
        options = self.id_keep.into_iter().fold(options, TopicOptions::id_keep);
        (options.max_size, options.about, options.id_count) = (self.max_size, self.about, self.id_count);
        options.when_full = self.when_full.map(Into::into);
        options.hidden = self.hidden.then_some(true);
        self.replication.set(&mut options);
        let namespaces = self.ns.into_iter().collect();
        options.protection =
            self.protection.read(&namespaces).map_err(|cause| WrongCall(format!("--route-on: {cause}")))?;
        if let Some(path) = self.schema {
            options = options.schema(read_schema(&path).map_err(|error| WrongCall(format!("--schema: {error}")))?);
        }
        if let Some(url) = self.archive {
            let url = database_url(&url).map_err(|cause| WrongCall(format!("--archive: {cause}")))?;
            let mut archive = ArchiveOptions::new(url);
            archive.namespaces = namespaces;
            options = options.archive(self.column.into_iter().fold(archive, |it, (name, path)| it.column(name, path)));
        }
        Ok(options)
    }
}

/// The files of a schema that compiles.
pub(crate) fn read_schema(path: &Path) -> Result<Vec<SchemaFile>, SchemaError> {
    let files = tidings_schemas::read_files(path)?;
    Schema::compile(&files).map(|_| files)
}
