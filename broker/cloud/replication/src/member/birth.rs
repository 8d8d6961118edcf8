//! How a store becomes a replica: by founding a generation, or from a leader's seed.
//!
//! The record is saved last, and decides. A crash before that leaves files that take no part in the group.

use std::collections::BTreeMap;

use bytes::Bytes;
use tidings_store::{ReplicaStore, StoreError, Vote};
use tidings_wire::admin::Acks;
use tidings_wire::{Entry, EntryKind};

use crate::packet::Seed;
use crate::roster::{Checkpoint, Fate, Record, Roster, Seat};
use crate::scene::Scene;

/// After a recovery, positions go on from a multiple of this.
const EPOCH: u64 = 1_000_000_000;

/// The saved checkpoint's bytes, unless there are none or they are beyond repair.
pub(super) fn saved_checkpoint(store: &dyn ReplicaStore) -> Result<Option<Vec<u8>>, StoreError> {
    match store.checkpoint() {
        Err(error @ StoreError::Damaged { .. }) => {
            tracing::error!(%error, "a replica has lost its checkpoint");
            Ok(None)
        }
        other => other,
    }
}

/// Makes the store the only voter of the plan's generation. `earlier` is its record from an earlier one.
pub(crate) fn found(
    store: &mut dyn ReplicaStore,
    earlier: Option<Record>,
    scene: &mut Scene,
) -> Result<(), StoreError> {
    let (id, plan, extent) = (scene.draw_id(), &scene.plan, store.extent());
    let has_everything = earlier.as_ref().is_some_and(|earlier| {
        (earlier.fate != Fate::Void && earlier.generation + 1 == plan.generation)
            && (earlier.roster.acks_all && plan.acks == Acks::All)
            && earlier.roster.find(earlier.id).is_some_and(|(_, seat)| seat.votes)
            && earlier.roster_index < extent.next_index
    });
    let saved = saved_checkpoint(store)?;
    let wrapped = saved.as_deref().and_then(|bytes| Checkpoint::decode(bytes).ok());
    let mut checkpoint = wrapped.unwrap_or_else(|| Checkpoint::adopt(saved, extent.next_index));
    if let Some(earlier) = earlier.filter(|earlier| earlier.fate == Fate::Active) {
        store.save_record(&Record { fate: Fate::Superseded, ..earlier }.encode())?;
    }
    store.vouch()?;
    let term = store.vote().term.max(extent.last_term) + 1;
    store.set_vote(Vote { term, voted_for: 0 })?;
    // A checkpoint that is ahead of the log is the better of the two, and the entries between are lost.
    let missing = checkpoint.next_index.saturating_sub(extent.next_index);
    pad(store, term, missing)?;
    if plan.generation > 0 && (!has_everything || missing > 0) {
        begin_epoch(store, term, plan.generation)?;
    }
    store.sync()?;
    checkpoint.is_own = true;
    store.save_checkpoint(&checkpoint.encode())?;
    let last = store.extent().next_index - 1;
    let is_new = last == 0 && plan.voters.len() > 1;
    let roster = Roster {
        seats: BTreeMap::from([(scene.me(), Seat { id, votes: true })]),
        acks_all: plan.acks == Acks::All,
        is_short: is_new,
        is_new,
    };
    let generation = plan.generation;
    let record = Record { id, generation, lineage: id, joined: last, roster_index: last, fate: Fate::Active, roster };
    store.save_record(&record.encode())?;
    tracing::info!(log = ?scene.log, generation, "founded a group");
    store.set_commit_mark(last)
}

fn blank(store: &dyn ReplicaStore, kind: EntryKind, count: u32, term: u64) -> Entry {
    let (extent, mut entry) = (store.extent(), Entry::new(kind, count, Bytes::new()));
    (entry.term, entry.index) = (term, extent.next_index);
    (entry.first_position, entry.stored_time) = (extent.next_position, extent.last_time);
    entry
}

fn pad(store: &mut dyn ReplicaStore, term: u64, entries: u64) -> Result<(), StoreError> {
    (0..entries).try_for_each(|_| store.append(&[blank(store, EntryKind::EMPTY, 0, term)]))
}

/// Takes the positions that lost replicas may have given, in this generation or in one that this log never saw.
fn begin_epoch(store: &mut dyn ReplicaStore, term: u64, generation: u64) -> Result<(), StoreError> {
    let goal = (store.extent().next_position + EPOCH / 2).next_multiple_of(EPOCH).max(generation.saturating_mul(EPOCH));
    while store.extent().next_position < goal {
        let count = (goal - store.extent().next_position).try_into().unwrap_or(u32::MAX);
        store.append(&[blank(store, EntryKind::EPOCH, count, term)])?;
    }
    Ok(())
}

/// Makes the store begin where the leader's does. Every step leaves a replica that has lost nothing it needs: the
/// checkpoint may be ahead of the log, and the entries that go are either trimmed by the leader or never committed.
pub(crate) fn plant(store: &mut dyn ReplicaStore, seed: Seed) -> Result<(), StoreError> {
    let Seed { term, last, record, checkpoint } = seed;
    if term > store.vote().term {
        store.set_vote(Vote { term, voted_for: 0 })?;
    }
    store.save_checkpoint(&Checkpoint { is_own: false, ..checkpoint }.encode())?;
    if last.index > 0 {
        store.restart_after(&last)?;
    }
    store.vouch()?;
    store.save_record(&Record { fate: Fate::Active, ..record }.encode())
}
