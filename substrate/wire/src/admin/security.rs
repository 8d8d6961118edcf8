//! How a topic is protected, and what a client needs to take part in that.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::millis;
use crate::{PublicKey, Signed};

/// What is done to a topic's messages.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Mode {
    /// Nothing. Brokers check grants.
    #[default]
    Open,
    /// Publishers sign them, and brokers and subscribers verify.
    Signed,
    /// Publishers also encrypt bodies and attachments.
    Sealed,
}

impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Open => "open",
            Self::Signed => "signed",
            Self::Sealed => "sealed",
        })
    }
}

/// Those of a topic's settings that the KMC keeps. What is left out takes its default, or stays as it is.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Protection {
    /// Fixed once the topic exists.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mode: Option<Mode>,
    /// Each path prefix of this many segments, of which the topic is the first, has a key of its own. Fixed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key_depth: Option<u8>,
    /// XPaths of the values by whose keyed hashes brokers filter. Fixed.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub route_on: Vec<String>,
    /// Prefixes for `route_on`.
    #[serde(rename = "ns", skip_serializing_if = "BTreeMap::is_empty")]
    pub namespaces: BTreeMap<String, String>,
    /// The set of topics with which it is granted and replayed. The empty name is none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub session: Option<String>,
    /// How often its keys change by themselves, in milliseconds. 0 is never.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rotate_ms: Option<u64>,
    /// Whether brokers may sign for the users of their gateways.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub vouch: Option<bool>,
    /// Whether a new topic may take the name of a signed or sealed one that the KMC does not know to be deleted.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub replace: bool,
}

impl Protection {
    /// Whether nothing is set.
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

/// Settings that need a KMC.
impl super::TopicOptions {
    /// Sets what is done to its messages.
    pub fn mode(mut self, mode: Mode) -> Self {
        self.protection.mode = Some(mode);
        self
    }

    /// Gives each path prefix of this many segments, of which the topic is the first, a key of its own.
    pub fn key_depth(mut self, segments: u8) -> Self {
        self.protection.key_depth = Some(segments);
        self
    }

    /// Adds a field by which brokers filter a sealed topic.
    pub fn route_on(mut self, xpath: impl Into<String>) -> Self {
        self.protection.route_on.push(xpath.into());
        self
    }

    /// Binds a prefix for [`route_on`](Self::route_on).
    pub fn route_namespace(mut self, prefix: impl Into<String>, uri: impl Into<String>) -> Self {
        self.protection.namespaces.insert(prefix.into(), uri.into());
        self
    }

    /// Makes it part of a session or, given the empty name, of none.
    pub fn session(mut self, name: impl Into<String>) -> Self {
        self.protection.session = Some(name.into());
        self
    }

    /// Sets how often its keys change by themselves. Zero is never.
    pub fn rotate_every(mut self, period: Duration) -> Self {
        self.protection.rotate_ms = Some(millis(period));
        self
    }

    /// Sets whether brokers may sign for the users of their gateways.
    pub fn vouch(mut self, vouch: bool) -> Self {
        self.protection.vouch = Some(vouch);
        self
    }

    /// Lets a new topic take the name of a signed or sealed one that the KMC does not know to be deleted, as when it
    /// was down at the time. That one's keys are destroyed.
    pub fn replace(mut self, replace: bool) -> Self {
        self.protection.replace = replace;
        self
    }
}

/// How one topic is protected, by the KMC's word.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(default)]
#[non_exhaustive]
pub struct Charter {
    /// Random and not 0. Signatures cover it, so that a topic made again under an old name is another topic.
    pub id: u64,
    /// What is done to its messages.
    pub mode: Mode,
    /// The segments of a path that choose its key: at least 1.
    pub key_depth: u8,
    /// XPaths of the values by whose keyed hashes brokers filter.
    pub route_on: Vec<String>,
    /// Prefixes for `route_on`.
    #[serde(rename = "ns")]
    pub namespaces: BTreeMap<String, String>,
    /// The set of topics with which it is granted and replayed.
    pub session: Option<String>,
    /// How often its keys change by themselves, in milliseconds. 0 is never.
    pub rotate_ms: u64,
    /// Whether brokers may sign for the users of their gateways.
    pub vouch: bool,
    /// The keys under which it is published now: from 1 if it is sealed, and else 0.
    pub epoch: u32,
}

/// A key that has signed messages of the topic with that charter.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Signer {
    /// The charter's id.
    pub charter: u64,
    /// The key.
    #[cfg_attr(feature = "openapi", schema(value_type = String))]
    pub key: PublicKey,
}

/// What the KMC has signed for one identity, as a broker has it now.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(default)]
#[non_exhaustive]
pub struct Credentials {
    /// The identity's grants, charters and keys.
    pub pass: Signed,
    /// Of those signers that were asked about and are known.
    pub cards: Vec<Signed>,
    /// The version of the schema in force, for each sealed topic of the pass that has one.
    pub schemas: BTreeMap<String, u32>,
    /// The broker could not confirm that it has the newest policy, so what is missing here may yet come.
    pub unconfirmed: bool,
}
