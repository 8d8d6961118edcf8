//! What follows from a change for each identity: its pass, its keyrings and its cards.
//!
//! No order handles keys itself. Each identity's keys before and after are compared here, so whatever takes one away
//! begins a new epoch.

use std::collections::{BTreeMap, BTreeSet};

use tidings_trust::{Card, Enrolment, Grant, Kind, Node, Pass, Policy, Release, Root, Statement, Wrapped};
use tidings_wire::admin::{Charter, Mode};
use tidings_wire::{Pattern, Refusal, Signed, build};

use super::draft::{Draft, Note};
use super::state::{Holdings, own_words};

/// The roots that have been taken out of escrow, by topic.
type Unwrapped = BTreeMap<String, Vec<Root>>;

impl Draft<'_> {
    pub(super) fn issue_passes(&mut self) -> Result<(), Refusal> {
        let before = &self.before.policy;
        let old_passes = before.passes.iter().map(|(name, pass)| Ok((name, own_words(pass)?)));
        let old_passes: BTreeMap<&String, Pass> = old_passes.collect::<Result<_, Refusal>>()?;
        let holdings = Holdings::of(&self.policy);
        let active = self.policy.identities.iter().filter(|(_, identity)| identity.revoked.is_none());
        let passes = active.map(|(name, identity)| (name.clone(), bare_pass(name, identity, &holdings)));
        let passes: BTreeMap<_, _> = passes.collect();

        for (name, old) in &old_passes {
            self.rotate_what_is_lost(old, passes.get(*name).map_or(&[], |pass| &pass.grants))?;
        }
        self.keep_budgets()?;
        let charters: BTreeSet<_> = self.policy.charters.values().map(|charter| charter.id).collect();
        self.policy.cards.retain(|charter, _| charters.contains(charter));
        self.policy.passes.retain(|name, _| passes.contains_key(name));

        let (mut unwrapped, mut size) = (Unwrapped::new(), 0);
        for (name, mut pass) in passes {
            let old = old_passes.get(&name);
            pass.charters = charters_in_reach(&self.policy, &pass);
            pass.keyrings = self.keyrings(&pass, old, &mut unwrapped)?;
            pass.version = old.map_or(0, |old| old.version);
            if old != Some(&pass) {
                pass.version = self.policy.version;
                self.issue_cards(&pass)?;
                let signed = pass.sign(&self.machine.keys.signer);
                // One grant to a large team may be far too much, which had better be found out early.
                size += signed.text.len();
                self.check_size(size)?;
                self.policy.passes.insert(name, signed);
            }
        }
        Ok(())
    }

    fn rotate_what_is_lost(&mut self, old: &Pass, grants: &[Grant]) -> Result<(), Refusal> {
        for (topic, charter) in old.charters.iter().filter(|_| old.grants != grants) {
            // Under another charter or epoch, what was held opens nothing new anyway.
            if self.policy.charters.get(topic).is_some_and(|now| (now.id, now.epoch) == (charter.id, charter.epoch)) {
                let (held, kept) = (nodes(&old.grants, topic, charter), nodes(grants, topic, charter));
                if let Some(lost) = held.iter().find(|held| !kept.iter().any(|kept| kept.covers(held))) {
                    self.rotate(topic, &format!("since `{}` has lost the key of {lost}", old.name))?;
                }
            }
        }
        Ok(())
    }

    fn keyrings(
        &mut self,
        pass: &Pass,
        old: Option<&Pass>,
        unwrapped: &mut Unwrapped,
    ) -> Result<BTreeMap<String, Wrapped>, Refusal> {
        let mut keyrings = BTreeMap::new();
        for (topic, charter) in &pass.charters {
            let held = nodes(&pass.grants, topic, charter);
            let is_same = |old: &&Pass| old.grants == pass.grants || nodes(&old.grants, topic, charter) == held;
            let unchanged = old.filter(|_| !self.rekeyed.contains(topic)).filter(is_same);
            if let Some(keyring) = unchanged.and_then(|old| old.keyrings.get(topic)) {
                keyrings.insert(topic.clone(), keyring.clone());
            } else if !held.is_empty() {
                if !unwrapped.contains_key(topic) {
                    unwrapped.insert(topic.clone(), self.roots(topic)?);
                }
                let (recipient, first) = (self.policy.identities[&pass.name].public, self.epochs(topic)?.first);
                let keyring = Wrapped::keyring(&recipient, charter.id, &held, (first..).zip(&unwrapped[topic]))?;
                keyrings.insert(topic.clone(), keyring);
                let held: Vec<_> = held.iter().map(Node::to_string).collect();
                let detail = format_args!("{}, epochs {first} to {}", held.join(" and "), charter.epoch);
                self.note(Note::new("key-release").about(&pass.name).within(topic).saying(detail));
            }
        }
        Ok(keyrings)
    }

    /// A card only ever grows.
    fn issue_cards(&mut self, pass: &Pass) -> Result<(), Refusal> {
        for (topic, charter) in pass.charters.iter().filter(|(_, charter)| charter.mode != Mode::Open) {
            let signed: Option<&Signed> = self.policy.cards.get(&charter.id).and_then(|cards| cards.get(&pass.key));
            let blank = || Ok(build!(Card { charter: charter.id, name: pass.name.clone(), key: pass.key }));
            let old = signed.map_or_else(blank, own_words)?;
            let mut card = old.clone();
            card.vouches |= charter.vouch && pass.kind == Kind::Broker;
            for (grant, pattern) in patterns(&pass.grants).filter(|(_, pattern)| pattern.reaches(topic)) {
                for (is_given, list) in [(grant.publish, &mut card.publish), (grant.subscribe, &mut card.answer)] {
                    let covers = |text: &String| text.parse::<Pattern>().is_ok_and(|known| known.covers(&pattern));
                    if is_given && !list.iter().any(covers) {
                        list.push(grant.pattern.clone());
                    }
                }
            }
            if card != old {
                self.policy.cards.entry(charter.id).or_default().insert(pass.key, card.sign(&self.machine.keys.signer));
            }
        }
        Ok(())
    }
}

/// Without its version, charters and keyrings.
fn bare_pass(name: &str, identity: &Enrolment, holdings: &Holdings<'_>) -> Pass {
    build!(Pass {
        name: name.to_owned(),
        key: identity.public.key,
        kind: identity.kind,
        quota: identity.quota,
        teams: holdings.teams(name),
        grants: holdings.grants(name),
    })
}

fn charters_in_reach(policy: &Policy, pass: &Pass) -> BTreeMap<String, Charter> {
    let named: Option<BTreeSet<String>> = patterns(&pass.grants).map(|(_, it)| it.topic().map(str::to_owned)).collect();
    let Some(mut topics) = named else { return policy.charters.clone() };
    if pass.kind == Kind::Broker {
        topics.extend(policy.charters.iter().filter(|(_, charter)| charter.vouch).map(|(topic, _)| topic.clone()));
    }
    topics.into_iter().filter_map(|topic| policy.charters.get(&topic).map(|charter| (topic, charter.clone()))).collect()
}

/// The keys that some grants release of a topic, but for those that derive from others among them.
pub(super) fn nodes(grants: &[Grant], topic: &str, charter: &Charter) -> BTreeSet<Node> {
    let needs_keys = |grant: &Grant| charter.mode == Mode::Sealed && (grant.publish || grant.subscribe);
    let releasing = patterns(grants).filter(|(grant, _)| needs_keys(grant));
    let all: BTreeSet<_> =
        releasing.filter_map(|(_, pattern)| Release::of(&pattern, topic, charter.key_depth).into_node()).collect();
    all.iter().filter(|&node| !all.iter().any(|other| other != node && other.covers(node))).cloned().collect()
}

fn patterns(grants: &[Grant]) -> impl Iterator<Item = (&Grant, Pattern)> {
    grants.iter().filter_map(|grant| Some((grant, grant.pattern.parse().ok()?)))
}
