//! The kinds of duty, and their definitions.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use tidings_services::time::HOST_CLOCK;
use tidings_wire::admin::{Bridge, DurableOptions, Secret, Webhook, WebhookOptions};
use tidings_wire::{Code, Refusal, Selection, Timestamp};

use super::SoapWork;

const LONGEST_NAME: usize = 128;
const SECRET_BYTES: usize = 32;
const FINGERPRINT_DIGITS: usize = 12;
const USUAL_OVERLAP_MS: u64 = 24 * 3_600_000;

/// A kind of duty. Each has names of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Kind {
    /// Posts messages to a URL.
    Webhook,
    /// Carries messages from or to another kind of broker.
    Bridge,
    /// A subscription, a pull point, a registration or a proxy of the SOAP gateway.
    Soap,
}

impl Kind {
    /// Also the command that deals with it, and the protocol of its sessions.
    pub(crate) fn word(self) -> &'static str {
        match self {
            Self::Webhook => "webhook",
            Self::Bridge => "bridge",
            Self::Soap => "soap",
        }
    }

    pub(crate) fn noun(self) -> &'static str {
        if self == Self::Soap { "SOAP resource" } else { self.word() }
    }

    /// `KIND:NAME`, by which the catalog knows a duty and its owner knows its durable.
    pub(crate) fn key(self, name: &str) -> String {
        format!("{}:{name}", self.word())
    }

    pub(crate) fn name_in(key: &str) -> &str {
        key.split_once(':').map_or(key, |(_, name)| name)
    }

    /// Refuses a name that no duty can have.
    pub fn check_name(self, name: &str) -> Result<(), Refusal> {
        let is_plain = |c: char| c.is_alphanumeric() || "-_.".contains(c);
        if name.len() <= LONGEST_NAME && name.chars().all(is_plain) && name.chars().any(char::is_alphanumeric) {
            return Ok(());
        }
        let noun = self.noun();
        Err(Refusal::bad_request(format_args!(
            "a {noun}'s name has up to {LONGEST_NAME} letters, digits, `-`, `_` and `.`"
        )))
    }

    pub(super) fn missing(self, name: &str) -> Refusal {
        let (noun, word, listing) = (self.noun(), self.word(), if self == Self::Bridge { "status" } else { "list" });
        Refusal::new(Code::NotFound, format_args!("there is no {noun} `{name}`; see `tidings {word} {listing}`"))
    }
}

/// What a duty is to do.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
#[expect(missing_docs, reason = "each variant is named for its kind")]
pub enum Work {
    Webhook(Box<SignedWebhook>),
    Bridge(Box<Bridge>),
    Soap(Box<SoapWork>),
}

impl Work {
    pub(crate) fn kind(&self) -> Kind {
        match self {
            Self::Webhook(_) => Kind::Webhook,
            Self::Bridge(_) => Kind::Bridge,
            Self::Soap(_) => Kind::Soap,
        }
    }

    /// The durable that keeps what it is to send.
    pub(crate) fn feed(&self) -> Option<(Selection, DurableOptions)> {
        let (selection, options) = match self {
            Self::Webhook(webhook) => webhook.feed(),
            Self::Bridge(bridge) => bridge.feed()?,
            Self::Soap(work) => work.feed()?,
        };
        Some((selection, options.expires(Duration::ZERO)))
    }
}

/// A webhook, with what no list shows.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SignedWebhook {
    /// Its settings.
    pub settings: Webhook,
    pub(super) secret: Secret,
    /// The one before, and when it stops signing.
    retiring: Option<(Secret, Timestamp)>,
}

impl SignedWebhook {
    /// The secrets that sign, the newest first, each with the time at which it no longer does.
    pub fn secrets(&self) -> impl Iterator<Item = (&Secret, Option<Timestamp>)> {
        let retiring = self.retiring.iter().map(|(secret, until)| (secret, Some(*until)));
        std::iter::once((&self.secret, None)).chain(retiring)
    }

    /// A new or a changed one, and its secret if that is generated now.
    pub(super) fn revise(
        earlier: Option<&Self>,
        mut options: WebhookOptions,
    ) -> Result<(Self, Option<Secret>), Refusal> {
        if earlier.is_none() && (options.pattern.is_none() || options.url.is_none()) {
            return Err(Refusal::bad_request("a new webhook needs a `pattern` and a `url`"));
        } else if earlier.is_some() && options.from.is_some() {
            return Err(Refusal::bad_request(
                "only a new webhook takes `from`; move its durable with `tidings durable seek`",
            ));
        }
        let (secret, is_generated) = match (options.secret.take(), earlier.filter(|_| !options.rotate_secret)) {
            (Some(_), _) if options.rotate_secret => {
                return Err(Refusal::bad_request("give a secret or have one generated, but not both"));
            }
            (Some(given), _) => (Secret::of_key(&given.key()?), false),
            (None, Some(earlier)) => (earlier.secret.clone(), false),
            (None, None) => (generate_secret()?, true),
        };
        let retiring = earlier.and_then(|earlier| earlier.retiring_beside(&secret, options.overlap_ms));
        let mut settings = earlier.map(|earlier| earlier.settings.clone()).unwrap_or_default().with(options);
        (settings.filters.scope, settings.filters.blind) = (None, None);
        let shown = is_generated.then(|| secret.clone());
        Ok((Self { settings, secret, retiring }, shown))
    }

    fn retiring_beside(&self, secret: &Secret, overlap_ms: Option<u64>) -> Option<(Secret, Timestamp)> {
        let now = HOST_CLOCK.estimate();
        let after = |ms: u64| Timestamp::from_micros(now.as_micros().saturating_add_unsigned(ms.saturating_mul(1000)));
        let retiring = match *secret == self.secret {
            true => {
                self.retiring.clone().map(|(old, until)| (old, overlap_ms.map_or(until, |ms| after(ms).min(until))))
            }
            false => Some((self.secret.clone(), after(overlap_ms.unwrap_or(USUAL_OVERLAP_MS)))),
        };
        retiring.filter(|(_, until)| now < *until)
    }

    fn feed(&self) -> (Selection, DurableOptions) {
        let mut selection = Selection::new(&self.settings.pattern);
        selection.filters = self.settings.filters.clone();
        // The runner tries a message again by itself, and reports only the last failure.
        let mut options = DurableOptions::new().max_attempts(1);
        (options.max_lag_ms, options.dead_letter) = (Some(self.settings.max_lag_ms), self.settings.dead_letter.clone());
        (selection, options)
    }
}

/// What tells a secret from any other, however it is spelt, and may be shown.
pub fn fingerprint(secret: &Secret) -> String {
    let digest = blake3::derive_key("tidings webhook secret fingerprint 1", &secret.key().unwrap_or_default());
    blake3::Hash::from(digest).to_hex()[..FINGERPRINT_DIGITS].to_owned()
}

fn generate_secret() -> Result<Secret, Refusal> {
    let mut key = [0; SECRET_BYTES];
    getrandom::fill(&mut key).map_err(|cause| Refusal::new(Code::Unavailable, cause))?;
    Ok(Secret::of_key(&key))
}
