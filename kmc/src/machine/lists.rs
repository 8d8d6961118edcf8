//! The lists, each of which shows an asker only what concerns it.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;

use tidings_trust::{Grant, IdentityInfo, IdentityState, KeyInfo, Order, Outcome, TeamInfo};
use tidings_wire::{Refusal, Timestamp, build};

use super::charters::not_sealed;
use super::draft::excerpt;
use super::grants::place;
use super::passes::nodes;
use super::state::Holdings;
use super::{Asker, State, Step, unknown_order};
use crate::limits::PAGE;

pub(super) fn answer(state: &State, asker: &Asker, order: &Order, now: Timestamp) -> Result<Step, Refusal> {
    let policy = &state.policy;
    let outcome = match order {
        Order::ListIdentities { after } => Outcome::Identities(identities(state, asker, after.as_deref(), now)),
        Order::ListGrants { holder, after } => Outcome::Grants(grants(state, asker, holder.as_deref(), after.as_ref())),
        Order::ListTeams { after } => {
            let teams = following(&policy.teams, after.as_deref());
            let shown = teams.filter(|(_, members)| asker.is_admin || members.contains(&asker.name)).take(PAGE);
            let info = |(name, members): (&String, &BTreeSet<String>)| {
                build!(TeamInfo { name: name.clone(), members: members.iter().cloned().collect() })
            };
            Outcome::Teams(shown.map(info).collect())
        }
        Order::ListRequests { after } => {
            let later = policy.requests.iter().filter(|request| Some(request.id) > *after);
            let shown = later.filter(|it| it.grant.holder == asker.name || asker.administers(&it.grant.pattern));
            Outcome::Requests(shown.take(PAGE).cloned().collect())
        }
        Order::ListTokens { after } => {
            let later = policy.tokens.values().filter(|token| Some(token.id) > *after);
            let is_top_admin = asker.rights.is_top_admin();
            let mut shown: Vec<_> = later.filter(|token| is_top_admin || token.identity == asker.name).collect();
            shown.sort_by_key(|token| token.id);
            Outcome::Tokens(shown.into_iter().take(PAGE).cloned().collect())
        }
        Order::ListKeys { topic, after } => return keys(state, asker, topic.as_deref(), after.as_deref()),
        _ => return Err(unknown_order()),
    };
    Ok(Step::unchanged(outcome))
}

fn following<'a, T>(map: &'a BTreeMap<String, T>, after: Option<&str>) -> impl Iterator<Item = (&'a String, &'a T)> {
    map.range::<str, _>((after.map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded))
}

fn identities(state: &State, asker: &Asker, after: Option<&str>, now: Timestamp) -> Vec<IdentityInfo> {
    let invited = following(&state.policy.invitations, after)
        .filter(|(_, offer)| offer.accepted_by.is_none() && now < offer.until)
        .map(|(name, offer)| {
            (name, build!(IdentityInfo { kind: offer.kind, state: IdentityState::Invited, until: Some(offer.until) }))
        });
    let enrolled = following(&state.policy.identities, after).map(|(name, identity)| {
        let info = build!(IdentityInfo {
            kind: identity.kind,
            state: if identity.revoked.is_some() { IdentityState::Revoked } else { IdentityState::Active },
            key: Some(identity.public.key),
            since: Some(identity.since),
            until: identity.revoked,
            quota: identity.quota,
        });
        (name, info)
    });
    let shown: BTreeMap<_, _> =
        invited.chain(enrolled).filter(|(name, _)| asker.is_admin || **name == asker.name).collect();
    let holdings = Holdings::of(&state.policy);
    let named = |(name, mut info): (&String, IdentityInfo)| {
        (info.name, info.teams) = (name.clone(), holdings.teams(name));
        info
    };
    shown.into_iter().take(PAGE).map(named).collect()
}

/// An identity's grants include those of its teams.
fn grants(state: &State, asker: &Asker, holder: Option<&str>, after: Option<&(String, String)>) -> Vec<Grant> {
    let is_of = |grant: &Grant, name: &str| {
        grant.holder == name || state.policy.teams.get(&grant.holder).is_some_and(|members| members.contains(name))
    };
    let after = after.map(|(holder, pattern)| (holder.as_str(), pattern.as_str()));
    (state.policy.grants.iter())
        .filter(|grant| Some(place(grant)) > after && holder.is_none_or(|holder| is_of(grant, holder)))
        .filter(|grant| is_of(grant, &asker.name) || asker.administers(&grant.pattern))
        .take(PAGE)
        .cloned()
        .collect()
}

fn keys(state: &State, asker: &Asker, only: Option<&str>, after: Option<&str>) -> Result<Step, Refusal> {
    let (holdings, policy) = (Holdings::of(&state.policy), &state.policy);
    let holders: BTreeMap<_, _> = policy.passes.keys().map(|name| (name, holdings.grants(name))).collect();
    let (mut shown, mut warnings, mut listed) = (Vec::new(), Vec::new(), 0);
    for (topic, epochs) in
        following(&state.ledger.topics, after).filter(|(topic, _)| only.is_none_or(|it| it == *topic))
    {
        let (charter, is_admin) = (&policy.charters[topic], asker.rights.administers_topic(topic));
        let visible = holders.iter().filter(|(name, _)| is_admin || ***name == asker.name);
        let held = visible.flat_map(|(&name, grants)| {
            nodes(grants, topic, charter).into_iter().map(|node| (name.clone(), node.prefix().to_owned()))
        });
        let held: Vec<_> = held.collect();
        if !is_admin && held.is_empty() {
            continue;
        } else if is_admin && let Err(full) = epochs.check_room(topic, charter) {
            warnings.push(format!("`{topic}` is not rotated unless somebody loses a key: {full}"));
        }
        listed += 1 + held.len();
        shown.push(build!(KeyInfo {
            topic: topic.clone(),
            epoch: charter.epoch,
            first_epoch: epochs.first,
            since: epochs.since,
            key_depth: charter.key_depth,
            rotate_ms: charter.rotate_ms,
            holders: held,
        }));
        if listed >= PAGE {
            break;
        }
    }
    match only {
        // The same words whether it does not exist or is none of the asker's business.
        Some(topic) if shown.is_empty() && after.is_none() => Err(not_sealed(&excerpt(topic))),
        _ => Ok(Step { warnings, ..Step::unchanged(Outcome::Keys(shown)) }),
    }
}
