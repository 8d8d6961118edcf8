//! A few brokers' groups of one log, on simulated disks, with a network that takes a millisecond.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tidings_replication::{Group, Holding, Host, News, Output, Plan, Settings};
use tidings_store::disk::Disk;
use tidings_store::{DataFolder, LogId, Read, Reader};
use tidings_wire::admin::BrokerId;
use tidings_wire::{Entry, EntryKind, Refusal, Timestamp, build};

use crate::simulated_disk::{Loss, SimulatedDisk};

pub(crate) const LOG: LogId = LogId { topic: 7, shard: 0 };
pub(crate) const FOLDER: &str = "/data";
pub(crate) const SECOND: Duration = Duration::from_secs(1);
const STEP: Duration = Duration::from_millis(1);

pub(crate) fn ids(numbers: &[u64]) -> BTreeSet<BrokerId> {
    numbers.iter().copied().map(BrokerId).collect()
}

/// Broker 1 founds, and the voters should lead in the order given.
pub(crate) fn plan(voters: &[u64]) -> Plan {
    let leaders = voters.iter().copied().map(BrokerId).collect();
    build!(Plan { voters: ids(voters), leaders: leaders, founder: Some(BrokerId(1)) })
}

pub(crate) fn message(text: &str) -> Entry {
    Entry::new(EntryKind::MESSAGES, 1, Bytes::copy_from_slice(text.as_bytes()))
}

/// What a replica's owner knows. Its state is the messages so far, a line each.
#[derive(Default)]
pub(crate) struct Owner {
    pub(crate) reader: Option<Arc<dyn Reader>>,
    pub(crate) state: String,
    pub(crate) next_index: u64,
    pub(crate) next_position: u64,
    pub(crate) term: Option<u64>,
    pub(crate) following: Option<BrokerId>,
    pub(crate) stall: Option<Refusal>,
    pub(crate) is_asked_to_yield: bool,
}

impl Owner {
    pub(crate) fn hear(&mut self, news: News) {
        match news {
            News::Opened { checkpoint, extent, reader } => {
                assert!(self.reader.replace(reader).is_none(), "opened twice");
                self.state = String::from_utf8(checkpoint.unwrap_or_default().into_iter().skip(9).collect()).unwrap();
                (self.next_index, self.next_position) = (extent.next_index, extent.next_position);
            }
            News::Committed(entries, extent) => {
                assert!(self.reader.is_some(), "a closed replica reported");
                for entry in entries {
                    assert_eq!((entry.index, entry.first_position), (self.next_index, self.next_position));
                    (self.next_index, self.next_position) = (entry.index + 1, entry.next_position());
                    if entry.kind == EntryKind::MESSAGES {
                        self.state.extend([str::from_utf8(&entry.payload).unwrap(), "\n"]);
                    }
                }
                assert_eq!((extent.next_index, extent.next_position), (self.next_index, self.next_position));
            }
            News::Leading(term) => (self.term, self.following, self.stall) = (Some(term), None, None),
            News::Following(leader) => (self.term, self.following, self.stall) = (None, leader, None),
            News::Yield => self.is_asked_to_yield = true,
            News::Stalled(stall) => self.stall = stall,
            News::Closed => {
                assert!(self.reader.take().is_some() && self.term.is_none(), "closed twice, or while leading");
                self.state.clear();
            }
        }
    }

    /// Begins as the core's checkpoints do.
    pub(crate) fn checkpoint(&self) -> Vec<u8> {
        [&[1], &self.next_index.to_le_bytes()[..], self.state.as_bytes()].concat()
    }

    pub(crate) fn has(&self, text: &str) -> bool {
        self.state.lines().any(|line| line == text)
    }
}

#[derive(Default)]
pub(crate) struct Broker {
    pub(crate) disk: SimulatedDisk,
    pub(crate) group: Option<Group>,
    pub(crate) owner: Owner,
    pub(crate) surveyed: BTreeMap<BrokerId, Option<Holding>>,
}

pub(crate) struct Cloud {
    brokers: Vec<Broker>,
    pub(crate) plan: Plan,
    pub(crate) settings: Settings,
    pub(crate) now: Duration,
    pub(crate) random: fastrand::Rng,
    isolated: BTreeSet<u64>,
    flying: VecDeque<(u64, u64, Bytes)>,
    /// Every packet, with its sender and its recipient.
    pub(crate) sent: Vec<(u64, u64, Bytes)>,
    /// The percentage of packets that are lost; as many are doubled.
    pub(crate) loss: u32,
    /// Packets that are longer never arrive.
    pub(crate) longest_packet: usize,
    /// The messages that were acknowledged, a line each.
    pub(crate) acknowledged: String,
}

impl std::ops::Index<u64> for Cloud {
    type Output = Broker;

    fn index(&self, n: u64) -> &Broker {
        &self.brokers[n as usize - 1]
    }
}

impl std::ops::IndexMut<u64> for Cloud {
    fn index_mut(&mut self, n: u64) -> &mut Broker {
        &mut self.brokers[n as usize - 1]
    }
}

impl Cloud {
    /// Five brokers, of which none runs.
    pub(crate) fn new(plan: Plan) -> Self {
        Self {
            brokers: (0..5).map(|_| Broker::default()).collect(),
            plan,
            settings: Settings::default(),
            now: Duration::ZERO,
            random: fastrand::Rng::with_seed(1),
            isolated: BTreeSet::new(),
            flying: VecDeque::new(),
            sent: Vec::new(),
            loss: 0,
            longest_packet: usize::MAX,
            acknowledged: String::new(),
        }
    }

    /// The plan's voters run, have some messages, and are idle.
    pub(crate) fn running(plan: Plan) -> Self {
        let mut cloud = Self::new(plan.clone());
        plan.voters.iter().for_each(|broker| cloud.start(broker.0));
        cloud.publish(5);
        cloud.settle();
        cloud
    }

    pub(crate) fn folder(&self, n: u64) -> DataFolder {
        DataFolder::open_on(Arc::new(self[n].disk.clone()), Path::new(FOLDER)).unwrap()
    }

    pub(crate) fn start(&mut self, n: u64) {
        let host = Host::new(BrokerId(n), Arc::new(self.folder(n)), self.settings.clone());
        self[n].group = Some(Group::new(host, LOG, self.plan.clone(), self.random.u64(..)));
        self.tell_reachability();
    }

    /// Its power fails.
    pub(crate) fn crash(&mut self, n: u64) {
        self.crash_with(n, Some(Loss::Drop));
    }

    pub(crate) fn crash_with(&mut self, n: u64, loss: Option<Loss>) {
        let disk = self[n].disk.clone().boot(loss, &mut self.random);
        self[n] = Broker { disk, ..Broker::default() };
        self.tell_reachability();
    }

    pub(crate) fn isolate(&mut self, brokers: &[u64]) {
        self.isolated = brokers.iter().copied().collect();
        self.tell_reachability();
    }

    pub(crate) fn replan(&mut self, plan: Plan) {
        self.plan = plan.clone();
        for n in self.up() {
            self.with(n, |group, now| group.set_plan(now, plan.clone()));
        }
    }

    pub(crate) fn up(&self) -> Vec<u64> {
        (1..=self.brokers.len() as u64).filter(|&n| self[n].group.is_some()).collect()
    }

    /// It loses its files and starts again before any other broker notices.
    pub(crate) fn wipe_unnoticed(&mut self, n: u64) {
        self[n] = Broker::default();
        self.start(n);
    }

    fn are_linked(&self, a: u64, b: u64) -> bool {
        a != b && self.isolated.contains(&a) == self.isolated.contains(&b) && self[b].group.is_some()
    }

    fn tell_reachability(&mut self) {
        for n in self.up() {
            let others = self.up().into_iter().filter(|&other| self.are_linked(n, other)).map(BrokerId).collect();
            self.with(n, |group, now| group.set_reachable(now, Arc::new(others)));
        }
    }

    /// Calls a group, and lets it work.
    pub(crate) fn with<T>(&mut self, n: u64, call: impl FnOnce(&mut Group, Duration) -> T) -> T {
        let (now, broker) = (self.now, &mut self.brokers[n as usize - 1]);
        let group = broker.group.as_mut().unwrap();
        let outcome = call(group, now);
        for _ in 0..10_000 {
            let mut has_more = group.work(now);
            while let Some(output) = group.poll_output() {
                match output {
                    Output::Send { to, packet, .. } => self.flying.push_back((n, to.0, packet)),
                    Output::News(news) => broker.owner.hear(news),
                    Output::Surveyed(of, holding) => _ = broker.surveyed.insert(of, holding),
                }
            }
            if std::mem::take(&mut broker.owner.is_asked_to_yield) {
                group.yielded(now);
                has_more = true;
            }
            if !has_more {
                assert!(group.deadline().is_none_or(|deadline| deadline > now), "broker {n} would spin");
                return outcome;
            }
        }
        panic!("broker {n} never runs out of work");
    }

    fn deadline(&self, n: u64) -> Option<Duration> {
        self[n].group.as_ref()?.deadline()
    }

    pub(crate) fn step(&mut self) {
        self.now += STEP;
        for (from, to, packet) in std::mem::take(&mut self.flying) {
            self.sent.push((from, to, packet.clone()));
            if self.random.u32(..100) < self.loss {
                self.flying.push_back((from, to, packet.clone()));
            }
            if self.are_linked(from, to) && packet.len() <= self.longest_packet && self.random.u32(..100) >= self.loss {
                self.with(to, |group, now| group.receive(now, BrokerId(from), packet));
            }
        }
        for n in 1..=self.brokers.len() as u64 {
            if self.deadline(n).is_some_and(|deadline| deadline <= self.now) {
                self.with(n, |_, _| ());
            }
        }
    }

    pub(crate) fn run(&mut self, time: Duration) {
        (0..time.as_millis()).for_each(|_| self.step());
    }

    /// Returns how long it took.
    #[track_caller]
    pub(crate) fn run_until(&mut self, is_done: impl Fn(&Self) -> bool) -> Duration {
        let began = self.now;
        while !is_done(self) {
            let statuses = || self.brokers.iter().map(|it| it.group.as_ref().map(Group::status)).collect::<Vec<_>>();
            assert!(self.now < began + 60 * SECOND, "it never happened: {:#?}", statuses());
            self.step();
        }
        self.now - began
    }

    /// Runs until there is neither a packet nor a timer.
    #[track_caller]
    pub(crate) fn settle(&mut self) {
        self.run_until(|cloud| cloud.flying.is_empty() && cloud.up().into_iter().all(|n| cloud.deadline(n).is_none()));
    }

    pub(crate) fn leader(&self) -> Option<u64> {
        self.up().into_iter().filter(|&n| self[n].owner.term.is_some()).max_by_key(|&n| self[n].owner.term)
    }

    pub(crate) fn voters(&self) -> BTreeSet<BrokerId> {
        self[self.leader().unwrap()].group.as_ref().unwrap().status().voters
    }

    pub(crate) fn propose(&mut self, n: u64, text: &str) -> Result<(), Refusal> {
        let (term, time) = (self[n].owner.term.unwrap_or(0), Timestamp::from_micros(self.now.as_micros() as i64));
        self.with(n, |group, _| group.proposer().propose(term, message(text), time)).map(drop)
    }

    /// Has some messages acknowledged, one after another.
    #[track_caller]
    pub(crate) fn publish(&mut self, count: usize) {
        for _ in 0..count {
            let text = format!("message {:04} {}", self.acknowledged.lines().count(), "x".repeat(100));
            self.publish_text(&text);
        }
    }

    #[track_caller]
    pub(crate) fn publish_text(&mut self, text: &str) {
        for _ in 0..100 {
            self.run_until(|cloud| cloud.leader().is_some());
            let leader = self.leader().unwrap();
            if !self[leader].owner.has(text) && self.propose(leader, text).is_err() {
                self.run(SECOND / 20);
            } else {
                self.run_until(|cloud| cloud[leader].owner.has(text) || cloud[leader].owner.term.is_none());
            }
            if self[leader].owner.has(text) {
                return self.acknowledged.extend([text, "\n"]);
            }
        }
        panic!("{text} was never acknowledged");
    }

    /// Saves a checkpoint, and keeps only the last few entries.
    pub(crate) fn trim(&mut self, n: u64, kept: u64) {
        let (next_index, state) = (self[n].owner.next_index, self[n].owner.checkpoint());
        assert!(self.with(n, |group, _| group.save_checkpoint(next_index, &state)));
        assert_eq!(
            self.with(n, |group, _| group.trim_before(next_index - kept)).unwrap().first_index,
            next_index - kept
        );
    }

    /// The entries with positions that a broker's reader gives.
    pub(crate) fn retained(&self, n: u64) -> Vec<Entry> {
        let (reader, mut position, mut entries) = (self[n].owner.reader.clone().unwrap(), 1, Vec::new());
        while position < self[n].owner.next_position {
            match reader.read(position, 1 << 20).unwrap() {
                Read::Entries(read) => {
                    position = read.last().unwrap().next_position();
                    entries.extend(read);
                }
                Read::Trimmed { first } => position = first,
                damaged => panic!("broker {n} has {damaged:?} at {position}"),
            }
        }
        entries
    }

    /// Once idle, the plan's voters are the voters, and each has just what was acknowledged.
    #[track_caller]
    pub(crate) fn assert_whole(&mut self) {
        self.settle();
        assert_eq!(self.voters(), self.plan.voters);
        let leaders = self.retained(self.leader().unwrap());
        for &BrokerId(n) in &self.plan.voters {
            assert_eq!(self[n].owner.state, self.acknowledged, "broker {n}");
            let theirs = self.retained(n);
            assert!(leaders.ends_with(&theirs) || theirs.ends_with(&leaders), "broker {n} has other entries");
        }
    }

    pub(crate) fn file(&self, name: &str) -> PathBuf {
        Path::new(FOLDER).join("logs/7-0").join(name)
    }

    /// The segment in which a text lies, and where.
    pub(crate) fn find(&self, n: u64, text: &str) -> (PathBuf, usize) {
        let names = self[n].disk.list(&self.file("")).unwrap();
        let mut segments = names.iter().filter(|name| name.ends_with(".segment")).map(|name| self.file(name));
        let search = |path: PathBuf| {
            let offset = self[n].disk.contents(&path).windows(text.len()).position(|bytes| bytes == text.as_bytes());
            offset.map(|offset| (path, offset))
        };
        segments.find_map(search).unwrap()
    }

    pub(crate) fn corrupt(&self, n: u64, text: &str) {
        let (path, offset) = self.find(n, text);
        self[n].disk.flip_bit(&path, offset);
    }
}
