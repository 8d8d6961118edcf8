//! The datagrams that are on their way: what became of each, and when the next may leave.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::{Duration, Instant};

use super::packet::Ack;
use super::receipts::ACK_DELAY;
use crate::datagram::{Congestion, Pacer, RoundTrip, SAFE_SIZE, batch};

/// Bounds the records of tiny datagrams, which the congestion window would not.
const MOST_IN_FLIGHT: usize = 16 << 10;
/// A batch leaves all at once. It holds what the pacer allows in this share of a second, so that it does not undo that.
const BATCHES_PER_SECOND: u64 = 4000;
/// On a path that keeps order, a datagram is lost once so many later ones have arrived.
const OVERTAKERS: u64 = 3;
/// The longest that a straggler is waited for, beyond a round trip.
const LONGEST_DISORDER: Duration = Duration::from_millis(25);
/// Losses that are remembered, to see whether they were stragglers after all.
const MOST_MOURNED: usize = 32;
/// The longest wait between pings to a silent peer, unless the round trip is longer.
const LONGEST_RETRY: Duration = Duration::from_secs(1);
/// So many pings in vain are no bad luck.
const OUTAGE_RETRIES: u32 = 5;

/// What has to be done about a datagram once its fate is known.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Cargo {
    Stream(Range<u64>),
    Lossy,
    Ping,
    /// Tries whether the path carries its size.
    Trial,
}

#[derive(Debug)]
pub(super) struct Sent {
    pub(super) number: u64,
    pub(super) at: Instant,
    pub(super) size: usize,
    pub(super) cargo: Cargo,
}

#[derive(Debug, Default)]
pub(super) struct Flight {
    /// Newer than anything that is known to have arrived.
    flying: VecDeque<Sent>,
    /// Reported missing, but perhaps only late.
    missing: VecDeque<Sent>,
    mourned: VecDeque<(u64, Instant)>,
    bytes: usize,
    /// One more than the highest number that has arrived.
    arrived_end: u64,
    /// How late stragglers have been.
    disorder: Option<Duration>,
    /// Timeouts since anything was last acknowledged.
    retries: u32,
    last_sent_at: Option<Instant>,
    pub(super) round_trip: RoundTrip,
    congestion: Congestion,
    pacer: Pacer,
}

impl Flight {
    /// Whether a whole batch may leave. To fill each sliver of the window would make batches ever smaller.
    pub(super) fn has_room(&self) -> bool {
        self.bytes + self.batch_size() <= self.congestion.window()
            && self.flying.len() + self.missing.len() < MOST_IN_FLIGHT
    }

    /// The bytes that a batch may hold. It always may hold one datagram.
    pub(super) fn batch_size(&self) -> usize {
        let paced = (self.rate() / BATCHES_PER_SECOND).min(batch::MOST_BYTES as u64) as usize;
        paced.min(self.congestion.window() / 3).max(SAFE_SIZE)
    }

    pub(super) fn paced_until(&self, now: Instant) -> Option<Instant> {
        self.pacer.blocked_until(now)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.bytes == 0
    }

    pub(super) fn retries(&self) -> u32 {
        self.retries
    }

    pub(super) fn handle_sent(&mut self, sent: Sent) {
        self.bytes += sent.size;
        // A steady trickle must not put off the count of a silent peer's timeouts.
        if self.retries == 0 {
            self.last_sent_at = Some(sent.at);
        }
        self.flying.push_back(sent);
    }

    /// Charges the pacer with a whole batch.
    pub(super) fn handle_batch(&mut self, now: Instant, bytes: usize) {
        self.pacer.handle_sent(now, bytes, self.rate());
    }

    fn rate(&self) -> u64 {
        self.congestion.rate(self.round_trip.smoothed())
    }

    /// Shows `arrived` each datagram that is acknowledged for the first time.
    pub(super) fn handle_ack(&mut self, now: Instant, ack: &Ack, mut arrived: impl FnMut(&Sent)) {
        let Some(end) = ack.ranges.first().map(|highest| highest.end) else { return };
        self.arrived_end = self.arrived_end.max(end);
        let (mut bytes, mut newest) = (0, None);
        let mut is_missing = |sent: &Sent| {
            let has_arrived = ack.contains(sent.number);
            if has_arrived {
                (bytes, newest) = (bytes + sent.size, Some((sent.number, sent.at)));
                arrived(sent);
            }
            !has_arrived
        };
        self.missing.retain(&mut is_missing);
        let covered = self.flying.partition_point(|sent| sent.number < end);
        self.missing.extend(self.flying.drain(..covered).filter(is_missing));
        self.learn_from_stragglers(now, ack);

        let Some((number, sent_at)) = newest else { return };
        if let Some(sample) = (now - sent_at).checked_sub(ack.delay).filter(|_| number + 1 == end) {
            self.round_trip.record(sample);
            self.congestion.handle_round_trip(sample);
        }
        self.congestion.handle_arrived(now, bytes, sent_at, self.bytes);
        self.bytes -= bytes;
        // A peer that was merely paused has lost nothing.
        if std::mem::take(&mut self.retries) >= OUTAGE_RETRIES && !self.missing.is_empty() {
            self.congestion.handle_outage(now);
        }
    }

    fn learn_from_stragglers(&mut self, now: Instant, ack: &Ack) {
        self.mourned.retain(|&(number, sent_at)| {
            let has_arrived = ack.contains(number);
            if has_arrived {
                let late_by = (now - sent_at).saturating_sub(self.round_trip.smoothed());
                self.disorder = self.disorder.max(Some((late_by + late_by / 4).min(LONGEST_DISORDER)));
            }
            !has_arrived
        });
    }

    /// The next datagram that is now taken for lost.
    pub(super) fn poll_lost(&mut self, now: Instant) -> Option<Sent> {
        let oldest = self.missing.front()?;
        let is_overtaken = self.disorder.is_none() && oldest.number + OVERTAKERS < self.arrived_end;
        if !is_overtaken && now < self.overdue_at(oldest) {
            return None;
        }
        let lost = self.missing.pop_front()?;
        self.bytes -= lost.size;
        if lost.cargo != Cargo::Trial {
            self.congestion.handle_lost(now, lost.size, lost.at);
        }
        if self.mourned.len() == MOST_MOURNED {
            self.mourned.pop_front();
        }
        self.mourned.push_back((lost.number, lost.at));
        // So that a path that has come to keep order is trusted again.
        self.disorder = self.disorder.map(|it| it - it / 256).filter(|it| it.as_micros() > 0);
        Some(lost)
    }

    fn overdue_at(&self, sent: &Sent) -> Instant {
        sent.at + self.round_trip.cautious() * 9 / 8 + self.disorder.unwrap_or_default()
    }

    /// Whether to ping now. Nothing comes after a lost tail to show the gap, so a ping has to.
    pub(super) fn poll_retry(&mut self, now: Instant) -> bool {
        let is_due = self.retry_at().is_some_and(|at| at <= now);
        if is_due {
            (self.retries, self.last_sent_at) = (self.retries + 1, Some(now));
        }
        is_due
    }

    fn retry_at(&self) -> Option<Instant> {
        let timeout = self.round_trip.timeout() + if self.flying.len() == 1 { 2 * ACK_DELAY } else { Duration::ZERO };
        let wait = (timeout * (1 << self.retries.min(10))).min(LONGEST_RETRY.max(timeout));
        Some(self.last_sent_at.filter(|_| !self.flying.is_empty())? + wait)
    }

    pub(super) fn poll_timeout(&self) -> Option<Instant> {
        self.missing.front().map(|oldest| self.overdue_at(oldest)).into_iter().chain(self.retry_at()).min()
    }

    /// Gives spare memory back.
    pub(super) fn shrink(&mut self) {
        self.flying.shrink_to_fit();
        self.missing.shrink_to_fit();
    }
}
