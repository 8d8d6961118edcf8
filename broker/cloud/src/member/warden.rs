//! The chores of the catalog's leader: seating voters, and keeping every log on as many brokers as it asks for.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use tidings_core::cloud::{CatalogState, Change, Member};
use tidings_wire::admin::BrokerId;

use super::Membership;
use crate::plan::Roster;

const LOOK_EVERY: Duration = Duration::from_secs(1);

pub(super) async fn run(member: Arc<Membership>, replace_voter_after: Duration) {
    let (mut leaders, mut revisions) = (member.ledger.leader.subscribe(), member.files.revisions());
    let (mut views, mut absent_since) = (member.router.view(), BTreeMap::<BrokerId, Instant>::new());
    loop {
        if !member.ledger.leads() {
            absent_since.clear();
            let _ = leaders.wait_for(|&leader| leader == Some(member.me)).await;
        }
        let chores = member.change(|state| {
            Ok(member.with_roster(state, |roster| {
                let absent = roster.voters().into_iter().filter(|id| !roster.present.contains_key(id));
                absent_since =
                    absent.map(|id| (id, absent_since.get(&id).copied().unwrap_or_else(Instant::now))).collect();
                let away = absent_since.iter().filter(|(_, since)| since.elapsed() >= replace_voter_after);
                chores(roster, state, &away.map(|(&id, _)| id).collect())
            }))
        });
        if let Err(refusal) = chores.await {
            tracing::debug!(%refusal, "the warden's changes have to wait");
        }
        tokio::select! {
            Ok(()) = revisions.changed() => {}
            Ok(()) = views.changed() => {}
            () = tokio::time::sleep(LOOK_EVERY) => {}
        }
    }
}

fn chores(roster: &Roster<'_>, state: &CatalogState, away: &BTreeSet<BrokerId>) -> Vec<Change> {
    let mut changes = Vec::new();
    for &id in roster.next_voters(away).symmetric_difference(&roster.voters()) {
        let member = &state.members[&id];
        tracing::info!(broker = ?member.name, votes = !member.votes, "changing the catalog's voters");
        changes.push(Change::SetMember(id, Member { votes: !member.votes, ..member.clone() }));
    }
    let moves = roster.amendments(state.placements());
    if !moves.is_empty() {
        tracing::info!(logs = moves.len(), "moving replicas");
        changes.push(Change::Place(moves));
    }
    changes
}
