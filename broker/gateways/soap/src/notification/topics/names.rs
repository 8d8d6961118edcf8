//! A path's segment as a topic's name, which must be an NCName. What cannot stand in one is written `_xHHHH_`, as in
//! SQL/XML and .NET.

/// Stands for an empty segment. No path has that character.
const EMPTY: &str = "_x0000_";

pub(super) fn begins_name(c: char) -> bool {
    matches!(c, 'A'..='Z' | '_' | 'a'..='z' | '\u{C0}'..='\u{D6}' | '\u{D8}'..='\u{F6}' | '\u{F8}'..='\u{2FF}')
        || matches!(c, '\u{370}'..='\u{37D}' | '\u{37F}'..='\u{1FFF}' | '\u{200C}'..='\u{200D}')
        || matches!(c, '\u{2070}'..='\u{218F}' | '\u{2C00}'..='\u{2FEF}' | '\u{3001}'..='\u{D7FF}')
        || matches!(c, '\u{F900}'..='\u{FDCF}' | '\u{FDF0}'..='\u{FFFD}' | '\u{10000}'..='\u{EFFFF}')
}

pub(super) fn continues_name(c: char) -> bool {
    begins_name(c) || matches!(c, '-' | '.' | '0'..='9' | '\u{B7}' | '\u{300}'..='\u{36F}' | '\u{203F}'..='\u{2040}')
}

pub(super) fn write_name(segment: &str, name: &mut String) {
    if segment.is_empty() {
        name.push_str(EMPTY);
    }
    for (at, c) in segment.char_indices() {
        let is_allowed = if at == 0 { begins_name(c) } else { continues_name(c) };
        if is_allowed && digits_of_escape(&segment[at..]).is_none() {
            name.push(c);
        } else {
            name.push_str(&format!("_x{:04X}_", u32::from(c)));
        }
    }
}

/// `None` if the name stands for what no segment can hold.
pub(super) fn segment_of(name: &str) -> Option<String> {
    let (mut segment, mut rest) = (String::with_capacity(name.len()), if name == EMPTY { "" } else { name });
    while let Some(first) = rest.chars().next() {
        let (c, after) = escape_in(rest).unwrap_or((first, &rest[first.len_utf8()..]));
        if c == '/' || c.is_ascii_control() || (c == '*' && !segment.ends_with('\\')) {
            return None;
        }
        segment.push(c);
        rest = after;
    }
    Some(segment)
}

/// The character for which the beginning of `text` stands, and the rest.
fn escape_in(text: &str) -> Option<(char, &str)> {
    let digits = digits_of_escape(text)?;
    let rest = text["_x".len() + digits.len()..].strip_prefix('_')?;
    Some((char::from_u32(u32::from_str_radix(digits, 16).ok()?)?, rest))
}

fn digits_of_escape(text: &str) -> Option<&str> {
    let rest = text.strip_prefix("_x")?;
    let count = rest.bytes().take(6).take_while(u8::is_ascii_hexdigit).count();
    (count >= 4).then(|| &rest[..count])
}
