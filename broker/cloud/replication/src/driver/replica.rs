//! The owner's handle on one group.

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use parking_lot::Mutex;
use tidings_store::{Extent, Store};
use tidings_wire::{Entry, Refusal, Timestamp};
use tokio::sync::oneshot;

use super::cell::{Cell, Command};
use crate::{Group, News, Proposer, ReplicaStatus, Slot};

/// Once this many bytes of entries wait for the owner, the rest wait in the log.
const MOST_UNREAD: usize = 8 << 20;

/// What a group has told its owner.
#[derive(Default)]
pub(super) struct Inbox(Mutex<Unread>);

#[derive(Default)]
struct Unread {
    news: VecDeque<News>,
    bytes: usize,
    waker: Option<Waker>,
    /// How often the replica has opened or closed; odd while it is open.
    openings: u64,
    copies: Vec<ReplicaStatus>,
}

fn weight(news: &News) -> usize {
    if let News::Committed(entries, _) = news { entries.iter().map(Entry::encoded_length).sum() } else { 0 }
}

fn opens_or_closes(news: &News) -> bool {
    matches!(news, News::Opened { .. } | News::Closed)
}

impl Inbox {
    pub(super) fn push(&self, news: News) {
        let mut unread = self.0.lock();
        if matches!((unread.news.back(), &news), (Some(News::Following(_)), News::Following(_))) {
            unread.news.pop_back();
        }
        unread.bytes += weight(&news);
        unread.openings += u64::from(opens_or_closes(&news));
        unread.news.push_back(news);
        let waker = unread.waker.take();
        drop(unread);
        waker.into_iter().for_each(Waker::wake);
    }

    pub(super) fn end(&self) {
        self.set_copies(Vec::new());
        self.push(News::Following(None));
        if self.openings() % 2 == 1 {
            self.push(News::Closed);
        }
    }

    pub(super) fn is_full(&self) -> bool {
        self.0.lock().bytes >= MOST_UNREAD
    }

    pub(super) fn openings(&self) -> u64 {
        self.0.lock().openings
    }

    pub(super) fn set_copies(&self, copies: Vec<ReplicaStatus>) {
        self.0.lock().copies = copies;
    }
}

/// This broker's part in one replicated log. Only [`Replica::poll_news`] does anything unless it is open.
pub struct Replica {
    cell: Arc<Cell>,
    inbox: Arc<Inbox>,
    proposer: Proposer,
    /// That of the last [`News::Leading`] that the owner has seen.
    term: u64,
    openings: u64,
}

impl Replica {
    pub(super) fn new(cell: Arc<Cell>, inbox: Arc<Inbox>, proposer: Proposer) -> Self {
        Self { cell, inbox, proposer, term: 0, openings: 0 }
    }

    /// The next thing that has happened.
    pub fn poll_news(&mut self, cx: &mut Context<'_>) -> Poll<News> {
        let mut unread = self.inbox.0.lock();
        let Some(news) = unread.news.pop_front() else {
            unread.waker = Some(cx.waker().clone());
            return Poll::Pending;
        };
        let was_full = unread.bytes >= MOST_UNREAD;
        unread.bytes -= weight(&news);
        let has_made_room = was_full && unread.bytes < MOST_UNREAD;
        drop(unread);
        if has_made_room {
            self.cell.stir();
        }
        self.openings += u64::from(opens_or_closes(&news));
        if let News::Leading(term) = news {
            self.term = term;
        }
        Poll::Ready(news)
    }

    /// Waits for the next thing that happens. It is safe to cancel.
    pub async fn news(&mut self) -> News {
        std::future::poll_fn(|cx| self.poll_news(cx)).await
    }

    /// Gives an entry its term, index, first position and time. Refused with `NotLeader` unless it leads in the term of
    /// the last [`News::Leading`], and then until the next.
    ///
    /// The time never falls. It is the entry's own if it has one, and otherwise the system clock's.
    pub fn propose(&mut self, entry: Entry) -> Result<Slot, Refusal> {
        let now = if entry.stored_time == Timestamp::default() { Timestamp::now() } else { entry.stored_time };
        self.proposer.propose(self.term, entry, now).inspect(|_| self.cell.stir())
    }

    /// What the log will hold if every proposal is committed.
    pub fn proposed(&self) -> Extent {
        self.proposer.proposed()
    }

    /// Answers [`News::Yield`]: every proposal is committed.
    pub fn yielded(&mut self) {
        self.post(Group::yielded);
    }

    /// Saves the state that the entries before `next_index` lead to, and says whether it could. A new replica is given it.
    pub fn save_checkpoint(&mut self, next_index: u64, state: Vec<u8>) -> impl Future<Output = bool> + Send + use<> {
        self.ask(move |group| group.save_checkpoint(next_index, &state))
    }

    /// Drops the entries before `index`, which lies within a saved checkpoint, and returns what the store holds then.
    pub fn trim_before(&mut self, index: u64) -> impl Future<Output = Option<Extent>> + Send + use<> {
        self.ask(move |group| group.trim_before(index))
    }

    /// Runs a job where it may block, or drops it if the replica closes first.
    pub fn inspect(&mut self, job: impl FnOnce(&dyn Store) + Send + 'static) {
        self.post(|group, _| group.store().map_or((), job));
    }

    /// Sets the size past which a new segment begins.
    pub fn set_segment_size(&mut self, bytes: u64) {
        self.post(move |group, _| group.set_segment_size(bytes));
    }

    /// Every replica of the log, if this one leads.
    pub fn copies(&self) -> Vec<ReplicaStatus> {
        self.inbox.0.lock().copies.clone()
    }

    fn post(&self, job: impl FnOnce(&mut Group, Duration) + Send + 'static) {
        self.cell.post(Command::Owner(self.inbox.clone(), self.openings, Box::new(job)));
    }

    fn ask<T, J>(&self, job: J) -> impl Future<Output = T> + Send + use<T, J>
    where
        T: Default + Send + 'static,
        J: FnOnce(&mut Group) -> T + Send + 'static,
    {
        let (answer, answered) = oneshot::channel();
        self.post(move |group, _| _ = answer.send(job(group)));
        async { answered.await.unwrap_or_default() }
    }
}

impl Drop for Replica {
    fn drop(&mut self) {
        self.cell.post(Command::Abandon(self.inbox.clone()));
    }
}
