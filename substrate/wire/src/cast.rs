//! What a broker and its clients say about multicast, and what the broker sends to the group.
//!
//! ```text
//! flush    = version: u8 | flags: u8 (1 begins a bulletin, 2 ends it) | part of a bulletin
//! bulletin = after: u64 | through: u64 | messages
//! message  = position: u64 | stored time: i64 | record
//! ```

use std::fmt;

use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::{Fields, Limits, LogName, Malformed, Record, Timestamp};

const VERSION: u8 = 1;
const BEGINS: u8 = 1;
const ENDS: u8 = 2;
const FLUSH_HEAD: usize = 2;
const BULLETIN_HEAD: usize = 16;
const MESSAGE_HEAD: usize = 16;

/// How a subscription wants one log's messages from now on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tune {
    /// The subscription.
    pub key: u64,
    /// A log that it covers.
    pub log: LogName,
    /// What it wants.
    pub wish: Wish,
    /// It has everything up to this position.
    pub through: u64,
}

/// See [`Tune`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wish {
    /// An [`Invitation`] to the group. Unicast goes on.
    Ask = 0,
    /// No more unicast, since the group's messages arrive.
    Group = 1,
    /// Unicast, while it goes on listening to the group.
    Unicast = 2,
    /// Unicast, and it no longer listens.
    Leave = 3,
}

impl Tune {
    pub(crate) fn decode(mut fields: Fields<'_>) -> Result<Self, Malformed> {
        let (key, log) = (fields.u64()?, LogName { topic: fields.u64()?, shard: fields.u16()? });
        let wishes = [Wish::Ask, Wish::Group, Wish::Unicast, Wish::Leave];
        let wish = *wishes.get(usize::from(fields.u8()?)).ok_or(Malformed("a tune's wish is unknown"))?;
        Ok(Self { key, log, wish, through: fields.u64()? })
    }

    pub(crate) fn encode(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(&self.key.to_le_bytes());
        out.extend_from_slice(&self.log.topic.to_le_bytes());
        out.extend_from_slice(&self.log.shard.to_le_bytes());
        out.push(self.wish as u8);
        out.extend_from_slice(&self.through.to_le_bytes());
    }
}

/// What a client needs to take a topic's messages from the group.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Invitation {
    /// The topic's log.
    pub log: LogName,
    /// The topic's name.
    pub topic: String,
    /// The transport's pass.
    pub pass: AnyPass,
    /// Within which the broker would filter.
    pub limits: FilterLimits,
}

/// A pass as JSON, since this crate knows no transport. It holds secrets.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct AnyPass(serde_json::Value);

impl AnyPass {
    /// Wraps a transport's pass.
    pub fn new(pass: &impl Serialize) -> Self {
        Self(serde_json::to_value(pass).unwrap_or_default())
    }

    /// `None` if it is not one of these.
    pub fn read<T: DeserializeOwned>(&self) -> Option<T> {
        T::deserialize(&self.0).ok()
    }
}

impl fmt::Debug for AnyPass {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("AnyPass(..)")
    }
}

/// Those of a broker's [`Limits`] on which a filter's answer depends.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct FilterLimits {
    message_size: usize,
    xml_depth: usize,
    entity_expansion: usize,
    filter_fuel: u64,
}

impl From<&Limits> for FilterLimits {
    fn from(&Limits { message_size, xml_depth, entity_expansion, filter_fuel, .. }: &Limits) -> Self {
        Self { message_size, xml_depth, entity_expansion, filter_fuel }
    }
}

impl From<FilterLimits> for Limits {
    /// Nothing is above the default, whatever a broker says: what passes a lower limit is left to the broker.
    fn from(theirs: FilterLimits) -> Self {
        let own = Self::default();
        Self {
            message_size: theirs.message_size.min(own.message_size),
            xml_depth: theirs.xml_depth.min(own.xml_depth),
            entity_expansion: theirs.entity_expansion.min(own.entity_expansion),
            filter_fuel: theirs.filter_fuel.min(own.filter_fuel),
            ..own
        }
    }
}

/// All that a log has for live subscriptions in a span of positions.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Bulletin {
    after: u64,
    through: u64,
    messages: Bytes,
}

impl Bulletin {
    fn read(bytes: Bytes) -> Result<Self, Malformed> {
        let mut fields = Fields(&bytes);
        let (after, through) = (fields.u64()?, fields.u64()?);
        let mut last = after;
        while !fields.0.is_empty() {
            let (position, ..) = take_message(&mut fields)?;
            if std::mem::replace(&mut last, position) >= position {
                return Err(Malformed("a bulletin's positions do not rise"));
            }
        }
        if last > through {
            return Err(Malformed("a bulletin passes its own end"));
        }
        Ok(Self { after, through, messages: bytes.slice(BULLETIN_HEAD..) })
    }

    /// The position before its span.
    pub fn after(&self) -> u64 {
        self.after
    }

    /// The last position of its span.
    pub fn through(&self) -> u64 {
        self.through
    }

    /// The bytes that it holds.
    pub fn size(&self) -> usize {
        size_of::<Self>() + self.messages.len()
    }

    /// Each with its position and its stored time.
    pub fn messages(&self) -> impl Iterator<Item = (u64, Timestamp, Record<'_>)> {
        let mut fields = Fields(&self.messages);
        std::iter::from_fn(move || take_message(&mut fields).ok())
    }
}

#[inline]
fn take_message<'a>(fields: &mut Fields<'a>) -> Result<(u64, Timestamp, Record<'a>), Malformed> {
    let (position, stored_time) = (fields.u64()?, Timestamp::from_micros(fields.i64()?));
    let record = Record::read(fields.0)?;
    fields.bytes(record.as_bytes().len())?;
    Ok((position, stored_time, record))
}

/// Writes a log's bulletins, each beginning where the last one ended.
#[derive(Debug)]
pub struct BulletinWriter {
    after: u64,
    through: u64,
    /// Room for the heads, and then the messages.
    bytes: Vec<u8>,
}

impl BulletinWriter {
    /// The first bulletin begins after this position.
    pub fn new(after: u64) -> Self {
        Self { after, through: after, bytes: Vec::new() }
    }

    /// The bytes that are waiting.
    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    /// Whether a bulletin would say more than the last one did.
    pub fn has_news(&self) -> bool {
        self.through > self.after
    }

    /// Positions must rise.
    #[inline]
    pub fn add(&mut self, position: u64, stored_time: Timestamp, record: &[u8]) {
        self.bytes.resize(self.bytes.len().max(FLUSH_HEAD + BULLETIN_HEAD), 0);
        self.bytes.reserve(MESSAGE_HEAD + record.len());
        self.bytes.extend_from_slice(&position.to_le_bytes());
        self.bytes.extend_from_slice(&stored_time.as_micros().to_le_bytes());
        self.bytes.extend_from_slice(record);
        self.through = position;
    }

    /// There is nothing more for live subscriptions up to this position.
    pub fn advance(&mut self, through: u64) {
        self.through = self.through.max(through);
    }

    /// Ends the bulletin, and gives it as flushes of at most `largest` bytes, which must be more than 2.
    pub fn finish(&mut self, largest: usize) -> Vec<Vec<u8>> {
        let Self { after, through, mut bytes } = std::mem::replace(self, Self::new(self.through));
        let heads = [&[VERSION, BEGINS | ENDS][..], &after.to_le_bytes(), &through.to_le_bytes()].concat();
        bytes.resize(bytes.len().max(heads.len()), 0);
        bytes[..heads.len()].copy_from_slice(&heads);
        if bytes.len() <= largest {
            return vec![bytes];
        }
        let parts = bytes[FLUSH_HEAD..].chunks(largest - FLUSH_HEAD);
        let last = parts.len() - 1;
        let flags = |at| if at == 0 { BEGINS } else { ENDS * u8::from(at == last) };
        parts.enumerate().map(|(at, part)| [&[VERSION, flags(at)], part].concat()).collect()
    }
}

/// Joins consecutive flushes into bulletins.
#[derive(Debug)]
pub struct BulletinReader {
    largest: usize,
    begun: Option<Vec<u8>>,
}

impl BulletinReader {
    /// One that refuses bulletins of more than `largest` bytes.
    pub fn new(largest: usize) -> Self {
        Self { largest, begun: None }
    }

    /// Flushes were lost, and with them the bulletin that had begun.
    pub fn interrupt(&mut self) {
        self.begun = None;
    }

    /// The bulletin that this flush ends, unless its beginning was missed.
    pub fn take(&mut self, flush: Bytes) -> Result<Option<Bulletin>, Malformed> {
        let [VERSION, flags, ref part @ ..] = flush[..] else {
            return Err(Malformed("a flush is of an unknown version"));
        };
        let mut bytes = match (flags & (BEGINS | ENDS), self.begun.take()) {
            (0 | ENDS, None) => return Ok(None),
            (0 | ENDS, Some(begun)) => begun,
            (BEGINS, _) => Vec::new(),
            _ => return Bulletin::read(flush.slice(FLUSH_HEAD..)).map(Some),
        };
        if bytes.len() + part.len() > self.largest {
            return Err(Malformed("a bulletin is larger than any message may be"));
        }
        bytes.extend_from_slice(part);
        if flags & ENDS != 0 {
            return Bulletin::read(bytes.into()).map(Some);
        }
        self.begun = Some(bytes);
        Ok(None)
    }
}
