//! What people and the warden do to a cloud: they add and remove brokers, change replicas, and recover topics.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use tidings_store::{LogId, StoreError};
use tidings_wire::admin::{Acks, BrokerId};

use crate::agenda::{Event, between, ms};
use crate::catalog::{Present, Revision};
use crate::drive::Damage;
use crate::process::Input;
use crate::scenario::pick;
use crate::simulated_disk::Loss;
use crate::world::World;

const MOST_BROKERS: usize = 7;

#[derive(Default)]
pub(crate) struct Operator {
    margins: BTreeMap<LogId, Margin>,
    disaster: Option<Disaster>,
}

/// Keeps the damage to a log within what it promises to survive.
#[derive(Default)]
struct Margin {
    /// The fewest voters that the group may have at present.
    voters: usize,
    /// Damage may lie unnoticed, so a broker stays here for the whole run.
    damaged: BTreeSet<BrokerId>,
}

/// A log of which one replica is left.
struct Disaster {
    log: LogId,
    survivor: BrokerId,
    /// Brokers that have kept their replicas, but stay off until the recovery.
    absent: BTreeSet<BrokerId>,
}

fn is_minority(count: usize, voters: usize) -> bool {
    count == 0 || 2 * count < voters
}

impl Operator {
    pub(crate) fn keeps_off(&self, id: BrokerId) -> bool {
        self.disaster.as_ref().is_some_and(|disaster| disaster.absent.contains(&id))
    }

    pub(crate) fn is_recovering(&self) -> bool {
        self.disaster.is_some()
    }

    pub(crate) fn has_damaged(&self, log: LogId, id: BrokerId) -> bool {
        self.margins.get(&log).is_some_and(|margin| margin.damaged.contains(&id))
    }

    /// Says whether the log can bear damage on this broker, and if so notes it.
    pub(crate) fn allow_damage(&mut self, log: LogId, id: BrokerId) -> bool {
        let margin = self.margins.entry(log).or_default();
        let is_allowed = is_minority(margin.damaged.len() + usize::from(!margin.damaged.contains(&id)), margin.voters);
        margin.damaged.extend(is_allowed.then_some(id));
        is_allowed
    }
}

impl World {
    /// The operator's round, which comes again and again.
    pub(crate) fn operate(&mut self) {
        self.around.agenda.after(ms(250), Event::Operator);
        if self.operator.is_recovering() {
            return self.recover();
        }
        let mut are_all_placed = true;
        for log in self.catalog().logs() {
            match self.check_placed(log) {
                Ok(_) => self.operator.margins.entry(log).or_default().voters = self.catalog().voters(log).len(),
                Err(_) => are_all_placed = false,
            }
        }
        let catalog = self.catalog();
        let keeps_nothing = |id| catalog.logs().into_iter().all(|log| !catalog.voters(log).contains(&id));
        let leaver = catalog.members.iter().find(|&(&id, member)| member.is_leaving && keeps_nothing(id));
        match leaver.filter(|_| are_all_placed) {
            Some((&id, _)) => self.dismiss(id),
            None => self.revise(|_, _| true),
        }
    }

    pub(crate) fn join(&mut self) {
        if self.brokers.len() < MOST_BROKERS {
            let mut catalog = self.catalog().clone();
            let id = BrokerId((catalog.members.len() + catalog.removed.len()) as u64 + 1);
            self.add_broker(&mut catalog, id);
            self.publish(catalog);
        }
    }

    pub(crate) fn leave(&mut self, id: BrokerId) {
        if self.is_dispensable(id) {
            self.revise(|catalog, present| {
                let may_leave = catalog.roster(present).check_leave(id, catalog.placed()).is_ok();
                catalog.members.entry(id).and_modify(|member| member.is_leaving = true);
                may_leave
            });
        }
    }

    /// A broker is gone for good, and is removed by force.
    pub(crate) fn destroy(&mut self, id: BrokerId) {
        let can_spare = |log| {
            let margin = self.operator.margins.get(&log);
            margin.is_some_and(|margin| margin.voters >= 3 && margin.damaged.iter().all(|&damaged| damaged == id))
        };
        let staying = self.catalog().members.iter().filter(|&(&other, member)| other != id && !member.is_leaving);
        if self.is_dispensable(id) && staying.count() >= 3 && self.catalog().logs().into_iter().all(can_spare) {
            self.operator.margins.values_mut().for_each(|margin| _ = margin.damaged.insert(id));
            self.dismiss(id);
        }
    }

    pub(crate) fn change_replicas(&mut self, log: LogId) {
        let (replicas, through) = (pick(&mut self.around.random, &[1, 2, 3, 3, 3, 4, 5]), self.any_broker());
        self.revise(|catalog, present| {
            let Some(earlier) = catalog.topics.get(&log) else { return false };
            let placed =
                catalog.roster(present).place(&mut catalog.tally(), through, Some(earlier), replicas, earlier.acks);
            placed.map(|placement| catalog.topics.insert(log, placement)).is_ok()
        });
    }

    /// All lose power, and of one topic's replicas a single one comes back.
    pub(crate) fn strike_disaster(&mut self, log: LogId) {
        let Some(placement) = self.catalog().topics.get(&log).cloned() else { return };
        let Some(leader) = self.latest_leader(log).filter(|_| self.is_catalog_known()) else { return };
        let (status, margin) = (leader.group.status(), self.operator.margins.entry(log).or_default());
        let is_sound = |id: &BrokerId| status.voters.contains(id) && !margin.damaged.contains(id);
        let sound: Vec<_> = placement.brokers.iter().copied().filter(is_sound).collect();
        let Some(survivor) = self.around.random.choice(sound) else { return };
        if margin.voters < 2 || status.generation != placement.generation {
            return;
        }
        *margin = Margin::default();
        let mut absent = BTreeSet::new();
        for id in self.brokers.keys().copied().collect::<Vec<_>>() {
            let loss = self.any_loss();
            self.crash(id, Some(loss), ms(500));
            self.mend_disk(id);
            // Under a majority's rule, the old replicas could go on among themselves until they heard of it.
            if id != survivor && placement.acks == Acks::All && self.around.random.bool() {
                absent.insert(id);
            } else if id != survivor {
                self.brokers[&id].drive.damage(log, Damage::Wipe, &mut self.around.random);
            }
        }
        tracing::info!(log.topic, %survivor, ?absent, "disaster");
        self.operator.disaster = Some(Disaster { log, survivor, absent });
        if placement.acks != Acks::All {
            let kept = self.entries_kept(log, survivor).expect("the survivor's disk is sound");
            let end = self.around.witness.forgive(log, kept);
            self.around.clients.rewind(log, end);
        }
    }

    /// How many of a log's committed entries a stopped broker has.
    fn entries_kept(&self, log: LogId, id: BrokerId) -> Result<usize, StoreError> {
        let folder = self.brokers[&id].drive.mount()?;
        let store = folder.open_disk_log(log, self.around.scenario.replication.segment_size)?;
        let committed = self.around.witness.committed(log);
        let last = committed.iter().rfind(|entry| store.term_at(entry.index).ok().flatten() == Some(entry.term));
        Ok(last.map_or(0, |entry| entry.index as usize))
    }

    /// Goes by the survey of the round before, and asks for another.
    fn recover(&mut self) {
        let Some(&Disaster { log, survivor, .. }) = self.operator.disaster.as_ref() else { return };
        let Some(process) = self.brokers[&survivor].running() else { return };
        let best = process.surveyed.iter().filter_map(|(&id, holding)| Some(((*holding)?, id))).max();
        let Some((holding, best)) = best else { return self.deliver(survivor, Input::Survey(log)) };
        tracing::info!(?holding, %best, "recovery");
        let mut catalog = self.catalog().clone();
        let placement = catalog.roster(process.present()).recovered(&mut catalog.tally(), &catalog.topics[&log], best);
        catalog.topics.insert(log, placement);
        self.operator.disaster = None;
        self.around.summary.recoveries += 1;
        self.publish(catalog);
    }

    /// Where few take connections, the others cannot do without them.
    fn is_dispensable(&self, id: BrokerId) -> bool {
        let network = &self.around.network;
        !self.operator.is_recovering() && (!network.listens(id) || network.listens(BrokerId(u64::MAX)))
    }

    fn dismiss(&mut self, id: BrokerId) {
        tracing::info!(%id, "removed");
        self.crash(id, Some(Loss::Drop), ms(0));
        self.brokers.remove(&id);
        self.around.network.unplug(id);
        let mut catalog = self.catalog().clone();
        catalog.remove(id);
        self.publish(catalog);
    }

    /// Makes a change and does the warden's chores, as some broker would that sees what it sees. Nothing is changed if
    /// `change` says no, or if a log would have too few voters for its damage.
    fn revise(&mut self, change: impl FnOnce(&mut Revision, &Present) -> bool) {
        let warden = self.any_broker();
        let Some(process) = self.brokers[&warden].running().filter(|_| !self.operator.is_recovering()) else { return };
        let mut catalog = self.catalog().clone();
        let mut present = process.present().clone();
        present.retain(|id, _| catalog.members.contains_key(id));
        let roster = catalog.roster(&present);
        if !roster.has_majority(&roster.voters()) || !change(&mut catalog, &present) {
            return;
        }
        let is_impatient = self.around.one_in(10);
        let away = catalog.members.keys().copied().filter(|id| is_impatient && !present.contains_key(id)).collect();
        catalog.amend(&present, &away);
        let bears = |(&log, margin): (&LogId, &Margin)| is_minority(margin.damaged.len(), catalog.voters(log).len());
        if catalog != *self.catalog() && self.operator.margins.iter().all(bears) {
            self.publish(catalog);
        }
    }

    /// Each broker hears of it at a time of its own.
    fn publish(&mut self, catalog: Revision) {
        let (number, around) = (self.revisions.len(), &mut self.around);
        tracing::info!(number, voters = ?catalog.voters(crate::catalog::CATALOG), ?catalog.topics, "revision");
        for (&log, margin) in &mut self.operator.margins {
            margin.voters = margin.voters.min(catalog.voters(log).len());
        }
        for &id in self.brokers.keys() {
            let longest = ms(pick(&mut around.random, &[5, 50, 1500]));
            around.agenda.after(between(&mut around.random, ms(0), longest), Event::Learn(id, number));
        }
        around.summary.revisions += 1;
        self.revisions.push(Rc::new(catalog));
    }
}
