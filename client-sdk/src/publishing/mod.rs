//! Publishes on their way: encoded once, written with the urgent first, and written again until they are answered.

mod guard;
mod job;
mod lane;
mod ledger;
mod schemas;
#[cfg(test)]
mod tests;

use std::hash::BuildHasher;
use std::ops::Range;
use std::time::Duration;

use bytes::Bytes;
use hashbrown::DefaultHashBuilder;
use tidings_wire::frame::{Assembler, FrameBuffer};
use tidings_wire::packet::{self, Packet, PublishHead, Rejection, Welcome};
use tidings_wire::{Code, Draft, INBOX, Limits, Priority, Record, Records, Refusal, Transaction, build, topic_of};

use self::guard::Guard;
pub(crate) use self::job::{Finished, Job};
use self::lane::Lane;
pub(crate) use self::ledger::Report;
use self::ledger::{Entry, Ledger, Place};
pub(crate) use self::schemas::FETCH;
use crate::connection::other_data;
use crate::{Error, PendingReceipt, Receipt};

/// The wait before publishes that a broker could not take for the moment are sent to it again.
pub(crate) const RETRY_PAUSE: Duration = Duration::from_millis(100);

/// On a link with a stream for each channel, a message this small passes this much of other topics' as if it were urgent.
const LIGHT: usize = 16 << 10;
const BULK: usize = 256 << 10;

pub(crate) struct Publisher {
    producer: u64,
    limits: Limits,
    credit: usize,
    ledger: Ledger,
    main: Lane,
    urgent: Lane,
    /// Whether the link has a stream for each channel.
    has_streams: bool,
    /// The urgent lane has a record that must not pass one of its topic that the link still holds.
    must_follow: bool,
    hasher: DefaultHashBuilder,
    /// Records that this link has begun to carry, and has not answered.
    on_link: u64,
    /// What the broker could not take for the moment. While there is any, nothing new is sent, to keep the order.
    deferred: Vec<(Range<u64>, Refusal)>,
    /// What it refused for want of a majority. That waits likewise, while another broker is looked for.
    stranded: Vec<(Range<u64>, Refusal)>,
    /// No other broker would do better.
    is_resigned: bool,
    /// Retries since anything was stored.
    fruitless: u32,
    /// Present if the client has an identity.
    guard: Option<Box<Guard>>,
}

/// What decides a record's lane.
struct Label<'a> {
    path: &'a str,
    is_urgent: bool,
    producer: u64,
    length: usize,
}

impl<'a> Label<'a> {
    #[inline]
    fn new(path: &'a str, priority: Priority, producer: u64, length: usize) -> Self {
        Self { path, is_urgent: priority.is_urgent() || path.starts_with(INBOX), producer, length }
    }

    fn of(record: &Record<'a>) -> Self {
        Self::new(record.path(), record.priority(), record.producer(), record.as_bytes().len())
    }

    #[inline]
    fn entry(&self, report: Report, place: Place) -> Entry {
        Entry { length: self.length as u32, is_urgent: self.is_urgent, report, place }
    }
}

impl Publisher {
    pub(crate) fn new(producer: u64) -> Self {
        Self {
            producer,
            limits: Limits::default(),
            credit: 0,
            ledger: Ledger::default(),
            main: Lane::default(),
            urgent: Lane::urgent(),
            has_streams: false,
            must_follow: false,
            hasher: DefaultHashBuilder::default(),
            on_link: 0,
            deferred: Vec::new(),
            stranded: Vec::new(),
            is_resigned: false,
            fruitless: 0,
            guard: None,
        }
    }

    /// The broker's, or the defaults until one has been reached.
    pub(crate) fn limits(&self) -> &Limits {
        &self.limits
    }

    pub(crate) fn credit(&self) -> usize {
        self.credit
    }

    pub(crate) fn next_number(&self) -> u64 {
        self.ledger.numbers().end
    }

    /// Whether every publish before this number has its outcome.
    pub(crate) fn has_settled(&self, number: u64) -> bool {
        self.ledger.numbers().start >= number
    }

    pub(crate) fn take_failure(&mut self) -> Option<Error> {
        self.ledger.failure.take()
    }

    /// `None` while there is no credit for it.
    #[inline]
    pub(crate) fn publish(&mut self, mut draft: Draft<'_>, report: Report) -> Result<Option<PendingReceipt>, Error> {
        let mut label = Label::new(draft.path, draft.priority, self.producer, draft.check(&self.limits)?);
        label.is_urgent |= self.has_streams && self.would_wait_for_bulk(&label);
        // Urgent messages have an allowance of their own, since one large transfer takes all of the credit.
        let has_credit = self.ledger.open_bytes == 0
            || self.ledger.open_bytes + label.length <= self.credit
            || (label.is_urgent && self.ledger.urgent_bytes + label.length <= self.credit / 4);
        if !has_credit {
            return Ok(None);
        }
        let open = self.ledger.numbers();
        (draft.producer, draft.sequence) = (self.producer, open.end + 1);
        let (frames, place) = self.room_for(&label);
        frames.publish(PublishHead { number: open.end, settled: open.start + 1 }, &draft, label.length);
        Ok(Some(self.ledger.open(label.entry(report, place))))
    }

    /// Queues a record of another producer. The caller keeps within the credit.
    pub(crate) fn forward(&mut self, record: Record<'_>, settled: u64) -> PendingReceipt {
        let (number, label) = (self.next_number(), Label::of(&record));
        match record.check(&self.limits) {
            Ok(()) => {
                let (frames, place) = self.room_for(&label);
                frames.publish_record(PublishHead { number, settled }, record.as_bytes());
                self.ledger.open(label.entry(Report::Caller, place))
            }
            Err(refusal) => {
                let receipt = self.ledger.open(label.entry(Report::Caller, Place { is_urgent: false, parcel: 0 }));
                self.ledger.settle(number..number + 1, &Err(refusal.into()), drop);
                receipt
            }
        }
    }

    fn would_wait_for_bulk(&self, label: &Label<'_>) -> bool {
        let Ledger { open_bytes, urgent_bytes, .. } = self.ledger;
        label.length <= LIGHT
            && open_bytes - urgent_bytes >= BULK
            // Most of the allowance is left to what is truly urgent.
            && urgent_bytes + label.length <= self.credit / 16
            && label.path != Transaction::PATH
            && !self.must_keep_behind(self.hasher.hash_one(topic_of(label.path)))
    }

    /// Whether the main lane has something without an outcome that a record of this topic must not pass.
    fn must_keep_behind(&self, topic: u64) -> bool {
        self.main.has_unanswered(topic) || self.main.has_unanswered(self.hasher.hash_one(Transaction::PATH))
    }

    pub(crate) fn link_has_streams(&mut self, has_streams: bool) {
        self.has_streams = has_streams;
    }

    /// Whether the next piece, if it is urgent, may pass all that the link holds.
    pub(crate) fn may_overtake(&mut self) -> bool {
        self.must_follow &= self.urgent.has_output();
        !self.must_follow
    }

    #[inline]
    fn room_for(&mut self, label: &Label<'_>) -> (&mut FrameBuffer, Place) {
        let topic = self.hasher.hash_one(topic_of(label.path));
        let is_urgent = label.is_urgent
            && !self.main.has_unwritten(topic)
            // A transaction may write to any topic.
            && !self.main.has_unwritten(self.hasher.hash_one(Transaction::PATH));
        self.must_follow |= is_urgent && self.must_keep_behind(topic);
        let lane = if is_urgent { &mut self.urgent } else { &mut self.main };
        let (frames, parcel) = lane.room_for(label.producer, topic, label.length);
        (frames, Place { is_urgent, parcel })
    }

    /// Whether it has a piece, or a job.
    #[inline]
    pub(crate) fn has_output(&self) -> bool {
        match &self.guard {
            None => self.may_write(&self.main) || self.may_write(&self.urgent),
            Some(guard) => self.has_guarded_work(guard),
        }
    }

    #[inline]
    fn may_write(&self, lane: &Lane) -> bool {
        if self.deferred.is_empty() && self.stranded.is_empty() { lane.has_output() } else { lane.is_amid_parcel() }
    }

    /// Whether a packet may be half written on the urgent channel, so that no other can go there.
    pub(crate) fn is_amid_urgent(&self) -> bool {
        self.urgent.is_amid_parcel()
    }

    pub(crate) fn next_piece(&mut self) -> Bytes {
        let (piece, begun) = match (self.may_write(&self.urgent), self.may_write(&self.main)) {
            _ if self.guard.is_some() => self.next_guarded_piece().unwrap_or_default(),
            (true, _) => self.urgent.next_piece(),
            (false, true) => self.main.next_piece(),
            (false, false) => return Bytes::new(),
        };
        self.on_link += u64::from(begun);
        piece
    }

    pub(crate) fn stored(&mut self, receipt: &packet::Receipt) {
        let &packet::Receipt { number, count, position, storage, duplicate, .. } = receipt;
        let run = self.answered(number, count);
        self.settle(run, &Ok(Receipt { position, storage, duplicate }));
        self.fruitless = 0;
    }

    pub(crate) fn rejected(&mut self, Rejection { number, count, refusal }: Rejection) {
        let was_awaited = self.on_link > 0;
        let run = self.answered(number, count);
        self.note_rejection(refusal.code);
        let waiting = match refusal.code {
            Code::StaleKey if self.guard.is_some() => &mut self.deferred,
            Code::Unavailable => &mut self.deferred,
            Code::NoMajority if !self.is_resigned => &mut self.stranded,
            _ => return self.settle(run, &Err(refusal.into())),
        };
        waiting.extend(was_awaited.then_some((run, refusal)));
    }

    #[inline]
    pub(crate) fn is_stranded(&self) -> bool {
        !self.stranded.is_empty()
    }

    /// While it is resigned, and on this link only, a refusal for want of a majority is final.
    pub(crate) fn resign(&mut self, is_resigned: bool) {
        self.is_resigned = is_resigned;
        for (run, refusal) in std::mem::take(&mut self.stranded) {
            self.settle(run, &Err(refusal.into()));
        }
    }

    pub(crate) fn awaits_answer(&self) -> bool {
        self.on_link > 0
    }

    fn answered(&mut self, number: u64, count: u32) -> Range<u64> {
        self.on_link = self.on_link.saturating_sub(count.into());
        number..number.saturating_add(count.into())
    }

    /// Whether publishes were deferred, and all others that were sent have been answered.
    pub(crate) fn awaits_retry(&self) -> bool {
        !self.deferred.is_empty() && self.stranded.is_empty() && self.on_link == 0
    }

    /// Sends what was deferred again, or fails it if that has been going on for longer than `patience`.
    pub(crate) fn retry(&mut self, patience: Duration) {
        let patience = self.prepare_retry(patience);
        self.fruitless = self.fruitless.saturating_add(1);
        if RETRY_PAUSE * self.fruitless > patience {
            self.fruitless = 0;
            for (run, refusal) in std::mem::take(&mut self.deferred) {
                self.settle(run, &Err(refusal.into()));
            }
        }
        self.requeue(false);
    }

    /// `is_elsewhere` says that the broker has other data than the last.
    pub(crate) fn link_made(&mut self, welcome: &Welcome, is_elsewhere: bool) {
        let &Welcome { message_size, headers_size, path_size, publish_credit, .. } = welcome;
        self.limits = build!(Limits { message_size: message_size, headers_size: headers_size, path_size: path_size });
        (self.credit, self.is_resigned) = (publish_credit, false);
        self.requeue(is_elsewhere);
    }

    /// Puts every record without an outcome in line again, in the order in which they were published.
    fn requeue(&mut self, is_elsewhere: bool) {
        (self.on_link, self.deferred, self.stranded) = Default::default();
        self.guard.iter_mut().for_each(|guard| guard.lanes_emptied());
        let mut packets = Vec::new();
        for frames in self.main.take_all().into_iter().chain(self.urgent.take_all()) {
            let (mut assembler, mut unread) = (Assembler::new(usize::MAX), frames.as_ref());
            while let Ok(Some(Ok(Packet::Publish(head, records)))) =
                assembler.next(&mut unread).map(|packet| packet.map(Packet::decode))
            {
                packets.push((head, records.to_vec()));
            }
        }
        packets.sort_unstable_by_key(|(head, _)| head.number);

        for (head, records) in &packets {
            for (number, record) in (head.number..).zip(Records::new(records)) {
                if self.ledger.get_mut(number).is_none() {
                    continue;
                }
                // This broker's limits may be lower, and it would close the link over a packet beyond them.
                let verdict = match is_elsewhere && record.path() == Transaction::PATH {
                    true => Err(other_data()),
                    false => record.check(&self.limits).map_err(Error::from),
                };
                if let Err(error) = verdict {
                    self.ledger.settle(number..number + 1, &Err(error), drop);
                    continue;
                }
                let (frames, place) = self.room_for(&Label::of(&record));
                frames.publish_record(PublishHead { number, ..*head }, record.as_bytes());
                self.ledger.get_mut(number).into_iter().for_each(|entry| entry.place = place);
            }
        }
    }

    pub(crate) fn end(&mut self, error: &Error) {
        self.settle(self.ledger.numbers(), &Err(error.clone()));
        self.requeue(false);
    }

    fn settle(&mut self, run: Range<u64>, outcome: &Result<Receipt, Error>) {
        let (main, urgent) = (&mut self.main, &mut self.urgent);
        self.ledger.settle(run, outcome, |place| match place.is_urgent {
            true => urgent.release(place.parcel),
            false => main.release(place.parcel),
        });
    }
}
