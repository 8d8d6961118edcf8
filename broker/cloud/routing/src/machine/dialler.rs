//! Whom to dial, and when.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use tidings_wire::admin::BrokerId;

use super::LinkId;
use super::link::Origin;
use crate::{Directory, View};

/// With up to this many others, a broker links to them all.
const SMALL_CLOUD: usize = 9;
/// In a larger cloud it chooses this many, and is chosen by about as many.
const CHOICES: usize = 4;
/// Dials to brokers that are not chosen but out of reach: begun in one tick, and open at once.
const SEARCHES_A_TICK: usize = 2;
const MOST_SEARCHES: usize = 16;

/// The first and the longest pause between dials, for a chosen broker that is out of reach,
const EAGER: (Duration, Duration) = (Duration::from_millis(25), Duration::from_millis(400));
/// for one that is only not a neighbour,
const PATIENT: (Duration, Duration) = (Duration::from_millis(25), Duration::from_secs(5));
/// for one that is linked, but not by the transport of its seed,
const INSISTING: (Duration, Duration) = (Duration::from_millis(250), Duration::from_secs(300));
/// for a seed that has led back here, though its name may stand for others too,
const ECHOING: (Duration, Duration) = (Duration::from_secs(60), Duration::from_secs(60));
/// and for one that is not chosen.
const SEARCHING: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(5));

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Target {
    Broker(BrokerId),
    /// A URL at which nobody has answered yet.
    Seed(String),
}

#[derive(Debug, Default)]
struct Attempts {
    urls: Vec<String>,
    /// Stays with a URL that works.
    turn: usize,
    failures: usize,
    insisted: u32,
    /// The latest dial, or when the target became known.
    since: Duration,
    has_begun: bool,
    /// It is a seed that has led back here.
    is_echo: bool,
    open: Option<LinkId>,
}

impl Attempts {
    /// Whether to dial the first URL in place of a link that works. The pauses grow even if that dial is answered, since
    /// its link may die each time.
    fn may_insist(&mut self, now: Duration) -> bool {
        let ((first, longest), waited) = (INSISTING, now.saturating_sub(self.since));
        let is_due = self.open.is_none() && waited >= longest.min(first * (1 << self.insisted.min(16)));
        if is_due {
            (self.turn, self.insisted) = (0, if waited > 2 * longest { 0 } else { self.insisted.saturating_add(1) });
        }
        is_due
    }

    fn is_due(&self, now: Duration, (first, longest): (Duration, Duration)) -> bool {
        let rounds = (self.failures / self.urls.len()).min(10);
        self.open.is_none() && now >= self.since + longest.min(first * (1 << rounds))
    }
}

/// A dial that is due.
#[derive(Debug)]
pub(super) struct Dial {
    pub(super) link: LinkId,
    pub(super) url: String,
    pub(super) to: Option<BrokerId>,
}

#[derive(Debug)]
pub(super) struct Dialler {
    me: BrokerId,
    directory: Directory,
    /// Who has answered at each seed.
    found: BTreeMap<String, BrokerId>,
    chosen: BTreeSet<BrokerId>,
    targets: BTreeMap<Target, Attempts>,
    open: BTreeMap<LinkId, (Target, String, Duration)>,
}

impl Dialler {
    pub(super) fn new(me: BrokerId) -> Self {
        let (found, chosen, targets, open) = Default::default();
        Self { me, directory: Directory::default(), found, chosen, targets, open }
    }

    pub(super) fn directory(&self) -> &Directory {
        &self.directory
    }

    pub(super) fn is_chosen(&self, broker: BrokerId) -> bool {
        self.chosen.contains(&broker)
    }

    pub(super) fn set_directory(&mut self, now: Duration, directory: Directory) {
        self.found.retain(|url, broker| directory.seeds.contains(url) && !directory.removed.contains(broker));
        self.directory = directory;
        self.plan(now);
    }

    fn plan(&mut self, now: Duration) {
        let Directory { members, seeds, preferred, removed } = &self.directory;
        let others = members.iter().filter(|(id, urls)| **id != self.me && !urls.is_empty() && !removed.contains(id));
        let mut urls: BTreeMap<_, _> = others.map(|(&id, urls)| (Target::Broker(id), in_order(urls, seeds))).collect();
        for seed in seeds.iter().filter(|seed| !members.values().any(|urls| urls.contains(seed))) {
            let target = self.found.get(seed).map_or_else(|| Target::Seed(seed.clone()), |&id| Target::Broker(id));
            urls.entry(target).or_default().insert(0, seed.clone());
        }

        let mut brokers: Vec<_> = urls.keys().filter_map(Target::broker).collect();
        if brokers.len() > SMALL_CLOUD {
            // Choices by hash make a random graph, whose paths are short, and hardly change when a broker joins.
            brokers.sort_by_key(|other| mix(mix(self.me.0) ^ other.0));
            brokers.truncate(CHOICES);
        }
        // Behind a firewall, those that it was told to join may be the only ones that it can dial.
        let joined = members.iter().filter(|(_, urls)| urls.iter().any(|url| seeds.contains(url))).map(|(&id, _)| id);
        self.chosen = brokers.into_iter().chain(preferred.iter().copied()).chain(joined.take(CHOICES)).collect();

        self.targets.retain(|target, _| urls.contains_key(target));
        for (target, urls) in urls {
            self.targets.entry(target).or_insert_with(|| Attempts { since: now, ..Attempts::default() }).urls = urls;
        }
    }

    /// Begins the dials that are due.
    pub(super) fn poll(
        &mut self,
        now: Duration,
        view: &View,
        link_to: impl Fn(BrokerId) -> Option<Origin>,
        mut new_link: impl FnMut() -> LinkId,
    ) -> Vec<Dial> {
        let (mut due, mut searches, mut searching) = (Vec::new(), Vec::new(), 0);
        for (target, attempts) in &mut self.targets {
            if let Some(link) = target.broker().and_then(&link_to) {
                // The other broker may have been quicker to dial, and knows nothing of this one's seeds.
                let seed = attempts.urls.first().filter(|url| self.directory.seeds.contains(url));
                let is_wrong = !link.is_asked_for && seed.is_some_and(|seed| scheme_of(seed) != link.transport);
                if is_wrong && attempts.may_insist(now) {
                    due.push((target, attempts));
                }
                continue;
            }
            let (is_wanted, is_reached) = match target.broker() {
                Some(broker) => (self.chosen.contains(&broker), view.reachable.contains_key(&broker)),
                None => (true, !view.reachable.is_empty()),
            };
            if is_wanted {
                let pauses = if is_reached { PATIENT } else { EAGER };
                if !attempts.has_begun || attempts.is_due(now, if attempts.is_echo { ECHOING } else { pauses }) {
                    due.push((target, attempts));
                }
            } else if attempts.open.is_some() {
                searching += 1;
            } else if is_reached {
                // Its nearer neighbours get the first chance if it should go out of reach.
                (attempts.since, attempts.failures) = (now, 0);
            } else if attempts.is_due(now, SEARCHING) {
                searches.push((target, attempts));
            }
        }
        searches.sort_by_key(|(_, attempts)| attempts.since);
        searches.truncate(SEARCHES_A_TICK.min(MOST_SEARCHES.saturating_sub(searching)));

        let begin = |(target, attempts): (&Target, &mut Attempts)| {
            let (link, url) = (new_link(), attempts.urls[attempts.turn % attempts.urls.len()].clone());
            (attempts.open, attempts.since, attempts.has_begun) = (Some(link), now, true);
            self.open.insert(link, (target.clone(), url.clone(), now));
            Dial { link, url, to: target.broker() }
        };
        due.into_iter().chain(searches).map(begin).collect()
    }

    pub(super) fn begun_before(&self, time: Duration) -> Vec<LinkId> {
        self.open.iter().filter(|(_, (.., begun))| *begun < time).map(|(&link, _)| link).collect()
    }

    /// The URL of an open dial, and whether its failure would be no news.
    pub(super) fn describe(&self, link: LinkId) -> Option<(&str, bool)> {
        let (target, url, _) = self.open.get(&link)?;
        Some((url, self.targets.get(target).is_some_and(|attempts| attempts.failures > 0 || attempts.is_echo)))
    }

    /// That dial has arrived at this very broker.
    pub(super) fn note_echo(&mut self, link: LinkId) {
        if let Some((seed @ Target::Seed(_), ..)) = self.open.get(&link)
            && let Some(attempts) = self.targets.get_mut(seed)
        {
            attempts.is_echo = true;
        }
    }

    /// Ends a dial, at which somebody answered or nobody.
    pub(super) fn conclude(&mut self, now: Duration, link: LinkId, answered: Option<BrokerId>) {
        let Some((target, url, _)) = self.open.remove(&link) else { return };
        if let Some(attempts) = self.targets.get_mut(&target).filter(|attempts| attempts.open == Some(link)) {
            attempts.open = None;
            attempts.failures = if answered.is_some() { 0 } else { attempts.failures + 1 };
            attempts.turn += usize::from(answered.is_none());
        }
        let is_news = match (target, answered) {
            (Target::Seed(_), Some(broker)) => self.found.insert(url, broker) != Some(broker),
            (Target::Broker(_), None) => self.found.remove(&url).is_some(),
            _ => false,
        };
        if is_news {
            self.plan(now);
        }
    }
}

impl Target {
    fn broker(&self) -> Option<BrokerId> {
        match self {
            Self::Broker(broker) => Some(*broker),
            Self::Seed(_) => None,
        }
    }
}

/// The operator has chosen the transport: first come the seeds themselves, and then URLs with the scheme of one.
fn in_order(urls: &[String], seeds: &[String]) -> Vec<String> {
    let mut urls = urls.to_vec();
    urls.sort_by_cached_key(|url| (!seeds.contains(url), seeds.iter().all(|seed| scheme_of(seed) != scheme_of(url))));
    urls
}

pub(super) fn scheme_of(url: &str) -> &str {
    url.split(':').next().unwrap_or_default()
}

/// Spreads neighbouring numbers far apart, in the same way in every build.
fn mix(number: u64) -> u64 {
    (0..3).fold(number, |mixed, _| (mixed ^ mixed >> 31).wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15))
}
