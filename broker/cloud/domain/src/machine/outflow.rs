//! What this member sends to one other: kept until that one's application has taken it.

use std::collections::VecDeque;
use std::time::Duration;

use bytes::Bytes;
use serde_json::Value;

use super::letter::{Ack, Draft, Note, Place, Start};
use super::{BATCH_COST, WINDOW};

/// One that multicast does not reach is offered a new pass this often.
const OFFER_EVERY: Duration = Duration::from_secs(5);

#[derive(Debug)]
struct Entry {
    letter: Bytes,
    end: Place,
    /// Multicast is trusted to bring it.
    is_cast: bool,
}

#[derive(Debug, Default)]
pub(super) struct Outflow {
    era: u64,
    origin: u64,
    /// Before and after `entries`.
    start: Place,
    end: Place,
    entries: VecDeque<Entry>,
    /// What they are charged.
    held: usize,
    /// How many of them the line has been through.
    passed: usize,
    draft: Option<Draft>,
    /// `end.own`, as the last batch to all left it.
    announced: u64,
    has_told_start: bool,
    has_told_end: bool,
    ack: Ack,
    hearing: Hearing,
}

/// Whether multicast reaches the other member.
#[derive(Debug, Default)]
struct Hearing {
    /// The number of the only pass that counts.
    pass: u64,
    unsent: Option<Value>,
    is_proven: bool,
    offer_at: Duration,
    /// When something last arrived, or nothing was on its way.
    moved_at: Duration,
}

impl Outflow {
    pub(super) fn new(era: u64, origin: u64) -> Self {
        Self { era, origin, ..Self::default() }
    }

    /// The other has come into the list, after this member's first `all` messages to all.
    pub(super) fn begin(&mut self, all: u64) {
        self.end.all = all;
        self.start = self.end;
        self.restart_line();
    }

    /// The other has dropped out of the list. Gives the number of messages that it has not confirmed.
    pub(super) fn abandon(&mut self) -> u64 {
        (self.entries, self.held, self.passed) = (VecDeque::new(), 0, 0);
        self.stop_casting(Duration::ZERO);
        self.end.beyond(self.start.latest(self.ack.received))
    }

    pub(super) fn restart_line(&mut self) {
        (self.has_told_start, self.has_told_end) = (false, false);
        self.entries.iter_mut().for_each(|entry| entry.is_cast = false);
        self.passed = 0;
    }

    pub(super) fn has_room(&self) -> bool {
        self.held < WINDOW
    }

    pub(super) fn has_confirmed_end(&self) -> bool {
        self.ack.has_all
    }

    pub(super) fn hears(&self) -> bool {
        self.hearing.is_proven
    }

    pub(super) fn draft(&mut self) -> &mut Draft {
        self.draft.get_or_insert_with(|| Draft::to_one(self.end))
    }

    pub(super) fn draft_size(&self) -> Option<usize> {
        self.draft.as_ref().map(Draft::size)
    }

    pub(super) fn seal(&mut self) {
        if let Some(draft) = self.draft.take() {
            self.end.own += draft.count;
            self.push(draft.seal(), false);
        }
    }

    /// How many messages of its own must reach the other before the next batch to all, if that is news.
    pub(super) fn announce(&mut self) -> Option<u64> {
        (std::mem::replace(&mut self.announced, self.end.own) != self.end.own).then_some(self.end.own)
    }

    pub(super) fn push_to_all(&mut self, letter: Bytes, all: u64, is_cast: bool) {
        self.end.all = all;
        self.push(letter, is_cast && self.hears());
    }

    fn push(&mut self, letter: Bytes, is_cast: bool) {
        self.held += letter.len() + BATCH_COST;
        self.entries.push_back(Entry { letter, end: self.end, is_cast });
    }

    pub(super) fn poll_letter(&mut self, is_leaving: bool) -> Option<Bytes> {
        if !std::mem::replace(&mut self.has_told_start, true) {
            return Some(Note::Start(Start { era: self.era, origin: self.origin, at: self.start }).encode());
        }
        if let Some(pass) = self.hearing.unsent.take() {
            return Some(Note::Pass { number: self.hearing.pass, pass }.encode());
        }
        if is_leaving && !std::mem::replace(&mut self.has_told_end, true) {
            return Some(Note::End(self.end).encode());
        }
        while let Some(entry) = self.entries.get(self.passed) {
            self.passed += 1;
            if !entry.is_cast {
                return Some(entry.letter.clone());
            }
        }
        None
    }

    pub(super) fn handle_ack(&mut self, now: Duration, ack: Ack) {
        if ack.era != self.era {
            return;
        }
        let earlier = std::mem::replace(&mut self.ack, ack);
        while let Some(entry) = self.entries.pop_front_if(|entry| ack.taken.covers(entry.end)) {
            self.held -= entry.letter.len() + BATCH_COST;
            (self.start, self.passed) = (entry.end, self.passed.saturating_sub(1));
        }
        let hears = ack.hears == Some(self.hearing.pass);
        if ack.received != earlier.received || !self.hears() {
            self.hearing.moved_at = now;
        }
        if self.hears() && !hears {
            self.stop_casting(now + OFFER_EVERY);
        } else {
            self.hearing.is_proven = hears;
        }
        if ack.repairs != earlier.repairs {
            self.repair();
        }
    }

    /// Gives up on multicast if nothing that was trusted to it has arrived for `patience`.
    pub(super) fn tick(&mut self, now: Duration, patience: Duration) {
        if !self.entries.iter().any(|entry| entry.is_cast && !self.ack.received.covers(entry.end)) {
            self.hearing.moved_at = now;
        } else if now >= self.hearing.moved_at + patience {
            self.stop_casting(now + OFFER_EVERY);
        }
    }

    pub(super) fn offer(&mut self, now: Duration, pass: impl FnOnce() -> Value) -> bool {
        let is_due = !self.hears() && now >= self.hearing.offer_at;
        if is_due {
            self.hearing.pass += 1;
            (self.hearing.unsent, self.hearing.offer_at) = (Some(pass()), now + OFFER_EVERY);
        }
        is_due
    }

    pub(super) fn stop_casting(&mut self, offer_at: Duration) {
        if self.hears() {
            self.repair();
        }
        self.hearing = Hearing { pass: self.hearing.pass + 1, offer_at, ..Hearing::default() };
    }

    /// Sends by line all that is not known to have arrived.
    fn repair(&mut self) {
        let arrived = self.entries.partition_point(|entry| self.ack.received.covers(entry.end));
        self.entries.range_mut(arrived..).for_each(|entry| entry.is_cast = false);
        self.passed = self.passed.min(arrived);
    }
}
