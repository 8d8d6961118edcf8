//! A topic's settings and state.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Charter, Protection, ReplicaInfo, millis};

/// Where a topic keeps its messages.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Storage {
    /// On disk, synced before each receipt.
    #[default]
    Disk,
    /// In the broker's memory, until it stops.
    Memory,
    /// A kind from a later version.
    #[serde(other)]
    Other,
}

/// What a topic does when durables' backlogs fill it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum WhenFull {
    /// Refuses publishes, and names the durable.
    #[default]
    Refuse,
    /// Drops the oldest messages. The durables that miss them are told.
    Drop,
}

/// Which replicas must have a message before it is acknowledged and delivered.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Acks {
    /// More than half.
    #[default]
    Majority,
    /// Every one, so that any survivor has everything, and one that is down stops publishing.
    All,
}

/// Which topics to find. All that is given must hold.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct TopicSearch {
    /// Occurs, in any case, in the topic's name, its description or its schema.
    pub text: String,
    /// Matches within its name or its description.
    pub regex: String,
    /// Whether hidden topics are found too.
    pub hidden: bool,
}

impl TopicSearch {
    /// Every topic that is not hidden.
    pub fn new() -> Self {
        Self::default()
    }

    /// Only those with this text, in any case, in their name, description or schema.
    pub fn text(self, text: impl Into<String>) -> Self {
        Self { text: text.into(), ..self }
    }

    /// Only those within whose name or description this matches.
    pub fn regex(self, regex: impl Into<String>) -> Self {
        Self { regex: regex.into(), ..self }
    }

    /// Hidden topics too.
    pub fn with_hidden(self) -> Self {
        Self { hidden: true, ..self }
    }
}

/// One XSD of a schema.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct SchemaFile {
    /// Its path among the others, with `/` between folders.
    pub name: String,
    /// Its contents.
    pub text: String,
}

impl SchemaFile {
    /// A file with that name and contents.
    pub fn new(name: impl Into<String>, text: impl Into<String>) -> Self {
        Self { name: name.into(), text: text.into() }
    }
}

/// The SQL database that records a topic's messages.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct ArchiveOptions {
    /// A `sqlite:` or `postgres:` URL. A broker shows it without its password.
    pub url: String,
    /// Values to take from each body into columns of their own.
    pub columns: Vec<Column>,
    /// Prefixes for the columns' expressions. The empty prefix sets the default element namespace.
    #[serde(rename = "ns")]
    pub namespaces: BTreeMap<String, String>,
}

impl ArchiveOptions {
    /// The database at `url`, with no columns but the standard ones.
    pub fn new(url: impl Into<String>) -> Self {
        Self { url: url.into(), ..Self::default() }
    }

    /// Adds a column that holds the string value of an XPath expression.
    pub fn column(mut self, name: impl Into<String>, xpath: impl Into<String>) -> Self {
        self.columns.push(Column { name: name.into(), xpath: xpath.into() });
        self
    }

    /// Binds a prefix for the columns' expressions.
    pub fn namespace(mut self, prefix: impl Into<String>, uri: impl Into<String>) -> Self {
        self.namespaces.insert(prefix.into(), uri.into());
        self
    }

    /// The same, with the URL's password and parameters left out.
    pub fn without_secrets(&self) -> Self {
        let (scheme, rest) = self.url.split_once("://").unwrap_or(("", &self.url));
        // A password that was not escaped may hold any character, so the last `@` is the one that ends it.
        let (login, place) = rest.rsplit_once('@').filter(|_| !self.url.starts_with("sqlite")).unwrap_or(("", rest));
        let user = login.split([':', '?']).next().unwrap_or_default();
        let place = if login.contains("password=") { "" } else { place.split('?').next().unwrap_or_default() };
        let joined = |part: &str, glue| if part.is_empty() { String::new() } else { format!("{part}{glue}") };
        Self { url: joined(scheme, "://") + &joined(user, "@") + place, ..self.clone() }
    }
}

impl fmt::Debug for ArchiveOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { url, columns, namespaces } = self.without_secrets();
        f.debug_struct("ArchiveOptions").field("url", &url).field("columns", &columns).field("ns", &namespaces).finish()
    }
}

/// A column of an archive.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Column {
    /// Its name.
    pub name: String,
    /// The expression whose string value it holds.
    pub xpath: String,
}

/// A topic's settings. Those left out take the broker's defaults, or stay as they are.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct TopicOptions {
    /// Where messages are kept. Fixed once the topic exists.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub storage: Option<Storage>,
    /// How long messages are kept, in milliseconds.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub keep_ms: Option<u64>,
    /// How many bytes are kept.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_size: Option<u64>,
    /// What the topic is for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub about: Option<String>,
    /// What it does when durables' backlogs fill it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub when_full: Option<WhenFull>,
    /// How many of the latest message ids it remembers, to store each message once.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id_count: Option<u32>,
    /// How long it remembers a message id, in milliseconds.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id_keep_ms: Option<u64>,
    /// The XSDs that every message must be valid by. None at all lifts the requirement.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub schema: Option<Vec<SchemaFile>>,
    /// Where its messages are recorded for good. An empty URL stops that.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub archive: Option<ArchiveOptions>,
    /// How many brokers keep its messages.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replicas: Option<u8>,
    /// Which of them must have a message before it is acknowledged.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub acks: Option<Acks>,
    /// Whether searches leave it out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hidden: Option<bool>,
    /// What the KMC keeps. It reaches a broker as the request's warrant, not here.
    #[serde(skip)]
    pub protection: Protection,
}

impl TopicOptions {
    /// Nothing set.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets where messages are kept.
    pub fn storage(self, storage: Storage) -> Self {
        Self { storage: Some(storage), ..self }
    }

    /// Sets how long messages are kept.
    pub fn keep(self, age: Duration) -> Self {
        Self { keep_ms: Some(millis(age)), ..self }
    }

    /// Sets how many bytes are kept.
    pub fn max_size(self, bytes: u64) -> Self {
        Self { max_size: Some(bytes), ..self }
    }

    /// Says what the topic is for.
    pub fn about(self, text: impl Into<String>) -> Self {
        Self { about: Some(text.into()), ..self }
    }

    /// Sets what it does when durables' backlogs fill it.
    pub fn when_full(self, policy: WhenFull) -> Self {
        Self { when_full: Some(policy), ..self }
    }

    /// Sets how many of the latest message ids it remembers.
    pub fn id_count(self, ids: u32) -> Self {
        Self { id_count: Some(ids), ..self }
    }

    /// Sets how long it remembers a message id.
    pub fn id_keep(self, age: Duration) -> Self {
        Self { id_keep_ms: Some(millis(age)), ..self }
    }

    /// Requires every message to be valid by these XSDs or, given none, lifts the requirement.
    pub fn schema(self, files: Vec<SchemaFile>) -> Self {
        Self { schema: Some(files), ..self }
    }

    /// Records its messages in a database or, given an empty URL, stops that.
    pub fn archive(self, archive: ArchiveOptions) -> Self {
        Self { archive: Some(archive), ..self }
    }

    /// Sets how many brokers keep its messages.
    pub fn replicas(self, replicas: u8) -> Self {
        Self { replicas: Some(replicas), ..self }
    }

    /// Sets which replicas must have a message before it is acknowledged.
    pub fn acks(self, acks: Acks) -> Self {
        Self { acks: Some(acks), ..self }
    }

    /// Sets whether searches leave it out.
    pub fn hidden(self, hidden: bool) -> Self {
        Self { hidden: Some(hidden), ..self }
    }
}

/// A topic's settings and state. Counters run from the broker's start.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(default)]
#[non_exhaustive]
pub struct TopicInfo {
    /// Its name: the first segment of its paths.
    pub name: String,
    /// Its id.
    pub id: u64,
    /// Where it keeps messages.
    pub storage: Storage,
    /// How long it keeps them, in milliseconds.
    pub keep_ms: u64,
    /// How many bytes it keeps.
    pub max_size: u64,
    /// What it is for.
    pub about: String,
    /// What it does when durables' backlogs fill it.
    pub when_full: WhenFull,
    /// How many of the latest message ids it remembers.
    pub id_count: u32,
    /// How long it remembers a message id, in milliseconds.
    pub id_keep_ms: u64,
    /// The version, from 1, of the schema that it requires.
    pub schema_version: Option<u32>,
    /// Its archive, without secrets.
    pub archive: Option<ArchiveOptions>,
    /// Why the archive is not being written at the moment.
    pub archive_error: Option<String>,
    /// How many brokers are to keep its messages.
    pub replicas: u8,
    /// Which of them must have a message before it is acknowledged.
    pub acks: Acks,
    /// Whether searches leave it out.
    pub hidden: bool,
    /// How it is protected. Without one it is open.
    pub charter: Option<Box<Charter>>,
    /// The broker that orders its messages. Without one, what it holds is not known.
    pub leader: Option<String>,
    /// Its replicas.
    pub copies: Vec<ReplicaInfo>,
    /// How many messages it holds.
    pub messages: u64,
    /// How many bytes it holds.
    pub bytes: u64,
    /// How many of its paths have a retained message.
    pub retained: u64,
    /// The oldest position kept; above `last` if there is none.
    pub first: u64,
    /// The newest position.
    pub last: u64,
    /// How many subscriptions cover it.
    pub subscriptions: u64,
    /// How many durables cover it.
    pub durables: u64,
    /// Publishes that it had stored before, and did not store again.
    pub duplicates: u64,
    /// Publishes that it refused.
    pub refused: u64,
    /// Bodies that proved not to be XML when an XPath subscription needed them.
    pub not_xml: u64,
}
