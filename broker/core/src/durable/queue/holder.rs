//! A consumer as one queue sees it: its coming and going.

use std::sync::Arc;
use std::time::Instant;

use rangemap::RangeSet;
use tidings_wire::Notice;

use super::verdicts::Return;
use super::{Backlog, ErrandState, Item, Now, Opening, Queue, Scan};
use crate::durable::Consumer;
use crate::state::Step;
use crate::subscription::Subscription;

pub(super) struct Holder {
    pub(super) subscription: Arc<Subscription>,
    pub(super) consumer: Arc<Consumer>,
    pub(super) view: Option<Box<View>>,
    /// It has said that it wants no more.
    pub(super) has_left: bool,
    /// The number of the lease that it last gave a verdict on, and when.
    pub(super) last_verdict: Option<(u64, Instant)>,
}

/// Which of a group's messages a consumer takes that does not take all.
pub(super) struct View {
    pub(super) scan: Scan,
    /// Those that it may get next. The queue's own backlog says whether each is still to be had.
    pub(super) candidates: Backlog,
    /// All that are not done, so that one that comes back from another consumer is offered again.
    pub(super) matches: RangeSet<u64>,
}

impl View {
    pub(super) fn found(&mut self, item: Item) {
        self.candidates.insert(item);
        self.matches.insert(item.position..item.position + 1);
    }

    pub(super) fn runs(&self) -> usize {
        self.candidates.runs() + self.matches.len()
    }
}

impl Holder {
    pub(super) fn can_take(&self) -> bool {
        !self.has_left && self.consumer.can_take(&self.subscription)
    }
}

impl Queue {
    /// `scan` is for a consumer that takes only some messages.
    pub(in crate::durable) fn seat(
        &mut self,
        subscription: Arc<Subscription>,
        consumer: Arc<Consumer>,
        scan: Option<Scan>,
    ) {
        if self.holders.is_empty() {
            self.step(Step::Doubt(u64::MAX));
            self.opening = Opening::Unsaved;
        }
        subscription.notify(Notice::Attached(self.grasp()));
        let view = scan.map(|scan| Box::new(View { scan, candidates: Backlog::default(), matches: RangeSet::new() }));
        self.holders.reserve_exact(usize::from(self.holders.is_empty()));
        self.holders.push(Holder { subscription, consumer, view, has_left: false, last_verdict: None });
    }

    /// Takes back what the consumer holds. Returns the key of its own scan, if it had one.
    pub(in crate::durable) fn unseat(&mut self, subscription: u64, is_its_doing: bool, now: Now) -> Option<u64> {
        let at = self.holders.iter().position(|holder| holder.subscription.id == subscription)?;
        let mut held = self.held_by(subscription, 0..u64::MAX);
        // It was probably at work on the oldest, and that may be what killed it. The others only shared its fate.
        held.sort_unstable_by_key(|(_, lease)| lease.number);
        for (nth, (position, _)) in held.into_iter().enumerate() {
            let is_suspect = nth == 0 && is_its_doing && self.durable.settings().group;
            self.take_back(position, if is_suspect { Return::Abandoned } else { Return::Unanswered }, now);
        }
        self.untell(subscription, 0..u64::MAX);
        let holder = self.holders.remove(at);
        if self.holders.is_empty() {
            self.step(Step::Doubt(self.doubt));
        }
        holder.view.map(|view| view.scan.key())
    }

    /// Unseats every consumer, through no fault of theirs, and returns them.
    pub(in crate::durable) fn unseat_all(&mut self, now: Now) -> Vec<Arc<Subscription>> {
        let consumers: Vec<_> = self.holders.iter().map(|holder| holder.subscription.clone()).collect();
        for consumer in &consumers {
            self.unseat(consumer.id, false, now);
        }
        consumers
    }

    pub(in crate::durable) fn staying(&self) -> Vec<Arc<Subscription>> {
        self.holders.iter().filter(|holder| !holder.has_left).map(|holder| holder.subscription.clone()).collect()
    }

    /// Whether the consumer has been sent all that it can take of the messages before `end`.
    pub(in crate::durable) fn has_served(&self, subscription: u64, end: u64) -> bool {
        let Some(holder) = self.holders.iter().find(|holder| holder.subscription.id == subscription) else {
            return false;
        };
        let has_found_all = |scan: &Scan| scan.reached() >= end || scan.is_paused();
        let has_none = match (&self.keyed, &holder.view) {
            (Some(keyed), _) => keyed.fronts.len() + self.backlog.len() == 0 && self.errand != ErrandState::Running,
            (None, Some(view)) => view.candidates.len() == 0 && has_found_all(&view.scan),
            (None, None) => self.backlog.len() == 0 || !(self.durable.settings().group || self.delayed.is_empty()),
        };
        (has_none && has_found_all(&self.scan))
            || holder.has_left
            || !holder.consumer.may_have_more(&holder.subscription)
    }

    /// The keys of all its scans.
    pub(in crate::durable) fn scan_keys(&self) -> impl Iterator<Item = u64> {
        let views = self.holders.iter().filter_map(|holder| holder.view.as_deref());
        views.map(|view| view.scan.key()).chain([self.scan.key()])
    }

    pub(super) fn holder(&mut self, subscription: u64) -> Option<&mut Holder> {
        self.holders.iter_mut().find(|holder| holder.subscription.id == subscription)
    }

    /// The notices within `positions` that the consumer has not acknowledged are to be told again.
    pub(super) fn untell(&mut self, subscription: u64, positions: std::ops::Range<u64>) {
        for (_, untold) in self.notices.range_mut(positions).filter(|(_, untold)| untold.holder == Some(subscription)) {
            untold.holder = None;
        }
    }
}
