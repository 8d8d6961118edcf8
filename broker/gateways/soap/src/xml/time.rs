//! XML Schema's times and durations.

use std::time::Duration;

use jiff::civil::DateTime;
use jiff::fmt::temporal::SpanParser;
use jiff::tz::TimeZone;
use jiff::{Span, Zoned};
use tidings_wire::Timestamp;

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
    let without_zone = || text.parse::<DateTime>().ok().filter(|_| text.contains('T'))?.to_zoned(TimeZone::UTC).ok();
    text.parse().ok().or_else(|| without_zone().as_ref().map(instant))
}

/// An `xs:duration` that is not negative. Months and years are as long as they are from `now` on.
pub(crate) fn read_duration(text: &str, now: Timestamp) -> Option<Duration> {
    after(text, now).filter(|&end| end >= now).map(|end| end.since(now))
}

fn after(duration: &str, now: Timestamp) -> Option<Timestamp> {
    let span: Span = SpanParser::new().parse_span(duration).ok()?;
    let start = jiff::Timestamp::from_microsecond(now.as_micros()).ok()?.to_zoned(TimeZone::UTC);
    Some(instant(&start.saturating_add(span)))
}

fn instant(time: &Zoned) -> Timestamp {
    Timestamp::from_micros(time.timestamp().as_microsecond())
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
        ] {
            assert_eq!(read(text), Some(("2027-02-28T10:00:00Z".into(), false)), "{text}");
        }
        for text in ["P1M", "P28D", "PT672H", "P0Y0M27DT23H59M60.000S"] {
            assert_eq!(read(text), Some(("2027-02-28T10:00:00Z".into(), true)), "{text}");
        }
        assert_eq!(["", "5m", "P", "2027-02-28", "soon"].map(read), [const { None }; 5]);
    }

    #[test]
    fn a_duration_is_not_negative() {
        let now = Timestamp::from_micros(0);
        assert_eq!(read_duration("PT1M0.25S", now).map(show_duration).as_deref(), Some("PT60.250S"));
        assert_eq!([read_duration("PT0S", now), read_duration("-PT1S", now)], [Some(Duration::ZERO), None]);
    }
}
