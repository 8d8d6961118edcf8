//! The file of `apply`, as it is written. Each kind of thing that has names has a table of its own.

use std::collections::BTreeMap;
use std::num::NonZeroU8;
use std::path::PathBuf;
use std::time::Duration;

use serde::de::Error;
use serde::{Deserialize, Deserializer};
use tidings_wire::units;
use toml::Spanned;

use crate::commands::durable::duration_or_never;
use crate::commands::topic::{Full, Guard, Kept, Quorum};

pub(super) type Named<T> = BTreeMap<Spanned<String>, T>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct File {
    pub(super) version: Option<Spanned<u32>>,
    #[serde(default)]
    pub(super) topics: Named<Topic>,
    #[serde(default)]
    pub(super) durables: Named<Durable>,
    #[serde(default)]
    pub(super) webhooks: Named<Webhook>,
    pub(super) destinations: Option<Destinations>,
    #[serde(default)]
    pub(super) bridges: Named<Bridge>,
    #[serde(default)]
    pub(super) teams: Named<Team>,
    #[serde(default)]
    pub(super) grants: Vec<Grant>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table of a topic's settings")]
pub(super) struct Topic {
    pub(super) storage: Option<Kept>,
    pub(super) keep: Option<Time>,
    pub(super) max_size: Option<Size>,
    pub(super) when_full: Option<Full>,
    pub(super) replicas: Option<NonZeroU8>,
    pub(super) acks: Option<Quorum>,
    pub(super) about: Option<String>,
    pub(super) hidden: Option<bool>,
    pub(super) id_count: Option<u32>,
    pub(super) id_keep: Option<Time>,
    pub(super) schema: Option<Spanned<PathBuf>>,
    pub(super) archive: Option<Spanned<String>>,
    #[serde(default)]
    pub(super) columns: Named<String>,
    #[serde(default)]
    pub(super) ns: BTreeMap<String, String>,

    pub(super) mode: Option<Guard>,
    pub(super) key_depth: Option<NonZeroU8>,
    pub(super) route_on: Option<Spanned<Texts>>,
    pub(super) session: Option<Spanned<String>>,
    pub(super) rotate_every: Option<TimeOrNever>,
    pub(super) vouch: Option<bool>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table with a team's `members`")]
pub(super) struct Team {
    pub(super) members: Vec<Spanned<String>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table of a grant's settings, headed [[grants]]")]
pub(super) struct Grant {
    pub(super) holder: Spanned<String>,
    pub(super) pattern: Option<Spanned<String>>,
    pub(super) session: Option<Spanned<String>>,
    #[serde(default)]
    pub(super) publish: bool,
    #[serde(default)]
    pub(super) subscribe: bool,
    #[serde(default)]
    pub(super) admin: bool,
    pub(super) max_priority: Option<Spanned<u8>>,
    pub(super) until: Option<Spanned<toml::Value>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table of a durable's settings")]
pub(super) struct Durable {
    pub(super) pattern: Spanned<String>,
    pub(super) from: Option<Spanned<toml::Value>>,

    pub(super) xpath: Option<Spanned<Texts>>,
    #[serde(default)]
    pub(super) ns: BTreeMap<String, String>,
    #[serde(default)]
    pub(super) any_ns: bool,
    pub(super) regex: Option<Spanned<Texts>>,
    pub(super) path_regex: Option<Spanned<Texts>>,
    #[serde(rename = "where")]
    pub(super) selector: Option<Spanned<Texts>>,
    #[serde(default)]
    pub(super) tag: BTreeMap<String, String>,

    pub(super) group: Option<bool>,
    pub(super) max_lag: Option<TimeOrNever>,
    pub(super) expires: Option<TimeOrNever>,
    pub(super) max_attempts: Option<u16>,
    pub(super) backoff: Option<Time>,
    pub(super) max_backoff: Option<Time>,
    pub(super) dead_letter: Option<Spanned<String>>,
    pub(super) ack_deadline: Option<TimeOrNever>,
    pub(super) key_header: Option<String>,
    pub(super) key_xpath: Option<Spanned<String>>,
    pub(super) aging: Option<TimeOrNever>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table of a webhook's settings")]
pub(super) struct Webhook {
    pub(super) pattern: Spanned<String>,
    pub(super) to: Spanned<String>,
    pub(super) from: Option<Spanned<toml::Value>>,

    pub(super) xpath: Option<Spanned<Texts>>,
    #[serde(default)]
    pub(super) ns: BTreeMap<String, String>,
    #[serde(default)]
    pub(super) any_ns: bool,
    pub(super) regex: Option<Spanned<Texts>>,
    pub(super) path_regex: Option<Spanned<Texts>>,
    #[serde(rename = "where")]
    pub(super) selector: Option<Spanned<Texts>>,
    #[serde(default)]
    pub(super) tag: BTreeMap<String, String>,

    pub(super) secret_file: Option<Spanned<PathBuf>>,
    pub(super) ca: Option<Spanned<PathBuf>>,
    pub(super) concurrency: Option<u16>,
    pub(super) timeout: Option<Time>,
    pub(super) max_attempts: Option<u16>,
    pub(super) backoff: Option<Time>,
    pub(super) max_backoff: Option<Time>,
    pub(super) max_lag: Option<TimeOrNever>,
    pub(super) dead_letter: Option<Spanned<String>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table with the URLs to `allow`")]
pub(super) struct Destinations {
    pub(super) allow: Vec<Spanned<String>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table of a bridge's settings")]
pub(super) struct Bridge {
    pub(super) source: Option<String>,
    pub(super) to: Option<String>,
    pub(super) from: Option<Spanned<String>>,
    pub(super) target: Option<String>,
    pub(super) start: Option<Spanned<toml::Value>>,

    pub(super) xpath: Option<Spanned<Texts>>,
    #[serde(default)]
    pub(super) ns: BTreeMap<String, String>,
    #[serde(default)]
    pub(super) any_ns: bool,
    pub(super) regex: Option<Spanned<Texts>>,
    pub(super) path_regex: Option<Spanned<Texts>>,
    #[serde(rename = "where")]
    pub(super) selector: Option<Spanned<Texts>>,
    #[serde(default)]
    pub(super) tag: BTreeMap<String, String>,

    pub(super) login: Option<String>,
    pub(super) password_file: Option<String>,
    pub(super) password_env: Option<String>,
    pub(super) client_id: Option<String>,
    pub(super) subscription: Option<String>,
    pub(super) source_selector: Option<String>,
    pub(super) peer_name: Option<String>,
    pub(super) heartbeat: Option<Time>,
    pub(super) silence: Option<TimeOrNever>,
    pub(super) sequence_header: Option<String>,
    pub(super) sequence_max: Option<u64>,
    pub(super) dead_letter: Option<String>,
}

#[derive(Deserialize)]
#[serde(transparent)]
pub(super) struct Size(#[serde(deserialize_with = "units::size")] pub(super) u64);

#[derive(Deserialize)]
#[serde(transparent)]
pub(super) struct Time(#[serde(deserialize_with = "units::duration")] pub(super) Duration);

pub(super) struct TimeOrNever(pub(super) Duration);

impl<'de> Deserialize<'de> for TimeOrNever {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        duration_or_never(&String::deserialize(deserializer)?).map(Self).map_err(D::Error::custom)
    }
}

/// What a flag that may be repeated gives.
#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a string, or an array of strings")]
pub(super) enum Texts {
    One(String),
    Many(Vec<String>),
}

impl From<Texts> for Vec<String> {
    fn from(texts: Texts) -> Self {
        match texts {
            Texts::One(text) => vec![text],
            Texts::Many(texts) => texts,
        }
    }
}
