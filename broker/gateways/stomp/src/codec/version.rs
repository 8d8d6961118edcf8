//! The versions of STOMP, and how each writes the text of a header.

use tidings_gateway::excerpt;
use tidings_wire::{Code, Refusal};

/// A version of the protocol.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Version {
    /// Has no escapes.
    V1_0,
    /// Escapes line feeds, colons and backslashes.
    V1_1,
    /// Escapes carriage returns too.
    V1_2,
}

impl Version {
    /// Oldest first.
    pub const ALL: [Self; 3] = [Self::V1_0, Self::V1_1, Self::V1_2];

    /// As `accept-version` has it.
    pub fn name(self) -> &'static str {
        match self {
            Self::V1_0 => "1.0",
            Self::V1_1 => "1.1",
            Self::V1_2 => "1.2",
        }
    }

    /// Appends a header's line, unless this version cannot write its name.
    ///
    /// What a version cannot write in a value is replaced: NUL by U+FFFD, and in 1.0 a line's end by a space.
    #[inline]
    pub fn put_header(self, name: &str, value: &str, out: &mut Vec<u8>) {
        if name.is_empty() || (self == Self::V1_0 && name.contains([':', '\n', '\r'])) {
            return;
        }
        self.put_text(name, out);
        out.push(b':');
        self.put_text(value, out);
        out.push(b'\n');
    }

    #[inline]
    pub(crate) fn put_text(self, text: &str, out: &mut Vec<u8>) {
        if may_need_escapes(text.as_bytes()) {
            self.put_escaped(text, out);
        } else {
            out.extend_from_slice(text.as_bytes());
        }
    }

    /// What becomes of a value that was sent out, when a client sends it back.
    #[inline]
    pub(crate) fn as_echoed(self, sent: &[u8]) -> &[u8] {
        if self == Self::V1_0 { sent.trim_ascii() } else { sent }
    }

    fn put_escaped(self, text: &str, out: &mut Vec<u8>) {
        for byte in text.bytes() {
            match (byte, self) {
                // No version has an escape for it, and many clients end the frame there.
                (0, _) => out.extend_from_slice("\u{fffd}".as_bytes()),
                (b'\n' | b'\r', Self::V1_0) => out.push(b' '),
                (_, Self::V1_0) => out.push(byte),
                (b'\n', _) => out.extend_from_slice(br"\n"),
                (b':', _) => out.extend_from_slice(br"\c"),
                (b'\\', _) => out.extend_from_slice(br"\\"),
                (b'\r', Self::V1_2) => out.extend_from_slice(br"\r"),
                _ => out.push(byte),
            }
        }
    }

    /// Appends what `text` stands for in 1.1 or 1.2.
    pub(super) fn unescape(self, text: &str, out: &mut String) -> Result<(), Refusal> {
        let mut rest = text;
        while let Some((plain, escaped)) = rest.split_once('\\') {
            out.push_str(plain);
            out.push(match escaped.as_bytes().first() {
                Some(b'n') => '\n',
                Some(b'c') => ':',
                Some(b'\\') => '\\',
                Some(b'r') if self == Self::V1_2 => '\r',
                _ => {
                    let (text, version) = (excerpt(text), self.name());
                    let cause = format!("{text} holds an escape that STOMP {version} lacks; write a backslash twice");
                    return Err(Refusal::new(Code::Protocol, cause));
                }
            });
            rest = &escaped[1..];
        }
        out.push_str(rest);
        Ok(())
    }
}

/// Looks at eight bytes at a time, since most texts are too short for vector instructions to pay.
#[inline]
fn may_need_escapes(text: &[u8]) -> bool {
    const EACH: u64 = u64::from_ne_bytes([1; 8]);
    let has_below = |word: u64, bound: u8| word.wrapping_sub(EACH * u64::from(bound)) & !word & (EACH << 7) != 0;
    let has = |word: u64, byte: u8| has_below(word ^ (EACH * u64::from(byte)), 1);
    let is_suspect = |bytes: &[u8; 8]| {
        let word = u64::from_ne_bytes(*bytes);
        has_below(word, b'\r' + 1) | has(word, b':') | has(word, b'\\')
    };
    match text.last_chunk() {
        Some(last) => is_suspect(last) || text.as_chunks().0.iter().any(is_suspect),
        None => text.iter().any(|byte| matches!(byte, 0..=b'\r' | b':' | b'\\')),
    }
}
