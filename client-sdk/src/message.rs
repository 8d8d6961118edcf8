//! What a subscription yields.

use std::fmt;
use std::sync::{Arc, Weak};
use std::time::Duration;

use bytes::Bytes;
use tidings_trust::Author;
use tidings_wire::json::Line;
use tidings_wire::{Attachments, Gap, Grasp, Headers, Notes, Priority, Record, Timestamp, Unevaluated, Verdict};

use crate::Large;
use crate::shared::Shared;

/// The next thing in a subscription. Whatever is not a message, large or not, says that something was, or may have been, missed.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Item {
    /// A message that matched.
    Message(Message),
    /// One whose body is above the broker's `limits.message_size`, and has yet to be fetched.
    Large(Large),
    /// Positions that are gone. Positions skipped without a gap did not match.
    Gap(Gap),
    /// A message on which the filters reached no answer, or that a service could not handle.
    Unevaluated(Unevaluated),
    /// A message that could not be verified or opened. A durable makes a dead letter of it.
    Withheld(Withheld),
    /// A topic that the subscription was reading no longer exists. One made again under its name is read from its start.
    #[non_exhaustive]
    TopicDeleted {
        /// The id that the topic had.
        topic_id: u64,
        /// Its name, unless it went while a subscription to every topic was away.
        name: Option<String>,
    },
}

impl Item {
    /// The first position that it is about. A deleted topic has none left.
    pub(crate) fn first_position(&self) -> u64 {
        match self {
            Self::Message(Message { position, .. })
            | Self::Gap(Gap { from: position, .. })
            | Self::Unevaluated(Unevaluated { position, .. })
            | Self::Withheld(Withheld { position, .. }) => *position,
            Self::Large(large) => large.envelope().position,
            Self::TopicDeleted { .. } => 0,
        }
    }
}

impl fmt::Display for Item {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Message(message) => write!(f, "{} {}", message.path(), message.position),
            Self::Large(large) => {
                write!(f, "{} {}, of {} bytes", large.envelope().path(), large.envelope().position, large.size())
            }
            Self::Gap(gap) => gap.fmt(f),
            Self::Unevaluated(message) => message.fmt(f),
            Self::Withheld(message) => message.fmt(f),
            Self::TopicDeleted { name: Some(name), .. } => write!(f, "the topic {name} was deleted"),
            Self::TopicDeleted { topic_id, .. } => {
                write!(f, "the topic with id {topic_id} was deleted, with whatever was unread")
            }
        }
    }
}

/// What a broker delivered in place of a message that can be trusted.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Withheld {
    /// The topic's name.
    pub topic: String,
    /// The position at which it was delivered.
    pub position: u64,
    /// What is wrong with it.
    pub cause: WithheldCause,
    /// The same for people.
    pub reason: String,
}

/// Why a message is withheld.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum WithheldCause {
    /// It has been altered, or its signer has no right to publish there.
    Forged,
    /// It lacks the signature or the seal that its topic demands.
    Stripped,
    /// It has been delivered before.
    Repeated,
    /// It belongs to another topic, or its path does not fit the subscription's pattern.
    Moved,
    /// The subscriber has no key that opens it.
    Unopened,
}

impl fmt::Display for Withheld {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "position {} of {} is withheld: {}", self.position, self.topic, self.reason)
    }
}

/// One word, in lower case.
impl fmt::Display for WithheldCause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Forged => "forged",
            Self::Stripped => "stripped",
            Self::Repeated => "repeated",
            Self::Moved => "moved",
            Self::Unopened => "unopened",
        })
    }
}

/// A delivered message. Cloning it is cheap; keeping it may keep up to 64 KiB of its neighbours too.
#[derive(Clone)]
pub struct Message {
    /// Known to be a record.
    pub(crate) record: Bytes,
    pub(crate) position: u64,
    pub(crate) stored_time: Timestamp,
    pub(crate) notes: Notes,
    /// Present if it needs acknowledging.
    pub(crate) claim: Option<Arc<Claim>>,
    /// Present once its signature is verified.
    pub(crate) signer: Option<Arc<Author>>,
    pub(crate) shaping: Option<Arc<Shaping>>,
}

/// What services have made of a message, beside its record.
pub(crate) struct Shaping {
    pub(crate) is_late: bool,
    pub(crate) events: usize,
    /// Of a bundle's events, with their positions.
    pub(crate) claims: Vec<(Arc<Claim>, u64)>,
}

/// Where verdicts on a durable's messages go.
pub(crate) struct Claim {
    pub(crate) shared: Weak<Shared>,
    pub(crate) key: u64,
    /// In which the grasp has meaning.
    pub(crate) cloud: String,
    pub(crate) grasp: Grasp,
}

impl Claim {
    pub(crate) fn judge(&self, position: u64, verdict: Verdict<'_>) {
        if let Some(shared) = self.shared.upgrade() {
            shared.change(|connection| connection.subscriptions.judge(self.key, self.grasp, position, verdict));
        }
    }
}

impl Message {
    /// The body, byte for byte as published.
    pub fn body(&self) -> &[u8] {
        self.record().body()
    }

    /// Where it was published.
    pub fn path(&self) -> &str {
        self.record().path()
    }

    /// The first segment of its path.
    pub fn topic(&self) -> &str {
        tidings_wire::topic_of(self.path())
    }

    /// Its number in its topic.
    pub fn position(&self) -> u64 {
        self.position
    }

    /// The id that its publisher gave it, or a generated one.
    pub fn id(&self) -> String {
        self.record().id().to_string()
    }

    /// The identity that published it, by a signature that this client has verified. `None` on an open topic.
    pub fn publisher(&self) -> Option<&str> {
        self.signer.as_ref().map(|signer| signer.name.as_str())
    }

    /// The broker that signed it for a gateway's user, on whose word [`publisher`](Self::publisher) then rests.
    pub fn vouched_by(&self) -> Option<&str> {
        self.signer.as_ref()?.vouched_by.as_deref()
    }

    /// Its typed headers.
    pub fn headers(&self) -> Headers<'_> {
        self.record().headers()
    }

    /// The body's media type, if the publisher declared one.
    pub fn content_type(&self) -> Option<&str> {
        self.record().content_type()
    }

    /// When the event happened, by its publisher's word.
    pub fn time(&self) -> Timestamp {
        self.record().time()
    }

    /// When the broker stored it.
    pub fn stored_time(&self) -> Timestamp {
        self.stored_time
    }

    /// How soon a group serves it.
    pub fn priority(&self) -> Priority {
        self.record().priority()
    }

    /// When it stops being worth delivering. For a request, when its caller stops waiting.
    pub fn expiry(&self) -> Option<Timestamp> {
        self.record().expiry()
    }

    /// The id of the message that it follows on from.
    pub fn parent(&self) -> Option<&str> {
        self.record().parent()
    }

    /// Where its answer goes, if it is a request.
    pub fn reply_to(&self) -> Option<&str> {
        self.record().reply_to()
    }

    /// The files that travel with it.
    pub fn attachments(&self) -> Attachments<'_> {
        self.record().attachments()
    }

    /// Whether this or another consumer may have had it before.
    pub fn is_redelivered(&self) -> bool {
        self.notes.is_redelivered()
    }

    /// Whether a later event came before it, although the subscription is buffered or spaced.
    pub fn is_late(&self) -> bool {
        self.shaping.as_ref().is_some_and(|shaping| shaping.is_late)
    }

    /// How many published messages it stands for: 1, unless it is a bundle. A verdict on it holds for them all.
    pub fn events(&self) -> usize {
        self.shaping.as_ref().map_or(1, |shaping| shaping.events)
    }

    /// How often its durable has delivered it, or may have: 1 the first time.
    pub fn deliveries(&self) -> u32 {
        u32::from(self.notes.earlier_deliveries) + 1
    }

    /// Tells its durable that it is dealt with. [`Client::flush`](crate::Client::flush) waits until that is stored.
    ///
    /// This and the other verdicts do nothing to a message that is not from a durable, or once its subscription is gone.
    pub fn ack(&self) {
        self.judge(Verdict::Done);
    }

    /// Says that it failed. It comes again after a back-off, or is a dead letter after its last attempt.
    ///
    /// The only consumer of a durable gets nothing later from its topic until then.
    pub fn nack(&self, reason: &str) {
        self.judge(Verdict::Retry(reason));
    }

    /// Says that it can never succeed. It is a dead letter at once.
    pub fn reject(&self, reason: &str) {
        self.judge(Verdict::Reject(reason));
    }

    /// Asks its group for this long from now to finish it; zero for the group's own deadline.
    pub fn extend(&self, time: Duration) {
        self.judge(Verdict::Extend(time));
    }

    pub(crate) fn judge(&self, verdict: Verdict<'_>) {
        self.claims().for_each(|(claim, position)| claim.judge(position, verdict));
    }

    /// Where verdicts on it go, and for which positions.
    pub(crate) fn claims(&self) -> impl Iterator<Item = (&Arc<Claim>, u64)> {
        let bundled = self.shaping.iter().flat_map(|it| it.claims.iter().map(|(claim, position)| (claim, *position)));
        self.claim.iter().map(|claim| (claim, self.position)).chain(bundled)
    }

    /// As `tidings sub --json` prints it.
    #[doc(hidden)]
    pub fn json(&self) -> Line<'_> {
        let record = self.record();
        let mut line = Line::envelope(&record, self.position, self.notes).filled(&record);
        (line.late, line.publisher, line.vouched_by) = (self.is_late(), self.publisher(), self.vouched_by());
        line
    }

    #[doc(hidden)]
    pub fn record(&self) -> Record<'_> {
        Record::read(&self.record).expect("the record was read when it arrived")
    }
}

impl fmt::Debug for Message {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut message = f.debug_struct("Message");
        message
            .field("path", &self.path())
            .field("position", &self.position)
            .field("bytes", &self.body().len())
            .finish()
    }
}
