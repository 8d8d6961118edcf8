//! Finding a body's encoding and turning it into UTF-8.

use std::borrow::Cow;

use encoding_rs::{
    Decoder, DecoderResult, Encoding, UTF_8, UTF_16BE, UTF_16LE, WINDOWS_874, WINDOWS_1252, WINDOWS_1254,
};

use super::XmlError;
use super::declaration::{AFTER_SPACE, Declaration, is_declaration, skip_space};
use super::error::Brief;

pub(super) const UTF8_MARK: &[u8] = b"\xEF\xBB\xBF";

/// The encoding, if the first bytes show that it is UTF-16, and the bytes after any byte order mark.
#[inline]
pub(super) fn utf16(bytes: &[u8]) -> Option<(&'static Encoding, &[u8])> {
    match bytes {
        [0xFF, 0xFE, rest @ ..] => Some((UTF_16LE, rest)),
        [0xFE, 0xFF, rest @ ..] => Some((UTF_16BE, rest)),
        [b'<', 0, b'?', 0, ..] => Some((UTF_16LE, bytes)),
        [0, b'<', 0, b'?', ..] => Some((UTF_16BE, bytes)),
        _ => None,
    }
}

/// Decodes `bytes` into `out` and returns true, unless they are to be read as UTF-8 as they stand.
#[inline]
pub(crate) fn transcode(bytes: &[u8], out: &mut String) -> Result<bool, XmlError> {
    out.clear();
    match Decoding::of(bytes)? {
        Some((decoding, _)) if decoding.keeps(bytes) => Ok(false),
        Some((mut decoding, rest)) => decoding.decode(rest, true, out).map(|()| true),
        None => Ok(false),
    }
}

/// Whether text in UTF-8 would be misread or refused for the encoding that it declares, without a byte order mark.
#[inline]
pub fn xml_needs_mark(text: &[u8]) -> bool {
    text.starts_with(b"<?xml")
        && match Decoding::of(text) {
            Ok(decoding) => decoding.is_some_and(|(decoding, _)| !decoding.keeps(text)),
            Err(_) => true,
        }
}

/// Turns a document into UTF-8, at once or a part at a time.
pub(super) struct Decoding<'a> {
    decoder: Decoder,
    label: Cow<'a, str>,
    subset: Option<Subset>,
}

/// An encoding that encoding_rs takes for a Windows page.
#[derive(Clone, Copy)]
enum Subset {
    Ascii,
    /// ISO-8859-1, -9 and -11 have the C1 controls where those pages have signs.
    WithControls,
}

impl<'a> Decoding<'a> {
    pub(super) fn new(encoding: &'static Encoding) -> Self {
        Self { decoder: encoding.new_decoder_without_bom_handling(), label: encoding.name().into(), subset: None }
    }

    /// For the document that starts with `bytes`, with those that are left to decode; `None` for UTF-8.
    /// A byte order mark overrules the declaration, since editors change the one without the other.
    #[inline]
    pub(super) fn of(bytes: &'a [u8]) -> Result<Option<(Self, &'a [u8])>, XmlError> {
        if let [0xFF, 0xFE, 0, 0, ..] | [0, 0, 0xFE, 0xFF, ..] | [b'<', 0, 0, 0, ..] | [0, 0, 0, b'<', ..] = bytes {
            return Err(XmlError::after("", "UTF-32 is not supported; save the document as UTF-8"));
        }
        if let Some((encoding, rest)) = utf16(bytes) {
            return Ok(Some((Self::new(encoding), rest)));
        } else if let [b'<', 0, _, 0, ..] | [0, b'<', 0, ..] = bytes {
            let message = "this looks like UTF-16; start it with a byte order mark or an XML declaration";
            return Err(XmlError::after("", message));
        }
        // The reader reports a faulty declaration.
        match Declaration::read(bytes).ok().and_then(|declaration| declaration.encoding) {
            Some(label) if !label.eq_ignore_ascii_case(b"utf-8") => {
                Ok(Self::declared(String::from_utf8_lossy(label))?.map(|decoding| (decoding, bytes)))
            }
            _ => Ok(None),
        }
    }

    fn declared(label: Cow<'a, str>) -> Result<Option<Self>, XmlError> {
        let refuse = |problem| Err(XmlError::after("", format!("the declared encoding `{}` {problem}", Brief(&label))));
        let is_any = |names: &[&str]| names.iter().any(|name| label.eq_ignore_ascii_case(name));
        let known = Encoding::for_label_no_replacement(label.as_bytes());
        let Some(encoding) = known.or_else(|| is_any(&["latin-1", "latin_1"]).then_some(WINDOWS_1252)) else {
            return refuse("is not supported; save the document as UTF-8 and declare that");
        };
        if encoding == UTF_16LE || encoding == UTF_16BE {
            return refuse("is not the one that the document is written in; declare encoding=\"UTF-8\"");
        }
        let subset = if is_any(&["ascii", "us-ascii", "ansi_x3.4-1968"]) {
            Some(Subset::Ascii)
        } else {
            [(WINDOWS_1252, "1252"), (WINDOWS_1254, "1254"), (WINDOWS_874, "874")]
                .iter()
                .any(|&(page, number)| encoding == page && !label.ends_with(number))
                .then_some(Subset::WithControls)
        };
        Ok((encoding != UTF_8).then(|| Self { label, subset, ..Self::new(encoding) }))
    }

    /// Whether these bytes are the same in UTF-8.
    #[inline]
    fn keeps(&self, bytes: &[u8]) -> bool {
        self.decoder.encoding().is_ascii_compatible() && bytes.is_ascii()
    }

    pub(super) fn into_owned(self) -> Decoding<'static> {
        Decoding { decoder: self.decoder, label: self.label.into_owned().into(), subset: self.subset }
    }

    /// Appends the next part. After an error, `out` has all that came before it.
    pub(super) fn decode(&mut self, bytes: &[u8], is_last: bool, out: &mut String) -> Result<(), XmlError> {
        let Some(subset) = self.subset else { return self.decode_run(bytes, is_last, out) };
        let is_unlike = |byte: &u8| match subset {
            Subset::Ascii => !byte.is_ascii(),
            Subset::WithControls => (0x80..0xA0).contains(byte),
        };
        for run in bytes.split_inclusive(is_unlike) {
            let unlike = run.last().copied().filter(is_unlike);
            self.decode_run(&run[..run.len() - usize::from(unlike.is_some())], false, out)?;
            match (unlike, subset) {
                (Some(byte), Subset::Ascii) => return Err(misencoded(out, byte, &self.label)),
                (control, _) => out.extend(control.map(char::from)),
            }
        }
        Ok(())
    }

    fn decode_run(&mut self, mut bytes: &[u8], is_last: bool, out: &mut String) -> Result<(), XmlError> {
        // Decoding straight into `out` would touch all of its spare capacity on each call.
        let mut buffer = [0; 512];
        loop {
            let (result, read, written) = self.decoder.decode_to_utf8_without_replacement(bytes, &mut buffer, is_last);
            out.push_str(&UTF_8.decode_without_bom_handling(&buffer[..written]).0);
            match result {
                DecoderResult::InputEmpty => return Ok(()),
                DecoderResult::OutputFull => bytes = &bytes[read..],
                DecoderResult::Malformed(length, beyond) => {
                    let at = read.saturating_sub(usize::from(length + beyond));
                    return Err(misencoded(out, bytes.get(at).copied().unwrap_or_default(), &self.label));
                }
            }
        }
    }
}

fn misencoded(before: &str, byte: u8, label: &str) -> XmlError {
    let remedy = "save the document as UTF-8, or declare the encoding that it is written in";
    XmlError::after(before, format!("byte 0x{byte:02X} is not valid here in {label}; {remedy}"))
}

/// Requires `<` after any white space.
#[inline]
pub(super) fn check_start(bytes: &[u8]) -> Result<(), XmlError> {
    match skip_space(bytes) {
        [b'<', ..] => Ok(()),
        [] => Err(XmlError::after("", "the body is empty, and an XML document needs a root element")),
        rest => {
            let before = String::from_utf8_lossy(&bytes[..bytes.len() - rest.len()]);
            Err(XmlError::after(&before, "the body is not XML: it does not start with `<`"))
        }
    }
}

/// The text of what may be a document. Other bodies are turned away by their first byte, without allocating.
#[inline]
pub(crate) fn utf8(bytes: &[u8]) -> Result<&str, XmlError> {
    let bytes = bytes.strip_prefix(UTF8_MARK).unwrap_or(bytes);
    check_start(bytes)?;
    // encoding_rs validates with SIMD, which the standard library does not.
    if let Some(Cow::Borrowed(text)) = UTF_8.decode_without_bom_handling_and_without_replacement(bytes) {
        return Ok(text);
    }
    let rest = skip_space(bytes);
    let before = |at: usize| String::from_utf8_lossy(&bytes[..at]);
    // A misplaced declaration goes unread, and is then the real reason for bytes that are not UTF-8.
    if rest.len() < bytes.len() && is_declaration(rest) {
        return Err(XmlError::after(&before(bytes.len() - rest.len()), AFTER_SPACE));
    }
    str::from_utf8(bytes).map_err(|error| {
        let at = error.valid_up_to();
        let message = format!(
            "byte 0x{:02X} is not valid here in UTF-8; save the document as UTF-8, or declare its encoding, as in \
             <?xml version=\"1.0\" encoding=\"windows-1252\"?>",
            bytes[at]
        );
        XmlError::after(&before(at), message)
    })
}
