//! The settings of a durable, as flags and as they are shown.

use std::collections::BTreeMap;
use std::time::Duration;

use tidings_client::admin::{DurableOptions, DurableSettings, Key};
use tidings_wire::units::{parse_duration, show_duration};

#[derive(clap::Args)]
#[command(next_help_heading = "Settings")]
pub(super) struct Settings {
    /// Let retention take what has waited this long, so that a dead consumer cannot fill the topic [default: never]
    #[arg(long, value_name = "D", value_parser = duration_or_never)]
    max_lag: Option<Duration>,
    /// Delete it after this long without a consumer, or `never` [default: 14d]
    #[arg(long, value_name = "D", value_parser = duration_or_never)]
    expires: Option<Duration>,
    /// How often a message may fail before it is a dead letter; 0 for any number of times [default: 5]
    #[arg(long, value_name = "N")]
    max_attempts: Option<u16>,
    /// The wait after a message's first failure, which doubles with each further one [default: 500ms]
    #[arg(long, value_name = "D", value_parser = parse_duration)]
    backoff: Option<Duration>,
    /// The longest wait after a failure [default: 1m]
    #[arg(long, value_name = "D", value_parser = parse_duration)]
    max_backoff: Option<Duration>,
    /// Where its dead letters go [default: dead-letters/NAME]
    #[arg(long, value_name = "PATH")]
    dead_letter: Option<String>,
    /// Let several consumers share it, for good; each message goes to one of them
    #[arg(long, help_heading = "Groups")]
    group: bool,
    /// How long a member has to acknowledge a message, or `never` to wait [default: 30s]
    #[arg(long, value_name = "D", value_parser = duration_or_never, help_heading = "Groups")]
    ack_deadline: Option<Duration>,
    /// Serve messages with the same value of this header in order, one at a time
    #[arg(long, value_name = "NAME", help_heading = "Groups")]
    key_header: Option<String>,
    /// The same, by the value of an XPath expression, whose prefixes --ns binds
    #[arg(long, value_name = "EXPR", conflicts_with = "key_header", help_heading = "Groups")]
    key_xpath: Option<String>,
    /// A waiting message gains one priority each time this passes, or `never` [default: 10s]
    #[arg(long, value_name = "D", value_parser = duration_or_never, help_heading = "Groups")]
    aging: Option<Duration>,
}

impl Settings {
    pub(super) fn into_options(self, ns: &BTreeMap<String, String>) -> DurableOptions {
        let mut options = DurableOptions::new();
        options = self.max_lag.into_iter().fold(options, DurableOptions::max_lag);
        options = self.expires.into_iter().fold(options, DurableOptions::expires);
        options = self.backoff.into_iter().fold(options, DurableOptions::backoff);
        options = self.max_backoff.into_iter().fold(options, DurableOptions::max_backoff);
        options = self.ack_deadline.into_iter().fold(options, DurableOptions::ack_deadline);
        options = self.aging.into_iter().fold(options, DurableOptions::aging);
        (options.max_attempts, options.dead_letter) = (self.max_attempts, self.dead_letter);
        options.group = self.group.then_some(true);
        let by_xpath = self.key_xpath.map(|expression| Key::Xpath { expression, ns: ns.clone() });
        options.key = self.key_header.map(Key::Header).or(by_xpath);
        options
    }
}

/// The broker takes zero for never.
pub(crate) fn duration_or_never(text: &str) -> Result<Duration, String> {
    if text == "never" { Ok(Duration::ZERO) } else { parse_duration(text).map_err(|cause| cause + ", or `never`") }
}

/// Whether they set something that only groups have.
pub(crate) fn needs_group(options: &DurableOptions) -> bool {
    options.ack_deadline_ms.is_some()
        || options.aging_ms.is_some()
        || options.key.as_ref().is_some_and(|it| *it != Key::None)
}

/// Every setting that applies, named as its flag is, with its exact value.
pub(crate) fn show_settings(settings: &DurableSettings) -> Vec<(&'static str, String)> {
    let time = |millis| show_duration(Duration::from_millis(millis));
    let or_never = |millis| if millis == 0 { "never".to_owned() } else { time(millis) };
    let attempts = if settings.max_attempts == 0 { "any".to_owned() } else { settings.max_attempts.to_string() };
    let mut fields = vec![
        ("kind", if settings.group { "group" } else { "durable" }.to_owned()),
        ("max-lag", or_never(settings.max_lag_ms)),
        ("expires", or_never(settings.expires_ms)),
        ("max-attempts", attempts),
        ("backoff", time(settings.backoff_ms)),
        ("max-backoff", time(settings.max_backoff_ms)),
        ("dead-letter", settings.dead_letter.clone()),
    ];
    if settings.group {
        fields.extend([
            ("ack-deadline", or_never(settings.ack_deadline_ms)),
            ("key", show_key(&settings.key)),
            ("aging", or_never(settings.aging_ms)),
        ]);
    }
    fields
}

fn show_key(key: &Key) -> String {
    match key {
        Key::Header(name) => format!("header {name}"),
        Key::Xpath { expression, ns } => {
            ns.iter().fold(format!("xpath {expression}"), |text, (prefix, uri)| format!("{text}; ns {prefix}={uri}"))
        }
        _ => "none".to_owned(),
    }
}
