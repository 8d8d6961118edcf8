//! The notes that will fall due, in the order in which they do.

use std::collections::BTreeSet;
use std::ops::Bound::{Included, Unbounded};
use std::sync::Arc;

use hashbrown::HashMap;
use tidings_wire::{Record, Timestamp};

use crate::notes::{NoteRecord, Trigger};

/// The notes' paths, by their protocols.
#[derive(Default)]
pub(crate) struct Agenda(HashMap<String, BTreeSet<(Trigger, Arc<str>)>>);

impl Agenda {
    pub(super) fn enter(&mut self, record: Record<'_>, path: &Arc<str>) {
        if let Some((protocol, trigger)) = appointment(record) {
            self.0.entry_ref(protocol).or_default().insert((trigger, path.clone()));
        }
    }

    pub(super) fn strike(&mut self, record: Record<'_>, path: &Arc<str>) {
        if let Some((protocol, trigger)) = appointment(record)
            && let Some(notes) = self.0.get_mut(protocol)
        {
            notes.remove(&(trigger, path.clone()));
        }
    }

    /// The brokers' runs for whose ends notes wait.
    pub(crate) fn runs(&self, protocol: &str) -> Vec<u64> {
        let first_from = |run: u64| match self.from(protocol, Trigger::EndOfRun(run)).next()? {
            (Trigger::EndOfRun(run), _) => Some(*run),
            (Trigger::Time(_), _) => None,
        };
        std::iter::successors(first_from(0), |run| first_from(run.checked_add(1)?)).collect()
    }

    /// The paths of the notes that are due now that these runs have ended.
    pub(crate) fn due(&self, protocol: &str, now: Timestamp, ended: &[u64]) -> impl Iterator<Item = &Arc<str>> {
        let timed = Trigger::Time(Timestamp::from_micros(i64::MIN))..=Trigger::Time(now);
        let abandoned = ended.iter().map(|&run| Trigger::EndOfRun(run)..=Trigger::EndOfRun(run));
        [timed].into_iter().chain(abandoned).flat_map(move |triggers| {
            let notes = self.from(protocol, *triggers.start());
            notes.take_while(move |(trigger, _)| triggers.contains(trigger)).map(|(_, path)| path)
        })
    }

    fn from<'a>(&'a self, protocol: &str, first: Trigger) -> impl Iterator<Item = &'a (Trigger, Arc<str>)> + use<'a> {
        let notes = self.0.get(protocol).map(|notes| notes.range((Included((first, Arc::default())), Unbounded)));
        notes.into_iter().flatten()
    }
}

fn appointment(record: Record<'_>) -> Option<(&str, Trigger)> {
    let note = NoteRecord::of(record)?;
    Some((note.protocol(), note.trigger()?))
}
