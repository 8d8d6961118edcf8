//! One run of one broker: the real machines, under a driver that takes its time and its packets from the simulation.

mod courier;
mod links;
mod topic;

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use bytes::{Buf, Bytes};
use tidings_cloud::plan::Presence;
use tidings_replication::{Group, Holding, Host, Output};
use tidings_routing::machine::{Event as Routed, Machine};
use tidings_routing::{Config, Status};
use tidings_store::{LogId, StoreError};
use tidings_wire::admin::{Acks, BrokerId};
use tidings_wire::{Timestamp, build};

use self::courier::{Courier, Lane};
use self::links::Links;
pub(crate) use self::links::{Connection, Signal};
pub(crate) use self::topic::Topic;
use crate::agenda::{Event, between, ms};
use crate::bug::Bug;
use crate::catalog::Revision;
use crate::clients::Request;
use crate::drive::Drive;
use crate::history::Key;
use crate::world::Surroundings;

pub(crate) enum Input {
    Signal(Connection, Signal),
    /// Something may be due.
    Alarm,
    /// A packet of replication that was held up after it left its line.
    Straggler(BrokerId, Bytes),
    Publish(Request),
    Catalog(Rc<Revision>),
    Survey(LogId),
    Drain,
}

pub(crate) struct Process {
    pub(crate) router: Machine,
    pub(crate) topics: BTreeMap<LogId, Topic>,
    /// The answers to the last [`Input::Survey`].
    pub(crate) surveyed: BTreeMap<BrokerId, Option<Holding>>,
    /// The longest that a piece of a group's work takes.
    pub(crate) disk_time: Duration,
    me: BrokerId,
    /// The machines' times are counted from here.
    started: Duration,
    /// How far its wall clock is ahead.
    skew: Duration,
    drive: Drive,
    host: Arc<Host>,
    links: Links,
    courier: Courier,
    catalog: Rc<Revision>,
    is_draining: bool,
    present: BTreeMap<BrokerId, Presence>,
    reachable: Arc<BTreeSet<BrokerId>>,
    /// When each group next has work, by its topic's id.
    turns: Vec<(LogId, Option<Duration>)>,
    has_met_damage: Arc<AtomicBool>,
    /// Those on the agenda, the earliest last.
    alarms: Vec<Duration>,
}

impl Process {
    /// It does nothing until it is given its catalog.
    pub(crate) fn start(around: &mut Surroundings, me: BrokerId, drive: &Drive) -> Result<Self, StoreError> {
        Ok(Self {
            router: Machine::new(Config::new("simulated", me), around.random.u64(..), Duration::ZERO),
            topics: BTreeMap::new(),
            surveyed: BTreeMap::new(),
            disk_time: around.scenario.disk_time,
            me,
            started: around.agenda.now(),
            skew: between(&mut around.random, ms(0), ms(5000)),
            drive: drive.clone(),
            host: Host::new(me, drive.mount()?, around.scenario.replication.clone()),
            links: Links::new(me),
            courier: Courier::default(),
            catalog: Rc::default(),
            is_draining: false,
            present: BTreeMap::from([(me, Presence::Up)]),
            reachable: Arc::default(),
            turns: Vec::new(),
            has_met_damage: Arc::default(),
            alarms: Vec::new(),
        })
    }

    pub(crate) fn present(&self) -> &BTreeMap<BrokerId, Presence> {
        &self.present
    }

    /// Whether none of its groups has work, or waits for a time.
    pub(crate) fn is_idle(&self) -> bool {
        self.turns.iter().all(|(_, turn)| turn.is_none())
    }

    /// What the system does for a program that has ended.
    pub(crate) fn close_connections(&self, around: &mut Surroundings) {
        self.links.close_all(around);
    }

    pub(crate) fn handle(&mut self, around: &mut Surroundings, input: Input) {
        let now = around.agenda.now() - self.started;
        match input {
            Input::Signal(connection, signal) => self.links.receive(around, &mut self.router, now, connection, signal),
            Input::Alarm => self.wake(around, now),
            Input::Straggler(from, packet) => self.pass_to_group(around, now, from, packet),
            Input::Publish(request) => self.forward(around, now, request),
            Input::Catalog(catalog) => self.adopt(around, now, catalog),
            Input::Survey(log) => {
                self.surveyed.clear();
                self.with_group(around, now, log, Group::survey);
            }
            Input::Drain => {
                self.is_draining = true;
                self.router.set_status(build!(Status { is_draining: true }));
                self.look_around(around, now);
            }
        }
        // Once its power is gone, nothing more leaves it.
        if !self.drive.has_stopped() {
            self.run_router(around, now);
            self.set_alarm(around, now);
        }
    }

    fn set_alarm(&mut self, around: &mut Surroundings, now: Duration) {
        let next = self.turns.iter().filter_map(|turn| turn.1).fold(self.router.poll_timeout(), Duration::min);
        let next = next.max(now + Duration::from_micros(1));
        if self.alarms.last().is_none_or(|&alarm| next < alarm) {
            self.alarms.push(next);
            around.agenda.after(next - now, Event::At(self.me, Input::Alarm));
        }
    }

    fn wake(&mut self, around: &mut Surroundings, now: Duration) {
        self.alarms.retain(|&alarm| alarm > now);
        if self.router.poll_timeout() <= now {
            self.router.handle_timeout(now);
        }
        let has_met_damage = self.has_met_damage.swap(false, Ordering::Relaxed);
        for place in 0..self.turns.len() {
            let (log, turn) = self.turns[place];
            if has_met_damage || turn.is_some_and(|turn| turn <= now) {
                self.take_turn(around, now, log);
            }
        }
    }

    /// Does one piece of a group's work, so that a crash or a packet can come between any two.
    fn take_turn(&mut self, around: &mut Surroundings, now: Duration, log: LogId) {
        let topic = self.topics.get_mut(&log).expect("no topic is ever dropped");
        let mut has_more = topic.group.work(now);
        if self.drive.has_stopped() {
            return;
        }
        while let Some(output) = topic.group.poll_output() {
            match output {
                Output::Send { to, is_urgent, packet } => {
                    around.traffic.packets += 1;
                    let lane = if is_urgent { Lane::UrgentPackets } else { Lane::Packets };
                    self.courier.send(&mut self.router, to, lane, &packet);
                }
                Output::News(news) => topic.hear(around, news),
                Output::Surveyed(broker, holding) => _ = self.surveyed.insert(broker, holding),
            }
        }
        has_more |= topic.do_chores(around, now);
        self.turns[log.topic as usize].1 = topic.group.deadline();
        for receipt in topic.due_receipts(around) {
            receipt.give(around, log);
            if receipt.to == self.me {
                around.clients.answer(receipt.last);
            } else {
                let message = [&[receipt.last.producer][..], &receipt.last.number.to_le_bytes()].concat();
                self.courier.send(&mut self.router, receipt.to, Lane::Receipts, &message);
            }
        }
        if around.has(Bug::Chatter) {
            topic.group.survey();
            self.turns[log.topic as usize].1 = Some(now + ms(200));
        }
        if has_more {
            self.stir(around, now, log);
        }
    }

    fn stir(&mut self, around: &mut Surroundings, now: Duration, log: LogId) {
        let at = now + between(&mut around.random, Duration::from_micros(10), self.disk_time);
        let turn = &mut self.turns[log.topic as usize].1;
        *turn = Some(turn.map_or(at, |turn| turn.min(at)));
    }

    fn with_group(&mut self, around: &mut Surroundings, now: Duration, log: LogId, call: impl FnOnce(&mut Group)) {
        if let Some(topic) = self.topics.get_mut(&log) {
            call(&mut topic.group);
            self.stir(around, now, log);
        }
    }

    fn run_router(&mut self, around: &mut Surroundings, now: Duration) {
        while let Some(event) = self.router.poll_event(now) {
            match event {
                Routed::Dial { link, url, greeting } => self.links.dial(around, link, &url, greeting),
                Routed::Close(link) => self.links.close(around, link),
                Routed::Transmit(link) => self.links.transmit(around, &mut self.router, link),
                Routed::ViewChanged => self.look_around(around, now),
                Routed::Incoming { line, from, service } => self.courier.accept(line, from, service),
                Routed::Writable(line) => self.courier.flush(&mut self.router, line),
                Routed::Readable(line) => {
                    while let Some((from, lane, message)) = self.courier.receive(around, &mut self.router, line) {
                        self.take_message(around, now, from, lane, message);
                    }
                }
                _ => panic!("routing has an event that the simulation does not know"),
            }
        }
    }

    fn take_message(&mut self, around: &mut Surroundings, now: Duration, from: BrokerId, lane: Lane, mut bytes: Bytes) {
        match lane {
            Lane::Publishes => self.publish(around, now, from, &Request::decode(bytes)),
            Lane::Receipts => around.clients.answer(Key { producer: bytes.get_u8(), number: bytes.get_u64_le() }),
            // Lines lose packets only when they break. Replication promises to bear more, so it gets more.
            Lane::Packets | Lane::UrgentPackets if around.random.u8(..100) < around.mischief => {
                for _ in 0..around.random.u8(..3) {
                    let delay = between(&mut around.random, ms(0), ms(600));
                    around.agenda.after(delay, Event::At(self.me, Input::Straggler(from, bytes.clone())));
                }
            }
            Lane::Packets | Lane::UrgentPackets => self.pass_to_group(around, now, from, bytes),
        }
    }

    fn pass_to_group(&mut self, around: &mut Surroundings, now: Duration, from: BrokerId, packet: Bytes) {
        let log = Group::addressee(&packet).expect("lines change no message");
        self.with_group(around, now, log, |group| group.receive(now, from, packet));
    }

    fn forward(&mut self, around: &mut Surroundings, now: Duration, request: Request) {
        match self.topics.get(&request.log).and_then(|topic| topic.leader) {
            Some(leader) if leader == self.me => self.publish(around, now, leader, &request),
            Some(leader) => self.courier.send(&mut self.router, leader, Lane::Publishes, &request.encode()),
            None => {}
        }
    }

    fn publish(&mut self, around: &mut Surroundings, now: Duration, from: BrokerId, request: &Request) {
        if let Some(topic) = self.topics.get_mut(&request.log) {
            let time = Timestamp::from_micros((around.agenda.now() + self.skew).as_micros() as i64);
            topic.publish(around, from, request, time);
            self.stir(around, now, request.log);
        }
    }

    fn adopt(&mut self, around: &mut Surroundings, now: Duration, catalog: Rc<Revision>) {
        self.catalog = catalog;
        self.router.set_directory(now, self.catalog.directory(self.me));
        self.steer(around, now);
    }

    fn look_around(&mut self, around: &mut Surroundings, now: Duration) {
        let others = self.router.view().reachable.iter().map(|(&id, remote)| (id, remote.status.is_draining));
        let presence = |(id, is_draining)| (id, if is_draining { Presence::Draining } else { Presence::Up });
        let present: BTreeMap<_, _> = others.chain([(self.me, self.is_draining)]).map(presence).collect();
        let is_loss = self.present.keys().any(|id| !present.contains_key(id));
        if present != self.present && (is_loss || now < ms(500) || !around.has(Bug::NoReturn)) {
            tracing::info!(?present, "view");
            self.reachable = Arc::new(present.keys().copied().filter(|&id| id != self.me).collect());
            self.present = present;
            self.steer(around, now);
        }
    }

    /// Tells each group what it should be and whom it can reach, and starts those that are new.
    fn steer(&mut self, around: &mut Surroundings, now: Duration) {
        for log in self.catalog.logs() {
            let mut plan = self.catalog.plan(log, &self.present);
            if around.has(Bug::MajorityForAll) {
                plan.acks = Acks::Majority;
            }
            let topic = self.topics.entry(log).or_insert_with(|| {
                let mut group = Group::new(self.host.clone(), log, plan.clone(), around.random.u64(..));
                let has_met_damage = self.has_met_damage.clone();
                group.on_damage(Arc::new(move || has_met_damage.store(true, Ordering::Relaxed)));
                self.turns.push((log, None));
                Topic::new(self.me, log, group)
            });
            topic.group.set_plan(now, plan);
            topic.group.set_reachable(now, self.reachable.clone());
            self.stir(around, now, log);
        }
    }
}
