//! Places in a log and headers as people write them, in flags and in query parameters.

use std::str::FromStr;
use std::time::Duration;

use serde_json::Value as Json;

use crate::units::parse_duration;
use crate::{Start, Timestamp, Value};

/// `start`, `now`, a position, an RFC 3339 time, or an age such as `-10m`.
#[derive(Clone, Copy, Debug)]
pub enum Pos {
    /// Any but an age.
    At(Start),
    /// It is counted back once the time is known.
    Age(Duration),
}

impl Pos {
    /// The place that it names at that time.
    pub fn at(self, now: Timestamp) -> Start {
        match self {
            Self::At(start) => start,
            Self::Age(age) => Start::Time(now.before(age)),
        }
    }
}

impl FromStr for Pos {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if let Some(Ok(age)) = text.strip_prefix('-').map(parse_duration) {
            return Ok(Self::Age(age));
        }
        Ok(Self::At(match (text, text.parse(), text.parse()) {
            ("start", ..) => Start::Oldest,
            ("now", ..) => Start::Now,
            (_, Ok(position), _) => Start::Position(position),
            (.., Ok(time)) => Start::Time(time),
            _ => {
                return Err("give start, now, a position, a time such as 2026-03-01T09:30:00Z, or an age such as -10m");
            }
        }))
    }
}

/// A header as `NAME=TEXT`, which is a string, or as `NAME:=JSON`.
#[derive(Clone, Debug)]
pub struct Header {
    /// Its name.
    pub name: String,
    value: Typed,
}

#[derive(Clone, Debug)]
enum Typed {
    String(String),
    Other(Value<'static>),
}

impl Header {
    /// Its value.
    pub fn value(&self) -> Value<'_> {
        match &self.value {
            Typed::String(text) => Value::String(text),
            Typed::Other(value) => *value,
        }
    }
}

impl FromStr for Header {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (name, value) = text.split_once('=').ok_or("write NAME=TEXT, or NAME:=5 for a number or a boolean")?;
        let (name, value) = match name.strip_suffix(':') {
            Some(name) => (name.to_owned(), typed(value)?),
            None => (name.to_owned(), Typed::String(value.to_owned())),
        };
        if name.is_empty() { Err("the header has no name".to_owned()) } else { Ok(Self { name, value }) }
    }
}

fn typed(text: &str) -> Result<Typed, String> {
    let value = match serde_json::from_str(text) {
        Ok(Json::String(text)) => return Ok(Typed::String(text)),
        Ok(Json::Bool(truth)) => Some(Value::Boolean(truth)),
        Ok(Json::Number(number)) if text.contains(['.', 'e', 'E']) => number.as_f64().map(Value::Float),
        Ok(Json::Number(_)) => text.trim().parse().ok().map(Value::Integer),
        _ => None,
    };
    let remedy = "after `:=` comes a 64-bit integer, a float, true, false or a \"quoted string\"; use `=` for text";
    value.map(Typed::Other).ok_or_else(|| remedy.to_owned())
}
