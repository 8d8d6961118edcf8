//! What has arrived for one subscription and has not been handed over. Its credit bounds it.

use std::cmp::Reverse;
use std::collections::{BTreeMap, VecDeque};
use std::ops::RangeInclusive;
use std::sync::{Arc, Weak};
use std::task::Waker;

use bytes::{Buf, Bytes};
use hashbrown::HashMap;
use tidings_wire::packet::{DeliveryHead, take_delivered};
use tidings_wire::{
    Cursor, Gap, GapCause, Grasp, LogName, Malformed, Notice, Priority, Timestamp, Unevaluated, Verdict, build,
    topic_of,
};

use super::holding::{Holding, Void};
use crate::message::Claim;
use crate::shared::Shared;
use crate::{Error, Item, Message};

/// In which order messages are handed over.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Order {
    Arrival,
    /// The highest priority, then the nearest deadline.
    Urgency,
}

pub(crate) struct Inbox {
    queue: VecDeque<Arrival>,
    order: Order,
    /// Past everything that has arrived: where to resume after a break.
    pub(super) cursor: Cursor,
    /// The broker's id for the subscription, once it has confirmed it.
    pub(crate) id: Option<u64>,
    /// The catalog's, when it was last confirmed.
    pub(super) revision: u64,
    /// Whether its reader also wants to hear that the cursor has moved.
    pub(super) wakes_on_progress: bool,
    /// Set when nothing more will arrive.
    pub(crate) end: Option<Result<(), Error>>,
    /// Of a replay: each log, the position before its first, and its last.
    spans: Vec<(LogName, u64, u64)>,
    pub(crate) waker: Option<Waker>,
    consuming: Option<Box<Consuming>>,
    /// The credit of what was thrown away, and is to be granted again.
    pub(super) wasted: usize,
}

/// What only a durable's consumer has.
pub(super) struct Consuming {
    pub(super) shared: Weak<Shared>,
    pub(super) key: u64,
    pub(super) keeps_order: bool,
    pub(super) holdings: HashMap<LogName, Holding>,
}

pub(crate) enum Arrival {
    /// A whole delivery, which the subscription takes apart without a lock.
    Messages(Messages),
    Message(LogName, Message),
    Other(Box<Other>),
}

pub(crate) struct Other {
    pub(crate) item: Item,
    log: LogName,
    /// The positions that it is about.
    first: u64,
    pub(crate) last: u64,
    pub(crate) credit: usize,
    /// Present if it needs acknowledging.
    pub(crate) claim: Option<Arc<Claim>>,
}

/// The items of one delivery, all known to be readable.
#[derive(Clone, Default)]
pub(crate) struct Messages {
    pub(super) log: LogName,
    stored_time: Timestamp,
    items: Bytes,
}

impl Messages {
    /// Checks and copies them, and says how much credit they spent and how far they move a cursor.
    pub(crate) fn read(head: &DeliveryHead, items: &[u8]) -> Result<(Self, usize, Option<u64>), Malformed> {
        let (mut unchecked, mut spent, mut furthest, mut through) = (items, 0, None, Some(head.through));
        while !unchecked.is_empty() {
            let (position, notes, record) = take_delivered(&mut unchecked)?;
            spent += record.as_bytes().len();
            (furthest, through) =
                if notes.resent { (furthest, furthest) } else { (Some(position), Some(head.through)) };
        }
        Ok((
            Self { log: head.log, stored_time: head.stored_time, items: Bytes::copy_from_slice(items) },
            spent,
            through,
        ))
    }

    pub(super) fn is_empty(&self) -> bool {
        self.items.is_empty()
    }

    /// The first position that a cursor must not pass.
    fn first(&self) -> Option<(LogName, u64)> {
        let mut items = self.items.as_ref();
        let mut items = std::iter::from_fn(|| take_delivered(&mut items).ok());
        items.find(|(_, notes, _)| !notes.resent).map(|(position, ..)| (self.log, position))
    }
}

impl Iterator for Messages {
    type Item = Message;

    #[inline]
    fn next(&mut self) -> Option<Message> {
        let mut rest = self.items.as_ref();
        let (position, notes, record) = take_delivered(&mut rest).ok()?;
        let record = self.items.slice_ref(record.as_bytes());
        self.items.advance(self.items.len() - rest.len());
        Some(Message {
            record,
            position,
            stored_time: self.stored_time,
            notes,
            claim: None,
            signer: None,
            shaping: None,
        })
    }
}

impl Arrival {
    pub(super) fn log(&self) -> LogName {
        match self {
            Self::Messages(Messages { log, .. }) | Self::Message(log, _) => *log,
            Self::Other(other) => other.log,
        }
    }

    fn first(&self) -> Option<(LogName, u64)> {
        match self {
            Self::Messages(messages) => messages.first(),
            Self::Message(log, message) => (!message.notes.resent).then_some((*log, message.position)),
            Self::Other(other) => Some((other.log, other.first)),
        }
    }

    /// Lower goes first.
    fn rank(&self) -> (Reverse<Priority>, i64) {
        let Self::Message(_, message) = self else { return (Reverse(Priority::HIGHEST), i64::MIN) };
        (Reverse(message.priority()), message.expiry().map_or(i64::MAX, Timestamp::as_micros))
    }
}

impl Inbox {
    pub(super) fn new(cursor: Cursor, order: Order, consuming: Option<Box<Consuming>>) -> Self {
        let (queue, id, end, spans, waker, wasted, revision, wakes_on_progress) = Default::default();
        Self { queue, order, cursor, id, revision, wakes_on_progress, end, spans, waker, consuming, wasted }
    }

    /// Returns the credit that the delivery spent.
    pub(super) fn deliver(&mut self, head: &DeliveryHead, items: &[u8]) -> Result<usize, Malformed> {
        let (messages, spent, through) = Messages::read(head, items)?;
        if let (Some(through), None) = (through, &self.consuming) {
            self.cursor.advance(head.log, through);
        }
        if self.consuming.is_some() || self.order == Order::Urgency {
            messages.for_each(|message| self.admit(head.log, message));
        } else if spent > 0 {
            self.push(Arrival::Messages(messages));
        }
        if self.wakes_on_progress {
            self.wake();
        }
        Ok(spent)
    }

    fn admit(&mut self, log: LogName, mut message: Message) {
        if self.consuming.is_some() && !message.notes.resent {
            let admitted = self.holding(log).and_then(|it| it.admit(message.position).then(|| it.claim.clone()));
            if admitted.is_none() {
                self.wasted += message.record.len();
                return;
            }
            message.claim = admitted;
        }
        self.push(Arrival::Message(log, message));
    }

    /// Returns the credit that the notice spent, and the log that it is about.
    pub(super) fn notice(&mut self, notice: Notice) -> (usize, Option<LogName>) {
        let (first, last, log, item) = match notice {
            Notice::Gap { log, gap } => (gap.from, gap.to, log, Item::Gap(gap)),
            Notice::Unevaluated { log, message } => {
                (message.position, message.position, log, Item::Unevaluated(message))
            }
            Notice::Attached(grasp) => {
                self.attach(grasp);
                return (0, Some(grasp.log));
            }
            other => {
                self.note(other);
                return (0, None);
            }
        };
        let credit = Notice::CREDIT as usize;
        match self.holding(log).map(|it| (it.admit_notice(first, last), it.claim.clone())) {
            Some((false, _)) => self.wasted += credit,
            admitted => {
                self.cursor.advance(log, last);
                let claim = admitted.map(|(_, claim)| claim);
                self.push(Arrival::Other(Box::new(Other { item, log, first, last, credit, claim })));
            }
        }
        (credit, Some(log))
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
                (self.id, self.revision) = (Some(id), revision);
                self.consuming.iter_mut().for_each(|it| it.holdings.retain(|_, holding| holding.confirm()));
                self.wake();
            }
            Notice::Released { log } => self.holding(log).into_iter().for_each(Holding::released),
            Notice::Deleted { log, topic } => {
                let first = self.cursor.through(log).unwrap_or(0).saturating_add(1);
                self.cursor.forget(log);
                self.consuming.iter_mut().for_each(|it| drop(it.holdings.remove(&log)));
                let item = Item::TopicDeleted { topic_id: log.topic, name: topic };
                self.push(Arrival::Other(Box::new(Other { item, log, first, last: first, credit: 0, claim: None })));
            }
            Notice::Refused(refusal) => self.finish(Err(refusal.into())),
            Notice::Ended => self.finish(Ok(())),
            _ => {}
        }
    }

    fn attach(&mut self, grasp: Grasp) {
        let Some(consuming) = &mut self.consuming else { return };
        if let Some(holding) = consuming.holdings.get_mut(&grasp.log).filter(|it| it.claim.grasp == grasp) {
            return holding.attach();
        }
        let (shared, key, cloud) = (consuming.shared.clone(), consuming.key, self.cursor.cloud().to_owned());
        if consuming.holdings.insert(grasp.log, Holding::new(Claim { shared, key, cloud, grasp })).is_some() {
            self.discard(|log, _| log == grasp.log);
        }
    }

    pub(super) fn judge(&mut self, grasp: Grasp, position: u64, verdict: Verdict<'_>) {
        let keeps_order = self.consuming.as_ref().is_some_and(|it| it.keeps_order);
        let Some(holding) = self.holding(grasp.log).filter(|it| it.claim.grasp == grasp) else { return };
        match holding.judge(position, verdict, keeps_order) {
            Void::None => {}
            Void::ThatOne => self.discard(|log, buffered| (log, buffered) == (grasp.log, position)),
            Void::All => self.discard(|log, _| log == grasp.log),
        }
    }

    /// Throws away those that `is_void` picks of the items that a durable will send again.
    pub(super) fn discard(&mut self, is_void: impl Fn(LogName, u64) -> bool) {
        self.queue.retain(|arrival| {
            let credit = match arrival {
                Arrival::Message(log, it) if it.claim.is_some() && is_void(*log, it.position) => it.record.len(),
                Arrival::Other(it) if it.claim.is_some() && is_void(it.log, it.last) => it.credit,
                _ => return true,
            };
            self.wasted += credit;
            false
        });
    }

    /// Of a subscription that is no consumer. Returns the credit that the gap spends.
    pub(super) fn report_gap(
        &mut self,
        log: LogName,
        topic: &str,
        missed: RangeInclusive<u64>,
        cause: GapCause,
    ) -> usize {
        let gap = build!(Gap { topic: topic.to_owned(), from: *missed.start(), to: *missed.end(), cause: cause });
        self.notice(Notice::Gap { log, gap }).0
    }

    /// Puts one gap for each log in place of all that waits. Returns the credit that this frees.
    pub(super) fn shed(&mut self) -> usize {
        let (mut missed, mut freed) = (BTreeMap::new(), 0);
        let mut note = |log, topic: &str, first: u64, last: u64, credit| {
            let (_, from, to) = missed.entry(log).or_insert_with(|| (topic.to_owned(), first, last));
            (*from, *to, freed) = (first.min(*from), last.max(*to), freed + credit);
        };
        for it in self.queue.iter().filter_map(|it| if let Arrival::Other(it) = it { Some(it) } else { None }) {
            if let Item::Gap(Gap { topic, .. }) | Item::Unevaluated(Unevaluated { topic, .. }) = &it.item {
                note(it.log, topic, it.first, it.last, it.credit);
            }
        }
        for (log, message) in self.messages() {
            note(log, topic_of(message.path()), message.position, message.position, message.record.len());
        }
        self.queue.retain(|it| matches!(it, Arrival::Other(it) if matches!(it.item, Item::TopicDeleted { .. })));
        for (log, (topic, first, last)) in missed {
            let item = Item::Gap(build!(Gap { topic: topic, from: first, to: last, cause: GapCause::Unread }));
            self.queue.push_front(Arrival::Other(Box::new(Other { item, log, first, last, credit: 0, claim: None })));
        }
        freed
    }

    /// Takes the next arrival, which is in the application's hands from then on.
    #[inline]
    pub(crate) fn pop(&mut self) -> Option<Arrival> {
        let arrival = self.queue.pop_front()?;
        match &arrival {
            Arrival::Message(log, message) if message.claim.is_some() => {
                self.holding(*log).into_iter().for_each(|it| it.hand_over(message.position));
            }
            Arrival::Other(other) if other.claim.is_some() => {
                self.holding(other.log).into_iter().for_each(|it| it.tell(other.first, other.last));
            }
            _ => {}
        }
        Some(arrival)
    }

    pub(super) fn peek(&self) -> Option<&Arrival> {
        self.queue.front()
    }

    /// As `pop`, for the message that this is a copy of. Says whether that was still there.
    pub(super) fn take(&mut self, copy: &Message) -> bool {
        let is_it = |it: &Arrival| matches!(it, Arrival::Message(_, it) if it.record.as_ptr() == copy.record.as_ptr());
        let taken = self.queue.iter().position(is_it).and_then(|at| self.queue.remove(at));
        if let Some(Arrival::Message(log, Message { claim: Some(_), position, .. })) = &taken {
            self.holding(*log).into_iter().for_each(|it| it.hand_over(*position));
        }
        taken.is_some()
    }

    /// Copies of the messages that wait.
    pub(super) fn messages(&self) -> impl Iterator<Item = (LogName, Message)> {
        self.queue.iter().flat_map(|arrival| {
            let (log, messages) = match arrival {
                Arrival::Messages(messages) => (messages.log, messages.clone().chain(None)),
                Arrival::Message(log, message) => (*log, Messages::default().chain(Some(message.clone()))),
                Arrival::Other(other) => (other.log, Messages::default().chain(None)),
            };
            messages.map(move |message| (log, message))
        })
    }

    pub(crate) fn is_consumer(&self) -> bool {
        self.consuming.is_some()
    }

    pub(super) fn holding(&mut self, log: LogName) -> Option<&mut Holding> {
        self.consuming.as_mut()?.holdings.get_mut(&log)
    }

    pub(super) fn holdings(&mut self) -> impl Iterator<Item = &mut Holding> {
        self.consuming.iter_mut().flat_map(|it| it.holdings.values_mut())
    }

    /// Whether any acknowledgement is not known to be stored.
    pub(crate) fn has_unconfirmed(&mut self) -> bool {
        self.holdings().any(|holding| holding.has_unconfirmed())
    }

    /// Gives up on the acknowledgements that are not known to be stored.
    pub(crate) fn write_off(&mut self) {
        self.holdings().for_each(Holding::write_off);
    }

    pub(super) fn finish(&mut self, end: Result<(), Error>) {
        // They could not be acknowledged.
        self.discard(|_, _| true);
        self.end.get_or_insert(end);
        self.wake();
    }

    /// Just before all that is buffered, here and in `taken`.
    pub(crate) fn cursor_before(&self, taken: &Messages) -> Cursor {
        let mut cursor = self.cursor.clone();
        for (log, position) in taken.first().into_iter().chain(self.queue.iter().filter_map(Arrival::first)) {
            cursor.rewind(log, position.saturating_sub(1));
        }
        cursor
    }

    /// Where a replay ends in each log, once the broker has said so of them all.
    pub(super) fn ends(&self) -> Option<Cursor> {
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
        match self.order {
            Order::Arrival => self.queue.push_back(arrival),
            Order::Urgency => {
                let rank = arrival.rank();
                self.queue.insert(self.queue.partition_point(|earlier| earlier.rank() <= rank), arrival);
            }
        }
        self.wake();
    }

    fn wake(&mut self) {
        if let Some(waker) = self.waker.take() {
            waker.wake();
        }
    }
}
