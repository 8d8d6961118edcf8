//! Durables and groups: subscriptions whose cursors the broker keeps.
//!
//! In each topic that it covers a durable has a `queue` on the topic's `desk`. A `scan`, which is a reader like any
//! other, tells the queue which positions match, whether or not anybody is consuming. The queue keeps only those
//! numbers, in its `backlog`; when a `consumer` can take one, the bytes come from the desk's `shelf`, or from the log
//! by way of it. What consumers acknowledge goes into the log as the topic's state.

mod backlog;
mod consumer;
mod dead_letter;
mod desk;
mod driver;
mod keys;
mod queue;
mod scan;
mod shelf;

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tidings_filter::Filter;
use tidings_wire::admin::DurableSettings;
use tidings_wire::{Limits, Refusal};

pub(crate) use self::consumer::Consumer;
pub(crate) use self::desk::Desk;
use self::keys::KeyReader;
use crate::catalog::DurableDefinition;
use crate::subscription::Subscription;

/// One definition of a durable, ready to use. A change makes another, with the same [`Life`].
pub(crate) struct Durable {
    pub(crate) name: Arc<str>,
    pub(crate) definition: Arc<DurableDefinition>,
    pub(crate) filter: Arc<Filter>,
    key: Option<Arc<KeyReader>>,
    pub(crate) life: Arc<Life>,
}

/// What a durable keeps through changes, until the broker stops.
pub(crate) struct Life {
    pub(crate) attendance: Mutex<Attendance>,
    pub(crate) delivered: AtomicU64,
    pub(crate) redelivered: AtomicU64,
    pub(crate) dead_letters: AtomicU64,
    pub(crate) expired: AtomicU64,
    pub(crate) missed: AtomicU64,
}

pub(crate) struct Attendance {
    pub(crate) consumers: Vec<Arc<Subscription>>,
    /// Only time in which the broker runs counts, and only by the monotonic clock: neither a long outage nor a wrong
    /// date may cost a durable its backlog.
    idle_before: Duration,
    idle_since: Instant,
}

impl Attendance {
    pub(crate) fn idle(&self) -> Duration {
        if self.consumers.is_empty() {
            self.idle_before.saturating_add(self.idle_since.elapsed())
        } else {
            Duration::ZERO
        }
    }

    pub(crate) fn remove(&mut self, subscription: u64) {
        self.consumers.retain(|consumer| consumer.id != subscription);
        (self.idle_before, self.idle_since) = (Duration::ZERO, Instant::now());
    }
}

impl Durable {
    /// May take long.
    pub(crate) fn compile(name: &str, definition: DurableDefinition, limits: &Limits) -> Result<Self, Refusal> {
        let filter = Filter::compile(definition.pattern.parse()?, &definition.filters, limits)?;
        let idle_before = Duration::from_millis(definition.idle_ms);
        let life = Life {
            attendance: Mutex::new(Attendance { consumers: Vec::new(), idle_before, idle_since: Instant::now() }),
            delivered: 0.into(),
            redelivered: 0.into(),
            dead_letters: 0.into(),
            expired: 0.into(),
            missed: 0.into(),
        };
        let key = KeyReader::compile(&definition.settings.key, limits)?.map(Arc::new);
        Ok(Self {
            name: name.into(),
            definition: Arc::new(definition),
            filter: Arc::new(filter),
            key,
            life: Arc::new(life),
        })
    }

    /// The same with a definition that has the same filters and key.
    pub(crate) fn amended(&self, definition: DurableDefinition) -> Self {
        let (name, filter, key, life) = (self.name.clone(), self.filter.clone(), self.key.clone(), self.life.clone());
        Self { name, definition: Arc::new(definition), filter, key, life }
    }

    /// The same, as the successor of `earlier`.
    pub(crate) fn succeeding(self, earlier: &Self) -> Self {
        Self { life: earlier.life.clone(), ..self }
    }

    pub(crate) fn id(&self) -> u64 {
        self.definition.id
    }

    pub(crate) fn settings(&self) -> &DurableSettings {
        &self.definition.settings
    }

    pub(crate) fn covers(&self, topic: &str) -> bool {
        self.filter.reaches(topic)
    }

    /// Whether every message of the topic matches.
    pub(crate) fn takes_all_of(&self, topic: &str) -> bool {
        let DurableDefinition { pattern, filters, .. } = &*self.definition;
        filters.is_empty() && filters.scope.is_none() && (pattern == "**" || pattern.strip_prefix(topic) == Some("/**"))
    }

    /// One that the broker made for its own use: it gets expired messages too, and users cannot change it.
    pub(crate) fn is_internal(&self) -> bool {
        self.name.starts_with('$')
    }
}

/// A setting in milliseconds, of which 0 means "none". Longer than a lifetime would overflow a clock.
fn span(millis: u64) -> Option<Duration> {
    (millis > 0).then(|| Duration::from_millis(millis).min(Duration::from_secs(100 * 365 * 86_400)))
}
