//! Whatever a message holds, in a form that both databases accept. The exact values stay in the envelope.

use serde_json::{Map, Value as Json};
use tidings_wire::{Headers, Timestamp, Value as Header};

use crate::sql::Value;

/// PostgreSQL's indexes, ours and those that users add, refuse an entry of more than 2,704 bytes.
const LONGEST_LABEL: usize = 2000;
/// 0001-01-01T00:00:00Z.
const FIRST_SQL_MICROSECOND: i64 = -62_135_596_800_000_000;

/// Text that is fit to be indexed. What had to be changed ends in a digest of the original, and so stays distinct.
pub(crate) fn label(text: &str) -> String {
    if text.len() <= LONGEST_LABEL && !text.contains('\0') {
        return text.to_owned();
    }
    let mut label = without_nul(&text[..text.floor_char_boundary(LONGEST_LABEL)]);
    label.truncate(label.floor_char_boundary(LONGEST_LABEL));
    format!("{label}…{}", &blake3::hash(text.as_bytes()).to_hex()[..32])
}

/// NULL outside the years 1 to 9999. The width is fixed, so that SQLite, which has only text, sorts times rightly.
pub(crate) fn time(time: Timestamp) -> Value {
    let time = jiff::Timestamp::from_microsecond(time.as_micros()).ok();
    Value::Time(time.filter(|time| time.as_microsecond() >= FIRST_SQL_MICROSECOND).map(|time| format!("{time:.6}")))
}

/// A JSON object. Of two headers with one name the first counts, as it does in filters.
pub(crate) fn headers(headers: Headers<'_>) -> Value {
    let mut object = Map::new();
    for (name, value) in headers {
        object.entry(without_nul(name)).or_insert_with(|| match value {
            Header::Integer(number) => number.into(),
            Header::Float(number) if number.is_finite() => number.into(),
            Header::Boolean(truth) => truth.into(),
            other => without_nul(&other.to_string()).into(),
        });
    }
    Value::Json(Json::Object(object).to_string())
}

/// The columns `body` and `body_bytes`: the first if the body can be text, else the second.
pub(crate) fn body(body: &[u8]) -> [Value; 2] {
    match str::from_utf8(body) {
        Ok(text) if !text.contains('\0') => [text.to_owned().into(), Value::Bytes(None)],
        _ => [Value::Text(None), Value::Bytes(Some(body.to_vec()))],
    }
}

/// A position or a size. None that exists is too large for SQL, but the open end of a range may be.
pub(crate) fn integer(number: impl TryInto<i64>) -> Value {
    Value::Integer(number.try_into().unwrap_or(i64::MAX))
}

fn without_nul(text: &str) -> String {
    text.replace('\0', "\u{FFFD}")
}
