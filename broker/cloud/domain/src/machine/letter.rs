//! What members send each other, on lines and by multicast. Numbers are little-endian.
//!
//! ```text
//! 0 note   = JSON
//! 1 to all = all: u64 | count: u8 | (member: u64 | own: u64) × count | message...
//! 2 to one = all: u64 | own: u64 | message...
//! message  = length: u32 | bytes
//! ```

use bytes::{Buf, Bytes};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tidings_wire::{Fields, Malformed};

use super::membership::Report;
use crate::MemberId;

const NOTE: u8 = 0;
const TO_ALL: u8 = 1;
const TO_ONE: u8 = 2;
const LONGEST_NOTE: usize = 64 << 10;

/// A point in what one member sends another: how many messages it has sent to all, and how many to that one alone.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Place {
    pub(super) all: u64,
    pub(super) own: u64,
}

impl Place {
    /// The messages before this place that are not before `other`.
    pub(super) fn beyond(self, other: Self) -> u64 {
        self.all.saturating_sub(other.all).saturating_add(self.own.saturating_sub(other.own))
    }

    pub(super) fn covers(self, other: Self) -> bool {
        other.beyond(self) == 0
    }

    pub(super) fn latest(self, other: Self) -> Self {
        Self { all: self.all.max(other.all), own: self.own.max(other.own) }
    }
}

/// Each kind replaces the last of its kind, and all are sent again on a new line.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Note {
    Report(Report),
    Start(Start),
    /// The sender is leaving, and has sent its last message.
    End(Place),
    Ack(Ack),
    /// Lets the receiver hear the sender's multicast.
    Pass {
        number: u64,
        pass: Value,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Start {
    /// Differs if the sender has forgotten the receiver, and so counts `own` from 0 again.
    pub(super) era: u64,
    /// The sender's messages to all before it first listed the receiver, which were never meant for that.
    pub(super) origin: u64,
    /// The sender no longer holds anything earlier.
    pub(super) at: Place,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Ack {
    pub(super) era: u64,
    /// What the application has taken, which makes room for more.
    pub(super) taken: Place,
    pub(super) received: Place,
    /// Rises to ask for all beyond `received` by line.
    pub(super) repairs: u64,
    /// The number of the pass with which multicast arrives.
    pub(super) hears: Option<u64>,
    /// All up to the sender's end has arrived, and will reach the application.
    pub(super) has_all: bool,
}

impl Note {
    pub(super) fn encode(&self) -> Bytes {
        let mut letter = vec![NOTE];
        serde_json::to_writer(&mut letter, self).expect("every key is text, and a Vec takes any write");
        letter.into()
    }
}

/// Messages that have arrived together.
#[derive(Clone, Debug)]
pub(super) struct Batch {
    pub(super) is_to_all: bool,
    /// All before this must come first.
    pub(super) after: Place,
    pub(super) count: u64,
    messages: Bytes,
}

impl Batch {
    pub(super) fn size(&self) -> usize {
        self.messages.len()
    }

    pub(super) fn next_message(&mut self) -> Option<Bytes> {
        // Decoding has checked the lengths.
        let length = self.messages.try_get_u32_le().ok()?;
        Some(self.messages.split_to(length as usize))
    }
}

pub(super) enum Letter {
    Note(Note),
    Batch(Batch),
}

impl Letter {
    pub(super) fn decode(letter: &Bytes, me: MemberId) -> Result<Self, Malformed> {
        let mut fields = Fields(letter);
        let (is_to_all, after) = match fields.u8()? {
            NOTE => return decode_note(fields.0).map(Self::Note),
            TO_ALL => {
                let mut after = Place { all: fields.u64()?, own: 0 };
                for _ in 0..fields.u8()? {
                    if let (member, own) = (fields.u64()?, fields.u64()?)
                        && member == me.0
                    {
                        after.own = own;
                    }
                }
                (true, after)
            }
            TO_ONE => (false, Place { all: fields.u64()?, own: fields.u64()? }),
            _ => return Err(Malformed("a letter is of no known kind")),
        };
        let (messages, mut count) = (letter.slice_ref(fields.0), 0);
        while count == 0 || !fields.0.is_empty() {
            let length = fields.u32()?;
            fields.bytes(length as usize)?;
            count += 1;
        }
        Ok(Self::Batch(Batch { is_to_all, after, count, messages }))
    }
}

fn decode_note(json: &[u8]) -> Result<Note, Malformed> {
    match Some(json).filter(|json| json.len() <= LONGEST_NOTE).and_then(|json| serde_json::from_slice(json).ok()) {
        Some(Note::Report(report)) if !report.is_within_bounds() => Err(Malformed("a report passes a limit")),
        Some(note) => Ok(note),
        None => Err(Malformed("a note cannot be read")),
    }
}

/// A batch that still takes messages.
#[derive(Debug)]
pub(super) struct Draft {
    bytes: Vec<u8>,
    pub(super) count: u64,
}

impl Draft {
    /// `owns` has those who were sent something of their own since the last batch to all, of whom there are under 256.
    pub(super) fn to_all(all: u64, owns: &[(MemberId, u64)], capacity: usize) -> Self {
        let mut bytes = Vec::with_capacity(capacity);
        bytes.push(TO_ALL);
        bytes.extend(all.to_le_bytes());
        bytes.push(owns.len() as u8);
        bytes.extend(owns.iter().flat_map(|(member, own)| [member.0, *own]).flat_map(u64::to_le_bytes));
        Self { bytes, count: 0 }
    }

    pub(super) fn to_one(after: Place) -> Self {
        let place = [after.all, after.own].into_iter().flat_map(u64::to_le_bytes);
        Self { bytes: std::iter::once(TO_ONE).chain(place).collect(), count: 0 }
    }

    pub(super) fn size(&self) -> usize {
        self.bytes.len()
    }

    pub(super) fn push(&mut self, message: &[u8]) {
        self.bytes.extend((message.len() as u32).to_le_bytes());
        self.bytes.extend_from_slice(message);
        self.count += 1;
    }

    pub(super) fn seal(mut self) -> Bytes {
        // A window is charged for the length alone.
        if self.bytes.capacity() > 2 * self.bytes.len() {
            self.bytes.shrink_to_fit();
        }
        self.bytes.into()
    }
}
