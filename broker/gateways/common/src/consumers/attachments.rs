//! Keeps a connection's consumers attached while their topics change leaders, so that its client notices nothing.
//!
//! The core refuses a consumer whose leader has gone, and may have lost its latest acknowledgements. The consumer is
//! then subscribed again under a new key, those are repeated, and what the client already has is not sent twice.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use hashbrown::HashMap;
use tidings_core::Shaping;
use tidings_wire::{Acknowledgement, Input, Selection, Verdict};

use super::seen::Seen;
use super::verdicts::{Run, Verdicts};

/// After this long without a leader, the client is better off at another broker.
const PATIENCE: Duration = Duration::from_secs(30);
/// Ranges of acknowledgements that are remembered before a sync is asked for their sake alone.
const WORTH_A_SYNC: usize = 1024;
/// Keys from here on are for consumers that are attached again. A gateway's own lie below.
const SPARE_KEYS: u64 = 1 << 63;

#[derive(Debug)]
struct Attachment {
    selection: Selection,
    shaping: Option<Shaping>,
    /// The key by which the core knows it, or will.
    core_key: u64,
    standing: Standing,
    was_confirmed: bool,
    /// Once it has come loose.
    seen: Option<Arc<Seen>>,
}

impl Attachment {
    /// The client is to be sent these again. Says whether the consumer is on its way to a leader that has delivered none
    /// of them so far.
    fn expect_again(&self, run: &Run) -> bool {
        let had_all = self.seen.as_ref().is_some_and(|seen| seen.forget(run));
        match self.standing {
            Standing::Attached => false,
            Standing::Loose(_) => true,
            Standing::Asked => had_all,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Standing {
    Attached,
    /// The core has refused it under this key.
    Loose(u64),
    Asked,
}

/// What to ask of the core for a consumer that has come loose.
pub(super) struct Reattachment {
    pub(super) key: u64,
    pub(super) refused_key: u64,
    pub(super) core_key: u64,
    pub(super) selection: Selection,
    pub(super) shaping: Option<Shaping>,
}

#[derive(Debug, Default)]
pub(super) struct Attachments {
    /// By the key that the gateway uses.
    all: HashMap<u64, Attachment>,
    /// From the core's keys to those, where they differ.
    aliases: HashMap<u64, u64>,
    spare_keys_used: u64,
    /// Acknowledgements that were passed, under the number of the first sync that covers them.
    unconfirmed: VecDeque<(u64, Verdicts)>,
    unsynced_ranges: usize,
    /// Verdicts that wait for their consumers.
    parked: Verdicts,
    /// How many consumers are not attached.
    adrift: usize,
    troubled_since: Option<Instant>,
    /// Whether the core is to be asked again after a pause.
    is_retry_due: bool,
    /// Whether a consumer has ended whose acknowledgements would have had to be repeated.
    has_lost: bool,
}

impl Attachments {
    pub(super) fn open(&mut self, key: u64, selection: Selection, shaping: Option<Shaping>) {
        let standing = Standing::Attached;
        let attachment = Attachment { selection, shaping, core_key: key, standing, was_confirmed: false, seen: None };
        self.all.insert(key, attachment);
    }

    /// Returns the key under which the core may have the subscription. Its last verdicts must have been passed.
    pub(super) fn close(&mut self, key: u64) -> u64 {
        let Some(Attachment { core_key, standing, .. }) = self.all.remove(&key) else { return key };
        self.aliases.remove(&core_key);
        self.adrift -= usize::from(standing != Standing::Attached);
        self.has_lost |= self.parked.take_if(|run| run.key == key).iter().any(|run| run.is_done());
        if let Standing::Loose(refused_key) = standing { refused_key } else { core_key }
    }

    /// The subscription that an event of the core is about, unless it is left over from an earlier attachment.
    #[inline]
    pub(super) fn key_of(&self, core_key: u64) -> Option<u64> {
        if self.aliases.is_empty() {
            return Some(core_key);
        }
        let unaliased = || self.all.get(&core_key).is_none_or(|it| it.core_key == core_key).then_some(core_key);
        self.aliases.get(&core_key).copied().or_else(unaliased)
    }

    pub(super) fn core_key(&self, key: u64) -> Option<u64> {
        self.all.get(&key).filter(|it| it.standing == Standing::Attached).map(|it| it.core_key)
    }

    /// Whether the client has had this message from an earlier leader. It says so only once.
    #[inline]
    pub(super) fn is_repeat(&self, key: u64, input: impl FnOnce() -> Option<Input>) -> bool {
        let seen = if self.aliases.is_empty() { None } else { self.all.get(&key).and_then(|it| it.seen.as_ref()) };
        seen.is_some_and(|seen| input().is_some_and(|input| seen.take(input)))
    }

    /// Whether the trouble that has just been met is worth another attempt.
    pub(super) fn persists(&mut self, now: Instant) -> bool {
        self.is_retry_due = true;
        now - *self.troubled_since.get_or_insert(now) < PATIENCE
    }

    pub(super) fn was_confirmed(&self, key: u64) -> bool {
        self.all.get(&key).is_some_and(|attachment| attachment.was_confirmed)
    }

    /// `sent` is what the client has been sent and has not acknowledged, or not so that it has been passed.
    pub(super) fn come_loose(&mut self, key: u64, sent: Verdicts) {
        let Some(attachment) = self.all.get_mut(&key) else { return };
        let core_key = SPARE_KEYS + self.spare_keys_used;
        self.spare_keys_used += 1;
        self.adrift += usize::from(attachment.standing == Standing::Attached);
        attachment.standing = Standing::Loose(std::mem::replace(&mut attachment.core_key, core_key));
        self.aliases.retain(|_, known| *known != key);
        self.aliases.insert(core_key, key);

        self.unconfirmed.iter_mut().for_each(|(_, passed)| self.parked.append(passed.take_if(|run| run.key == key)));
        let runs = sent.iter().chain(self.parked.iter()).filter(|run| run.key == key && run.is_done());
        attachment.seen = Some(Arc::new(Seen::of(runs)));
    }

    pub(super) fn confirm(&mut self, key: u64) {
        let Some(attachment) = self.all.get_mut(&key) else { return };
        attachment.was_confirmed = true;
        // Coming back must not undo an operator's change.
        attachment.selection.consumer.iter_mut().for_each(|consumer| consumer.change_filter = false);
        if std::mem::replace(&mut attachment.standing, Standing::Attached) != Standing::Attached {
            self.adrift -= 1;
            self.troubled_since.take_if(|_| self.adrift == 0);
        }
    }

    /// Whether consumers that have ended made acknowledgements that are not known to be stored.
    pub(super) fn has_orphans(&self) -> bool {
        self.unconfirmed.iter().flat_map(|(_, passed)| passed.iter()).any(|run| !self.all.contains_key(&run.key))
    }

    /// Whether acknowledgements are still to be repeated, so that a sync would not cover them.
    pub(super) fn is_recovering(&self) -> bool {
        self.adrift > 0 || self.is_retry_due
    }

    pub(super) fn is_retry_due(&self) -> bool {
        self.is_retry_due
    }

    pub(super) fn retry(&mut self) -> Vec<Reattachment> {
        self.is_retry_due = false;
        let ask = |(&key, attachment): (&u64, &mut Attachment)| {
            let Standing::Loose(refused_key) = attachment.standing else { return None };
            attachment.standing = Standing::Asked;
            // A repeat could not be taken out of a bundle afterwards.
            let shaping = attachment.shaping.clone().zip(attachment.seen.clone());
            let shaping = shaping.map(|(shaping, seen)| shaping.passing_over(move |input| seen.take(input)));
            Some(Reattachment {
                key,
                refused_key,
                core_key: attachment.core_key,
                selection: attachment.selection.clone(),
                shaping,
            })
        };
        self.all.iter_mut().filter_map(ask).collect()
    }

    /// Passes what can be, and says whether so much is remembered that the sync numbered `next_sync` is due.
    #[inline]
    pub(super) fn pass(&mut self, due: Verdicts, next_sync: u64, mut to: impl FnMut(&Acknowledgement<'_>)) -> bool {
        for mut run in std::mem::take(&mut self.parked).into_runs().chain(due.into_runs()) {
            let key = run.key;
            let Some(attachment) = self.all.get_mut(&key) else { continue };
            let is_moot = match run.verdict() {
                Verdict::Done => false,
                // The next leader sets deadlines of its own.
                Verdict::Extend(_) => true,
                // It delivers these anyway, and would do so twice if it heard that they were given back.
                verdict => attachment.expect_again(&run) && matches!(verdict, Verdict::Retry(_) | Verdict::Release),
            };
            if attachment.standing != Standing::Attached {
                if !is_moot {
                    self.parked.push(run);
                }
                continue;
            }
            run.tell(attachment.core_key, &mut to);
            if run.is_done() {
                if self.unconfirmed.back().is_none_or(|&(sync, _)| sync != next_sync) {
                    self.unconfirmed.push_back((next_sync, Verdicts::default()));
                    self.unsynced_ranges = 0;
                }
                let Some((_, passed)) = self.unconfirmed.back_mut() else { continue };
                for range in run.positions {
                    self.unsynced_ranges += usize::from(passed.add_range(key, run.grasp, range, Verdict::Done));
                }
            }
        }
        self.unsynced_ranges >= WORTH_A_SYNC && self.unconfirmed.back().is_some_and(|&(sync, _)| sync == next_sync)
    }

    pub(super) fn note_synced(&mut self, number: u64) {
        while self.unconfirmed.pop_front_if(|(sync, _)| *sync <= number).is_some() {}
        self.troubled_since.take_if(|_| self.adrift == 0 && !self.is_retry_due);
    }

    /// Every acknowledgement that is not known to be stored is to be passed again.
    pub(super) fn note_failed_sync(&mut self) {
        for (_, mut passed) in self.unconfirmed.drain(..) {
            self.parked.append(passed.take_if(|run| self.all.contains_key(&run.key)));
            self.has_lost |= !passed.is_empty();
        }
    }

    /// Whether acknowledgements have been lost for good since this was last asked.
    pub(super) fn take_loss(&mut self) -> bool {
        std::mem::take(&mut self.has_lost)
    }
}

#[cfg(test)]
mod tests {
    use tidings_wire::{Consumer, Grasp, LogName};

    use super::*;

    const KEY: u64 = 7;
    const GRASP: Grasp = Grasp { durable: 1, log: LogName { topic: 1, shard: 0 }, epoch: 1 };

    fn attached() -> Attachments {
        let mut attachments = Attachments::default();
        attachments.open(KEY, Selection::new("a").consumed_by(Consumer::durable("d")), None);
        attachments
    }

    fn verdicts(positions: &[u64], verdict: Verdict<'static>) -> Verdicts {
        let mut verdicts = Verdicts::default();
        positions.iter().for_each(|&at| _ = verdicts.add_range(KEY, GRASP, at..at + 1, verdict));
        verdicts
    }

    fn is_repeat(attachments: &Attachments, position: u64) -> bool {
        attachments.is_repeat(KEY, || Some(Input { grasp: GRASP, position }))
    }

    fn pass(attachments: &mut Attachments, due: Verdicts, next_sync: u64) -> Vec<String> {
        let mut said = Vec::new();
        attachments.pass(due, next_sync, |run| said.push(format!("{} {:?} {:?}", run.key, run.verdict, run.positions)));
        said
    }

    #[test]
    fn a_new_leader_hears_what_was_unconfirmed_and_the_client_gets_again_only_what_it_refused() {
        let mut attachments = attached();
        attachments.open(9, Selection::new("undisturbed"), None);
        pass(&mut attachments, verdicts(&[1], Verdict::Done), 1);
        pass(&mut attachments, verdicts(&[2], Verdict::Done), 2);
        attachments.note_synced(1);

        attachments.come_loose(KEY, verdicts(&[3, 4], Verdict::Done));
        assert_eq!(pass(&mut attachments, verdicts(&[4], Verdict::Retry("")), 2), [""; 0]);
        assert_eq!(
            attachments.retry().iter().map(|it| (it.refused_key, it.core_key)).collect::<Vec<_>>(),
            [(KEY, SPARE_KEYS)]
        );
        assert_eq!([KEY, SPARE_KEYS, 9].map(|key| attachments.key_of(key)), [None, Some(KEY), Some(9)]);
        attachments.confirm(KEY);

        assert_eq!(pass(&mut attachments, Verdicts::default(), 2), [format!("{SPARE_KEYS} Done [2..3]")]);
        let repeats = [2, 3, 4, 5, 3].map(|position| is_repeat(&attachments, position));
        assert_eq!(repeats, [true, true, false, false, false]);
        assert_eq!(
            (attachments.is_recovering(), attachments.close(KEY), attachments.take_loss()),
            (false, SPARE_KEYS, false)
        );
    }

    #[test]
    fn a_new_leader_hears_of_a_failure_only_if_its_own_delivery_was_held_back() {
        let mut attachments = attached();
        attachments.come_loose(KEY, verdicts(&[3, 4], Verdict::Done));
        attachments.retry();
        assert!(is_repeat(&attachments, 3));
        for position in [3, 4] {
            pass(&mut attachments, verdicts(&[position], Verdict::Retry("")), 1);
        }
        attachments.confirm(KEY);

        assert_eq!(pass(&mut attachments, Verdicts::default(), 1), [format!("{SPARE_KEYS} Retry(\"\") [3..4]")]);
        assert!(!is_repeat(&attachments, 4));
    }

    #[test]
    fn a_failed_sync_repeats_the_acknowledgements_of_consumers_that_remain_and_owns_up_to_the_rest() {
        let mut attachments = attached();
        pass(&mut attachments, verdicts(&[1, 2], Verdict::Done), 1);
        attachments.note_failed_sync();
        assert_eq!(pass(&mut attachments, Verdicts::default(), 2), ["7 Done [1..3]"]);
        assert!(!attachments.take_loss());

        attachments.close(KEY);
        assert!(attachments.has_orphans());
        attachments.note_failed_sync();
        assert!(attachments.take_loss());
    }

    #[test]
    fn memory_and_patience_are_bounded() {
        let mut attachments = attached();
        let mut is_due = |position| attachments.pass(verdicts(&[position], Verdict::Done), 1, |_| {});
        assert!(!(1..5000).any(&mut is_due), "neighbours take no room");
        assert_eq!((3000..9000).position(|it| is_due(2 * it)), Some(WORTH_A_SYNC - 2));

        let now = Instant::now();
        assert!(attachments.persists(now) && !attachments.persists(now + PATIENCE));
    }
}
