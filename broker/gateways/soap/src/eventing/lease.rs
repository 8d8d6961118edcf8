//! How long a subscription lasts: what `Expires` asks for, what is granted, and how that is said.

use std::time::Duration;

use tidings_wire::Timestamp;

use super::faults::Problem;
use super::version::Version;
use crate::SoapSettings;
use crate::xml::time::{Deadline, show_duration, show_time};
use crate::xml::{Element, Xml, boolean};

/// What 2011/03 says for a lease without end.
const ENDLESS: &str = "PT0S";
/// Anything shorter would be shown as that.
const SHORTEST_SHOWN: Duration = Duration::from_millis(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Lease {
    /// `None` for never.
    pub(super) end: Option<Timestamp>,
    /// Whether its holder speaks in durations, as one without a clock must.
    pub(super) is_relative: bool,
}

impl Lease {
    /// The one that a Subscribe or a Renew gets.
    pub(super) fn grant(
        version: Version,
        payload: Element<'_>,
        settings: &SoapSettings,
        now: Timestamp,
    ) -> Result<Self, Problem> {
        let Some(expires) = payload.child(version.namespace(), "Expires") else {
            return Ok(Self { end: settings.usual_end(now), is_relative: true });
        };
        let asked = Self::read(version, &expires.text(), now)?;
        let granted = Self { end: settings.grant(asked.end, now), ..asked };
        let is_best_effort = boolean(expires.attribute("BestEffort").unwrap_or("false"))
            .ok_or_else(|| Problem::Malformed("BestEffort is neither true nor false".into()))?;
        if granted != asked && version == Version::V2011 && !is_best_effort {
            let longest = show_duration(settings.longest_lease);
            let remedy = "ask for no more, or add BestEffort=\"true\"";
            return Err(Problem::Expiry(format!("a subscription lasts at most {longest} here; {remedy}")));
        }
        Ok(granted)
    }

    fn read(version: Version, text: &str, now: Timestamp) -> Result<Self, Problem> {
        let refuse = |cause| Err(Problem::Expiry(format!("wse:Expires is `{text:.100}`, which is {cause}")));
        match Deadline::read(text, now) {
            Some(Deadline { time, is_relative }) if time > now => Ok(Self { end: Some(time), is_relative }),
            Some(Deadline { time, is_relative: true }) if time == now && version == Version::V2011 => {
                Ok(Self { end: None, is_relative: true })
            }
            Some(_) => refuse(format!("not in the future; it is now {}", show_time(now))),
            None => refuse("neither a duration such as PT10M nor a time such as 2030-01-31T12:00:00Z".into()),
        }
    }

    /// Writes the element that tells its holder.
    pub(super) fn write(self, version: Version, now: Timestamp, xml: &mut Xml) {
        let shown = self.end.map(|end| match self.is_relative {
            true => show_duration(end.since(now).max(SHORTEST_SHOWN)),
            false => show_time(end),
        });
        match version {
            Version::V2011 => xml.leaf(version.namespace(), "GrantedExpires", shown.as_deref().unwrap_or(ENDLESS)),
            Version::V2004 => shown.iter().for_each(|shown| xml.leaf(version.namespace(), "Expires", shown)),
        }
    }
}

#[cfg(test)]
mod tests {
    use tidings_filter::Document;
    use tidings_wire::Limits;

    use super::Version::{V2004, V2011};
    use super::*;

    /// What the reply says, where leases last at most so many seconds.
    fn granted(version: Version, expires: &str, longest: u64) -> Result<String, Problem> {
        let read = |text: String| Document::read(text.as_bytes(), &Limits::default()).unwrap();
        let (wse, now) = (version.namespace(), "2027-01-31T10:00:00Z".parse().unwrap());
        let request = read(format!("<Renew xmlns='{}'>{expires}</Renew>", wse.uri));
        let settings = SoapSettings { longest_lease: Duration::from_secs(longest), ..SoapSettings::default() };
        let lease = Lease::grant(version, Element::root(&request), &settings, now)?;
        let reply = read(Xml::of(wse, "RenewResponse", |xml| lease.write(version, now, xml)).into_string());
        Ok(Element::root(&reply).text().into_owned())
    }

    #[test]
    fn a_lease_is_answered_in_the_form_in_which_it_was_asked_for() {
        for version in Version::ALL {
            assert_eq!(granted(version, "<Expires> PT1H </Expires>", 0).unwrap(), "PT3600S");
            let time = granted(version, "<Expires>2027-02-01T01:00:00+01:00</Expires>", 0);
            assert_eq!(time.unwrap(), "2027-02-01T00:00:00Z");
            assert_eq!(granted(version, "", 60).unwrap(), "PT60S");
        }
    }

    #[test]
    fn each_version_has_its_own_way_to_say_never() {
        assert_eq!([V2011, V2004].map(|version| granted(version, "", 0).unwrap()), ["PT0S", ""]);
        assert_eq!(granted(V2011, "<Expires>P0D</Expires>", 0).unwrap(), "PT0S");
        assert!(matches!(granted(V2004, "<Expires>PT0S</Expires>", 0), Err(Problem::Expiry(_))));
    }

    #[test]
    fn only_best_effort_lets_2011_grant_less() {
        assert_eq!(granted(V2004, "<Expires>PT1H</Expires>", 60).unwrap(), "PT60S");
        assert_eq!(granted(V2011, "<Expires>PT1M</Expires>", 60).unwrap(), "PT60S");
        for asked in ["PT1H", "PT0S"] {
            assert!(matches!(granted(V2011, &format!("<Expires>{asked}</Expires>"), 60), Err(Problem::Expiry(_))));
            assert_eq!(granted(V2011, &format!("<Expires BestEffort='1'>{asked}</Expires>"), 60).unwrap(), "PT60S");
        }
    }

    #[test]
    fn the_past_and_nonsense_are_refused() {
        for version in Version::ALL {
            for asked in ["-PT1S", "2027-01-31T10:00:00Z", "2004-06-26T21:07:00.000-08:00", "soon", ""] {
                let outcome = granted(version, &format!("<Expires>{asked}</Expires>"), 0);
                assert!(matches!(outcome, Err(Problem::Expiry(_))), "{asked}");
            }
        }
    }
}
