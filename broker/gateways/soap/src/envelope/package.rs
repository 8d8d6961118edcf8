//! How HTTP carries an envelope: alone, or with attachments as the parts of a MIME message.

use std::borrow::Cow;

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderName, HeaderValue};
use mail_parser::decoders::base64::base64_decode;
use mail_parser::decoders::quoted_printable::quoted_printable_decode;
use mail_parser::parsers::MessageStream;
use mail_parser::{ContentType, MessageParser, MessagePart, MimeHeaders};
use memchr::memmem;
use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};
use tidings_wire::Record;

use super::{Fault, Soap, Written};
use crate::addressing::random_id;

const SOAP_ACTION: HeaderName = HeaderName::from_static("soapaction");
const MOST_PARTS: usize = 1024;
const LONGEST_HEAD: usize = 16 << 10;

/// What would end a quoted string or a Content-ID.
const UNSAFE: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'\\').add(b'<').add(b'>');

/// An attachment.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Part {
    /// Its Content-ID, by which the envelope may refer to it.
    pub(crate) name: String,
    pub(crate) content_type: String,
    pub(crate) bytes: Bytes,
}

impl Part {
    /// The attachments of a record that has been read from `encoded`.
    pub(crate) fn all_of(record: &Record<'_>, encoded: &Bytes) -> impl Iterator<Item = Self> {
        record.attachments().map(|it| Self {
            name: it.name.to_owned(),
            content_type: it.content_type.to_owned(),
            bytes: encoded.slice_ref(it.bytes),
        })
    }
}

/// What HTTP's headers say of a message.
#[derive(Clone, Default)]
pub(crate) struct Label {
    media: Media,
    soap_action: Option<String>,
}

/// What counts of a Content-Type.
#[derive(Clone, Default)]
struct Media {
    charset: Option<String>,
    action: Option<String>,
    boundary: Option<String>,
    start: Option<String>,
    is_soap_12: bool,
    is_xop: bool,
}

impl Media {
    fn of(content_type: Option<&ContentType<'_>>) -> Self {
        let Some(content_type) = content_type else { return Self::default() };
        let get = |name| content_type.attribute(name).filter(|value| !value.is_empty()).map(str::to_owned);
        let inner = [content_type.subtype(), content_type.attribute("type"), content_type.attribute("start-info")];
        Self {
            charset: get("charset"),
            action: get("action"),
            boundary: get("boundary").filter(|_| content_type.ctype() == "multipart"),
            start: get("start").map(|id| id.trim_matches(['<', '>']).to_owned()),
            is_soap_12: inner.into_iter().flatten().any(|name| name.contains("soap+xml")),
            is_xop: content_type.subtype() == Some("xop+xml"),
        }
    }
}

impl Label {
    pub(crate) fn of(headers: &HeaderMap) -> Self {
        let line = [headers.get(CONTENT_TYPE).map_or(&[][..], HeaderValue::as_bytes), b"\n"].concat();
        let media = Media::of(MessageStream::new(&line).parse_content_type().as_content_type());
        let action = headers.get(SOAP_ACTION).and_then(|value| value.to_str().ok());
        let action = action.map(|text| text.trim().trim_matches('"')).filter(|text| !text.is_empty());
        Self { media, soap_action: action.map(str::to_owned) }
    }

    /// The version in which to answer a message that cannot be read.
    pub(crate) fn soap(&self) -> Soap {
        if self.media.is_soap_12 { Soap::V12 } else { Soap::V11 }
    }

    pub(super) fn is_multipart(&self) -> bool {
        self.media.boundary.is_some()
    }
}

/// A message, taken apart.
pub(super) struct Package {
    pub(super) root: Bytes,
    pub(super) charset: Option<String>,
    /// By MTOM, whose parts stand for base 64 in the envelope.
    pub(super) is_optimised: bool,
    pub(super) action: Option<String>,
    pub(super) parts: Vec<Part>,
}

impl Package {
    pub(super) fn open(label: &Label, body: Bytes) -> Result<Self, Fault> {
        let (mut parts, outer) = (Vec::new(), &label.media);
        let (root, inner) = match &outer.boundary {
            None => (body, Cow::Borrowed(outer)),
            Some(boundary) => {
                let mut all = split(&body, boundary)?;
                let is_root = |(part, _): &(Part, _)| outer.start.as_ref().is_none_or(|id| part.name == id_name(id));
                let missing = || Fault::sender("no MIME part has the Content-ID that `start` names");
                let (root, media) = all.remove(all.iter().position(is_root).ok_or_else(missing)?);
                parts.extend(all.into_iter().map(|(part, _)| part));
                (root.bytes, Cow::Owned(media))
            }
        };
        // SOAP 1.2 has no such header, and what toolkits put there means nothing.
        let soap_action = label.soap_action.as_ref().filter(|_| !outer.is_soap_12);
        let action = outer.action.as_ref().or(inner.action.as_ref()).or(soap_action).cloned();
        Ok(Self { root, charset: inner.charset.clone(), is_optimised: inner.is_xop, action, parts })
    }
}

fn split(body: &Bytes, boundary: &str) -> Result<Vec<(Part, Media)>, Fault> {
    let delimiter = format!("--{boundary}");
    let (mut parts, mut start) = (Vec::new(), None);
    for at in memmem::find_iter(body, &delimiter).filter(|&at| at == 0 || body[at - 1] == b'\n') {
        let after = &body[at + delimiter.len()..];
        let padding = after.iter().take_while(|byte| matches!(byte, b' ' | b'\t' | b'\r')).count();
        let is_last = after.starts_with(b"--");
        if !is_last && after.get(padding) != Some(&b'\n') {
            continue;
        }
        if let Some((start, line_end)) = start {
            let end = at.saturating_sub(if body[..at].ends_with(b"\r\n") { line_end } else { 1 });
            parts.push(read_part(body.slice(start..end.max(start)), parts.len())?);
        }
        if is_last {
            return Ok(parts);
        } else if parts.len() >= MOST_PARTS {
            return Err(Fault::sender(format_args!("a message may have {MOST_PARTS} MIME parts")));
        }
        // Where lines end with a line feed alone, a carriage return before a boundary is data.
        let line_end = if after[..padding].ends_with(b"\r") { 2 } else { 1 };
        start = Some((at + delimiter.len() + padding + 1, line_end));
    }
    Err(Fault::sender(format_args!("the MIME message does not end with `{delimiter:.100}--`")))
}

fn read_part(bytes: Bytes, nth: usize) -> Result<(Part, Media), Fault> {
    let (mut stream, mut head) = (MessageStream::new(&bytes[..bytes.len().min(LONGEST_HEAD)]), MessagePart::default());
    if !stream.parse_headers(&MessageParser::new(), &mut head.headers) {
        return Err(Fault::sender(format_args!("the headers of MIME part {} have no end", nth + 1)));
    }
    let encoded = bytes.slice(stream.offset()..);
    let decoded = match head.content_transfer_encoding().map(str::to_ascii_lowercase).as_deref() {
        None | Some("binary" | "8bit" | "7bit") => Some(encoded),
        Some("base64") => base64_decode(&encoded).map(Bytes::from),
        Some("quoted-printable") => quoted_printable_decode(&encoded).map(Bytes::from),
        Some(_) => None,
    };
    let undecodable =
        || Fault::sender(format_args!("MIME part {} is not in a known Content-Transfer-Encoding", nth + 1));
    let name = head.content_id().map(id_name).or_else(|| head.attachment_name().map(str::to_owned));
    let content_type = head.headers.iter().find(|header| header.name().eq_ignore_ascii_case("content-type"));
    let content_type = content_type.and_then(|it| bytes.get(it.offset_start as usize..it.offset_end as usize));
    let part = Part {
        name: name.unwrap_or_else(|| format!("part-{nth}")),
        content_type: String::from_utf8_lossy(content_type.unwrap_or_default()).trim().replace(['\r', '\n'], ""),
        bytes: decoded.ok_or_else(undecodable)?,
    };
    Ok((part, Media::of(head.content_type())))
}

fn id_name(content_id: &str) -> String {
    percent_decode_str(content_id).decode_utf8_lossy().into_owned()
}

impl Written {
    /// The headers and the body of an HTTP request, or of an answer.
    pub(crate) fn pack(self) -> (HeaderMap, Bytes) {
        let (action, media_type) = (utf8_percent_encode(&self.action, UNSAFE).to_string(), self.soap.media_type());
        let mut headers = HeaderMap::new();
        let mut content_type = format!("{media_type}; charset=utf-8");
        match self.soap {
            Soap::V11 => headers.extend(HeaderValue::try_from(format!("\"{action}\"")).map(|it| (SOAP_ACTION, it))),
            Soap::V12 if action.is_empty() => {}
            Soap::V12 => content_type.extend(["; action=\"", &action, "\""]),
        }
        let mut body = self.text.into_bytes();
        if !self.parts.is_empty() {
            let boundary = random_id();
            let root = Part { name: format!("envelope-{boundary}"), content_type, bytes: body.into() };
            content_type =
                format!(r#"multipart/related; type="{media_type}"; start="<{}>"; boundary="{boundary}""#, root.name);
            body = join(std::iter::once(&root).chain(&self.parts), &boundary);
        }
        headers.extend(HeaderValue::try_from(content_type).map(|it| (CONTENT_TYPE, it)));
        (headers, body.into())
    }
}

fn join<'a>(parts: impl Iterator<Item = &'a Part>, boundary: &str) -> Vec<u8> {
    const IN_ID: &AsciiSet = &UNSAFE.add(b'%');
    let mut body = Vec::new();
    for Part { name, content_type, bytes } in parts {
        let is_fit = !content_type.is_empty() && content_type.bytes().all(|byte| (b' '..=b'~').contains(&byte));
        let content_type = if is_fit { content_type } else { "application/octet-stream" };
        let head = format!(
            "--{boundary}\r\nContent-Type: {content_type}\r\nContent-Transfer-Encoding: binary\r\nContent-ID: <{}>\r\n\r\n",
            utf8_percent_encode(name, IN_ID)
        );
        [head.as_bytes(), bytes, b"\r\n"].into_iter().for_each(|piece| body.extend_from_slice(piece));
    }
    body.extend_from_slice(format!("--{boundary}--\r\n").as_bytes());
    body
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded(256))]

        #[test]
        fn parts_come_back_whatever_their_names_and_bytes(
            parts in prop::collection::vec(("(?s).{1,20}", "[\r\n\\-a\\x00]{0,20}"), 1..4),
            soap in prop::sample::select(&Soap::ALL[..]),
        ) {
            let part = |(name, text): (String, String)| Part { name, content_type: "a/b; c=d".into(), bytes: text.into() };
            let parts: Vec<_> = parts.into_iter().map(part).collect();
            let (headers, body) = Written { soap, action: "urn:a".into(), text: "<e/>".into(), parts: parts.clone() }.pack();
            let package = Package::open(&Label::of(&headers), body).unwrap();
            prop_assert_eq!((&package.root[..], package.action.as_deref()), (&b"<e/>"[..], Some("urn:a")));
            prop_assert_eq!(package.parts, parts);
        }

        #[test]
        fn whatever_is_split_gives_parts_no_larger_than_itself(text in "(--b|--|\r\n|\n|Content-ID: <x>|a| ){0,30}") {
            let size = |parts: Vec<(Part, Media)>| parts.iter().map(|(part, _)| part.bytes.len()).sum();
            prop_assert!(split(&text.clone().into(), "b").map_or(0, size) <= text.len());
        }
    }
}
