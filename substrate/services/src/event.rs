//! A message on its way through the services, and the account of what becomes of it.

use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use parking_lot::Mutex;
use smallvec::{SmallVec, smallvec};
use tidings_wire::{Clock, Draft, HeaderBlock, Headers, Record, Timestamp};

use crate::Deposit;

/// What an event costs its holder beside its record.
const OVERHEAD: usize = 256;

/// A message in a [`Service`](crate::Service)'s hands.
pub struct Event {
    /// Known to be a record.
    record: Bytes,
    position: u64,
    stored_time: Timestamp,
    is_late: bool,
    /// When the time differential service took it.
    pub(crate) arrived: Option<Instant>,
    /// It is part of the state that was stored before the subscription began.
    pub(crate) is_state: bool,
    /// Under which a later event supersedes it.
    pub(crate) key: Option<Arc<str>>,
    /// While its body is what selection left: where each item of that ends.
    pub(crate) selected: Option<Box<[usize]>>,
    pub(crate) deposit: Option<Deposit>,
    tickets: Tickets,
}

/// The tickets of the messages that never came out.
#[derive(Default)]
pub(crate) struct Ledger {
    pub(crate) dropped: Vec<u64>,
    pub(crate) failed: VecDeque<(u64, String)>,
}

/// The numbers by which a pipeline's owner knows the messages that an event stands for.
#[derive(Default)]
struct Tickets {
    numbers: SmallVec<[u64; 1]>,
    ledger: Option<Arc<Mutex<Ledger>>>,
}

impl Tickets {
    fn settle(&mut self, failure: Option<&str>) {
        let Some(ledger) = self.ledger.as_ref().filter(|_| !self.numbers.is_empty()) else { return };
        let (mut ledger, numbers) = (ledger.lock(), self.numbers.drain(..));
        match failure {
            Some(reason) => ledger.failed.extend(numbers.map(|number| (number, reason.to_owned()))),
            None => ledger.dropped.extend(numbers),
        }
    }
}

impl Drop for Tickets {
    fn drop(&mut self) {
        // What a service loses in a panic has not been dealt with.
        if !std::thread::panicking() {
            self.settle(None);
        }
    }
}

impl Event {
    /// `None` unless `record` begins with one.
    #[doc(hidden)]
    pub fn new(record: Bytes, position: u64, stored_time: Timestamp) -> Option<Self> {
        Record::read(&record).ok()?;
        let (is_late, arrived, is_state, key, selected, deposit, tickets) = Default::default();
        Some(Self { record, position, stored_time, is_late, arrived, is_state, key, selected, deposit, tickets })
    }

    /// Where it was published.
    pub fn path(&self) -> &str {
        self.record().path()
    }

    /// Its body, as the services before this one have left it.
    pub fn body(&self) -> &[u8] {
        self.record().body()
    }

    /// The body's media type, if it has one.
    pub fn content_type(&self) -> Option<&str> {
        self.record().content_type()
    }

    /// Its typed headers.
    pub fn headers(&self) -> Headers<'_> {
        self.record().headers()
    }

    /// When it happened, by its publisher's word.
    pub fn time(&self) -> Timestamp {
        self.record().time()
    }

    /// When the broker stored it.
    pub fn stored_time(&self) -> Timestamp {
        self.stored_time
    }

    /// Its number in its topic.
    pub fn position(&self) -> u64 {
        self.position
    }

    /// Whether a later event was released before it.
    pub fn is_late(&self) -> bool {
        self.is_late
    }

    /// Says that a later event was released before it.
    pub fn mark_late(&mut self) {
        self.is_late = true;
    }

    /// Replaces its body and that body's media type.
    pub fn set_body(&mut self, body: &[u8], content_type: Option<&str>) {
        let mut draft = self.record().to_draft();
        (draft.body, draft.content_type) = (body, content_type);
        (self.record, self.selected) = (encoded(&draft), None);
    }

    /// Gives it up, and tells the subscriber why. A durable makes a dead letter of it.
    pub fn fail(mut self, reason: impl fmt::Display) {
        self.tickets.settle(Some(&reason.to_string()));
    }

    /// Stands for `other` too from now on, so that acknowledging this event acknowledges both.
    pub fn absorb(&mut self, mut other: Self) {
        self.tickets.numbers.append(&mut other.tickets.numbers);
        self.tickets.ledger = self.tickets.ledger.take().or(other.tickets.ledger.take());
    }

    /// The bytes that holding it costs.
    pub fn size(&self) -> usize {
        self.record.len() + self.selected.as_deref().map_or(0, size_of_val) + OVERHEAD
    }

    #[doc(hidden)]
    pub fn record(&self) -> Record<'_> {
        Record::read(&self.record).expect("the record was read when the event was made")
    }

    #[doc(hidden)]
    pub fn set_record(&mut self, draft: &Draft<'_>) {
        (self.record, self.selected) = (encoded(draft), None);
    }

    /// Its record, and the tickets that it stands for, which are the caller's to settle from now on.
    #[doc(hidden)]
    pub fn redeem(mut self) -> (Bytes, SmallVec<[u64; 1]>) {
        (self.record, std::mem::take(&mut self.tickets.numbers))
    }

    /// Gives it a body in plain UTF-8, of which a `content-encoding` header would no longer be true.
    pub(crate) fn rewrite(&mut self, body: &str, content_type: &str) {
        self.recode(body.as_bytes(), Some(content_type), None);
    }

    /// Replaces its body, that body's media type, and its `content-encoding` header.
    pub(crate) fn recode(&mut self, body: &[u8], content_type: Option<&str>, encoding: Option<&str>) {
        const HEADER: &str = "content-encoding";
        let mut headers = HeaderBlock::default();
        encoding.into_iter().for_each(|encoding| headers.push(HEADER, encoding));
        for (name, value) in self.headers().filter(|(name, _)| !name.eq_ignore_ascii_case(HEADER)) {
            headers.push(name, value);
        }
        let mut draft = self.record().to_draft();
        (draft.body, draft.content_type, draft.encloses) = (body, content_type, false);
        draft.headers = headers.headers();
        (self.record, self.selected) = (encoded(&draft), None);
    }

    pub(crate) fn time_by(&self, clock: Clock) -> Timestamp {
        if clock == Clock::Event { self.time() } else { self.stored_time }
    }

    pub(crate) fn issue(&mut self, ticket: u64, ledger: Arc<Mutex<Ledger>>) {
        self.tickets = Tickets { numbers: smallvec![ticket], ledger: Some(ledger) };
    }

    /// A record may be a slice of a delivery, which it would keep alive for as long as it is held.
    pub(crate) fn detach(&mut self) {
        if !self.record.is_unique() {
            self.record = Bytes::copy_from_slice(&self.record);
        }
    }
}

pub(crate) fn encoded(draft: &Draft<'_>) -> Bytes {
    let mut record = Vec::new();
    draft.encode(&mut record);
    record.into()
}

impl fmt::Debug for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Event").field("path", &self.path()).field("position", &self.position).finish_non_exhaustive()
    }
}

#[cfg(test)]
impl Event {
    /// One that happened that many milliseconds after 1970, and has that number as its position.
    pub(crate) fn at(millis: i64, body: &str) -> Self {
        let mut draft = Draft::new("alarms", body.as_bytes());
        draft.time = Timestamp::from_micros(millis * 1000);
        Self::new(encoded(&draft), millis.cast_unsigned(), draft.time).unwrap()
    }
}
