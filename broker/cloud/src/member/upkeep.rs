//! What a member does about its own entry in the catalog: it keeps it true, and removes it once it may leave.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use tidings_core::cloud::{CatalogState, Change, Member, Placed, Placement};
use tidings_wire::Refusal;

use super::Membership;
use crate::addresses::advertised;
use crate::node::Shared;
use crate::{DEFAULT_NAME, Setup, catalog};

const TRY_AGAIN_AFTER: Duration = Duration::from_millis(100);
/// After a recovery of the catalog, the core may take up a forgotten group without any new revision.
const LOOK_FOR_GROUPS_EVERY: Duration = Duration::from_secs(1);

pub(super) async fn run(member: Arc<Membership>, node: Arc<Shared>) {
    let (mut revisions, mut faced) = (member.files.revisions(), None);
    if let (state, name) = (member.files.current(), &node.setup.name)
        && name != DEFAULT_NAME
        && state.members.iter().any(|(&id, other)| id != member.me && other.name == *name)
    {
        tracing::warn!(wanted = ?name, "another member has that name, so this broker keeps its own");
    }
    loop {
        revisions.mark_unchanged();
        let (others, earlier) = urls(&member, &node.setup);
        if faced.as_ref() != Some(&others) {
            *node.urls.lock() = advertised(&node.setup, &others, &earlier).await;
            faced = Some(others);
        }
        let due = |state: &CatalogState| Vec::from_iter(member.own_change(state, &node));
        if member.warden().is_some()
            && let Err(refusal) = member.change(|state| Ok(due(state))).await
        {
            tracing::debug!(%refusal, "this broker's entry in the catalog has to wait");
        }
        let owes_policy = member.share_policy().await.is_err();
        let is_done = {
            let state = member.files.current();
            due(&state).is_empty() && !state.members.get(&member.me).is_some_and(|own| own.is_leaving)
        };
        let is_recovered = catalog::generation(*revisions.borrow()) > 0;
        tokio::select! {
            Ok(()) = revisions.changed() => {}
            () = tokio::time::sleep(TRY_AGAIN_AFTER), if !is_done || owes_policy => {}
            () = tokio::time::sleep(LOOK_FOR_GROUPS_EVERY), if is_recovered => {}
            else => return,
        }
    }
}

/// Those of the seeds and the other members, and this broker's own.
fn urls(member: &Membership, setup: &Setup) -> (Vec<String>, Vec<String>) {
    let (mut others, mut own) = (setup.cloud.join.clone(), Vec::new());
    for (&id, entry) in &member.files.current().members {
        if id == member.me { &mut own } else { &mut others }.extend_from_slice(&entry.urls);
    }
    (others, own)
}

impl Membership {
    /// What has to change about this broker, if anything.
    pub(crate) fn own_change(&self, state: &CatalogState, node: &Shared) -> Option<Change> {
        let own = state.members.get(&self.me)?;
        if own.is_leaving && !own.votes && self.has_handed_over(state) {
            return Some(Change::RemoveMember(self.me));
        }
        let name = &node.setup.name;
        let is_renamed = name != DEFAULT_NAME && state.members.values().all(|member| member.name != *name);
        let wanted = Member {
            name: if is_renamed { name } else { &own.name }.clone(),
            urls: node.urls.lock().clone(),
            is_discovery_only: node.setup.cloud.discovery_only,
            ..own.clone()
        };
        (wanted != *own).then_some(Change::SetMember(self.me, wanted)).or_else(|| self.forgotten_groups(state))
    }

    /// Gives the other brokers the policy that this one kept when it took a catalog with an older one.
    async fn share_policy(&self) -> Result<(), Refusal> {
        let Some(owed) = self.files.identity().owed_policy else { return Ok(()) };
        self.change(|state| Ok(Vec::from_iter(state.policy.clone().map(Change::SetPolicy)))).await?;
        self.files.amend(|identity| _ = identity.owed_policy.take_if(|version| *version == owed)).await
    }

    /// Marks again the logs of this broker that became groups unknown to a catalog that has been recovered since.
    fn forgotten_groups(&self, state: &CatalogState) -> Option<Change> {
        let is_forgotten = |it: &Placed<'_>| {
            !it.placement.is_replicated && it.placement.brokers == [self.me] && self.group(it.log).is_some()
        };
        let mark = |it: Placed<'_>| (it.log.topic, Placement { is_replicated: true, ..it.placement.clone() });
        let marked: Vec<_> = state.placements().filter(is_forgotten).map(mark).collect();
        (!marked.is_empty()).then_some(Change::Place(marked))
    }

    /// A group removes a replica only after it has made up for it.
    fn has_handed_over(&self, state: &CatalogState) -> bool {
        let is_elsewhere = |Placed { log, placement, .. }: Placed<'_>| {
            let has_let_go = || {
                let is_founded = placement.founder != self.me || self.leader(log).is_some();
                is_founded && self.group(log).is_some_and(|group| !group.has_files)
            };
            !placement.brokers.contains(&self.me) && (!placement.is_replicated || has_let_go())
        };
        let is_unseated = |voters: BTreeSet<_>| !voters.is_empty() && !voters.contains(&self.me);
        self.group(catalog::LOG).is_some_and(|group| is_unseated(group.voters)) && state.placements().all(is_elsewhere)
    }
}
