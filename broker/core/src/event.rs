//! What comes out of the door.

use bytes::Bytes;
use tidings_wire::packet::{Receipt, Rejection};
use tidings_wire::{LogName, Malformed, Notes, Notice, Record, Refusal, Timestamp};

use crate::Shaped;

/// Picks that make up less than this part of their buffer are copied rather than shared.
const SPARSE: usize = 16;
/// The bytes of a delivery that counts as small.
const LIGHT: usize = 16 << 10;

/// Something for a protocol to tell its client. Publishes are known by their numbers, subscriptions by their keys.
#[derive(Debug)]
pub enum Event {
    /// Publishes were committed. Those to different topics may be answered out of order.
    Stored(Receipt),
    /// Publishes were refused. Others before and after them are unaffected.
    Rejected(Rejection),
    /// Messages for one or more subscriptions.
    Delivery(Delivery),
    /// Nothing more matched a subscription up to a position.
    Progress {
        /// The subscription.
        key: u64,
        /// The log that it reads.
        log: LogName,
        /// The last position scanned.
        through: u64,
    },
    /// News of the subscription with this key.
    Notice(u64, Notice),
    /// All that a subscription made by [`Session::subscribe_with`](crate::Session::subscribe_with) is given.
    Shaped(Box<Shaped>),
    /// The acknowledgements before the [`Session::sync`](crate::Session::sync) with this number are stored, or not.
    Synced(u64, Result<(), Refusal>),
    /// The protocol's own bytes, from [`Handle::reply`](crate::Handle::reply).
    Reply(Vec<u8>),
}

impl Event {
    /// Whether it is too small to hold anything up, and need not follow other topics' deliveries.
    pub fn is_light(&self) -> bool {
        match self {
            Self::Delivery(delivery) => delivery.picks.len() * 64 <= LIGHT && delivery.bytes() <= LIGHT,
            Self::Stored(_) | Self::Notice(_, Notice::Covered { .. } | Notice::Subscribed { .. }) => true,
            _ => false,
        }
    }
}

/// The records of one entry that a client's subscriptions selected. Only a group's depart from position order.
#[derive(Debug)]
pub struct Delivery {
    pub(crate) log: LogName,
    pub(crate) stored_time: Timestamp,
    pub(crate) records: Bytes,
    pub(crate) picks: Vec<Pick>,
    pub(crate) notes: Notes,
    /// Other transfers on the connection yield to it.
    pub(crate) is_urgent: bool,
    /// Even those from its own log.
    pub(crate) is_unordered: bool,
    pub(crate) is_retained: bool,
}

/// One record for one subscription.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Pick {
    pub(crate) key: u64,
    pub(crate) position: u64,
    pub(crate) start: u32,
    pub(crate) length: u32,
}

impl Pick {
    pub(crate) fn bytes<'a>(&self, records: &'a [u8]) -> &'a [u8] {
        &records[self.start as usize..][..self.length as usize]
    }
}

impl Delivery {
    pub(crate) fn new(log: LogName, stored_time: Timestamp, records: Bytes, picks: Vec<Pick>) -> Self {
        let (notes, is_urgent, is_unordered, is_retained) = Default::default();
        Self { log, stored_time, records, picks, notes, is_urgent, is_unordered, is_retained }
    }

    /// The log that the records are from.
    pub fn log(&self) -> LogName {
        self.log
    }

    /// When they were stored.
    pub fn stored_time(&self) -> Timestamp {
        self.stored_time
    }

    /// What the broker says of them all, such as that they were delivered before.
    pub fn notes(&self) -> Notes {
        self.notes
    }

    /// Whether other transfers on the connection yield to it.
    pub fn is_urgent(&self) -> bool {
        self.is_urgent
    }

    /// Whether it is a path's retained message, which was asked for. Like one that is resent, it moves no cursor and needs
    /// no acknowledgement.
    pub fn is_retained(&self) -> bool {
        self.is_retained
    }

    /// How many [`Delivery::iter`] gives.
    pub fn len(&self) -> usize {
        self.picks.len()
    }

    /// Whether that is none.
    pub fn is_empty(&self) -> bool {
        self.picks.is_empty()
    }

    /// One of those, for a protocol that may have to stop in the middle.
    #[inline]
    pub fn get(&self, nth: usize) -> Option<Delivered<'_>> {
        let pick = self.picks.get(nth)?;
        Some(Delivered { key: pick.key, position: pick.position, bytes: pick.bytes(&self.records) })
    }

    /// The lengths of all that [`Delivery::iter`] gives, and a little for each: how much room to make.
    pub fn bytes(&self) -> usize {
        self.picks.iter().map(|pick| pick.length as usize + 64).sum()
    }

    /// Each record, once for each subscription that gets it. Written out they can be far larger than the entry, so
    /// send them in pieces.
    pub fn iter(&self) -> impl Iterator<Item = Delivered<'_>> {
        let records = self.records.as_ref();
        self.picks.iter().map(|pick| Delivered { key: pick.key, position: pick.position, bytes: pick.bytes(records) })
    }

    /// The record of one of its messages, to keep without a copy.
    pub fn share(&self, message: &Delivered<'_>) -> Bytes {
        self.records.slice_ref(message.bytes)
    }

    /// Copies the picked records out, so that a few waiting bytes do not keep a large buffer alive.
    pub(crate) fn detach_if_sparse(&mut self, buffer_size: usize) {
        let picked: usize = self.picks.iter().map(|pick| pick.length as usize).sum();
        if picked * SPARSE >= buffer_size {
            return;
        }
        let mut copy = Vec::with_capacity(picked);
        for pick in &mut self.picks {
            let start = copy.len() as u32;
            copy.extend_from_slice(pick.bytes(&self.records));
            pick.start = start;
        }
        self.records = copy.into();
    }

    /// The memory that it keeps alive, as [`Handle::holding`](crate::Handle::holding) counts it.
    pub fn heap_size(&self) -> usize {
        self.records.len() + self.picks.capacity() * size_of::<Pick>()
    }
}

/// One message for one subscription.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Delivered<'a> {
    /// The subscription.
    pub key: u64,
    /// The message's position.
    pub position: u64,
    /// The record, as its publisher encoded it.
    pub bytes: &'a [u8],
}

impl<'a> Delivered<'a> {
    /// The record's fields. It was read before it was matched, so this does not fail in practice.
    #[inline]
    pub fn record(&self) -> Result<Record<'a>, Malformed> {
        Record::read(self.bytes)
    }
}
