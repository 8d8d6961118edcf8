//! Each sealed topic's share of the policy.
//!
//! A keyring has a secret for each prefix in each epoch, and whoever loses a prefix adds an epoch to all the others'.
//! No revocation is refused, so what revocations can add is bounded when the prefixes are granted.

use std::collections::{BTreeMap, BTreeSet};

use tidings_trust::{Grant, Node, Policy, Release};
use tidings_wire::admin::{Charter, Mode};
use tidings_wire::{Pattern, Refusal};

use super::Machine;
use super::draft::Draft;
use super::escrow::{Epochs, Ledger};
use super::state::Holdings;
use crate::limits;

/// The most bytes of the policy that one prefix takes for one epoch.
const KEY_SIZE: usize = 49;
const FORGET: &str = "drop old epochs with `tidings key forget`";

impl Epochs {
    fn count(&self, charter: &Charter) -> usize {
        (charter.epoch - self.first + 1) as usize
    }

    /// Whether an epoch may begin although nobody has lost a key.
    pub(super) fn check_room(&self, topic: &str, charter: &Charter) -> Result<(), Refusal> {
        if self.count(charter) >= limits::EPOCHS as usize {
            return Err(limits::passed(format_args!("the key epochs of `{topic}`"), limits::EPOCHS, FORGET));
        }
        check_keys(topic, self.prefixes, self.count(charter) + 1)
    }
}

impl Machine {
    /// The size that the policy may have. What revocations have put beyond a topic's budget holds up that topic alone.
    pub(super) fn largest(&self, policy: &Policy, ledger: &Ledger) -> usize {
        let keys =
            ledger.topics.iter().filter_map(|(topic, it)| Some(it.prefixes * it.count(policy.charters.get(topic)?)));
        self.policy_size + KEY_SIZE * keys.map(|keys| keys.saturating_sub(limits::TOPIC_KEYS)).sum::<usize>()
    }
}

impl Draft<'_> {
    /// Counts the prefixes that are held of each topic, and refuses what adds to one that has no room.
    pub(super) fn keep_budgets(&mut self) -> Result<(), Refusal> {
        let holdings = Holdings::of(&self.policy);
        // The invited count already, so that accepting is never what passes a limit.
        let names: BTreeSet<_> = self.policy.identities.keys().chain(self.policy.invitations.keys()).collect();
        let mut totals = BTreeMap::<&str, usize>::new();
        for name in names {
            for (topic, held) in prefixes(&self.policy, &holdings.grants(name)) {
                if held.len() > limits::PREFIXES_EACH && !self.is_revocation {
                    let what = format_args!("the prefixes of `{topic}` that `{name}` has keys to");
                    return Err(limits::passed(what, limits::PREFIXES_EACH, "grant a wider one in place of some"));
                }
                *totals.entry(topic).or_default() += held.len();
            }
        }
        for (topic, kept) in &mut self.ledger.topics {
            let total = totals.get(topic.as_str()).copied().unwrap_or(0);
            if !self.is_revocation && (total > kept.prefixes || self.rekeyed.contains(topic)) {
                if total > limits::TOPIC_PREFIXES {
                    let what = format_args!("the prefixes of `{topic}` that all its holders have keys to");
                    let remedy = "revoke grants that are not needed, or use a second topic";
                    return Err(limits::passed(what, limits::TOPIC_PREFIXES, remedy));
                }
                check_keys(topic, total, kept.count(&self.policy.charters[topic]))?;
            }
            kept.prefixes = total;
        }
        Ok(())
    }
}

fn check_keys(topic: &str, prefixes: usize, epochs: usize) -> Result<(), Refusal> {
    if prefixes * epochs > limits::TOPIC_KEYS {
        let what = format_args!("the keys of `{topic}` ({prefixes} held prefixes in each of {epochs} epochs)");
        return Err(limits::passed(what, limits::TOPIC_KEYS, FORGET));
    }
    Ok(())
}

/// By topic. One that lies within another counts too, since it takes that one's place when that is revoked.
fn prefixes<'a>(policy: &'a Policy, grants: &[Grant]) -> BTreeMap<&'a str, BTreeSet<Node>> {
    let mut held = BTreeMap::<_, BTreeSet<_>>::new();
    let releasing = grants.iter().filter(|grant| grant.publish || grant.subscribe);
    for pattern in releasing.filter_map(|grant| grant.pattern.parse::<Pattern>().ok()) {
        let reached: Vec<_> = match pattern.topic() {
            Some(topic) => policy.charters.get_key_value(topic).into_iter().collect(),
            None => policy.charters.iter().collect(),
        };
        for (topic, charter) in reached.into_iter().filter(|(_, charter)| charter.mode == Mode::Sealed) {
            held.entry(topic.as_str()).or_default().extend(Release::of(&pattern, topic, charter.key_depth).into_node());
        }
    }
    held
}
