//! The history so far, and how far each client has come.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};
use tidings_client::{Code, Refusal};

use super::TRANSFORM;
use crate::history::{Event, History, Outcome, Publish};

/// How far each publisher may get ahead of the transform, which is the slowest client. So a run can end soon.
const LEAD: usize = 100;

#[derive(Clone, Default)]
pub(super) struct Recorder(Arc<Mutex<Record>>);

#[derive(Default)]
pub(super) struct Record {
    pub(super) history: History,
    /// Messages received, by reader.
    pub(super) received: BTreeMap<&'static str, usize>,
    /// The numbers of the messages stored, by producer.
    pub(super) stored: BTreeMap<u8, BTreeSet<u64>>,
    /// The words of each refusal that only a fault would excuse.
    pub(super) refusals: BTreeSet<String>,
    /// Whether publishers go on however far ahead they are.
    pub(super) is_unpaced: bool,
    pub(super) is_ending: bool,
    consumers: u64,
}

impl Recorder {
    pub(super) fn lock(&self) -> MutexGuard<'_, Record> {
        self.0.lock()
    }

    pub(super) fn has_room_for(&self, producer: u8) -> bool {
        let record = self.lock();
        let transformed = record.received.get(TRANSFORM).unwrap_or(&0);
        let is_ahead = record.stored.get(&producer).is_some_and(|stored| stored.len() > transformed / 2 + LEAD);
        !record.is_ending && (record.is_unpaced || !is_ahead)
    }

    pub(super) fn note_publish(&self, publish: Publish) {
        let mut record = self.lock();
        if let Outcome::Stored(_) = publish.outcome {
            record.stored.entry(publish.key.producer).or_default().insert(publish.key.number);
        }
        record.history.publishes.push(publish);
    }

    /// Returns the new consumer's number.
    pub(super) fn arrive(&self, reader: &'static str) -> u64 {
        let mut record = self.lock();
        record.consumers += 1;
        let consumer = record.consumers;
        drop(record);
        self.note(reader, Event::Arrived(consumer));
        consumer
    }

    pub(super) fn note(&self, reader: &'static str, event: Event) {
        self.lock().history.readers.get_mut(reader).unwrap().events.push(event);
        self.count(reader, usize::from(matches!(event, Event::Delivered(..))));
    }

    pub(super) fn count(&self, reader: &'static str, messages: usize) {
        *self.lock().received.entry(reader).or_default() += messages;
    }

    pub(super) fn note_refusal(&self, refusal: &Refusal) {
        // With no fault at all, a consumer may fall behind far enough to fill the small topic.
        if refusal.code != Code::Full {
            self.lock().refusals.insert(format!("{:?}: {refusal}", refusal.code));
        }
    }

    pub(super) fn surprise(&self, client: &str, what: impl Display) {
        self.lock().history.surprises.push(format!("{client}: {what}"));
    }
}
