//! The messages of one answer: which they are, in what order, and as what XML.

use std::collections::HashSet;

use futures_util::future::join_all;
use tidings_gateway::Message;
use tidings_wire::{Limits, Timestamp};

use super::source::Source;
use crate::envelope::Part;
use crate::notification::{Heading, write_messages};
use crate::outlet::Event;
use crate::xml::Xml;

/// In one answer.
pub(super) const MOST_MESSAGES: usize = 10_000;
/// Of an answer's messages with their attachments, unless it has only one.
pub(super) const MOST_BYTES: usize = 4 << 20;

/// A batch as an answer has it.
#[derive(Default)]
pub(super) struct Contents {
    /// Each a `wsnt:NotificationMessage`.
    pub(super) messages: Xml,
    /// A `tidings:Event` for each of those.
    pub(super) descriptions: Xml,
    pub(super) parts: Vec<Part>,
}

struct Entry {
    /// The number of its feed.
    feed: usize,
    /// Its time, or that of an earlier message of its feed if that is later: a feed's messages stay in their order.
    rank: Timestamp,
    message: Message,
}

pub(super) struct Batch {
    limit: usize,
    entries: Vec<Entry>,
    bytes: usize,
    /// Two attachments of one name could not be told apart.
    attachments: HashSet<String>,
    /// A message has been turned away, which no later one may overtake.
    is_closed: bool,
}

impl Batch {
    pub(super) fn new(limit: usize) -> Self {
        Self { limit, entries: Vec::new(), bytes: 0, attachments: HashSet::new(), is_closed: false }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// How many more messages it may take.
    pub(super) fn room(&self) -> usize {
        if self.is_closed { 0 } else { self.limit - self.entries.len() }
    }

    /// Takes what the sources have stored, in rounds of one from each. Where a round is cut short, the oldest are in.
    pub(super) async fn gather(&mut self, sources: &mut [Source]) {
        let mut ranks = vec![Timestamp::default(); sources.len()];
        while self.room() > 0 {
            join_all(sources.iter_mut().map(Source::look_ahead)).await;
            let offer = |(feed, source): (usize, &Source)| Some((source.head()?.record().time(), feed));
            let mut round: Vec<_> = sources.iter().enumerate().filter_map(offer).collect();
            if round.is_empty() {
                break;
            }
            round.sort_unstable();
            for (time, feed) in round {
                let Some(message) = sources[feed].take_if(|message| self.admit(message)) else { break };
                ranks[feed] = ranks[feed].max(time);
                self.entries.push(Entry { feed, rank: ranks[feed], message });
            }
        }
        self.entries.sort_by_key(|entry| entry.rank);
    }

    /// Adds a message after all that have been gathered, and says whether it has.
    pub(super) fn append(&mut self, feed: usize, message: Message) -> bool {
        let is_admitted = self.admit(&message);
        if is_admitted {
            self.entries.push(Entry { feed, rank: Timestamp::default(), message });
        }
        is_admitted
    }

    /// Counts a message in, or else takes no more.
    fn admit(&mut self, message: &Message) -> bool {
        let names = || message.record().attachments().map(|it| it.name);
        self.bytes += message.bytes().len();
        let fits = self.bytes <= MOST_BYTES && !names().any(|name| self.attachments.contains(name));
        self.is_closed = self.room() == 0 || !(fits || self.is_empty());
        self.attachments.extend(names().map(str::to_owned));
        !self.is_closed
    }

    /// This reads each message. One at the path `inbox` was posted to the point, and has the topic that it came with.
    pub(super) fn write(&self, headings: &[Heading], inbox: &str, limits: &Limits) -> Contents {
        let mut contents = Contents::default();
        let events = Event::all_of(self.entries.iter().map(|entry| &entry.message), limits);
        let headings = self.entries.iter().map(|entry| &headings[entry.feed]);
        write_messages(headings.zip(&events), Some(inbox), &mut contents.messages);
        events.iter().for_each(|event| event.describe(&mut contents.descriptions));
        contents.parts.extend(events.iter().flat_map(Event::parts));
        contents
    }
}
