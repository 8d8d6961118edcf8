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

use super::lot::{Arrival, History, Lot, Mark};
use super::note::{Ledger, Sequence};
use crate::reliable::vocabulary::Numbers;

/// So many failures in a row are taken for losses on the way, and cost no wait.
const FREE_RETRIES: u32 = 2;
const FIRST_REST: Duration = Duration::from_millis(10);
const LONGEST_REST: Duration = Duration::from_secs(30);
/// A sink that answers so many requests for an acknowledgement without one is taken to give none.
const ASKS: u32 = 3;
/// A sink that ignores a number so often is taken to wait for an earlier one, which will never come.
const MOST_IGNORED: u32 = 4;
/// Of the spent messages that the durable has not given again, and probably never will.
const MOST_SPENT: usize = 4096;

/// What is to be done next.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Step {
    /// Wait until the verdicts so far are stored, store the [ledger](Source::ledger), and call [`Source::stored`].
    Store,
    /// Make a sequence for the front lot, and call [`Source::created`] or [`Source::handle`].
    Create,
    /// Send the front lot under the sequence's next number, and call [`Source::handle`].
    Transmit,
    /// Ask what has arrived, and call [`Source::handle`].
    Ask,
    /// Tell the sink that this sequence is over, whatever comes of that.
    End(Box<Sequence>),
    Rest(Duration),
    /// Wait for messages that are numbered. If none comes for long, call [`Source::stop_waiting`].
    Gather,
    /// Attach to the durable anew, for the topics that were left.
    Reattach,
    /// Wait for messages.
    Idle,
}

/// What has come of a request.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Report {
    pub(super) outcome: Outcome,
    /// `None` if the answer does not say.
    pub(super) received: Option<Numbers>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Outcome {
    /// There is an answer, which need not mean that the message has arrived.
    Answered,
    Failed,
    /// No answer came in time.
    Overdue,
    /// The sink does not know the sequence, or takes nothing more in it.
    Forgotten,
    /// The sink has refused the lot, which is not to be sent again.
    Refused,
}

/// What asking has shown of the front lot.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Finding {
    /// It has not arrived.
    Absent,
    /// The sink does not say.
    Unsaid,
}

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
    /// How often it is yet to ask about the front lot.
    asks: u32,
    finding: Option<Finding>,
    ignored: u32,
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
            asks: u32::from(!numbered.is_empty()),
            numbered,
            waiting: VecDeque::new(),
            delivered: Vec::new(),
            spent: ledger.spent.into(),
            is_changed: false,
            has_left_topics: false,
            finding: None,
            ignored: 0,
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
        }
        match self.numbered.front() {
            None if std::mem::take(&mut self.has_left_topics) => Step::Reattach,
            None => Step::Idle,
            Some(_) if self.asks > 0 => Step::Ask,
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
        while self.asks == 0 && self.numbered.front().is_some_and(|it| !it.is_whole() && !it.is_awaited()) {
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

    /// Deals with a number of whose messages some or all have gone.
    fn mend_front(&mut self) {
        if self.doubtful > 0 && self.finding.is_none() {
            self.asks = ASKS;
            return;
        }
        self.is_changed = true;
        if let Some(front) = self.numbered.front_mut().filter(|front| !front.is_empty()) {
            return front.shrink();
        }
        self.numbered.pop_front();
        match (&mut self.sequence, self.finding) {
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
            Outcome::Refused => {}
            _ if was_acknowledged => {
                self.succeed();
                return arrived;
            }
            _ if self.asks > 0 => self.note_finding(outcome, received.is_some()),
            Outcome::Answered => {
                (self.asks, self.ignored) = (ASKS, self.ignored + 1);
                return arrived;
            }
            Outcome::Overdue if self.sequence.as_ref().is_some_and(|it| it.has_gap) => self.ignored += 1,
            Outcome::Overdue | Outcome::Failed => {}
        }
        if self.asks == 0 && self.ignored >= MOST_IGNORED {
            self.retire();
        }
        self.failures = self.failures.saturating_add(1);
        self.rest = (self.failures > FREE_RETRIES).then(|| self.backoff.fail());
        arrived
    }

    fn note_finding(&mut self, outcome: Outcome, has_said: bool) {
        if has_said {
            (self.asks, self.ignored, self.finding) = (0, 0, Some(Finding::Absent));
        } else if outcome == Outcome::Answered {
            self.asks -= 1;
            self.finding = (self.asks == 0).then_some(Finding::Unsaid);
        } else if self.numbered.front().is_some_and(Lot::is_whole) {
            // To send it again asks as well.
            self.asks = 0;
        }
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
        (self.asks, self.finding, self.ignored) = (0, None, 0);
        count
    }

    /// What is not acknowledged goes into a new sequence.
    fn retire(&mut self) {
        self.is_changed |= self.sequence.is_some();
        self.retired = self.sequence.take().map(Box::new).or(self.retired.take());
        (self.doubtful, self.asks, self.finding, self.ignored) = (0, 0, None, 0);
    }
}
