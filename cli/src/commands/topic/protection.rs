//! Those settings of a topic that the KMC keeps.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Deserialize;
use tidings_client::admin::{Charter, Mode, Protection};
use tidings_filter::{FilterError, Routing};
use tidings_wire::units::show_duration;
use tidings_wire::{Limits, build};

use crate::args::name;
use crate::commands::durable::duration_or_never;

#[derive(Clone, Copy, clap::ValueEnum, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Guard {
    /// Brokers check grants
    Open,
    /// Publishers also sign each message, and brokers and subscribers verify it
    Signed,
    /// Publishers also encrypt bodies and attachments, which brokers cannot read
    Sealed,
}

impl From<Guard> for Mode {
    fn from(guard: Guard) -> Self {
        match guard {
            Guard::Open => Self::Open,
            Guard::Signed => Self::Signed,
            Guard::Sealed => Self::Sealed,
        }
    }
}

#[derive(clap::Args)]
pub(super) struct ProtectionArgs {
    /// What is done to its messages. Fixed once the topic exists [default: open]
    #[arg(long, value_enum)]
    mode: Option<Guard>,
    /// Give each path prefix of N segments, of which the topic is the first, its own key. Fixed [default: 1]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u8).range(1..))]
    key_depth: Option<u8>,
    /// A field by whose keyed hash brokers filter a sealed topic; may be repeated. Fixed
    #[arg(long, value_name = "XPATH", group = "expressions")]
    route_on: Vec<String>,
    /// The set of topics with which it is granted and replayed
    #[arg(long, value_name = "NAME", value_parser = name)]
    session: Option<String>,
    /// How often a sealed topic's keys change by themselves [default: never]
    #[arg(long, value_name = "D", value_parser = duration_or_never)]
    rotate_every: Option<Duration>,
    /// Let brokers sign for those who publish through a gateway
    #[arg(long)]
    vouch: bool,
}

impl ProtectionArgs {
    pub(super) fn read(self, namespaces: &BTreeMap<String, String>) -> Result<Protection, FilterError> {
        let protection = build!(Protection {
            mode: self.mode.map(Into::into),
            key_depth: self.key_depth,
            session: self.session,
            rotate_ms: self.rotate_every.map(millis),
            vouch: self.vouch.then_some(true),
        });
        routed(protection, self.route_on, namespaces)
    }
}

pub(crate) fn millis(period: Duration) -> u64 {
    period.as_micros().div_ceil(1000).try_into().unwrap_or(u64::MAX)
}

/// Adds routing fields, if they compile. Without any, the prefixes are not its own.
pub(crate) fn routed(
    mut protection: Protection,
    route_on: Vec<String>,
    namespaces: &BTreeMap<String, String>,
) -> Result<Protection, FilterError> {
    if !route_on.is_empty() {
        Routing::compile(&route_on, namespaces, &Limits::highest())?;
        (protection.route_on, protection.namespaces) = (route_on, namespaces.clone());
    }
    Ok(protection)
}

pub(crate) fn show_period(millis: u64) -> String {
    if millis == 0 { "never".to_owned() } else { show_duration(Duration::from_millis(millis)) }
}

/// Routing fields and their prefixes on one line.
pub(crate) fn show_routing(route_on: &[String], namespaces: &BTreeMap<String, String>) -> String {
    let prefixes = namespaces.iter().map(|(prefix, uri)| format!("ns {prefix}={uri}"));
    let parts: Vec<_> = route_on.iter().cloned().chain(prefixes).collect();
    if parts.is_empty() { "none".to_owned() } else { parts.join("; ") }
}

/// What a charter says beside its mode, as far as that mode gives it a meaning.
pub(super) fn show_charter(charter: &Charter) -> Vec<(&'static str, String)> {
    let mut fields = vec![("session", charter.session.clone().unwrap_or_else(|| "none".to_owned()))];
    if charter.mode != Mode::Open {
        fields.push(("vouch", charter.vouch.to_string()));
    }
    if charter.mode == Mode::Sealed {
        fields.extend([
            ("key-depth", charter.key_depth.to_string()),
            ("key-epoch", charter.epoch.to_string()),
            ("rotate-every", show_period(charter.rotate_ms)),
            ("route-on", show_routing(&charter.route_on, &charter.namespaces)),
        ]);
    }
    fields
}
