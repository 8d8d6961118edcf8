//! Checks that look at several brokers at once. Each says what does not hold.

use tidings_replication::ReplicaState;
use tidings_store::LogId;
use tidings_wire::admin::{Acks, BrokerId};
use tidings_wire::{Entry, EntryKind};

use crate::process::{Process, Topic};
use crate::world::World;

macro_rules! require {
    ($holds:expr, $($complaint:tt)+) => {
        if !$holds {
            return Err(format!($($complaint)+));
        }
    };
}

impl World {
    pub(crate) fn is_catalog_known(&self) -> bool {
        self.brokers.values().all(|broker| broker.revision + 1 == self.revisions.len())
    }

    /// The leader of the log's latest term, if it still leads.
    pub(crate) fn latest_leader(&self, log: LogId) -> Option<&Topic> {
        let process = self.brokers.get(&self.around.witness.last_leader(log)?)?.running()?;
        process.topics.get(&log).filter(|topic| topic.leads())
    }

    fn processes(&self) -> impl Iterator<Item = (BrokerId, &Process)> {
        self.brokers.iter().filter_map(|(&id, broker)| Some((id, broker.running()?)))
    }

    pub(crate) fn check_all_run(&self) -> Result<(), String> {
        require!(self.processes().count() == self.brokers.len(), "some broker does not run");
        Ok(())
    }

    /// The brokers that run reach each other and no others, without loops, and by no link that `is_lost`.
    pub(crate) fn check_routes(&self, is_lost: impl Fn(BrokerId, BrokerId) -> bool) -> Result<(), String> {
        let running: Vec<_> = self.processes().map(|(id, _)| id).collect();
        for (from, process) in self.processes() {
            let reachable = process.router.view().reachable.keys();
            require!(reachable.clone().eq(running.iter().filter(|&&id| id != from)), "{from} reaches {reachable:?}");
            for &to in reachable {
                let next = |&at: &BrokerId| {
                    let via = self.brokers.get(&at)?.running()?.router.view().reachable.get(&to)?.via;
                    (!is_lost(at, via)).then_some(via)
                };
                let mut way = std::iter::successors(Some(from), next).take(running.len());
                require!(way.any(|at| at == to), "the route from {from} never comes to {to}");
            }
        }
        Ok(())
    }

    /// The log has a leader, and the sound replicas that its plan asks for. Returns the leader.
    pub(crate) fn check_placed(&self, log: LogId) -> Result<&Topic, String> {
        require!(self.is_catalog_known(), "some broker lacks the latest catalog");
        let leader = self.latest_leader(log).ok_or_else(|| format!("{log:?} has no leader"))?;
        let (plan, status, copies) =
            (self.catalog().plan(log, &Default::default()), leader.group.status(), leader.group.copies());
        let is_as_planned =
            (status.generation, &status.voters, &status.learners) == (plan.generation, &plan.voters, &plan.learners);
        require!(is_as_planned, "{log:?} is {status:?}, and should be {plan:?}");
        let are_sound = copies.iter().all(|copy| matches!(copy.state, ReplicaState::Leader | ReplicaState::Follower));
        require!(are_sound, "the replicas of {log:?} are {copies:?}");
        Ok(leader)
    }

    /// If the topic asks for that, every voter that can be looked at has a position for which `leader` gave a receipt.
    pub(crate) fn check_held_by_all(&self, leader: BrokerId, log: LogId, position: u64) -> Result<(), String> {
        let group = |id| Some(&self.brokers.get(&id)?.process.as_ref()?.topics.get(&log)?.group);
        let asks_all = self.catalog().topics.get(&log).is_some_and(|placement| placement.acks == Acks::All);
        let Some(led) = group(leader).filter(|_| asks_all).map(|group| group.status()) else { return Ok(()) };
        for &id in led.voters.iter().filter(|&&id| !self.operator.has_damaged(log, id)) {
            let Some((own, store)) = group(id).and_then(|group| Some((group.status(), group.store()?))) else {
                continue;
            };
            let is_voter = own.generation == led.generation && own.voters.contains(&id);
            require!(!is_voter || position < store.extent().next_position, "{id} lacks position {position} of {log:?}");
        }
        Ok(())
    }

    /// Every broker that runs knows the log's leader.
    pub(crate) fn check_led(&self, log: LogId) -> Result<(), String> {
        let leader = self.latest_leader(log).ok_or_else(|| format!("{log:?} has no leader"))?.leader;
        for (id, process) in self.processes() {
            let known = process.topics.get(&log).and_then(|topic| topic.leader);
            require!(known == leader, "{id} takes {known:?} for the leader of {log:?}, which is {leader:?}");
        }
        Ok(())
    }

    /// The right broker leads, every replica has reported all that is committed, and no other has kept any files.
    pub(crate) fn check_log(&self, log: LogId) -> Result<(), String> {
        let leader = self.check_placed(log)?.leader;
        self.check_led(log)?;
        let next_index = self.around.witness.committed(log).len() as u64 + 1;
        for (id, process) in self.processes() {
            let (plan, topic) = (self.catalog().plan(log, process.present()), &process.topics[&log]);
            let best = plan.leaders.first().copied();
            require!(best.is_none() || best == leader, "{leader:?} leads {log:?}, and {best:?} should");
            if plan.voters.contains(&id) || plan.learners.contains(&id) {
                let reported = topic.extent().map(|extent| extent.next_index);
                require!(reported == Some(next_index), "{id} is at {reported:?} in {log:?}, of {next_index}");
            } else {
                require!(!topic.group.status().has_files, "{id} still has files of {log:?}");
            }
        }
        Ok(())
    }

    /// All run, all is in its place, and every client has all that it is due.
    pub(crate) fn check_settled(&self) -> Result<(), String> {
        self.check_all_run()?;
        require!(!self.operator.is_recovering(), "a survey finds no replica to recover from");
        self.check_routes(|_, _| false)?;
        self.catalog().logs().into_iter().try_for_each(|log| self.check_log(log))?;
        let waiting = self.around.clients.waiting();
        require!(waiting.is_none(), "a producer has no receipt from {waiting:?}");
        for log in self.catalog().logs() {
            let last = self.around.witness.committed(log).iter().rfind(|entry| entry.kind == EntryKind::MESSAGES);
            let (cursor, end) = (self.around.clients.cursor(log), last.map_or(1, Entry::next_position));
            require!(cursor >= end, "the subscriber of {log:?} is at {cursor} of {end}");
        }
        Ok(())
    }

    pub(crate) fn check_idle(&self) -> Result<(), String> {
        let busy = self.processes().find(|(_, process)| !process.is_idle()).map(|(id, _)| id);
        require!(busy.is_none(), "a group of {busy:?} has work or a timer");
        Ok(())
    }

    /// The bytes that all lines have put on all links.
    pub(crate) fn line_bytes(&self) -> u64 {
        self.processes().flat_map(|(_, process)| process.router.links()).map(|link| link.sent.lines).sum()
    }

    /// Reads all that each replica retains from its disk, for the witness to compare.
    pub(crate) fn check_readable(&mut self) -> Result<(), String> {
        for (id, broker) in &self.brokers {
            for (log, topic) in broker.running().iter().flat_map(|process| &process.topics) {
                let Some(extent) = topic.extent() else { continue };
                let first = topic.group.store().map_or(1, |store| store.extent().first_position);
                let due =
                    self.around.witness.committed(*log).iter().filter(|it| it.count > 0 && it.first_position >= first);
                for position in due.map(|entry| entry.first_position).collect::<Vec<_>>() {
                    let read = topic.read(&mut self.around, position, 0).unwrap_or_default();
                    let is_there = read.first().is_some_and(|entry| entry.first_position == position);
                    require!(is_there, "{id} cannot read position {position} of {log:?}, within {extent:?}");
                }
            }
        }
        Ok(())
    }
}
