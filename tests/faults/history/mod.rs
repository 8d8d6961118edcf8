//! All that the clients of a run did and saw.

mod checker;
mod tests;

use std::collections::BTreeMap;

pub(crate) use self::checker::{Kind, Violation, assert_none};

/// Names a message by who published it, and as their how-manieth.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Key {
    pub(crate) producer: u8,
    pub(crate) number: u64,
}

pub(crate) type Topic = &'static str;

#[derive(Clone, Default)]
pub(crate) struct History {
    pub(crate) publishes: Vec<Publish>,
    /// What each topic holds at the end, in order.
    pub(crate) logs: BTreeMap<Topic, Vec<Seen>>,
    pub(crate) readers: BTreeMap<&'static str, Reader>,
    /// Each message of a topic is to be consumed by a transaction that publishes it to these others.
    pub(crate) transforms: Vec<(Topic, &'static [Topic])>,
    /// Whatever else a client met that it should not have.
    pub(crate) surprises: Vec<String>,
}

/// A publish, or with several topics a transaction. One with a given id may be repeated.
#[derive(Clone, Debug)]
pub(crate) struct Publish {
    pub(crate) key: Key,
    pub(crate) topics: &'static [Topic],
    pub(crate) outcome: Outcome,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Outcome {
    /// The position in its receipt. A transaction has none.
    Stored(Option<u64>),
    Refused,
    /// The broker said that it cannot tell.
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Seen {
    pub(crate) topic: Topic,
    pub(crate) position: u64,
    /// `None` if the body is not one that a publisher would make.
    pub(crate) key: Option<Key>,
    pub(crate) redelivered: bool,
}

/// A plain subscription, a durable or a group.
#[derive(Clone)]
pub(crate) struct Reader {
    /// Which messages are its due.
    pub(crate) wants: fn(Topic, Key) -> bool,
    /// Whether each of its consumers is promised the order of each topic.
    pub(crate) is_ordered: bool,
    /// In the order in which they happened.
    pub(crate) events: Vec<Event>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Event {
    /// The consumer of this number is about to subscribe.
    Arrived(u64),
    Delivered(u64, Seen),
    /// The broker has said that this message's acknowledgement is stored.
    Confirmed(Seen),
}

impl Reader {
    pub(crate) fn deliveries(&self) -> impl Iterator<Item = &Seen> {
        self.events.iter().filter_map(|event| if let Event::Delivered(_, seen) = event { Some(seen) } else { None })
    }
}
