//! Which of several NTP servers to believe.

use std::cmp::Reverse;
use std::time::Duration;

use super::Sample;
use super::discipline::{Discipline, LEAP};

/// The sample that the answers so far favour.
pub(super) struct Favourite {
    pub(super) sample: Sample,
    /// Whether it agrees with the clock, or with most of the servers, the silent ones counted.
    pub(super) is_safe: bool,
    /// Whether another answer says otherwise.
    pub(super) is_disputed: bool,
}

/// Of those that agree with most others, the one that moves the clock least, or else the most exact.
pub(super) fn favourite(samples: &[Sample], servers: usize, clock: &Discipline) -> Option<Favourite> {
    let allies = |sample: &Sample| samples.iter().filter(|other| sample.agrees_with(other)).count();
    let leap = |sample: &Sample| Some(clock.step_to(sample)).filter(|step| *step > LEAP).unwrap_or(Duration::ZERO);
    let sample = *samples.iter().max_by_key(|it| (allies(it), Reverse(leap(it).as_secs()), Reverse(it.error)))?;
    let is_safe = leap(&sample).is_zero() || 2 * allies(&sample) > servers;
    Some(Favourite { sample, is_safe, is_disputed: allies(&sample) < samples.len() })
}
