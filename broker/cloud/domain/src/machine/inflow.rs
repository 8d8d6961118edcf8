//! What one other member sends to this one, by line and by multicast: put in order, and rid of repeats.

use std::collections::{BTreeMap, VecDeque};

use bytes::Bytes;

use super::letter::{Ack, Batch, Note, Place, Start};
use super::{BATCH_COST, WINDOW};
use crate::{Event, LARGEST_MESSAGE, Member, Message, Statistics};

/// Only a sender that has dropped this member and listed it again comes so far. More is asked for again later.
const MOST_HELD: usize = 2 * WINDOW + LARGEST_MESSAGE;

#[derive(Debug)]
enum Item {
    Batch {
        batch: Batch,
        cost: usize,
        end: Place,
    },
    Missed {
        count: Option<u64>,
        end: Place,
    },
    /// The sender dropped out of the list here. What is missing is not counted, since it may yet come back with it.
    Departure {
        is_complete: bool,
    },
}

/// What is next for the application.
pub(super) enum Next {
    Event(Event),
    Departure(Option<Event>),
}

#[derive(Debug, Default)]
pub(super) struct Inflow {
    /// Its era is 0 until the sender has said where it starts.
    ack: Ack,
    told: Ack,
    /// Taken since the last acknowledgement.
    freed: usize,
    is_ack_due: bool,
    ready: VecDeque<Item>,
    /// Batches that wait for earlier ones, by their first message, each with whether multicast brought it.
    early_to_all: BTreeMap<u64, (Batch, bool)>,
    early_to_one: BTreeMap<u64, (Batch, bool)>,
    held: usize,
    has_overflowed: bool,
    end: Option<Place>,
    is_in_mid_batch: bool,
}

impl Inflow {
    pub(super) fn handle_start(&mut self, start: Start, statistics: &mut Statistics) {
        if start.era != self.ack.era {
            let origin = Place { all: start.origin, own: 0 };
            self.discard();
            if self.ack.era != 0 {
                self.note_missed(None, origin);
            }
            self.ack = Ack { era: start.era, taken: origin, received: origin, ..Ack::default() };
        }
        let count = start.at.beyond(self.ack.received);
        if count > 0 {
            self.ack.received = self.ack.received.latest(start.at);
            self.note_missed(Some(count), self.ack.received);
        }
        self.advance(statistics);
        self.restart_line();
    }

    pub(super) fn handle_end(&mut self, end: Place) {
        self.end = Some(end);
    }

    pub(super) fn handle_batch(&mut self, batch: Batch, is_cast: bool, statistics: &mut Statistics) {
        if self.ack.era == 0 || self.held >= MOST_HELD {
            self.has_overflowed = true;
            return;
        }
        let (early, first) = match batch.is_to_all {
            true => (&mut self.early_to_all, batch.after.all),
            false => (&mut self.early_to_one, batch.after.own),
        };
        early.entry(first).or_insert_with(|| {
            self.held += cost(&batch);
            (batch, is_cast)
        });
        self.advance(statistics);
    }

    /// Moves on the batches whose turn has come, and drops those that have come before.
    fn advance(&mut self, statistics: &mut Statistics) {
        loop {
            let at = self.ack.received;
            let due = [(&mut self.early_to_all, at.all), (&mut self.early_to_one, at.own)].into_iter().find_map(
                |(early, next)| {
                    let first = early.first_entry()?;
                    let is_repeat = *first.key() < next;
                    (is_repeat || at.covers(first.get().0.after)).then(|| (first.remove(), is_repeat))
                },
            );
            let Some(((batch, is_cast), is_repeat)) = due else { return };
            if is_repeat {
                self.held -= cost(&batch);
                continue;
            }
            let counted = if batch.is_to_all { &mut self.ack.received.all } else { &mut self.ack.received.own };
            *counted = counted.saturating_add(batch.count);
            statistics.received += batch.count;
            statistics.by_multicast += if is_cast { batch.count } else { 0 };
            self.ready.push_back(Item::Batch { cost: cost(&batch), batch, end: self.ack.received });
        }
    }

    /// Neighbouring gaps become one, which bounds them.
    fn note_missed(&mut self, mut count: Option<u64>, end: Place) {
        if let Some(Item::Missed { count: earlier, .. }) =
            self.ready.pop_back_if(|it| matches!(it, Item::Missed { .. }))
        {
            count = count.zip(earlier).map(|(count, earlier)| count.saturating_add(earlier));
        }
        self.ready.push_back(Item::Missed { count, end });
    }

    /// Whether the sender is leaving in good order, and all its messages are here.
    pub(super) fn is_complete(&self) -> bool {
        self.end.is_some_and(|end| self.ack.received.covers(end))
    }

    pub(super) fn note_departure(&mut self) {
        self.ready.push_back(Item::Departure { is_complete: self.is_complete() });
        self.set_hearing(None);
    }

    /// Lets go of what the application has not taken. If the sender comes back, it sends that again or calls it missed.
    pub(super) fn discard(&mut self) {
        self.has_overflowed |= self.held > 0;
        self.ready.retain(|item| matches!(item, Item::Departure { .. }));
        self.ready.shrink_to_fit();
        (self.early_to_all, self.early_to_one) = Default::default();
        (self.ack.received, self.held, self.is_in_mid_batch) = (self.ack.taken, 0, false);
    }

    pub(super) fn is_in_mid_batch(&self) -> bool {
        self.is_in_mid_batch
    }

    pub(super) fn take(&mut self, from: &Member) -> Option<Next> {
        let missed = |count| Event::Missed { from: from.clone(), count };
        let next = match self.ready.front_mut()? {
            Item::Departure { is_complete } => Next::Departure((!*is_complete).then(|| missed(None))),
            Item::Missed { count, end } => {
                self.ack.taken = *end;
                Next::Event(missed(*count))
            }
            Item::Batch { batch, cost, end } => {
                let message = Message { from: from.clone(), is_to_all: batch.is_to_all, body: batch.next_message()? };
                self.is_in_mid_batch = batch.size() > 0;
                if self.is_in_mid_batch {
                    return Some(Next::Event(Event::Message(message)));
                }
                (self.ack.taken, self.held, self.freed) = (*end, self.held - *cost, self.freed + *cost);
                self.is_ack_due |= self.freed >= WINDOW / 4;
                Next::Event(Event::Message(message))
            }
        };
        self.ready.pop_front();
        Some(next)
    }

    pub(super) fn set_hearing(&mut self, pass: Option<u64>) {
        (self.ack.hears, self.is_ack_due) = (pass, true);
    }

    pub(super) fn ask_for_repair(&mut self) {
        (self.ack.repairs, self.is_ack_due) = (self.ack.repairs + 1, true);
    }

    pub(super) fn restart_line(&mut self) {
        (self.told, self.is_ack_due) = (Ack::default(), true);
    }

    pub(super) fn is_ack_due(&self) -> bool {
        self.is_ack_due
    }

    /// Makes an acknowledgement due, if there is anything new to say.
    pub(super) fn tick(&mut self) {
        if self.has_overflowed && self.held < MOST_HELD {
            self.has_overflowed = false;
            self.ask_for_repair();
        }
        self.is_ack_due = true;
    }

    /// A sender's messages count only once it is listed. Until then they may yet be discarded, so none is confirmed.
    pub(super) fn poll_ack(&mut self, is_listed: bool) -> Option<Bytes> {
        self.ack.has_all |= is_listed && self.is_complete();
        let is_due = std::mem::take(&mut self.is_ack_due) || self.ack.has_all;
        let ack = if is_listed { self.ack } else { Ack { received: self.ack.taken, ..self.ack } };
        (is_due && ack != self.told && ack.era != 0).then(|| {
            (self.told, self.freed) = (ack, 0);
            Note::Ack(ack).encode()
        })
    }
}

/// No more than its sender charges.
fn cost(batch: &Batch) -> usize {
    batch.size() + BATCH_COST
}
