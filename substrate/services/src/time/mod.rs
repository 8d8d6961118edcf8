//! A clock that is corrected by NTP or by a broker, knows its error, and never steps backward.
//!
//! `docs/time.md` says which times come from it.

mod discipline;
mod ntp;
mod sntp;
#[cfg(test)]
mod tests;
mod vote;

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};
use tidings_wire::units::show_duration;
use tidings_wire::{TimeReport, Timestamp};

pub use self::discipline::{ClockStatus, Sample, Source};
use self::discipline::{Discipline, LEAP, Uptime};
pub use self::ntp::Ntp;

/// How often a source is asked again.
pub const POLL_INTERVAL: Duration = Duration::from_secs(64);

/// The clock by which brokers store, stamp and expire messages. A host has one time, so the brokers of a process share it.
pub static HOST_CLOCK: CorrectedClock = CorrectedClock::new();

/// Tells the system clock's time until it is given a [`Sample`]. From then on it runs on the time since boot, and setting
/// the system clock does nothing to it.
#[derive(Debug, Default)]
pub struct CorrectedClock {
    discipline: Discipline,
    /// Whether it has warned that it is far ahead, since it was last right.
    has_warned: AtomicBool,
}

impl CorrectedClock {
    /// One that has not been corrected.
    pub const fn new() -> Self {
        Self { discipline: Discipline::new(), has_warned: AtomicBool::new(false) }
    }

    /// The time to give an event: never earlier than the last. After a correction backward it runs at half speed until it
    /// is right again.
    #[inline]
    pub fn now(&self) -> Timestamp {
        // In this order, so that a pause between the two cannot put it ahead.
        let system = (!self.discipline.is_corrected()).then(Timestamp::now);
        let (time, lead) = self.discipline.read(uptime(), || system.unwrap_or_else(Timestamp::now));
        if (lead > LEAP) != self.has_warned.load(Relaxed) {
            self.note(lead);
        }
        time
    }

    #[cold]
    fn note(&self, lead: Duration) {
        if !self.has_warned.swap(lead > LEAP, Relaxed) && lead > LEAP {
            tracing::warn!(
                "event times are {} ahead, since the clock was set back and they never fall; they run at half speed \
                 until they are right, which a restart makes them at once",
                roughly(lead)
            );
        }
    }

    /// The time by which the broker stores and expires messages: for a client the broker's, even if NTP says otherwise. It
    /// may fall.
    #[inline]
    pub fn estimate(&self) -> Timestamp {
        if self.discipline.is_corrected() {
            self.discipline.estimate(uptime(), Timestamp::now)
        } else {
            Timestamp::now()
        }
    }

    /// Takes a measurement, unless it knows better. Once corrected, it leaps by more than a second only if two in a row agree.
    pub fn correct(&self, sample: Sample) {
        if let Some(step) = self.discipline.correct(sample) {
            tracing::warn!("the clock is corrected by {}, since its source has changed its time", roughly(step));
        }
    }

    /// Its time, its error and its source.
    pub fn status(&self) -> ClockStatus {
        let system = Timestamp::now();
        self.discipline.status(uptime(), system)
    }

    /// What a broker tells its clients.
    pub fn report(&self) -> TimeReport {
        TimeReport::new(self.estimate(), self.discipline.error(uptime()).unwrap_or_default())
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

/// To the second.
fn roughly(duration: Duration) -> String {
    show_duration(Duration::from_secs(duration.saturating_add(LEAP / 2).as_secs()))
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
