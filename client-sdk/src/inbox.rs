//! What has arrived for one subscription and has not been handed over. Its credit bounds it.

use std::collections::VecDeque;
use std::task::Waker;

use bytes::Bytes;
use tidings_wire::packet::{DeliveryHead, take_delivered};
use tidings_wire::{Cursor, LogName, Malformed, Notice, Timestamp};

use crate::{Error, Item};

pub(crate) struct Inbox {
    pub(crate) queue: VecDeque<Arrival>,
    /// Past everything that has arrived: where to resume after a break.
    pub(crate) cursor: Cursor,
    /// The broker's id for the subscription, once it has confirmed it.
    pub(crate) id: Option<u64>,
    /// Set when nothing more will arrive.
    pub(crate) end: Option<Result<(), Error>>,
    /// Of a replay: each log, the position before its first, and its last.
    spans: Vec<(LogName, u64, u64)>,
    pub(crate) waker: Option<Waker>,
    pub(crate) grasps: hashbrown::HashMap<LogName, tidings_wire::Grasp>,
}

pub(crate) enum Arrival {
    Messages(Messages),
    /// With the log and the first position that it is about.
    Other(Box<Item>, (LogName, u64)),
}

/// The items of one delivery, all known to be readable.
#[derive(Default)]
pub(crate) struct Messages {
    pub(crate) log: LogName,
    pub(crate) stored_time: Timestamp,
    pub(crate) items: Bytes,
}

impl Messages {
    pub(crate) fn first(&self) -> Option<(LogName, u64)> {
        take_delivered(&mut self.items.as_ref()).ok().map(|(position, ..)| (self.log, position))
    }
}

impl Arrival {
    pub(crate) fn first(&self) -> Option<(LogName, u64)> {
        match self {
            Self::Messages(messages) => messages.first(),
            Self::Other(_, first) => Some(*first),
        }
    }
}

impl Inbox {
    pub(crate) fn new(cursor: Cursor) -> Self {
        Self {
            queue: VecDeque::new(),
            cursor,
            id: None,
            end: None,
            spans: Vec::new(),
            waker: None,
            grasps: Default::default(),
        }
    }

    /// Returns the credit that the delivery spent.
    pub(crate) fn deliver(&mut self, head: &DeliveryHead, items: &[u8]) -> Result<usize, Malformed> {
        let (mut unchecked, mut spent) = (items, 0);
        while !unchecked.is_empty() {
            spent += take_delivered(&mut unchecked)?.2.as_bytes().len();
        }
        self.cursor.advance(head.log, head.through);
        if spent > 0 {
            let items = Bytes::copy_from_slice(items);
            self.push(Arrival::Messages(Messages { log: head.log, stored_time: head.stored_time, items }));
        }
        Ok(spent)
    }

    /// Returns the credit that the notice spent.
    pub(crate) fn notice(&mut self, notice: Notice) -> usize {
        let (item, log, first, last) = match notice {
            Notice::Gap { log, gap } => {
                let (first, last) = (gap.from, gap.to);
                (Item::Gap(gap), log, first, last)
            }
            Notice::Unevaluated { log, message } => {
                let position = message.position;
                (Item::Unevaluated(message), log, position, position)
            }
            other => {
                self.note(other);
                return 0;
            }
        };
        self.cursor.advance(log, last);
        self.push(Arrival::Other(Box::new(item), (log, first)));
        Notice::CREDIT as usize
    }

    fn note(&mut self, notice: Notice) {
        match notice {
            Notice::Covered { log, through, until } => {
                self.cursor.advance(log, through);
                if let Some(until) = until.filter(|_| self.id.is_none()) {
                    // The link may have broken before it was confirmed.
                    self.spans.retain(|&(known, ..)| known != log);
                    self.spans.push((log, through, until));
                }
            }
            Notice::Subscribed { id, revision } => {
                self.cursor.set_revision(revision);
                self.id = Some(id);
                self.wake();
            }
            Notice::Deleted { log, topic } => {
                let next = self.cursor.through(log).unwrap_or(0).saturating_add(1);
                self.cursor.forget(log);
                self.push(Arrival::Other(
                    Box::new(Item::TopicDeleted { topic_id: log.topic, name: topic }),
                    (log, next),
                ));
            }
            Notice::Refused(refusal) => self.finish(Err(refusal.into())),
            Notice::Attached(grasp) => drop(self.grasps.insert(grasp.log, grasp)),
            Notice::Ended => self.finish(Ok(())),
            _ => {}
        }
    }

    pub(crate) fn finish(&mut self, end: Result<(), Error>) {
        self.end.get_or_insert(end);
        self.wake();
    }

    /// Where a replay ends in each log, once the broker has said so of them all.
    pub(crate) fn ends(&self) -> Option<Cursor> {
        let mut ends = self.id.map(|_| Cursor::new(self.cursor.cloud()))?;
        self.spans.iter().for_each(|&(log, _, until)| ends.advance(log, until));
        Some(ends)
    }

    /// How many positions of a replay have been scanned, and how many it has in all.
    pub(crate) fn progress(&self) -> (u64, u64) {
        self.spans.iter().fold((0, 0), |(scanned, total), &(log, before, until)| {
            let through = self.cursor.through(log).unwrap_or(until).min(until);
            (scanned + through.saturating_sub(before), total + until.saturating_sub(before))
        })
    }

    fn push(&mut self, arrival: Arrival) {
        self.queue.push_back(arrival);
        self.wake();
    }

    fn wake(&mut self) {
        if let Some(waker) = self.waker.take() {
            waker.wake();
        }
    }
}
