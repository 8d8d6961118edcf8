//! Which services a subscription wants, and the order in which they run.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use tidings_wire::units::parse_duration;
use tidings_wire::{Clock, Filters, Limits, Refusal, Timestamp};

use crate::buffer::Buffer;
use crate::bundle::{Bundler, Embedding, Format};
use crate::compression::{self, Compress, Decompress};
use crate::json::AsJson;
use crate::latest::{Conflation, Keying};
use crate::meter::{Meter, Metered};
use crate::select::Select;
use crate::spacing::Spacer;
use crate::{Buffering, Bundling, Circumstances, Service, Spacing};

/// How long an event waits for others, unless the user says.
pub(crate) const USUAL_HOLD: Duration = Duration::from_secs(10);
/// A longer wait is cut to this, which every clock can add.
pub(crate) const LONGEST_HOLD: Duration = Duration::from_secs(365 * 86_400);

type Factory = Arc<dyn Fn() -> Box<dyn Service> + Send + Sync>;

/// The services that shape a subscription. They combine freely, and run in the order of the methods here.
#[derive(Clone, Default)]
#[must_use]
pub struct Services {
    decompresses: bool,
    latest_by: Option<String>,
    select: Option<String>,
    own: Vec<Factory>,
    is_json: bool,
    buffer: Option<Buffering>,
    spacing: Option<Spacing>,
    bundle: Option<Bundling>,
    compress: Option<compression::Format>,
    meter: Option<Arc<dyn Meter>>,
}

impl Services {
    /// The names that [`set`](Self::set) knows.
    pub const NAMES: [&str; 8] =
        ["decompress", "latest-by", "select", "as-json", "buffer", "spacing", "bundle", "compress"];

    /// None.
    pub fn new() -> Self {
        Self::default()
    }

    /// Inflates gzip and zlib bodies. One that would pass the limit on a message's size fails.
    pub fn decompress(self) -> Self {
        Self { decompresses: true, ..self }
    }

    /// Only the latest message of each key: first the current state, then changes, of which a slow reader misses those
    /// that are superseded. The key is a header's name, `$path`, or an XPath, which must have one of `/`, `@`, `(` and `[`.
    pub fn latest_by(self, key: impl Into<String>) -> Self {
        Self { latest_by: Some(key.into()), ..self }
    }

    /// Only what this XPath selects of each document. It has the namespaces of the subscription's filters. A message
    /// that is not XML fails.
    pub fn select(self, xpath: impl Into<String>) -> Self {
        Self { select: Some(xpath.into()), ..self }
    }

    /// Adds a service of your own, of which each subscription gets a new one.
    pub fn with<S: Service>(mut self, make: impl Fn() -> S + Send + Sync + 'static) -> Self {
        self.own.push(Arc::new(move || Box::new(make())));
        self
    }

    /// Each body, and each bundle, as one line of JSON. `docs/shaping-xml.md` gives the mapping.
    pub fn as_json(self) -> Self {
        Self { is_json: true, ..self }
    }

    /// Puts events in the order of their event times. A latecomer is passed on at once, and marked.
    pub fn buffer(self, buffering: Buffering) -> Self {
        Self { buffer: Some(buffering), ..self }
    }

    /// Releases events as far apart as they happened.
    pub fn spacing(self, spacing: Spacing) -> Self {
        Self { spacing: Some(spacing), ..self }
    }

    /// Several events as one document, whose header `bundle-count` says how many. Acknowledging it acknowledges them all.
    pub fn bundle(self, bundling: Bundling) -> Self {
        Self { bundle: Some(bundling), ..self }
    }

    /// Compresses what comes out, where that gains: for a gateway, which has yet to send it.
    pub fn compress(self, format: compression::Format) -> Self {
        Self { compress: Some(format), ..self }
    }

    /// Sets one of [`NAMES`](Self::NAMES) from the text that its flag takes, or from `true` or `false` if that takes none.
    pub fn set(self, name: &str, value: &str) -> Result<Self, String> {
        let truth = || value.parse().map_err(|_| format!("`{value}` is neither true nor false"));
        Ok(match name {
            "decompress" => Self { decompresses: truth()?, ..self },
            "latest-by" => self.latest_by(value),
            "select" => self.select(value),
            "as-json" => Self { is_json: truth()?, ..self },
            "bundle" => self.bundle(value.parse()?),
            "buffer" => self.buffer(value.parse()?),
            "spacing" => match value {
                "false" => Self { spacing: None, ..self },
                "true" => self.spacing(Spacing::live(Spacing::USUAL_DELAY)),
                delay => self.spacing(Spacing::live(parse_duration(delay)?)),
            },
            "compress" => match truth() {
                Ok(compresses) => Self { compress: compresses.then(Default::default), ..self },
                Err(_) => self.compress(value.parse()?),
            },
            _ => return Err(format!("there is no service `{name}`, only {}", Self::NAMES.join(", "))),
        })
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        let rewrites = self.decompresses || self.select.is_some() || self.is_json || self.compress.is_some();
        !rewrites && self.own.is_empty() && self.holders() == 0
    }

    /// Fails as a [`Pipeline`](crate::Pipeline) would, if an XPath does not compile with the namespaces of `filters`.
    #[doc(hidden)]
    pub fn check(&self, filters: &Filters) -> Result<(), Refusal> {
        self.build(&Circumstances { filters, limits: &Limits::default(), memory: 0, now: Timestamp::default() })
            .map(drop)
    }

    /// For a reader that wants no more than this many events: a bundle ends with the last of them.
    #[doc(hidden)]
    pub fn ending_after(self, events: u64) -> Self {
        Self { bundle: self.bundle.map(|bundling| bundling.total(events)), ..self }
    }

    /// For a broker, which must account for all that the services make.
    #[doc(hidden)]
    pub fn metered_by(self, meter: Arc<dyn Meter>) -> Self {
        Self { meter: Some(meter), ..self }
    }

    /// The time whose spacing is kept, if any.
    #[doc(hidden)]
    pub fn spaced_by(&self) -> Option<Clock> {
        self.spacing.map(|spacing| spacing.by)
    }

    /// Whether a subscription from now should read what is stored first, and tell its pipeline when that is done.
    #[doc(hidden)]
    pub fn wants_state(&self) -> bool {
        self.latest_by.is_some()
    }

    /// How many of them may each hold [`Circumstances::memory`].
    #[doc(hidden)]
    pub fn holders(&self) -> usize {
        let others = [self.buffer.is_some(), self.spacing.is_some(), self.bundle.is_some()];
        2 * usize::from(self.latest_by.is_some()) + others.into_iter().map(usize::from).sum::<usize>()
    }

    /// The most messages that one event may stand for.
    #[doc(hidden)]
    pub fn bundled(&self) -> usize {
        self.bundle.map_or(1, |bundling| bundling.count)
    }

    /// The most messages that wait to be put in order.
    #[doc(hidden)]
    pub fn buffered(&self) -> usize {
        self.buffer.map_or(0, |buffering| buffering.count)
    }

    pub(crate) fn build(&self, circumstances: &Circumstances<'_>) -> Result<Vec<Box<dyn Service>>, Refusal> {
        let &Circumstances { filters, limits, memory, now } = circumstances;
        let mut row: Vec<Box<dyn Service>> = Vec::new();
        if self.decompresses {
            row.push(Box::new(Decompress::new(limits)));
        }
        if let Some(key) = &self.latest_by {
            row.push(Box::new(Keying::new(key, filters, limits)?));
            row.push(Box::new(Conflation::of_stored(now, memory)));
        }
        if let Some(xpath) = &self.select {
            row.push(Box::new(Select::new(xpath, filters, limits)?));
        }
        row.extend(self.own.iter().map(|make| make()));
        let format = if self.is_json { Format::Json } else { Format::Xml };
        if self.bundle.is_some() {
            row.push(Box::new(Embedding::new(format, limits)));
        } else if self.is_json {
            row.push(Box::new(AsJson::new(limits)));
        }
        if let Some(buffering) = self.buffer {
            row.push(Box::new(Buffer::new(buffering, memory)));
        }
        if let Some(spacing) = self.spacing {
            row.push(Box::new(Spacer::new(spacing, memory)));
        }
        if self.latest_by.is_some() {
            row.push(Box::new(Conflation::live(memory)));
        }
        if let Some(bundling) = self.bundle {
            row.push(Box::new(Bundler::new(bundling, format, limits.message_size, memory)));
        }
        if let Some(format) = self.compress {
            row.push(Box::new(Compress::new(format)));
        }
        if let Some(meter) = &self.meter {
            row = row.into_iter().map(|service| Box::new(Metered(service, meter.clone())) as _).collect();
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
