//! The steps from the teams and grants that a KMC has to those that a file asks for.

use std::collections::{BTreeMap, BTreeSet};

use tidings_client::Error;
use tidings_client::keys::{Grant, Keys};

use super::step::{Request, Step, difference};
use crate::commands::grant::{bare_topic_warning, show_reach, show_rights};
use crate::listing::joined;

/// What gives or changes access, and what `--prune` would take away.
#[derive(Default)]
pub(super) struct Steps {
    pub(super) changes: Vec<Step>,
    pub(super) deletions: Vec<Step>,
}

/// A file without teams, or without grants, says nothing of them: it needs no KMC, and prunes none.
pub(super) async fn plan(
    keys: &Keys,
    teams: BTreeMap<String, BTreeSet<String>>,
    grants: Vec<Grant>,
) -> Result<Steps, Error> {
    let mut steps = Steps::default();
    if teams.is_empty() && grants.is_empty() {
        return Ok(steps);
    }
    // Whoever prunes must stay an admin, to finish and to undo it.
    let own = keys.whoami().await?.grants;
    let lifelines: BTreeSet<_> = own.iter().filter(|it| it.admin).map(|it| it.holder.as_str()).collect();
    let holders: BTreeSet<_> = grants.iter().map(|it| it.holder.clone()).collect();
    let mut stray_teams = BTreeMap::new();
    if !teams.is_empty() {
        stray_teams.extend(keys.teams().await?.into_iter().map(|it| (it.name, BTreeSet::from_iter(it.members))));
        steps.changes.extend(teams.into_iter().filter_map(|(name, it)| team(stray_teams.remove(&name), name, it)));
        stray_teams.retain(|name, _| !lifelines.contains(name.as_str()) && !holders.contains(name));
    }
    if !grants.is_empty() {
        let key = |grant: &Grant| (grant.holder.clone(), grant.pattern.clone());
        let mut strays: BTreeMap<_, _> = keys.grants(None).await?.into_iter().map(|it| (key(&it), it)).collect();
        steps.changes.extend(grants.into_iter().filter_map(|wanted| grant(strays.remove(&key(&wanted)), wanted)));
        let unwanted = strays.into_values().filter(|it| !(it.admin && lifelines.contains(it.holder.as_str())));
        let end = |it: Grant| Step::whole(name(&it), Request::DeleteGrant(Grant::new(it.holder, it.pattern)));
        steps.deletions.extend(unwanted.map(end));
    }
    steps.deletions.extend(stray_teams.into_keys().map(|name| Step::whole(name, Request::DeleteTeam)));
    Ok(steps)
}

fn team(present: Option<BTreeSet<String>>, name: String, wanted: BTreeSet<String>) -> Option<Step> {
    let Some(present) = present else {
        return Some(Step::whole(name, Request::CreateTeam(wanted.into_iter().collect())));
    };
    let [add, remove] = [&wanted - &present, &present - &wanted].map(Vec::from_iter);
    let differences = [difference("members", joined(&present), joined(&wanted))];
    Step::setting(name, Request::SetTeam { add, remove }, differences.into_iter().flatten().collect())
}

fn grant(present: Option<Grant>, wanted: Grant) -> Option<Step> {
    let (name, warning) = (name(&wanted), bare_topic_warning(&wanted));
    let Some(present) = present else {
        return Some(Step::whole(name, Request::CreateGrant(wanted)).warn(warning));
    };
    let cap = |grant: &Grant| grant.max_priority.map(|it| it.to_string()).unwrap_or_default();
    let end = |grant: &Grant| grant.until.map(|it| it.to_string()).unwrap_or_default();
    let differences = [
        difference("rights", show_rights(&present), show_rights(&wanted)),
        difference("max-priority", cap(&present), cap(&wanted)),
        difference("until", end(&present), end(&wanted)),
    ];
    Some(Step::setting(name, Request::SetGrant(wanted), differences.into_iter().flatten().collect())?.warn(warning))
}

fn name(grant: &Grant) -> String {
    format!("{} on {}", grant.holder, show_reach(&grant.pattern))
}
