//! The bounds on what a broker accepts.

use std::time::Duration;

use serde::Deserialize;

use crate::units;

/// The `[limits]` table of the configuration. A refusal names the field as `limits.FIELD`.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Limits {
    /// Bytes of a body, also after decompression; of a body with its attachments; and of a transaction.
    #[serde(deserialize_with = "units::size")]
    pub message_size: usize,
    /// Bytes of a body that passes `message_size`, and so travels in fragments.
    #[serde(deserialize_with = "units::size")]
    pub large_size: u64,
    /// Large messages that may be on their way into one topic.
    pub transfers: usize,
    /// How long a topic keeps the fragments and the room of a large message whose publisher has fallen silent.
    #[serde(deserialize_with = "units::duration")]
    pub orphan_time: Duration,
    /// Bytes of a message's headers, id and content type together.
    #[serde(deserialize_with = "units::size")]
    pub headers_size: usize,
    /// Bytes of a path or a pattern.
    #[serde(deserialize_with = "units::size")]
    pub path_size: usize,
    /// Elements within elements.
    pub xml_depth: usize,
    /// Bytes that a document's entities and attribute defaults may add to it.
    #[serde(deserialize_with = "units::size")]
    pub entity_expansion: usize,
    /// Bytes of a subscription's filters together.
    #[serde(deserialize_with = "units::size")]
    pub filter_size: usize,
    /// Brackets within brackets in a filter.
    pub filter_nesting: usize,
    /// Steps that one subscription's filters may take on one message before it is reported unevaluated.
    pub filter_fuel: u64,
    /// Topics in all.
    pub topics: usize,
    /// Topics made by a first publish.
    pub auto_topics: usize,
    /// Subscriptions of a broker.
    pub subscriptions: usize,
    /// Durables and groups of a broker.
    pub durables: usize,
    /// Publishers whose sequences a topic remembers, to know what they send again.
    pub producers: usize,
    /// Bytes of the files of one schema together.
    #[serde(deserialize_with = "units::size")]
    pub schema_size: usize,
    /// Connections of a broker.
    pub connections: usize,
    /// The time a new connection has to finish its handshake.
    #[serde(deserialize_with = "units::duration")]
    pub handshake_time: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            message_size: 16 << 20,
            large_size: 16 << 30,
            transfers: 256,
            orphan_time: Duration::from_secs(3600),
            headers_size: 64 << 10,
            path_size: 1024,
            xml_depth: 256,
            entity_expansion: 1 << 20,
            filter_size: 64 << 10,
            filter_nesting: 64,
            filter_fuel: 200_000_000,
            topics: 10_000,
            auto_topics: 1_000,
            subscriptions: 2_000_000,
            durables: 100_000,
            producers: 100_000,
            schema_size: 4 << 20,
            connections: 100_000,
            handshake_time: Duration::from_secs(10),
        }
    }
}

impl Limits {
    /// The most that the formats and the stack can hold. No broker's settings pass these.
    pub fn highest() -> Self {
        Self {
            message_size: 1 << 30,
            headers_size: 16 << 20,
            path_size: u16::MAX.into(),
            filter_size: 1 << 20,
            filter_nesting: 128,
            subscriptions: 1 << 30,
            ..Self::default()
        }
    }
}
