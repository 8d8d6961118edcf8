//! The reader that finds a durable's matches in one topic. It shares the lanes with all other readers, as the
//! subscription of a client that is the topic's desk.

use std::sync::Arc;
use std::sync::atomic::Ordering::Acquire;
use std::time::Duration;

use tidings_filter::Filter;
use tidings_wire::admin::State;

use crate::client::Client;
use crate::lane::{Reader, catch_up};
use crate::subscription::{Role, Subscription, Terms};
use crate::topic::Topic;

/// Above the id of any client's subscription.
const FIRST_ID: u64 = 1 << 63;

const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(1);

pub(super) struct Scan {
    subscription: Arc<Subscription>,
    topic: Arc<Topic>,
    /// Not kept up while live.
    next: u64,
    is_live: bool,
    is_paused: bool,
}

impl Scan {
    /// `key` names it in what the desk is told, and is never used twice.
    pub(super) fn start(topic: &Arc<Topic>, client: &Arc<Client>, key: u64, filter: Arc<Filter>, next: u64) -> Self {
        let terms = Terms { client: client.clone(), key, filter, window: None, credit: None, role: Role::Scan };
        let subscription = Arc::new(Subscription::new(FIRST_ID + key, 0, 0, terms));
        let scan = Self { subscription, topic: topic.clone(), next, is_live: false, is_paused: false };
        catch_up::admit(scan.reader());
        scan
    }

    fn reader(&self) -> Reader {
        Reader {
            subscription: self.subscription.clone(),
            topic: self.topic.clone(),
            next: self.next,
            last: u64::MAX,
            told: 0,
        }
    }

    /// Its lane could not read the log, and has let it go.
    pub(super) fn retry_later(&self) {
        let reader = self.reader();
        self.topic.resources.workers.runtime.spawn(async move {
            tokio::time::sleep(PAUSE_AFTER_FAILURE).await;
            catch_up::admit(reader);
        });
    }

    pub(super) fn key(&self) -> u64 {
        self.subscription.key
    }

    /// Every match before this position has been reported.
    pub(super) fn reached(&self) -> u64 {
        if self.is_live { self.next.max(self.topic.passed.load(Acquire)) } else { self.next }
    }

    /// Whether it has found all that it is going to find soon.
    pub(super) fn is_at_rest(&self) -> bool {
        self.is_live || self.is_paused
    }

    pub(super) fn moved(&mut self, next: u64, state: State) {
        (self.next, self.is_live) = (self.next.max(next), state == State::Live);
    }

    /// It has reported something at this position, and so all before it.
    pub(super) fn found(&mut self, position: u64) {
        self.next = self.next.max(position + 1);
    }

    pub(super) fn is_paused(&self) -> bool {
        self.is_paused
    }

    /// A paused scan stops at its next match.
    pub(super) fn pause(&mut self, is_paused: bool) {
        if std::mem::replace(&mut self.is_paused, is_paused) != is_paused {
            self.subscription.set_unlimited_credit(!is_paused);
        }
    }
}

impl Drop for Scan {
    fn drop(&mut self) {
        self.subscription.close();
        if !self.topic.desk.is_closed() {
            let (topic, id) = (self.topic.clone(), self.subscription.id);
            self.topic.resources.workers.runtime.spawn(async move { topic.detach(id).await });
        }
    }
}
