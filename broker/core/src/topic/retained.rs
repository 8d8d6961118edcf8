//! Asking a topic's leader for its retained messages, and the room that they have.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use tidings_services::time::HOST_CLOCK;
use tidings_wire::units::show_size;
use tidings_wire::{Code, Fields, Pattern, Record, Refusal};

use super::Topic;
use crate::StorageSettings;
use crate::remote::Call;
use crate::state::{Kept, Page, Retained};

/// Which retained messages are wanted.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Query {
    At(String),
    Matching { pattern: String, after: Option<String> },
}

/// What the replica here retains.
#[derive(Default)]
pub(super) struct Inventory {
    messages: AtomicU64,
    size: AtomicU64,
}

impl Page {
    /// Appends the tail of a letter, and returns its head.
    pub(crate) fn write(self, tail: &mut Vec<u8>) -> Option<String> {
        self.messages.iter().for_each(|kept| kept.encode(tail));
        self.next
    }

    pub(crate) fn read(next: Option<String>, tail: Bytes) -> Result<Self, Refusal> {
        Ok(Self { messages: Kept::decode_all(Fields(&tail))?, next })
    }
}

impl Topic {
    /// As of all that was acknowledged before the call.
    pub(crate) async fn retained(&self, query: &Query) -> Result<Page, Refusal> {
        let call = || (Call::Retained(self.log.topic, query.clone()), Vec::new());
        self.at_leader_with(call, || self.retained_here(query.clone()), Page::read).await
    }

    pub(crate) async fn retained_here(&self, query: Query) -> Result<Page, Refusal> {
        let now = HOST_CLOCK.estimate();
        match query {
            Query::At(path) => {
                let found = self.consult_retained(move |retained| retained.get(&path).cloned()).await?;
                Ok(Page { messages: found.into_iter().filter(|kept| kept.is_alive(now)).collect(), next: None })
            }
            Query::Matching { pattern, after } => {
                let pattern: Pattern = pattern.parse()?;
                self.consult_retained(move |retained| retained.page(&pattern, after.as_deref(), now)).await
            }
        }
    }

    /// Only while it leads, since any other replica may be behind. The topic's task waits for `look`.
    pub(crate) async fn consult_retained<T: Send + 'static>(
        &self,
        look: impl FnOnce(&Retained) -> T + Send + 'static,
    ) -> Result<T, Refusal> {
        let tenure = self.tenure_as_leader().ok_or_else(|| self.not_leader())?;
        let seen = self.glimpse(|it| look(&it.state.retained)).await?;
        (self.tenure_as_leader() == Some(tenure)).then_some(seen).ok_or_else(|| self.not_leader())
    }

    /// For a transaction's messages, which cannot be refused once it is committed.
    pub(crate) async fn check_room_to_retain(&self, wanted: Vec<(String, u64)>) -> Result<(), Refusal> {
        if wanted.is_empty() {
            return Ok(());
        }
        let call = || (Call::RoomToRetain(self.log.topic, wanted.clone()), Vec::new());
        self.at_leader(call, || self.check_room_to_retain_here(wanted.clone())).await
    }

    pub(crate) async fn check_room_to_retain_here(&self, wanted: Vec<(String, u64)>) -> Result<(), Refusal> {
        let (ceiling, now) = (self.retained_ceiling(), HOST_CLOCK.estimate());
        let fits = self.consult_retained(move |retained| retained.would_fit(&wanted, ceiling, now)).await?;
        fits.then_some(()).ok_or_else(|| self.no_room_to_retain())
    }

    /// The path and the cost of each marked record, for [`Topic::check_room_to_retain`].
    pub(crate) fn to_retain<'a>(records: impl Iterator<Item = Record<'a>>) -> Vec<(String, u64)> {
        records.filter(Record::retains).map(|record| (record.path().to_owned(), Retained::cost(&record))).collect()
    }

    pub(super) fn retained_ceiling(&self) -> u64 {
        let (storage, own) = (&self.resources.storage, self.inventory.size.load(Relaxed));
        let allowed = match self.holds_transactions() {
            true => storage.notes_size,
            false => storage.retained_size.min(own.saturating_add(self.resources.retained.left())),
        };
        allowed.min(StorageSettings::MOST_RETAINED)
    }

    pub(super) fn no_room_to_retain(&self) -> Refusal {
        let storage = &self.resources.storage;
        if self.holds_transactions() {
            return Refusal::limit(
                "the stored state of all sessions",
                show_size(storage.notes_size),
                "storage.notes_size",
            );
        }
        let (name, size, budget) = (&self.name, show_size(storage.retained_size), show_size(storage.retained_budget));
        let cause = format_args!(
            "the message is not published, since `{name}` has no room to retain it: a topic retains {size} and a broker \
             {budget}; remove some with empty retained messages, or raise storage.retained_size or storage.retained_budget"
        );
        Refusal::new(Code::Limit, cause)
    }

    pub(super) fn no_room_for_identity(&self) -> Refusal {
        let allowed = show_size(self.resources.storage.notes_per_identity);
        Refusal::limit("the stored state of this identity's sessions", allowed, "storage.notes_per_identity")
    }

    pub(crate) fn retained_count(&self) -> u64 {
        self.inventory.messages.load(Relaxed)
    }

    /// Counts them against the broker's budget. Notes have their own.
    pub(super) fn publish_retained(&self, messages: usize, size: u64) {
        self.inventory.messages.store(messages as u64, Relaxed);
        if self.inventory.size.load(Relaxed) != size && !self.holds_transactions() {
            self.resources.retained.change(self.inventory.size.swap(size, Relaxed), size);
        }
    }
}
