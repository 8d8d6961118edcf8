//! Every session of this broker: how they begin, and how both ends come to agree that one is over.
//!
//! The opener numbers its sessions, so beginning one takes no handshake, and a higher number ends a lower. An ended
//! session leaves its number behind, so that no late packet revives it, and is reset until the other end confirms.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use tidings_wire::admin::BrokerId;

use super::line::LineEnd;
use super::link::Lane;
use super::packet::{Address, Body, Packet, Parcel};
use super::session::{Line, LineTable, MOST_LINES, Session, SessionKey};
use super::{Event, LineId};
use crate::{Class, Service, View};

/// Heartbeats that a session outlives its route, which is enough to replace a closed link.
const GRACE: u32 = 3;
/// Heartbeats for which an earlier life of a broker is remembered, in case its packets or adverts are still about.
pub(super) const REMEMBERED: u32 = 600;
/// Where members are forgotten, the numbers of their ended sessions are kept until there are so many.
const MOST_SLOTS: usize = 8192;

#[derive(Debug, Default)]
struct Slot {
    number: u64,
    live: Option<Session>,
    owes_reset: bool,
    /// Heartbeats without a route.
    away_for: u32,
    /// Heartbeats with a route to another life of the peer.
    outlived_for: u32,
}

#[derive(Debug)]
pub(super) struct Exchange {
    me: (BrokerId, u64),
    largest: usize,
    slots: BTreeMap<SessionKey, Slot>,
    last_session: u64,
    table: LineTable,
    /// Sessions that may have something to send.
    stirred: BTreeSet<SessionKey>,
    /// No session's deadline is earlier.
    deadline: Option<Duration>,
    /// Packets to be routed.
    pub(super) outgoing: Vec<(BrokerId, Lane, Parcel)>,
}

impl Exchange {
    pub(super) fn new(me: (BrokerId, u64), largest: usize) -> Self {
        let (slots, table, stirred, outgoing) = Default::default();
        Self { me, largest, slots, last_session: 0, table, stirred, deadline: None, outgoing }
    }

    /// A line that cannot be opened gets an id that no line has, and so is broken.
    pub(super) fn open(
        &mut self,
        view: &View,
        to: BrokerId,
        (service, class): (Service, Class),
        events: &mut VecDeque<Event>,
    ) -> LineId {
        let id = self.table.new_id();
        if let Some(remote) = view.reachable.get(&to) {
            let key = SessionKey { class, peer: to, incarnation: remote.incarnation, is_mine: true };
            let slot = self.slots.entry(key).or_default();
            let session = slot.live.get_or_insert_with(|| {
                self.last_session += 1;
                (slot.number, slot.owes_reset, slot.away_for) = (self.last_session, false, 0);
                Session::new()
            });
            if session.line_count() < MOST_LINES {
                let line = Line { end: LineEnd::opening(service), session: key, number: id.0, has_turn: false };
                session.add(&mut self.table, id, line);
                self.stirred.insert(key);
                return id;
            }
        }
        events.extend([Event::Readable(id), Event::Writable(id)]);
        id
    }

    pub(super) fn line(&self, id: LineId) -> Option<&LineEnd> {
        self.table.lines.get(&id).map(|line| &line.end)
    }

    /// Changes a line, unless it is gone.
    pub(super) fn with_line<T>(&mut self, id: LineId, change: impl FnOnce(&mut LineEnd) -> T) -> Option<T> {
        let line = self.table.lines.get_mut(&id)?;
        let (outcome, key, is_over) = (change(&mut line.end), line.session, line.end.is_over());
        if let Some(session) = self.slots.get_mut(&key).and_then(|slot| slot.live.as_mut()) {
            if session.review(&mut self.table, id) {
                self.stirred.insert(key);
            }
        } else if is_over {
            self.table.lines.remove(&id);
        }
        Some(outcome)
    }

    pub(super) fn is_quiet(&self) -> bool {
        self.slots.values().filter_map(|slot| slot.live.as_ref()).all(Session::is_quiet)
    }

    pub(super) fn deadline(&self) -> Option<Duration> {
        self.deadline
    }

    /// Takes a packet from a broker that can be reached.
    pub(super) fn handle(&mut self, now: Duration, address: &Address, body: Body<'_>, events: &mut VecDeque<Event>) {
        let (peer, incarnation) = address.from;
        let key = SessionKey { class: address.class, peer, incarnation, is_mine: !address.is_from_opener };
        let slot = self.slots.entry(key).or_default();
        if !key.is_mine && address.session > slot.number {
            let earlier = std::mem::replace(slot, Slot { number: address.session, ..Slot::default() });
            earlier.live.into_iter().for_each(|session| session.end(&mut self.table, events));
            slot.live = Some(Session::new());
        }
        let is_current = address.session == slot.number;
        let mut answer = |body| {
            let packet = Packet::Routed(address_of(self.me, key, address.session), body);
            self.outgoing.push((peer, Lane::Urgent, packet.encode()));
        };
        match (body, slot.live.as_mut().filter(|_| is_current)) {
            (Body::Reset, _) => {
                if is_current {
                    slot.end(&mut self.table, events);
                    slot.owes_reset = false;
                }
                answer(Body::ResetDone);
            }
            (Body::ResetDone, _) => slot.owes_reset &= !is_current,
            (_, None) => answer(Body::Reset),
            (Body::Ack { next, echo, held }, Some(session)) => session.outbound.acknowledge(now, next, echo, held),
            (Body::Segment { sequence, stamp, items }, Some(session)) => {
                if session.inbound.receive(now, sequence, stamp, items) {
                    let mut outcome = session.read(key, items, self.largest, &mut self.table, events);
                    while outcome.is_ok()
                        && let Some(items) = session.inbound.take_early()
                    {
                        outcome = session.read(key, &items, self.largest, &mut self.table, events);
                    }
                    if let Err(cause) = outcome {
                        tracing::warn!(broker = peer.0, %cause, "a broker broke the protocol, which ends its lines");
                        slot.end(&mut self.table, events);
                    }
                }
            }
        }
        self.stirred.insert(key);
    }

    /// Ends sessions with brokers that have restarted, and probes those whose way has changed.
    pub(super) fn reroute(
        &mut self,
        view: &View,
        has_changed: impl Fn(BrokerId) -> bool,
        events: &mut VecDeque<Event>,
    ) {
        for (key, slot) in &mut self.slots {
            let Some(remote) = view.reachable.get(&key.peer) else { continue };
            if remote.incarnation != key.incarnation {
                slot.end(&mut self.table, events);
            } else if let Some(session) = slot.live.as_mut().filter(|_| has_changed(key.peer)) {
                session.outbound.probe();
                self.stirred.insert(*key);
            }
        }
    }

    pub(super) fn tick(&mut self, view: &View, removed: &BTreeSet<BrokerId>, events: &mut VecDeque<Event>) {
        self.slots.retain(|key, slot| {
            match view.reachable.get(&key.peer) {
                None => slot.away_for = slot.away_for.saturating_add(1),
                Some(remote) if remote.incarnation != key.incarnation => slot.outlived_for += 1,
                Some(_) => {
                    (slot.away_for, slot.outlived_for) = (0, 0);
                    if slot.owes_reset {
                        let reset = Packet::Routed(address_of(self.me, *key, slot.number), Body::Reset);
                        self.outgoing.push((key.peer, Lane::Urgent, reset.encode()));
                    }
                }
            }
            let is_forgotten = removed.contains(&key.peer) || slot.outlived_for > REMEMBERED;
            if is_forgotten || slot.away_for >= GRACE {
                slot.end(&mut self.table, events);
            }
            !is_forgotten
        });
    }

    pub(super) fn forget_absent(&mut self) {
        if self.slots.len() > MOST_SLOTS {
            self.slots.retain(|_, slot| slot.away_for <= REMEMBERED || slot.live.is_some());
        }
    }

    pub(super) fn handle_timeout(&mut self, now: Duration) {
        if self.deadline.take_if(|deadline| *deadline <= now).is_none() {
            return;
        }
        for (key, slot) in &mut self.slots {
            if let Some(session) = slot.live.as_mut().filter(|session| session.deadline().is_some()) {
                if session.outbound.probe_at().is_some_and(|due| due <= now) {
                    session.outbound.probe();
                }
                self.stirred.insert(*key);
            }
        }
    }

    /// Puts all that is due into [`Exchange::outgoing`].
    pub(super) fn flush(&mut self, now: Duration) {
        while let Some(key) = self.stirred.pop_first() {
            let Some(Slot { number, live: Some(session), .. }) = self.slots.get_mut(&key) else { continue };
            let address = address_of(self.me, key, *number);
            session.fill(&mut self.table);
            let before = self.outgoing.len();
            while let Some((sequence, stamp, rest)) = session.outbound.next_due(now) {
                let head = Packet::Routed(address, Body::Segment { sequence, stamp, items: &[] }).encode().head;
                self.outgoing.push((key.peer, key.class.into(), Parcel { head, rest }));
            }
            if session.inbound.ack_at().is_some_and(|due| due <= now || self.outgoing.len() > before) {
                let (next, echo, held) = session.inbound.acknowledge();
                let ack = Packet::Routed(address, Body::Ack { next, echo, held: &held });
                self.outgoing.push((key.peer, Lane::Urgent, ack.encode()));
            }
            self.deadline = self.deadline.into_iter().chain(session.deadline()).min();
        }
    }
}

impl Slot {
    fn end(&mut self, table: &mut LineTable, events: &mut VecDeque<Event>) {
        if let Some(session) = self.live.take() {
            session.end(table, events);
            self.owes_reset = true;
        }
    }
}

fn address_of(me: (BrokerId, u64), key: SessionKey, session: u64) -> Address {
    let to = (key.peer, key.incarnation);
    Address { hops_left: u8::MAX, class: key.class, is_from_opener: key.is_mine, from: me, to, session }
}
