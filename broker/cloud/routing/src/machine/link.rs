//! One link: whether it lives, and what waits to cross it.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use tidings_wire::admin::BrokerId;

use super::gauge::Gauge;
use super::packet::{Edition, Heartbeat, Packet, Parcel};
use super::topology::Topology;
use crate::{Class, Config, Traffic};

/// The bytes that may wait in each lane. More are dropped, and their sender tries again.
const MOST_WAITING: [usize; 3] = [1 << 20, 16 << 20, 32 << 20];
/// What a waiting packet is charged beside its bytes.
const PARCEL_COST: usize = 128;
/// Adverts share a packet up to this size.
const ADVERT_BYTES: usize = 16 << 10;
const MOST_LEARNED: usize = 2048;

/// In the order in which they are served.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Lane {
    Control,
    Urgent,
    Bulk,
}

impl From<Class> for Lane {
    fn from(class: Class) -> Self {
        match class {
            Class::Urgent => Self::Urgent,
            Class::Bulk => Self::Bulk,
        }
    }
}

/// What both ends know of how a link came about.
#[derive(Clone, Copy, Debug)]
pub(super) struct Origin {
    pub(super) peer: BrokerId,
    pub(super) incarnation: u64,
    pub(super) dialler: BrokerId,
    /// Rises with each dial.
    pub(super) serial: u64,
    pub(super) transport: &'static str,
    /// It was dialled at a seed, so an operator has chosen its transport.
    pub(super) is_asked_for: bool,
}

#[derive(Debug)]
pub(super) struct Link {
    pub(super) origin: Origin,
    pub(super) opened_at: Duration,
    pub(super) gauge: Gauge,
    pub(super) sent: Traffic,
    pub(super) received: Traffic,
    /// The owner has been told of packets, and has not yet taken the last.
    pub(super) is_announced: bool,
    heard_at: Duration,
    hears: bool,
    is_heard: bool,
    /// In heartbeats, which do not count a pause of this process.
    down_for: u32,
    lanes: [(VecDeque<Parcel>, usize); 3],
    /// The brokers whose adverts the neighbour may lack, and when to send each.
    owed: BTreeMap<BrokerId, Duration>,
    learned: Vec<(BrokerId, Edition)>,
}

impl Link {
    /// It begins up, since the greetings have crossed it both ways.
    pub(super) fn new(now: Duration, origin: Origin, (sent, received): (Traffic, Traffic)) -> Self {
        Self {
            origin,
            opened_at: now,
            gauge: Gauge::new(now),
            sent,
            received,
            is_announced: false,
            heard_at: now,
            hears: true,
            is_heard: true,
            down_for: 0,
            lanes: Default::default(),
            owed: BTreeMap::new(),
            learned: Vec::new(),
        }
    }

    pub(super) fn is_up(&self) -> bool {
        self.hears && self.is_heard
    }

    /// Down for so long that a new connection would recover sooner than the transport's back-off lets this one.
    pub(super) fn is_hopeless(&self) -> bool {
        self.down_for > 14
    }

    /// Which of two links to one broker stays. Both ends come to the same answer, in whichever order they see them.
    pub(super) fn yields_to(&self, new: &Origin) -> bool {
        let old = &self.origin;
        if old.incarnation != new.incarnation {
            true
        } else if old.transport != new.transport && old.is_asked_for != new.is_asked_for {
            new.is_asked_for || !self.is_up()
        } else if old.dialler == new.dialler {
            new.serial > old.serial
        } else {
            new.dialler < old.dialler || !self.is_up()
        }
    }

    /// On a slow link one packet may take longer than the timeout.
    pub(super) fn hear_bytes(&mut self, now: Duration) {
        self.heard_at = now;
    }

    /// Any packet is a sign of life, so a heartbeat that waits behind bulk is not missed.
    pub(super) fn hear(&mut self, now: Duration, packet: &Packet<'_>, length: usize) {
        (self.heard_at, self.hears) = (now, true);
        self.gauge.count_received(length);
        match packet {
            Packet::Routed(..) => self.received.lines += length as u64,
            _ => self.received.control += length as u64,
        }
        if let Packet::Heartbeat(beat @ Heartbeat { hears, .. }) = packet
            && self.gauge.hear(now, beat)
        {
            self.is_heard = *hears;
        }
    }

    /// Judges the link and sends a heartbeat. For `paused`, this process did not run.
    pub(super) fn tick(&mut self, now: Duration, paused: Duration, config: &Config) {
        self.heard_at = now.min(self.heard_at + paused);
        if paused > config.heartbeat() / 2 {
            self.gauge.resume(now);
        }
        // The next tick would be too late.
        let patience = config.link_timeout.saturating_sub(config.heartbeat()) + 2 * self.gauge.round_trip();
        self.hears = now - self.heard_at <= patience;
        self.down_for = if self.is_up() { 0 } else { self.down_for + 1 };
        if !self.is_up() {
            self.lanes = Default::default();
        }
        let beat = self.gauge.beat(now, self.hears);
        self.push(Lane::Control, Packet::Heartbeat(beat).encode());
    }

    pub(super) fn push(&mut self, lane: Lane, parcel: Parcel) {
        let (queue, bytes) = &mut self.lanes[lane as usize];
        if *bytes < MOST_WAITING[lane as usize] {
            *bytes += parcel.len() + PARCEL_COST;
            queue.push_back(parcel);
        }
    }

    pub(super) fn has_waiting(&self) -> bool {
        self.lanes.iter().any(|(queue, _)| !queue.is_empty())
    }

    pub(super) fn has_urgent(&self) -> bool {
        self.lanes[..Lane::Bulk as usize].iter().any(|(queue, _)| !queue.is_empty())
    }

    pub(super) fn pop(&mut self) -> Option<Parcel> {
        let lane = self.lanes.iter().position(|(queue, _)| !queue.is_empty())?;
        let (queue, bytes) = &mut self.lanes[lane];
        let parcel = queue.pop_front()?;
        *bytes -= parcel.len() + PARCEL_COST;
        let counter = if lane == Lane::Control as usize { &mut self.sent.control } else { &mut self.sent.lines };
        *counter += parcel.len() as u64;
        Some(parcel)
    }

    pub(super) fn owe(&mut self, origin: BrokerId) {
        self.owed.insert(origin, Duration::ZERO);
    }

    pub(super) fn settle_debt(&mut self, origin: BrokerId) {
        self.owed.remove(&origin);
    }

    pub(super) fn confirm(&mut self, origin: BrokerId, edition: Edition) {
        if self.learned.len() < MOST_LEARNED {
            self.learned.push((origin, edition));
        }
    }

    /// Queues confirmations, and the adverts that are due. Those are sent until they are confirmed.
    pub(super) fn flood(&mut self, now: Duration, topology: &Topology, config: &Config) {
        if !self.learned.is_empty() {
            let learned = Packet::Learned(std::mem::take(&mut self.learned));
            self.push(Lane::Control, learned.encode());
        }
        if self.owed.is_empty() || !self.is_up() {
            return;
        }
        let again = now + config.heartbeat() + 2 * self.gauge.round_trip();
        let mut batches = vec![(Vec::new(), 0)];
        self.owed.retain(|origin, due| {
            let Some(advert) = topology.advert(*origin) else { return false };
            if *due <= now {
                *due = again;
                match batches.last_mut() {
                    Some((batch, bytes)) if *bytes < ADVERT_BYTES => {
                        batch.push(advert.clone());
                        *bytes += advert.encoded_len();
                    }
                    _ => batches.push((vec![advert.clone()], advert.encoded_len())),
                }
            }
            true
        });
        for (batch, _) in batches.into_iter().filter(|(batch, _)| !batch.is_empty()) {
            self.push(Lane::Control, Packet::Adverts(batch).encode());
        }
    }
}
