//! The bounded queue between the core and one client's connection.
//!
//! When it is full, the readers that would add to it are parked here, each no more than a position, and are sent
//! back to the log when the client has made room.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::task::{Poll, Waker};

use hashbrown::HashMap;
use parking_lot::Mutex;
use tidings_trust::Author;
use tidings_wire::{Notice, Refusal};
use tokio::sync::Notify;

use crate::client::Client;
use crate::gateway::{Gateway, Source};
use crate::lane::{Reader, catch_up};
use crate::shaping::Inlets;
use crate::subscription::Subscription;
use crate::traffic::Meter;
use crate::urgency::LIGHT_REACH;
use crate::{Event, Unwritten};

/// Bytes of deliveries that may wait for a client. Most are shared with the log and with other clients.
pub(crate) const DELIVERY_BYTES: usize = 8 << 20;

/// Bytes of answers that may wait before the client's further requests do.
const ANSWER_BYTES: usize = 4 << 20;

/// How much a connection takes from the queue under one lock.
const TAKEN_BYTES: usize = 1 << 20;

/// The end of a session's events.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Closed(
    /// What to tell the client, unless it asked to leave.
    pub Option<Refusal>,
);

#[derive(Default)]
pub(crate) struct Outbox {
    state: Mutex<State>,
    /// A copy of `state.load.deliveries`, for a pass to read without the lock.
    delivery_bytes: AtomicUsize,
    /// Whether an urgent delivery has come since the last look for one.
    has_urgent: AtomicBool,
    /// Signals closing, room where there was none, and [`Outbox::stir`].
    changed: Notify,
    /// That of a token's session, through which its events then pass.
    pub(crate) gateway: OnceLock<Box<Gateway>>,
    /// That of its protocol, if it is a connection's.
    pub(crate) meter: Option<Arc<Meter>>,
}

#[derive(Default)]
struct State {
    queue: VecDeque<Event>,
    /// Of the queue, and of what the connection has taken and is still writing.
    load: Load,
    /// The part of that which its protocol says that it holds.
    held: usize,
    waker: Option<Waker>,
    closed: Option<Closed>,
    /// Readers by the id of their subscription.
    awaiting_room: HashMap<u64, Vec<Reader>>,
    awaiting_credit: HashMap<u64, Vec<Reader>>,
    consumers_awaiting_room: HashMap<u64, Arc<Subscription>>,
    /// While the client has subscriptions with services.
    inlets: Option<Box<Inlets>>,
}

#[derive(Clone, Copy, Default)]
struct Load {
    deliveries: usize,
    answers: usize,
}

impl Load {
    fn add(&mut self, event: &Event) {
        let own = size_of::<Event>();
        match event {
            Event::Delivery(delivery) => self.deliveries += own + delivery.heap_size(),
            Event::Progress { .. } | Event::Notice(_, Notice::Gap { .. } | Notice::Unevaluated { .. }) => {
                self.deliveries += 2 * own;
            }
            // Its subscription bounds and pays for what it holds.
            Event::Shaped(_) => self.deliveries += own,
            Event::Rejected(rejection) => self.answers += own + rejection.refusal.message.len(),
            Event::Reply(bytes) => self.answers += own + bytes.capacity(),
            Event::Stored(_) | Event::Notice(..) | Event::Synced(..) => self.answers += own,
        }
    }
}

impl Outbox {
    pub(crate) fn push(&self, event: Event) {
        let mut state = self.state.lock();
        let event = match &state.inlets {
            None => event,
            Some(inlets) => {
                let Some(rest) = inlets.divert(event) else { return };
                rest
            }
        };
        // Also once it is closed: what a publisher left behind has been stored all the same.
        self.meter.iter().for_each(|meter| meter.count(&event));
        if state.closed.is_some() || state.queue.back_mut().is_some_and(|last| absorb(last, &event)) {
            return;
        }
        if matches!(&event, Event::Delivery(delivery) if delivery.is_urgent) {
            self.has_urgent.store(true, Relaxed);
        }
        state.load.add(&event);
        state.queue.push_back(event);
        self.delivery_bytes.store(state.load.deliveries, Relaxed);
        let waker = state.waker.take();
        drop(state);
        if let Some(waker) = waker {
            waker.wake();
        }
    }

    /// Takes some load off, and returns the readers that there is now room for.
    fn discharge(&self, state: &mut State, load: Load) -> HashMap<u64, Vec<Reader>> {
        let was_full = state.load.deliveries >= DELIVERY_BYTES;
        state.load.answers -= load.answers;
        state.load.deliveries -= load.deliveries;
        self.delivery_bytes.store(state.load.deliveries, Relaxed);
        if was_full && self.has_room() {
            self.stir();
        }
        if state.load.deliveries > DELIVERY_BYTES / 2 {
            return HashMap::new();
        }
        if !state.consumers_awaiting_room.is_empty() {
            std::mem::take(&mut state.consumers_awaiting_room).values().for_each(|consumer| consumer.wake());
        }
        std::mem::take(&mut state.awaiting_room)
    }

    pub(crate) fn hold(&self, bytes: usize) {
        let mut state = self.state.lock();
        let before = std::mem::replace(&mut state.held, bytes);
        state.load.deliveries += bytes;
        let resumed = self.discharge(&mut state, Load { deliveries: before, answers: 0 });
        drop(state);
        resumed.into_values().flatten().for_each(catch_up::admit);
    }

    pub(crate) fn delivery_bytes(&self) -> usize {
        self.delivery_bytes.load(Relaxed)
    }

    pub(crate) fn has_room(&self) -> bool {
        self.delivery_bytes() < DELIVERY_BYTES
    }

    /// Keeps the reader until there is both credit and room for it.
    pub(crate) fn park(&self, reader: Reader) {
        let mut state = self.state.lock();
        let subscription = &reader.subscription;
        if state.closed.is_some() || subscription.is_closed() {
            return;
        }
        // Checked under the lock, which whoever brings credit or room takes afterwards.
        if !subscription.has_credit() {
            state.awaiting_credit.entry(subscription.id).or_default().push(reader);
        } else if state.load.deliveries > DELIVERY_BYTES / 2 {
            state.awaiting_room.entry(subscription.id).or_default().push(reader);
        } else {
            drop(state);
            catch_up::admit(reader);
        }
    }

    pub(crate) fn wake_when_there_is_room(&self, consumer: &Arc<Subscription>) {
        let mut state = self.state.lock();
        if state.load.deliveries <= DELIVERY_BYTES / 2 {
            consumer.wake();
        } else if state.closed.is_none() && !consumer.is_closed() {
            state.consumers_awaiting_room.insert(consumer.id, consumer.clone());
        }
    }

    pub(crate) fn credit_came(&self, subscription: u64) {
        let readers = self.state.lock().awaiting_credit.remove(&subscription);
        readers.into_iter().flatten().for_each(Reader::park);
    }

    pub(crate) fn forget(&self, subscription: u64) {
        let mut state = self.state.lock();
        state.awaiting_credit.remove(&subscription);
        state.awaiting_room.remove(&subscription);
        state.consumers_awaiting_room.remove(&subscription);
    }

    /// An inlet that is opened after the outbox has closed ends at once.
    pub(crate) fn open_inlet<T>(&self, open: impl FnOnce(&mut Inlets) -> T) -> T {
        let mut state = self.state.lock();
        if state.closed.is_some() { open(&mut Inlets::default()) } else { open(state.inlets.get_or_insert_default()) }
    }

    pub(crate) fn close_inlet(&self, key: u64) {
        self.state.lock().inlets.take_if(|inlets| inlets.close(key));
    }

    /// Takes no more events. Those already queued still come out.
    pub(crate) fn close(&self, reason: Option<Refusal>) {
        let mut state = self.state.lock();
        state.closed.get_or_insert(Closed(reason));
        state.inlets = None;
        (state.awaiting_room, state.awaiting_credit, state.consumers_awaiting_room) = Default::default();
        let waker = state.waker.take();
        drop(state);
        waker.into_iter().for_each(Waker::wake);
        self.changed.notify_waiters();
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.state.lock().closed.is_some()
    }

    /// Has those who wait [until](Outbox::until) something holds look again.
    pub(crate) fn stir(&self) {
        self.changed.notify_waiters();
    }

    /// Or until it is closed.
    pub(crate) async fn until(&self, holds: impl Fn() -> bool) {
        self.wait(|_| holds()).await;
    }

    pub(crate) async fn closed(&self) {
        self.wait(|_| false).await;
    }

    pub(crate) async fn room_for_answers(&self) {
        self.wait(|state| state.load.answers < ANSWER_BYTES).await;
    }

    async fn wait(&self, ready: impl Fn(&State) -> bool) {
        loop {
            let changed = self.changed.notified();
            if self.state.lock().is_closed_or(&ready) {
                return;
            }
            changed.await;
        }
    }
}

impl State {
    fn is_closed_or(&self, ready: impl Fn(&State) -> bool) -> bool {
        self.closed.is_some() || ready(self)
    }
}

/// Lets one receipt answer the next too, so that a publisher that reads none can still go on.
fn absorb(last: &mut Event, next: &Event) -> bool {
    let (Event::Stored(last), Event::Stored(next)) = (last, next) else { return false };
    let count = u64::from(last.count);
    let continues = (last.log, last.number.wrapping_add(count), last.position + count)
        == (next.log, next.number, next.position)
        && last.duplicate == next.duplicate;
    last.count.checked_add(next.count).filter(|_| continues).map(|count| last.count = count).is_some()
}

/// The events of one session, in order.
pub struct Events {
    client: Arc<Client>,
    taken: VecDeque<Event>,
    /// Stays charged to the outbox until all of `taken` has been handed out.
    taken_load: Load,
}

impl Events {
    pub(crate) fn new(client: Arc<Client>) -> Self {
        Self { client, taken: VecDeque::new(), taken_load: Load::default() }
    }

    /// The next event. Nothing is lost if the wait is cancelled.
    #[expect(clippy::should_implement_trait, reason = "named as a stream's is")]
    pub fn next(&mut self) -> impl Future<Output = Result<Event, Closed>> {
        poll_fn(|cx| match self.take(Some(cx.waker())) {
            Ok(Some(event)) => Poll::Ready(Ok(event)),
            Ok(None) => Poll::Pending,
            Err(closed) => Poll::Ready(Err(closed)),
        })
    }

    /// The next event if one is waiting, so that one write can serve many.
    pub fn try_next(&mut self) -> Option<Event> {
        self.take(None).ok().flatten()
    }

    /// Who published the messages of the delivery that was taken last, if they are signed and this is a token's session.
    ///
    /// Such a session is given only what has been verified, in plain. Any other gets records as they were published.
    #[inline]
    pub fn author(&self) -> Option<Arc<Author>> {
        self.client.gateway()?.author()
    }

    /// An urgent delivery, or if wanted a [light](Event::is_light) event, that may go before `unwritten` and the events
    /// that wait. Ask between the frames of a long write.
    pub fn overtaking(&mut self, unwritten: &Unwritten, takes_light: bool) -> Option<Event> {
        let outbox = &self.client.outbox;
        if takes_light && self.taken_load.deliveries > 2 * TAKEN_BYTES {
            // One large message would fill the outbox, and keep out all that could pass it.
            let deliveries = std::mem::replace(&mut self.taken_load.deliveries, TAKEN_BYTES) - TAKEN_BYTES;
            let resumed = outbox.discharge(&mut outbox.state.lock(), Load { deliveries, answers: 0 });
            resumed.into_values().flatten().for_each(catch_up::admit);
        }
        if !(outbox.has_urgent.load(Relaxed) || takes_light) || self.client.gateway().is_some() {
            return None;
        }
        let mut state = outbox.state.lock();
        let has_urgent = outbox.has_urgent.load(Relaxed);
        let waiting = self.taken.iter().chain(&state.queue).take(if has_urgent { usize::MAX } else { LIGHT_REACH });
        let found = unwritten.first_to_overtake(waiting, takes_light);
        outbox.has_urgent.store(has_urgent && found.is_some(), Relaxed);
        match found?.checked_sub(self.taken.len()) {
            Some(at) => state.queue.remove(at).inspect(|event| self.taken_load.add(event)),
            None => self.taken.remove(found?),
        }
    }

    #[inline]
    fn take(&mut self, waker: Option<&Waker>) -> Result<Option<Event>, Closed> {
        if self.client.gateway().is_none() { self.take_queued(waker) } else { Gateway::take(self, waker) }
    }

    pub(crate) fn client(&self) -> &Arc<Client> {
        &self.client
    }
}

impl Source for Events {
    fn rest_of_taken(&mut self) -> impl Iterator<Item = Event> {
        self.taken.drain(..)
    }

    fn take_queued(&mut self, waker: Option<&Waker>) -> Result<Option<Event>, Closed> {
        if let Some(event) = self.taken.pop_front() {
            return Ok(Some(event));
        }
        let outbox = &self.client.outbox;
        let mut state = outbox.state.lock();
        let answers_were_full = state.load.answers >= ANSWER_BYTES;
        let resumed = outbox.discharge(&mut state, std::mem::take(&mut self.taken_load));

        while self.taken_load.deliveries + self.taken_load.answers < TAKEN_BYTES
            && let Some(event) = state.queue.pop_front()
        {
            self.taken_load.add(&event);
            self.taken.push_back(event);
        }
        let outcome = match (self.taken.pop_front(), &state.closed) {
            (None, Some(closed)) => Err(closed.clone()),
            (event, _) => Ok(event),
        };
        if let (Ok(None), Some(waker)) = (&outcome, waker) {
            state.waker = Some(waker.clone());
            // A connection at rest keeps nothing of its last burst.
            state.queue.shrink_to(1);
            self.taken.shrink_to(1);
        }
        drop(state);

        resumed.into_values().flatten().for_each(catch_up::admit);
        if answers_were_full {
            outbox.changed.notify_waiters();
        }
        outcome
    }
}

impl Drop for Events {
    fn drop(&mut self) {
        self.client.outbox.close(None);
        self.client.outbox.state.lock().queue = VecDeque::new();
        self.client.gateway().into_iter().for_each(Gateway::discard);
    }
}
