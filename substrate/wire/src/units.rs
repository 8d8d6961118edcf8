//! Sizes (`64KiB`) and durations (`250ms`) as people write them.

use std::time::Duration;

use serde::de::Error;
use serde::{Deserialize, Deserializer};

/// Reads a size such as `512`, `64KiB` or `10GiB`.
pub fn parse_size(text: &str) -> Result<u64, String> {
    let size: bytesize::ByteSize =
        text.parse().map_err(|_| format!("`{text}` is not a size such as 64KiB or 10GiB"))?;
    Ok(size.as_u64())
}

/// Reads a duration such as `250ms`, `10m` or `7d`.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    humantime::parse_duration(text).map_err(|_| format!("`{text}` is not a duration such as 250ms, 5s, 10m, 1h or 7d"))
}

/// Writes a size for people, rounded to one decimal.
pub fn show_size(bytes: u64) -> String {
    bytesize::ByteSize(bytes).display().iec().to_string().replace(".0 ", "").replace(' ', "")
}

/// Writes a duration in the largest unit that holds it exactly.
pub fn show_duration(duration: Duration) -> String {
    let millis = duration.as_millis();
    if millis == 0 {
        return "0s".to_owned();
    }
    let units = [(86_400_000, "d"), (3_600_000, "h"), (60_000, "m"), (1000, "s")];
    let (size, unit) = units.into_iter().find(|&(size, _)| millis.is_multiple_of(size)).unwrap_or((1, "ms"));
    format!("{}{unit}", millis / size)
}

/// For `#[serde(deserialize_with)]`: a number of bytes, or a size with its unit.
pub fn size<'de, D: Deserializer<'de>, T: TryFrom<u64>>(deserializer: D) -> Result<T, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "expected a size such as \"64KiB\"")]
    enum Written {
        Bytes(u64),
        WithUnit(String),
    }
    let bytes = match Written::deserialize(deserializer)? {
        Written::Bytes(bytes) => bytes,
        Written::WithUnit(text) => parse_size(&text).map_err(D::Error::custom)?,
    };
    T::try_from(bytes).map_err(|_| D::Error::custom("the size is too large"))
}

/// For `#[serde(deserialize_with)]`: a duration with its unit.
pub fn duration<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
    parse_duration(&String::deserialize(deserializer)?).map_err(D::Error::custom)
}
