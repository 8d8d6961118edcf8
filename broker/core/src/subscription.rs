//! One subscription: its filter, its credit, and its place in each topic that it covers.

use std::ops::RangeInclusive;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU32, AtomicU64};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use smallvec::SmallVec;
use tidings_filter::Filter;
use tidings_wire::admin::{State, SubscriptionInfo};
use tidings_wire::{Clock, LogName, Notice, Record, Timestamp, build};

use crate::Event;
use crate::cast::Tunings;
use crate::catalog::as_written;
use crate::client::Client;
use crate::durable::Consumer;
use crate::session::Rounds;
use crate::topic::Topic;

// What a pass touches comes first, to share a cache line.
#[repr(C)]
pub(crate) struct Subscription {
    /// Bytes of records. A message is sent while any is left, so it may go below zero.
    credit: AtomicI64,
    delivered: AtomicU64,
    /// The client's own number for it.
    pub(crate) key: u64,
    window: Option<Box<Window>>,
    /// Once its client has asked for multicast.
    pub(crate) tunings: OnceLock<Box<Tunings>>,
    pub(crate) id: u64,
    pub(crate) client: Arc<Client>,
    pub(crate) filter: Arc<Filter>,
    pub(crate) missed: AtomicU64,
    pub(crate) unevaluated: AtomicU64,
    pub(crate) expired: AtomicU64,
    /// In the order of their topics' ids.
    places: Mutex<SmallVec<[Place; 1]>>,
    /// The catalog's revision when it was made, or one before any topic that could not say where it begins.
    revision: AtomicU64,
    /// Topics that have yet to say where it begins, and one more until all have been asked.
    unattached: AtomicU32,
    /// Of a replay, the topics that it has yet to finish, and one more until it is subscribed.
    unfinished: AtomicU32,
    /// Of its retained messages.
    pub(crate) rounds: Rounds,
    role: Role,
    /// Its client has been told that it is subscribed.
    is_attached: AtomicBool,
    closed: AtomicBool,
    /// How many brokers lie between this stand-in and its client.
    pub(crate) hops: u8,
}

pub(crate) enum Role {
    Live,
    Replay,
    /// A replay of the fragments of this transfer.
    Fragments(u64),
    /// It finds a durable's matches.
    Scan,
    /// It has no readers: its durable's queues serve it.
    Consumer(Arc<Consumer>),
}

/// The times within which a message must lie, and where to begin in a topic that does not exist yet.
pub(crate) struct Window {
    /// Used once: a topic that is deleted and made again is read from its start.
    pub(crate) first_position: AtomicU64,
    pub(crate) clock: Clock,
    pub(crate) times: RangeInclusive<Timestamp>,
}

/// What a subscription is made from.
pub(crate) struct Terms {
    pub(crate) client: Arc<Client>,
    pub(crate) key: u64,
    pub(crate) filter: Arc<Filter>,
    pub(crate) window: Option<Box<Window>>,
    pub(crate) credit: Option<u32>,
    pub(crate) role: Role,
}

/// How a subscription stands in one topic, for operators. Delivery goes by its reader, not by this.
#[derive(Clone)]
pub(crate) struct Place {
    pub(crate) topic: Arc<Topic>,
    pub(crate) first: u64,
    pub(crate) last: u64,
    /// Not kept up while live.
    next: u64,
    not_xml_before: u64,
    pub(crate) state: State,
}

impl Place {
    /// The first position that has not been scanned.
    pub(crate) fn next(&self) -> u64 {
        if self.state == State::Live { self.topic.extent().next_position.max(self.next) } else { self.next }
    }

    pub(crate) fn lag(&self) -> u64 {
        self.topic.extent().next_position.min(self.last.saturating_add(1)).saturating_sub(self.next())
    }
}

impl Subscription {
    /// More credit than can ever be spent, with room above it for grants and below it for withholding it.
    pub(crate) const UNLIMITED: i64 = i64::MAX / 4;

    pub(crate) fn new(id: u64, revision: u64, topics: usize, terms: Terms) -> Self {
        let Terms { client, key, filter, window, credit, role } = terms;
        if let Some(window) = window.as_ref().filter(|_| topics > 0) {
            window.first_position.store(0, Relaxed);
        }
        Self {
            credit: AtomicI64::new(credit.map_or(Self::UNLIMITED, i64::from)),
            delivered: AtomicU64::new(0),
            key,
            window,
            tunings: OnceLock::new(),
            id,
            client,
            filter,
            missed: AtomicU64::new(0),
            unevaluated: AtomicU64::new(0),
            expired: AtomicU64::new(0),
            places: Mutex::default(),
            revision: revision.into(),
            unattached: AtomicU32::new(topics as u32 + 1),
            unfinished: AtomicU32::new(topics as u32 + 1),
            rounds: Rounds::default(),
            role,
            is_attached: AtomicBool::new(false),
            closed: AtomicBool::new(false),
            hops: 0,
        }
    }

    pub(crate) fn notify(&self, notice: Notice) {
        self.client.send(Event::Notice(self.key, notice));
    }

    pub(crate) fn is_replay(&self) -> bool {
        matches!(self.role, Role::Replay | Role::Fragments(_))
    }

    /// The transfer whose fragments it reads in place of messages.
    pub(crate) fn transfer(&self) -> Option<u64> {
        if let Role::Fragments(transfer) = self.role { Some(transfer) } else { None }
    }

    /// Whether it reads new topics from their start, and may answer requests.
    pub(crate) fn is_live(&self) -> bool {
        matches!(self.role, Role::Live)
    }

    /// A replay has them, and a durable deals with them itself.
    pub(crate) fn skips_expired(&self) -> bool {
        self.is_live()
    }

    pub(crate) fn consumer(&self) -> Option<&Arc<Consumer>> {
        if let Role::Consumer(consumer) = &self.role { Some(consumer) } else { None }
    }

    /// It may be able to take messages again.
    pub(crate) fn wake(&self) {
        self.consumer().into_iter().for_each(|consumer| consumer.wake());
    }

    #[inline]
    pub(crate) fn is_within_times(&self, record: &Record<'_>, stored_time: Timestamp) -> bool {
        self.window.as_ref().is_none_or(|window| {
            window.times.contains(&if window.clock == Clock::Event { record.time() } else { stored_time })
        })
    }

    /// The position that was asked for before its topic existed, or 0.
    pub(crate) fn take_first_position(&self) -> u64 {
        self.window.as_ref().map_or(0, |window| window.first_position.swap(0, Relaxed))
    }

    pub(crate) fn window(&self) -> Option<&Window> {
        self.window.as_deref()
    }

    pub(crate) fn credit(&self) -> i64 {
        self.credit.load(Relaxed)
    }

    #[inline]
    pub(crate) fn has_credit(&self) -> bool {
        self.credit.load(Relaxed) > 0
    }

    /// Whether its client takes this log from the multicast group, and wants nothing of it by unicast.
    #[inline]
    pub(crate) fn is_on_group(&self, log: LogName) -> bool {
        self.tunings.get().is_some_and(|tunings| tunings.is_on_group(log))
    }

    #[inline]
    pub(crate) fn spend(&self, bytes: u32) {
        self.credit.fetch_sub(bytes.into(), Relaxed);
    }

    /// Returns how many there have been.
    #[inline]
    pub(crate) fn count_delivery(&self) -> u64 {
        self.delivered.fetch_add(1, Relaxed) + 1
    }

    pub(crate) fn grant(&self, bytes: u32) {
        self.add_credit(if self.credit() < Self::UNLIMITED { bytes.into() } else { 0 });
    }

    pub(crate) fn add_credit(&self, bytes: i64) {
        self.credit.fetch_add(bytes, Relaxed);
        match self.consumer() {
            Some(consumer) => consumer.wake(),
            None => self.client.outbox.credit_came(self.id),
        }
    }

    pub(crate) fn set_unlimited_credit(&self, has_credit: bool) {
        self.credit.store(if has_credit { Self::UNLIMITED } else { 0 }, Relaxed);
        self.client.outbox.credit_came(self.id);
    }

    /// At once, no lane or queue gives it anything more, whatever credit its client grants.
    pub(crate) fn cut_off(&self) {
        self.credit.store(-2 * Self::UNLIMITED, Relaxed);
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.closed.load(Relaxed)
    }

    /// Stops all deliveries, and returns the places from which it must be removed.
    pub(crate) fn close(&self) -> SmallVec<[Place; 1]> {
        let places = {
            let mut places = self.places.lock();
            self.closed.store(true, Relaxed);
            std::mem::take(&mut *places)
        };
        self.client.outbox.forget(self.id);
        self.client.outbox.stir();
        self.tunings.get().inspect(|tunings| tunings.forget(|_| true));
        places
    }

    /// Begins to read `topic`, unless the subscription was closed meanwhile.
    pub(crate) fn cover(&self, topic: &Arc<Topic>, first: u64, until: Option<u64>) -> bool {
        let mut places = self.places.lock();
        if self.is_closed() {
            return false;
        }
        let at = places.partition_point(|place| place.topic.log < topic.log);
        let (last, not_xml_before) = (until.unwrap_or(u64::MAX), topic.not_xml.load(Relaxed));
        places
            .insert(at, Place { topic: topic.clone(), first, last, next: first, not_xml_before, state: State::Behind });
        drop(places);
        if self.consumer().is_none() {
            self.notify(Notice::Covered { log: topic.log, through: first - 1, until });
        }
        true
    }

    /// The topic was deleted.
    pub(crate) fn uncover(&self, topic: &Topic) {
        self.places.lock().retain(|place| place.topic.log != topic.log);
        self.tunings.get().inspect(|tunings| tunings.forget(|log| log == topic.log));
        self.notify(Notice::Deleted { log: topic.log, topic: Some(topic.name.clone()) });
        self.topic_finished();
    }

    pub(crate) fn note_place(&self, topic: &Topic, next: u64, state: State) {
        if matches!(self.role, Role::Scan) {
            return topic.desk.scan_moved(self.key, next, state);
        }
        let mut places = self.places.lock();
        if let Ok(at) = places.binary_search_by_key(&topic.log, |place| place.topic.log) {
            (places[at].next, places[at].state) = (next, state);
        }
    }

    pub(crate) fn topic(&self, log: LogName) -> Option<Arc<Topic>> {
        let places = self.places.lock();
        places.binary_search_by_key(&log, |place| place.topic.log).ok().map(|at| places[at].topic.clone())
    }

    pub(crate) fn places(&self) -> SmallVec<[Place; 1]> {
        self.places.lock().clone()
    }

    /// It is subscribed without this topic for now. A cursor that lacks the topic then reads it from its start.
    pub(crate) fn topic_deferred(&self, topic: &Topic) {
        self.revision.fetch_min(topic.log.topic - 1, Relaxed);
        self.topic_attached();
    }

    pub(crate) fn is_attached(&self) -> bool {
        self.is_attached.load(Acquire)
    }

    pub(crate) fn topic_attached(&self) {
        if self.unattached.fetch_sub(1, AcqRel) == 1 {
            self.notify(Notice::Subscribed { id: self.id, revision: self.revision.load(Relaxed) });
            self.is_attached.store(true, Release);
            self.client.outbox.stir();
            self.topic_finished();
        }
    }

    pub(crate) fn topic_finished(&self) {
        if self.is_replay() && self.unfinished.fetch_sub(1, AcqRel) == 1 {
            self.notify(Notice::Ended);
        }
    }

    pub(crate) fn describe(&self) -> SubscriptionInfo {
        let places = self.places();
        let missed = self.missed.load(Relaxed);
        let not_xml = places.iter().map(|place| place.topic.not_xml.load(Relaxed) - place.not_xml_before);
        let on_group = places.iter().filter(|place| self.is_on_group(place.topic.log));
        let mut info = build!(SubscriptionInfo {
            id: self.id,
            client: self.client.id,
            client_name: self.client.name().to_owned(),
            pattern: self.filter.pattern().to_string(),
            filters: as_written(&self.filter.filters()),
            indexed: self.filter.is_indexed(),
            state: places.iter().map(|place| place.state).max().unwrap_or_default(),
            multicast: on_group.map(|place| place.topic.name.clone()).collect(),
            scanned: places.iter().map(|place| place.next() - place.first).sum::<u64>().saturating_sub(missed),
            delivered: self.delivered.load(Relaxed),
            lag: places.iter().map(Place::lag).sum(),
            missed: missed,
            expired: self.expired.load(Relaxed),
            unevaluated: self.unevaluated.load(Relaxed),
            not_xml: if self.filter.reads_xml() { not_xml.sum() } else { 0 },
        });
        if let Some(consumer) = self.consumer() {
            let tallies = places.iter().filter_map(|place| place.topic.desk.tally(&place.topic, consumer.durable));
            let (lag, in_flight) = tallies.fold((0, 0), |sums, tally| (sums.0 + tally.lag, sums.1 + tally.in_flight));
            (info.durable, info.scanned, info.lag) = (Some(consumer.name.to_string()), info.delivered, lag);
            info.state = match (places.is_empty(), lag > in_flight) {
                (true, _) => State::Waiting,
                (_, true) if consumer.can_take(self) => State::Behind,
                (_, true) => State::Stalled,
                (_, false) => State::Live,
            };
        }
        info
    }
}
