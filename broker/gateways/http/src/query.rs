//! Reads a query string by a route's table of flags.

use std::fmt::Display;
use std::str::FromStr;
use std::time::Duration;

use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use tidings_core::Shaping;
use tidings_gateway::{Queue, excerpt};
use tidings_services::time::HOST_CLOCK;
use tidings_wire::notation::Pos;
use tidings_wire::units::{parse_duration, show_duration};
use tidings_wire::{Clock, Consumer, End, Filters, Refusal, Selection, Start, build};

use crate::flags::{Flag, Kind};

/// It has no `Debug`, since it may hold a token.
pub(crate) struct Query(Vec<(&'static str, String)>);

impl Query {
    pub(crate) fn read(text: &str, groups: &[&[Flag]]) -> Result<Self, Refusal> {
        let known = || groups.iter().copied().flatten();
        let mut query = Self(Vec::new());
        for pair in text.split('&').filter(|pair| !pair.is_empty()) {
            let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
            let name = decode(name).ok_or_else(|| Refusal::bad_request("a parameter's name is not UTF-8"))?;
            let flag = known().find(|flag| flag.name == name).ok_or_else(|| {
                let names = known().map(|flag| flag.name).collect::<Vec<_>>().join(", ");
                Refusal::bad_request(format_args!("there is no parameter {} here, only {names}", excerpt(&name)))
            })?;
            let value = decode(value).ok_or_else(|| unusable(&name, "it is not UTF-8"))?;
            if flag.kind != Kind::Texts && query.text(&name).is_some() {
                return Err(unusable(&name, "it is given twice"));
            }
            let value = match (flag.kind, value.to_ascii_lowercase().as_str()) {
                (Kind::Switch, "" | "true" | "1") => "true".to_owned(),
                (Kind::Switch, "false" | "0") => "false".to_owned(),
                (Kind::Switch, _) => return Err(unusable(&name, "give true or false, or the name alone")),
                (Kind::Number(least, most), _) if !value.parse().is_ok_and(|it| (least..=most).contains(&it)) => {
                    return Err(unusable(&name, format_args!("give a number from {least} to {most}")));
                }
                (Kind::Choice(words), _) if !words.contains(&value.as_str()) => {
                    return Err(unusable(&name, format_args!("give {}", words.join(" or "))));
                }
                _ => value,
            };
            query.0.push((flag.name, value));
        }
        Ok(query)
    }

    /// The query string again, with that value for one parameter.
    pub(crate) fn with(&self, name: &str, value: &str) -> String {
        let others = self.0.iter().filter(|(given, _)| *given != name).map(|(name, value)| (*name, value.as_str()));
        let pair = |(name, value)| format!("{name}={}", utf8_percent_encode(value, NON_ALPHANUMERIC));
        others.chain([(name, value)]).map(pair).collect::<Vec<_>>().join("&")
    }

    pub(crate) fn all<'a>(&'a self, name: &str) -> impl Iterator<Item = &'a str> {
        self.0.iter().filter(move |(given, _)| *given == name).map(|(_, value)| value.as_str())
    }

    pub(crate) fn text(&self, name: &str) -> Option<&str> {
        self.all(name).next()
    }

    pub(crate) fn owned(&self, name: &str) -> Option<String> {
        self.text(name).map(str::to_owned)
    }

    pub(crate) fn required(&self, name: &str) -> Result<&str, Refusal> {
        self.text(name).ok_or_else(|| missing(name))
    }

    pub(crate) fn is_set(&self, name: &str) -> bool {
        self.text(name) == Some("true")
    }

    pub(crate) fn parsed<T: FromStr<Err: Display>>(&self, name: &str) -> Result<Option<T>, Refusal> {
        // The + of a time zone becomes a space unless it is escaped, which few remember.
        let parse = |text: &str| text.parse().or_else(|cause| text.replace(' ', "+").parse().map_err(|_| cause));
        self.text(name).map(parse).transpose().map_err(|cause: T::Err| unusable(name, cause))
    }

    pub(crate) fn duration(&self, name: &str) -> Result<Option<Duration>, Refusal> {
        self.text(name).map(parse_duration).transpose().map_err(|cause| unusable(name, cause))
    }

    pub(crate) fn duration_within(&self, name: &str, longest: Duration) -> Result<Option<Duration>, Refusal> {
        match self.duration(name)? {
            Some(time) if time > longest => {
                Err(unusable(name, format_args!("give at most {}", show_duration(longest))))
            }
            time => Ok(time),
        }
    }

    pub(crate) fn position(&self, name: &str) -> Result<Option<Start>, Refusal> {
        Ok(self.parsed::<Pos>(name)?.map(|place| place.at(HOST_CLOCK.now())))
    }

    pub(crate) fn filters(&self) -> Result<Filters, Refusal> {
        let list = |name| self.all(name).map(str::to_owned).collect();
        let pairs = |name| {
            let pair = |text: &str| text.split_once('=').map(|(key, value)| (key.to_owned(), value.to_owned()));
            let pairs: Option<Vec<_>> = self.all(name).map(pair).collect();
            pairs.ok_or_else(|| unusable(name, "an equals sign is missing"))
        };
        Ok(build!(Filters {
            xpath: list("xpath"),
            namespaces: pairs("ns")?.into_iter().collect(),
            any_namespace: self.is_set("any-ns"),
            regex: list("regex"),
            path_regex: list("path-regex"),
            selector: list("where"),
            tags: pairs("tag")?,
        }))
    }

    pub(crate) fn shaping(&self) -> Result<Option<Shaping>, Refusal> {
        let value_of = |name: &str| match (name, self.text(name)?) {
            ("spacing" | "compress", "") => Some("true"),
            (_, value) => Some(value),
        };
        Shaping::read(value_of)
    }

    /// A subscription, which may be a consumer.
    pub(crate) fn selection(&self, pattern: &str, identity: Option<&str>) -> Result<Selection, Refusal> {
        let (filters, from) = (self.filters()?, self.position("from")?.unwrap_or_default());
        let consumer = match (self.text("durable"), self.text("group"), self.is_set("queue")) {
            (None, None, false) => return Ok(Selection::new(pattern).filtered(filters).starting(from)),
            (None, None, true) => return Ok(Queue::new(pattern).selection(identity, filters, 0)?.starting(from)),
            (Some(name), None, false) => Consumer::durable(name),
            (None, Some(name), false) => Consumer::group(name),
            _ => return Err(Refusal::bad_request("give only one of `durable`, `group` and `queue`")),
        };
        let consumer = if self.is_set("change-filter") { consumer.change_filter() } else { consumer };
        Ok(Selection::new(pattern).filtered(filters).starting(from).consumed_by(consumer))
    }

    pub(crate) fn replay(&self, pattern: &str) -> Result<Selection, Refusal> {
        let from = self.position("from")?.unwrap_or(Start::Oldest);
        let to = match (from, self.position("to")?.unwrap_or(Start::Now)) {
            (Start::Position(from), Start::Position(to)) if from > to => Err("it lies before `from`"),
            (Start::Time(from), Start::Time(to)) if from > to => Err("it lies before `from`"),
            (_, Start::Position(position)) => Ok(End::Position(position)),
            (_, Start::Time(time)) => Ok(End::Time(time)),
            (_, Start::Now) => Ok(End::Newest),
            _ => Err("give now, a position, a time or an age"),
        };
        let by = if self.text("by") == Some("event") { Clock::Event } else { Clock::Stored };
        let to = to.map_err(|cause| unusable("to", cause))?;
        Ok(Selection::new(pattern).filtered(self.filters()?).starting(from).ending(to).by(by))
    }
}

pub(crate) fn missing(name: &str) -> Refusal {
    Refusal::bad_request(format_args!("the parameter `{name}` is missing"))
}

pub(crate) fn unusable(name: &str, cause: impl Display) -> Refusal {
    Refusal::bad_request(format_args!("`{name}` cannot be used: {cause}"))
}

fn decode(text: &str) -> Option<String> {
    percent_decode_str(&text.replace('+', " ")).decode_utf8().ok().map(String::from)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::flags::{Flags, Replay, Subscribe};

    fn complaint(text: &str) -> String {
        Query::read(text, Replay::GROUPS).and_then(|query| query.replay("t")).unwrap_err().message
    }

    #[test]
    fn a_wrong_parameter_is_named() {
        assert!(complaint("xpth=/a").contains("xpth") && complaint("xpth=/a").contains("xpath"));
        assert_eq!(complaint("from=1&from=2"), "`from` cannot be used: it is given twice");
        assert_eq!(complaint("from=2&to=1"), "`to` cannot be used: it lies before `from`");
        assert_eq!(complaint("regex=%FF"), "`regex` cannot be used: it is not UTF-8");
        assert!(complaint("any-ns=perhaps").starts_with("`any-ns`") && complaint("ns=cap").starts_with("`ns`"));
    }

    #[test]
    fn the_plus_of_a_time_zone_need_not_be_escaped() {
        let query = Query::read("from=2026-03-01T10:30:00+01:00", Replay::GROUPS).unwrap();
        assert_eq!(query.position("from"), Ok(Some(Start::Time("2026-03-01T09:30:00Z".parse().unwrap()))));
    }

    #[test]
    fn every_service_has_a_parameter() {
        for name in tidings_services::Services::NAMES {
            assert!(Query::read(name, Subscribe::GROUPS).is_ok(), "{name}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn repeated_filters_keep_their_text_and_order(texts: Vec<String>) {
            let pairs: Vec<_> =
                texts.iter().map(|text| format!("xpath={}", utf8_percent_encode(text, NON_ALPHANUMERIC))).collect();
            prop_assert_eq!(Query::read(&pairs.join("&"), Replay::GROUPS)?.filters()?.xpath, texts);
        }

        #[test]
        fn no_input_panics(input: Vec<u8>) {
            crate::fuzz(&input);
        }
    }
}
