//! One service in a pipeline: called at once if it is quick, and otherwise on a blocking thread, a batch at a time.

use std::collections::VecDeque;
use std::panic::resume_unwind;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use tokio::task::{JoinHandle, spawn_blocking, unconstrained};

use crate::{Event, Service};

/// What a slow service is given at once, and what it may have finished ahead of the next.
const BATCH_EVENTS: usize = 128;
const BATCH_BYTES: usize = 256 << 10;
/// How long it keeps a thread before other subscriptions have their turn.
const SLICE: Duration = Duration::from_millis(20);

pub(super) enum Slot {
    Event(Event),
    Notice(u64),
    CaughtUp,
}

impl Slot {
    pub(super) fn size(&self) -> usize {
        if let Self::Event(event) = self { event.size() } else { 0 }
    }
}

#[derive(Default)]
struct Queue {
    slots: VecDeque<Slot>,
    bytes: usize,
}

impl Queue {
    fn push(&mut self, slot: Slot) {
        self.bytes += slot.size();
        self.slots.push_back(slot);
    }

    fn pop(&mut self) -> Option<Slot> {
        self.slots.pop_front().inspect(|slot| self.bytes -= slot.size())
    }

    fn is_empty(&self) -> bool {
        self.slots.is_empty()
    }

    fn has_room(&self, batch: usize) -> bool {
        self.slots.len() < batch && self.bytes < BATCH_BYTES
    }
}

/// A service with what it has yet to take, and what it has passed on.
struct Bench {
    service: Box<dyn Service>,
    input: Queue,
    output: Queue,
    batch: usize,
    ending: Ending,
    /// The service may have something to release, since it has been told something or its last release gave an event.
    is_stirred: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Ending {
    No,
    AfterInput,
    Told,
}

impl Bench {
    fn take(&mut self, slot: Slot, now: Instant) {
        let passed = match slot {
            Slot::Event(event) if event.record().is_large() => self.service.take_large(event, now).map(Slot::Event),
            Slot::Event(event) => self.service.take(event, now).map(Slot::Event),
            Slot::Notice(_) => Some(slot),
            Slot::CaughtUp => {
                self.service.caught_up();
                Some(slot)
            }
        };
        passed.into_iter().for_each(|slot| self.output.push(slot));
    }

    fn has_work(&self, now: Instant) -> bool {
        let can_take = !self.input.is_empty() && self.service.has_room();
        can_take || self.is_stirred || self.service.due().is_some_and(|due| due <= now)
    }

    /// Blocks.
    fn work(&mut self, now: Instant) {
        let began = Instant::now();
        self.is_stirred = true;
        while self.output.has_room(self.batch) && began.elapsed() < SLICE {
            if let Some(event) = self.service.release(now) {
                self.output.push(Slot::Event(event));
            } else if let Some(slot) = self.service.has_room().then(|| self.input.pop()).flatten() {
                self.take(slot, now);
            } else if self.ending == Ending::AfterInput && self.input.is_empty() {
                self.ending = Ending::Told;
                self.service.end();
            } else {
                self.is_stirred = false;
                return;
            }
        }
    }
}

pub(super) struct Stage {
    state: State,
    is_quick: bool,
}

enum State {
    Idle(Box<Bench>),
    Working(JoinHandle<Box<Bench>>),
    /// The service has panicked, or the runtime is shutting down.
    Abandoned,
}

impl Stage {
    /// One that is lazy works on one event at a time.
    pub(super) fn new(service: Box<dyn Service>, is_lazy: bool) -> Self {
        let (is_quick, batch) = (service.is_quick(), if is_lazy { 1 } else { BATCH_EVENTS });
        let (input, output) = Default::default();
        let bench = Bench { service, input, output, batch, ending: Ending::No, is_stirred: false };
        Self { state: State::Idle(Box::new(bench)), is_quick }
    }

    fn bench(&self) -> Option<&Bench> {
        if let State::Idle(bench) = &self.state { Some(bench) } else { None }
    }

    fn bench_mut(&mut self) -> Option<&mut Bench> {
        if let State::Idle(bench) = &mut self.state { Some(bench) } else { None }
    }

    /// Says whether a batch has come back.
    pub(super) fn collect(&mut self, waker: &Waker) -> bool {
        let State::Working(job) = &mut self.state else { return false };
        self.state = match unconstrained(job).poll_unpin(&mut Context::from_waker(waker)) {
            Poll::Pending => return false,
            Poll::Ready(Ok(bench)) => State::Idle(bench),
            Poll::Ready(Err(error)) => {
                self.state = State::Abandoned;
                return error.try_into_panic().is_ok_and(|panic| resume_unwind(panic));
            }
        };
        true
    }

    pub(super) fn wants_more(&self) -> bool {
        self.bench().is_some_and(|bench| {
            let has_room = if self.is_quick { bench.service.has_room() } else { bench.input.has_room(bench.batch) };
            // A notice that waits for the reader must not keep a conflating service from its work.
            has_room && bench.output.bytes == 0 && bench.output.has_room(BATCH_EVENTS)
        })
    }

    pub(super) fn give(&mut self, slot: Slot, now: Instant) {
        match (self.is_quick, self.bench_mut()) {
            (true, Some(bench)) => bench.take(slot, now),
            (false, Some(bench)) => bench.input.push(slot),
            (_, None) => {}
        }
    }

    /// It has been given its last. Says whether that is news.
    pub(super) fn end(&mut self) -> bool {
        let is_quick = self.is_quick;
        let Some(bench) = self.bench_mut().filter(|bench| bench.ending == Ending::No) else { return false };
        if is_quick {
            bench.ending = Ending::Told;
            bench.service.end();
        } else {
            (bench.ending, bench.is_stirred) = (Ending::AfterInput, true);
        }
        true
    }

    /// Sets a slow service to work if it has any, and says whether it did.
    pub(super) fn start(&mut self, now: Instant) -> bool {
        if self.is_quick || !self.bench().is_some_and(|bench| bench.output.is_empty() && bench.has_work(now)) {
            return false;
        }
        if let State::Idle(mut bench) = std::mem::replace(&mut self.state, State::Abandoned) {
            self.state = State::Working(spawn_blocking(move || {
                bench.work(now);
                bench
            }));
        }
        true
    }

    pub(super) fn next(&mut self, now: Instant) -> Option<Slot> {
        let is_quick = self.is_quick;
        let bench = self.bench_mut()?;
        bench.output.pop().or_else(|| is_quick.then(|| bench.service.release(now))?.map(Slot::Event))
    }

    pub(super) fn due(&self) -> Option<Instant> {
        self.bench()?.service.due()
    }

    /// To be asked when [`next`](Self::next) has just had nothing.
    pub(super) fn is_done(&self) -> bool {
        self.bench().is_some_and(|it| it.ending == Ending::Told && !it.is_stirred && it.service.due().is_none())
    }
}
