//! Which brokers keep a log.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use tidings_core::cloud::{Placed, Placement};
use tidings_wire::admin::{Acks, BrokerId, Storage};
use tidings_wire::{Code, Refusal};

use super::Roster;

/// How many logs each broker is to lead and to keep.
#[derive(Clone, Debug, Default)]
pub struct Tally(BTreeMap<BrokerId, Share>);

#[derive(Clone, Copy, Debug, Default)]
struct Share {
    leads: usize,
    keeps: usize,
}

impl Tally {
    /// Counts these.
    pub fn of<'a>(placements: impl IntoIterator<Item = &'a Placement>) -> Self {
        let mut tally = Self::default();
        placements.into_iter().for_each(|placement| tally.count(&placement.brokers, 1));
        tally
    }

    fn share(&self, id: BrokerId) -> Share {
        self.0.get(&id).copied().unwrap_or_default()
    }

    fn count(&mut self, brokers: &[BrokerId], step: isize) {
        for (rank, &id) in brokers.iter().enumerate() {
            let share = self.0.entry(id).or_default();
            share.keeps = share.keeps.saturating_add_signed(step);
            share.leads = share.leads.saturating_add_signed(if rank == 0 { step } else { 0 });
        }
    }

    /// Puts first the broker that leads least, and varies who is next, so that its failure burdens no single other.
    fn order(&self, roster: &Roster<'_>, brokers: &mut [BrokerId]) {
        brokers.sort_by_key(|&id| (!roster.is_up(id) || !roster.keeps_data(id), self.share(id).leads));
        if let [first, rest @ ..] = brokers
            && !rest.is_empty()
        {
            rest.sort_unstable();
            rest.rotate_left(self.share(*first).leads % rest.len());
        }
    }
}

impl Roster<'_> {
    /// Places a new topic that was made through `me`, or gives an `earlier` one other replicas or acks.
    pub fn place(
        &self,
        tally: &mut Tally,
        me: BrokerId,
        earlier: Option<&Placement>,
        replicas: u8,
        acks: Acks,
    ) -> Result<Placement, Refusal> {
        let (wanted, keepers) = (usize::from(replicas), self.keepers().count());
        if wanted == 0 {
            return Err(Refusal::new(Code::BadRequest, "a topic needs at least 1 replica"));
        }
        if wanted > keepers && earlier.is_none_or(|earlier| replicas > earlier.replicas) {
            let cause = format_args!(
                "{replicas} replicas need as many brokers that keep topics, and this cloud has {keepers}; \
                 ask for fewer, or add brokers with `tidings serve --join`"
            );
            return Err(Refusal::new(Code::Limit, cause));
        }
        let mut brokers = match earlier {
            Some(earlier) => earlier.brokers.clone(),
            None if wanted == 1 => vec![me],
            None => Vec::new(),
        };
        let mut others = tally.clone();
        others.count(earlier.map_or(&[], |earlier| &earlier.brokers), -1);
        brokers.retain(|&id| self.keeps_data(id));
        brokers.sort_by_key(|&id| !self.present.contains_key(&id));
        brokers.extend(self.candidates(&others, &brokers));
        brokers.truncate(wanted);
        // A new topic takes no message until it has all its replicas.
        let reached = brokers.iter().filter(|id| self.present.contains_key(id)).count();
        if !self.has_majority(&brokers) || (earlier.is_none() && reached < wanted) {
            let cause = format_args!(
                "only {reached} of the {wanted} brokers that would keep the topic can be reached; see `tidings cloud status`"
            );
            return Err(Refusal::new(Code::NoMajority, cause));
        }
        others.order(self, &mut brokers);
        others.count(&brokers, 1);
        *tally = others;
        let base = earlier.cloned().unwrap_or_else(|| Placement::alone_on(brokers[0]));
        Ok(Placement { replicas, acks, ..moved(&base, brokers) })
    }

    /// What the warden changes: it takes logs off brokers that leave or are gone, makes up their numbers where it can,
    /// and keeps the transactions on three brokers if there are three. The logs are named by their topics' ids.
    pub fn amendments<'a>(&self, logs: impl IntoIterator<Item = Placed<'a>>) -> Vec<(u64, Placement)> {
        let logs: Vec<_> = logs.into_iter().collect();
        let mut tally = Tally::of(logs.iter().map(|log| log.placement));
        let transactions = if self.keepers().count() < 3 { 1 } else { 3 };
        let amend = |log: Placed<'_>| {
            let replicas = if log.log.is_topic() { log.placement.replicas } else { transactions };
            Some((log.log.topic, self.amended(&mut tally, log.placement, replicas)?))
        };
        logs.into_iter().filter(|log| log.storage == Storage::Disk).filter_map(amend).collect()
    }

    /// The next generation of a log that has lost its majority, which begins from what `survivor` has.
    pub fn recovered(&self, tally: &mut Tally, earlier: &Placement, survivor: BrokerId) -> Placement {
        tally.count(&earlier.brokers, -1);
        let others = earlier.brokers.iter().copied().filter(|&id| id != survivor && self.keeps_data(id));
        let mut brokers: Vec<_> = [survivor].into_iter().chain(others).collect();
        brokers.extend(self.candidates(tally, &brokers));
        brokers.retain(|&id| id == survivor || self.is_up(id));
        brokers.truncate(usize::from(earlier.replicas).max(1));
        tally.count(&brokers, 1);
        let generation = earlier.generation + 1;
        Placement { brokers, is_replicated: true, founder: survivor, generation, ..earlier.clone() }
    }

    fn amended(&self, tally: &mut Tally, earlier: &Placement, replicas: u8) -> Option<Placement> {
        let wanted = usize::from(replicas);
        let is_whole = earlier.brokers.len() == wanted && earlier.brokers.iter().all(|&id| self.keeps_data(id));
        // Only its own broker can make a group of a plain log.
        let is_stranded = !earlier.is_replicated && !self.has_majority(&earlier.brokers);
        if (is_whole && replicas == earlier.replicas) || is_stranded {
            return None;
        }
        let members = earlier.brokers.iter().copied().filter(|id| self.members.contains_key(id));
        let (mut brokers, leaving): (Vec<_>, Vec<_>) = members.partition(|&id| self.keeps_data(id));
        brokers.sort_by_key(|id| !self.present.contains_key(id));
        brokers.extend(self.candidates(tally, &brokers).into_iter().filter(|&id| self.is_up(id)));
        brokers.extend(leaving);
        brokers.truncate(wanted);
        let is_same = brokers.len() == earlier.brokers.len() && brokers.iter().all(|id| earlier.brokers.contains(id));
        if (is_same && replicas == earlier.replicas) || !self.has_majority(&brokers) {
            return None;
        }
        tally.count(&earlier.brokers, -1);
        // The transactions stay with their leader, as there is nothing to balance them against.
        if replicas == earlier.replicas {
            tally.order(self, &mut brokers);
        }
        tally.count(&brokers, 1);
        Some(Placement { replicas, ..moved(earlier, brokers) })
    }

    /// The brokers that could take one more log, best first.
    fn candidates(&self, tally: &Tally, taken: &[BrokerId]) -> Vec<BrokerId> {
        let fitness = |id: BrokerId| (!self.present.contains_key(&id), !self.is_up(id), tally.share(id).keeps);
        let mut free: Vec<_> = self.keepers().filter(|id| !taken.contains(id)).collect();
        free.sort_by_key(|&id| (fitness(id), tally.share(id).leads));
        // The first may lead. Those that only follow are taken from the other end, which saves the rest for leading.
        if let Some(followers) = free.get_mut(1..) {
            followers.sort_by_key(|&id| (fitness(id), Reverse(tally.share(id).leads)));
        }
        free
    }
}

/// A plain log can only move, or be copied, by becoming a group that its broker founds.
fn moved(earlier: &Placement, brokers: Vec<BrokerId>) -> Placement {
    let is_replicated = earlier.is_replicated || brokers != earlier.brokers;
    Placement { brokers, is_replicated, ..earlier.clone() }
}
