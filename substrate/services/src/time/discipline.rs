//! Samples go in, and a time with its error comes out. It reads no clock, and is told them.

use std::fmt;
use std::net::SocketAddr;
use std::ops::Range;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use tidings_wire::{TimeReport, Timestamp};

/// Microseconds on a clock that nobody sets, and that runs on while the machine sleeps.
pub(super) type Uptime = i64;

/// Such a clock is taken to gain or lose at most one part in so many, as a poor crystal does.
const DRIFT: i64 = 10_000;
/// What reading three clocks in whole microseconds may lose.
const ROUNDING: i64 = 3;
/// For how long after an NTP server's answer a broker's is ignored.
const NTP_HOLDOVER: Uptime = 3_600_000_000;
/// Some 9,000 years. Times and errors are cut to it, so that no sum overflows.
const FARTHEST: i64 = 1 << 58;
/// Two times that differ by more than this are no matter of drift or delay: one of them is wrong.
pub(super) const LEAP: Duration = Duration::from_secs(1);
const UNCORRECTED: i64 = i64::MIN;

/// Where a clock has its time from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Source {
    /// Nobody has answered yet, so it is the system clock's.
    System,
    /// A broker.
    Broker,
    /// The NTP server at this address.
    Ntp(SocketAddr),
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::System => "system",
            Self::Broker => "broker",
            Self::Ntp(_) => "ntp",
        })
    }
}

/// How a clock stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ClockStatus {
    /// The time that it would give an event.
    pub time: Timestamp,
    /// How far its source is ahead of the system clock, in microseconds.
    pub offset_micros: i64,
    /// How far `time` may be from the source's own reference. Nothing is known of the system clock's.
    pub error: Option<Duration>,
    /// Who corrected it.
    pub source: Source,
}

/// One measurement of another clock.
#[derive(Clone, Copy, Debug)]
pub struct Sample {
    source: Source,
    taken: Uptime,
    /// Added to an uptime, it gives the time.
    offset: i64,
    /// The same for the system clock.
    system_offset: i64,
    pub(super) error: i64,
}

impl Sample {
    /// `system` is the system clock's time at the end of the round trip.
    pub(super) fn new(source: Source, answer: TimeReport, round_trip: Range<Uptime>, system: Timestamp) -> Self {
        let earliest = answer.time.as_micros().clamp(-FARTHEST, FARTHEST);
        let latest = earliest + (round_trip.end - round_trip.start).max(0);
        // A system clock that the answer does not contradict may be far better than one round trip can show.
        let time = Some(system.as_micros()).filter(|system| (earliest..=latest).contains(system));
        let time = time.unwrap_or(earliest.midpoint(latest));
        let inherited = answer.error().as_micros().min(FARTHEST as u128) as i64;
        let error = (time - earliest).max(latest - time) + (latest - earliest) / DRIFT + inherited + ROUNDING;
        let system_offset = system.as_micros().clamp(-FARTHEST, FARTHEST) - round_trip.end;
        Self { source, taken: round_trip.end, offset: time - round_trip.end, system_offset, error }
    }

    pub(super) fn distance_from_system(&self) -> Duration {
        Duration::from_micros(self.offset.abs_diff(self.system_offset))
    }

    fn error_at(&self, now: Uptime) -> i64 {
        self.error + (now - self.taken).abs() / DRIFT
    }

    /// Whether both can be right.
    pub(super) fn agrees_with(&self, other: &Self) -> bool {
        (self.offset - other.offset).abs() <= self.error_at(other.taken) + other.error
    }

    fn is_by_ntp(&self) -> bool {
        matches!(self.source, Source::Ntp(_))
    }

    /// An answer that was held up on its way says less than an older one, unless it proves that wrong.
    fn or_better(self, old: Option<Self>) -> Self {
        let is_alike = |old: &Self| old.is_by_ntp() == self.is_by_ntp() && old.agrees_with(&self);
        old.filter(|old| is_alike(old) && old.error_at(self.taken) < self.error).unwrap_or(self)
    }
}

/// Reading it takes no lock.
#[derive(Debug)]
pub(super) struct Discipline {
    /// That of the sample in force.
    offset: AtomicI64,
    /// That of the broker, which may go by another time than the NTP servers.
    brokers_offset: AtomicI64,
    /// The most that any reading has been above half its uptime. No later one is below that, which makes the clock run at
    /// half speed at least.
    floor: AtomicI64,
    samples: Mutex<Samples>,
}

#[derive(Debug)]
struct Samples {
    in_force: Option<Sample>,
    /// The latest, if it would make the clock leap. The next must say the same.
    doubted: Option<Sample>,
    by_broker: Option<Sample>,
    last_by_ntp: Option<Uptime>,
}

impl Default for Discipline {
    fn default() -> Self {
        Self::new()
    }
}

impl Discipline {
    pub(super) const fn new() -> Self {
        let samples = Mutex::new(Samples { in_force: None, doubted: None, by_broker: None, last_by_ntp: None });
        let (offset, brokers_offset) = (AtomicI64::new(UNCORRECTED), AtomicI64::new(UNCORRECTED));
        Self { offset, brokers_offset, floor: AtomicI64::new(i64::MIN), samples }
    }

    #[inline]
    pub(super) fn is_corrected(&self) -> bool {
        self.offset.load(Relaxed) != UNCORRECTED
    }

    /// The time by the sample in force.
    #[inline]
    fn target(&self, now: Uptime, system: impl FnOnce() -> Timestamp) -> Timestamp {
        match self.offset.load(Relaxed) {
            UNCORRECTED => system(),
            offset => Timestamp::from_micros(now + offset),
        }
    }

    /// The time by the broker, if one has answered.
    #[inline]
    pub(super) fn estimate(&self, now: Uptime, system: impl FnOnce() -> Timestamp) -> Timestamp {
        match self.brokers_offset.load(Relaxed) {
            UNCORRECTED => self.target(now, system),
            offset => Timestamp::from_micros(now + offset),
        }
    }

    /// The time for an event, and how far that is ahead because it must not fall.
    #[inline]
    pub(super) fn read(&self, now: Uptime, system: impl FnOnce() -> Timestamp) -> (Timestamp, Duration) {
        let height = self.target(now, system).as_micros().clamp(-FARTHEST, FARTHEST) - now / 2;
        let floor = self.floor.fetch_max(height, Relaxed).max(height);
        (Timestamp::from_micros(floor + now / 2), Duration::from_micros(floor.abs_diff(height)))
    }

    /// How far that sample would move it.
    pub(super) fn step_to(&self, sample: &Sample) -> Duration {
        match self.offset.load(Relaxed) {
            UNCORRECTED => sample.distance_from_system(),
            offset => Duration::from_micros(offset.abs_diff(sample.offset)),
        }
    }

    /// Says how far it has leapt, if it had been corrected before and has.
    pub(super) fn correct(&self, new: Sample) -> Option<Duration> {
        let samples = &mut *self.samples.lock();
        if new.is_by_ntp() {
            samples.last_by_ntp = Some(new.taken);
        } else {
            let by_broker = new.or_better(samples.by_broker);
            samples.by_broker = Some(by_broker);
            self.brokers_offset.store(by_broker.offset, Relaxed);
            if samples.last_by_ntp.is_some_and(|last| new.taken - last < NTP_HOLDOVER) {
                return None;
            }
        }
        let step = self.step_to(&new);
        let leaps = step > LEAP && samples.in_force.is_some_and(|old| !old.agrees_with(&new));
        let is_confirmed = samples.doubted.take().is_some_and(|doubted| doubted.agrees_with(&new));
        if leaps && !is_confirmed {
            samples.doubted = Some(new);
            return None;
        }
        let in_force = new.or_better(samples.in_force);
        samples.in_force = Some(in_force);
        self.offset.store(in_force.offset, Relaxed);
        leaps.then_some(step)
    }

    /// That of the sample in force, or more while another contradicts it.
    pub(super) fn error(&self, now: Uptime) -> Option<Duration> {
        let samples = self.samples.lock();
        let in_force = samples.in_force?;
        let doubt = samples.doubted.map_or(0, |other| (other.offset - in_force.offset).abs() + other.error_at(now));
        Some(Duration::from_micros(in_force.error_at(now).max(doubt).unsigned_abs()))
    }

    pub(super) fn source(&self) -> Source {
        self.samples.lock().in_force.map_or(Source::System, |sample| sample.source)
    }

    pub(super) fn status(&self, now: Uptime, system: Timestamp) -> ClockStatus {
        let source = self.source();
        let (target, (time, lead)) = (self.target(now, || system), self.read(now, || system));
        let error = self.error(now).map(|error| error + lead);
        ClockStatus { time, offset_micros: target.as_micros().saturating_sub(system.as_micros()), error, source }
    }
}
