//! What a shaped subscription gives its gateway.

use std::fmt;
use std::sync::Arc;

use bytes::Bytes;
use smallvec::SmallVec;
use tidings_trust::Author;
use tidings_wire::units::show_size;
use tidings_wire::{Input, LogName, Notes, Notice, Record, topic_of};

use super::gauge::Charge;

/// One event of a shaped subscription. Little more comes out of its services until this is dropped.
#[derive(Debug)]
pub struct Shaped {
    /// The subscription.
    pub key: u64,
    /// What it is given.
    pub content: Yield,
    pub(super) _unwritten: Charge,
    /// Of a long message.
    pub(super) _memory: Option<[Charge; 2]>,
}

/// What comes out of a subscription's services.
#[derive(Debug)]
pub enum Yield {
    /// A message as they have left it, or a bundle.
    Message(ShapedMessage),
    /// What any subscription would be told.
    Notice(Notice),
    /// A consumer's has been rejected already, so that it becomes a dead letter.
    Withheld(Withheld),
}

/// A message that has been through the services, or a bundle of them.
#[derive(Debug)]
#[non_exhaustive]
pub struct ShapedMessage {
    /// One record.
    pub record: Bytes,
    /// That of its last member.
    pub position: u64,
    /// The most that can be said against any of its members.
    pub notes: Notes,
    /// Whether a later event was released before it.
    pub is_late: bool,
    /// For a token's session, who signed it, if that is the same for all its members.
    pub author: Option<Arc<Author>>,
    /// For each log of its members, the position after which a subscription that broke off here would have to resume.
    pub through: SmallVec<[(LogName, u64); 1]>,
    /// `None` if it needs no verdict.
    pub members: Option<Box<Members>>,
}

/// The messages that a consumer's verdict on a [`ShapedMessage`] covers.
///
/// They count as one against the consumer's limit on messages in flight, until this is dropped.
#[derive(Debug)]
pub struct Members {
    /// In no particular order.
    pub inputs: Vec<Input>,
    pub(super) _unanswered: Charge,
}

/// A message that a gateway's user is told of instead of getting it.
#[derive(Debug)]
#[non_exhaustive]
pub struct Withheld {
    /// Its log.
    pub log: LogName,
    /// Its topic's name.
    pub topic: String,
    /// Its position.
    pub position: u64,
    /// Why, and the remedy.
    pub reason: String,
    /// Whether it is only the manifest of a fragmented message. Otherwise a service failed on it.
    pub is_large: bool,
}

impl Withheld {
    /// What a gateway must tell in place of a record that [is large](Record::is_large), whose body is not the message's.
    #[cold]
    pub fn large(record: &Record<'_>, log: LogName, position: u64) -> Self {
        let size = show_size(record.manifest().map_or(0, |manifest| manifest.size));
        let reason = format!("it has {size}, too much for a gateway; receive it with `tidings sub` or the SDK");
        Self { log, topic: topic_of(record.path()).to_owned(), position, reason, is_large: true }
    }
}

impl fmt::Display for Withheld {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "position {} of {} is not sent: {}", self.position, self.topic, self.reason)
    }
}
