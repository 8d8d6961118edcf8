//! What a member learns.

use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

/// The next thing that a member learns. A sender's messages come only while it is in the latest list that has come.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Event {
    /// There is a new list. The first event is always one.
    Members(Members),
    /// Another member has sent this.
    Message(Message),
    /// At this point, messages for this member are missing.
    Missed {
        /// Their sender.
        from: Member,
        /// `None` if the sender has vanished, so that nobody can say whether it had sent more.
        count: Option<u64>,
    },
    /// A member is gone, and may not have got the last messages that this one sent.
    Unconfirmed {
        /// That member.
        to: Member,
        /// How many.
        count: u64,
    },
}

/// A message, as it was sent.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Message {
    /// Its sender.
    pub from: Member,
    /// Whether it was sent to all, and not to this member alone.
    pub is_to_all: bool,
    /// It shares a buffer with its neighbours, so copy a small one that you keep for long.
    pub body: Bytes,
}

/// Drawn at each joining.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct MemberId(#[doc(hidden)] pub u64);

impl fmt::Display for MemberId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

/// One member of a domain. It is cheap to clone.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Member {
    pub(crate) id: MemberId,
    pub(crate) name: Arc<str>,
}

impl Member {
    /// That by which it is addressed.
    pub fn id(&self) -> MemberId {
        self.id
    }

    /// What it calls itself. Two members may have one name.
    pub fn name(&self) -> &str {
        &self.name
    }
}

/// A numbered list of a domain's members, the oldest first. It is cheap to clone.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Members {
    pub(crate) number: u64,
    pub(crate) members: Arc<[Member]>,
}

impl Members {
    /// Higher than that of any list which these members had before.
    pub fn number(&self) -> u64 {
        self.number
    }

    /// The oldest member, which has made this list.
    pub fn coordinator(&self) -> Option<&Member> {
        self.first()
    }

    /// The oldest member with that name.
    pub fn named(&self, name: &str) -> Option<&Member> {
        self.iter().find(|member| member.name() == name)
    }

    /// Whether that member is listed.
    pub fn has(&self, id: MemberId) -> bool {
        self.iter().any(|member| member.id == id)
    }
}

impl Deref for Members {
    type Target = [Member];

    fn deref(&self) -> &[Member] {
        &self.members
    }
}

/// Counts of messages since the member joined.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Statistics {
    /// Those that have arrived.
    pub received: u64,
    /// Those of them that came by multicast.
    pub by_multicast: u64,
}
