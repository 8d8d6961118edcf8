//! Decides what is stored, sent and asked next. It has no I/O and no clock.
//!
//! Three rules make each message arrive once and in order, wherever a run is cut short:
//!
//! 1. A lot is sent only under a number that the stored ledger gives it.
//! 2. A number is sent only once the one before is acknowledged, so no sink need put them in order.
//! 3. The durable hears that a message is done only once the stored ledger has it as spent, and the ledger forgets it
//!    only once the durable has stored that. So the durable gives the next run whatever is numbered and still exists.

use std::collections::VecDeque;
use std::time::Duration;

use tidings_push::Backoff;
use tidings_wire::Timestamp;

use super::inquiry::{Finding, Inquiry};
use super::lot::{Arrival, History, Lot, Mark};
use super::note::{Ledger, Sequence};
use super::step::{Outcome, Report, Step};

/// So many failures in a row are taken for losses on the way, and cost no wait.
const FREE_RETRIES: u32 = 2;
const FIRST_REST: Duration = Duration::from_millis(10);
const LONGEST_REST: Duration = Duration::from_secs(30);
/// Of the spent messages that the durable has not given again, and probably never will.
const MOST_SPENT: usize = 4096;

/// The sending end of one resource's sequences. `M` is a message.
pub(super) struct Source<M> {
    /// How many lots one ledger numbers.
    batch: usize,
    sequence: Option<Sequence>,
    /// One whose end the sink has yet to be told.
    retired: Option<Box<Sequence>>,
    numbered: VecDeque<Lot<M>>,
    /// How many of those, from the front, the sink may have.
    doubtful: usize,
    waiting: VecDeque<Lot<M>>,
    /// The sink has these, and they await their verdicts.
    delivered: Vec<(Mark, M)>,
    /// The sink has these too, and the durable may give them again.
    spent: VecDeque<Mark>,
    /// Whether nothing may be sent before the ledger is stored.
    is_changed: bool,
    has_left_topics: bool,
    /// About the front lot.
    inquiry: Inquiry,
    /// The sink has been found to acknowledge only when a sequence is closed, as gSOAP does.
    is_sink_mute: bool,
    failures: u32,
    backoff: Backoff,
    rest: Option<Duration>,
}

impl<M> Source<M> {
    pub(super) fn resume(ledger: Ledger, batch: usize) -> Self {
        let numbered: VecDeque<_> = ledger.numbered.into_iter().map(Lot::awaiting).collect();
        Self {
            batch,
            sequence: ledger.sequence,
            retired: None,
            doubtful: numbered.len(),
            inquiry: if numbered.is_empty() { Inquiry::default() } else { Inquiry::once() },
            numbered,
            waiting: VecDeque::new(),
            delivered: Vec::new(),
            spent: ledger.spent.into(),
            is_changed: false,
            has_left_topics: false,
            is_sink_mute: false,
            failures: 0,
            backoff: Backoff::new(FIRST_REST, LONGEST_REST),
            rest: None,
        }
    }

    pub(super) fn ledger(&self) -> Ledger {
        let numbered = self.numbered.iter().filter(|_| self.sequence.is_some()).map(Lot::marks).collect();
        let spent = self.spent.iter().chain(self.delivered.iter().map(|(mark, _)| mark)).copied().collect();
        Ledger { sequence: self.sequence.clone(), numbered, spent }
    }

    pub(super) fn sequence(&self) -> Option<&Sequence> {
        self.sequence.as_ref()
    }

    /// The highest number that the sink may have, of those that it has not acknowledged.
    pub(super) fn last_doubtful(&self) -> Option<u64> {
        Some(self.sequence.as_ref()?.next + self.doubtful.checked_sub(1)? as u64)
    }

    /// What is here of the lot whose turn it is.
    pub(super) fn front(&self) -> impl Iterator<Item = &M> {
        self.numbered.front().into_iter().flat_map(Lot::messages)
    }

    /// Otherwise messages are better left with the durable, where they make larger lots.
    pub(super) fn wants_messages(&self) -> bool {
        self.is_gathering() || (self.numbered.is_empty() && self.waiting.len() < self.batch)
    }

    pub(super) fn is_gathering(&self) -> bool {
        self.numbered.iter().any(Lot::is_awaited)
    }

    /// Takes messages that may travel together. Returns those that the durable is to take back, with the rest of their
    /// topics: they would fill the room in which it has to give the messages that are numbered already.
    pub(super) fn take(&mut self, arrivals: Vec<Arrival<M>>) -> Vec<M> {
        let (mut fresh, mut left) = (Vec::new(), Vec::new());
        for Arrival { mark, history, message } in arrivals {
            if history == History::Resent {
                fresh.push((mark, message));
                continue;
            }
            let is_spent = history == History::Redelivered && self.spent.contains(&mark);
            self.spent.retain(|spent| !spent.is_passed_by(mark));
            let mut unclaimed = Some(message);
            self.numbered.iter_mut().for_each(|lot| lot.claim(mark, &mut unclaimed));
            match unclaimed {
                None => {}
                Some(message) if is_spent => self.delivered.push((mark, message)),
                Some(message) if self.has_left_topics || self.is_gathering() => {
                    self.has_left_topics = true;
                    left.push(message);
                }
                Some(message) => fresh.push((mark, message)),
            }
        }
        self.waiting.extend((!fresh.is_empty()).then(|| Lot::of(fresh)));
        left
    }

    pub(super) fn stop_waiting(&mut self) {
        self.numbered.iter_mut().for_each(Lot::stop_waiting);
    }

    /// Once the front lot has such a message and was never sent, takes out all of them that were never sent.
    pub(super) fn weed(&mut self, is_void: impl Fn(&M) -> bool) -> Vec<M> {
        if self.doubtful > 0 || !self.front().any(&is_void) {
            return Vec::new();
        }
        self.is_changed = true;
        let void = self.numbered.iter_mut().flat_map(|lot| lot.remove(&is_void)).collect();
        self.numbered.retain(|lot| !lot.is_empty() || lot.is_awaited());
        void
    }

    /// Returns `Step::Transmit` only if the lot is then sent, or the run ends.
    pub(super) fn poll(&mut self, now: Timestamp) -> Step {
        self.prepare(now);
        let is_stalled = self.rest.is_some() || self.numbered.front().is_none_or(Lot::is_awaited);
        if self.is_changed || (is_stalled && !self.delivered.is_empty()) {
            return Step::Store;
        } else if let Some(retired) = self.retired.take() {
            return Step::End(retired);
        } else if let Some(rest) = self.rest.take() {
            return Step::Rest(rest);
        } else if let Some(question) = self.inquiry.step() {
            return question;
        }
        match self.numbered.front() {
            None if std::mem::take(&mut self.has_left_topics) => Step::Reattach,
            None => Step::Idle,
            Some(front) if front.is_awaited() => Step::Gather,
            Some(_) if self.sequence.is_none() => Step::Create,
            Some(_) => {
                self.doubtful = self.doubtful.max(1);
                Step::Transmit
            }
        }
    }

    /// Sees to it that the front lot, if there is one, is whole, awaited, or to be asked about.
    fn prepare(&mut self, now: Timestamp) {
        while !self.inquiry.is_open() && self.numbered.front().is_some_and(|it| !it.is_whole() && !it.is_awaited()) {
            self.mend_front();
        }
        if self.numbered.is_empty() && !self.waiting.is_empty() {
            self.numbered.extend(self.waiting.drain(..self.batch.min(self.waiting.len())));
            self.is_changed |= self.sequence.is_some();
        }
        let Some(sequence) = self.sequence.as_ref().filter(|_| !self.numbered.is_empty()) else { return };
        let is_worn = sequence.has_gap || sequence.term.is_some_and(|term| term.renewal <= now);
        if (is_worn && self.doubtful == 0) || sequence.term.is_some_and(|term| term.expiry <= now) {
            self.retire();
        }
    }

    /// Deals with a number of whose messages some or all have gone. They may only be late, so the sink's word on
    /// it has to be final.
    fn mend_front(&mut self) {
        if self.doubtful > 0 && self.inquiry.last_word().is_none() {
            return self.inquiry.begin(true);
        }
        self.is_changed = true;
        if let Some(front) = self.numbered.front_mut().filter(|front| !front.is_empty()) {
            return front.shrink();
        }
        self.numbered.pop_front();
        match (&mut self.sequence, self.inquiry.last_word()) {
            // It was never sent, so the next lot can have its number.
            _ if self.doubtful == 0 => {}
            // The sink may have later numbers, and only in this sequence would it know them again.
            (Some(sequence), Some(Finding::Unsaid)) => {
                (sequence.next, sequence.has_gap) = (sequence.next + 1, true);
                self.doubtful -= 1;
            }
            _ => self.retire(),
        }
    }

    /// Returns the messages that are now to be judged done.
    pub(super) fn stored(&mut self) -> impl Iterator<Item = M> {
        self.is_changed = false;
        self.delivered.drain(..).map(|(_, message)| message)
    }

    pub(super) fn created(&mut self, sequence: Sequence) {
        (self.sequence, self.is_changed) = (Some(sequence), true);
    }

    /// Notes a reply that has come in the offered sequence.
    pub(super) fn note_reply(&mut self, number: u64) {
        if let Some(offer) = self.sequence.as_mut().and_then(|sequence| sequence.offer.as_mut()) {
            offer.replies = offer.replies.max(number);
        }
    }

    /// Takes what has come of the last step. Returns how many messages are now known to have arrived.
    pub(super) fn handle(&mut self, Report { outcome, received }: Report) -> usize {
        let has = |number| received.as_ref().is_some_and(|it| it.contains(&number));
        let was_acknowledged = self.sequence.as_ref().is_some_and(|sequence| has(sequence.next));
        self.is_sink_mute |= was_acknowledged && outcome == Outcome::Forgotten && self.inquiry.breaks_silence();
        if outcome == Outcome::Refused {
            self.advance();
            self.is_changed = true;
        }
        let mut arrived = 0;
        while self.doubtful > 0 && self.sequence.as_ref().is_some_and(|sequence| has(sequence.next)) {
            arrived += self.advance();
        }
        match outcome {
            // Whether the sink counts that number as used is not known.
            Outcome::Refused if !was_acknowledged => self.retire(),
            Outcome::Forgotten => self.retire(),
            _ if was_acknowledged => {}
            _ if self.inquiry.is_open() => {
                self.inquiry.hear(outcome, received.is_some(), self.numbered.front().is_some_and(Lot::is_whole));
            }
            Outcome::Answered => {
                self.inquiry.note_ignored();
                self.inquiry.begin(self.is_sink_mute && received.is_none());
                return arrived;
            }
            Outcome::Overdue if self.sequence.as_ref().is_some_and(|it| it.has_gap) => self.inquiry.note_ignored(),
            _ => {}
        }
        if was_acknowledged && outcome != Outcome::Refused {
            self.succeed();
            return arrived;
        }
        // The first number waits for none, and in a new sequence it would only arrive again.
        if self.inquiry.is_hopeless() && self.sequence.as_ref().is_some_and(|it| it.next > it.first) {
            self.retire();
        }
        self.failures = self.failures.saturating_add(1);
        self.rest = (self.failures > FREE_RETRIES).then(|| self.backoff.fail());
        arrived
    }

    /// Whether the last failure was one of so many that it is more than a loss on the way.
    pub(super) fn is_failing(&self) -> bool {
        self.failures > FREE_RETRIES
    }

    /// The sink is well.
    pub(super) fn succeed(&mut self) {
        (self.failures, self.rest) = (0, None);
        self.backoff.succeed();
    }

    /// Lets go of what was never sent, which the next run numbers afresh. Says whether the ledger is to be stored.
    pub(super) fn finish(&mut self) -> bool {
        let has_unsent = self.numbered.len() > self.doubtful && self.sequence.is_some();
        self.numbered.truncate(self.doubtful);
        self.is_changed || has_unsent || !self.delivered.is_empty()
    }

    /// Is done with the front lot and its number. Returns how many messages it had.
    fn advance(&mut self) -> usize {
        let mut count = 0;
        for (mark, message) in self.numbered.pop_front().into_iter().flat_map(Lot::into_parts) {
            match message {
                Some(message) => self.delivered.push((mark, message)),
                None => self.spent.push_back(mark),
            }
            count += 1;
        }
        self.spent.drain(..self.spent.len().saturating_sub(MOST_SPENT));
        self.sequence.iter_mut().for_each(|sequence| sequence.next += 1);
        self.doubtful = self.doubtful.saturating_sub(1);
        self.inquiry = Inquiry::default();
        count
    }

    /// What is not acknowledged goes into a new sequence.
    fn retire(&mut self) {
        self.is_changed |= self.sequence.is_some();
        self.retired = self.sequence.take().map(Box::new).or(self.retired.take());
        (self.doubtful, self.inquiry) = Default::default();
        // Were those that are missing to come late, they would overtake one another.
        self.numbered.iter_mut().for_each(Lot::shrink);
        self.numbered.retain(|lot| !lot.is_empty() || lot.is_awaited());
    }
}
