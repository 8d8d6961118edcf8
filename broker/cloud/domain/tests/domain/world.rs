//! Machines in simulated time, with lines that delay and break, multicast that loses, and applications that check all
//! that they are told.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use bytes::Bytes;
use tidings_domain::machine::{Config, Machine, Phase};
use tidings_domain::{Error, Event, MemberId, Members};

const STEP: Duration = Duration::from_millis(25);
const GRACE: Duration = Duration::from_millis(500);

pub(crate) struct Node {
    pub(crate) machine: Machine,
    /// Nodes reach those on their side.
    pub(crate) side: u8,
    pub(crate) is_reading: bool,
    /// The share of multicast that it loses.
    pub(crate) deafness: f64,
    pub(crate) shown: Members,
    /// All events but lists and messages.
    pub(crate) notices: Vec<Event>,
    /// By sender, the serial of its next message and how many have come.
    progress: BTreeMap<MemberId, (usize, u64)>,
    /// Reported as missed since that sender's last message.
    missed: BTreeMap<MemberId, u64>,
    /// What it believes can be reached, which lags behind.
    view: BTreeSet<MemberId>,
    /// Whose multicast it has a pass to, and of which generation.
    passes: BTreeMap<MemberId, u64>,
    founds_at: Duration,
}

/// Whom a message was for, and who was listed when it was sent.
type Sent = (Option<MemberId>, Members);

pub(crate) struct World {
    pub(crate) now: Duration,
    pub(crate) nodes: BTreeMap<MemberId, Node>,
    pub(crate) random: fastrand::Rng,
    /// Every letter that has crossed a line, if that is wanted.
    pub(crate) recorded: Option<Vec<Bytes>>,
    lines: BTreeMap<(MemberId, MemberId), VecDeque<Bytes>>,
    sent: BTreeMap<MemberId, Vec<Sent>>,
    /// Every list that was shown, by its number and coordinator.
    lists: BTreeMap<(u64, MemberId), Members>,
}

impl World {
    pub(crate) fn new(seed: u64) -> Self {
        println!("seed {seed}");
        let (now, nodes, lines, sent, lists) = Default::default();
        Self { now, nodes, random: fastrand::Rng::with_seed(seed), recorded: None, lines, sent, lists }
    }

    /// With members that have joined one after another, the oldest first.
    pub(crate) fn of<const N: usize>(seed: u64) -> (Self, [MemberId; N]) {
        let mut world = Self::new(seed);
        let ids = [(); N].map(|()| {
            let id = world.start(0);
            world.settle();
            id
        });
        (world, ids)
    }

    /// Its clock is wrong by up to an hour.
    pub(crate) fn start(&mut self, side: u8) -> MemberId {
        let (me, clock) = (MemberId(self.random.u64(..)), self.random.u64(..3_600_000_000));
        let machine = Machine::new(Config { me, name: me.to_string(), urls: Vec::new(), clock, grace: GRACE });
        let (shown, notices, progress, missed, view, passes) = Default::default();
        let (founds_at, is_reading, deafness) = (self.now + GRACE, true, 0.0);
        let node =
            Node { machine, side, is_reading, deafness, shown, notices, progress, missed, view, passes, founds_at };
        self.nodes.insert(me, node);
        me
    }

    pub(crate) fn at(&mut self, id: MemberId) -> &mut Node {
        self.nodes.get_mut(&id).unwrap()
    }

    pub(crate) fn break_line(&mut self, from: MemberId, to: MemberId) {
        self.lines.remove(&(from, to));
    }

    pub(crate) fn send(&mut self, from: MemberId, to: Option<MemberId>, size: usize) -> Result<bool, Error> {
        let (sent, machine) = (self.sent.entry(from).or_default(), &mut self.nodes.get_mut(&from).unwrap().machine);
        let mut message = vec![0; size.max(8)];
        message[..8].copy_from_slice(&(sent.len() as u64).to_le_bytes());
        let is_sent = machine.send(to, &message)?;
        sent.extend(is_sent.then(|| (to, machine.members().clone())));
        Ok(is_sent)
    }

    pub(crate) fn received(&self, by: MemberId, from: MemberId) -> u64 {
        self.nodes[&by].progress.get(&from).map_or(0, |(_, count)| *count)
    }

    pub(crate) fn list_of(&self, id: MemberId) -> Vec<MemberId> {
        self.nodes[&id].shown.iter().map(|member| member.id()).collect()
    }

    /// Runs until those on each side have one list of just themselves, and then until all is delivered.
    pub(crate) fn settle(&mut self) {
        let deadline = self.now + 40 * GRACE;
        while !self.is_agreed() {
            assert!(
                self.now < deadline,
                "no agreement: {:?}",
                self.nodes.values().map(|it| &it.shown).collect::<Vec<_>>()
            );
            self.step();
        }
        self.run(3 * GRACE);
    }

    fn is_agreed(&self) -> bool {
        self.nodes.values().all(|node| {
            let mut side = self.nodes.iter().filter(|(_, other)| other.side == node.side);
            side.clone().count() == node.shown.len() && side.all(|(&id, it)| it.shown == node.shown && it.shown.has(id))
        })
    }

    pub(crate) fn run(&mut self, time: Duration) {
        (0..time.div_duration_f64(STEP) as u32).for_each(|_| self.step());
    }

    pub(crate) fn step(&mut self) {
        self.now += STEP;
        let sides: BTreeMap<_, _> = self.nodes.iter().map(|(&id, node)| (id, node.side)).collect();
        self.lines.retain(|(from, to), _| sides.get(from).is_some_and(|side| sides.get(to) == Some(side)));
        for (&id, side) in &sides {
            let reachable: BTreeSet<_> =
                sides.iter().filter(|it| *it.0 != id && it.1 == side).map(|it| *it.0).collect();
            self.tick(id, &reachable);
            reachable.iter().for_each(|&to| self.carry(id, to));
            self.cast(id, &reachable);
            self.read(id);
        }
        let is_silent = |id| !self.lines.iter().any(|((from, _), letters)| *from == id && !letters.is_empty());
        self.nodes.retain(|&id, node| !(node.machine.phase() == Phase::Left && is_silent(id)));
    }

    fn tick(&mut self, id: MemberId, reachable: &BTreeSet<MemberId>) {
        let node = self.nodes.get_mut(&id).unwrap();
        for other in node.view.symmetric_difference(reachable).copied().collect::<Vec<_>>() {
            if self.random.bool() && !node.view.remove(&other) {
                node.view.insert(other);
            }
        }
        node.machine.set_reachable(self.now, &node.view);
        if self.now >= node.founds_at {
            node.machine.allow_founding();
        }
        if node.machine.phase() == Phase::Leaving && node.machine.unconfirmed().next().is_none() {
            node.machine.finish_leaving();
        }
        node.machine.tick(self.now);
        self.lines.retain(|&(from, to), _| to != id || node.machine.knows(from));
    }

    fn carry(&mut self, from: MemberId, to: MemberId) {
        let sender = self.nodes.get_mut(&from).unwrap();
        if !sender.view.contains(&to) {
            return;
        }
        let line = self.lines.entry((from, to)).or_insert_with(|| {
            sender.machine.handle_line(to);
            VecDeque::new()
        });
        line.extend(std::iter::from_fn(|| sender.machine.poll_letter(to)));
        for letter in line.drain(..self.random.usize(..=2 * line.len()).min(line.len())) {
            self.nodes.get_mut(&to).unwrap().machine.handle_letter(self.now, from, &letter).unwrap();
            self.recorded.iter_mut().for_each(|recorded| recorded.push(letter.clone()));
        }
    }

    fn cast(&mut self, from: MemberId, reachable: &BTreeSet<MemberId>) {
        let Node { machine, passes, deafness, .. } = self.nodes.get_mut(&from).unwrap();
        while let Some((sender, number, pass)) = machine.poll_pass() {
            if *deafness < 1.0 {
                passes.insert(sender, pass.as_u64().unwrap());
                machine.set_hearing(sender, Some(number));
            }
        }
        let generation = machine.generation();
        machine.offer_passes(self.now, || generation.into());
        let letters: Vec<_> = std::iter::from_fn(|| machine.poll_cast()).collect();
        for (letter, to) in letters.iter().flat_map(|letter| reachable.iter().map(move |to| (letter, to))) {
            let node = self.nodes.get_mut(to).unwrap();
            if node.passes.get(&from) != Some(&generation) {
            } else if self.random.f64() >= node.deafness {
                node.machine.handle_cast(from, letter);
            } else if node.deafness < 1.0 && self.random.bool() {
                node.machine.handle_loss(from);
            }
        }
    }

    /// Whatever a sender meant for this node comes once and in order, or is counted as missed at its place.
    fn read(&mut self, id: MemberId) {
        let node = self.nodes.get_mut(&id).unwrap();
        while let Some(event) = node.is_reading.then(|| node.machine.poll_event()).flatten() {
            match event {
                Event::Members(list) => {
                    assert!(list.number() > node.shown.number() && list.has(id));
                    let key = (list.number(), list.coordinator().unwrap().id());
                    assert_eq!(*self.lists.entry(key).or_insert(list.clone()), list);
                    node.shown = list;
                }
                Event::Message(message) => {
                    let (from, sent) = (message.from.id(), &self.sent[&message.from.id()]);
                    let serial = u64::from_le_bytes(message.body[..8].try_into().unwrap()) as usize;
                    let (next, count) = node.progress.entry(from).or_default();
                    assert!(node.shown.has(from) && serial >= *next, "{serial} comes out of turn");
                    assert_eq!(sent[serial].0, (!message.is_to_all).then_some(id));
                    let missed = node.missed.remove(&from).unwrap_or(0) as usize;
                    let skipped = sent[*next..serial].iter().filter(|(to, _)| to.is_none_or(|to| to == id));
                    let (most, least) = (skipped.clone().count(), skipped.filter(|(_, listed)| listed.has(id)).count());
                    assert!((least..=most).contains(&missed), "{missed} were reported missed, of {least} to {most}");
                    (*next, *count) = (serial + 1, *count + 1);
                }
                notice => {
                    if let Event::Missed { from, count: Some(count) } = &notice {
                        *node.missed.entry(from.id()).or_default() += count;
                    }
                    node.notices.push(notice);
                }
            }
        }
    }

    /// Requires that each member's next message reaches all others, which also checks the gaps before it.
    pub(crate) fn assert_all_hear_all(&mut self) {
        let ids: Vec<_> = self.nodes.keys().copied().collect();
        ids.iter().for_each(|&id| assert!(self.send(id, None, 8).unwrap()));
        self.run(4 * GRACE);
        for (id, node) in &self.nodes {
            for from in ids.iter().filter(|from| *from != id) {
                assert_eq!(node.progress.get(from).map(|(next, _)| *next), Some(self.sent[from].len()));
            }
        }
    }
}
