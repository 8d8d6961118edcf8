//! How long pull points last, and how pulls extend that.

use std::time::Duration;

use tidings_wire::Timestamp;

use crate::SoapSettings;
use crate::envelope::Fault;
use crate::notification::Lease;
use crate::xml::Element;

const LONGEST_WAIT: Duration = Duration::from_secs(300);

/// A point that asks for no end gets that of a subscription whose sink takes nothing, since its durables would otherwise
/// keep their messages for ever once it is abandoned.
pub(super) fn grant(asked: Option<Element<'_>>, settings: &SoapSettings) -> Result<Lease, Fault> {
    let Lease { start, end } = Lease::grant(asked, settings)?;
    let patience = Some(settings.give_up_after).filter(|it| !it.is_zero());
    Ok(Lease { start, end: end.or(patience.map(|it| start.after(it))) })
}

/// How long a pull may wait. What it reads cannot expire meanwhile.
pub(super) fn allowed_wait(asked: Duration, settings: &SoapSettings) -> Duration {
    let within_lease = if settings.longest_lease.is_zero() { LONGEST_WAIT } else { settings.longest_lease / 2 };
    asked.min(LONGEST_WAIT).min(within_lease)
}

/// The later end that a lease of this length needs in order to last as long again after a pull's wait, if it needs one.
///
/// It gets a quarter more than that, so that the next pulls need not change the catalog.
pub(super) fn extension(
    end: Timestamp,
    length: Duration,
    wait: Duration,
    settings: &SoapSettings,
    now: Timestamp,
) -> Option<Timestamp> {
    let ample = settings.grant(Some(now.after(wait.saturating_add(length).saturating_add(length / 4))), now)?;
    let spare = length.min(ample.since(now)) / 4;
    (end.after(spare) < ample).then_some(ample)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const START: Timestamp = Timestamp::from_micros(0);

    #[test]
    fn a_hundred_pulls_a_second_extend_a_minutes_lease_four_times_a_minute() {
        let (minute, second, settings) = (Duration::from_secs(60), Duration::from_secs(1), SoapSettings::default());
        let (mut end, mut changes) = (START.after(minute), 0);
        for now in (0..6000).map(|nth| START.after(Duration::from_millis(10 * nth))) {
            if let Some(later) = extension(end, minute, second, &settings, now) {
                (end, changes) = (later, changes + 1);
            }
            assert!(end.since(now) >= minute + second);
        }
        assert_eq!(changes, 4);
    }

    proptest! {
        #![proptest_config(crate::seeded(256))]

        #[test]
        fn a_lease_outlasts_the_wait_and_is_neither_shortened_nor_too_long(
            [left, length, asked, longest] in [1..1000u64, 1..1000, 0..1000, 0..1000].prop_map(|it| it.map(Duration::from_secs)),
        ) {
            let settings = SoapSettings { longest_lease: longest, ..SoapSettings::default() };
            let (end, wait) = (START.after(left), allowed_wait(asked, &settings));
            let later = extension(end, length, wait, &settings, START);
            prop_assert!(later.unwrap_or(end).since(START) > wait);
            prop_assert!(later.is_none_or(|it| it > end && (longest.is_zero() || it.since(START) <= longest)));
        }
    }
}
