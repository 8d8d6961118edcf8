//! The latest marked message of each path. In the log of transactions they are notes.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Bound::{Excluded, Included, Unbounded};
use std::sync::Arc;

use bytes::Bytes;
use tidings_wire::{Entry, Fields, Malformed, Pattern, Record, Records, Segment, Timestamp, Transaction};

use super::agenda::Agenda;
use super::shares::Shares;
use super::{Novelty, put};
use crate::notes::{NoteRecord, is_note};

/// About what keeping a message takes beside its record and its path.
const OVERHEAD: usize = 128;

/// A page ends once it has this many bytes, or this many paths have been looked at.
const PAGE_BYTES: usize = 256 << 10;
const PAGE_PATHS: usize = 2048;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Kept {
    pub(crate) position: u64,
    pub(crate) stored_time: Timestamp,
    pub(crate) bytes: Bytes,
}

/// Some retained messages, in the order of their paths.
#[derive(Default)]
pub(crate) struct Page {
    pub(crate) messages: Vec<Kept>,
    /// The path after which there may be more.
    pub(crate) next: Option<String>,
}

#[derive(Default)]
pub(crate) struct Retained {
    by_path: BTreeMap<Arc<str>, Kept>,
    expiring: BTreeSet<(Timestamp, Arc<str>)>,
    pub(crate) agenda: Agenda,
    pub(crate) shares: Shares,
    size: u64,
    /// In the order of their positions, and what they would add together.
    proposed: VecDeque<Proposed>,
    promised: u64,
    /// The size that the leader allows. Whatever is committed is kept, so replicas need not agree on it.
    pub(crate) ceiling: u64,
}

struct Proposed {
    position: u64,
    growth: u64,
    /// Its path, if it is a note.
    note: Option<Box<str>>,
}

impl Kept {
    pub(crate) fn record(&self) -> Record<'_> {
        Record::read(&self.bytes).expect("the record was read before it was kept")
    }

    pub(crate) fn is_alive(&self, now: Timestamp) -> bool {
        self.record().expiry().is_none_or(|expiry| now < expiry)
    }

    pub(crate) fn encode(&self, out: &mut Vec<u8>) {
        put(out, &[self.position, self.stored_time.as_micros().cast_unsigned()]);
        out.extend_from_slice(&self.bytes);
    }

    /// Those that were encoded one after another.
    pub(crate) fn decode_all(mut fields: Fields<'_>) -> Result<Vec<Self>, Malformed> {
        let mut all = Vec::new();
        while !fields.0.is_empty() {
            let (position, stored_time) = (fields.u64()?, Timestamp::from_micros(fields.i64()?));
            let bytes = Bytes::copy_from_slice(fields.bytes(Record::read(fields.0)?.as_bytes().len())?);
            all.push(Self { position, stored_time, bytes });
        }
        Ok(all)
    }
}

impl Retained {
    /// What a marked record counts against the limits.
    pub(crate) fn cost(record: &Record<'_>) -> u64 {
        if record.removes_retained() { 0 } else { (record.as_bytes().len() + record.path().len() + OVERHEAD) as u64 }
    }

    pub(crate) fn len(&self) -> usize {
        self.by_path.len()
    }

    pub(crate) fn size(&self) -> u64 {
        self.size
    }

    pub(crate) fn get(&self, path: &str) -> Option<&Kept> {
        self.by_path.get(path)
    }

    /// The next that match, after a path.
    pub(crate) fn page(&self, pattern: &Pattern, after: Option<&str>, now: Timestamp) -> Page {
        let literal = |segment| if let Segment::Literal(text) = segment { Some(text) } else { None };
        let stem = pattern.segments().map_while(literal).collect::<Vec<_>>().join("/");
        let below = if stem.is_empty() { String::new() } else { format!("{stem}/") };
        let start = after.filter(|after| *after >= below.as_str()).map_or(Included(below.as_str()), Excluded);
        let has_wildcard = stem != pattern.as_str();
        let deeper = self
            .by_path
            .range::<str, _>((start, Unbounded))
            .take_while(|(it, _)| has_wildcard && it.starts_with(&below));
        let itself = self.by_path.get_key_value(stem.as_str()).filter(|_| after.is_none());

        let (mut page, mut bytes) = (Page::default(), 0);
        for (looked_at, (path, kept)) in (1..).zip(itself.into_iter().chain(deeper)) {
            if pattern.matches(path) && kept.is_alive(now) {
                bytes += kept.bytes.len();
                page.messages.push(kept.clone());
            }
            if bytes >= PAGE_BYTES || looked_at == PAGE_PATHS {
                page.next = Some(path.to_string());
                break;
            }
        }
        page
    }

    /// Whether these paths could have messages of these costs now.
    pub(crate) fn would_fit(&self, wanted: &[(String, u64)], ceiling: u64, now: Timestamp) -> bool {
        let growth = wanted.iter().map(|(path, cost)| cost.saturating_sub(self.cost_at(path))).sum();
        let mut excess = self.excess(growth, ceiling);
        let mut expired = self.expiring.iter().take_while(|(expiry, _)| *expiry <= now);
        while excess > 0
            && let Some((_, path)) = expired.next()
        {
            excess = excess.saturating_sub(self.cost_at(path));
        }
        excess == 0
    }

    /// Judges a record that is new to the log, and sets its room aside. One that is `owed` has been promised to a
    /// transaction, and cannot be refused.
    pub(super) fn admit(&mut self, record: Record<'_>, position: u64, is_owed: bool, now: Timestamp) -> Novelty {
        // Its commit would do the same, but a topic that is full of expired messages might never come to one.
        self.shed(now);
        let growth: u64 = if is_owed { 0 } else { marked(record).map(|it| self.growth(&it)).sum() };
        if marked(record).any(|it| self.is_outdated(&it)) {
            return Novelty::Outdated;
        } else if self.excess(growth, self.ceiling) > 0 {
            return Novelty::NoRoom;
        }
        // A transaction's notes are all of one identity.
        if marked(record).next().is_some_and(|first| !self.shares.has_room(first.path(), growth)) {
            return Novelty::OverShare;
        }
        for record in marked(record) {
            let (growth, note) = (self.growth(&record), is_note(&record).then(|| record.path().into()));
            self.promised += growth;
            self.shares.take(record.path(), growth);
            self.proposed.push_back(Proposed { position, growth, note });
        }
        Novelty::New
    }

    fn cost_at(&self, path: &str) -> u64 {
        self.get(path).map_or(0, |kept| Self::cost(&kept.record()))
    }

    fn growth(&self, record: &Record<'_>) -> u64 {
        Self::cost(record).saturating_sub(self.cost_at(record.path()))
    }

    /// What takes no more room than it frees always fits, even under a ceiling that has been lowered.
    fn excess(&self, growth: u64, ceiling: u64) -> u64 {
        if growth == 0 { 0 } else { (self.size + self.promised + growth).saturating_sub(ceiling) }
    }

    fn is_outdated(&self, record: &Record<'_>) -> bool {
        let Some(version) = NoteRecord::of(*record).and_then(|note| note.replaces()) else { return false };
        self.get(record.path()).is_none_or(|kept| kept.position != version)
            || self.proposed.iter().any(|proposed| proposed.note.as_deref() == Some(record.path()))
    }

    /// What was admitted from this position on will not be committed.
    pub(super) fn forget_from(&mut self, position: u64) {
        while let Some(proposed) = self.proposed.pop_back_if(|proposed| proposed.position >= position) {
            self.release(proposed);
        }
    }

    fn release(&mut self, Proposed { growth, note, .. }: Proposed) {
        self.promised -= growth;
        note.into_iter().for_each(|path| self.shares.give_back(&path, growth));
    }

    /// The log has lost its entries from this position on.
    pub(super) fn end_at(&mut self, position: u64) {
        let lost = self.by_path.iter().filter(|(_, kept)| kept.position >= position).map(|(path, _)| path.clone());
        lost.collect::<Vec<_>>().iter().for_each(|path| self.remove(path));
    }

    /// Applies an entry that has marked records.
    pub(super) fn commit(&mut self, entry: &Entry) {
        for (position, record) in (entry.first_position..).zip(entry.records()) {
            for record in marked(record) {
                let bytes = Bytes::copy_from_slice(record.as_bytes());
                self.put(Kept { position, stored_time: entry.stored_time, bytes });
            }
        }
        while let Some(proposed) = self.proposed.pop_front_if(|proposed| proposed.position < entry.next_position()) {
            self.release(proposed);
        }
    }

    #[inline]
    pub(crate) fn shed(&mut self, now: Timestamp) {
        while let Some((_, path)) = self.expiring.first().filter(|(expiry, _)| *expiry <= now).cloned() {
            self.remove(&path);
        }
    }

    fn put(&mut self, kept: Kept) {
        let record = kept.record();
        self.remove(record.path());
        if !record.removes_retained() {
            let path = Arc::<str>::from(record.path());
            self.size += Self::cost(&record);
            self.shares.take(&path, Self::cost(&record));
            self.expiring.extend(record.expiry().map(|expiry| (expiry, path.clone())));
            self.agenda.enter(record, &path);
            self.by_path.insert(path, kept);
        }
    }

    fn remove(&mut self, path: &str) {
        let Some((path, kept)) = self.by_path.remove_entry(path) else { return };
        let record = kept.record();
        self.size -= Self::cost(&record);
        self.shares.give_back(&path, Self::cost(&record));
        self.agenda.strike(record, &path);
        if let Some(expiry) = record.expiry() {
            self.expiring.remove(&(expiry, path));
        }
    }

    pub(super) fn encode(&self, out: &mut Vec<u8>) {
        out.reserve(self.by_path.values().map(|kept| 16 + kept.bytes.len()).sum());
        self.by_path.values().for_each(|kept| kept.encode(out));
    }

    pub(super) fn decode(fields: Fields<'_>) -> Result<Self, Malformed> {
        let mut retained = Self::default();
        Kept::decode_all(fields)?.into_iter().for_each(|kept| retained.put(kept));
        Ok(retained)
    }
}

/// The record if it is marked or, if it is a transaction, its notes. That one's messages are kept by their own topics.
fn marked(record: Record<'_>) -> impl Iterator<Item = Record<'_>> {
    let is_transaction = record.path() == Transaction::PATH;
    let records = if is_transaction { Transaction::records_in(record.body()) } else { Records::new(record.as_bytes()) };
    records.filter(move |it| it.retains() && is_note(it) == is_transaction)
}

#[cfg(test)]
mod tests;
