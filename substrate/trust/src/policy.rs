//! What the KMC signs: the whole policy for brokers, and its parts for clients, who see no more than concerns them.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use tidings_wire::admin::Charter;
use tidings_wire::{Octets, PublicKey, Signed, Timestamp};

use crate::{AccessRequest, PublicHalf, Statement};

/// What a grant's pattern begins with if it stands for all the topics of a session.
pub const SESSION: &str = "$session/";

/// Secrets that only one identity can read, in URL-safe Base64.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Wrapped(pub String);

/// Who may do what, at one version. The KMC can be rebuilt from it, but for its audit log.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Policy {
    /// From 1, rising with every change.
    pub version: u64,
    /// By name, the revoked included.
    pub identities: BTreeMap<String, Enrolment>,
    /// Those that are open, by the name that they offer.
    pub invitations: BTreeMap<String, Invitation>,
    /// Their members, by the team's name.
    pub teams: BTreeMap<String, BTreeSet<String>>,
    /// No two have the same holder and pattern.
    pub grants: Vec<Grant>,
    /// Those that await an admin.
    pub requests: Vec<AccessRequest>,
    /// By digest.
    pub tokens: BTreeMap<Octets<32>, TokenInfo>,
    /// By the topic's name.
    pub charters: BTreeMap<String, Charter>,
    /// A [`Pass`] for each identity that is not revoked, by name.
    pub passes: BTreeMap<String, Signed>,
    /// [`Card`]s, by the id of the charter and then by key.
    pub cards: BTreeMap<u64, BTreeMap<PublicKey, Signed>>,
    /// What only the KMC can read, such as the roots of keys, by a name of its choosing.
    pub escrow: BTreeMap<String, Wrapped>,
}

impl Statement for Policy {
    const KIND: &'static str = "policy";
}

impl Policy {
    /// The grants of an identity and its teams, with one for each topic in place of a session's.
    pub fn grants_of(&self, name: &str) -> Vec<Grant> {
        let holds = |holder: &str| holder == name || self.teams.get(holder).is_some_and(|team| team.contains(name));
        self.grants.iter().filter(|grant| holds(&grant.holder)).flat_map(|grant| self.expand(grant)).collect()
    }

    /// The grant itself, or one for each topic of its session.
    pub fn expand(&self, grant: &Grant) -> Vec<Grant> {
        let Some(session) = grant.pattern.strip_prefix(SESSION) else { return vec![grant.clone()] };
        let topics = self.charters.iter().filter(|(_, charter)| charter.session.as_deref() == Some(session));
        topics.map(|(topic, _)| Grant { pattern: format!("{topic}/**"), ..grant.clone() }).collect()
    }
}

/// What an identity is for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Kind {
    /// A person or a program.
    #[default]
    User,
    /// It may join the cloud and have the policy.
    Broker,
}

/// An identity as the KMC knows it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Enrolment {
    /// Its keys.
    pub public: PublicHalf,
    /// What it is for.
    pub kind: Kind,
    /// When it was enrolled.
    pub since: Timestamp,
    /// When it was revoked.
    pub revoked: Option<Timestamp>,
    /// Its own limits.
    pub quota: Quota,
}

/// An identity's limits on each broker. One that is left out is the broker's default, and 0 is none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Quota {
    /// Connections at once.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub connections: Option<u32>,
    /// Subscriptions at once.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub subscriptions: Option<u32>,
    /// Messages published a second.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rate: Option<u32>,
}

impl Quota {
    /// These limits, and those of `defaults` where they are left out.
    #[must_use]
    pub fn or(self, defaults: Self) -> Self {
        Self {
            connections: self.connections.or(defaults.connections),
            subscriptions: self.subscriptions.or(defaults.subscriptions),
            rate: self.rate.or(defaults.rate),
        }
    }
}

/// An offer to become an identity.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Invitation {
    /// Its one-time key.
    pub key: PublicKey,
    /// What the identity will be for.
    pub kind: Kind,
    /// When it lapses.
    pub until: Timestamp,
    /// The key that has taken it up. It stays for a while, so that whoever missed the answer can ask again.
    pub accepted_by: Option<PublicKey>,
}

/// A token, without its secret.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct TokenInfo {
    /// That by which it is revoked.
    pub id: u64,
    /// Whom it stands for.
    pub identity: String,
    /// When it was made.
    pub since: Timestamp,
    /// When it lapses.
    pub until: Option<Timestamp>,
}

/// Rights to the paths that a pattern selects.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
// Ignoring a restriction from a later version would allow too much.
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Grant {
    /// An identity or a team.
    pub holder: String,
    /// A path pattern, or `$session/NAME`.
    pub pattern: String,
    /// Whether it may publish there.
    pub publish: bool,
    /// Whether it may read there.
    pub subscribe: bool,
    /// Whether it may grant and revoke those two there. A topic's bare name counts as the whole topic for this.
    pub admin: bool,
    /// The highest priority that it may publish with.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_priority: Option<u8>,
    /// When it lapses.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub until: Option<Timestamp>,
}

impl Grant {
    /// No rights yet.
    pub fn new(holder: impl Into<String>, pattern: impl Into<String>) -> Self {
        Self { holder: holder.into(), pattern: pattern.into(), ..Self::default() }
    }

    /// No rights yet, to all the topics of a session.
    pub fn of_session(holder: impl Into<String>, session: &str) -> Self {
        Self::new(holder, format!("{SESSION}{session}"))
    }

    /// Adds the right to publish.
    #[must_use]
    pub fn publish(self) -> Self {
        Self { publish: true, ..self }
    }

    /// Adds the right to read.
    #[must_use]
    pub fn subscribe(self) -> Self {
        Self { subscribe: true, ..self }
    }

    /// Adds the right to grant and revoke.
    #[must_use]
    pub fn admin(self) -> Self {
        Self { admin: true, ..self }
    }

    /// Caps the priority of what is published.
    #[must_use]
    pub fn max_priority(self, level: u8) -> Self {
        Self { max_priority: Some(level), ..self }
    }

    /// Makes it lapse.
    #[must_use]
    pub fn until(self, time: Timestamp) -> Self {
        Self { until: Some(time), ..self }
    }
}

/// All that one identity needs to know of the policy.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Pass {
    /// That of the policy in which it last changed.
    pub version: u64,
    /// The identity's name.
    pub name: String,
    /// Its key.
    pub key: PublicKey,
    /// What it is for.
    pub kind: Kind,
    /// The teams that it is in.
    pub teams: Vec<String>,
    /// As [`Policy::grants_of`] gives them.
    pub grants: Vec<Grant>,
    /// Its own limits.
    pub quota: Quota,
    /// Of every topic that its grants reach and, for a broker, of those that it may vouch in. By the topic's name.
    pub charters: BTreeMap<String, Charter>,
    /// Its keys, by the topic's name.
    pub keyrings: BTreeMap<String, Wrapped>,
}

impl Statement for Pass {
    const KIND: &'static str = "pass";
}

/// Whose a key is, and what it may sign in one topic. Rights that have ended stay, since history bears its signatures.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Card {
    /// The id of the topic's charter.
    pub charter: u64,
    /// The identity's name.
    pub name: String,
    /// Its key.
    pub key: PublicKey,
    /// Patterns of the paths to which it may publish.
    pub publish: Vec<String>,
    /// Patterns of the paths whose requests it may answer.
    pub answer: Vec<String>,
    /// Whether it is a broker that may sign for others.
    pub vouches: bool,
}

impl Statement for Card {
    const KIND: &'static str = "card";
}
