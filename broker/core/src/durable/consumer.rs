//! What a subscription that consumes from a durable has besides.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU32};

use parking_lot::Mutex;
use tidings_filter::Filter;
use tidings_wire::LogName;
use tokio::sync::Notify;

use super::Life;
use crate::subscription::Subscription;
use crate::topic::Topic;

pub(crate) struct Consumer {
    pub(crate) durable: u64,
    pub(crate) name: Arc<str>,
    pub(crate) life: Arc<Life>,
    pub(crate) instance: u64,
    /// What it takes of a group's messages, if not all.
    pub(crate) only: Option<Arc<Filter>>,
    most_in_flight: AtomicU32,
    /// Its gateway changes that as it goes.
    is_paced: AtomicBool,
    /// In all topics together.
    in_flight: AtomicU32,
    /// The topics that have messages for it, and wait until it can take them.
    awaited_by: Mutex<Vec<Arc<Topic>>>,
    /// Wakes its seats on other brokers.
    pub(crate) bell: Notify,
    /// Of a stand-in for another broker's consumer, the one log that it is here for.
    pub(crate) stands_in_for: Option<LogName>,
    /// It did not leave by its own doing.
    pub(crate) is_evicted: AtomicBool,
}

impl Consumer {
    pub(crate) fn new(
        durable: &super::Durable,
        wish: &tidings_wire::Consumer,
        only: Option<Arc<Filter>>,
        stands_in_for: Option<LogName>,
    ) -> Self {
        use tidings_wire::Consumer as Wish;
        let usual = if wish.group { Wish::GROUP_IN_FLIGHT } else { Wish::MOST_IN_FLIGHT };
        Self {
            durable: durable.id(),
            name: durable.name.clone(),
            life: durable.life.clone(),
            instance: wish.instance,
            only,
            most_in_flight: if wish.in_flight == 0 { usual } else { wish.in_flight.min(Wish::MOST_IN_FLIGHT) }.into(),
            is_paced: AtomicBool::new(false),
            in_flight: AtomicU32::new(0),
            awaited_by: Mutex::default(),
            bell: Notify::new(),
            stands_in_for,
            is_evicted: AtomicBool::new(false),
        }
    }

    pub(crate) fn most_in_flight(&self) -> u32 {
        self.most_in_flight.load(SeqCst)
    }

    pub(crate) fn is_paced(&self) -> bool {
        self.is_paced.load(SeqCst)
    }

    pub(crate) fn hold_at_most(&self, messages: u32) {
        let messages = messages.min(tidings_wire::Consumer::MOST_IN_FLIGHT);
        self.is_paced.store(true, SeqCst);
        if self.most_in_flight.swap(messages, SeqCst) < messages {
            self.wake();
        } else {
            self.bell.notify_waiters();
        }
    }

    pub(crate) fn can_take(&self, subscription: &Subscription) -> bool {
        self.may_have_more(subscription) && subscription.client.outbox.has_room()
    }

    pub(super) fn may_have_more(&self, subscription: &Subscription) -> bool {
        self.in_flight.load(SeqCst) < self.most_in_flight() && subscription.has_credit()
    }

    /// Counts a message in, unless another topic took its last room meanwhile.
    pub(super) fn take_one(&self) -> bool {
        self.in_flight.fetch_update(SeqCst, SeqCst, |held| (held < self.most_in_flight()).then_some(held + 1)).is_ok()
    }

    pub(super) fn let_go(&self, messages: u32) {
        if messages > 0 && self.in_flight.fetch_sub(messages, SeqCst) >= self.most_in_flight() {
            self.wake();
        }
    }

    /// Has the topic's desk stirred once the subscription can take a message.
    pub(super) fn await_in(&self, subscription: &Arc<Subscription>, topic: &Arc<Topic>) {
        let mut topics = self.awaited_by.lock();
        if let Err(at) = topics.binary_search_by_key(&topic.log, |topic| topic.log) {
            topics.insert(at, topic.clone());
        }
        drop(topics);
        // Looked at again, since whatever it lacked may have come before the topic was on the list.
        if self.may_have_more(subscription) {
            subscription.client.outbox.wake_when_there_is_room(subscription);
        }
    }

    pub(crate) fn wake(&self) {
        self.awaited_by.lock().drain(..).for_each(|topic| topic.desk.stir(self.durable));
        self.bell.notify_waiters();
    }
}
