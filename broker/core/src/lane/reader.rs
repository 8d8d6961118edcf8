//! A subscription's cursor in one topic.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use tidings_wire::admin::State;
use tidings_wire::{Gap, GapCause, Notice, build};

use crate::Event;
use crate::subscription::Subscription;
use crate::topic::Topic;

#[derive(Clone)]
pub(crate) struct Reader {
    pub(crate) subscription: Arc<Subscription>,
    pub(crate) topic: Arc<Topic>,
    /// The first position that it still needs.
    pub(crate) next: u64,
    /// The last that it will ever need.
    pub(crate) last: u64,
    /// The last position that its client knows to have been scanned.
    pub(crate) told: u64,
}

impl Reader {
    pub(crate) fn note(&self, state: State) {
        self.subscription.note_place(&self.topic, self.next, state);
    }

    #[inline]
    pub(crate) fn is_on_group(&self) -> bool {
        self.subscription.tunings.get().is_some_and(|tunings| tunings.is_on_group(self.topic.log))
    }

    /// Whether its client wants a message from it now.
    #[inline]
    pub(crate) fn is_wanted(&self) -> bool {
        self.subscription.has_credit() && !self.is_on_group()
    }

    pub(crate) fn can_deliver(&self) -> bool {
        self.is_wanted() && self.subscription.client.outbox.has_room()
    }

    pub(crate) fn is_finished(&self) -> bool {
        self.next > self.last
    }

    /// Waits, at no cost, until its client takes messages by unicast again.
    pub(crate) fn park(self) {
        let subscription = self.subscription.clone();
        let waiting = match subscription.tunings.get() {
            Some(tunings) => tunings.rest(self),
            None => Some(self),
        };
        if let Some(reader) = waiting {
            reader.note(State::Stalled);
            subscription.client.outbox.park(reader);
        }
    }

    /// A replay has reached its end in this topic.
    pub(crate) fn finish(self) {
        let subscription = &self.subscription;
        if self.last > self.told {
            let progress = Event::Progress { key: subscription.key, log: self.topic.log, through: self.last };
            subscription.client.outbox.push(progress);
        }
        self.note(State::Ended);
        subscription.topic_finished();
    }

    /// Says that the positions from `next` up to `end` will never come.
    pub(crate) fn report_gap(&self, end: u64, cause: GapCause) {
        let gap = build!(Gap { topic: self.topic.name.clone(), from: self.next, to: end - 1, cause: cause });
        let subscription = &self.subscription;
        tracing::warn!(subscription = subscription.id, topic = ?gap.topic, gap.from, gap.to, ?cause, "a subscriber missed messages");
        subscription.spend(Notice::CREDIT);
        subscription.missed.fetch_add(end - self.next, Relaxed);
        subscription.notify(Notice::Gap { log: self.topic.log, gap });
    }

    /// Its topic has stopped. After a deletion the client is told; otherwise the whole broker is stopping.
    pub(crate) fn abandon(self) {
        if !self.topic.is_deleted() {
            return;
        }
        let end = self.topic.extent().next_position.min(self.last.saturating_add(1));
        if self.next < end {
            self.report_gap(end, GapCause::Deleted);
        }
        self.subscription.uncover(&self.topic);
    }
}
