//! Which services a subscription wants, and the order in which they run.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use tidings_wire::Refusal;
use tidings_wire::units::parse_duration;

use crate::buffer::Buffer;
use crate::latest::{Conflation, Keying};
use crate::spacing::Spacer;
use crate::{Buffering, Circumstances, Service, Spacing};

/// How long an event waits for others, unless the user says.
pub(crate) const USUAL_HOLD: Duration = Duration::from_secs(10);
/// A longer wait is cut to this, which every clock can add.
pub(crate) const LONGEST_HOLD: Duration = Duration::from_secs(365 * 86_400);

type Factory = Arc<dyn Fn() -> Box<dyn Service> + Send + Sync>;

/// The services that shape a subscription. They combine freely, and run in the order of the methods here.
#[derive(Clone, Default)]
#[must_use]
pub struct Services {
    latest_by: Option<String>,
    own: Vec<Factory>,
    buffer: Option<Buffering>,
    spacing: Option<Spacing>,
}

impl Services {
    /// The names that [`set`](Self::set) knows.
    pub const NAMES: [&str; 3] = ["latest-by", "buffer", "spacing"];

    /// None.
    pub fn new() -> Self {
        Self::default()
    }

    /// Only the latest message of each key: first the current state, then changes, of which a slow reader misses those
    /// that are superseded. The key is a header's name, `$path`, or an XPath, which must have one of `/`, `@`, `(` and `[`.
    pub fn latest_by(self, key: impl Into<String>) -> Self {
        Self { latest_by: Some(key.into()), ..self }
    }

    /// Adds a service of your own, of which each subscription gets a new one.
    pub fn with<S: Service>(mut self, make: impl Fn() -> S + Send + Sync + 'static) -> Self {
        self.own.push(Arc::new(move || Box::new(make())));
        self
    }

    /// Puts events in the order of their event times. A latecomer is passed on at once, and marked.
    pub fn buffer(self, buffering: Buffering) -> Self {
        Self { buffer: Some(buffering), ..self }
    }

    /// Releases events as far apart as they happened.
    pub fn spacing(self, spacing: Spacing) -> Self {
        Self { spacing: Some(spacing), ..self }
    }

    /// Sets one of [`NAMES`](Self::NAMES) from the text that its flag takes, or from `true` or `false` if that takes none.
    pub fn set(self, name: &str, value: &str) -> Result<Self, String> {
        Ok(match name {
            "latest-by" => self.latest_by(value),
            "buffer" => self.buffer(value.parse()?),
            "spacing" => match value {
                "false" => Self { spacing: None, ..self },
                "true" => self.spacing(Spacing::live(Spacing::USUAL_DELAY)),
                delay => self.spacing(Spacing::live(parse_duration(delay)?)),
            },
            _ => return Err(format!("there is no service `{name}`, only {}", Self::NAMES.join(", "))),
        })
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.latest_by.is_none() && self.own.is_empty() && self.buffer.is_none() && self.spacing.is_none()
    }

    /// Whether a subscription from now should read what is stored first, and tell its pipeline when that is done.
    #[doc(hidden)]
    pub fn wants_state(&self) -> bool {
        self.latest_by.is_some()
    }

    pub(crate) fn build(&self, circumstances: &Circumstances<'_>) -> Result<Vec<Box<dyn Service>>, Refusal> {
        let &Circumstances { filters, limits, memory, now } = circumstances;
        let mut row: Vec<Box<dyn Service>> = Vec::new();
        if let Some(key) = &self.latest_by {
            row.push(Box::new(Keying::new(key, filters, limits)?));
            row.push(Box::new(Conflation::of_stored(now, memory)));
        }
        row.extend(self.own.iter().map(|make| make()));
        if let Some(buffering) = self.buffer {
            row.push(Box::new(Buffer::new(buffering, memory)));
        }
        if let Some(spacing) = self.spacing {
            row.push(Box::new(Spacer::new(spacing, memory)));
        }
        if self.latest_by.is_some() {
            row.push(Box::new(Conflation::live(memory)));
        }
        Ok(row)
    }
}

impl fmt::Debug for Services {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Services").finish_non_exhaustive()
    }
}

/// The names and values of a setting such as `count=5,time=1s`.
pub(crate) fn fields<'a>(text: &'a str, example: &str) -> Result<Vec<(&'a str, &'a str)>, String> {
    let mut fields = Vec::new();
    for field in text.split(',') {
        let (name, value) = field.split_once('=').ok_or_else(|| format!("`{text}` does not look like {example}"))?;
        if fields.iter().any(|&(earlier, _)| earlier == name.trim()) {
            return Err(format!("`{}` is given twice", name.trim()));
        }
        fields.push((name.trim(), value.trim()));
    }
    Ok(fields)
}

pub(crate) fn parse_count(text: &str) -> Result<usize, String> {
    text.parse().ok().filter(|&count| count > 0).ok_or_else(|| format!("`{text}` is not a count of 1 or more"))
}
