//! Runs a subscription's services in a row.
//!
//! ```text
//! push ─▶ queue ─▶ service ─▶ queue ─▶ service ─▶ … ─▶ poll_next
//! ```
//!
//! A service is given events for as long as it has room and passes none on, and is asked to release one only when the
//! next wants it. So one that holds events takes all that comes, and a slow reader is felt where it can be conflated.

mod stage;
mod timer;

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::time::{Duration, Instant};

use futures_util::task::AtomicWaker;
use parking_lot::Mutex;
use tidings_wire::{Filters, Limits, Refusal, Timestamp};

use self::stage::{Slot, Stage};
use self::timer::Timer;
use crate::event::Ledger;
use crate::{Event, Services};

/// What may wait before the first service.
const INPUT_EVENTS: usize = 256;
const INPUT_BYTES: usize = 256 << 10;

/// What services need to know of the subscription that they shape.
#[derive(Clone, Copy)]
pub struct Circumstances<'a> {
    /// Whose namespaces the services' XPaths use.
    pub filters: &'a Filters,
    /// On bodies and XPaths.
    pub limits: &'a Limits,
    /// The bytes that each service may hold, and one event more.
    pub memory: usize,
    /// By which stored messages have expired.
    pub now: Timestamp,
}

/// What comes out of a [`Pipeline`]. Every ticket that went in comes out once, here or from [`Pipeline::take_dropped`].
#[derive(Debug)]
pub enum Output {
    /// For the subscriber. [`Event::redeem`] gives its tickets.
    Event(Event),
    /// What was given to [`Pipeline::push_notice`].
    Notice(u64),
    /// A message that a service could not handle, and why.
    Failed(u64, String),
}

/// A subscription's services at work. It needs a tokio runtime.
///
/// One task may feed it while another reads it, under a lock. The feeder must call [`poll_room`](Self::poll_room)
/// whenever it is woken, since that is what keeps the services going while nobody reads.
pub struct Pipeline {
    input: VecDeque<Slot>,
    input_bytes: usize,
    /// At the end, the stages are told one after another.
    has_ended: bool,
    stages: Vec<Stage>,
    ledger: Arc<Mutex<Ledger>>,
    wakers: Arc<Wakers>,
    /// Wakes them both.
    waker: Waker,
    timer: Timer,
    /// How long it has been paused in all. The services' clock is behind by that much.
    paused_for: Duration,
    paused_since: Option<Instant>,
}

#[derive(Default)]
struct Wakers {
    feeder: AtomicWaker,
    reader: AtomicWaker,
}

impl Wake for Wakers {
    fn wake(self: Arc<Self>) {
        self.feeder.wake();
        self.reader.wake();
    }
}

impl Pipeline {
    /// Fails if one of the services' XPaths does not compile.
    pub fn new(services: &Services, circumstances: &Circumstances<'_>) -> Result<Self, Refusal> {
        let row = services.build(circumstances)?;
        let last = row.len().saturating_sub(1);
        // Whatever is worked on ahead of the reader can no longer be superseded.
        let is_lazy = |nth: usize| services.wants_state() && nth == last;
        let stages = row.into_iter().enumerate().map(|(nth, service)| Stage::new(service, is_lazy(nth))).collect();
        let (input, input_bytes, has_ended, ledger, timer, paused_for, paused_since) = Default::default();
        let wakers = Arc::<Wakers>::default();
        let waker = wakers.clone().into();
        Ok(Self { input, input_bytes, has_ended, stages, ledger, wakers, waker, timer, paused_for, paused_since })
    }

    /// Moves on what can be moved, and says whether more may be pushed.
    pub fn poll_room(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        self.wakers.feeder.register(cx.waker());
        let now = self.now();
        if self.advance(now) {
            self.wakers.reader.wake();
        }
        if self.has_room() { Poll::Ready(()) } else { Poll::Pending }
    }

    /// Whether more may be pushed without another [`poll_room`](Self::poll_room).
    pub fn has_room(&self) -> bool {
        self.input.len() + self.ledger.lock().failed.len() < INPUT_EVENTS && self.input_bytes < INPUT_BYTES
    }

    /// Adds a message, which its owner knows by `ticket`.
    pub fn push(&mut self, ticket: u64, mut event: Event) {
        event.issue(ticket, self.ledger.clone());
        self.add(Slot::Event(event));
    }

    /// Adds something that is no message. It stays behind earlier events, unless a service holds those.
    pub fn push_notice(&mut self, ticket: u64) {
        self.add(Slot::Notice(ticket));
    }

    /// What was stored has all been pushed. Services that want the current state release nothing until this is called.
    pub fn caught_up(&mut self) {
        self.add(Slot::CaughtUp);
    }

    /// Nothing more will be pushed. What is held comes out, and then the end.
    pub fn end(&mut self) {
        self.has_ended = true;
        self.wakers.reader.wake();
    }

    /// Stops the services' clock, and lets no event out.
    pub fn pause(&mut self) {
        self.paused_since.get_or_insert_with(Instant::now);
    }

    /// Goes on as if no time had passed since the pause.
    pub fn resume(&mut self) {
        self.paused_for += self.paused_since.take().map_or(Duration::ZERO, |since| since.elapsed());
        self.wakers.reader.wake();
    }

    /// The messages that were superseded, or that a service had no use for. They count as dealt with. Call it after
    /// each poll of either kind.
    pub fn take_dropped(&mut self) -> Vec<u64> {
        std::mem::take(&mut self.ledger.lock().dropped)
    }

    /// The next output, or `None` at the end.
    pub fn poll_next(&mut self, cx: &mut Context<'_>) -> Poll<Option<Output>> {
        self.wakers.reader.register(cx.waker());
        if self.paused_since.is_some() {
            return Poll::Pending;
        }
        loop {
            if let Some((ticket, reason)) = self.ledger.lock().failed.pop_front() {
                self.wakers.feeder.wake();
                return Poll::Ready(Some(Output::Failed(ticket, reason)));
            }
            let now = self.now();
            let has_moved = self.advance(now);
            match self.pull(self.stages.len(), now) {
                Some(Slot::Event(event)) => return Poll::Ready(Some(Output::Event(event))),
                Some(Slot::Notice(ticket)) => return Poll::Ready(Some(Output::Notice(ticket))),
                Some(Slot::CaughtUp) => {}
                None if has_moved || !self.ledger.lock().failed.is_empty() => {}
                None if self.is_done(self.stages.len()) => return Poll::Ready(None),
                None => {
                    self.timer.set(self.due().map(|due| due + self.paused_for), cx.waker());
                    return Poll::Pending;
                }
            }
        }
    }

    fn add(&mut self, slot: Slot) {
        self.input_bytes += slot.size();
        self.input.push_back(slot);
        self.wakers.reader.wake();
    }

    fn now(&self) -> Instant {
        self.paused_since.unwrap_or_else(Instant::now) - self.paused_for
    }

    /// Gives each stage what it will take, and says whether any took something.
    fn advance(&mut self, now: Instant) -> bool {
        let mut has_moved = false;
        loop {
            let moves = (0..self.stages.len()).filter(|&nth| self.feed(nth, now)).count();
            if moves == 0 {
                return has_moved;
            }
            has_moved = true;
        }
    }

    fn feed(&mut self, nth: usize, now: Instant) -> bool {
        let mut has_moved = self.stages[nth].collect(&self.waker);
        while self.stages[nth].wants_more() {
            let Some(slot) = self.pull(nth, now) else {
                has_moved |= self.is_done(nth) && self.stages[nth].end();
                break;
            };
            self.stages[nth].give(slot, now);
            has_moved = true;
        }
        self.stages[nth].start(now) || has_moved
    }

    /// The next of what comes out of the first `count` stages.
    fn pull(&mut self, count: usize, now: Instant) -> Option<Slot> {
        let Some(nth) = count.checked_sub(1) else {
            let (was_full, slot) = (!self.has_room(), self.input.pop_front()?);
            self.input_bytes -= slot.size();
            if was_full {
                self.wakers.feeder.wake();
            }
            return Some(slot);
        };
        self.stages[nth].next(now)
    }

    /// Whether nothing more will come out of the first `count` stages, which have just had nothing to give.
    fn is_done(&self, count: usize) -> bool {
        count.checked_sub(1).map_or(self.has_ended, |nth| self.stages[nth].is_done())
    }

    /// A stage's time counts only if what it releases has somewhere to go.
    fn due(&self) -> Option<Instant> {
        let is_wanted = |nth: usize| self.stages.get(nth + 1).is_none_or(Stage::wants_more);
        self.stages.iter().enumerate().filter(|&(nth, _)| is_wanted(nth)).filter_map(|(_, stage)| stage.due()).min()
    }
}

#[cfg(test)]
mod tests;
