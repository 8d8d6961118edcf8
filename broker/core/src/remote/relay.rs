//! Serves the readers of a topic that has no replica here.
//!
//! Each reader has a stand-in at the next broker on the route, where it is a reader like any other, and so may be
//! relayed again. What one pass finds for all of them comes back as one delivery. A reader is still only a position:
//! when its client takes no more, or the route changes, its stand-in is dropped with whatever is on the way, and a new
//! one begins where it stands.

use std::collections::VecDeque;
use std::future::pending;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::future::BoxFuture;
use hashbrown::HashMap;
use serde::{Deserialize, Serialize};
use tidings_wire::admin::{BrokerId, State};
use tidings_wire::{Clock, Entry, EntryKind, Filters, Notice};
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use super::letter::{Correspondence, Post};
use super::{Purpose, dispatch};
use crate::cloud::Routes;
use crate::event::Pick;
use crate::lane::{Reader, Recipients, Source};
use crate::topic::Topic;
use crate::{Delivery, Event};

/// The most that one stand-in may have on the way.
const MOST_CREDIT: i64 = 4 << 20;

const PAUSE_AFTER_BREAK: Duration = Duration::from_millis(50);

/// How long it looks for a leader before it makes do with any replica.
const SEARCH: Duration = Duration::from_secs(1);

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Order {
    Attach(u32, Box<StandIn>),
    Credit(u32, u32),
    Detach(u32),
}

#[derive(Serialize, Deserialize)]
pub(super) struct StandIn {
    pub(super) pattern: String,
    pub(super) filters: Filters,
    /// In microseconds, both inclusive.
    pub(super) times: Option<(Clock, i64, i64)>,
    pub(super) next: u64,
    /// Of a replay.
    pub(super) last: Option<u64>,
    pub(super) credit: u32,
    /// How many brokers have passed it on.
    pub(super) hops: u8,
}

pub(crate) struct Relay {
    topic: Arc<Topic>,
    /// By the keys of their stand-ins.
    seats: HashMap<u32, Seat>,
    /// By the id of the subscription.
    key_of: HashMap<u64, u32>,
    last_key: u32,
    /// Those whose stand-ins have yet to be asked for.
    unsent: VecDeque<u32>,
    recipients: Recipients,
    link: Link,
    routes: watch::Receiver<Arc<Routes>>,
}

struct Seat {
    reader: Reader,
    recipient: u32,
    /// What its stand-in has left, once it has one.
    credit: Option<i64>,
}

enum Link {
    Closed { is_broken: bool },
    Seeking(BoxFuture<'static, BrokerId>),
    Open { source: BrokerId, via: BrokerId, line: Box<Correspondence> },
}

impl Relay {
    pub(crate) fn new(topic: Arc<Topic>) -> Self {
        let (seats, key_of, last_key, unsent, recipients) = Default::default();
        let routes = topic.resources.peers.routes.clone();
        Self { topic, seats, key_of, last_key, unsent, recipients, link: Link::Closed { is_broken: false }, routes }
    }

    pub(crate) fn seat(&mut self, reader: Reader) {
        if reader.subscription.is_closed() {
            return;
        } else if reader.is_finished() {
            return reader.finish();
        } else if !reader.can_deliver() {
            return reader.park();
        }
        reader.note(if reader.subscription.is_replay() { State::Behind } else { State::Live });
        self.last_key =
            (1..).map(|step| self.last_key.wrapping_add(step)).find(|key| !self.seats.contains_key(key)).unwrap_or(0);
        if self.unsent.len() > 2 * self.seats.len() {
            self.unsent.retain(|key| self.seats.contains_key(key));
        }
        self.unsent.push_back(self.last_key);
        self.key_of.insert(reader.subscription.id, self.last_key);
        let recipient = self.recipients.join(&reader.subscription.client);
        self.seats.insert(self.last_key, Seat { reader, recipient, credit: None });
    }

    pub(crate) fn detach(&mut self, subscription: u64) {
        self.key_of.get(&subscription).copied().and_then(|key| self.unseat(key));
    }

    pub(crate) fn into_readers(self) -> Vec<Reader> {
        self.seats.into_values().map(|seat| seat.reader).collect()
    }

    fn unseat(&mut self, key: u32) -> Option<Reader> {
        let Seat { reader, recipient, credit } = self.seats.remove(&key)?;
        self.key_of.remove(&reader.subscription.id);
        self.recipients.leave(recipient);
        if let (Link::Open { line, .. }, Some(_)) = (&mut self.link, credit) {
            line.out.write(&Order::Detach(key), &[]);
        }
        Some(reader)
    }

    /// Does one piece of its work.
    pub(crate) async fn step(&mut self) {
        let peers = &self.topic.resources.peers;
        match &mut self.link {
            Link::Closed { .. } if self.seats.is_empty() => pending().await,
            Link::Closed { is_broken } => {
                self.link = Link::Seeking(Box::pin(find_source(self.topic.clone(), *is_broken)))
            }
            Link::Seeking(search) => {
                let source = search.await;
                self.link = peers.way_to(source).map_or(Link::Closed { is_broken: true }, |via| Link::Open {
                    source,
                    via,
                    line: Box::new(peers.open(via, Purpose::Read(self.topic.log.topic), &[])),
                });
            }
            Link::Open { source, via, line } => {
                while line.out.has_room()
                    && let Some(key) = self.unsent.pop_front()
                {
                    if let Some(seat) = self.seats.get_mut(&key) {
                        line.out.write(&Order::Attach(key, Box::new(seat.stand_in())), &[]);
                    }
                }
                let post = tokio::select! {
                    post = line.exchange() => post,
                    Ok(()) = self.routes.changed() => {
                        if peers.way_to(*source) != Some(*via) {
                            self.hang_up(false);
                        }
                        return;
                    }
                };
                let buffer_size = line.buffer_size;
                let event = match post {
                    Post::Sent => return,
                    Post::Came(head, tail) => dispatch::read(head, tail, self.topic.log),
                    Post::Ended => None,
                };
                match event {
                    Some(Event::Delivery(delivery)) => self.deliver(delivery, buffer_size),
                    Some(Event::Progress { key, through, .. }) => self.advance(key as u32, through),
                    Some(Event::Notice(key, notice)) => self.notify(key as u32, notice),
                    _ => self.reroute(),
                }
            }
        }
    }

    /// Its source may no longer lead, or have a replica.
    pub(crate) fn reroute(&mut self) {
        if let Link::Open { source, .. } = self.link {
            self.topic.doubt_leader(source);
            self.hang_up(true);
        }
    }

    fn hang_up(&mut self, is_broken: bool) {
        self.link = Link::Closed { is_broken };
        self.seats.values_mut().for_each(|seat| seat.credit = None);
        self.unsent = self.seats.keys().copied().collect();
    }

    fn deliver(&mut self, delivery: Delivery, buffer_size: usize) {
        let Delivery { stored_time, records, picks, is_urgent, .. } = delivery;
        let mut attended = Vec::new();
        for pick in &picks {
            let key = pick.key as u32;
            let Some(seat) = self.seats.get_mut(&key).filter(|seat| pick.position >= seat.reader.next) else {
                continue;
            };
            let subscription = &seat.reader.subscription;
            // Nothing was skipped, so it can go on from here after a break, however sparse its matches are.
            seat.reader.next = pick.position;
            if !seat.reader.is_wanted() || !self.recipients.has_room(seat.recipient) || subscription.is_closed() {
                attended.extend(self.unseat(key).map(Err));
                continue;
            }
            subscription.spend(pick.length);
            subscription.count_delivery();
            self.recipients.pick(seat.recipient, Pick { key: subscription.key, ..*pick }, is_urgent);
            (seat.reader.next, seat.reader.told) = (pick.position.saturating_add(1), pick.position);
            if seat.spend(pick.length) && !matches!(attended.last(), Some(Ok(last)) if *last == key) {
                attended.push(Ok(key));
            }
        }
        let mut entry = Entry::new(EntryKind::MESSAGES, 0, records);
        entry.stored_time = stored_time;
        self.recipients.send_all(&Source { log: self.topic.log, entry: &entry, buffer_size });
        // Only now, or a parked reader could get later messages before those picked above.
        attended.into_iter().for_each(|it| it.map_or_else(Reader::park, |key| self.replenish(key)));
    }

    /// Gives a stand-in that is low on credit what the subscription has, or parks its reader if that is nothing.
    fn replenish(&mut self, key: u32) {
        let (Some(seat), Link::Open { line, .. }) = (self.seats.get_mut(&key), &mut self.link) else { return };
        let (left, allowed) = (seat.credit.unwrap_or(0), seat.allowance());
        if allowed <= 0 {
            self.unseat(key).into_iter().for_each(Reader::park);
        } else if left <= allowed / 2 {
            seat.credit = Some(allowed);
            line.out.write(&Order::Credit(key, (allowed - left) as u32), &[]);
        }
    }

    fn advance(&mut self, key: u32, through: u64) {
        let Some(Seat { reader, .. }) = self.seats.get_mut(&key) else { return };
        reader.next = reader.next.max(through.saturating_add(1));
        let subscription = &reader.subscription;
        if subscription.is_closed() {
            self.unseat(key);
        } else if reader.is_on_group() {
            self.unseat(key).into_iter().for_each(Reader::park);
        } else if through > reader.told && subscription.client.outbox.has_room() {
            reader.told = through;
            subscription.client.send(Event::Progress { key: subscription.key, log: self.topic.log, through });
        }
    }

    fn notify(&mut self, key: u32, notice: Notice) {
        let Some(seat) = self.seats.get_mut(&key) else { return };
        let reader = &mut seat.reader;
        let through = match notice {
            Notice::Gap { .. } | Notice::Unevaluated { .. } if !reader.can_deliver() => {
                return self.unseat(key).into_iter().for_each(Reader::park);
            }
            Notice::Gap { gap, .. } if (gap.from.max(reader.next)..u64::MAX).contains(&gap.to) => {
                reader.next = reader.next.max(gap.from);
                reader.report_gap(gap.to + 1, gap.cause);
                gap.to
            }
            Notice::Unevaluated { message: ref unevaluated, .. } => {
                let position = unevaluated.position;
                reader.subscription.spend(Notice::CREDIT);
                reader.subscription.unevaluated.fetch_add(1, Relaxed);
                reader.subscription.notify(notice);
                position
            }
            Notice::Ended => {
                reader.next = reader.last.saturating_add(1);
                return self.unseat(key).into_iter().for_each(Reader::finish);
            }
            Notice::Refused(_) => {
                reader.note(State::Ended);
                reader.subscription.notify(notice);
                return drop(self.unseat(key));
            }
            // A deletion is told when this broker's own catalog has it.
            _ => return,
        };
        (reader.next, reader.told) = (through.saturating_add(1), through);
        if seat.spend(Notice::CREDIT) {
            self.replenish(key);
        }
    }
}

impl Seat {
    fn allowance(&self) -> i64 {
        self.reader.subscription.credit().min(MOST_CREDIT)
    }

    /// Says whether its stand-in is now low on credit.
    fn spend(&mut self, bytes: u32) -> bool {
        let left = self.credit.unwrap_or(0) - i64::from(bytes);
        self.credit = Some(left);
        left <= self.allowance().max(0) / 2
    }

    fn stand_in(&mut self) -> StandIn {
        // Some in any case, since it is a delivery that makes it look at the subscription's credit again.
        let credit = *self.credit.insert(self.allowance().max(1)) as u32;
        let Reader { subscription, next, last, .. } = &self.reader;
        StandIn {
            pattern: subscription.filter.pattern().to_string(),
            filters: subscription.filter.filters(),
            times: subscription.window().map(|it| (it.clock, it.times.start().as_micros(), it.times.end().as_micros())),
            next: *next,
            last: subscription.is_replay().then_some(*last),
            credit,
            hops: subscription.hops.saturating_add(1),
        }
    }
}

/// Every relay makes for the leader, so that their ways form a tree. The first broker with a replica serves them.
async fn find_source(topic: Arc<Topic>, is_retry: bool) -> BrokerId {
    if is_retry {
        sleep(PAUSE_AFTER_BREAK).await;
    }
    loop {
        let leader = topic.find_leader(Instant::now() + SEARCH).await.ok();
        match leader.or_else(|| topic.reachable_holders().into_iter().next()) {
            Some(source) => return source,
            None => sleep(PAUSE_AFTER_BREAK).await,
        }
    }
}
