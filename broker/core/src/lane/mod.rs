//! A lane is a set of readers that one pass through an index serves together.
//!
//! A topic has a live lane at the head of its log and, when needed, one for all who are catching up and one for
//! each costly filter. A reader is in one lane or parked in its client's outbox, and never in two places, which is
//! what keeps its deliveries in order and single.

mod audience;
pub(crate) mod catch_up;
pub(crate) mod fragments;
mod ration;
mod reader;
mod recipient;

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use hashbrown::HashMap;
use slab::Slab;
use tidings_filter::{Content, Index, Subject, Verdict};
use tidings_services::time::HOST_CLOCK;
use tidings_wire::admin::State;
use tidings_wire::{Entry, EntryKind, GapCause, Notice, Record, Unevaluated, build};

pub(crate) use self::audience::Audience;
use self::ration::Ration;
pub(crate) use self::reader::Reader;
pub(crate) use self::recipient::{Recipients, Source};
use crate::Event;
use crate::event::Pick;
use crate::topic::Topic;

/// The most readers that one report tells how far they have been scanned.
const REPORTED_AT_ONCE: usize = 4096;

/// A scratch tape that grew past this is not kept.
const SCRATCH_BYTES: usize = 256 << 10;

pub(crate) struct Lane {
    topic: Arc<Topic>,
    /// `Live`, `Behind` or `Costly`.
    kind: State,
    index: Index,
    seats: Slab<Seat>,
    /// By the id of the subscription.
    seat_of: HashMap<u64, u32>,
    recipients: Recipients,
    ration: Ration,
    scratch: Content,
    /// The seat with which the next report begins.
    next_reported: usize,
}

struct Seat {
    /// In the live lane `next` is not kept up: a message that does not match costs its reader nothing.
    reader: Reader,
    recipient: u32,
}

/// Why a reader leaves a lane in the middle of a pass.
#[derive(Clone, Copy)]
enum Exit {
    Blocked,
    Costly,
}

/// One entry's turn through a lane.
pub(crate) struct Pass<'a> {
    pub(crate) entry: &'a Entry,
    /// The entry's first bodies, already parsed.
    pub(crate) parsed: &'a mut [Content],
    pub(crate) audience: &'a mut Audience,
    /// The size of the buffer that the entry is part of.
    pub(crate) buffer_size: usize,
    /// When to stop, after the message in hand.
    pub(crate) deadline: Option<Instant>,
}

impl Lane {
    pub(crate) fn new(topic: Arc<Topic>, kind: State) -> Self {
        Self {
            ration: Ration::new(topic.resources.limits.filter_fuel),
            topic,
            kind,
            index: Index::default(),
            seats: Slab::new(),
            seat_of: HashMap::new(),
            recipients: Recipients::default(),
            scratch: Content::default(),
            next_reported: 0,
        }
    }

    pub(crate) fn index(&self) -> &Index {
        &self.index
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.seats.is_empty()
    }

    pub(crate) fn readers(&self) -> impl Iterator<Item = &Reader> {
        self.seats.iter().map(|(_, seat)| &seat.reader)
    }

    pub(crate) fn seat(&mut self, reader: Reader) {
        let subscription = &reader.subscription;
        if subscription.is_closed() {
            return;
        }
        reader.note(self.kind);
        let vacant = self.seats.vacant_entry();
        self.index.insert(vacant.key() as u32, &subscription.filter);
        self.seat_of.insert(subscription.id, vacant.key() as u32);
        let recipient = self.recipients.join(&subscription.client);
        vacant.insert(Seat { reader, recipient });
    }

    pub(crate) fn unseat(&mut self, subscription: u64) -> Option<Reader> {
        let key = self.seat_of.remove(&subscription)?;
        self.index.remove(key);
        let seat = self.seats.remove(key as usize);
        self.recipients.leave(seat.recipient);
        Some(seat.reader)
    }

    pub(crate) fn unseat_all(&mut self) -> impl Iterator<Item = Reader> + use<> {
        let emptied = std::mem::replace(self, Self::new(self.topic.clone(), self.kind));
        emptied.seats.into_iter().map(|(_, seat)| seat.reader)
    }

    /// Delivers an entry's messages to those who want them, and returns the position after the last one scanned.
    pub(crate) fn pass(&mut self, pass: Pass<'_>) -> u64 {
        let Pass { entry, parsed, audience, buffer_size, deadline } = pass;
        let from = audience.from;
        if entry.kind == EntryKind::EPOCH {
            return self.pass_epoch(entry, from);
        }
        let topic = self.topic.clone();
        let limits = &topic.resources.limits;
        let source = Source { log: topic.log, entry, buffer_size };
        let (mut leaving, mut left) = (Vec::new(), Vec::new());
        let (mut start, mut reached, mut not_xml) = (0, entry.next_position(), 0);
        let mut parsed = parsed.iter_mut();
        let is_patient = self.kind == State::Costly;
        self.ration.refill(Instant::now());

        for (position, record) in (entry.first_position..).zip(entry.records()) {
            let length = record.as_bytes().len() as u32;
            let (offset, content) = (start, parsed.next());
            start += length;
            if self.index.is_empty() || audience.is_gone() {
                break;
            } else if !audience.wants(position) {
                continue;
            }
            let content = content.unwrap_or_else(|| {
                self.scratch.reset();
                &mut self.scratch
            });
            // A tape's size tells how large a compressed body really is.
            self.ration.begin_message(record.body().len().max(content.heap_size() / 4));
            if is_patient {
                self.ration.lift();
            }

            let mut subject = Subject::of(&record, content, limits);
            self.index.matches(&mut subject, &mut self.ration, |key, verdict| {
                let seat = &mut self.seats[key as usize];
                let Reader { subscription, next, last, .. } = &seat.reader;
                // Also one that wants nothing yet, since the index evaluates its filter all the same.
                if verdict == Verdict::OutOfFuel && !is_patient && position <= *last {
                    return leaving.push((subscription.id, Exit::Costly));
                }
                if !(from..=position).contains(next)
                    || position > *last
                    || !subscription.is_within_times(&record, entry.stored_time)
                {
                    return;
                }
                if record.expiry().is_some_and(|expiry| subscription.skips_expired() && expiry <= HOST_CLOCK.estimate())
                {
                    subscription.expired.fetch_add(1, Relaxed);
                    return;
                }
                if !seat.reader.is_wanted() || !self.recipients.has_room(seat.recipient) {
                    return leaving.push((subscription.id, Exit::Blocked));
                }
                if verdict == Verdict::Match {
                    subscription.spend(length);
                    subscription.count_delivery();
                    self.recipients.pick(
                        seat.recipient,
                        Pick { key: subscription.key, position, start: offset, length },
                        record.priority().is_urgent(),
                    );
                } else {
                    self.recipients.send(seat.recipient, &source);
                    report_unevaluated(&seat.reader, position, &record, verdict);
                }
                seat.reader.told = position;
            });

            not_xml += u64::from(content.is_xml() == Some(false));
            // At once, so that a costly filter is not tried on the entry's other messages.
            for (subscription, exit) in leaving.drain(..) {
                let Some(mut reader) = self.unseat(subscription) else { continue };
                if (from..=position).contains(&reader.next) {
                    audience.one_left();
                    reader.next = position;
                }
                left.push((reader, exit));
            }
            if deadline.is_some_and(|deadline| Instant::now() >= deadline) {
                reached = position + 1;
                break;
            }
        }

        self.recipients.send_all(&source);
        // Only now, or another lane could deliver later messages before those picked above.
        for (reader, exit) in left {
            match exit {
                Exit::Blocked => reader.park(),
                Exit::Costly => catch_up::isolate(reader),
            }
        }
        if self.kind == State::Live && not_xml > 0 {
            topic.not_xml.fetch_add(not_xml, Relaxed);
        }
        if self.scratch.heap_size() > SCRATCH_BYTES {
            self.scratch = Content::default();
        }
        reached
    }

    #[cold]
    fn pass_epoch(&mut self, entry: &Entry, from: u64) -> u64 {
        let (first, end) = (entry.first_position, entry.next_position());
        // These have been scanned up to it, though they are not kept up.
        for (_, Seat { reader, .. }) in &mut self.seats {
            if (from..first).contains(&reader.next) {
                reader.next = first.min(reader.last.saturating_add(1));
            }
        }
        self.advance(first.max(from)..end, Some(GapCause::Recovery));
        end
    }

    /// Moves the readers that stand within `span` to its end: it has been scanned for them or, with a cause, is lost.
    pub(crate) fn advance(&mut self, span: Range<u64>, lost: Option<GapCause>) {
        let mut leaving = Vec::new();
        for (_, seat) in self.seats.iter_mut().filter(|(_, seat)| span.contains(&seat.reader.next)) {
            let reader = &mut seat.reader;
            if lost.is_some() && !reader.can_deliver() {
                leaving.push(reader.subscription.id);
                continue;
            }
            let next = span.end.min(reader.last.saturating_add(1));
            if let Some(cause) = lost {
                reader.report_gap(next, cause);
                reader.told = next - 1;
            }
            reader.next = next;
            reader.note(self.kind);
            if reader.is_finished() || reader.subscription.is_closed() {
                leaving.push(reader.subscription.id);
            }
        }
        for reader in leaving.into_iter().filter_map(|subscription| self.unseat(subscription)) {
            if reader.is_finished() { reader.finish() } else { reader.park() }
        }
    }

    /// Tells some readers how far they have been scanned without a match, which is where they would resume after a
    /// break. No reader stands before `floor`. Returns whether this call finished a round of them all.
    pub(crate) fn report_progress(&mut self, floor: u64) -> bool {
        let end = self.seats.capacity().min(self.next_reported + REPORTED_AT_ONCE);
        for key in self.next_reported..end {
            let Some(Seat { reader, .. }) = self.seats.get_mut(key) else { continue };
            let through = reader.next.max(floor) - 1;
            if reader.subscription.is_closed() {
                // Its connection ended in the middle of unsubscribing.
                let subscription = reader.subscription.id;
                self.unseat(subscription);
            } else if reader.is_on_group() {
                // A filter that seldom matches would otherwise be evaluated here for nothing.
                let subscription = reader.subscription.id;
                self.unseat(subscription).into_iter().for_each(|reader| Reader { next: through + 1, ..reader }.park());
            } else if through > reader.told && reader.subscription.client.outbox.has_room() {
                let progress = Event::Progress { key: reader.subscription.key, log: self.topic.log, through };
                reader.subscription.client.send(progress);
                reader.told = through;
            }
        }
        self.next_reported = if end == self.seats.capacity() { 0 } else { end };
        self.next_reported == 0
    }
}

#[cold]
fn report_unevaluated(reader: &Reader, position: u64, record: &Record<'_>, verdict: Verdict) {
    let reason = if verdict == Verdict::OutOfFuel {
        "the filter ran out of fuel; simplify it, or raise the broker's limits.filter_fuel"
    } else if let Some(manifest) = record.manifest() {
        &manifest.why_unread(&reader.topic.resources.limits)
    } else {
        "the body passes the broker's limits.message_size, limits.xml_depth or limits.entity_expansion"
    };
    let subscription = &reader.subscription;
    subscription.spend(Notice::CREDIT);
    subscription.unevaluated.fetch_add(1, Relaxed);
    let message = build!(Unevaluated { topic: reader.topic.name.clone(), position: position, reason: reason.into() });
    subscription.notify(Notice::Unevaluated { log: reader.topic.log, message });
}
