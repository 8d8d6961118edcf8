//! The time differential service: releases events as far apart as they happened.

use std::time::{Duration, Instant};

use tidings_wire::{Clock, Timestamp};

use crate::held::Held;
use crate::options::LONGEST_HOLD;
use crate::{Event, Service};

/// Events whose ages on being stored differ by more than this are taken to be timed by different clocks.
const SAME_CLOCK: Duration = Duration::from_secs(30);
const MOST_CLOCKS: usize = 16;
/// A pause that is longer than this may be shortened by a tenth, to make up for an earlier stall.
const LONG_PAUSE: Duration = Duration::from_secs(1);
/// A replay's events come in order, so it need not read far ahead.
const REPLAY_BYTES: usize = 1 << 20;

/// How the time differential service keeps the spacing of events.
#[derive(Clone, Copy, Debug, PartialEq)]
#[must_use]
pub struct Spacing {
    /// `None` in a replay.
    delay: Option<Duration>,
    speed: f64,
    pub(crate) by: Clock,
}

impl Spacing {
    /// The delay of [`live`](Self::live) where none is given.
    pub const USUAL_DELAY: Duration = Duration::from_millis(100);

    /// In the order of their event times, `delay` behind the first event. Jitter of up to that much does not show.
    pub fn live(delay: Duration) -> Self {
        Self { delay: Some(delay.min(LONGEST_HOLD)), speed: 1.0, by: Clock::Event }
    }

    /// In the order in which they come, by the time that `by` names, and `speed` times as fast. `None` unless that is a
    /// number above 0.
    pub fn replay(speed: f64, by: Clock) -> Option<Self> {
        (speed.is_finite() && speed > 0.0).then_some(Self { delay: None, speed, by })
    }

    /// How long the span between two times lasts at this speed.
    fn span(&self, earlier: Timestamp, later: Timestamp) -> Duration {
        let span = Duration::try_from_secs_f64(later.since(earlier).as_secs_f64() / self.speed);
        span.map_or(LONGEST_HOLD, |span| span.min(LONGEST_HOLD))
    }
}

pub(crate) struct Spacer {
    spacing: Spacing,
    memory: usize,
    held: Held,
    /// The latest time released, and when that was due. Counting from when it was due keeps errors from adding up.
    last: Option<(Timestamp, Instant)>,
    /// How far stalls have put the schedule back.
    slipped: Duration,
    clocks: Clocks,
}

/// Brings live events onto the broker's timeline, so that a publisher whose clock is years off neither waits for years
/// nor makes all others late. The one in use comes last.
#[derive(Default)]
struct Clocks(Vec<Skew>);

/// How far a clock's event times are ahead of their stored times, in microseconds.
struct Skew {
    first: i64,
    latest: i64,
}

impl Clocks {
    fn place(&mut self, event: &Event) -> Timestamp {
        let latest = event.time().as_micros().saturating_sub(event.stored_time().as_micros());
        let known = self.0.iter().rposition(|it| u128::from(it.latest.abs_diff(latest)) <= SAME_CLOCK.as_micros());
        let first = known.map_or(latest, |at| self.0.remove(at).first);
        self.0.drain(..self.0.len().saturating_sub(MOST_CLOCKS - 1));
        self.0.push(Skew { first, latest });
        Timestamp::from_micros(event.time().as_micros().saturating_sub(first))
    }
}

impl Spacer {
    pub(crate) fn new(spacing: Spacing, memory: usize) -> Self {
        let memory = if spacing.delay.is_some() { memory } else { memory.min(REPLAY_BYTES) };
        Self { spacing, memory, held: Held::default(), last: None, slipped: Duration::ZERO, clocks: Clocks::default() }
    }

    /// The next event's time, when it is due, and how far the schedule has then slipped.
    fn schedule(&self) -> Option<(Timestamp, Instant, Duration)> {
        let ((placed, _), event) = self.held.earliest()?;
        let time = if self.spacing.delay.is_some() { placed } else { event.time_by(self.spacing.by) };
        let arrived = event.arrived?;
        let Some((last_time, last_due)) = self.last else {
            return Some((time, arrived + self.spacing.delay.unwrap_or_default(), Duration::ZERO));
        };
        let gap = self.spacing.span(last_time, time);
        if self.spacing.delay.is_none() || time < last_time {
            return Some((time, last_due + gap, self.slipped));
        }
        let regained = if gap > LONG_PAUSE { self.slipped.min(gap / 10) } else { Duration::ZERO };
        let planned = last_due + gap - regained;
        // One that came too late moves the schedule, so that those behind it keep their spacing.
        Some((time, planned.max(arrived), self.slipped - regained + arrived.saturating_duration_since(planned)))
    }
}

impl Service for Spacer {
    fn take(&mut self, mut event: Event, now: Instant) -> Option<Event> {
        if event.is_state && self.spacing.delay.is_some() {
            return Some(event);
        }
        event.arrived = Some(now);
        let rank = if self.spacing.delay.is_some() { self.clocks.place(&event) } else { Timestamp::default() };
        self.held.insert(rank, event);
        None
    }

    fn take_large(&mut self, event: Event, now: Instant) -> Option<Event> {
        self.take(event, now)
    }

    fn release(&mut self, now: Instant) -> Option<Event> {
        let (time, due, slipped) = self.schedule().filter(|&(_, due, _)| due <= now)?;
        let (_, mut event) = self.held.pop()?;
        if self.last.is_none_or(|(last_time, _)| last_time <= time) {
            (self.last, self.slipped) = (Some((time, due)), slipped);
        } else if self.spacing.delay.is_some() {
            event.mark_late();
        }
        Some(event)
    }

    fn due(&self) -> Option<Instant> {
        self.schedule().map(|(_, due, _)| due)
    }

    fn has_room(&self) -> bool {
        self.held.bytes() < self.memory
    }

    fn is_quick(&self) -> bool {
        true
    }
}
