//! Routing without I/O: events and the time go in, and events and packets come out.
//!
//! After any input, take every [`Machine::poll_event`], and then call [`Machine::handle_timeout`] at
//! [`Machine::poll_timeout`]. The time is a duration since any origin, and never falls. A link may lose, delay, repeat
//! and reorder packets, but must not alter them. A call that names a link or line that is gone is harmless.

mod dialler;
mod exchange;
mod gauge;
mod handshake;
mod line;
mod link;
mod packet;
mod session;
mod stream;
mod topology;

use std::cmp::Ordering;
use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tidings_wire::admin::BrokerId;

use self::dialler::Dialler;
use self::exchange::Exchange;
pub use self::handshake::Greeting;
use self::line::LineEnd;
use self::link::{Lane, Link};
use self::packet::{Address, Advert, Body, Edge, Packet};
use self::topology::Topology;
use crate::{Class, Config, Directory, LinkFigures, Remote, Service, Status, Traffic, View};

/// Adverts are made, passed on and turned into routes at most this often, so that a burst of them is handled as one.
const SETTLING_PACE: Duration = Duration::from_millis(5);
/// A change of load is told if it is this large, and at most this often.
const LOAD_STEP: u8 = 10;
const LOAD_PACE: Duration = Duration::from_secs(2);

/// A link or a dial. No id is given twice by one machine.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LinkId(u64);

/// This broker's end of a line. No id is given twice by one machine.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LineId(u64);

/// What the machine's owner has to do or know.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Event {
    /// Connect and greet. Then call [`Machine::handle_answer`], or [`Machine::handle_closed`] if that fails.
    Dial {
        /// The id of the link to be.
        link: LinkId,
        /// Where to connect.
        url: String,
        /// For the other end's [`Machine::accept`].
        greeting: Greeting,
    },
    /// Close this link, or give up this dial.
    Close(LinkId),
    /// [`Machine::poll_packet`] has something. This comes again only once that has run dry.
    Transmit(LinkId),
    /// [`Machine::view`] has changed.
    ViewChanged,
    /// Another broker has opened a line.
    Incoming {
        /// This end of it.
        line: LineId,
        /// The opener.
        from: BrokerId,
        /// What it is for.
        service: Service,
    },
    /// [`Machine::receive`] has a message or the end. For messages, this comes again only once all have been taken.
    Readable(LineId),
    /// A line that was full has room, or a line takes no more messages.
    Writable(LineId),
}

/// What a line has to be read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Received {
    /// The next message.
    Message(Bytes),
    /// Nothing until [`Event::Readable`].
    Nothing,
    /// The other end has finished, or the line has broken.
    Ended,
}

/// Why a line did not take a message.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SendError {
    /// Here is the message back, to be sent after [`Event::Writable`].
    #[error("the other end has too much unread; wait until the line is writable")]
    Full(Bytes),
    /// The line has broken, or one of its ends has closed this direction.
    #[error("the line is closed; open another")]
    Closed,
    /// It is over [`Config::message_size`].
    #[error("a message is too large for a line between brokers; raise limits.message_size")]
    TooLarge,
}

/// One broker's links, routes and lines.
#[derive(Debug)]
pub struct Machine {
    config: Config,
    incarnation: u64,
    events: VecDeque<Event>,
    tick_at: Duration,

    dialler: Dialler,
    links: BTreeMap<LinkId, Link>,
    last_link: u64,
    neighbours: BTreeMap<BrokerId, LinkId>,
    /// Sent and received on closed links.
    earlier_traffic: BTreeMap<BrokerId, (Traffic, Traffic)>,
    is_removed: bool,

    status: Status,
    told_load: (u8, Duration),
    topology: Topology,
    /// Something may have to be advertised or passed on, not before `settle_at`.
    is_unsettled: bool,
    settle_at: Duration,
    are_routes_stale: bool,
    view: Arc<View>,
    first_links: BTreeMap<BrokerId, LinkId>,

    exchange: Exchange,
}

impl Machine {
    /// The incarnation tells this life of the broker from its others: give a new number at each start.
    pub fn new(mut config: Config, incarnation: u64, now: Duration) -> Self {
        config.message_size = config.message_size.min(u32::MAX as usize);
        Self {
            incarnation,
            events: VecDeque::new(),
            tick_at: now + config.heartbeat(),
            dialler: Dialler::new(config.me),
            links: BTreeMap::new(),
            last_link: 0,
            neighbours: BTreeMap::new(),
            earlier_traffic: BTreeMap::new(),
            is_removed: false,
            status: Status::default(),
            told_load: (0, now),
            topology: Topology::new(config.me, incarnation),
            is_unsettled: false,
            settle_at: now,
            are_routes_stale: false,
            view: Arc::default(),
            first_links: BTreeMap::new(),
            exchange: Exchange::new((config.me, incarnation), config.message_size),
            config,
        }
    }

    /// Says which brokers there are.
    pub fn set_directory(&mut self, now: Duration, directory: Directory) {
        if directory != *self.dialler.directory() {
            self.topology.forget(&directory.removed);
            self.earlier_traffic.retain(|broker, _| directory.members.contains_key(broker));
            self.dialler.set_directory(now, directory);
            self.tend_links(now);
            self.reconsider();
        }
    }

    /// Says what to tell the others of this broker.
    pub fn set_status(&mut self, status: Status) {
        self.status = Status { load: status.load.min(100), ..status };
        self.is_unsettled = true;
    }

    /// The brokers that can be reached.
    pub fn view(&self) -> &Arc<View> {
        &self.view
    }

    /// This broker's links, in the order of their neighbours.
    pub fn links(&self) -> Vec<LinkFigures> {
        let figures = |(&to, id)| {
            let link: &Link = &self.links[id];
            let (sent, received) = (link.sent, link.received);
            LinkFigures {
                to,
                transport: link.origin.transport,
                is_up: link.is_up(),
                quality: link.gauge.quality(),
                sent,
                received,
            }
        };
        self.neighbours.iter().map(figures).collect()
    }

    /// Opens a line. If there is no route, it is broken from the start.
    pub fn open(&mut self, to: BrokerId, service: Service, class: Class) -> LineId {
        self.exchange.open(&self.view, to, (service, class), &mut self.events)
    }

    /// Queues a message.
    pub fn send(&mut self, line: LineId, message: Bytes) -> Result<(), SendError> {
        if message.len() > self.config.message_size {
            return Err(SendError::TooLarge);
        }
        self.exchange.with_line(line, |end| end.send(message)).unwrap_or(Err(SendError::Closed))
    }

    /// Whether [`Machine::send`] would say [`SendError::Closed`].
    pub fn is_closed(&self, line: LineId) -> bool {
        !self.exchange.line(line).is_some_and(LineEnd::can_send)
    }

    /// Takes the next message, which gives the other end room for more.
    pub fn receive(&mut self, line: LineId) -> Received {
        self.exchange.with_line(line, LineEnd::receive).unwrap_or(Received::Ended)
    }

    /// Sends no more. What has been sent still arrives.
    pub fn finish(&mut self, line: LineId) {
        self.exchange.with_line(line, LineEnd::finish);
    }

    /// Receives no more. A line is forgotten once both of its directions are over.
    pub fn stop(&mut self, line: LineId) {
        self.exchange.with_line(line, LineEnd::stop);
    }

    /// Whether all that was sent on lines has arrived, and all that has arrived is acknowledged.
    pub fn is_quiet(&self) -> bool {
        self.exchange.is_quiet()
    }

    /// Notes that something has arrived, though perhaps only part of a packet.
    pub fn handle_bytes(&mut self, now: Duration, id: LinkId) {
        self.links.get_mut(&id).into_iter().for_each(|link| link.hear_bytes(now));
    }

    /// Takes a packet that has arrived. One that is malformed closes its link.
    pub fn handle_packet(&mut self, now: Duration, id: LinkId, bytes: &[u8]) {
        // After a pause, what has been waiting must not be measured as late.
        if now > self.tick_at + self.config.heartbeat() / 2 {
            self.tick(now);
        }
        let Some(link) = self.links.get_mut(&id) else { return };
        let packet = match Packet::decode(bytes) {
            Ok(packet) => packet,
            Err(cause) => {
                tracing::warn!(broker = link.origin.peer.0, %cause, "a broker broke the protocol, which ends its link");
                return self.close(now, id);
            }
        };
        let was_up = link.is_up();
        link.hear(now, &packet, bytes.len());
        self.is_unsettled |= link.is_up() != was_up;
        match packet {
            Packet::Heartbeat(_) => {}
            Packet::Adverts(adverts) => adverts.into_iter().for_each(|advert| self.learn(id, advert)),
            Packet::Learned(editions) => {
                for (origin, edition) in editions {
                    if self.topology.advert(origin).is_none_or(|held| held.edition <= edition) {
                        link.settle_debt(origin);
                    }
                }
            }
            Packet::Routed(address, body) => self.deliver(now, id, address, body),
        }
    }

    /// Whether that link's next packet is anything but bulk.
    pub fn is_next_urgent(&self, link: LinkId) -> bool {
        self.links.get(&link).is_some_and(Link::has_urgent)
    }

    /// Appends the most pressing packet that waits for a link, if there is one. It fits in a frame.
    pub fn poll_packet(&mut self, link: LinkId, out: &mut Vec<u8>) -> bool {
        let Some(link) = self.links.get_mut(&link) else { return false };
        let parcel = link.pop();
        link.is_announced &= parcel.is_some();
        parcel.map(|parcel| parcel.write(out)).is_some()
    }

    /// When [`Machine::handle_timeout`] is next due.
    pub fn poll_timeout(&self) -> Duration {
        let others = [self.is_unsettled.then_some(self.settle_at), self.exchange.deadline()];
        others.into_iter().flatten().fold(self.tick_at, Duration::min)
    }

    /// Does what is due. The time by which this call is late is not held against any other broker.
    pub fn handle_timeout(&mut self, now: Duration) {
        if now >= self.tick_at {
            self.tick(now);
        }
        self.exchange.handle_timeout(now);
    }

    /// The next event. What was sent since the last call shares packets.
    pub fn poll_event(&mut self, now: Duration) -> Option<Event> {
        if self.events.is_empty() {
            if self.is_unsettled && now >= self.settle_at {
                self.settle(now);
            }
            self.exchange.flush(now);
            for (to, lane, parcel) in self.exchange.outgoing.drain(..) {
                if let Some(link) = self.first_links.get(&to).and_then(|link| self.links.get_mut(link)) {
                    link.push(lane, parcel);
                }
            }
            for (&id, link) in self.links.iter_mut().filter(|(_, link)| !link.is_announced && link.has_waiting()) {
                link.is_announced = true;
                self.events.push_back(Event::Transmit(id));
            }
        }
        self.events.pop_front()
    }

    fn reconsider(&mut self) {
        (self.is_unsettled, self.are_routes_stale) = (true, true);
    }

    fn tick(&mut self, now: Duration) {
        let paused = now - self.tick_at;
        self.tick_at = now + self.config.heartbeat();
        for link in self.links.values_mut() {
            link.tick(now, paused, &self.config);
            link.gauge.review();
        }
        self.exchange.tick(&self.view, &self.dialler.directory().removed, &mut self.events);
        if self.config.has_passing_members {
            self.topology.forget_absent(&self.view.reachable);
            self.exchange.forget_absent();
        }
        self.tend_links(now);
        self.is_unsettled = true;
    }

    fn learn(&mut self, from: LinkId, advert: Advert) {
        let (origin, edition) = (advert.origin, advert.edition);
        let is_removed = self.dialler.directory().removed.contains(&origin);
        let order = if is_removed { Ordering::Equal } else { self.topology.learn(advert) };
        if order.is_gt() {
            self.links.values_mut().for_each(|link| link.owe(origin));
            self.are_routes_stale = true;
        }
        if let Some(link) = self.links.get_mut(&from) {
            link.confirm(origin, edition);
            if order.is_ge() {
                link.settle_debt(origin);
            }
        }
        self.is_unsettled = true;
    }

    fn deliver(&mut self, now: Duration, from: LinkId, address: Address, body: Body<'_>) {
        if address.to == (self.config.me, self.incarnation) {
            let (sender, incarnation) = address.from;
            if self.view.reachable.get(&sender).is_some_and(|remote| remote.incarnation == incarnation) {
                self.exchange.handle(now, &address, body, &mut self.events);
            }
        } else if let Some(hops_left) = address.hops_left.checked_sub(1)
            && let Some(onward) = self.first_links.get(&address.to.0).filter(|&&onward| onward != from)
            && let Some(link) = self.links.get_mut(onward)
        {
            let lane = if matches!(body, Body::Segment { .. }) { address.class.into() } else { Lane::Urgent };
            link.push(lane, Packet::Routed(Address { hops_left, ..address }, body).encode());
        }
    }

    /// Brings this broker's advert, its neighbours and its routes up to date.
    fn settle(&mut self, now: Duration) {
        self.is_unsettled = false;
        let (told, not_before) = self.told_load;
        if told.abs_diff(self.status.load) >= LOAD_STEP && now >= not_before {
            self.told_load = (self.status.load, now + LOAD_PACE);
        }
        let edges = self.links.values().filter(|link| link.is_up()).map(|link| {
            let (peer, incarnation) = (link.origin.peer, link.origin.incarnation);
            (peer, Edge { incarnation, is_chosen: self.dialler.is_chosen(peer), quality: link.gauge.told() })
        });
        if self.topology.advertise(Status { load: self.told_load.0, ..self.status }, edges.collect()) {
            self.links.values_mut().for_each(|link| link.owe(self.config.me));
            self.are_routes_stale = true;
        }
        self.links.values_mut().for_each(|link| link.flood(now, &self.topology, &self.config));
        if std::mem::take(&mut self.are_routes_stale) {
            self.settle_at = now + SETTLING_PACE;
            self.reroute();
        }
    }

    fn reroute(&mut self) {
        let view = View { reachable: self.topology.reachable(), is_removed: self.is_removed };
        let first_link = |(&broker, remote): (_, &Remote)| Some((broker, *self.neighbours.get(&remote.via)?));
        let first_links = view.reachable.iter().filter_map(first_link).collect();
        let earlier = std::mem::replace(&mut self.first_links, first_links);
        if self.config.has_passing_members {
            // A neighbour may have forgotten one that is back.
            for &broker in view.reachable.keys().filter(|broker| !self.view.reachable.contains_key(broker)) {
                self.links.values_mut().for_each(|link| link.owe(broker));
                self.is_unsettled = true;
            }
        }
        if view != *self.view {
            self.view = Arc::new(view);
            self.events.push_back(Event::ViewChanged);
        }
        let has_changed = |broker| earlier.get(&broker) != self.first_links.get(&broker);
        self.exchange.reroute(&self.view, has_changed, &mut self.events);
    }
}
