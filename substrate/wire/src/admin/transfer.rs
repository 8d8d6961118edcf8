//! What a publisher and a topic settle before the first fragment of a large message.

use serde::{Deserialize, Serialize};

use super::Storage;
use crate::Octets;

/// A large message that a publisher means to send.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct TransferPlan {
    /// Where it is to be published.
    pub path: String,
    /// The bytes of its body.
    pub size: u64,
    /// The bytes of that in each fragment but the last.
    pub fragment_size: u32,
    /// Its id, if the publisher gives it one.
    pub id: Option<String>,
    /// Its priority, unless that is normal.
    pub priority: Option<u8>,
    /// The same key and plan find the same transfer again while that is open. Without one, nothing is opened.
    pub key: Option<Octets<16>>,
}

/// A topic's answer to a [`TransferPlan`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TransferStatus {
    /// The plan has no key, and is within the limits.
    Allowed {
        /// The largest body that would be.
        largest: u64,
    },
    /// Its room is reserved.
    Open {
        /// The id that its fragments and its manifest must have.
        transfer: u64,
        /// The number of the first fragment that the topic lacks.
        next: u32,
    },
    /// A message with its id is stored already.
    Stored {
        /// Where.
        position: u64,
        /// How durably.
        storage: Storage,
    },
}
