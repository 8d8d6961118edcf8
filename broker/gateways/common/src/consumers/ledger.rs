//! The messages that were sent and await a verdict.

use hashbrown::HashMap;
use tidings_core::{Delivery, Withheld};
use tidings_wire::{Grasp, Input, LogName, Transaction, Verdict};

use super::account::Held;
use super::claim::Claim;
use super::{Consumers, Mode, Source, Tag, Verdicts};
use crate::Loss;

/// Room in an account for what the core does not count against its prefetch.
const SPARE: usize = 1024;

impl Consumers {
    /// Whether the client has had this message from an earlier leader, so that it is to be skipped. It says so only once.
    #[inline]
    pub fn is_repeat(&self, key: u64, delivery: &Delivery, position: u64) -> bool {
        !delivery.notes().resent
            && self.attachments.is_repeat(key, || self.accounts.get(&key)?.input(delivery.log(), position))
    }

    /// Enters a message for the client. Do so as it is taken from its event, even if it must then wait to be sent.
    #[inline]
    pub fn enter(&mut self, tag: Tag, source: Source) {
        self.hold(tag, source, None);
    }

    /// As [`Consumers::enter`], for a client that may acknowledge it by `name`.
    #[inline]
    pub fn enter_named(&mut self, tag: Tag, source: Source, name: &[u8]) {
        self.hold(tag, source, Some(name));
    }

    #[inline]
    fn hold(&mut self, tag: Tag, source: Source, name: Option<&[u8]>) {
        let Some(account) = self.accounts.get_mut(&tag.key) else { return };
        for told in account.untold.drain(..) {
            self.unwritten.add(tag.key, told, Verdict::Done);
        }
        let claim = source.claim(&account.grasps);
        if account.mode == Mode::Auto {
            return claim.inputs().iter().for_each(|&input| self.unwritten.add(tag.key, input, Verdict::Done));
        } else if matches!(claim, Claim::None) && account.held.len() >= account.prefetch + SPARE {
            return;
        }
        let fingerprint = name.map_or(0, |name| self.index.fingerprint(name));
        account.held.insert(tag.serial, Held { claim, fingerprint });
        self.index.insert(tag, fingerprint);
        // Only a group that was given a deadline gets this far: it takes messages back without a word, oldest first.
        if account.held.len() > 2 * account.prefetch + SPARE
            && let Some((serial, held)) = account.held.pop_first()
        {
            self.index.remove(Tag { serial, key: tag.key }, &held);
        }
    }

    /// The oldest message that is held under this name, on the subscription `key` if that is known.
    pub fn find(&mut self, name: &[u8], key: Option<u64>) -> Option<Tag> {
        self.index.find(name, &self.accounts).find(|tag| key.is_none_or(|key| key == tag.key))
    }

    /// Forgets a message that was entered and never sent, so that [`Consumers::close`] gives it back unseen.
    pub fn withdraw(&mut self, tag: Tag) {
        self.remove(tag);
    }

    /// Makes a dead letter of a large message, so that it holds up no other. One that was resent needs none.
    pub fn turn_down(&mut self, key: u64, large: &Withheld) {
        if let Some(input) = self.accounts.get(&key).and_then(|account| account.input(large.log, large.position)) {
            self.due.add(key, input, Verdict::Reject("it is too large for a gateway"));
        }
    }

    /// Enters a loss for the next message to name, and to be done once that is written.
    ///
    /// `false` means that no more may wait for one.
    pub fn note_loss(&mut self, key: u64, loss: &Loss) -> bool {
        let Some(account) = self.accounts.get_mut(&key) else { return true };
        account.untold.extend_from_slice(loss.source().claim(&account.grasps).inputs());
        account.untold.len() < SPARE
    }

    /// Treats one message, which has just been encoded, as [`Mode::Auto`] would.
    #[inline]
    pub fn done_once_written(&mut self, tag: Tag) {
        if let Some(held) = self.remove(tag) {
            held.claim.inputs().iter().for_each(|&input| self.unwritten.add(tag.key, input, Verdict::Done));
        }
    }

    /// All that was encoded so far has been written, or cannot be.
    pub fn note_write(&mut self, has_succeeded: bool) {
        let written = std::mem::take(&mut self.unwritten);
        if has_succeeded {
            self.due.append(written);
        } else {
            self.has_lost_writes = true;
        }
    }

    /// Whether this message awaits a verdict. It no longer does once its durable has been sought.
    pub fn holds(&self, tag: Tag) -> bool {
        self.held(tag).is_some()
    }

    /// Makes a verdict due, if the message is held. After [`Verdict::Extend`] it still is.
    #[inline]
    pub fn judge(&mut self, tag: Tag, verdict: Verdict<'_>) {
        let mut due = std::mem::take(&mut self.due);
        let add = |input| due.add(tag.key, input, verdict);
        match verdict {
            Verdict::Extend(_) => self.held(tag).iter().flat_map(|held| held.claim.inputs()).copied().for_each(add),
            _ => self.take(tag, add),
        }
        self.due = due;
    }

    /// Makes the messages that are done the inputs of a transaction, which is about to be published.
    ///
    /// Returns the other verdicts, for [`Consumers::follow`]. `None` means that a message is not held, and that nothing
    /// was done: the transaction must not be published, or its outputs could be twice.
    pub fn commit(&mut self, verdicts: &[(Tag, Verdict<'_>)], transaction: &mut Transaction) -> Option<Verdicts> {
        if !verdicts.iter().all(|&(tag, _)| self.holds(tag)) {
            return None;
        }
        let (mut inputs, mut rest) = (Vec::<Input>::new(), Verdicts::default());
        for &(tag, verdict) in verdicts {
            self.take(tag, |input| match verdict {
                Verdict::Done => inputs.push(input),
                _ => rest.add(tag.key, input, verdict),
            });
        }
        // A message that passed a deadline may be held twice.
        inputs.sort_unstable_by_key(|input| (input.grasp.durable, input.grasp.log, input.position));
        inputs.dedup();
        inputs.into_iter().for_each(|input| transaction.consume(input));
        Some(rest)
    }

    /// Makes due what [`Consumers::commit`] left, now that its transaction is stored.
    pub fn follow(&mut self, rest: Verdicts) {
        self.due.append(rest);
    }

    fn held(&self, tag: Tag) -> Option<&Held> {
        self.accounts.get(&tag.key)?.held.get(&tag.serial)
    }

    #[inline]
    fn remove(&mut self, tag: Tag) -> Option<Held> {
        self.accounts.get_mut(&tag.key)?.held.remove(&tag.serial).inspect(|held| self.index.remove(tag, held))
    }

    /// Takes out the messages that a verdict on this one covers.
    #[inline]
    pub(super) fn take(&mut self, tag: Tag, mut each: impl FnMut(Input)) {
        let Some(account) = self.accounts.get_mut(&tag.key) else { return };
        let Some(named) = account.held.remove(&tag.serial) else { return };
        let mut take = |serial, held: Held| {
            self.index.remove(Tag { serial, key: tag.key }, &held);
            held.claim.inputs().iter().copied().for_each(&mut each);
        };
        if account.mode == Mode::Cumulative {
            account.held.extract_if(..tag.serial, |_, _| true).for_each(|(serial, held)| take(serial, held));
        }
        take(tag.serial, named);
    }

    /// A log was attached, sought or, without a grasp, deleted. Unless the grasp is the same, what was held from it is void.
    pub(super) fn set_grasp(&mut self, key: u64, log: LogName, grasp: Option<Grasp>) {
        let Some(account) = self.accounts.get_mut(&key) else { return };
        let earlier = match grasp {
            Some(grasp) => account.grasps.insert(log, grasp),
            None => account.grasps.remove(&log),
        };
        if earlier.is_some() && earlier != grasp {
            for (serial, held) in account.held.extract_if(.., |_, held| held.claim.void(log)) {
                self.index.remove(Tag { serial, key }, &held);
            }
            account.untold.retain(|input| input.grasp.log != log);
        }
    }

    /// The messages that this subscription's client has been sent, and of which the core has heard nothing yet.
    pub(super) fn sent(&self, key: u64) -> Verdicts {
        let mut sent = Verdicts::default();
        let unpassed = self.unwritten.iter().chain(self.due.iter());
        unpassed.filter(|run| run.key == key).for_each(|run| sent.push(run.clone()));
        let held = self.accounts.get(&key).into_iter().flat_map(|account| account.held.values());
        held.flat_map(|held| held.claim.inputs()).for_each(|&input| sent.add(key, input, Verdict::Done));
        sent
    }

    pub(super) fn close_account(&mut self, key: u64, is_complete: bool) {
        let Some(account) = self.accounts.remove(&key) else { return };
        let mut seen: HashMap<LogName, Vec<u64>> = HashMap::new();
        for (serial, held) in account.held {
            self.index.remove(Tag { serial, key }, &held);
            for input in held.claim.inputs() {
                seen.entry(input.grasp.log).or_default().push(input.position);
            }
        }
        if !is_complete || self.has_lost_writes || !self.unwritten.is_empty() {
            return;
        }
        for (log, grasp) in account.grasps {
            let (mut positions, mut start) = (seen.remove(&log).unwrap_or_default(), 0);
            positions.sort_unstable();
            for end in positions.into_iter().chain([u64::MAX]) {
                if start < end {
                    self.due.add_range(key, grasp, start..end, Verdict::Leave);
                }
                start = end.saturating_add(1);
            }
        }
    }
}
