//! The settings of a webhook, as flags.

use std::path::PathBuf;
use std::time::Duration;

use tidings_client::admin::{Secret, WebhookOptions};
use tidings_push::Roots;
use tidings_wire::build;
use tidings_wire::units::parse_duration;

use crate::commands::durable::duration_or_never;
use crate::commands::topic::millis;
use crate::failure::WrongCall;
use crate::inputs::Input;

const LARGEST_FILE: usize = 1 << 20;

#[derive(clap::Args)]
#[command(next_help_heading = "Settings")]
pub(super) struct Settings {
    /// Sign with the secret in this file, or `-`: `whsec_` and base64 [default: a new one]
    #[arg(long, value_name = "FILE")]
    secret_file: Option<PathBuf>,
    /// Trust the certificates in this PEM file, in place of the system's roots
    #[arg(long, value_name = "FILE")]
    ca: Option<PathBuf>,
    /// How many messages may be under way at once; only 1 keeps their order [default: 1]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=64))]
    concurrency: Option<u16>,
    /// How long one attempt may take [default: 30s]
    #[arg(long, value_name = "D", value_parser = parse_duration)]
    timeout: Option<Duration>,
    /// How often a message may fail before it is a dead letter; 0 for any number of times [default: 100]
    #[arg(long, value_name = "N")]
    max_attempts: Option<u16>,
    /// The wait after a failure, which doubles until something succeeds [default: 1s]
    #[arg(long, value_name = "D", value_parser = parse_duration)]
    backoff: Option<Duration>,
    /// The longest wait after a failure, unless the receiver asks for more [default: 1m]
    #[arg(long, value_name = "D", value_parser = parse_duration)]
    max_backoff: Option<Duration>,
    /// Let retention take what has waited this long, so that a dead receiver cannot fill the topic [default: never]
    #[arg(long, value_name = "D", value_parser = duration_or_never)]
    max_lag: Option<Duration>,
    /// Where its dead letters go [default: dead-letters/webhook:NAME]
    #[arg(long, value_name = "PATH")]
    dead_letter: Option<String>,
}

impl Settings {
    pub(super) fn into_options(self) -> Result<WebhookOptions, WrongCall> {
        Ok(build!(WebhookOptions {
            secret: self.secret_file.map(read_secret).transpose().map_err(WrongCall)?,
            ca: self.ca.map(read_ca).transpose().map_err(WrongCall)?,
            concurrency: self.concurrency,
            timeout_ms: self.timeout.map(millis),
            max_attempts: self.max_attempts,
            backoff_ms: self.backoff.map(millis),
            max_backoff_ms: self.max_backoff.map(millis),
            max_lag_ms: self.max_lag.map(millis),
            dead_letter: self.dead_letter,
        }))
    }
}

pub(crate) fn read_secret(path: PathBuf) -> Result<Secret, String> {
    read(path, |text| {
        // `base64` breaks a long key into lines.
        let secret = Secret::new(&text.replace('\n', ""));
        secret.key().map(|_| secret)
    })
}

pub(crate) fn read_ca(path: PathBuf) -> Result<String, String> {
    read(path, |pem| Roots::from_pem(&pem).map(|_| pem))
}

fn read<T>(path: PathBuf, take: impl FnOnce(String) -> Result<T, tidings_wire::Refusal>) -> Result<T, String> {
    let input = Input::new(path);
    let taken = input.text(LARGEST_FILE).and_then(|text| take(text).map_err(|refusal| refusal.message));
    taken.map_err(|cause| format!("{input}: {cause}"))
}
