//! Whom to dial, and when to stop looking for a domain and found one.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tidings_routing::Directory;
use tidings_transport::Endpoint;
use tidings_wire::admin::BrokerId;
use tidings_wire::{Code, Refusal};
use tokio::time::Instant;

use crate::builder::is_loopback;
use crate::machine::Machine;
use crate::{Builder, MemberId};

/// How long a newcomer listens for beacons, at least.
const LISTENING_TIME: Duration = Duration::from_millis(300);
const MOST_SIGHTINGS: usize = 32;
const SIGHTING_LIFE: Duration = Duration::from_secs(3);
/// URLs of members that have vanished are dialled for a day, since a partition may heal.
const MOST_VANISHED: usize = 32;
const VANISHED_LIFE: Duration = Duration::from_secs(24 * 3600);
/// With up to so many others a member links to all. Beyond it, routing chooses a few.
const MOST_LINKED: usize = 32;

/// What is known of those who are not linked yet.
#[derive(Debug)]
pub(crate) struct Leads {
    /// Each with why its last dial failed.
    seeds: Mutex<BTreeMap<String, Option<Refusal>>>,
    /// Nodes whose beacons were heard.
    sightings: Mutex<BTreeMap<MemberId, (String, Instant)>>,
}

impl Leads {
    pub(super) fn new(seeds: impl Iterator<Item = String>) -> Self {
        Self { seeds: Mutex::new(seeds.map(|url| (url, None)).collect()), sightings: Mutex::default() }
    }

    pub(crate) fn note_dial(&self, url: &str, failure: Option<&Refusal>) {
        if let Some(last) = self.seeds.lock().get_mut(url) {
            *last = failure.cloned();
        }
    }

    /// Says whether that node is new.
    pub(super) fn note_sighting(&self, id: MemberId, url: String) -> bool {
        let mut sightings = self.sightings.lock();
        let has_room = sightings.len() < MOST_SIGHTINGS || sightings.contains_key(&id);
        has_room && sightings.insert(id, (url, Instant::now())).is_none()
    }

    /// A seed's refusal that time will not cure.
    pub(super) fn refusal(&self) -> Option<String> {
        let is_final =
            |it: &&Refusal| matches!(it.code, Code::Denied | Code::BadRequest | Code::Protocol | Code::Forged);
        let seeds = self.seeds.lock();
        seeds.iter().find_map(|(url, last)| Some(format!("cannot join at {url}: {}", last.as_ref().filter(is_final)?)))
    }
}

pub(super) enum Verdict {
    Wait,
    Found,
    GiveUp,
}

pub(super) struct Search {
    leads: Arc<Leads>,
    is_confined: bool,
    shortest: Duration,
    longest: Duration,
    /// The others' URLs as they gave them, and those of them that may be dialled.
    known: BTreeMap<MemberId, (Vec<String>, Vec<String>)>,
    vanished: VecDeque<(String, Duration)>,
}

impl Search {
    pub(super) fn new(settings: &Builder, leads: Arc<Leads>) -> Self {
        let shortest = if settings.uses_multicast() { LISTENING_TIME } else { Duration::ZERO };
        let (is_confined, longest) = (settings.is_confined(), shortest + 2 * settings.patience);
        Self { leads, is_confined, shortest, longest, known: BTreeMap::new(), vanished: VecDeque::new() }
    }

    /// Founding too early does no harm, since domains merge.
    pub(super) fn verdict(&self, now: Duration, reachable: &BTreeSet<MemberId>) -> Verdict {
        let has_leads =
            self.leads.seeds.lock().values().any(Option::is_none) || !self.leads.sightings.lock().is_empty();
        if now < self.shortest || (reachable.is_empty() && has_leads && now < self.longest) {
            Verdict::Wait
        } else if reachable.is_empty() && self.leads.refusal().is_some() {
            Verdict::GiveUp
        } else {
            Verdict::Found
        }
    }

    pub(super) fn directory(&mut self, now: Duration, machine: &Machine, reachable: &BTreeSet<MemberId>) -> Directory {
        self.learn(now, machine);
        let mut sightings = self.leads.sightings.lock();
        sightings.retain(|id, (_, seen_at)| !self.known.contains_key(id) && seen_at.elapsed() < SIGHTING_LIFE);

        let mut directory = Directory::default();
        directory.members = self.known.iter().map(|(id, (_, urls))| (BrokerId(id.0), urls.clone())).collect();
        if reachable.len() <= MOST_LINKED {
            directory.preferred = directory.members.keys().copied().collect();
        }
        let hints = sightings.values().map(|(url, _)| url).chain(self.vanished.iter().map(|(url, _)| url));
        let seeds: BTreeSet<_> = self.leads.seeds.lock().keys().cloned().chain(hints.cloned()).collect();
        directory.seeds = seeds.into_iter().collect();
        directory
    }

    fn learn(&mut self, now: Duration, machine: &Machine) {
        let mut earlier = std::mem::take(&mut self.known);
        for (id, given) in machine.urls() {
            let same = earlier.remove(&id).filter(|(urls, _)| urls == given);
            let (given, usable) = same.unwrap_or_else(|| (given.to_vec(), self.usable(given)));
            self.vanished.retain(|(url, _)| !usable.contains(url));
            self.known.insert(id, (given, usable));
        }
        // One that is still known has said that it leaves.
        let vanished = earlier.into_iter().filter(|&(id, _)| !machine.knows(id)).flat_map(|(_, (_, usable))| usable);
        self.vanished.extend(vanished.map(|url| (url, now)));
        self.vanished.retain(|(_, since)| now < *since + VANISHED_LIFE);
        self.vanished.drain(..self.vanished.len().saturating_sub(MOST_VANISHED));
    }

    /// Another member's word must not name a file or a proxy, nor lead beyond loopback unless that is allowed.
    fn usable(&self, urls: &[String]) -> Vec<String> {
        let endpoints = urls.iter().filter_map(|url| url.parse::<Endpoint>().ok());
        let allowed = endpoints.filter(|endpoint| endpoint.is_native() && (!self.is_confined || is_loopback(endpoint)));
        allowed.map(|endpoint| endpoint.without_call_options().to_string()).collect()
    }
}
