//! Every broker's latest advert, and the cheapest paths through them.
//!
//! Routes depend on the adverts alone, so brokers that hold the same ones forward without loops.

use std::cmp::{Ordering, Reverse};
use std::collections::{BTreeMap, BTreeSet, BinaryHeap};

use tidings_wire::admin::BrokerId;

use super::exchange::REMEMBERED;
use super::gauge::cost;
use super::packet::{Advert, Edge, Edition};
use crate::{Remote, Status};

const MOST_BROKERS: usize = 4096;
/// What passing through a draining broker costs, in microseconds of delay.
const DRAINING: u64 = 10_000_000;

#[derive(Debug)]
pub(super) struct Topology {
    own: Advert,
    others: BTreeMap<BrokerId, Advert>,
    /// The heartbeats for which some of them have been out of reach, where members are forgotten.
    away: BTreeMap<BrokerId, u32>,
    /// Somebody holds an advert from an earlier life of this broker that would win over its own.
    is_outbid: bool,
}

impl Topology {
    pub(super) fn new(me: BrokerId, incarnation: u64) -> Self {
        let edition = Edition { number: 0, incarnation };
        let own = Advert { origin: me, edition, status: Status::default(), edges: BTreeMap::new() };
        Self { own, others: BTreeMap::new(), away: BTreeMap::new(), is_outbid: false }
    }

    pub(super) fn advert(&self, origin: BrokerId) -> Option<&Advert> {
        if origin == self.own.origin { Some(&self.own) } else { self.others.get(&origin) }
    }

    pub(super) fn origins(&self) -> impl Iterator<Item = BrokerId> {
        self.others.keys().copied().chain([self.own.origin])
    }

    pub(super) fn forget(&mut self, removed: &BTreeSet<BrokerId>) {
        self.others.retain(|origin, _| !removed.contains(origin));
    }

    /// Counts a heartbeat against those that are out of reach, and forgets those that have been for long.
    pub(super) fn forget_absent(&mut self, reachable: &BTreeMap<BrokerId, Remote>) {
        let absent = self.others.keys().filter(|origin| !reachable.contains_key(origin));
        self.away = absent.map(|&origin| (origin, self.away.get(&origin).map_or(1, |count| count + 1))).collect();
        self.others.retain(|origin, _| self.away.get(origin).is_none_or(|&count| count <= REMEMBERED));
    }

    /// Says whether that makes a new advert.
    pub(super) fn advertise(&mut self, status: Status, edges: BTreeMap<BrokerId, Edge>) -> bool {
        let is_new = std::mem::take(&mut self.is_outbid) || status != self.own.status || edges != self.own.edges;
        if is_new {
            self.own.edition.number = self.own.edition.number.saturating_add(1);
            (self.own.status, self.own.edges) = (status, edges);
        }
        is_new
    }

    /// Keeps an advert if it is newer than the one held, and says how it compares.
    pub(super) fn learn(&mut self, advert: Advert) -> Ordering {
        let order = self.advert(advert.origin).map_or(Ordering::Greater, |held| advert.edition.cmp(&held.edition));
        if order.is_gt() {
            if advert.origin == self.own.origin {
                (self.own.edition.number, self.is_outbid) = (advert.edition.number, true);
                return Ordering::Equal;
            }
            if self.others.len() >= MOST_BROKERS && !self.others.contains_key(&advert.origin) {
                return Ordering::Equal;
            }
            self.others.insert(advert.origin, advert);
        }
        order
    }

    /// Dijkstra's algorithm.
    pub(super) fn reachable(&self) -> BTreeMap<BrokerId, Remote> {
        let mut reached = BTreeMap::new();
        let first = self.neighbours(&self.own).map(|(next, ends)| Reverse((both(ends), 1, next.origin, next.origin)));
        let mut frontier: BinaryHeap<_> = first.collect();
        while let Some(Reverse((distance, hops, via, broker))) = frontier.pop() {
            let Some(advert) = self.others.get(&broker).filter(|_| !reached.contains_key(&broker)) else { continue };
            let links = advert.edges.iter().map(|(&to, edge)| (to, edge.quality)).collect();
            let (incarnation, status) = (advert.edition.incarnation, advert.status);
            reached.insert(broker, Remote { via, hops, incarnation, status, links });
            let through = distance + if status.is_draining { DRAINING } else { 0 };
            for (next, ends) in self.neighbours(advert).filter(|(next, _)| !reached.contains_key(&next.origin)) {
                frontier.push(Reverse((through + both(ends), hops + 1, via, next.origin)));
            }
        }
        reached
    }

    /// The neighbours that stay within reach if every link that neither of its ends has chosen is closed, and whose own
    /// link is one of those.
    pub(super) fn spare_neighbours(&self) -> Vec<BrokerId> {
        let is_chosen = |ends: [&Edge; 2]| ends.iter().any(|end| end.is_chosen);
        let unchosen = self.neighbours(&self.own).filter(|(_, ends)| !is_chosen(*ends));
        let mut spare: Vec<_> = unchosen.map(|(next, _)| next.origin).collect();
        if !spare.is_empty() {
            let (mut reached, mut frontier) = (BTreeSet::from([self.own.origin]), vec![&self.own]);
            while let Some(advert) = frontier.pop() {
                let new =
                    self.neighbours(advert).filter(|(next, ends)| is_chosen(*ends) && reached.insert(next.origin));
                frontier.extend(new.map(|(next, _)| next));
            }
            spare.retain(|neighbour| reached.contains(neighbour));
        }
        spare
    }

    /// A link counts only if both of its ends, in their present lives, advertise it.
    fn neighbours<'a>(&'a self, here: &'a Advert) -> impl Iterator<Item = (&'a Advert, [&'a Edge; 2])> {
        here.edges.iter().filter_map(|(&to, out)| {
            let there = self.advert(to).filter(|there| there.edition.incarnation == out.incarnation)?;
            let back = there.edges.get(&here.origin).filter(|back| back.incarnation == here.edition.incarnation)?;
            Some((there, [out, back]))
        })
    }
}

fn both(ends: [&Edge; 2]) -> u64 {
    ends.iter().map(|end| cost(&end.quality)).sum()
}
