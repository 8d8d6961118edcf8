//! Segments from one broker to another, each once and in order, over whatever route there is.
//!
//! Every sending of a segment has a new stamp, and an acknowledgement echoes the highest stamp seen. So a round trip is
//! never ambiguous, and whatever was sent before the echo and has not arrived is taken as lost.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use super::packet::{Segment, micros};

const SMALLEST_WINDOW: usize = 32 << 10;
const FIRST_WINDOW: usize = 64 << 10;
const LARGEST_WINDOW: usize = 8 << 20;
const MOST_SEGMENTS: usize = 1024;
const LARGEST_SEGMENT: usize = 63 << 10;

/// The window shrinks when the route's queues add this much delay, since nothing overtakes what the network holds.
const MOST_QUEUEING: Duration = Duration::from_millis(40);
/// Added to two round trips before silence is probed, and the most to which that wait then doubles.
const PROBE_MARGIN: Duration = Duration::from_millis(25);
const LONGEST_PROBE: Duration = Duration::from_millis(400);
/// An acknowledgement waits this long for an answer to travel with, unless this many bytes or segments have come.
const ACK_DELAY: Duration = Duration::from_millis(5);
const ACK_BYTES: usize = SMALLEST_WINDOW / 2;
const ACK_SEGMENTS: usize = 64;

#[derive(Debug)]
struct Unconfirmed {
    segment: Segment,
    stamp: u64,
    has_arrived: bool,
    is_due: bool,
}

#[derive(Debug, Default)]
pub(super) struct Outbound {
    /// The sequence number of the first of `unconfirmed`.
    first: u64,
    unconfirmed: VecDeque<Unconfirmed>,
    /// None before this place in `unconfirmed` is due.
    first_due: usize,
    bytes: usize,
    window: usize,
    last_stamp: u64,
    last_echo: u64,
    /// What was sent up to this stamp cannot shrink the window again.
    shrunk_at: u64,
    round_trip: Option<Duration>,
    least_round_trip: Duration,
    probe_at: Option<Duration>,
    probes: u32,
}

impl Outbound {
    pub(super) fn new() -> Self {
        Self { window: FIRST_WINDOW, least_round_trip: Duration::MAX, ..Self::default() }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.unconfirmed.is_empty()
    }

    /// The size for the next segment, if one may be sent.
    pub(super) fn room(&self) -> Option<usize> {
        (self.bytes < self.window && self.unconfirmed.len() < MOST_SEGMENTS)
            .then(|| LARGEST_SEGMENT.min(self.window / 4))
    }

    pub(super) fn push(&mut self, segment: Segment) {
        self.bytes += segment.len();
        self.first_due = self.first_due.min(self.unconfirmed.len());
        self.unconfirmed.push_back(Unconfirmed { segment, stamp: u64::MAX, has_arrived: false, is_due: true });
    }

    /// The next segment to send or send again, with its sequence number and stamp.
    pub(super) fn next_due(&mut self, now: Duration) -> Option<(u64, u64, Segment)> {
        while !self.unconfirmed.get(self.first_due)?.is_due {
            self.first_due += 1;
        }
        self.probe_at = self.probe_at.or_else(|| Some(now + self.patience()));
        self.last_stamp = micros(now).max(self.last_stamp + 1);
        let due = &mut self.unconfirmed[self.first_due];
        (due.stamp, due.is_due) = (self.last_stamp, false);
        Some((self.first + self.first_due as u64, due.stamp, due.segment.clone()))
    }

    pub(super) fn acknowledge(&mut self, now: Duration, next: u64, echo: u64, held: &[u8]) {
        let confirmed = next.checked_sub(self.first).filter(|&count| count <= self.unconfirmed.len() as u64);
        let Some(confirmed) = confirmed.filter(|_| (self.last_echo..=self.last_stamp).contains(&echo)) else { return };
        let was_filled = self.bytes >= self.window / 2;
        let freed: usize = self.unconfirmed.drain(..confirmed as usize).map(|sent| sent.segment.len()).sum();
        (self.first, self.bytes, self.first_due) = (next, self.bytes - freed, 0);
        if self.unconfirmed.is_empty() {
            self.probe_at = None;
        }
        if std::mem::replace(&mut self.last_echo, echo) == echo {
            return;
        }

        let mut has_lost = false;
        for (place, sent) in self.unconfirmed.iter_mut().enumerate() {
            sent.has_arrived |= held.get(place / 8).is_some_and(|bits| bits >> (place % 8) & 1 != 0);
            if !sent.has_arrived && sent.stamp < echo {
                sent.is_due = true;
                has_lost |= sent.stamp > self.shrunk_at;
            }
        }
        let sample = now.saturating_sub(Duration::from_micros(echo));
        self.round_trip = Some(self.round_trip.map_or(sample, |mean| (7 * mean + sample) / 8));
        self.least_round_trip = self.least_round_trip.min(sample);
        let is_queued = was_filled && sample > 2 * self.least_round_trip + MOST_QUEUEING;
        if has_lost || (is_queued && echo > self.shrunk_at) {
            // A delay that the smallest window does not cure belongs to the route.
            if is_queued && self.window == SMALLEST_WINDOW {
                self.least_round_trip = sample;
            }
            (self.window, self.shrunk_at) = (SMALLEST_WINDOW.max(self.window / 2), self.last_stamp);
        } else if was_filled && !is_queued {
            self.window = LARGEST_WINDOW.min(self.window + freed / 4);
        }
        self.probes = 0;
        self.probe_at = (!self.unconfirmed.is_empty()).then(|| now + self.patience());
    }

    pub(super) fn probe_at(&self) -> Option<Duration> {
        self.probe_at
    }

    /// Sends the oldest segment again. The answer shows which others are lost.
    pub(super) fn probe(&mut self) {
        if let Some(oldest) = self.unconfirmed.front_mut() {
            (oldest.is_due, self.first_due, self.probe_at) = (true, 0, None);
            self.probes = (self.probes + 1).min(8);
        }
    }

    fn patience(&self) -> Duration {
        let first = 2 * self.round_trip.unwrap_or(PROBE_MARGIN) + PROBE_MARGIN;
        (first * (1 << self.probes)).min(first.max(LONGEST_PROBE))
    }
}

#[derive(Debug, Default)]
pub(super) struct Inbound {
    next: u64,
    early: BTreeMap<u64, Vec<u8>>,
    early_bytes: usize,
    echo: u64,
    /// Bytes and segments since the last acknowledgement.
    unanswered: (usize, usize),
    ack_at: Option<Duration>,
}

impl Inbound {
    /// Says whether the segment is next in order. If so, the caller reads it, and then any of [`Inbound::take_early`].
    pub(super) fn receive(&mut self, now: Duration, sequence: u64, stamp: u64, items: &[u8]) -> bool {
        let is_next = sequence == self.next;
        if is_next {
            self.next += 1;
        } else if sequence > self.next && !self.early.contains_key(&sequence) {
            if sequence - self.next >= MOST_SEGMENTS as u64 || self.early_bytes > LARGEST_WINDOW {
                return false;
            }
            self.early_bytes += items.len();
            self.early.insert(sequence, items.to_vec());
        }
        self.echo = self.echo.max(stamp);
        self.unanswered = (self.unanswered.0 + items.len(), self.unanswered.1 + 1);
        let can_wait =
            is_next && self.early.is_empty() && self.unanswered.0 < ACK_BYTES && self.unanswered.1 < ACK_SEGMENTS;
        self.ack_at = Some(if can_wait { self.ack_at.unwrap_or(now + ACK_DELAY) } else { now });
        is_next
    }

    pub(super) fn take_early(&mut self) -> Option<Vec<u8>> {
        let items = self.early.remove(&self.next)?;
        self.next += 1;
        self.early_bytes -= items.len();
        Some(items)
    }

    pub(super) fn ack_at(&self) -> Option<Duration> {
        self.ack_at
    }

    /// The fields of an acknowledgement.
    pub(super) fn acknowledge(&mut self) -> (u64, u64, Vec<u8>) {
        (self.ack_at, self.unanswered) = (None, (0, 0));
        let mut held = Vec::new();
        for place in self.early.keys().map(|sequence| (sequence - self.next) as usize) {
            held.resize(place / 8 + 1, 0);
            held[place / 8] |= 1 << (place % 8);
        }
        (self.next, self.echo, held)
    }
}
