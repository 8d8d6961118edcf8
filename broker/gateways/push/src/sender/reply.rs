//! What counts of a receiver's answer.

use std::time::Duration;

use http::header::RETRY_AFTER;
use http::{Response, StatusCode};
use jiff::fmt::rfc2822::DateTimeParser;
use tidings_services::time::HOST_CLOCK;
use tidings_wire::Timestamp;

const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(3600);

/// A receiver's answer. Its body is not kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Reply {
    /// Its status.
    pub status: StatusCode,
    /// How long it asks to be left alone, up to an hour.
    pub retry_after: Option<Duration>,
}

impl Reply {
    /// What counts of a whole answer.
    pub fn of<B>(response: &Response<B>) -> Self {
        let asked = response.headers().get(RETRY_AFTER).and_then(|value| value.to_str().ok());
        Self { status: response.status(), retry_after: asked.and_then(|text| retry_after(text, HOST_CLOCK.estimate())) }
    }
}

/// Seconds, or a date.
fn retry_after(text: &str, now: Timestamp) -> Option<Duration> {
    let wait = if !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit()) {
        text.parse().map_or(Duration::MAX, Duration::from_secs)
    } else {
        Timestamp::from_micros(DateTimeParser::new().parse_timestamp(text).ok()?.as_microsecond()).since(now)
    };
    Some(wait.min(LONGEST_RETRY_AFTER))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_is_seconds_or_a_date_and_is_bounded() {
        let now = "2015-10-21T07:28:00Z".parse().unwrap();
        let seconds = |text| retry_after(text, now).map(|wait| wait.as_secs());
        assert_eq!(seconds("120"), Some(120));
        assert_eq!(seconds("Wed, 21 Oct 2015 07:28:30 GMT"), Some(30));
        assert_eq!(seconds("Tue, 20 Oct 2015 07:28:30 GMT"), Some(0));
        assert_eq!(seconds("99999999999999999999999"), Some(3600));
        assert_eq!([seconds(""), seconds("-1"), seconds("soon")], [None; 3]);
    }
}
