//! The buffering service: puts events in the order of their event times.

use std::collections::BTreeMap;
use std::str::FromStr;
use std::time::{Duration, Instant};

use tidings_wire::Timestamp;
use tidings_wire::units::{parse_duration, parse_size};

use crate::held::{Held, Rank};
use crate::options::{LONGEST_HOLD, USUAL_HOLD, fields, parse_count};
use crate::{Event, Service};

/// A buffer that is full makes room one event at a time, which orders best. If nothing comes for this long, it lets the
/// rest go too, rather than keep them for as long as it may.
const LULL: Duration = Duration::from_secs(1);

/// When the buffering service lets events go: as soon as any of its bounds is reached.
///
/// As text it is `count=N,size=S,time=D`, of which any may be left out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Buffering {
    pub(crate) count: usize,
    size: usize,
    time: Duration,
}

impl Default for Buffering {
    fn default() -> Self {
        Self { count: usize::MAX, size: usize::MAX, time: USUAL_HOLD }
    }
}

impl Buffering {
    /// Holds each event for 10 s.
    pub fn new() -> Self {
        Self::default()
    }

    /// The earliest goes once this many are held.
    pub fn count(self, events: usize) -> Self {
        Self { count: events.max(1), ..self }
    }

    /// The earliest goes once their bodies have this many bytes.
    pub fn size(self, bytes: usize) -> Self {
        Self { size: bytes.max(1), ..self }
    }

    /// An event goes, with all that are earlier, once it has been held this long.
    pub fn time(self, time: Duration) -> Self {
        Self { time: time.min(LONGEST_HOLD), ..self }
    }
}

impl FromStr for Buffering {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        fields(text, "count=100,size=1MiB,time=250ms")?.into_iter().try_fold(Self::new(), |buffering, field| {
            Ok(match field {
                ("count", count) => buffering.count(parse_count(count)?),
                ("size", size) => buffering.size(parse_size(size)?.try_into().unwrap_or(usize::MAX)),
                ("time", time) => buffering.time(parse_duration(time)?),
                (other, _) => return Err(format!("`{other}` is not one of count, size and time")),
            })
        })
    }
}

pub(crate) struct Buffer {
    bounds: Buffering,
    memory: usize,
    held: Held,
    body_bytes: usize,
    /// By their numbers of arrival: when each must go, and its time.
    deadlines: BTreeMap<u64, (Instant, Timestamp)>,
    /// When it last made room, if it has held something ever since.
    overflowed: Option<Instant>,
    /// All up to here may go.
    freed: Option<Rank>,
    latest_released: Option<Timestamp>,
    has_ended: bool,
}

impl Buffer {
    pub(crate) fn new(bounds: Buffering, memory: usize) -> Self {
        let (held, body_bytes, deadlines, overflowed, freed, latest_released, has_ended) = Default::default();
        Self { bounds, memory, held, body_bytes, deadlines, overflowed, freed, latest_released, has_ended }
    }

    fn is_full(&self) -> bool {
        self.held.len() >= self.bounds.count || self.body_bytes >= self.bounds.size || self.held.bytes() >= self.memory
    }

    fn free_overdue(&mut self, now: Instant) {
        let is_lull = self.overflowed.take_if(|since| *since + LULL <= now).is_some();
        while let Some(oldest) = self.deadlines.first_entry().filter(|it| is_lull || it.get().0 <= now) {
            let (arrival, (_, time)) = oldest.remove_entry();
            self.freed = self.freed.max(Some((time, arrival)));
        }
    }
}

impl Service for Buffer {
    fn take(&mut self, mut event: Event, now: Instant) -> Option<Event> {
        let time = event.time();
        if self.latest_released.is_some_and(|latest| time < latest) {
            event.mark_late();
            return Some(event);
        }
        self.body_bytes += event.body().len();
        let (_, arrival) = self.held.insert(time, event);
        self.deadlines.insert(arrival, (now + self.bounds.time, time));
        self.overflowed = self.overflowed.map(|_| now);
        None
    }

    fn take_large(&mut self, event: Event, now: Instant) -> Option<Event> {
        self.take(event, now)
    }

    fn release(&mut self, now: Instant) -> Option<Event> {
        self.free_overdue(now);
        let (earliest, _) = self.held.earliest()?;
        if self.is_full() {
            self.overflowed = Some(now);
        } else if !self.has_ended && self.freed < Some(earliest) {
            return None;
        }
        let ((time, arrival), event) = self.held.pop()?;
        self.deadlines.remove(&arrival);
        self.body_bytes -= event.body().len();
        self.overflowed = self.overflowed.filter(|_| self.held.len() > 0);
        self.latest_released = Some(time);
        Some(event)
    }

    fn due(&self) -> Option<Instant> {
        let (_, &(deadline, _)) = self.deadlines.first_key_value()?;
        Some(self.overflowed.map_or(deadline, |since| deadline.min(since + LULL)))
    }

    fn has_room(&self) -> bool {
        !self.is_full()
    }

    fn end(&mut self) {
        self.has_ended = true;
    }

    fn is_quick(&self) -> bool {
        true
    }
}
