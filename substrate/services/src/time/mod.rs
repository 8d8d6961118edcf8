//! A clock that is corrected by NTP or by a broker, knows its error, and never steps backward.
//!
//! `docs/time.md` says which times come from it.

mod discipline;
mod ntp;
mod sntp;

use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};
use tidings_wire::{TimeReport, Timestamp};

pub use self::discipline::{ClockStatus, Sample, Source};
use self::discipline::{Discipline, Uptime};
pub use self::ntp::Ntp;

/// How often a source is asked again.
pub const POLL_INTERVAL: Duration = Duration::from_secs(64);

/// The clock by which brokers store, stamp and expire messages. A host has one time, so the brokers of a process share it.
pub static HOST_CLOCK: CorrectedClock = CorrectedClock::new();

/// Tells the system clock's time until it is given a [`Sample`]. From then on it runs on the time since boot, and setting
/// the system clock does nothing to it.
#[derive(Debug, Default)]
pub struct CorrectedClock(Discipline);

impl CorrectedClock {
    /// One that has not been corrected.
    pub const fn new() -> Self {
        Self(Discipline::new())
    }

    /// The time to give an event: never earlier than the last. After a correction backward it runs at half speed until it
    /// is right again.
    #[inline]
    pub fn now(&self) -> Timestamp {
        // In this order, so that a pause between the two cannot put it ahead.
        let system = (!self.0.is_corrected()).then(Timestamp::now);
        self.0.read(uptime(), || system.unwrap_or_else(Timestamp::now))
    }

    /// The time to compare with another machine's, as for an expiry. It takes every correction at once.
    #[inline]
    pub fn estimate(&self) -> Timestamp {
        if self.0.is_corrected() { self.0.estimate(uptime(), Timestamp::now) } else { Timestamp::now() }
    }

    /// Takes a measurement, unless it knows better.
    pub fn correct(&self, sample: Sample) {
        self.0.correct(sample);
    }

    /// Its time, its error and its source.
    pub fn status(&self) -> ClockStatus {
        let system = Timestamp::now();
        self.0.status(uptime(), system)
    }

    /// What a broker tells its clients.
    pub fn report(&self) -> TimeReport {
        TimeReport::new(self.estimate(), self.0.error(uptime()).unwrap_or_default())
    }
}

/// A question about the time that awaits its answer.
#[derive(Clone, Copy, Debug)]
pub struct RoundTrip(Uptime);

impl RoundTrip {
    /// Call it just before asking.
    pub fn begin() -> Self {
        Self(uptime())
    }

    /// Call it as soon as the answer has come.
    pub fn end(self, source: Source, answer: TimeReport) -> Sample {
        let system = Timestamp::now();
        Sample::new(source, answer, self.0..uptime(), system)
    }
}

#[inline]
fn uptime() -> Uptime {
    // Linux's monotonic clock stands still while the machine sleeps.
    #[cfg(any(target_os = "linux", target_os = "android"))]
    const CLOCK: ClockId = ClockId::Boottime;
    #[cfg(not(any(target_os = "linux", target_os = "android")))]
    const CLOCK: ClockId = ClockId::Monotonic;

    let time = clock_gettime(CLOCK);
    time.tv_sec * 1_000_000 + time.tv_nsec as Uptime / 1000
}
