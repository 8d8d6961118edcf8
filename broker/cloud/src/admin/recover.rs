//! Brings back the catalog and the logs that have lost their majority, each from the best replica that is left.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use futures_util::{StreamExt, TryStreamExt, stream};
use tidings_core::cloud::{CatalogState, Change, Placed, Placement};
use tidings_replication::Holding;
use tidings_store::LogId;
use tidings_wire::admin::{Acks, BrokerId, Recovery};
use tidings_wire::{Code, Refusal, build};

use crate::catalog;
use crate::member::{Call, Membership, until};
use crate::plan::Tally;

/// A majority that is alive elects a leader well within this time.
const ELECTION: Duration = Duration::from_secs(3);
/// The same, for replicas that wait first because a power cut may have cost them entries.
const DOUBTFUL_ELECTION: Duration = Duration::from_secs(13);
const LONGEST_REVIVAL: Duration = Duration::from_secs(5);
const LOOK_AGAIN_AFTER: Duration = Duration::from_millis(250);
const SURVEYS_AT_ONCE: usize = 64;

const CATALOG: &str = "$catalog";

/// A log without a leader.
struct Lost {
    name: String,
    log: LogId,
    placement: Placement,
}

impl Membership {
    /// No topic can be recovered without the catalog, so that is recovered too if it has to be.
    pub(crate) async fn recover(&self, topic: Option<&str>, dry_run: bool) -> Result<Vec<Recovery>, Refusal> {
        let is_known = |name| name == CATALOG || self.files.current().placements().any(|placed| placed.name == name);
        if let Some(name) = topic.filter(|&name| !is_known(name)) {
            return Err(Refusal::new(
                Code::NotFound,
                format_args!("no topic is named `{name}`; see `tidings topic list`"),
            ));
        }
        let Some(seen_led) = self.await_elections(topic).await else { return nothing_lost(topic) };
        let mut recoveries = Vec::new();
        if !self.is_led(catalog::LOG).await {
            recoveries.push(self.recover_catalog(dry_run).await?);
        }
        let mut lost = self.lost(topic).await;
        // These are only between two leaders.
        lost.retain(|lost| !(seen_led.contains(&lost.log) && self.could_elect(lost)));
        let surveys = stream::iter(lost).map(|lost| self.assess(lost)).buffered(SURVEYS_AT_ONCE);
        let assessed: Vec<_> = surveys.try_collect().await?;
        let (reports, plans): (Vec<_>, Vec<_>) = assessed.into_iter().flatten().unzip();
        let plans: Vec<_> = plans.into_iter().flatten().collect();
        recoveries.extend(reports);
        if recoveries.is_empty() {
            return nothing_lost(topic);
        }
        if !dry_run && !plans.is_empty() {
            self.change(|state| self.next_generations(state, &plans)).await?;
            let is_back = |(lost, _): &(Lost, BrokerId)| self.leader(lost.log).is_some();
            until(LONGEST_REVIVAL, || plans.iter().all(is_back)).await;
        }
        for recovery in recoveries.iter().filter(|recovery| !dry_run && recovery.obstacle.is_none()) {
            tracing::warn!(topic = ?recovery.topic, from = ?recovery.from, last = recovery.last, "recovered");
        }
        Ok(recoveries)
    }

    /// Gives majorities the time to elect. Unless all then have leaders, returns the logs that had one meanwhile.
    async fn await_elections(&self, topic: Option<&str>) -> Option<BTreeSet<LogId>> {
        let (began, mut seen_led) = (Instant::now(), BTreeSet::new());
        loop {
            let lacks_warden = topic.is_none_or(|name| name == CATALOG) && !self.is_led(catalog::LOG).await;
            let lost = self.lost(topic).await;
            if !lacks_warden && lost.is_empty() {
                return None;
            }
            let leaderless: BTreeSet<_> = lost.iter().map(|lost| lost.log).collect();
            seen_led.extend(self.files.current().placements().map(|it| it.log).filter(|log| !leaderless.contains(log)));
            let has_hope = (lacks_warden
                && self.with_roster(&self.files.current(), |it| it.has_majority(&it.voters())))
                || lost.iter().any(|lost| self.could_elect(lost));
            if began.elapsed() >= if has_hope { DOUBTFUL_ELECTION } else { ELECTION } {
                return Some(seen_led);
            }
            tokio::time::sleep(LOOK_AGAIN_AFTER).await;
        }
    }

    fn could_elect(&self, lost: &Lost) -> bool {
        self.with_roster(&self.files.current(), |roster| roster.has_majority(&lost.placement.brokers))
    }

    /// A leader that steps down does not tell every broker, so the one that this broker knows of has to confirm it.
    async fn is_led(&self, log: LogId) -> bool {
        self.leader(log).is_some() && self.replication.survey(log).await.values().flatten().any(|held| held.leads)
    }

    async fn lost(&self, topic: Option<&str>) -> Vec<Lost> {
        let is_suspect = |it: &Placed<'_>| {
            topic.is_none_or(|name| name == it.name) && (it.placement.is_replicated || self.leader_of(*it).is_none())
        };
        let own = |it: Placed<'_>| Lost { name: it.name.to_owned(), log: it.log, placement: it.placement.clone() };
        let suspects: Vec<_> = self.files.current().placements().filter(is_suspect).map(own).collect();
        let confirm = |suspect: Lost| async move { (!self.is_led(suspect.log).await).then_some(suspect) };
        stream::iter(suspects).map(confirm).buffered(SURVEYS_AT_ONCE).filter_map(std::future::ready).collect().await
    }

    async fn recover_catalog(&self, dry_run: bool) -> Result<Recovery, Refusal> {
        let (survivor, holding) =
            self.best_replica(catalog::LOG, Acks::Majority).await?.unwrap_or((self.me, Holding::default()));
        if holding.leads {
            return Err(Refusal::new(Code::Conflict, "the catalog has just found a leader; look again with --dry-run"));
        }
        let revision = self.files.current().revision;
        if !dry_run {
            let rank = self.files.current().members.range(..survivor).count() as u64;
            let generation = catalog::next_generation(holding.generation.max(catalog::generation(revision)), rank);
            self.call::<()>(survivor, Call::Revive { generation }).await?;
            let is_back =
                || self.warden().is_some() && catalog::generation(self.files.current().revision) >= generation;
            if !until(LONGEST_REVIVAL, is_back).await {
                let cause = format_args!("the catalog is not back yet; see the log of `{}`", self.name(survivor));
                return Err(Refusal::new(Code::NoMajority, cause));
            }
        }
        Ok(build!(Recovery { topic: CATALOG.to_owned(), from: Some(self.name(survivor)), last: revision }))
    }

    /// What can be done for a log and, if anything, the broker that is to found it anew. `None` if it has a leader.
    async fn assess(&self, lost: Lost) -> Result<Option<(Recovery, Option<(Lost, BrokerId)>)>, Refusal> {
        let mut report = build!(Recovery { topic: lost.name.clone() });
        let best =
            if lost.placement.is_replicated { self.best_replica(lost.log, lost.placement.acks).await? } else { None };
        let Some((survivor, holding)) = best else {
            report.obstacle = self.obstacle(&lost);
            let founder = report.obstacle.is_none().then_some((lost, self.me));
            return Ok(Some((report, founder)));
        };
        if holding.leads {
            return Ok(None);
        }
        let LogId { topic, shard } = lost.log;
        (report.from, report.last) = (Some(self.name(survivor)), holding.next_position.saturating_sub(1));
        report.complete = lost.placement.acks == Acks::All
            && holding.is_sound
            && self.call(survivor, Call::Votes { topic, shard }).await?;
        Ok(Some((report, Some((lost, survivor)))))
    }

    /// Why a log of which no replica is within reach cannot begin again empty.
    fn obstacle(&self, Lost { name, log, placement }: &Lost) -> Option<String> {
        let state = self.files.current();
        let mut holders =
            placement.brokers.iter().filter(|&&id| !self.reaches(id)).filter_map(|id| state.members.get(id));
        match holders.next() {
            Some(holder) => Some(format!(
                "no replica is within reach; start `{0}`, or if it is gone for good, run `tidings cloud leave {0} \
                 --force` and recover again",
                holder.name
            )),
            // Nobody knows which positions it gave, so only a new id keeps them from being given twice.
            None if log.is_topic() => {
                Some(format!("no replica is left; run `tidings topic delete {name}`, and make it again"))
            }
            None => None,
        }
    }

    async fn best_replica(&self, log: LogId, acks: Acks) -> Result<Option<(BrokerId, Holding)>, Refusal> {
        let holdings = self.replication.survey(log).await;
        let state = self.files.current();
        if let Some((_, silent)) = state.members.iter().find(|(id, _)| self.reaches(**id) && !holdings.contains_key(id))
        {
            let cause = format_args!("`{}` is up but does not say what it holds; try again, or stop it", silent.name);
            return Err(Refusal::new(Code::Conflict, cause));
        }
        let mut held: Vec<_> = holdings.into_iter().filter_map(|(id, holding)| Some((id, holding?))).collect();
        held.sort_by_key(|&(_, holding)| (holding.leads, holding));
        let Some((broker, longest)) = held.pop() else { return Ok(None) };
        if acks == Acks::All && !longest.is_sound && !longest.leads {
            // Every sound voter has all that was acknowledged, which a longer but damaged replica may not.
            for (id, holding) in held.into_iter().rev() {
                let votes = Call::Votes { topic: log.topic, shard: log.shard };
                if holding.is_sound && holding.generation == longest.generation && self.call(id, votes).await? {
                    return Ok(Some((id, holding)));
                }
            }
        }
        Ok(Some((broker, longest)))
    }

    fn next_generations(&self, state: &CatalogState, plans: &[(Lost, BrokerId)]) -> Result<Vec<Change>, Refusal> {
        let mut tally = Tally::of(state.placements().map(|placed| placed.placement));
        let now: BTreeMap<_, _> = state.placements().map(|it| (it.log, it.placement)).collect();
        let next = |(lost, survivor): &(Lost, BrokerId)| match now.get(&lost.log) {
            Some(&placement) if placement.generation == lost.placement.generation => {
                let mut next = self.with_roster(state, |it| it.recovered(&mut tally, placement, *survivor));
                // So the topics of the catalog that wins win too. With acks all, a skipped generation would mean a gap.
                if placement.acks != Acks::All {
                    next.generation += catalog::generation(state.revision);
                }
                Ok((lost.log.topic, next))
            }
            _ => Err(Refusal::new(Code::Conflict, format_args!("`{}` was recovered or deleted meanwhile", lost.name))),
        };
        Ok(vec![Change::Place(plans.iter().map(next).collect::<Result<_, _>>()?)])
    }

    fn name(&self, id: BrokerId) -> String {
        self.with_roster(&self.files.current(), |roster| roster.name(id))
    }
}

fn nothing_lost(topic: Option<&str>) -> Result<Vec<Recovery>, Refusal> {
    let Some(name) = topic else { return Ok(Vec::new()) };
    let cause = format_args!(
        "`{name}` has its majority and a leader, and needs no recovery; a broker that is gone for good is taken out \
         with `tidings cloud leave NAME --force`"
    );
    Err(Refusal::new(Code::Conflict, cause))
}
