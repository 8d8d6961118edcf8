//! Gets loads to the far end once each and in order, over inboxes that lose what is on its way when anything breaks.
//!
//! Between breaks, inboxes keep the order. So nothing is sent again on a timer: a small probe follows what is
//! unanswered, and if it arrives and the loads before it have not, the far end says so and the sender goes back to the
//! first of them. A path that is merely slow never carries anything twice.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use bytes::Bytes;

use super::Fault;
use super::packet::{Head, Kind};

/// Bytes that may be unacknowledged. The most fits twice into what a broker queues for a client.
const LEAST_WINDOW: usize = 128 << 10;
pub(super) const MOST_WINDOW: usize = 4 << 20;
/// What a load counts for beside its bytes.
const OVERHEAD: usize = 256;
/// The window shrinks while loads wait this much longer than the path explains, since new connections wait behind them.
const TOLERATED_QUEUE: Duration = Duration::from_millis(100);
/// An acknowledgement waits this long for a load to travel with, unless it is for so many bytes.
const ANSWER_DELAY: Duration = Duration::from_millis(20);
const WORTH_AN_ANSWER: usize = 16 << 10;
/// The pauses between probes that bring no progress double from the first to the longest.
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);

pub(super) struct Sequencer {
    /// Of the last packet sent.
    number: u64,
    /// Unacknowledged loads, each with the time at which it was last sent.
    kept: VecDeque<(Bytes, Instant)>,
    /// The sequence of the first of them.
    first: u64,
    /// How many of them are taken to be on their way, and what those count for.
    sent: usize,
    in_flight: usize,
    window: usize,
    quickest: Duration,
    /// Gaps that packets up to this number have shown are dealt with.
    went_back_at: u64,
    probe_at: Instant,
    pause: Duration,
    heartbeat: Duration,
    /// Since when the far end has owed an answer and said nothing.
    pub(super) awaited_since: Option<Instant>,

    /// The number of the last packet taken.
    pub(super) seen: u64,
    expected: u64,
    gap: u64,
    unanswered: usize,
    answer_at: Option<Instant>,
}

impl Sequencer {
    pub(super) fn new(heartbeat: Duration, now: Instant) -> Self {
        Self {
            number: 0,
            kept: VecDeque::new(),
            first: 0,
            sent: 0,
            in_flight: 0,
            window: LEAST_WINDOW,
            quickest: Duration::MAX,
            went_back_at: 0,
            probe_at: now,
            pause: FIRST_PAUSE,
            heartbeat,
            awaited_since: None,
            seen: 0,
            expected: 0,
            gap: 0,
            unanswered: 0,
            answer_at: None,
        }
    }

    pub(super) fn is_acknowledged(&self) -> bool {
        self.kept.is_empty()
    }

    pub(super) fn poll_timeout(&self) -> Instant {
        self.answer_at.map_or(self.probe_at, |due| due.min(self.probe_at))
    }

    /// The next packet. If there is room for a new load, `fill` is asked for one of about that size.
    pub(super) fn poll_packet(&mut self, now: Instant, fill: impl FnOnce(usize) -> Vec<u8>) -> Option<(Head, Bytes)> {
        let has_room = self.in_flight < self.window;
        if has_room && self.sent == self.kept.len() {
            self.kept.extend(Some(fill(self.window / 4)).filter(|load| !load.is_empty()).map(|it| (it.into(), now)));
        }
        if has_room && let Some((load, sent_at)) = self.kept.get_mut(self.sent) {
            *sent_at = now;
            let (load, head) = (load.clone(), self.head(Kind::Plain));
            (self.sent, self.in_flight) = (self.sent + 1, self.in_flight + load.len() + OVERHEAD);
            self.probe_at = self.probe_at.min(now + self.pause);
            self.awaited_since.get_or_insert(now);
            Some((head, load))
        } else if self.probe_at <= now {
            self.pause = (self.pause * 2).min(LONGEST_PAUSE);
            self.probe_at = now + self.pause.min(self.heartbeat);
            self.awaited_since.get_or_insert(now);
            Some((self.head(Kind::Probe), Bytes::new()))
        } else {
            self.answer_at.is_some_and(|due| due <= now).then(|| (self.head(Kind::Plain), Bytes::new()))
        }
    }

    /// Every packet acknowledges all that has come.
    pub(super) fn head(&mut self, kind: Kind) -> Head {
        (self.number, self.unanswered, self.answer_at) = (self.number + 1, 0, None);
        let sequence = self.first + self.sent as u64;
        Head { number: self.number, kind, sequence, expected: self.expected, gap: self.gap }
    }

    /// Takes a packet that is newer than any [seen](Self::seen), and says whether its load is the next.
    pub(super) fn handle(&mut self, head: Head, length: usize, now: Instant) -> Result<bool, Fault> {
        (self.seen, self.awaited_since) = (head.number, None);
        self.handle_acknowledgement(head, now)?;

        let is_next = length > 0 && head.sequence == self.expected;
        let mut is_pressing = head.kind == Kind::Probe;
        if is_next {
            (self.expected, self.gap, self.unanswered) = (self.expected + 1, 0, self.unanswered + length + OVERHEAD);
            is_pressing |= self.unanswered >= WORTH_AN_ANSWER;
            self.answer_at.get_or_insert(now + ANSWER_DELAY);
        } else if head.sequence > self.expected {
            is_pressing |= self.gap == 0 || length > 0;
            self.gap = head.number;
        }
        if is_pressing {
            self.answer_at = Some(now);
        }
        Ok(is_next)
    }

    fn handle_acknowledgement(&mut self, head: Head, now: Instant) -> Result<(), Fault> {
        let arrived = head.expected.checked_sub(self.first).filter(|&count| count <= self.kept.len() as u64);
        let arrived = arrived.ok_or(Fault("it acknowledges what was never sent"))? as usize;
        for (load, sent_at) in self.kept.drain(..arrived) {
            if self.sent > 0 {
                (self.sent, self.in_flight) = (self.sent - 1, self.in_flight - load.len() - OVERHEAD);
            }
            let took = now.saturating_duration_since(sent_at);
            self.quickest = self.quickest.min(took);
            let is_prompt = took <= self.quickest * 4 + TOLERATED_QUEUE;
            let window = if is_prompt { self.window + load.len() } else { self.window.saturating_sub(load.len() / 2) };
            self.window = window.clamp(LEAST_WINDOW, MOST_WINDOW);
        }
        self.first = head.expected;
        if arrived > 0 || self.kept.is_empty() {
            self.pause = FIRST_PAUSE;
            self.probe_at = now + if self.kept.is_empty() { self.heartbeat } else { self.pause };
        }
        if head.gap > self.went_back_at {
            // The inbox may have been full, or the path may be another now.
            (self.window, self.quickest) = ((self.window / 2).max(LEAST_WINDOW), Duration::MAX);
            (self.sent, self.in_flight, self.went_back_at) = (0, 0, self.number);
        }
        Ok(())
    }
}
