//! The large messages that are on their way into a topic, and where the fragments lie of those that have arrived.
//!
//! ```text
//! step     = 1: u8 | transfer: u64 | terms        opens it, unless one with that key is open
//!          | 2: u8 | transfer: u64                gives it up, unless it has its manifest
//! terms    = key: 16 bytes | uploader: u64 | size: u64 | size of a fragment: u32
//! section  = index after the last loose fragment: u64 | transfers
//! transfer = id: u64 | terms | first index: u64 | manifest's index, or 0: u64 | last active: i64
//!          | count: u64 | the index of each fragment: u64
//! ```

use std::collections::BTreeMap;

use bytes::Bytes;
use tidings_wire::{Code, Entry, EntryKind, Fields, Fragment, Malformed, Manifest, Record, Refusal, Timestamp};

use super::put;
use crate::log::Spans;

const OPEN: u8 = 1;
const GIVE_UP: u8 = 2;

/// What is settled when a transfer is opened.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct TransferTerms {
    /// By which its publisher finds it again.
    pub(crate) key: [u8; 16],
    /// Stands for its publisher's identity and its path. Nobody else adds to it.
    pub(crate) uploader: u64,
    pub(crate) size: u64,
    pub(crate) fragment_size: u32,
}

/// The payload of an entry of the kind `TRANSFER`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum TransferStep {
    Open(u64, TransferTerms),
    GiveUp(u64),
}

#[derive(Debug, Default)]
pub(crate) struct Transfers {
    /// By their ids, as are the next.
    open: BTreeMap<u64, Transfer>,
    /// Those that have their manifests, until a trim takes a fragment.
    closed: BTreeMap<u64, Transfer>,
    /// Fragments before this index may belong to nothing.
    loose_end: u64,
    /// Whether the spans have changed since that was last asked.
    has_changed: bool,
}

#[derive(Debug)]
struct Transfer {
    terms: TransferTerms,
    opened_at: u64,
    /// The index of the last manifest that names it, or 0.
    closed_at: u64,
    last_active: Timestamp,
    /// Where each committed fragment is.
    indexes: Vec<u64>,
    /// These two are the leader's word on what it has proposed: how many fragments, and what end.
    proposed: usize,
    ending: Option<Ending>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Ending {
    Manifest,
    GivenUp,
}

impl TransferTerms {
    fn manifest(&self, transfer: u64) -> Manifest {
        Manifest { transfer, size: self.size, fragment_size: self.fragment_size }
    }

    fn fragments(&self) -> usize {
        self.manifest(0).fragments() as usize
    }

    fn encode(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(&self.key);
        put(out, &[self.uploader, self.size]);
        out.extend_from_slice(&self.fragment_size.to_le_bytes());
    }

    fn decode(fields: &mut Fields<'_>) -> Result<Self, Malformed> {
        Ok(Self { key: fields.array()?, uploader: fields.u64()?, size: fields.u64()?, fragment_size: fields.u32()? })
    }
}

impl TransferStep {
    /// It changes nothing. That it is committed shows who leads.
    pub(crate) const NONE: Self = Self::GiveUp(0);

    pub(crate) fn encode(&self) -> Bytes {
        let (tag, transfer) = match *self {
            Self::Open(transfer, _) => (OPEN, transfer),
            Self::GiveUp(transfer) => (GIVE_UP, transfer),
        };
        let mut out = vec![tag];
        put(&mut out, &[transfer]);
        if let Self::Open(_, terms) = self {
            terms.encode(&mut out);
        }
        out.into()
    }

    fn decode(mut fields: Fields<'_>) -> Result<Self, Malformed> {
        match (fields.u8()?, fields.u64()?) {
            (OPEN, transfer) => Ok(Self::Open(transfer, TransferTerms::decode(&mut fields)?)),
            (GIVE_UP, transfer) => Ok(Self::GiveUp(transfer)),
            _ => Err(Malformed("it is a step that this program does not know")),
        }
    }
}

impl Transfer {
    fn unwritten(&self) -> u64 {
        self.terms.size.saturating_sub(self.indexes.len() as u64 * u64::from(self.terms.fragment_size))
    }

    fn fragments_end(&self) -> u64 {
        self.indexes.last().map_or(0, |index| index.saturating_add(1))
    }
}

/// What is committed.
impl Transfers {
    /// The id of the open transfer with this key, and the number of the fragment that it needs next.
    pub(crate) fn find(&self, key: &[u8; 16]) -> Option<(u64, u32)> {
        self.open.iter().find(|(_, it)| it.terms.key == *key).map(|(&id, it)| (id, it.indexes.len() as u32))
    }

    pub(crate) fn is_open_for(&self, transfer: u64, uploader: u64) -> bool {
        self.open.get(&transfer).is_some_and(|it| it.terms.uploader == uploader)
    }

    /// Those that are open, and whose end has not been proposed.
    fn under_way(&self) -> impl Iterator<Item = (u64, &Transfer)> {
        self.open.iter().filter(|(_, it)| it.ending.is_none()).map(|(&id, it)| (id, it))
    }

    pub(crate) fn is_under_way(&self, key: &[u8; 16]) -> bool {
        self.under_way().any(|(_, it)| it.terms.key == *key)
    }

    pub(crate) fn sizes_under_way(&self) -> Vec<u64> {
        self.under_way().map(|(_, it)| it.terms.size).collect()
    }

    /// The room that is promised, and not yet taken.
    pub(crate) fn reserved(&self) -> u64 {
        self.open.values().map(Transfer::unwritten).sum()
    }

    /// Those of one uploader, or of any.
    pub(crate) fn silent_since(&self, time: Timestamp, uploader: Option<u64>) -> Vec<u64> {
        let silent = self.under_way().filter(|(_, it)| it.last_active <= time);
        silent
            .filter(|(_, it)| uploader.is_none_or(|uploader| uploader == it.terms.uploader))
            .map(|(id, _)| id)
            .collect()
    }

    pub(crate) fn opened_before(&self, index: u64) -> Vec<u64> {
        self.under_way().filter(|(_, it)| it.opened_at < index).map(|(id, _)| id).collect()
    }

    /// The indexes of a message's fragments, and their size. None is shown before the manifest.
    pub(crate) fn fragments(&self, transfer: u64) -> Option<(&[u64], u32)> {
        self.closed.get(&transfer).map(|it| (&it.indexes[..], it.terms.fragment_size))
    }

    pub(crate) fn spans(&self) -> Spans {
        let first_open = self.open.values().map(|it| it.opened_at).min();
        Spans::new(self.closed.values().map(|it| it.opened_at..=it.closed_at), first_open, self.loose_end)
    }

    pub(crate) fn take_change(&mut self) -> bool {
        std::mem::take(&mut self.has_changed)
    }

    #[inline]
    pub(super) fn commit(&mut self, entry: &Entry) {
        if entry.kind == EntryKind::TRANSFER {
            match TransferStep::decode(Fields(&entry.payload)) {
                Ok(step) => self.take_step(step, entry),
                Err(cause) => tracing::error!(index = entry.index, %cause, "a step of a transfer is passed over"),
            }
        } else if entry.kind == EntryKind::FRAGMENT {
            self.add_fragment(entry);
        } else if self.open.is_empty() && self.closed.is_empty() {
            // Most topics never have a large message.
        } else if let (EntryKind::TRIM, Some(index)) = (entry.kind, entry.payload.first_chunk()) {
            self.trim_before(u64::from_le_bytes(*index));
        } else if let Some(manifest) = entry.records().next().and_then(|record| record.manifest()) {
            self.close(manifest.transfer, entry.index);
        }
    }

    fn take_step(&mut self, step: TransferStep, entry: &Entry) {
        self.has_changed = true;
        match step {
            TransferStep::Open(id, terms) => {
                let id = self.find(&terms.key).map_or(id, |(known, _)| known);
                let (closed_at, last_active, indexes, proposed, ending) = Default::default();
                let new = Transfer { terms, opened_at: entry.index, closed_at, last_active, indexes, proposed, ending };
                self.open.entry(id).or_insert(new).last_active = entry.stored_time;
            }
            TransferStep::GiveUp(id) => {
                self.loose_end = self.loose_end.max(self.open.remove(&id).map_or(0, |it| it.fragments_end()));
            }
        }
    }

    fn add_fragment(&mut self, entry: &Entry) {
        let fragment = Record::read(&entry.payload).ok().and_then(|record| record.fragment());
        let is_next = |transfer: &&mut Transfer, number| transfer.indexes.len() == number as usize;
        match fragment.and_then(|it| self.open.get_mut(&it.transfer).filter(|transfer| is_next(transfer, it.number))) {
            Some(transfer) => {
                transfer.indexes.push(entry.index);
                transfer.proposed = transfer.proposed.max(transfer.indexes.len());
                transfer.last_active = entry.stored_time;
            }
            // Damage has taken one before it, or a trim its transfer.
            None => (self.loose_end, self.has_changed) = (entry.index + 1, true),
        }
    }

    /// A dead letter in its own topic is a second manifest, and keeps the fragments too.
    fn close(&mut self, id: u64, index: u64) {
        if let Some(mut transfer) = self.open.remove(&id).or_else(|| self.closed.remove(&id)) {
            transfer.indexes.shrink_to_fit();
            self.closed.insert(id, Transfer { closed_at: index, ending: None, ..transfer });
            self.has_changed = true;
        }
    }

    fn trim_before(&mut self, index: u64) {
        let is_cut = |_: &u64, it: &mut Transfer| it.indexes.first().is_some_and(|&first| first < index);
        for (_, transfer) in self.open.extract_if(.., is_cut).chain(self.closed.extract_if(.., is_cut)) {
            (self.loose_end, self.has_changed) = (self.loose_end.max(transfer.fragments_end()), true);
        }
    }

    /// The log has lost its entries from `index` on.
    pub(super) fn end_at(&mut self, index: u64) {
        self.open.extend(self.closed.extract_if(.., |_, it| it.closed_at >= index));
        self.open.retain(|_, it| it.opened_at < index);
        for transfer in self.open.values_mut() {
            transfer.indexes.retain(|&at| at < index);
            transfer.closed_at = 0;
        }
        self.loose_end = self.loose_end.min(index);
    }
}

/// What the leader judges before it proposes.
impl Transfers {
    /// Whether the fragment is new, and is now taken to be proposed. They are told apart by number alone.
    pub(crate) fn admit(&mut self, fragment: Fragment, uploader: u64, length: usize) -> Result<bool, Refusal> {
        let (transfer, number) = (self.owned(fragment.transfer, uploader)?, fragment.number as usize);
        if number < transfer.proposed {
            return Ok(false);
        } else if number >= transfer.terms.fragments() || length > transfer.terms.fragment_size as usize {
            return Err(Refusal::bad_request("a fragment does not fit the room that its transfer reserved"));
        } else if number > transfer.proposed {
            return Err(lacks(transfer.proposed));
        }
        transfer.proposed += 1;
        Ok(true)
    }

    pub(crate) fn check_manifest(&mut self, manifest: Manifest, uploader: u64) -> Result<(), Refusal> {
        let transfer = self.owned(manifest.transfer, uploader)?;
        if transfer.terms.manifest(manifest.transfer) != manifest {
            Err(Refusal::bad_request("a manifest has other sizes than its transfer"))
        } else if transfer.proposed < transfer.terms.fragments() {
            Err(lacks(transfer.proposed))
        } else {
            Ok(())
        }
    }

    /// The fragment that was admitted last is not proposed after all.
    pub(crate) fn withdraw(&mut self, fragment: Fragment) {
        self.open.get_mut(&fragment.transfer).into_iter().for_each(|it| it.proposed = fragment.number as usize);
    }

    /// No manifest may follow a proposal to give its transfer up.
    pub(crate) fn proposed(&mut self, step: TransferStep) {
        if let TransferStep::GiveUp(id) = step {
            self.open.get_mut(&id).into_iter().for_each(|it| _ = it.ending.get_or_insert(Ending::GivenUp));
        }
    }

    /// Nor may one follow another, since the room and the rate that were counted are those of one message.
    pub(crate) fn manifest_proposed(&mut self, id: u64) {
        self.open.get_mut(&id).into_iter().for_each(|it| it.ending = Some(Ending::Manifest));
    }

    pub(super) fn forget_uncommitted(&mut self) {
        self.open.values_mut().for_each(|it| (it.proposed, it.ending) = (it.indexes.len(), None));
    }

    /// Another's transfer cannot be told from one that does not exist.
    fn owned(&mut self, id: u64, uploader: u64) -> Result<&mut Transfer, Refusal> {
        let known = self.open.get_mut(&id).or_else(|| self.closed.get_mut(&id));
        match known.filter(|it| it.terms.uploader == uploader && it.ending != Some(Ending::GivenUp)) {
            Some(it) if it.closed_at == 0 && it.ending.is_none() => Ok(it),
            Some(_) => {
                let cause =
                    "another publisher of the same body has made its message of these fragments; publish it again";
                Err(Refusal::new(Code::Conflict, cause))
            }
            None => {
                let cause = "the topic no longer has the message's earlier fragments: its publisher was silent too long, or \
                             other messages have taken the topic's --max-size; publish it again";
                Err(Refusal::new(Code::Sequence, cause))
            }
        }
    }
}

fn lacks(number: usize) -> Refusal {
    Refusal::new(Code::Sequence, format_args!("the topic lacks fragment {number} of the message; publish it again"))
}

/// A section of the checkpoint.
impl Transfers {
    pub(super) fn is_unused(&self) -> bool {
        self.open.is_empty() && self.closed.is_empty() && self.loose_end == 0
    }

    pub(super) fn encode(&self, out: &mut Vec<u8>) {
        put(out, &[self.loose_end]);
        for (&id, it) in self.open.iter().chain(&self.closed) {
            put(out, &[id]);
            it.terms.encode(out);
            let last_active = it.last_active.as_micros().cast_unsigned();
            put(out, &[it.opened_at, it.closed_at, last_active, it.indexes.len() as u64]);
            put(out, &it.indexes);
        }
    }

    pub(super) fn decode(mut fields: Fields<'_>) -> Result<Self, Malformed> {
        let mut transfers = Self { loose_end: fields.u64()?, ..Self::default() };
        while !fields.0.is_empty() {
            let (id, terms) = (fields.u64()?, TransferTerms::decode(&mut fields)?);
            let (opened_at, closed_at, last_active) =
                (fields.u64()?, fields.u64()?, Timestamp::from_micros(fields.i64()?));
            let indexes: Vec<u64> = (0..fields.u64()?).map(|_| fields.u64()).collect::<Result<_, _>>()?;
            let (proposed, ending) = (indexes.len(), None);
            let transfer = Transfer { terms, opened_at, closed_at, last_active, indexes, proposed, ending };
            if closed_at == 0 { &mut transfers.open } else { &mut transfers.closed }.insert(id, transfer);
        }
        Ok(transfers)
    }
}

#[cfg(test)]
mod tests;
