//! A queue's turn: it hands out what its consumers can take, and says what it must wait for.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use bytes::Bytes;
use hashbrown::HashMap;
use tidings_wire::{Grasp, Notes, Notice, Record, build};

use super::{Death, ErrandState, Item, Lease, NEVER, Now, Opening, Out, Queue, Whereabouts};
use crate::client::Client;
use crate::durable::dead_letter::DeadLetter;
use crate::durable::keys::KeyReader;
use crate::durable::shelf::{Shelf, Spot, Stretch};
use crate::durable::{Durable, span};
use crate::event::{Delivery, Event, Pick};
use crate::subscription::Subscription;

pub(super) const LONGEST_WARMING: Duration = Duration::from_secs(1);

/// With this many messages in back-off, dying or behind their keys, a queue takes no more from its backlog.
const MOST_SET_ASIDE: u64 = 16_384;

/// The most messages, and about the most bytes, in one errand.
const ERRAND_MESSAGES: usize = 512;
const ERRAND_BYTES: usize = 1 << 20;

/// How soon to look again at something that gives no signal.
const GLANCE: Duration = Duration::from_millis(10);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(1);
/// An expiry is by the wall clock, which may be set.
const LONGEST_SLEEP: Duration = Duration::from_secs(60);

/// Work that a queue cannot do under its desk's lock. Each names the queue's scan, which a seek replaces.
pub(in crate::durable) enum Errand {
    ReadKeys { scan: u64, reader: Arc<KeyReader>, records: Vec<(u64, Bytes)> },
    Bury { scan: u64, durable: Arc<Durable>, grasp: Grasp, letters: Vec<DeadLetter>, has_failed: bool },
}

/// What the queues of a desk share in one turn.
pub(in crate::durable) struct Turn<'a> {
    pub(in crate::durable) now: Now,
    pub(in crate::durable) shelf: &'a Shelf,
    /// How many more messages may be dealt with before the lock is given up.
    pub(in crate::durable) budget: usize,
    pub(in crate::durable) errands: Vec<Errand>,
    pub(in crate::durable) room_for_errands: usize,
    /// What has been picked for each client, by its id, and the size of the buffer that it lies in.
    parcels: HashMap<u64, (Arc<Client>, Delivery, usize)>,
}

/// What a queue waits for after its turn, besides its consumers.
#[derive(Default)]
pub(in crate::durable) struct Wait {
    /// A position that is not on the shelf.
    pub(in crate::durable) position: Option<u64>,
    pub(in crate::durable) until: Option<Instant>,
    pub(in crate::durable) room_for_errand: bool,
}

impl Wait {
    fn wake_at(&mut self, time: Instant) {
        self.until = Some(self.until.map_or(time, |until| until.min(time)));
    }
}

impl<'a> Turn<'a> {
    pub(in crate::durable) fn new(now: Now, shelf: &'a Shelf, budget: usize, room_for_errands: usize) -> Self {
        Self { now, shelf, budget, errands: Vec::new(), room_for_errands, parcels: HashMap::new() }
    }

    fn pick(&mut self, queue: &Queue, to: &Subscription, stretch: &Stretch, spot: Spot, notes: Notes, is_urgent: bool) {
        let is_unordered = queue.durable.settings().group;
        let fits = |delivery: &Delivery| {
            delivery.records.as_ptr() == stretch.records.as_ptr()
                && (delivery.notes, delivery.is_urgent, delivery.is_unordered) == (notes, is_urgent, is_unordered)
        };
        let pick = Pick { key: to.key, position: spot.position, start: spot.start, length: spot.length };
        match self.parcels.get_mut(&to.client.id) {
            Some((_, delivery, _)) if fits(delivery) => delivery.picks.push(pick),
            _ => {
                let delivery = Delivery::new(queue.topic.log, stretch.stored_time, stretch.records.clone(), vec![pick]);
                let parcel =
                    (to.client.clone(), Delivery { notes, is_urgent, is_unordered, ..delivery }, stretch.buffer_size);
                self.parcels.insert(to.client.id, parcel).into_iter().for_each(send);
            }
        }
    }

    /// Sends all that has been picked.
    pub(in crate::durable) fn send(&mut self) {
        self.parcels.drain().for_each(|(_, parcel)| send(parcel));
    }
}

fn send((client, mut delivery, buffer_size): (Arc<Client>, Delivery, usize)) {
    client.delivered.fetch_add(delivery.picks.len() as u64, Relaxed);
    delivery.detach_if_sparse(buffer_size);
    client.outbox.push(Event::Delivery(delivery));
}

impl Queue {
    pub(in crate::durable) fn serve(&mut self, turn: &mut Turn<'_>) -> Wait {
        let (now, mut wait) = (turn.now, Wait::default());
        if self.leases_checked_at.is_some_and(|time| time <= now.instant) {
            self.check_leases(now);
        }
        while let Some(&(until, position)) = self.delayed.first().filter(|(until, _)| *until <= now.instant) {
            self.delayed.remove(&(until, position));
            self.out.get(&position).map(|out| out.item).into_iter().for_each(|item| self.offer_again(item));
        }
        self.warming_until.take_if(|until| *until <= now.instant || self.scan.is_at_rest());
        self.expire(turn, &mut wait);
        if self.opening == Opening::Done && self.warming_until.is_none() {
            self.hand_out(turn, &mut wait);
            // Others are at the front now.
            self.expire(turn, &mut wait);
        }
        self.find_errand(turn, &mut wait);
        self.pace_scans();

        let delayed = self.delayed.first().map(|&(until, _)| until);
        [delayed, self.leases_checked_at, self.warming_until].into_iter().flatten().for_each(|time| wait.wake_at(time));
        wait
    }

    fn has_room_to_set_aside(&self) -> bool {
        (self.out.len() as u64 - self.leases) < MOST_SET_ASIDE
    }

    /// Drops what has expired at the front, with or without a consumer, so that it is neither lag nor kept.
    fn expire(&mut self, turn: &mut Turn<'_>, wait: &mut Wait) {
        while let Some((item, run_end)) = self.backlog.next_to_expire() {
            if item.expires > turn.now.time {
                return wait.wake_at(turn.now.instant + item.expires.since(turn.now.time).min(LONGEST_SLEEP));
            } else if turn.budget == 0 || !self.has_room_to_set_aside() {
                return;
            }
            turn.budget -= 1;
            self.drop_expired(item, run_end, turn.now);
        }
    }

    fn drop_expired(&mut self, item: Item, run_end: u64, now: Now) {
        if self.durable.settings().group {
            self.take_from_backlogs(item.position);
            self.durable.life.expired.fetch_add(1, Relaxed);
            self.give_up(item, Death::expired());
        } else {
            self.durable.life.expired.fetch_add(run_end - item.position, Relaxed);
            self.acknowledge(item.position..run_end, now);
        }
    }

    fn take_from_backlogs(&mut self, position: u64) {
        self.backlog.remove(position..position + 1);
        self.keyed.iter_mut().for_each(|keyed| _ = keyed.fronts.remove(position..position + 1));
    }

    /// Gives the consumers a message each in turn, until none can have one.
    fn hand_out(&mut self, turn: &mut Turn<'_>, wait: &mut Wait) {
        let is_group = self.durable.settings().group;
        let (mut idle, mut delivered) = (0, 0);
        // A plain durable keeps its order: nothing passes a message in back-off.
        while idle < self.holders.len() && turn.budget > 0 && (is_group || self.delayed.is_empty()) {
            self.next_holder %= self.holders.len();
            let at = self.next_holder;
            let (notice, item) = (self.next_notice(), self.next_item(at, turn, wait));
            let holder = &self.holders[at];
            if holder.has_left || (notice.is_none() && item.is_none()) {
                idle += 1;
            } else if !holder.can_take() {
                holder.consumer.await_in(&holder.subscription, &self.topic);
                idle += 1;
            } else if let Some(last) = notice {
                self.tell(at, last, turn);
                idle = 0;
            } else if let Some(item) = item {
                let Some((stretch, spot)) = turn.shelf.get(item.position) else {
                    // It keeps its turn.
                    wait.position = Some(item.position);
                    break;
                };
                (idle, turn.budget) = (0, turn.budget - 1);
                delivered += u64::from(self.lease(at, item, stretch, spot, turn));
            }
            self.next_holder += 1;
        }
        self.durable.life.delivered.fetch_add(delivered, Relaxed);
    }

    fn next_notice(&self) -> Option<u64> {
        let (&last, untold) = self.notices.iter().find(|(_, untold)| untold.holder.is_none())?;
        (self.durable.settings().group || self.backlog.first().is_none_or(|first| untold.first < first)).then_some(last)
    }

    fn tell(&mut self, at: usize, last: u64, turn: &mut Turn<'_>) {
        let Some(untold) = self.notices.get_mut(&last) else { return };
        let subscription = &self.holders[at].subscription;
        turn.send();
        turn.budget -= 1;
        untold.holder = Some(subscription.id);
        subscription.spend(Notice::CREDIT);
        subscription.notify(untold.notice.clone());
    }

    fn next_item(&mut self, at: usize, turn: &mut Turn<'_>, wait: &mut Wait) -> Option<Item> {
        let (time, aging) = (turn.now.time, span(self.durable.settings().aging_ms));
        if let Some(keyed) = &self.keyed {
            return keyed.fronts.next(time, None);
        } else if !self.has_room_to_set_aside() {
            return None;
        }
        let Some(view) = &mut self.holders[at].view else { return self.backlog.next(time, aging) };
        loop {
            let position = view.candidates.next(time, aging)?.position;
            if let Some(item) = self.backlog.get(position) {
                return Some(item);
            } else if position >= self.scan.reached() {
                wait.wake_at(turn.now.instant + GLANCE);
                return None;
            }
            view.candidates.remove(position..position + 1);
            if !self.out.contains_key(&position) {
                view.matches.remove(position..position + 1);
            }
        }
    }

    /// Says whether the message was delivered.
    fn lease(&mut self, at: usize, item: Item, stretch: &Stretch, spot: Spot, turn: &mut Turn<'_>) -> bool {
        let (position, now) = (item.position, turn.now);
        let record = (item.expires != NEVER || self.keyed.is_some() || !self.durable.settings().group)
            .then(|| Record::read(stretch.bytes(spot)).ok())
            .flatten();
        if item.expires != NEVER && record.and_then(|record| record.expiry()).is_some_and(|expiry| expiry <= now.time) {
            self.drop_expired(item, position + 1, now);
            return false;
        } else if !self.holders[at].consumer.take_one() {
            return false;
        }
        self.take_from_backlogs(position);
        let (subscription, until) =
            (&self.holders[at].subscription, self.deadline().map(|deadline| now.instant + deadline));
        (self.last_lease, self.leases) = (self.last_lease + 1, self.leases + 1);
        let lease = Lease { holder: subscription.id, number: self.last_lease, until };
        self.out.insert(position, Out { item, place: Whereabouts::Leased(lease) });
        self.leases_checked_at = self.leases_checked_at.into_iter().chain(until).min();

        let notes = build!(Notes { earlier_deliveries: self.tries(position).deliveries });
        if notes.is_redelivered() {
            self.durable.life.redelivered.fetch_add(1, Relaxed);
        }
        subscription.spend(spot.length);
        subscription.count_delivery();
        let priority = record.map_or(item.priority, |record| record.priority());
        turn.pick(self, subscription, stretch, spot, notes, priority.is_urgent());
        true
    }

    fn find_errand(&mut self, turn: &mut Turn<'_>, wait: &mut Wait) {
        let needs_keys =
            self.keyed.is_some() && !self.holders.is_empty() && self.backlog.len() > 0 && self.has_room_to_set_aside();
        let may_bury = match self.errand {
            ErrandState::Running => return,
            ErrandState::PausedUntil(time) if time > turn.now.instant => {
                wait.wake_at(time);
                false
            }
            _ => !self.dying.is_empty(),
        };
        if !may_bury && !needs_keys {
            return;
        } else if turn.errands.len() >= turn.room_for_errands {
            return wait.room_for_errand = true;
        }
        let errand = if may_bury { self.burial(turn.shelf, wait) } else { self.key_reading(turn.shelf, wait) };
        if let Some(errand) = errand {
            self.errand = ErrandState::Running;
            turn.errands.push(errand);
        }
    }

    fn burial(&self, shelf: &Shelf, wait: &mut Wait) -> Option<Errand> {
        let letter = |(position, record)| match &self.out.get(&position)?.place {
            Whereabouts::Dying(death) => Some(DeadLetter {
                position,
                record,
                death: (**death).clone(),
                deliveries: self.tries(position).deliveries,
            }),
            _ => None,
        };
        let letters = gather(self.dying.iter().copied(), shelf, wait)?.into_iter().filter_map(letter).collect();
        Some(Errand::Bury {
            scan: self.scan.key(),
            durable: self.durable.clone(),
            grasp: self.grasp(),
            letters,
            has_failed: self.errand != ErrandState::None,
        })
    }

    fn key_reading(&mut self, shelf: &Shelf, wait: &mut Wait) -> Option<Errand> {
        let records = gather(self.backlog.ranges().flatten(), shelf, wait)?;
        for item in records.iter().filter_map(|&(position, _)| self.backlog.get(position)).collect::<Vec<_>>() {
            self.backlog.remove(item.position..item.position + 1);
            self.out.insert(item.position, Out { item, place: Whereabouts::Waiting });
        }
        Some(Errand::ReadKeys { scan: self.scan.key(), reader: self.durable.key.clone()?, records })
    }

    pub(in crate::durable) fn keys_read(&mut self, keys: &[(u64, Option<u64>)]) {
        self.errand = ErrandState::None;
        let Some(keyed) = &mut self.keyed else { return };
        for &(position, key) in keys {
            if let Some(out) = self.out.get(&position)
                && key.is_none_or(|key| keyed.lines.join(position, key))
            {
                keyed.fronts.insert(out.item);
            }
        }
    }

    /// The transaction that moves these dead letters has committed, or has failed.
    pub(in crate::durable) fn buried(&mut self, positions: Option<&[u64]>, now: Now) {
        let Some(positions) = positions else {
            return self.errand = ErrandState::PausedUntil(now.instant + PAUSE_AFTER_FAILURE);
        };
        self.errand = ErrandState::None;
        self.durable.life.dead_letters.fetch_add(positions.len() as u64, Relaxed);
        // The transaction acknowledges them when it is carried on, and that may be held up.
        positions.iter().for_each(|&position| self.acknowledge(position..position + 1, now));
    }
}

/// The first of `positions` and as many after it as are on the shelf and fit in an errand.
fn gather(positions: impl Iterator<Item = u64>, shelf: &Shelf, wait: &mut Wait) -> Option<Vec<(u64, Bytes)>> {
    let (mut records, mut bytes) = (Vec::new(), 0);
    for position in positions.take(ERRAND_MESSAGES) {
        match shelf.get(position) {
            Some((stretch, spot)) if bytes < ERRAND_BYTES => {
                bytes += spot.length as usize;
                records.push((position, stretch.shared_bytes(spot)));
            }
            None if records.is_empty() => {
                wait.position.get_or_insert(position);
                return None;
            }
            _ => break,
        }
    }
    Some(records)
}
