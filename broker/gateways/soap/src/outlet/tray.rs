//! Groups a durable's messages into parcels, each of which travels as one SOAP message.

use std::collections::HashSet;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tidings_core::duty::Duty;
use tidings_filter::Content;
use tidings_gateway::{Loss, Message, Received, Receiver, Tag};
use tidings_push::Tally;
use tidings_wire::{Refusal, Timestamp, Verdict};
use tokio::time::{Instant, timeout_at};

/// A parcel takes no further message once it has so many bytes.
const FULL_BYTES: usize = 1 << 20;
/// A larger one takes too long to read on an async thread.
const QUICK_BYTES: usize = 128 << 10;
/// That one parcel tells of. Any more are only in the log and the counts.
const MOST_LOSSES: usize = 64;

/// How many events travel together, and how long the first of them waits for the rest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Grouping {
    pub(crate) size: u32,
    pub(crate) interval_ms: u64,
}

impl Grouping {
    pub(crate) const SINGLY: Self = Self { size: 1, interval_ms: 0 };
}

/// At least one message, and the losses since the last.
#[derive(Default)]
pub(crate) struct Parcel {
    pub(crate) messages: Vec<Message>,
    pub(crate) losses: Vec<(Tag, Loss)>,
    bytes: usize,
}

impl Parcel {
    pub(crate) fn of(messages: Vec<Message>, losses: Vec<(Tag, Loss)>) -> Self {
        Self { bytes: messages.iter().map(|message| message.bytes().len()).sum(), messages, losses }
    }

    pub(crate) fn is_quick_to_read(&self) -> bool {
        self.bytes <= QUICK_BYTES && self.messages.iter().all(|it| Content::is_plain(it.record().body()))
    }

    fn tags(&self) -> impl Iterator<Item = Tag> {
        self.messages.iter().map(|message| message.tag).chain(self.losses.iter().map(|&(tag, _)| tag))
    }
}

/// What tells it from any other. A topic that is made again repeats positions, and its publishers may repeat their ids.
impl fmt::Display for Parcel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.messages.iter().try_for_each(|message| {
            let record = message.record();
            writeln!(f, "{} {} {} {}", message.position, record.time().as_micros(), record.path(), record.id())
        })
    }
}

pub(crate) struct Tray {
    receiver: Receiver,
    grouping: Grouping,
    tally: Arc<Tally>,
    filling: Parcel,
    /// The names of its attachments, which become Content-IDs and so must differ.
    attachments: HashSet<String>,
    /// When that goes, full or not.
    due: Instant,
    is_hurried: bool,
}

impl Tray {
    pub(super) async fn open(
        duty: &Duty,
        grouping: Grouping,
        parcels: u32,
        tally: Arc<Tally>,
    ) -> Result<Self, Refusal> {
        let mut selection = duty.feed().ok_or_else(|| Refusal::bad_request("it has no pattern"))?;
        // The durable fills the next parcel while these are under way.
        let in_flight = grouping.size.saturating_mul(parcels + 1).saturating_add(4);
        selection.consumer.iter_mut().for_each(|consumer| consumer.in_flight = in_flight);
        let (session, events) = duty.connect()?;
        let receiver = Receiver::open(session, events, selection, None).await?;
        Ok(Self {
            receiver,
            grouping,
            tally,
            filling: Parcel::default(),
            attachments: HashSet::new(),
            due: Instant::now(),
            is_hurried: false,
        })
    }

    /// While it is hurried, no message waits for others.
    pub(crate) fn set_hurried(&mut self, is_hurried: bool) {
        self.is_hurried = is_hurried;
    }

    /// Whether the message awaits a verdict. It no longer does once the durable has been sought.
    pub(crate) fn holds(&self, message: &Message) -> bool {
        self.receiver.holds(message.tag)
    }

    /// Nothing is lost if the wait is cancelled.
    pub(crate) async fn next(&mut self) -> Result<Arc<Parcel>, Refusal> {
        while self.filling.messages.len() < self.grouping.size as usize && self.filling.bytes < FULL_BYTES {
            let received = match self.receiver.try_next()? {
                Some(received) => received,
                None if self.filling.messages.is_empty() => self.receiver.next().await?,
                None if self.is_hurried || self.due <= Instant::now() => break,
                None => match timeout_at(self.due, self.receiver.next()).await {
                    Ok(received) => received?,
                    Err(_) => break,
                },
            };
            let full = self.clashes(&received).then(|| self.close_parcel());
            self.take(received);
            if let Some(parcel) = full {
                return Ok(parcel);
            }
        }
        Ok(self.close_parcel())
    }

    fn clashes(&self, received: &Received) -> bool {
        let Received::Message(message) = received else { return false };
        !self.attachments.is_empty() && message.record().attachments().any(|it| self.attachments.contains(it.name))
    }

    fn close_parcel(&mut self) -> Arc<Parcel> {
        self.attachments.clear();
        Arc::new(std::mem::take(&mut self.filling))
    }

    fn take(&mut self, received: Received) {
        match received {
            Received::Message(message) => {
                if self.filling.messages.is_empty() {
                    self.due = Instant::now() + Duration::from_millis(self.grouping.interval_ms);
                }
                self.filling.bytes += message.bytes().len();
                self.attachments.extend(message.record().attachments().map(|it| it.name.to_owned()));
                self.filling.messages.push(message);
            }
            Received::Loss(tag, loss) => {
                self.tally.note_loss(&loss);
                match self.filling.losses.len() {
                    MOST_LOSSES.. => self.receiver.judge(tag, Verdict::Done),
                    _ => self.filling.losses.push((tag, loss)),
                }
            }
        }
    }

    /// If any of a parcel's messages have expired, skips those and returns the rest. Should that be none, the parcel's
    /// losses go with the next.
    pub(super) fn weed(&mut self, parcel: &Parcel, now: Timestamp) -> Option<Parcel> {
        let has_expired = |message: &Message| message.record().expiry().is_some_and(|end| end <= now);
        if !parcel.messages.iter().any(has_expired) {
            return None;
        }
        let (expired, rest): (Vec<_>, Vec<_>) = parcel.messages.iter().cloned().partition(has_expired);
        for message in expired {
            self.receiver.judge(message.tag, Verdict::Done);
            self.tally.note_expiry();
        }
        if rest.is_empty() {
            self.filling.losses.splice(..0, parcel.losses.iter().cloned());
            return Some(Parcel::default());
        }
        Some(Parcel::of(rest, parcel.losses.clone()))
    }

    /// Passes one verdict on all of a parcel's messages.
    pub(crate) fn judge(&mut self, parcel: &Parcel, verdict: Verdict<'_>) {
        parcel.tags().for_each(|tag| self.receiver.judge(tag, verdict));
    }

    /// Waits until the verdicts so far are stored.
    pub(crate) async fn store_verdicts(&mut self) -> Result<(), Refusal> {
        self.receiver.sync().await
    }

    /// Waits until the verdicts are stored. What has none goes to whoever runs the resource next.
    pub(crate) async fn close(mut self) -> Result<(), Refusal> {
        let unsent = std::mem::take(&mut self.filling);
        unsent.messages.iter().for_each(|message| self.receiver.judge(message.tag, Verdict::Release));
        self.receiver.close().await
    }
}
