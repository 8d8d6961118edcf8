//! Does for a client's subscriptions what a broker's lane would: one pass through an index serves them all.
//!
//! It says only yes or no. Where a filter reaches no answer, its subscription stops, and the broker judges that message.

use std::sync::{Arc, OnceLock};

use tidings_filter::{Content, Filter, Index, Subject, Verdict};
use tidings_wire::cast::Bulletin;
use tidings_wire::{Clock, Limits, Record, Selection, Start, Timestamp};

/// What a filter may spend on a message here, where the others wait for it, and how much more for each byte.
const FUEL: u64 = 1_000_000;
const FUEL_PER_BYTE: u64 = 4;

/// A tape that grew past this is not kept.
const KEPT_BYTES: usize = 256 << 10;

/// What a subscription selects, compiled when it is first needed.
pub(super) struct Wants {
    selection: Selection,
    filter: OnceLock<Option<Arc<Filter>>>,
}

/// One subscription's part in a pass.
pub(super) struct Seat {
    pub(super) wire: u64,
    wants: Arc<Wants>,
    pub(super) through: u64,
    /// Bytes of records. It stops when none are left.
    room: usize,
    /// The position at which it stopped for want of an answer.
    pub(super) unanswered: Option<u64>,
    /// Its matches, as the items of deliveries.
    items: Vec<u8>,
    /// For each delivery: its stored time, its last position, and where its items end.
    ends: Vec<(Timestamp, u64, usize)>,
}

pub(super) struct Sieve {
    limits: Limits,
    index: Index,
    /// Whose filters the index has, in the order of its keys.
    seated: Vec<u64>,
    content: Content,
}

impl Wants {
    pub(super) fn new(selection: Selection) -> Self {
        Self { selection, filter: OnceLock::new() }
    }

    /// The broker has accepted it, so only a client of another version finds fault with it.
    fn filter(&self) -> Option<&Arc<Filter>> {
        let Selection { pattern, filters, .. } = &self.selection;
        let compile = || Filter::compile(pattern.parse().ok()?, filters, &Limits::highest()).ok().map(Arc::new);
        self.filter.get_or_init(compile).as_ref()
    }

    fn is_within_times(&self, record: &Record<'_>, stored_time: Timestamp) -> bool {
        let Start::Time(from) = self.selection.from else { return true };
        from <= if self.selection.by == Clock::Event { record.time() } else { stored_time }
    }
}

impl Seat {
    pub(super) fn new(wire: u64, wants: &Arc<Wants>, through: u64, room: usize) -> Self {
        Self { wire, wants: wants.clone(), through, room, unanswered: None, items: Vec::new(), ends: Vec::new() }
    }

    /// Whether an async thread can afford its filter.
    pub(super) fn is_quick(&self) -> bool {
        self.wants.selection.filters.is_empty()
    }

    /// Each with its stored time and its `through`. The last has no items, and says how far the pass came.
    pub(super) fn deliveries(&self) -> impl Iterator<Item = (Timestamp, u64, &[u8])> {
        let mut start = 0;
        let deliveries = self.ends.iter().map(move |&(stored_time, through, end)| {
            (stored_time, through, &self.items[std::mem::replace(&mut start, end)..end])
        });
        deliveries.chain([(Timestamp::default(), self.through, &[][..])])
    }

    fn has_stopped(&self) -> bool {
        self.room == 0 || self.unanswered.is_some()
    }

    fn pick(&mut self, position: u64, stored_time: Timestamp, record: &[u8]) {
        self.items.extend_from_slice(&position.to_le_bytes());
        // No notes.
        self.items.extend_from_slice(&[0, 0]);
        self.items.extend_from_slice(record);
        self.ends.pop_if(|(time, ..)| *time == stored_time);
        self.ends.push((stored_time, position, self.items.len()));
        (self.through, self.room) = (position, self.room.saturating_sub(record.len()));
    }
}

impl Sieve {
    pub(super) fn new(limits: Limits) -> Self {
        Self { limits, index: Index::default(), seated: Vec::new(), content: Content::default() }
    }

    /// The bulletins are consecutive, and no seat stands before the first.
    pub(super) fn pass(&mut self, seats: &mut [Seat], bulletins: &[Bulletin], now: Timestamp) {
        self.seat(seats);
        let from = seats.iter().map(|seat| seat.through).min().unwrap_or(u64::MAX);
        let mut going = seats.iter().filter(|seat| !seat.has_stopped()).count();
        for (position, stored_time, record) in bulletins.iter().flat_map(Bulletin::messages) {
            if going == 0 {
                break;
            } else if position <= from {
                continue;
            }
            // Only the broker's clock can say that it is.
            let seems_expired = record.expiry().is_some_and(|expiry| expiry <= now);
            self.content.reset();
            let fuel = self.limits.filter_fuel.min(FUEL + FUEL_PER_BYTE * record.body().len() as u64);
            self.index.matches(&mut Subject::of(&record, &mut self.content, &self.limits), fuel, |key, verdict| {
                let seat = &mut seats[key as usize];
                if seat.has_stopped() || position <= seat.through || !seat.wants.is_within_times(&record, stored_time) {
                    return;
                } else if verdict == Verdict::Match && !seems_expired {
                    seat.pick(position, stored_time, record.as_bytes());
                } else {
                    (seat.through, seat.unanswered) = (position - 1, Some(position));
                }
                going -= usize::from(seat.has_stopped());
            });
        }
        let end = bulletins.last().map_or(0, Bulletin::through);
        seats.iter_mut().filter(|seat| !seat.has_stopped()).for_each(|seat| seat.through = seat.through.max(end));
        if self.content.heap_size() > KEPT_BYTES {
            self.content = Content::default();
        }
    }

    fn seat(&mut self, seats: &mut [Seat]) {
        let is_same = seats.iter().map(|seat| &seat.wire).eq(&self.seated);
        if !is_same {
            (self.index, self.seated) = (Index::default(), seats.iter().map(|seat| seat.wire).collect());
        }
        for (key, seat) in (0..).zip(seats) {
            match seat.wants.filter() {
                Some(_) if is_same => {}
                Some(filter) => self.index.insert(key, filter),
                None => seat.unanswered = Some(u64::MAX),
            }
        }
    }
}
