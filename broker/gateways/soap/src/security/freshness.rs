//! Timestamps, and how long a message counts as fresh.

use std::time::Duration;

use tidings_wire::Timestamp;
use tidings_wire::units::show_duration;

use super::{WSU, faults, only};
use crate::envelope::Fault;
use crate::xml::Element;
use crate::xml::time::{read_time, show_time};

/// How far another's clock may be ahead.
pub(super) const SKEW: Duration = Duration::from_secs(60);

/// When a Timestamp or a UsernameToken ceases to be fresh, if it is so `now`.
pub(super) fn fresh_until(dated: Element<'_>, max_age: Duration, now: Timestamp) -> Result<Timestamp, Fault> {
    let time = |name| {
        let unreadable = || faults::invalid(format_args!("wsu:{name} must be a time such as {}", show_time(now)));
        only(dated.children(), WSU, name)?.map(|it| read_time(&it.text()).ok_or_else(unreadable)).transpose()
    };
    let expires = time("Expires")?;
    let created = match (time("Created")?, expires) {
        (Some(created), _) => created,
        // It is remembered until it expires, so that has to be soon.
        (None, Some(end)) if end <= now.after(max_age).after(SKEW) => now.after(SKEW),
        _ => return Err(faults::invalid(format_args!("a {} needs wsu:Created", dated.name()))),
    };
    let too_old = created.after(max_age);
    let late = if expires.is_some_and(|end| end <= now) {
        "has expired".to_owned()
    } else if too_old <= now {
        format!("was created more than {} ago (soap.max_message_age)", show_duration(max_age))
    } else if created > now.after(SKEW) {
        "was created in the future".to_owned()
    } else {
        return Ok(expires.map_or(too_old, |end| end.min(too_old)));
    };
    Err(faults::expired(format_args!("the message {late}; the time here is {}", show_time(now))))
}

#[cfg(test)]
mod tests {
    use tidings_filter::Document;
    use tidings_wire::Limits;

    use super::*;

    #[test]
    fn a_message_is_fresh_until_it_expires_or_is_too_old() {
        let until = |created: &str, expires: &str| {
            let time = |name, at: &str| match at {
                "" => String::new(),
                _ => format!("<{name}>2027-01-01T{at}Z</{name}>"),
            };
            let text = format!("<T xmlns='{}'>{}{}</T>", WSU.uri, time("Created", created), time("Expires", expires));
            let document = Document::read(text.as_bytes(), &Limits::default()).unwrap();
            let now = "2027-01-01T10:00:00Z".parse().unwrap();
            fresh_until(Element::root(&document), Duration::from_secs(300), now)
                .ok()
                .map(|it| show_time(it)[11..19].to_owned())
        };
        assert_eq!(until("09:59:00", "10:00:01").as_deref(), Some("10:00:01"));
        assert_eq!(until("09:59:00", "23:00:00").as_deref(), Some("10:04:00"));
        assert_eq!(until("10:01:00", "").as_deref(), Some("10:06:00"));
        assert_eq!(until("", "10:06:00").as_deref(), Some("10:06:00"));
        for (created, expires) in [
            ("09:59:00", "10:00:00"),
            ("09:55:00", "23:00:00"),
            ("10:01:01", ""),
            ("", "10:06:01"),
            ("", "10:00:00"),
            ("", ""),
        ] {
            assert_eq!(until(created, expires), None, "{created} {expires}");
        }
    }
}
