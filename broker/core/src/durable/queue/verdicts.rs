//! What becomes of a message once it is out: done, back in the backlog, or a dead letter.

use std::ops::Range;
use std::time::Duration;

use tidings_wire::{Notice, Verdict};

use super::{Death, Item, Lease, Now, Out, Queue, Whereabouts};
use crate::durable::span;
use crate::state::{Step, Tries};

/// How many of the messages that it gave up on a queue can name.
const REMEMBERED_DEATHS: usize = 256;

/// Deadlines are looked at no more often than this part of their length.
const CHECKS_PER_DEADLINE: u32 = 16;

/// Why a message comes back from a consumer.
#[derive(Clone, Copy)]
pub(super) enum Return<'a> {
    /// It was never looked at.
    Unseen,
    /// It may have been, but nothing speaks against it.
    Unanswered,
    Abandoned,
    Overdue,
    Failed(&'a str),
    Rejected(&'a str),
}

impl Queue {
    pub(in crate::durable) fn judge(&mut self, holder: u64, verdict: Verdict<'_>, positions: &[Range<u64>], now: Now) {
        for range in positions.iter().filter(|range| !range.is_empty()).cloned() {
            match verdict {
                Verdict::Done => self.acknowledge(range, now),
                Verdict::Retry(reason) => self.take_back_all(holder, range, Return::Failed(reason), now),
                Verdict::Reject(reason) => self.take_back_all(holder, range, Return::Rejected(reason), now),
                Verdict::Extend(time) => self.extend(holder, range, time, now),
                Verdict::Release | Verdict::Leave => {
                    self.untell(holder, range.clone());
                    self.take_back_all(holder, range, Return::Unseen, now);
                }
                _ => {}
            }
        }
        let log = self.topic.log;
        match (verdict, self.holder(holder)) {
            (Verdict::Release, Some(holder)) => holder.subscription.notify(Notice::Released { log }),
            (Verdict::Leave, Some(holder)) => holder.has_left = true,
            _ => {}
        }
    }

    /// These positions are dealt with, wherever they are. Those that the log has yet to give are not.
    pub(in crate::durable) fn acknowledge(&mut self, mut range: Range<u64>, now: Now) {
        if range.end > self.scan.reached() {
            range.end = range.end.min(self.topic.extent().next_position);
        }
        if range.is_empty() {
            return;
        }
        if let Some(lease) = self.drop_out(range.clone()) {
            self.holder(lease.holder)
                .into_iter()
                .for_each(|holder| holder.last_verdict = Some((lease.number, now.instant)));
        }
        self.backlog.remove(range.clone());
        for view in self.holders.iter_mut().filter_map(|holder| holder.view.as_deref_mut()) {
            view.candidates.remove(range.clone());
            view.matches.remove(range.clone());
        }
        // A notice that nobody has been sent stays, whatever else is acknowledged.
        let told = self.notices.extract_if(range.clone(), |_, untold| untold.holder.is_some());
        for span in told.map(|(last, untold)| untold.first..last + 1).collect::<Vec<_>>() {
            self.step(Step::Done(span));
        }
        self.step(Step::Done(range));
    }

    /// Forgets what is out within `range`, and returns the last lease among it.
    pub(super) fn drop_out(&mut self, range: Range<u64>) -> Option<Lease> {
        let mut last = None;
        for (position, out) in self.out.extract_if(range.clone(), |_, _| true) {
            match out.place {
                Whereabouts::Leased(lease) => {
                    self.leases -= 1;
                    let holder = self.holders.iter().find(|holder| holder.subscription.id == lease.holder);
                    holder.into_iter().for_each(|holder| holder.consumer.let_go(1));
                    last = Some(lease);
                }
                Whereabouts::Delayed(until) => drop(self.delayed.remove(&(until, position))),
                Whereabouts::Dying(_) => drop(self.dying.remove(&position)),
                Whereabouts::Waiting => {}
            }
        }
        if let Some(keyed) = &mut self.keyed {
            keyed.fronts.remove(range.clone());
            let fronts = keyed.lines.leave(range);
            fronts.iter().filter_map(|position| self.out.get(position)).for_each(|out| keyed.fronts.insert(out.item));
        }
        last
    }

    pub(super) fn held_by(&self, holder: u64, range: Range<u64>) -> Vec<(u64, Lease)> {
        let held = self.out.range(range).filter_map(|(&position, out)| match out.place {
            Whereabouts::Leased(lease) if lease.holder == holder => Some((position, lease)),
            _ => None,
        });
        held.collect()
    }

    fn take_back_all(&mut self, holder: u64, range: Range<u64>, cause: Return<'_>, now: Now) {
        for (position, lease) in self.held_by(holder, range) {
            self.take_back(position, cause, now);
            self.holder(holder).into_iter().for_each(|holder| holder.last_verdict = Some((lease.number, now.instant)));
        }
    }

    /// How often it has been delivered, or may have been, and has failed.
    pub(super) fn tries(&self, position: u64) -> Tries {
        let recorded = self.progress.tries.get(&position).copied().unwrap_or_default();
        Tries { deliveries: recorded.deliveries.max((position < self.doubt).into()), ..recorded }
    }

    pub(super) fn take_back(&mut self, position: u64, cause: Return<'_>, now: Now) {
        let Some(&Out { item, place: Whereabouts::Leased(lease) }) = self.out.get(&position) else { return };
        self.leases -= 1;
        let consumer = self.holder(lease.holder).map(|holder| &holder.consumer);
        let backs_off = !consumer.inspect(|consumer| consumer.let_go(1)).is_some_and(|consumer| consumer.is_paced());
        let failure = match cause {
            Return::Unseen => return self.offer_again(item),
            Return::Unanswered => None,
            Return::Abandoned => Some(("disconnect", "its consumer went away without acknowledging it")),
            Return::Overdue => Some(("deadline", "its consumer did not acknowledge it in time")),
            Return::Failed(reason) => Some(("attempts", reason)),
            Return::Rejected(reason) => Some(("rejected", reason)),
        };
        let mut tries = self.tries(position);
        tries.deliveries = tries.deliveries.saturating_add(1);
        tries.failures = tries.failures.saturating_add(failure.is_some().into());
        self.step(Step::Tried(position, tries));

        let settings = self.durable.settings();
        let is_last = matches!(cause, Return::Rejected(_)) || (1..=tries.failures).contains(&settings.max_attempts);
        match (failure, cause) {
            (Some((reason, detail)), _) if is_last => {
                let death = Death::new(reason, detail);
                self.step(Step::Doomed(position, Box::new(death.clone())));
                self.give_up(item, death);
            }
            (_, Return::Failed(_) | Return::Overdue) if backs_off => {
                let doubled = settings.backoff_ms.saturating_mul(1 << (tries.failures - 1).min(62));
                let until = now.instant
                    + span(doubled.min(settings.max_backoff_ms.max(settings.backoff_ms))).unwrap_or_default();
                self.delayed.insert((until, position));
                self.out.insert(position, Out { item, place: Whereabouts::Delayed(until) });
            }
            _ => self.offer_again(item),
        }
    }

    pub(super) fn offer_again(&mut self, item: Item) {
        if let Some(keyed) = &mut self.keyed {
            self.out.insert(item.position, Out { item, place: Whereabouts::Waiting });
            return keyed.fronts.insert(item);
        }
        self.out.remove(&item.position);
        self.backlog.insert(item);
        let views = self.holders.iter_mut().filter_map(|holder| holder.view.as_deref_mut());
        views.filter(|view| view.matches.contains(&item.position)).for_each(|view| view.candidates.insert(item));
    }

    /// The message, which is in no backlog and has no lease, is not to be delivered again.
    pub(super) fn give_up(&mut self, item: Item, death: Death) {
        if self.given_up.len() == REMEMBERED_DEATHS {
            self.given_up.pop_front();
        }
        self.given_up.push_back((item.position, death.reason.clone()));
        self.out.insert(item.position, Out { item, place: Whereabouts::Dying(Box::new(death)) });
        self.dying.insert(item.position);
    }

    pub(super) fn deadline(&self) -> Option<Duration> {
        span(self.durable.settings().ack_deadline_ms).filter(|_| self.durable.settings().group)
    }

    fn extend(&mut self, holder: u64, range: Range<u64>, time: Duration, now: Now) {
        let Some(deadline) = self.deadline() else { return };
        let until = now.instant + span(time.as_millis().try_into().unwrap_or(u64::MAX)).unwrap_or(deadline);
        for (_, out) in self.out.range_mut(range) {
            if let Whereabouts::Leased(lease) = &mut out.place
                && lease.holder == holder
            {
                lease.until = Some(until);
            }
        }
        self.leases_checked_at = self.leases_checked_at.into_iter().chain([until]).min();
    }

    /// Takes back the messages whose deadlines have passed.
    pub(super) fn check_leases(&mut self, now: Now) {
        let Some(deadline) = self.deadline() else { return self.leases_checked_at = None };
        let (mut overdue, mut next) = (Vec::new(), None);
        for (&position, out) in &mut self.out {
            let Whereabouts::Leased(Lease { holder, number, until: Some(until) }) = &mut out.place else { continue };
            // One that lies behind others in a busy consumer's buffer has not had its time yet.
            let last_verdict =
                self.holders.iter().find(|it| it.subscription.id == *holder).and_then(|it| it.last_verdict);
            if let Some((_, time)) = last_verdict.filter(|(earlier, _)| earlier < number) {
                *until = (*until).max(time + deadline);
            }
            if *until <= now.instant {
                overdue.push((*holder, *number, position));
            } else {
                next = next.into_iter().chain([*until]).min();
            }
        }
        self.leases_checked_at = next.map(|next| next.max(now.instant + deadline / CHECKS_PER_DEADLINE));
        overdue.sort_unstable();
        for of_one_holder in overdue.chunk_by(|a, b| a.0 == b.0) {
            for (nth, &(.., position)) in of_one_holder.iter().enumerate() {
                self.take_back(position, if nth == 0 { Return::Overdue } else { Return::Unanswered }, now);
            }
        }
    }
}
