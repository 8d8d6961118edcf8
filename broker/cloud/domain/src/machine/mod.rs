//! A member without I/O: letters, routes and the time go in, and letters and events come out.
//!
//! Its owner keeps a line to each node that can be reached, and sends [`Machine::poll_letter`] on it. A line delivers in
//! order until it breaks, and is then replaced. Multicast may lose, repeat and delay letters. The time is a duration
//! since any origin, and never falls.

mod agenda;
mod inflow;
mod letter;
mod membership;
mod outflow;
mod sending;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use bytes::Bytes;
use serde_json::Value;
use tidings_wire::Malformed;

use self::agenda::{Agenda, Change};
use self::inflow::Inflow;
use self::letter::{Letter, Note};
use self::membership::Membership;
pub(crate) use self::membership::{LONGEST_NAME, LONGEST_URL, MOST_URLS};
use self::outflow::Outflow;
use self::sending::{Broadcast, outflows};
pub use crate::driver::Beacon;
use crate::{Error, Event, Member, MemberId, Members, Statistics};

/// A new batch may be begun while less than this is sent to a member, and not yet taken by its application.
const WINDOW: usize = 2 << 20;
/// What a batch is charged beside its bytes.
const BATCH_COST: usize = 128;
/// So many former members are remembered, so that one that returns can be told exactly what it has missed.
const MOST_REMEMBERED: usize = 1024;

/// Who a member is.
#[derive(Clone, Debug)]
pub struct Config {
    /// Its id.
    pub me: MemberId,
    /// Its name.
    pub name: String,
    /// Where it can be dialled.
    pub urls: Vec<String>,
    /// The time of day at time 0, in microseconds.
    pub clock: u64,
    /// How long a member may be out of reach, and multicast may stall.
    pub grace: Duration,
}

/// Where a member stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// It has no list yet.
    Joining,
    /// It has one.
    Joined,
    /// It waits for the others to confirm its last messages.
    Leaving,
    /// It has only to say so.
    Left,
    /// The domain is full without it.
    ShutOut,
}

#[derive(Debug, Default)]
struct Peer {
    inflow: Inflow,
    /// From when it was first listed.
    outflow: Option<Outflow>,
    is_listed: bool,
    /// The edition of this member's report that it has been sent.
    told: u64,
    /// One that has arrived, with its number.
    pass: Option<(u64, Value)>,
}

type Peers = BTreeMap<MemberId, Peer>;

impl Peer {
    fn outflow(&mut self) -> Option<&mut Outflow> {
        self.outflow.as_mut().filter(|_| self.is_listed)
    }
}

/// One member's lists and messages.
#[derive(Debug)]
pub struct Machine {
    me: MemberId,
    grace: Duration,
    phase: Phase,
    membership: Membership,
    /// The list in effect.
    members: Members,
    peers: Peers,
    /// Those that are gone, the latest last.
    remembered: VecDeque<(MemberId, Peer)>,
    /// Those that have dropped out while this member was leaving, without having confirmed all its messages.
    abandoned: Vec<Member>,
    eras: u64,
    broadcast: Broadcast,
    agenda: Agenda,
    statistics: Statistics,
    is_stirred: bool,
}

impl Machine {
    /// It waits to be admitted, until it [may found](Self::allow_founding) a domain.
    pub fn new(Config { me, name, urls, clock, grace }: Config) -> Self {
        Self {
            me,
            grace,
            phase: Phase::Joining,
            membership: Membership::new(me, name, urls, clock, grace),
            members: Members::default(),
            peers: Peers::new(),
            remembered: VecDeque::new(),
            abandoned: Vec::new(),
            eras: 0,
            broadcast: Broadcast::default(),
            agenda: Agenda::default(),
            statistics: Statistics::default(),
            is_stirred: false,
        }
    }

    /// Where it stands.
    pub fn phase(&self) -> Phase {
        self.phase
    }

    /// The list in effect, which the events may not have come to yet.
    pub fn members(&self) -> &Members {
        &self.members
    }

    /// What has arrived.
    pub fn statistics(&self) -> Statistics {
        self.statistics
    }

    /// Where the others can be dialled.
    pub fn urls(&self) -> impl Iterator<Item = (MemberId, &[String])> {
        self.membership.urls()
    }

    /// Ask after each tick. If not, a line from that node must be closed, so that it tells everything again.
    pub fn knows(&self, id: MemberId) -> bool {
        self.membership.knows(id)
    }

    /// Whether there may be new letters to send, since this was last asked.
    pub fn take_stir(&mut self) -> bool {
        std::mem::take(&mut self.is_stirred)
    }

    /// The search for an existing domain is over.
    pub fn allow_founding(&mut self) {
        self.membership.allow_founding();
    }

    /// Says which nodes have a route.
    pub fn set_reachable(&mut self, now: Duration, reachable: &BTreeSet<MemberId>) {
        self.membership.set_reachable(now, reachable);
    }

    /// There is a new line to that node.
    pub fn handle_line(&mut self, to: MemberId) {
        let peer = self.peer(to);
        peer.told = 0;
        peer.inflow.restart_line();
        peer.outflow.iter_mut().for_each(Outflow::restart_line);
    }

    /// Takes a letter from a line.
    pub fn handle_letter(&mut self, now: Duration, from: MemberId, letter: &Bytes) -> Result<(), Malformed> {
        let letter = Letter::decode(letter, self.me)?;
        let mut statistics = self.statistics;
        let peer = self.peer(from);
        match letter {
            Letter::Batch(batch) => peer.inflow.handle_batch(batch, false, &mut statistics),
            Letter::Note(Note::Start(start)) => peer.inflow.handle_start(start, &mut statistics),
            Letter::Note(Note::End(end)) => peer.inflow.handle_end(end),
            Letter::Note(Note::Ack(ack)) => peer.outflow.iter_mut().for_each(|it| it.handle_ack(now, ack)),
            Letter::Note(Note::Pass { number, pass }) => {
                peer.pass = Some((number, pass));
                self.is_stirred = true;
            }
            Letter::Note(Note::Report(report)) => {
                self.membership.handle_report(now, from, report);
                self.review(now);
            }
        }
        self.statistics = statistics;
        Ok(())
    }

    /// Takes a letter that has come by multicast.
    pub fn handle_cast(&mut self, from: MemberId, letter: &Bytes) {
        if let (Some(peer), Ok(Letter::Batch(batch))) = (self.peers.get_mut(&from), Letter::decode(letter, self.me)) {
            peer.inflow.handle_batch(batch, true, &mut self.statistics);
        }
    }

    /// A member's pass to its multicast, with its number. It replaces any earlier one.
    pub fn poll_pass(&mut self) -> Option<(MemberId, u64, Value)> {
        let mut listed = self.peers.iter_mut().filter(|(_, peer)| peer.is_listed);
        listed.find_map(|(&id, peer)| peer.pass.take().map(|(number, pass)| (id, number, pass)))
    }

    /// That member's multicast arrives with the pass of this number, or no longer does.
    pub fn set_hearing(&mut self, from: MemberId, pass: Option<u64>) {
        self.peers.entry(from).and_modify(|peer| peer.inflow.set_hearing(pass));
        self.is_stirred = true;
    }

    /// Multicast has given up on some of that member's letters.
    pub fn handle_loss(&mut self, from: MemberId) {
        self.peers.entry(from).and_modify(|peer| peer.inflow.ask_for_repair());
        self.is_stirred = true;
    }

    /// The next letter for the line to that node. Ask only when the line has room.
    pub fn poll_letter(&mut self, to: MemberId) -> Option<Bytes> {
        self.poll_sealed(to).or_else(|| {
            self.seal_for(to);
            self.poll_sealed(to)
        })
    }

    fn poll_sealed(&mut self, to: MemberId) -> Option<Bytes> {
        let (peer, (edition, report)) = (self.peers.get_mut(&to)?, self.membership.report());
        if let Some(ack) = peer.inflow.poll_ack(peer.is_listed) {
            return Some(ack);
        }
        if std::mem::replace(&mut peer.told, edition) != edition {
            return Some(Note::Report(report.clone()).encode());
        }
        peer.outflow()?.poll_letter(matches!(self.phase, Phase::Leaving | Phase::Left))
    }

    /// Whether that node has been sent this member's latest report.
    pub fn has_told(&self, id: MemberId) -> bool {
        self.peers.get(&id).is_none_or(|peer| peer.told == self.membership.report().0)
    }

    /// The next event for the application.
    pub fn poll_event(&mut self) -> Option<Event> {
        let (event, is_ack_due) = self.agenda.poll(&mut self.peers)?;
        self.is_stirred |= is_ack_due;
        Some(event)
    }

    /// To be called many times in a grace.
    pub fn tick(&mut self, now: Duration) {
        self.membership.forget_lost(now);
        self.review(now);
        outflows(&mut self.peers).for_each(|(_, outflow)| outflow.tick(now, self.grace));
        self.peers.values_mut().for_each(|peer| peer.inflow.tick());
        let is_gone = |&id: &MemberId, _: &mut Peer| !self.membership.knows(id) && !self.agenda.awaits(id);
        for (id, mut peer) in self.peers.extract_if(.., is_gone) {
            peer.inflow.discard();
            self.remembered.push_back((id, Peer { told: 0, pass: None, ..peer }));
        }
        self.remembered.drain(..self.remembered.len().saturating_sub(MOST_REMEMBERED));
    }

    /// Sends no more, and tells the others where its messages end.
    pub fn begin_leaving(&mut self) {
        if matches!(self.phase, Phase::Joining | Phase::Joined) {
            self.seal();
            (self.phase, self.is_stirred) = (Phase::Leaving, true);
        }
    }

    /// The members that have yet to confirm its last messages.
    pub fn unconfirmed(&self) -> impl Iterator<Item = &str> {
        let outflow = |id| self.peers.get(&id)?.outflow.as_ref();
        let open = self.members.iter().filter(move |it| outflow(it.id).is_some_and(|it| !it.has_confirmed_end()));
        open.map(|member| member.name())
    }

    /// Those, and the ones that dropped out during the leave before they had confirmed.
    pub fn unreached(&self) -> BTreeSet<&str> {
        self.abandoned.iter().map(Member::name).chain(self.unconfirmed()).collect()
    }

    /// Asks to be dropped from the list, confirmed or not.
    pub fn finish_leaving(&mut self) {
        if self.phase != Phase::ShutOut {
            self.phase = Phase::Left;
        }
        self.peers.values_mut().for_each(|peer| peer.inflow.tick());
        self.membership.leave();
    }

    fn check_present(&self) -> Result<(), Error> {
        match self.phase {
            Phase::Joining | Phase::Joined => Ok(()),
            Phase::Leaving | Phase::Left => Err(Error::Left),
            Phase::ShutOut => Err(Error::Full),
        }
    }

    fn peer(&mut self, id: MemberId) -> &mut Peer {
        self.peers.entry(id).or_insert_with(|| {
            let index = self.remembered.iter().position(|(former, _)| *former == id);
            index.and_then(|index| self.remembered.remove(index)).map(|(_, peer)| peer).unwrap_or_default()
        })
    }

    fn review(&mut self, now: Duration) {
        self.membership.review(now);
        if self.membership.is_shut_out() {
            self.phase = Phase::ShutOut;
        } else if self.membership.number() != self.members.number && self.agenda.has_room() {
            self.apply(self.membership.members());
        }
    }

    fn apply(&mut self, members: Members) {
        self.seal();
        let (me, earlier) = (self.me, std::mem::replace(&mut self.members, members.clone()));
        let mut departed = Vec::new();
        for member in earlier.iter().filter(|member| !members.has(member.id)) {
            let peer = self.peer(member.id);
            peer.inflow.note_departure();
            peer.is_listed = false;
            let count = peer.outflow.as_mut().map_or(0, Outflow::abandon);
            // One that leaves of its own will wants no more, and its last confirmation may be slower than the list.
            if count > 0 && !peer.inflow.is_complete() && matches!(self.phase, Phase::Leaving | Phase::Left) {
                self.abandoned.push(member.clone());
            }
            departed.push((member.clone(), count));
        }
        for member in members.iter().filter(|member| member.id != me && !earlier.has(member.id)) {
            self.eras += 1;
            let (era, all, peer) = (self.eras, self.broadcast.count, self.peer(member.id));
            peer.outflow.get_or_insert_with(|| Outflow::new(era, all)).begin(all);
            peer.is_listed = true;
        }
        if !departed.is_empty() {
            self.begin_generation();
        }
        if self.phase == Phase::Joining {
            self.phase = Phase::Joined;
        }
        self.agenda.push(Change { members, departed });
        self.is_stirred = true;
    }
}
