//! Correlation data, which is bytes, as a header, which is text that any responder can send back.

use std::borrow::Cow;

pub(super) const HEADER: &str = "correlation-id";

const HEX: &str = "hex:";

pub(super) fn to_text(data: &[u8]) -> Cow<'_, str> {
    match str::from_utf8(data) {
        Ok(text) if !text.starts_with(HEX) && !text.contains(char::is_control) => text.into(),
        _ => {
            let digits = data.iter().flat_map(|byte| [byte >> 4, byte & 15]);
            HEX.chars().chain(digits.filter_map(|digit| char::from_digit(digit.into(), 16))).collect()
        }
    }
}

pub(super) fn to_data(text: &str) -> Cow<'_, [u8]> {
    let digit = |byte: u8| char::from(byte).to_digit(16).map(|digit| digit as u8);
    let decoded = text.strip_prefix(HEX).and_then(|digits| match digits.as_bytes().as_chunks() {
        (pairs, []) => pairs.iter().map(|&[high, low]| Some(digit(high)? << 4 | digit(low)?)).collect(),
        _ => None,
    });
    decoded.map_or(text.as_bytes().into(), Cow::Owned)
}
