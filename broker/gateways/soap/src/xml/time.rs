//! XML Schema's times and durations.

use std::sync::LazyLock;
use std::time::Duration;

use jiff::fmt::temporal::{Pieces, SpanParser};
use jiff::tz::{Offset, TimeZone};
use regex::Regex;
use tidings_wire::Timestamp;

/// 9999-12-30, which stands for anything later. Toolkits say "for ever" with the greatest value that they have.
const LATEST: Timestamp = Timestamp::from_micros(253_402_128_000_000_000);

/// When something is to end, in the form in which that was said.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Deadline {
    pub(crate) time: Timestamp,
    /// It was a duration.
    pub(crate) is_relative: bool,
}

impl Deadline {
    /// Reads a time, or a duration that begins `now`.
    pub(crate) fn read(text: &str, now: Timestamp) -> Option<Self> {
        match read_time(text) {
            Some(time) => Some(Self { time, is_relative: false }),
            None => Some(Self { time: after(text, now)?, is_relative: true }),
        }
    }
}

/// An `xs:dateTime`. One without a zone is in UTC.
pub(crate) fn read_time(text: &str) -> Option<Timestamp> {
    if let Some((day, zone)) = text.split_once("T24:00:00") {
        let midnight = read_ordinary_time(&format!("{day}T00:00:00{zone}"))?;
        return Some(midnight.after(Duration::from_secs(24 * 3600)).min(LATEST));
    }
    read_ordinary_time(text)
}

fn read_ordinary_time(text: &str) -> Option<Timestamp> {
    let pieces = Pieces::parse(text).ok()?;
    let (time, offset) = (pieces.date().to_datetime(pieces.time()?), pieces.to_numeric_offset().unwrap_or(Offset::UTC));
    offset.to_timestamp(time).map(instant).ok().or((time.year() > 0).then_some(LATEST))
}

/// An `xs:duration` that is not negative. Months and years are as long as they are from `now` on.
pub(crate) fn read_duration(text: &str, now: Timestamp) -> Option<Duration> {
    after(text, now).filter(|&end| end >= now).map(|end| end.since(now))
}

fn after(duration: &str, now: Timestamp) -> Option<Timestamp> {
    static FORM: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"^P([0-9]+Y)?([0-9]+M)?([0-9]+D)?(T([0-9]+H)?([0-9]+M)?([0-9]+(\.[0-9]{1,9})?S)?)?$")
            .expect("it is sound")
    });
    let Ok(span) = SpanParser::new().parse_span(duration) else {
        // What has the form of a duration fails only for its length.
        return (FORM.is_match(duration) && !duration.ends_with(['P', 'T'])).then_some(LATEST);
    };
    let start = jiff::Timestamp::from_microsecond(now.as_micros()).ok()?.to_zoned(TimeZone::UTC);
    Some(instant(start.saturating_add(span).timestamp()))
}

fn instant(time: jiff::Timestamp) -> Timestamp {
    Timestamp::from_micros(time.as_microsecond()).min(LATEST)
}

/// In UTC with `Z`, to the millisecond, which is as fine as most toolkits read.
pub(crate) fn show_time(time: Timestamp) -> String {
    Timestamp::from_micros(time.as_micros() - time.as_micros() % 1000).to_string()
}

/// In seconds, to the nearest millisecond.
pub(crate) fn show_duration(duration: Duration) -> String {
    let millis = (duration.as_micros() + 500) / 1000;
    match (millis / 1000, millis % 1000) {
        (seconds, 0) => format!("PT{seconds}S"),
        (seconds, rest) => format!("PT{seconds}.{rest:03}S"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_deadline_is_a_time_in_any_zone_or_a_duration_and_is_shown_with_z() {
        let now = "2027-01-31T10:00:00Z".parse().unwrap();
        let read = |text| Deadline::read(text, now).map(|it| (show_time(it.time), it.is_relative));
        for text in [
            "2027-02-28T10:00:00Z",
            "2027-02-28T10:00:00+00:00",
            "2027-02-28T11:00:00.0004+01:00",
            "2027-02-28T10:00:00",
            "2027-02-27T24:00:00-10:00",
        ] {
            assert_eq!(read(text), Some(("2027-02-28T10:00:00Z".into(), false)), "{text}");
        }
        for text in ["P1M", "P28D", "PT672H", "P0Y0M27DT23H59M60.000S"] {
            assert_eq!(read(text), Some(("2027-02-28T10:00:00Z".into(), true)), "{text}");
        }
        assert_eq!(["", "5m", "P", "2027-02-28", "soon"].map(read), [const { None }; 5]);
    }

    #[test]
    fn the_greatest_values_of_toolkits_are_the_latest_time() {
        let read = |text| Deadline::read(text, Timestamp::from_micros(0)).map(|it| show_time(it.time));
        for text in ["9999-12-31T23:59:59.9999999Z", "P10675199DT2H48M5.4775807S", "PT9223372036854775807S", "P9999Y"] {
            assert_eq!(read(text).as_deref(), Some("9999-12-30T00:00:00Z"), "{text}");
        }
        assert_eq!(["-P99999999Y", "P99999999YT", "9999-13-01T00:00:00Z"].map(read), [const { None }; 3]);
    }

    #[test]
    fn a_duration_is_not_negative() {
        let now = Timestamp::from_micros(0);
        assert_eq!(read_duration("PT1M0.25S", now).map(show_duration).as_deref(), Some("PT60.250S"));
        assert_eq!([read_duration("PT0S", now), read_duration("-PT1S", now)], [Some(Duration::ZERO), None]);
    }
}
