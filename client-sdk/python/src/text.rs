//! Text that is plainly UTF-8, which needs no call into `tidings/_helpers.py` to be encoded or decoded.

/// Whether the text might be misread if it were sent as UTF-8.
pub(crate) fn may_declare_encoding(text: &str, content_type: Option<&str>) -> bool {
    let declaration = text.strip_prefix("<?xml").and_then(|rest| rest.split('>').next());
    let is_other = |place: &str, key| place.contains(key) && !place.contains("UTF-8") && !place.contains("utf-8");
    declaration.is_some_and(|it| is_other(it, "encoding")) || content_type.is_some_and(|it| is_other(it, "="))
}

/// The body, unless it has a byte-order mark or may be in another encoding.
pub(crate) fn plain<'a>(body: &'a [u8], content_type: Option<&str>) -> Option<&'a str> {
    let may_be_utf16 = matches!(body, [0, ..] | [_, 0, ..]);
    let text = str::from_utf8(body).ok()?;
    (!may_be_utf16 && !text.starts_with('\u{feff}') && !may_declare_encoding(text, content_type)).then_some(text)
}
