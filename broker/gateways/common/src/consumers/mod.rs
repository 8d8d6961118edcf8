//! A connection's consumers of durables, as a state machine that outlasts changes of leader.
//!
//! `ledger` keeps what the client holds, `attachments` what the core knows, and `setbacks` decides what a refusal or a
//! failed sync means. Only `chores` waits for anything.

mod account;
mod attachments;
mod chores;
mod claim;
mod ledger;
mod seen;
mod setbacks;
mod syncs;
#[cfg(test)]
mod tests;
mod verdicts;

use std::hash::{BuildHasher, RandomState};

use hashbrown::HashMap;
use tidings_core::{Handle, Shaping};
use tidings_wire::{Notice, Selection};

use self::account::{Account, Index};
pub use self::account::{Mode, Tag};
use self::attachments::Attachments;
pub use self::chores::{Consuming, do_chores, subscribe};
pub use self::claim::Source;
use self::syncs::Syncs;
pub use self::verdicts::Verdicts;
use crate::News;

/// Keeps account of what a client has been sent from durables, and attaches its consumers again when a leader changes.
///
/// A gateway's keys must be below 2⁶³ and never be used twice. Those of its other subscriptions pass through unharmed.
///
/// | When | Call |
/// | --- | --- |
/// | The client subscribes | [`open`](Self::open), then [`subscribe`] |
/// | A message comes | [`key_of`](Self::key_of), [`is_repeat`](Self::is_repeat), [`enter`](Self::enter) |
/// | Another event comes | [`notice`](Self::notice) or [`synced`](Self::synced) |
/// | A write ends | [`note_write`](Self::note_write) |
/// | The client answers | [`judge`](Self::judge) or [`commit`](Self::commit) |
/// | After a run of those | [`pass`](Self::pass), and [`do_chores`] if it [`has_chores`](Self::has_chores) |
/// | The client leaves | [`close`](Self::close), once it is not [unsettled](Self::is_unsettled) |
#[derive(Debug, Default)]
pub struct Consumers {
    /// By subscription key.
    accounts: HashMap<u64, Account>,
    index: Index,
    attachments: Attachments,
    syncs: Syncs,
    /// Ready for the core.
    due: Verdicts,
    /// Due once what has been entered so far is written.
    unwritten: Verdicts,
    /// Whether a write failed, so that it is not known what the client got.
    has_lost_writes: bool,
}

impl Consumers {
    /// Takes on a subscription that is about to be made, if it is a consumer.
    pub fn open(&mut self, key: u64, selection: &mut Selection, shaping: Option<&Shaping>, mode: Mode) {
        let Some(consumer) = &mut selection.consumer else { return };
        if consumer.instance == 0 {
            consumer.instance = RandomState::new().hash_one(()).max(1);
        }
        self.accounts.insert(key, Account::new(consumer, mode));
        self.attachments.open(key, selection.clone(), shaping.cloned());
    }

    /// Whether this subscription is one of them.
    pub fn contains(&self, key: u64) -> bool {
        self.accounts.contains_key(&key)
    }

    /// How this subscription acknowledges, if it is one of them.
    pub fn mode(&self, key: u64) -> Option<Mode> {
        self.accounts.get(&key).map(|account| account.mode)
    }

    /// Their keys, and the names of their durables.
    pub fn iter(&self) -> impl Iterator<Item = (u64, &str)> {
        self.accounts.iter().map(|(&key, account)| (key, account.durable.as_str()))
    }

    /// The subscription that an event of the core is about, unless the event is left over from an earlier leader.
    #[inline]
    pub fn key_of(&self, core_key: u64) -> Option<u64> {
        self.attachments.key_of(core_key)
    }

    /// The key by which the core knows a consumer. `None` while it is on its way to a new leader.
    pub fn core_key(&self, key: u64) -> Option<u64> {
        self.attachments.core_key(key)
    }

    /// Takes a notice for any subscription of the connection. Returns what the client must hear, and the key for that.
    pub fn notice(&mut self, core_key: u64, notice: Notice) -> Option<(u64, News)> {
        let key = self.key_of(core_key)?;
        match notice {
            Notice::Refused(refusal) => return self.set_back(key, refusal).err().map(|it| (key, News::Refused(it))),
            Notice::Subscribed { .. } => self.attachments.confirm(key),
            Notice::Attached(grasp) => self.set_grasp(key, grasp.log, Some(grasp)),
            Notice::Deleted { log, .. } => self.set_grasp(key, log, None),
            _ => {}
        }
        News::of(notice).map(|news| (key, news))
    }

    /// Hands the core the verdicts that are due, and those that waited for a consumer which is now attached again.
    pub fn pass(&mut self, handle: &Handle) {
        let due = std::mem::take(&mut self.due);
        if self.attachments.pass(due, self.syncs.next(), |run| handle.acknowledge(run)) {
            self.syncs.want();
        }
    }

    /// Whether a write or a change of leader that is under way has yet to decide about some messages.
    pub fn is_unsettled(&self) -> bool {
        self.attachments.is_recovering() || !self.unwritten.is_empty()
    }

    /// Ends subscriptions and passes their last verdicts. Returns the keys under which to unsubscribe at the core.
    ///
    /// What was not entered goes back unseen, so that it does not count as a delivery. That takes knowing all that the
    /// client has had, so `is_complete` must be false while a [committed](Self::commit) transaction may yet fail.
    pub fn close(&mut self, keys: &[u64], is_complete: bool, handle: &Handle) -> Vec<u64> {
        keys.iter().for_each(|&key| self.close_account(key, is_complete));
        self.pass(handle);
        keys.iter().map(|&key| self.attachments.close(key)).collect()
    }
}
