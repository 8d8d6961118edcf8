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
    error: i64,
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
        Self { source, taken: round_trip.end, offset: time - round_trip.end, error }
    }

    fn error_at(&self, now: Uptime) -> i64 {
        self.error + (now - self.taken).abs() / DRIFT
    }

    /// Whether both can be right.
    fn agrees_with(&self, other: &Self) -> bool {
        (self.offset - other.offset).abs() <= self.error_at(other.taken) + other.error
    }

    fn is_by_ntp(&self) -> bool {
        matches!(self.source, Source::Ntp(_))
    }

    /// The most exact of those that agree with most others, so that two good servers outvote a bad one.
    pub(super) fn best(samples: &[Self]) -> Option<Self> {
        let allies = |sample: &Self| samples.iter().filter(|other| sample.agrees_with(other)).count();
        samples.iter().copied().max_by_key(|sample| (allies(sample), -sample.error))
    }
}

/// Reading it takes no lock.
#[derive(Debug)]
pub(super) struct Discipline {
    /// That of the sample in force.
    offset: AtomicI64,
    /// The most that any reading has been above half its uptime. No later one is below that, which makes the clock run at
    /// half speed at least.
    floor: AtomicI64,
    samples: Mutex<Samples>,
}

#[derive(Debug)]
struct Samples {
    in_force: Option<Sample>,
    last_by_ntp: Option<Uptime>,
}

impl Default for Discipline {
    fn default() -> Self {
        Self::new()
    }
}

impl Discipline {
    pub(super) const fn new() -> Self {
        let samples = Mutex::new(Samples { in_force: None, last_by_ntp: None });
        Self { offset: AtomicI64::new(UNCORRECTED), floor: AtomicI64::new(i64::MIN), samples }
    }

    #[inline]
    pub(super) fn is_corrected(&self) -> bool {
        self.offset.load(Relaxed) != UNCORRECTED
    }

    #[inline]
    pub(super) fn estimate(&self, now: Uptime, system: impl FnOnce() -> Timestamp) -> Timestamp {
        match self.offset.load(Relaxed) {
            UNCORRECTED => system(),
            offset => Timestamp::from_micros(now + offset),
        }
    }

    #[inline]
    pub(super) fn read(&self, now: Uptime, system: impl FnOnce() -> Timestamp) -> Timestamp {
        let height = self.estimate(now, system).as_micros().clamp(-FARTHEST, FARTHEST) - now / 2;
        Timestamp::from_micros(self.floor.fetch_max(height, Relaxed).max(height) + now / 2)
    }

    pub(super) fn correct(&self, new: Sample) {
        let samples = &mut *self.samples.lock();
        if new.is_by_ntp() {
            samples.last_by_ntp = Some(new.taken);
        } else if samples.last_by_ntp.is_some_and(|last| new.taken - last < NTP_HOLDOVER) {
            return;
        }
        // An answer that was held up on its way says less than an older one, unless it proves that wrong.
        let is_better = |old: Sample| {
            old.is_by_ntp() == new.is_by_ntp() && old.error_at(new.taken) < new.error && old.agrees_with(&new)
        };
        if !samples.in_force.is_some_and(is_better) {
            samples.in_force = Some(new);
            self.offset.store(new.offset, Relaxed);
        }
    }

    /// That of the estimate.
    pub(super) fn error(&self, now: Uptime) -> Option<Duration> {
        self.samples.lock().in_force.map(|sample| Duration::from_micros(sample.error_at(now).unsigned_abs()))
    }

    pub(super) fn status(&self, now: Uptime, system: Timestamp) -> ClockStatus {
        let source = self.samples.lock().in_force.map_or(Source::System, |sample| sample.source);
        let (estimate, time) = (self.estimate(now, || system), self.read(now, || system));
        let error = self.error(now).map(|error| error + time.since(estimate));
        ClockStatus { time, offset_micros: estimate.as_micros().saturating_sub(system.as_micros()), error, source }
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    const SECOND: i64 = 1_000_000;
    const HOUR: i64 = 3600 * SECOND;
    const BOOT: i64 = 1_800_000_000 * SECOND;
    const NTP: Source = Source::Ntp(SocketAddr::new(std::net::IpAddr::V4(std::net::Ipv4Addr::LOCALHOST), 123));

    fn at(micros: i64) -> Timestamp {
        Timestamp::from_micros(micros)
    }

    /// From a source that is so far ahead of the truth, with a system clock that is of no use.
    fn sample(source: Source, ahead: i64, round_trip: Range<Uptime>) -> Sample {
        let told = BOOT + ahead + round_trip.start.midpoint(round_trip.end);
        Sample::new(source, TimeReport::new(at(told), Duration::ZERO), round_trip, at(0))
    }

    proptest! {
        #[test]
        fn it_never_steps_backward_or_stops_whatever_it_is_told(
            steps in vec((0..HOUR, any::<i64>(), any::<Option<(bool, i64, u64, u32)>>()), 1..50),
        ) {
            let (clock, mut now, mut last) = (Discipline::new(), 0, i64::MIN);
            for (pause, system, answer) in steps {
                now += pause;
                if let Some((is_ntp, time, error, took)) = answer {
                    let answer = TimeReport::new(at(time), Duration::from_micros(error));
                    let source = if is_ntp { NTP } else { Source::Broker };
                    clock.correct(Sample::new(source, answer, now - i64::from(took)..now, at(system)));
                }
                let time = clock.status(now, at(system)).time.as_micros();
                prop_assert!(time >= last + pause / 2);
                last = time;
            }
        }

        /// The crystal drifts, the paths are lopsided, the source errs as far as it admits, and the system clock jumps.
        #[test]
        fn the_truth_lies_within_the_error(
            parts_per_million in -99..=99_i64,
            steps in vec((0..HOUR, 0..SECOND, 0..SECOND, -999..=999_i64, -HOUR..HOUR, 0..30_u32, any::<bool>()), 1..50),
        ) {
            let truth = |now: Uptime| BOOT + now + now * parts_per_million / 1_000_000;
            let (clock, mut now) = (Discipline::new(), 0);
            for (pause, there, back, mistake, jump, scale, is_answered) in steps {
                let (sent, system) = (now, |now| at(truth(now) + (jump >> scale)));
                now += there + back;
                if is_answered {
                    let answer = TimeReport::new(at(truth(sent + there) + mistake), Duration::from_millis(1));
                    clock.correct(Sample::new(NTP, answer, sent..now, system(now)));
                }
                now += pause;
                let status = clock.status(now, system(now));
                let missed_by = Duration::from_micros(status.time.as_micros().abs_diff(truth(now)));
                prop_assert!(status.error.is_none_or(|error| missed_by <= error), "{missed_by:?}, {status:?}");
                prop_assert!(status.error.is_some() || !is_answered);
            }
        }
    }

    #[test]
    fn a_correction_before_the_first_reading_is_taken_at_once() {
        let clock = Discipline::new();
        clock.correct(sample(Source::Broker, 0, 0..1000));
        let status = clock.status(1000, at(BOOT + HOUR + 1000));
        assert_eq!((status.time, status.offset_micros, status.source), (at(BOOT + 1000), -HOUR, Source::Broker));
    }

    #[test]
    fn after_a_correction_backward_it_is_right_in_twice_that_time() {
        let clock = Discipline::new();
        assert_eq!(clock.read(0, || at(BOOT + SECOND)), at(BOOT + SECOND));
        clock.correct(sample(NTP, 0, 0..0));
        assert_eq!(clock.estimate(0, || at(0)), at(BOOT));
        let readings = [1, 2, 3].map(|seconds| clock.read(seconds * SECOND, || at(0)).as_micros() - BOOT);
        assert_eq!(readings, [SECOND * 3 / 2, 2 * SECOND, 3 * SECOND]);
    }

    #[test]
    fn a_night_of_sleep_is_counted_and_widens_the_error() {
        let clock = Discipline::new();
        clock.correct(sample(NTP, 0, 0..0));
        let status = clock.status(10 * HOUR, at(0));
        assert_eq!((status.time, status.error.unwrap().as_millis()), (at(BOOT + 10 * HOUR), 3600));
    }

    #[test]
    fn a_system_clock_that_the_answer_allows_is_kept() {
        let (clock, answer) = (Discipline::new(), TimeReport::new(at(BOOT + 90), Duration::ZERO));
        clock.correct(Sample::new(Source::Broker, answer, 0..100, at(BOOT + 100)));
        assert_eq!(clock.status(100, at(BOOT + 100)).offset_micros, 0);
    }

    #[test]
    fn a_slow_answer_counts_only_if_it_contradicts_a_quick_one() {
        let clock = Discipline::new();
        clock.correct(sample(Source::Broker, 0, 0..100));
        clock.correct(sample(Source::Broker, 1000, 0..SECOND));
        assert_eq!(clock.estimate(0, || at(0)), at(BOOT));
        clock.correct(sample(Source::Broker, HOUR, 0..SECOND));
        assert_eq!(clock.estimate(0, || at(0)), at(BOOT + HOUR));
    }

    #[test]
    fn the_broker_counts_only_once_ntp_has_long_been_silent() {
        let clock = Discipline::new();
        let sources = [(Source::Broker, 0), (NTP, 1), (Source::Broker, HOUR), (Source::Broker, 2 * HOUR)];
        let in_force = sources.map(|(source, now)| {
            clock.correct(sample(source, 0, now..now));
            clock.status(now, at(0)).source
        });
        assert_eq!(in_force, [Source::Broker, NTP, NTP, Source::Broker]);
    }

    #[test]
    fn two_servers_outvote_a_nearer_one() {
        let samples = [sample(NTP, HOUR, 0..10), sample(NTP, 300, 0..2000), sample(NTP, 100, 0..1000)];
        assert_eq!(Sample::best(&samples).unwrap().offset, BOOT + 100);
    }
}
