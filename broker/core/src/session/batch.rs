//! One client's consecutive records for one topic: what becomes an entry.

use std::sync::atomic::Ordering::Relaxed;

use tidings_filter::Content;
use tidings_wire::{Code, Records, Refusal};

use crate::access::{Principal, Screen};
use crate::client::Client;
use crate::inspector::{Inspector, needs_responder};
use crate::resources::Tapes;
use crate::state::Provenance;
use crate::topic::Topic;

/// A batch grows to this size, unless a single message is larger.
const FULL: usize = 128 << 10;

/// Whether these records can be parsed and searched on an async thread without holding it up.
pub(crate) fn is_quick_to_read(records: &[u8]) -> bool {
    records.len() <= FULL && Records::new(records).all(|record| Content::is_plain(record.body()))
}

/// What a batch must know of a record without reading it again.
#[derive(Clone, Copy)]
pub(super) struct Traits {
    /// 0 for one that will never be sent again.
    pub(super) producer: u64,
    pub(super) settled: u64,
    pub(super) declares_xml: bool,
    pub(super) has_id: bool,
    pub(super) is_request: bool,
    pub(super) retains: bool,
    /// Signed, sealed or enclosing.
    pub(super) is_protected: bool,
    /// Of a fragment or a manifest, which has a batch to itself.
    pub(super) uploader: Option<u64>,
}

pub(super) struct Batch {
    pub(super) topic: String,
    pub(super) records: Vec<u8>,
    pub(super) numbers: Vec<u64>,
    pub(super) provenance: Provenance,
    pub(super) tapes: Tapes,
    pub(super) requests: usize,
    /// Records that were taken out, each with its number and why. They may have been stored when they were first sent,
    /// under another schema or while there was a responder, and only the topic knows.
    pub(super) doubtful: Vec<(Vec<u8>, u64, Refusal)>,
    /// Whether a record declares XML, or is protected.
    needs_inspection: bool,
}

impl Batch {
    /// A batch that follows a full one will probably fill too.
    pub(super) fn new(topic: &str, producer: u64, follows_full: bool) -> Self {
        Self {
            topic: topic.to_owned(),
            records: Vec::with_capacity(if follows_full { FULL } else { 0 }),
            numbers: Vec::new(),
            provenance: Provenance { producer, ..Provenance::default() },
            tapes: Tapes::default(),
            requests: 0,
            doubtful: Vec::new(),
            needs_inspection: false,
        }
    }

    #[inline]
    pub(super) fn has_room(&self, producer: u64, length: usize) -> bool {
        self.records.len() + length + Provenance::LONGEST <= FULL
            && self.provenance.producer == producer
            && self.provenance.uploader.is_none()
    }

    #[inline]
    pub(super) fn push(&mut self, number: u64, traits: Traits, encode: impl FnOnce(&mut Vec<u8>)) {
        self.needs_inspection |= traits.declares_xml | traits.is_protected;
        self.requests += usize::from(traits.is_request);
        self.provenance.has_ids |= traits.has_id;
        self.provenance.retains |= traits.retains;
        (self.provenance.settled, self.provenance.uploader) = (traits.settled, traits.uploader);
        self.numbers.push(number);
        encode(&mut self.records);
    }

    pub(super) fn must_parse(&self, topic: &Topic, inspector: &Inspector) -> bool {
        self.needs_inspection || inspector.has_demands() || topic.wants_xml.load(Relaxed)
    }

    /// Refuses and removes the records that fail inspection. The tapes go along if a filter wants them.
    pub(super) fn parse(mut self, topic: &Topic, mut inspector: Inspector, client: &Client) -> Self {
        self.provenance.oldest_key = inspector.oldest_key();
        let wants_xml = topic.wants_xml.load(Relaxed);
        self.tapes = topic.resources.tapes.take(self.records.len());
        let mut refused = Vec::new();
        for (nth, (record, &number)) in Records::new(&self.records).zip(&self.numbers).enumerate() {
            let parsed: Result<(), Refusal> = self.tapes.push(wants_xml, |content| {
                inspector.inspect(&record, content)?;
                if wants_xml && !record.is_opaque() && !record.is_large() {
                    // The outcome stays on the tape, for the filters.
                    let _ = content.xml(record.body(), &topic.resources.limits);
                }
                Ok(())
            });
            if let Err(refusal) = parsed {
                refused.push(nth);
                if self.provenance.producer != 0 && matches!(refusal.code, Code::Invalid | Code::NoResponder) {
                    self.doubtful.push((record.as_bytes().to_vec(), number, refusal));
                } else {
                    topic.note_refusal(1, &refusal);
                    client.reject(number, 1, refusal);
                }
            }
        }
        if !wants_xml {
            // The next batch uses the same buffers, where new ones would leave freed memory with every thread that parses.
            topic.resources.tapes.give_back(std::mem::take(&mut self.tapes));
        }
        if !refused.is_empty() {
            self.remove(&refused);
        }
        self
    }

    /// Refuses and removes the records that the client's grants do not allow. Those beyond its rate are returned as doubtful.
    pub(super) fn screen(&mut self, principal: &Principal, client: &Client) -> Option<Self> {
        let (screen, mut refused) = (Screen::new(principal), Vec::new());
        for (nth, (record, &number)) in Records::new(&self.records).zip(&self.numbers).enumerate() {
            if let Err(refusal) = screen.check(&record) {
                refused.push(nth);
                client.reject(number, 1, refusal);
            }
        }
        if !refused.is_empty() {
            self.remove(&refused);
        }
        if self.provenance.uploader.is_some() {
            // A large message has been counted when its transfer was opened.
            return None;
        }
        let (allowed, refusal) = screen.ration(self.numbers.len())?;
        let beyond = Records::new(&self.records).zip(&self.numbers).skip(allowed);
        let doubtful = beyond.map(|(record, &number)| (record.as_bytes().to_vec(), number, refusal.clone())).collect();
        self.remove(&Vec::from_iter(allowed..self.numbers.len()));
        Some(Self { provenance: self.provenance, doubtful, ..Self::new(&self.topic, 0, false) })
    }

    #[cold]
    pub(super) fn remove(&mut self, refused: &[usize]) {
        let (records, numbers) = (std::mem::take(&mut self.records), std::mem::take(&mut self.numbers));
        for (nth, (record, number)) in Records::new(&records).zip(numbers).enumerate() {
            if refused.binary_search(&nth).is_err() {
                self.records.extend_from_slice(record.as_bytes());
                self.numbers.push(number);
            } else {
                self.requests -= usize::from(needs_responder(&record));
            }
        }
    }
}
