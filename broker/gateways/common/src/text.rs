//! Small pieces of a client's text.

use tidings_wire::Start;

/// What [`read_start`] takes, for an error's remedy.
pub const STARTS: &str = "start, now, a position or an RFC 3339 time";

/// Reads the value of a subscription's `from`.
pub fn read_start(text: &str) -> Option<Start> {
    match text {
        "now" => Some(Start::Now),
        "start" => Some(Start::Oldest),
        _ => text.parse().map(Start::Position).or_else(|_| text.parse().map(Start::Time)).ok(),
    }
}

/// The start of a client's text, quoted for an error.
pub fn excerpt(text: &str) -> String {
    let end = text.floor_char_boundary(80);
    let printable = text[..end].replace(char::is_control, "\u{fffd}");
    format!("`{printable}{}`", if end < text.len() { "…" } else { "" })
}
