//! The owner of one replica: what the core does with a replicated log, cut down to publishing, reading and retention.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tidings_core::simulation::{Admission, Ledger};
use tidings_replication::{Group, News};
use tidings_store::{Extent, LogId, Read, Reader};
use tidings_wire::admin::BrokerId;
use tidings_wire::{Entry, EntryKind, Records, Timestamp};

use crate::bug::Bug;
use crate::catalog::CATALOG;
use crate::clients::Request;
use crate::history::{Key, Kind};
use crate::witness::{Breach, key_of};
use crate::world::Surroundings;

pub(crate) struct Topic {
    pub(crate) group: Group,
    pub(crate) leader: Option<BrokerId>,
    me: BrokerId,
    log: LogId,
    open: Option<Open>,
}

struct Open {
    ledger: Ledger,
    reader: Arc<dyn Reader>,
    /// It ends with the last entry reported.
    extent: Extent,
    lead: Option<Lead>,
    /// Where a committed entry says that the log is to begin.
    trim: Option<u64>,
    is_checkpoint_due: bool,
}

#[derive(Default)]
struct Lead {
    term: u64,
    is_asked_to_yield: bool,
    has_yielded: bool,
    is_stalled: bool,
    /// The indexes of its open proposals.
    admitted: BTreeSet<u64>,
    owed: Vec<Receipt>,
}

/// The answer to one request.
pub(super) struct Receipt {
    /// The broker that forwarded it.
    pub(super) to: BrokerId,
    pub(super) last: Key,
    positions: Vec<(Key, u64)>,
}

impl Topic {
    pub(super) fn new(me: BrokerId, log: LogId, group: Group) -> Self {
        Self { group, leader: None, me, log, open: None }
    }

    /// What it has reported, if it is open.
    pub(crate) fn extent(&self) -> Option<Extent> {
        self.open.as_ref().map(|open| open.extent)
    }

    pub(crate) fn leads(&self) -> bool {
        self.open.as_ref().is_some_and(|open| open.lead.is_some())
    }

    /// Committed entries from `position` on, as a subscriber gets them. `None` if it cannot serve that position now.
    pub(crate) fn read(&self, around: &mut Surroundings, position: u64, max_bytes: usize) -> Option<Vec<Entry>> {
        let open = self.open.as_ref()?;
        let Ok(Read::Entries(mut entries)) = open.reader.read(position, max_bytes) else { return None };
        entries.retain(|entry| entry.index < open.extent.next_index);
        entries.iter().for_each(|entry| around.witness.commits(self.log, self.me, entry));
        Some(entries)
    }

    pub(super) fn hear(&mut self, around: &mut Surroundings, news: News) {
        let (log, me) = (self.log, self.me);
        let _topic = tracing::info_span!("topic", id = log.topic).entered();
        match (news, &mut self.open) {
            (News::Opened { checkpoint, extent, reader }, None) => {
                tracing::info!(extent.first_index, extent.next_index, "opened");
                let ledger = checkpoint.map_or_else(|| Some(Ledger::new()), |bytes| Ledger::from_checkpoint(&bytes));
                let Some(ledger) = ledger.filter(|ledger| ledger.next_index().max(1) == extent.next_index) else {
                    let detail = format_args!("{me} opens {log:?} at {extent:?} without the checkpoint for that");
                    return around.witness.object(Breach::Misreported, detail);
                };
                // The catalog opens even across damage, where positions are unknown. The real one has none.
                if log != CATALOG {
                    around.witness.holds(log, me, &extent);
                }
                self.open = Some(Open { ledger, reader, extent, lead: None, trim: None, is_checkpoint_due: false });
            }
            (News::Committed(entries, extent), Some(open)) => {
                tracing::debug!(extent.next_index, extent.next_position, "committed");
                if !entries.iter().map(|entry| entry.index).eq(open.extent.next_index..extent.next_index) {
                    let detail = format_args!("{me}'s reports of {log:?} leap from {:?} to {extent:?}", open.extent);
                    return around.witness.object(Breach::Misreported, detail);
                }
                for entry in &entries {
                    around.witness.commits(log, me, entry);
                    open.apply(entry);
                    open.is_checkpoint_due |= around.one_in(around.scenario.checkpoint_period);
                }
                around.witness.holds(log, me, &extent);
                open.extent = extent;
            }
            (News::Leading(term), Some(open)) => {
                tracing::info!(term, "leading");
                around.witness.leads(log, me, self.group.status().generation, term);
                self.leader = Some(me);
                match &mut open.lead {
                    Some(lead) if lead.term == term => (lead.is_asked_to_yield, lead.has_yielded) = (false, false),
                    _ => {
                        open.step_down(around);
                        open.lead = Some(Lead { term, ..Lead::default() });
                    }
                }
            }
            (News::Following(leader), open) => {
                tracing::info!(?leader, "following");
                self.leader = leader;
                open.iter_mut().for_each(|open| open.step_down(around));
            }
            (News::Yield, Some(open)) => open.lead.iter_mut().for_each(|lead| lead.is_asked_to_yield = true),
            (News::Stalled(cause), Some(open)) => {
                tracing::info!(?cause, "stalled");
                open.lead.iter_mut().for_each(|lead| lead.is_stalled = cause.is_some());
            }
            (News::Closed, Some(_)) => {
                tracing::info!("closed");
                self.open = None;
            }
            (_, open) => {
                let state = if open.is_some() { "open" } else { "closed" };
                around.witness.object(Breach::Misreported, format_args!("{me} has news unfit for the {state} {log:?}"));
            }
        }
    }

    pub(super) fn publish(&mut self, around: &mut Surroundings, from: BrokerId, request: &Request, time: Timestamp) {
        let Some(open) = &mut self.open else { return };
        let Some(lead) = open.lead.as_mut().filter(|lead| !lead.is_asked_to_yield && !lead.is_stalled) else { return };
        let (proposer, mut positions) = (self.group.proposer(), Vec::new());
        for record in Records::new(&request.records) {
            let key = key_of(&record).expect("lines change no message");
            let mut fresh = around.has(Bug::NoDeduplication).then(Ledger::new);
            let ledger = fresh.as_mut().unwrap_or(&mut open.ledger);
            match ledger.admit(record.as_bytes(), request.settled, proposer.proposed().next_position) {
                Admission::New(entry) => {
                    let Ok(slot) = proposer.propose(lead.term, entry, time) else { return open.step_down(around) };
                    lead.admitted.insert(slot.index);
                    positions.push((key, slot.first_position));
                }
                Admission::StoredAt(position) => positions.push((key, position)),
                Admission::Passed if around.clients.is_answered(key) => {}
                Admission::Passed => {
                    let detail = format_args!("{} has no position for {key:?}, which awaits one", self.me);
                    around.witness.object(Breach::History(Kind::OutOfOrder), detail);
                }
            }
        }
        if let Some(&(last, _)) = positions.last() {
            lead.owed.push(Receipt { to: from, last, positions });
        }
        if around.one_in(around.scenario.trim_period) {
            // Retention spares what the subscriber has yet to read.
            let cursor = around.clients.cursor(self.log);
            let read = around.witness.committed(self.log).partition_point(|entry| entry.next_position() <= cursor);
            let first_kept = around.random.u64(..=read as u64) + 1;
            let trim = Entry::new(EntryKind::TRIM, 0, Bytes::copy_from_slice(&first_kept.to_le_bytes()));
            let _ = proposer.propose(lead.term, trim, time);
        }
    }

    /// Does what the news so far calls for, and says whether that was anything.
    pub(super) fn do_chores(&mut self, around: &mut Surroundings, now: Duration) -> bool {
        let Some(open) = &mut self.open else { return false };
        let saves = std::mem::take(&mut open.is_checkpoint_due) || open.trim.is_some();
        if saves {
            let is_saved = self.group.save_checkpoint(open.ledger.next_index(), &open.ledger.checkpoint());
            let trimmed = open.trim.take().filter(|_| is_saved).and_then(|index| self.group.trim_before(index));
            around.summary.trims += usize::from(trimmed.is_some());
        }
        let is_ready = |lead: &&mut Lead| lead.is_asked_to_yield && !lead.has_yielded && lead.admitted.is_empty();
        let Some(lead) = open.lead.as_mut().filter(is_ready) else { return saves };
        lead.has_yielded = true;
        self.group.yielded(now);
        true
    }

    pub(super) fn due_receipts(&mut self, around: &Surroundings) -> Vec<Receipt> {
        let Some(Open { lead: Some(lead), extent, .. }) = &mut self.open else { return Vec::new() };
        let end = if around.has(Bug::EarlyReceipts) { u64::MAX } else { extent.next_position };
        lead.owed.extract_if(.., |receipt| receipt.positions.iter().all(|&(_, position)| position < end)).collect()
    }
}

impl Receipt {
    pub(super) fn give(&self, around: &mut Surroundings, log: LogId) {
        self.positions.iter().for_each(|&(key, position)| around.witness.receipt(log, key, position));
        around.promised.extend(self.positions.iter().map(|&(_, position)| (log, position)).max());
    }
}

impl Open {
    fn apply(&mut self, entry: &Entry) {
        self.ledger.apply(entry, self.lead.as_mut().is_some_and(|lead| lead.admitted.remove(&entry.index)));
        if entry.kind == EntryKind::TRIM {
            self.trim = self.trim.max(entry.payload[..].try_into().ok().map(u64::from_le_bytes));
        }
    }

    fn step_down(&mut self, around: &Surroundings) {
        if self.lead.take().is_some() && !around.has(Bug::KeptProposals) {
            self.ledger.forget_uncommitted();
        }
    }
}
