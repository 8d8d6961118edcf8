//! What passes between a durable and those who consume from it.

use std::ops::Range;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::admin::DurableOptions;
use crate::codec::{Fields, Malformed, text};
use crate::{Filters, LogName};

/// Makes a [`Selection`](crate::Selection) consume from a durable, which is created if there is none of that name.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Consumer {
    /// The durable's name.
    pub name: String,
    /// Whether it shares the durable with others, as a group.
    pub group: bool,
    /// Whether a different pattern or filter replaces the durable's, rather than being refused.
    pub change_filter: bool,
    /// The most messages that it holds unacknowledged; 0 leaves that to the broker.
    pub in_flight: u32,
    /// Of a group's messages, it takes only those that pass these too. The rest stay for other consumers.
    #[serde(skip_serializing_if = "Filters::is_empty")]
    pub only: Filters,
    /// The settings of the durable, if this creates it.
    pub options: DurableOptions,
    /// A random number that it keeps across reconnects, so that it can take the place of its own dead connection.
    #[doc(hidden)]
    pub instance: u64,
}

impl Consumer {
    /// The most that [`Consumer::in_flight`] can be, and what a durable's only consumer gets unless it says otherwise.
    pub const MOST_IN_FLIGHT: u32 = 1 << 16;
    /// What a member of a group gets unless it says otherwise.
    pub const GROUP_IN_FLIGHT: u32 = 32;

    /// The only consumer of a durable, which gets its messages in order.
    pub fn durable(name: impl Into<String>) -> Self {
        Self { name: name.into(), ..Self::default() }
    }

    /// One of any number that share a durable's messages.
    pub fn group(name: impl Into<String>) -> Self {
        Self { group: true, ..Self::durable(name) }
    }

    /// Lets a different pattern or filter replace the durable's. Its cursor stays where it is.
    pub fn change_filter(self) -> Self {
        Self { change_filter: true, ..self }
    }

    /// Sets the most messages that it holds unacknowledged.
    pub fn in_flight(self, messages: u32) -> Self {
        Self { in_flight: messages, ..self }
    }

    /// Of a group's messages, takes only those that pass `filters` too.
    pub fn only(self, filters: Filters) -> Self {
        Self { only: filters, ..self }
    }

    /// Sets the settings of the durable, if this creates it.
    pub fn options(self, options: DurableOptions) -> Self {
        Self { options, ..self }
    }
}

/// One durable's cursor in one log, between two seeks. What is said about an earlier one is ignored.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Grasp {
    /// The durable's id.
    pub durable: u64,
    /// The log.
    pub log: LogName,
    /// Changes with each seek.
    pub epoch: u64,
}

impl Grasp {
    pub(crate) fn encode(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(&self.durable.to_le_bytes());
        out.extend_from_slice(&self.log.topic.to_le_bytes());
        out.extend_from_slice(&self.log.shard.to_le_bytes());
        out.extend_from_slice(&self.epoch.to_le_bytes());
    }

    pub(crate) fn decode(fields: &mut Fields<'_>) -> Result<Self, Malformed> {
        Ok(Self {
            durable: fields.u64()?,
            log: LogName { topic: fields.u64()?, shard: fields.u16()? },
            epoch: fields.u64()?,
        })
    }
}

/// What a consumer says of messages.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Verdict<'a> {
    /// They are dealt with. This alone also holds for positions that the consumer does not have at the moment.
    Done,
    /// They failed for this reason. Each comes again after a back-off, or is a dead letter after its last attempt.
    Retry(&'a str),
    /// They can never succeed, for this reason, and are dead letters at once.
    Reject(&'a str),
    /// They need this long from now; zero for the group's own deadline.
    Extend(Duration),
    /// They were never looked at, and do not count as delivered. Answered by [`Notice::Released`](crate::Notice).
    Release,
    /// As `Release`, but unanswered, and the consumer gets nothing more from this log.
    Leave,
}

/// A consumer's verdict on some positions of one log.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Acknowledgement<'a> {
    /// The subscription.
    pub key: u64,
    /// From the [`Notice::Attached`](crate::Notice) that came before the messages.
    pub grasp: Grasp,
    /// What it says.
    pub verdict: Verdict<'a>,
    /// Of which messages. A gap or an unevaluated message is acknowledged by its last position.
    pub positions: Vec<Range<u64>>,
}

impl<'a> Acknowledgement<'a> {
    pub(crate) fn decode(mut fields: Fields<'a>) -> Result<Self, Malformed> {
        let (key, grasp, count) = (fields.u64()?, Grasp::decode(&mut fields)?, fields.u32()?);
        let positions = (0..count).map(|_| Ok(fields.u64()?..fields.u64()?)).collect::<Result<_, _>>()?;
        let verdict = match fields.u8()? {
            0 => Verdict::Done,
            1 => Verdict::Retry(text(fields.0)?),
            2 => Verdict::Reject(text(fields.0)?),
            3 => Verdict::Extend(Duration::from_millis(fields.u64()?)),
            4 => Verdict::Release,
            5 => Verdict::Leave,
            _ => return Err(Malformed("an acknowledgement has a verdict that this program does not know")),
        };
        Ok(Self { key, grasp, verdict, positions })
    }

    pub(crate) fn encode(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(&self.key.to_le_bytes());
        self.grasp.encode(out);
        out.extend_from_slice(&(self.positions.len() as u32).to_le_bytes());
        for range in &self.positions {
            out.extend_from_slice([range.start, range.end].map(u64::to_le_bytes).as_flattened());
        }
        let millis = |time: Duration| u64::try_from(time.as_millis()).unwrap_or(u64::MAX).to_le_bytes();
        let (verdict, argument): (u8, &[u8]) = match self.verdict {
            Verdict::Done => (0, &[]),
            Verdict::Retry(reason) => (1, reason.as_bytes()),
            Verdict::Reject(reason) => (2, reason.as_bytes()),
            Verdict::Extend(time) => (3, &millis(time)),
            Verdict::Release => (4, &[]),
            Verdict::Leave => (5, &[]),
        };
        out.push(verdict);
        out.extend_from_slice(argument);
    }
}

/// What the broker says about one delivery of a message, beside the record.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Notes {
    /// How often its durable has delivered it before, or may have.
    pub earlier_deliveries: u16,
    /// An operator sent it again, out of order. It moves no cursor and needs no acknowledgement.
    pub resent: bool,
}

impl Notes {
    /// Whether the subscriber may have had it before.
    pub fn is_redelivered(&self) -> bool {
        *self != Self::default()
    }

    /// Bytes beyond those that it knows are for later versions.
    #[inline]
    pub(crate) fn decode(bytes: &[u8]) -> Self {
        match *bytes {
            [low, high, flags, ..] => {
                Self { earlier_deliveries: u16::from_le_bytes([low, high]), resent: flags & 1 != 0 }
            }
            _ => Self::default(),
        }
    }

    /// With their length.
    #[inline]
    pub(crate) fn encode(&self, out: &mut Vec<u8>) {
        if self.is_redelivered() {
            let [low, high] = self.earlier_deliveries.to_le_bytes();
            out.extend_from_slice(&[3, 0, low, high, self.resent.into()]);
        } else {
            out.extend_from_slice(&[0, 0]);
        }
    }
}
