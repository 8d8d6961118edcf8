//! What a subscriber asks for, where it has got to, and what it is told besides messages.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{Consumer, Filters, Grasp, Timestamp};

/// Where a subscription begins, inclusive.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Start {
    /// With the next message published.
    #[default]
    Now,
    /// With the oldest message that is kept.
    Oldest,
    /// At a position. The pattern must name one topic.
    Position(u64),
    /// With the first message at or after a time.
    Time(Timestamp),
}

/// Where a replay ends, inclusive. It never goes past the end that the log had when it began.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum End {
    /// With the newest message.
    Newest,
    /// At a position. The pattern must name one topic.
    Position(u64),
    /// With the last message at or before a time.
    Time(Timestamp),
}

/// Which of a message's two times [`Start::Time`] and [`End::Time`] mean.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Clock {
    /// When the broker stored it. Found by index.
    #[default]
    Stored,
    /// When the event happened, by its publisher's word. Found by reading the whole log.
    Event,
}

/// The messages that a subscriber wants.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
// Ignoring an option from a later version would deliver something other than what was asked for.
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Selection {
    /// A path in which `*` stands for one segment and a final `**` for any number.
    pub pattern: String,
    /// What must hold of each message.
    #[serde(default)]
    pub filters: Filters,
    /// Where to begin.
    #[serde(default)]
    pub from: Start,
    /// Where to end. Without it the subscription stays live.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub to: Option<End>,
    /// Which time `from` and `to` mean.
    #[serde(default)]
    pub by: Clock,
    /// Where an earlier subscription had got to. It overrides `from` for the topics that it covers.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub resume: Option<Cursor>,
    /// The durable whose cursor it uses. `from` then counts only if the durable is new.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub consumer: Option<Box<Consumer>>,
    /// Whether messages may be lost rather than be late; see [`Selection::lossy`].
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub lossy: bool,
    /// Where each log of an interrupted replay was to end, so that resuming it does not lengthen it.
    #[doc(hidden)]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ends: Option<Cursor>,
    /// Makes a replay read the fragments of this transfer in place of messages. Fragment 0 has position 1.
    #[doc(hidden)]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub transfer: Option<u64>,
}

impl Selection {
    /// Every message published under `pattern` from now on.
    pub fn new(pattern: impl Into<String>) -> Self {
        Self { pattern: pattern.into(), ..Self::default() }
    }

    /// Every message that is kept under `pattern`, ending with the newest.
    pub fn replay(pattern: impl Into<String>) -> Self {
        Self::new(pattern).starting(Start::Oldest).ending(End::Newest)
    }

    /// Only the messages that pass `filters`.
    pub fn filtered(self, filters: Filters) -> Self {
        Self { filters, ..self }
    }

    /// Begins at `from`.
    pub fn starting(self, from: Start) -> Self {
        Self { from, ..self }
    }

    /// Ends at `to`.
    pub fn ending(self, to: End) -> Self {
        Self { to: Some(to), ..self }
    }

    /// Reads times on the clock `by`.
    pub fn by(self, by: Clock) -> Self {
        Self { by, ..self }
    }

    /// Consumes from a durable, whose cursor the broker keeps.
    pub fn consumed_by(self, consumer: Consumer) -> Self {
        Self { consumer: Some(Box::new(consumer)), ..self }
    }

    /// For live media: what is lost on the way over UDP or QUIC, or is not read in time, is reported as a gap and never
    /// sent again. The rest still comes once and in order. It cannot have a consumer or an end.
    pub fn lossy(self) -> Self {
        Self { lossy: true, ..self }
    }

    /// Goes on after the last message that `cursor` has seen.
    pub fn resuming(self, cursor: Cursor) -> Self {
        Self { resume: Some(cursor), ..self }
    }
}

impl From<&str> for Selection {
    fn from(pattern: &str) -> Self {
        Self::new(pattern)
    }
}

/// Names one ordered log. A topic made again under an old name has a new id.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct LogName {
    /// The topic's id: the revision of the catalog that made it.
    pub topic: u64,
    /// Always 0: one topic has one log.
    pub shard: u16,
}

/// How far a subscription has got. Store it, as JSON for instance, to resume in another process.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cursor {
    cloud: String,
    revision: Option<u64>,
    /// In the order of their logs.
    logs: Vec<Mark>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Mark {
    #[serde(flatten)]
    log: LogName,
    through: u64,
}

#[doc(hidden)]
impl Cursor {
    pub fn new(cloud: &str) -> Self {
        Self { cloud: cloud.to_owned(), ..Self::default() }
    }

    /// The id of the cloud whose positions these are.
    pub fn cloud(&self) -> &str {
        &self.cloud
    }

    /// The last position of `log` that needs no delivering: 0 for a topic that is newer than the cursor.
    pub fn through(&self, log: LogName) -> Option<u64> {
        match self.find(log) {
            Ok(at) => Some(self.logs[at].through),
            Err(_) => self.revision.is_some_and(|revision| log.topic > revision).then_some(0),
        }
    }

    pub fn advance(&mut self, log: LogName, through: u64) {
        match self.find(log) {
            Ok(at) => self.logs[at].through = self.logs[at].through.max(through),
            Err(at) => self.logs.insert(at, Mark { log, through }),
        }
    }

    pub fn rewind(&mut self, log: LogName, through: u64) {
        match self.find(log) {
            Ok(at) => self.logs[at].through = self.logs[at].through.min(through),
            Err(at) => self.logs.insert(at, Mark { log, through }),
        }
    }

    pub fn forget(&mut self, log: LogName) {
        self.logs.retain(|mark| mark.log != log);
    }

    pub fn logs(&self) -> impl Iterator<Item = LogName> {
        self.logs.iter().map(|mark| mark.log)
    }

    /// Whether its subscription was ever confirmed.
    pub fn has_begun(&self) -> bool {
        self.revision.is_some()
    }

    pub fn revision(&self) -> Option<u64> {
        self.revision
    }

    pub fn set_revision(&mut self, revision: u64) {
        self.revision = Some(revision);
    }

    /// Restores the order that lookups rely on, in a cursor that came from outside.
    pub fn sort(&mut self) {
        self.logs.sort_unstable_by_key(|mark| mark.log);
    }

    fn find(&self, log: LogName) -> Result<usize, usize> {
        self.logs.binary_search_by_key(&log, |mark| mark.log)
    }
}

/// Positions that a subscriber will never get, whether or not they would have matched.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Gap {
    /// The topic's name.
    pub topic: String,
    /// The first position missed.
    pub from: u64,
    /// The last position missed.
    pub to: u64,
    /// Why they are gone.
    pub cause: GapCause,
}

/// Why messages are gone.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum GapCause {
    /// They passed the topic's age or size.
    #[default]
    Retention,
    /// The broker restarted and the topic is in memory. Most of these positions were never given.
    Restart,
    /// They fail their checksum on disk.
    Damage,
    /// The topic was deleted.
    Deleted,
    /// The topic was recovered from a minority of its replicas. Most of these positions were never given.
    Recovery,
    /// The subscription is lossy, and they were lost or late on their way.
    Lost,
    /// The subscription is lossy, and was not read fast enough.
    Unread,
    /// A cause from a later version.
    #[serde(other)]
    Other,
}

impl fmt::Display for Gap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let cause = match self.cause {
            GapCause::Retention => "they passed the topic's --keep or --max-size before they were read",
            GapCause::Restart => "the topic is in memory and the broker restarted",
            GapCause::Damage => "they are damaged on the broker's disk",
            GapCause::Deleted => "the topic was deleted",
            GapCause::Recovery => "the topic was recovered from a minority of its replicas, which may have lacked some",
            GapCause::Lost => "the subscription is lossy, and they were lost or late on the way",
            GapCause::Unread => "the subscription is lossy, and they were not read in time",
            GapCause::Other => "they are no longer kept",
        };
        write!(f, "missed positions {} to {} of {}: {cause}", self.from, self.to, self.topic)
    }
}

/// A message on which the filters reached no answer.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Unevaluated {
    /// The topic's name.
    pub topic: String,
    /// The message's position.
    pub position: u64,
    /// The limit that was reached.
    pub reason: String,
}

impl fmt::Display for Unevaluated {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "position {} of {} was not evaluated: {}", self.position, self.topic, self.reason)
    }
}

/// What a broker tells a subscription, in order with its deliveries.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
#[non_exhaustive]
pub enum Notice {
    /// The subscription reads this log from now on.
    Covered {
        /// The log.
        log: LogName,
        /// The position before the first that it reads.
        through: u64,
        /// The last position that a replay reads.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        until: Option<u64>,
    },
    /// A consumer gets this log's messages from now on. It comes again after each seek, and then voids what the
    /// consumer holds from that log.
    Attached(Grasp),
    /// The broker has taken back what a consumer released. Deliveries after this were sent afterwards.
    Released {
        /// Their log.
        log: LogName,
    },
    /// Every topic that exists is covered, so no later message can be missed.
    Subscribed {
        /// The subscription's id, as operators see it.
        id: u64,
        /// The catalog's revision. Topics made after it are read from their start.
        revision: u64,
    },
    /// To a gateway: the retained messages that it asked for have all come.
    Retained,
    /// The subscription was not made, or cannot go on.
    Refused(crate::Refusal),
    /// Messages were lost to this subscription.
    Gap {
        /// Their log.
        log: LogName,
        /// Which, and why.
        #[serde(flatten)]
        gap: Gap,
    },
    /// The filters reached no answer on a message.
    Unevaluated {
        /// Its log.
        log: LogName,
        /// Which, and why.
        #[serde(flatten)]
        message: Unevaluated,
    },
    /// A topic that the subscription read no longer exists.
    Deleted {
        /// Its log.
        log: LogName,
        /// Its name, unless it went while a subscription to every topic was away.
        topic: Option<String>,
    },
    /// To a gateway, once for each topic: sealed messages are passed over, since they cannot be opened for its user.
    Sealed {
        /// Their log.
        log: LogName,
        /// The sealed topic.
        topic: String,
        /// Why, and the remedy.
        reason: String,
    },
    /// A lossy subscription's datagrams up to here have had time to arrive.
    Sent {
        /// Their log.
        log: LogName,
        /// Its topic.
        topic: String,
        /// The position of the last message in them.
        through: u64,
    },
    /// The subscription may take a log's messages from the multicast group, as it asked.
    Invited(Box<crate::cast::Invitation>),
    /// It may not, or the group no longer carries them under the pass that it has.
    Uninvited {
        /// The log.
        log: LogName,
        /// Its topic.
        topic: String,
        /// Why.
        #[serde(flatten)]
        refusal: crate::Refusal,
    },
    /// A replay has delivered everything.
    Ended,
    /// A notice from a later version.
    #[serde(other)]
    Other,
}

impl Notice {
    /// The credit that a gap or an unevaluated message spends, so that these too wait for a slow subscriber.
    pub const CREDIT: u32 = 64;
}
