//! What the core has delivered and the client cannot be sent yet.
//!
//! Receipts come through the same queue of the core as deliveries, and a client may wait for one before it acknowledges
//! anything. So events are always taken, and the core is told how much waits here, which it counts against its own bound.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use tidings_core::Delivery;
use tidings_gateway::{Loss, Tag};
use tidings_trust::Author;
use tidings_wire::LogName;

use super::Recovered;

pub(super) enum Waiting {
    Messages(Batch),
    /// The flight with this serial, from an earlier connection.
    Resend(u64, Recovered),
    /// Nothing more matched the subscription with this key, up to this position.
    Progress(u64, LogName, u64),
    /// The subscription with this key has had its retained messages.
    EndOfRetained(u64),
    Deleted(u64, LogName),
    Loss(Box<Loss>),
}

impl Waiting {
    fn size(&self) -> usize {
        let held = match self {
            Self::Messages(batch) => batch.delivery.heap_size() + size_of_val(batch.routes.as_slice()),
            Self::Resend(_, recovered) => recovered.record.len(),
            Self::Loss(loss) => size_of::<Loss>() + loss.topic.len() + loss.reason.len(),
            Self::Progress(..) | Self::EndOfRetained(_) | Self::Deleted(..) => 0,
        };
        size_of::<Self>() + held
    }
}

/// Whose a message of a delivery is.
#[derive(Clone, Copy)]
pub(super) enum Route {
    /// That of the subscription whose key it has.
    Direct,
    /// A shared subscription's.
    Member(Tag),
    /// Nobody's: the client has had it from an earlier leader of its topic.
    Skip,
}

/// A delivery, and how far it has been sent.
pub(super) struct Batch {
    pub(super) delivery: Delivery,
    pub(super) author: Option<Arc<Author>>,
    /// One for each message, or none if all are direct.
    pub(super) routes: Vec<Route>,
    pub(super) next: usize,
}

impl Batch {
    #[inline]
    pub(super) fn route(&self, nth: usize) -> Route {
        self.routes.get(nth).copied().unwrap_or(Route::Direct)
    }

    /// The subscription that a message is for, if any.
    #[inline]
    pub(super) fn key(&self, nth: usize) -> Option<u64> {
        match self.route(nth) {
            Route::Direct => self.delivery.get(nth).map(|message| message.key),
            Route::Member(tag) => Some(tag.key),
            Route::Skip => None,
        }
    }

    /// The next message, and its copies for overlapping subscriptions. One PUBLISH serves them all.
    #[inline]
    pub(super) fn copies(&self, position: u64) -> Range<usize> {
        let is_direct = |nth| matches!(self.route(nth), Route::Direct);
        let is_copy = |&nth: &usize| self.delivery.get(nth).is_some_and(|it| it.position == position) && is_direct(nth);
        let more = if is_direct(self.next) { (self.next + 1..).take_while(is_copy).count() } else { 0 };
        self.next..self.next + 1 + more
    }
}

#[derive(Default)]
pub(super) struct Backlog {
    queue: VecDeque<Waiting>,
    size: usize,
}

impl Backlog {
    pub(super) fn size(&self) -> usize {
        self.size
    }

    pub(super) fn push(&mut self, waiting: Waiting) {
        self.size += waiting.size();
        self.queue.push_back(waiting);
    }

    pub(super) fn put_back(&mut self, waiting: Waiting) {
        self.size += waiting.size();
        self.queue.push_front(waiting);
    }

    pub(super) fn pop(&mut self) -> Option<Waiting> {
        self.queue.pop_front().inspect(|waiting| self.size -= waiting.size())
    }

    /// A connection at rest keeps nothing of its last burst.
    pub(super) fn rest(&mut self) {
        if self.queue.is_empty() {
            self.queue = VecDeque::new();
        }
    }

    /// Those of shared subscriptions' messages that have not been sent.
    pub(super) fn tags(&self) -> impl Iterator<Item = Tag> {
        let routes = self.queue.iter().flat_map(|waiting| match waiting {
            Waiting::Messages(batch) => batch.routes.get(batch.next..).unwrap_or_default(),
            _ => &[],
        });
        routes.filter_map(|route| if let Route::Member(tag) = route { Some(*tag) } else { None })
    }
}
